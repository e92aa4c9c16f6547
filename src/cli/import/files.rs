//! The files of an import.

use std::{
    io::Cursor,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use anyhow::Result;
use indicatif::ProgressBar;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::io::InspectReader;
use xxhash_rust::xxh3::Xxh3Default;

use crate::{
    cli::{table::inert, target::print_causes},
    graph::Did,
    ingest::{self, Tally},
    source::Sink,
};

/// Enough of a file to tell it from another, and to guess the length of its lines.
const SAMPLE_BYTES: u64 = 64 << 10;
/// A pipe has no size, so this much is read ahead to see whether it is a long one.
const PIPE_SAMPLE_BYTES: u64 = 80 << 20;

/// A file that has been looked into.
pub struct Input {
    path: PathBuf,
    /// What was read of a pipe, and the rest of it. A file is opened again when its turn comes.
    pipe: Option<Box<dyn AsyncRead + Unpin + Send>>,
    pub bytes: u64,
    pub rows: u64,
}

impl Input {
    /// Any failure comes up again, and is reported, when it is read.
    async fn sample(path: PathBuf, fingerprint: &mut Xxh3Default) -> Self {
        let mut input = Self { path, pipe: None, bytes: 0, rows: 0 };
        let Ok(mut reader) = input.open().await else { return input };
        let size = tokio::fs::metadata(&input.path)
            .await
            .ok()
            .filter(|file| file.is_file() && input.path != *"-");
        let (size, mut sample) = (size.map(|file| file.len()), Vec::new());
        let _ = (&mut reader)
            .take(size.map_or(PIPE_SAMPLE_BYTES, |_| SAMPLE_BYTES))
            .read_to_end(&mut sample)
            .await;
        fingerprint.update(&sample);
        input.bytes = size.unwrap_or(0);
        fingerprint.update(&input.bytes.to_le_bytes());
        let (lines, sampled) =
            (memchr::memchr_iter(b'\n', &sample).count() as u64, sample.len() as u64);
        input.rows = lines * input.bytes.max(sampled) / sampled.max(1);
        input.pipe = size.is_none().then(|| Box::new(Cursor::new(sample).chain(reader)) as _);
        input
    }

    async fn open(&mut self) -> Result<Box<dyn AsyncRead + Unpin + Send>> {
        let reader: Box<dyn AsyncRead + Unpin + Send> = match self.pipe.take() {
            Some(pipe) => return Ok(pipe),
            None if self.path == *"-" => Box::new(tokio::io::stdin()),
            None => Box::new(tokio::fs::File::open(&self.path).await?),
        };
        Ok(Box::new(tokio::io::BufReader::with_capacity(1 << 20, reader)))
    }
}

/// Also gives a name that is the same for the same files. A pipe is read ahead only if that `may_matter`.
pub async fn look_into(paths: Vec<PathBuf>, may_matter: bool) -> (Vec<Input>, String) {
    let (mut inputs, mut fingerprint) = (Vec::new(), Xxh3Default::new());
    for path in paths {
        inputs.push(match may_matter || path.is_file() {
            true => Input::sample(path, &mut fingerprint).await,
            false => Input { path, pipe: None, bytes: 0, rows: 0 },
        });
    }
    let name = format!(
        "{} file(s) with the fingerprint {:08x}",
        inputs.len(),
        fingerprint.digest() as u32
    );
    (inputs, name)
}

/// Returns how many files could not be read to the end, and a hash of all that was read.
pub async fn read_all(
    inputs: Vec<Input>,
    sink: &dyn Sink,
    mutes_of: &Option<Did>,
    bar: &ProgressBar,
    total: &mut Tally,
) -> Result<(u64, u64)> {
    let (mut failed_files, digest) = (0, Arc::new(Mutex::new(Xxh3Default::new())));
    let hash = |digest: &Mutex<Xxh3Default>, bytes: &[u8]| {
        digest.lock().expect("never held across a panic").update(bytes)
    };
    hash(&digest, mutes_of.as_deref().unwrap_or_default().as_bytes());
    for mut input in inputs {
        let mut tally = Tally::default();
        let outcome = async {
            let digest = digest.clone();
            let reader = InspectReader::new(input.open().await?, move |bytes| hash(&digest, bytes));
            ingest::import::import(bar.wrap_async_read(reader), sink, mutes_of.clone(), &mut tally)
                .await
        }
        .await;
        hash(&digest, &tally.loaded.to_le_bytes());
        bar.suspend(|| {
            print_causes(&format!("{}: ", input.path.display()), &tally);
            if let Err(error) = outcome {
                eprintln!("{}", inert(format_args!("{}: {error:#}", input.path.display())));
                failed_files += 1;
            }
        });
        total.loaded += tally.loaded;
        total.refused += tally.refused;
        total.irrelevant += tally.irrelevant;
        total.keyless += tally.keyless;
        total.claims.append(&mut tally.claims);
        total.spares.append(&mut tally.spares);
    }
    total.loaded += total.spares.len() as u64;
    sink.commit_all(std::mem::take(&mut total.spares)).await?;
    if failed_files == 0 && total.refused == 0 {
        total.loaded += total.claims.len() as u64;
        sink.commit_all(std::mem::take(&mut total.claims)).await?;
    } else if !total.claims.is_empty() {
        bar.suspend(|| eprintln!("note: the export's cursors and coverage were left out, since not all of it was loaded"));
    }
    let digest = digest.lock().expect("never held across a panic").digest();
    Ok((failed_files, digest))
}
