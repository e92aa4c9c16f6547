//! Checks a dump, all of it, and then loads it.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Read, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use indicatif::{HumanBytes, ProgressBar};
use reqwest::Method;

use super::{
    manifest::{self, Manifest, Part, UNFINISHED},
    parquet_file,
    tables::Table,
};
use crate::{
    blocking::blocking,
    format::{
        json::{self, Spelt},
        third,
    },
    graph::{Did, Event, Micros, Note, Notes},
    source::{
        DirectCommit, MAX_MESSAGE_BYTES,
        download::{Download, Version},
        xrpc::{self, Redirects, Remote},
    },
};

/// Few enough to stay in the processor's cache.
const BATCH_EVENTS: usize = 256;
const DOWNLOADS: &str = "download";

pub struct Dump {
    /// Tells this dump from any other.
    pub digest: u64,
    pub caveats: Vec<String>,
    pub as_of: Micros,
    version: u32,
    notes: Notes,
    files: Vec<(Part, PathBuf)>,
}

impl Dump {
    /// Whether an argument names a dump: its folder, its manifest, or the URL of either.
    pub fn is_named_by(path: &Path) -> bool {
        path.is_dir()
            || path.ends_with(manifest::NAME)
            || path.to_str().is_some_and(|text| xrpc::http_url(text).is_ok())
    }

    /// A URL's files are downloaded into `data_dir`.
    pub async fn open(named: &Path, data_dir: &Path, bar: &ProgressBar) -> Result<Self> {
        let (manifest, files) = match named.to_str().and_then(|text| xrpc::http_url(text).ok()) {
            Some(url) => fetch(url, &data_dir.join(DOWNLOADS), bar).await?,
            None => find(named)?,
        };
        let Manifest { digest, as_of, caveats, cursors, blocksieve_dump: version, .. } = manifest;
        bar.set_message("checking");
        for (part, file) in files.clone() {
            let is_download = file.starts_with(data_dir.join(DOWNLOADS));
            let discard = |file: &Path| _ = is_download.then(|| fs::remove_file(file));
            let checked = file.clone();
            blocking(move || part.verify(&checked)).await.inspect_err(|_| discard(&file))?;
        }
        let (as_of, notes) =
            (as_of.parse().context("the manifest's asOf")?, Notes::from_form(cursors));
        Ok(Self { digest, caveats, as_of, version, notes, files })
    }

    /// Frees the disk that a download took.
    pub fn tidy(data_dir: &Path) {
        let _ = fs::remove_dir_all(data_dir.join(DOWNLOADS));
    }

    pub fn rows(&self) -> u64 {
        self.files
            .iter()
            .filter(|(part, _)| part.table().is_some())
            .fold(0, |rows, (part, _)| rows.saturating_add(part.rows))
    }

    /// Commits every row, and then the cursors. Blocks.
    pub fn read(self, commit: DirectCommit, bar: &ProgressBar) -> Result<()> {
        let mut batch = Vec::new();
        let mut take = |event| {
            batch.push(event);
            if batch.len() < BATCH_EVENTS {
                return Ok(());
            }
            bar.inc(BATCH_EVENTS as u64);
            commit(std::mem::replace(&mut batch, Vec::with_capacity(BATCH_EVENTS)))
        };
        for (part, file) in &self.files {
            let Some(table) = part.table() else { continue };
            let (mut last, mut rows) = (None::<Did>, 0);
            let reading = parquet_file::read(file, table.columns(), |row| {
                rows += 1;
                let author = last
                    .take()
                    .filter(|last| **last == *row[0].text())
                    .map_or_else(|| row[0].text().parse(), Ok)?;
                last = Some(author.clone());
                take(table.event_of(author.clone(), row, self.as_of)?)?;
                if table == Table::Accounts && !row[3].text().is_empty() {
                    take(Event::Doubt { did: author })?;
                }
                Ok(())
            });
            reading.with_context(|| format!("{}, row {rows}", part.path))?;
            ensure!(
                rows == part.rows,
                "{} has {rows} rows, and the manifest says {}",
                part.path,
                part.rows
            );
        }
        let (_, unfinished) =
            self.files.iter().find(|(part, _)| part.path == UNFINISHED).expect("a manifest has it");
        let mut lines = BufReader::new(File::open(unfinished)?);
        loop {
            let mut line = String::new();
            lines.by_ref().take(MAX_MESSAGE_BYTES as u64).read_line(&mut line)?;
            if line.is_empty() {
                break;
            }
            ensure!(
                line.len() < MAX_MESSAGE_BYTES,
                "{UNFINISHED} has a line over the limit of 5 MiB"
            );
            let events = match self.version {
                1 => third::events(line.as_bytes()),
                _ => json::read(line.as_bytes()).map(|event| vec![event]),
            };
            for event in events.context(UNFINISHED)? {
                let event = match event {
                    Event::Record { key, record } => Event::Copied { key, record },
                    other => other,
                };
                let is_public = match &event {
                    Event::Copied { key, .. } => key.collection.is_public(),
                    Event::Status { .. }
                    | Event::Doubt { .. }
                    | Event::InDoubt { .. }
                    | Event::Begin { .. } => true,
                    _ => false,
                };
                ensure!(
                    is_public && event.validate().is_ok(),
                    "{UNFINISHED} holds what no dump does"
                );
                take(event)?;
            }
        }
        for (name, note) in self.notes {
            let is_ours = note != Note::Mutes;
            let event = Event::Note { name, note };
            ensure!(
                is_ours && event.validate().is_ok(),
                "the manifest's cursors are not those of a dump"
            );
            batch.push(event);
        }
        commit(batch)
    }
}

type Found = (Manifest, Vec<(Part, PathBuf)>);

fn find(named: &Path) -> Result<Found> {
    let manifest = if named.is_dir() { named.join(manifest::NAME) } else { named.into() };
    let text = fs::read(&manifest).with_context(|| {
        format!(
            "{} cannot be read, so this is no whole dump; to load other files, name each",
            manifest.display()
        )
    })?;
    let folder =
        std::path::absolute(&manifest)?.parent().context("it is in no folder")?.canonicalize()?;
    let locate = |part: Part| {
        let file = folder
            .join(&part.path)
            .canonicalize()
            .with_context(|| format!("{} is missing", part.path))?;
        ensure!(
            file.starts_with(&folder) && file.is_file(),
            "{} leads outside the dump's folder, or is no file",
            part.path
        );
        Ok((part, file))
    };
    let manifest = Manifest::parse(&text)?;
    let files = manifest.files.iter().cloned().map(locate).collect::<Result<_>>()?;
    Ok((manifest, files))
}

async fn fetch(mut url: url::Url, folder: &Path, bar: &ProgressBar) -> Result<Found> {
    let path = url.path().strip_suffix(manifest::NAME).unwrap_or(url.path()).to_owned();
    url.set_path(&path);
    let host = Remote::new(url, None, Redirects::ToDownloads)?;
    let reply = host.send(host.request(Method::GET, &format!("/{}", manifest::NAME))).await;
    let text =
        xrpc::body(reply.context("could not download manifest.json; a URL names a dump's folder")?)
            .await?;
    let manifest = Manifest::parse(&text)?;
    let parts = manifest.files.clone();
    let bytes = parts.iter().fold(0u64, |bytes, part| bytes.saturating_add(part.bytes));
    crate::private::folder(folder)?;
    // What is left of another dump is of no use.
    for entry in fs::read_dir(folder)?
        .flatten()
        .filter(|entry| !parts.iter().any(|part| *part.sha256 == entry.file_name()))
    {
        fs::remove_file(entry.path())?;
    }
    bar.set_length(bytes);
    bar.set_message(format!("downloading {}", HumanBytes(bytes)));
    let mut files = Vec::new();
    for part in parts {
        let file = folder.join(&part.sha256);
        download(&host, &part, &file, bar).await.with_context(|| {
            format!("could not download {}; the same command resumes it", part.path)
        })?;
        files.push((part, file));
    }
    Ok((manifest, files))
}

/// The file is named by its checksum, so what is there already is its start.
async fn download(host: &Remote, part: &Part, path: &Path, bar: &ProgressBar) -> Result<()> {
    let mut file = File::options().create(true).append(true).open(path)?;
    let mut held = file.metadata()?.len();
    bar.inc(held);
    if held >= part.bytes {
        return Ok(());
    }
    let request = host.request(Method::GET, &format!("/{}", part.path));
    let mut download = Download::begin(host, request, Version::CheckedLater, held).await?;
    let differs =
        |bytes: u64| format!("the host's has {bytes} bytes, and the manifest says {}", part.bytes);
    if let Some(length) = download.length() {
        ensure!(length == part.bytes, differs(length));
    }
    while let Some(chunk) = download.next().await? {
        held += chunk.len() as u64;
        ensure!(held <= part.bytes, differs(held));
        file.write_all(&chunk)?;
        bar.inc(chunk.len() as u64);
    }
    ensure!(held == part.bytes, differs(held));
    Ok(())
}
