//! `manifest.json`, which is written last and names every other file.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, Result, ensure};
use aws_lc_rs::digest;
use serde::{Deserialize, Serialize};

use super::tables::Table;
use crate::{format::json::Spelt, graph::Notes};

pub const NAME: &str = "manifest.json";
pub const FORMAT_VERSION: u32 = 2;
/// The accounts that were in doubt or being replaced, as an export's lines.
pub const UNFINISHED: &str = "unfinished.jsonl";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    /// Of the text that was parsed.
    #[serde(skip)]
    pub digest: u64,
    pub blocksieve_dump: u32,
    pub created_at: String,
    /// Every change before this time is in the files.
    pub as_of: String,
    pub complete: bool,
    pub caveats: Vec<String>,
    /// The streams' cursors and gaps, and what was backfilled.
    pub cursors: <Notes as Spelt>::Form,
    pub files: Vec<Part>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Part {
    pub path: String,
    pub rows: u64,
    pub bytes: u64,
    pub sha256: String,
}

impl Manifest {
    pub fn parse(text: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Version {
            blocksieve_dump: u32,
        }
        let Version { blocksieve_dump: version } =
            serde_json::from_slice(text).context("manifest.json is not that of a dump")?;
        ensure!(
            version <= FORMAT_VERSION,
            "the dump has format {version} and this release reads {FORMAT_VERSION}; upgrade blocksieve"
        );
        let manifest: Self = serde_json::from_slice(text).context("manifest.json is damaged")?;
        for (at, part) in manifest.files.iter().enumerate() {
            ensure!(
                part.path == UNFINISHED || part.table().is_some(),
                "the manifest names {:.100?}, which is outside the dump's own folders",
                part.path
            );
            let is_digest =
                part.sha256.len() == 64 && part.sha256.bytes().all(|byte| byte.is_ascii_hexdigit());
            ensure!(is_digest, "the manifest has no checksum for {}", part.path);
            ensure!(
                at == 0 || manifest.files[at - 1].path < part.path,
                "the manifest names {} twice, or out of order",
                part.path
            );
        }
        for name in Table::ALL.map(Table::folder).into_iter().chain([UNFINISHED]) {
            ensure!(
                manifest.files.iter().any(|part| part.path.split('/').next() == Some(name)),
                "the manifest leaves out {name}"
            );
        }
        Ok(Self { digest: xxhash_rust::xxh3::xxh3_64(text), ..manifest })
    }
}

impl Part {
    /// Blocks.
    pub fn of(folder: &Path, path: String, rows: u64) -> Result<Self> {
        let (bytes, sha256) = measure(&folder.join(&path))?;
        Ok(Self { path, rows, bytes, sha256 })
    }

    /// `None` unless it is a plain name in one of the tables' folders.
    pub fn table(&self) -> Option<Table> {
        let (folder, name) = self.path.strip_suffix(".parquet")?.split_once('/')?;
        let is_plain =
            name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        Table::ALL.into_iter().find(|table| table.folder() == folder && is_plain)
    }

    /// Blocks.
    pub fn verify(&self, file: &Path) -> Result<()> {
        let (bytes, sha256) =
            measure(file).with_context(|| format!("{} cannot be read", self.path))?;
        ensure!(
            bytes == self.bytes,
            "{} has {bytes} bytes, and the manifest says {}",
            self.path,
            self.bytes
        );
        ensure!(
            sha256.eq_ignore_ascii_case(&self.sha256),
            "{} has been altered: its checksum is not the manifest's",
            self.path
        );
        Ok(())
    }
}

fn measure(path: &Path) -> Result<(u64, String)> {
    let (mut file, mut sum, mut buffer, mut bytes) =
        (File::open(path)?, digest::Context::new(&digest::SHA256), vec![0; 1 << 18], 0);
    while let count @ 1.. = file.read(&mut buffer)? {
        sum.update(&buffer[..count]);
        bytes += count as u64;
    }
    Ok((bytes, sum.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect()))
}
