//! The gate in a file, so that a restart need not scan the store.
//!
//! Layout: magic, version (u32), header length (u32), header, base filter, live layers, lists, and
//! an xxh3 checksum of all before it. Numbers are little-endian.

use std::{
    fs::{self, File},
    io::{self, BufReader, BufWriter, Read, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3Default;

use super::{
    GateOptions, Seal,
    keys::Hasher,
    layers::{Base, Live, LiveTally},
    lists::Lists,
    view::View,
};
use crate::{
    chaos::crash_point,
    filter::{OneHashFilter, RibbonFilter},
    store::{Identity, Mark},
};

const MAGIC: &[u8; 8] = b"BSIEVEGT";
const FORMAT_VERSION: u32 = 1;
const FILE_NAME: &str = "gate.snapshot";
const PARTIAL_PREFIX: &str = "gate.partial-";

#[derive(Serialize, Deserialize)]
struct Header {
    identity: Identity,
    mark: Mark,
    is_sealed: bool,
    rate: f64,
    base_keys: usize,
    layers: usize,
    tally: LiveTally,
}

#[derive(Clone)]
pub struct SnapshotFile {
    pub options: GateOptions,
    pub identity: Identity,
}

impl SnapshotFile {
    fn path(&self) -> PathBuf {
        self.options.data_dir.join(FILE_NAME)
    }

    /// Replaces the snapshot atomically. Blocks.
    pub fn save(&self, view: &View) -> Result<()> {
        let folder = &self.options.data_dir;
        let is_sealed = matches!(view.base, Base::Sealed(_));
        let header = postcard::to_stdvec(&Header {
            identity: self.identity,
            mark: view.mark,
            is_sealed,
            rate: self.options.rate(is_sealed),
            base_keys: view.base_keys,
            layers: view.live.layers.len(),
            tally: view.live.tally,
        })?;
        let partial = tempfile::Builder::new().prefix(PARTIAL_PREFIX).tempfile_in(folder)?;
        let out = &mut Summed::new(BufWriter::new(partial.as_file()));
        out.write_all(MAGIC)?;
        out.write_all(&FORMAT_VERSION.to_le_bytes())?;
        out.write_all(&(header.len() as u32).to_le_bytes())?;
        out.write_all(&header)?;
        match &view.base {
            Base::Open(filter) => filter.write_to(out)?,
            Base::Sealed(filter) => filter.write_to(out)?,
        }
        crash_point("mid-snapshot");
        view.live.layers.iter().try_for_each(|layer| layer.write_to(out))?;
        view.lists.write_to(out)?;
        out.write_all(&out.sum.digest().to_le_bytes())?;
        out.flush()?;
        partial.as_file().sync_all()?;
        fs::rename(partial.path(), self.path())?;
        Ok(File::open(folder)?.sync_all()?)
    }

    /// The saved gate, if there is a sound one for this store and these settings. Blocks.
    pub fn load(&self) -> Option<View> {
        remove_partial_files(&self.options.data_dir);
        let file = match File::open(self.path()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return None,
            opened => opened.map_err(Into::into),
        };
        let explain =
            |error: anyhow::Error| match error.downcast_ref::<io::Error>().map(io::Error::kind) {
                Some(io::ErrorKind::UnexpectedEof) => self.set_aside("it is cut short"),
                _ => self.set_aside(&error.to_string()),
            };
        file.and_then(|file| self.read(file)).map_err(explain).ok()
    }

    /// Keeps the file for inspection, under a name that is never loaded.
    pub fn set_aside(&self, reason: &str) {
        let aside = self.path().with_extension("snapshot.rejected");
        if fs::rename(self.path(), &aside).is_ok() {
            tracing::warn!(file = %aside.display(), "snapshot set aside, scanning the store instead: {reason}");
        }
    }

    fn read(&self, file: File) -> Result<View> {
        let limit = file.metadata()?.len();
        let input = &mut Summed::new(BufReader::new(file));
        ensure!(&read_array(input)? == MAGIC, "it is not a snapshot");
        let version = u32::from_le_bytes(read_array(input)?);
        ensure!(
            version == FORMAT_VERSION,
            "it has format {version} and this release reads {FORMAT_VERSION}"
        );
        let (length, mut header) = (u32::from_le_bytes(read_array(input)?), Vec::new());
        input.take(length.into()).read_to_end(&mut header)?;
        let Header { identity, mark, is_sealed, rate, base_keys, layers, tally } =
            postcard::from_bytes(&header).map_err(|_| anyhow::anyhow!("its header is damaged"))?;

        let base = match is_sealed {
            true => Base::Sealed(Arc::new(RibbonFilter::read_from(input, limit)?)),
            false => Base::Open(Arc::new(OneHashFilter::read_from(input, limit)?)),
        };
        let layers = (0..layers).map(|_| OneHashFilter::read_from(input, limit).map(Arc::new));
        let live = Live { layers: layers.collect::<io::Result<_>>()?, tally };
        let lists = Lists::read_from(input)?;
        let sum = input.sum.digest().to_le_bytes();
        ensure!(read_array(input)? == sum && input.read(&mut [0])? == 0, "its checksum is wrong");

        ensure!(identity == self.identity, "it is from another store");
        ensure!(
            rate == self.options.rate(is_sealed)
                && !(is_sealed && self.options.seal == Seal::Never),
            "it was made with other filter settings"
        );
        Ok(View { mark, hasher: Hasher { seed: identity.hash_seed }, base, base_keys, live, lists })
    }
}

/// A crash during a save leaves one behind.
fn remove_partial_files(folder: &Path) {
    for file in fs::read_dir(folder).into_iter().flatten().flatten() {
        if file.file_name().to_string_lossy().starts_with(PARTIAL_PREFIX) {
            let _ = fs::remove_file(file.path());
        }
    }
}

fn read_array<const N: usize>(input: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes)?;
    Ok(bytes)
}

/// Sums the bytes that pass through it.
struct Summed<T> {
    inner: T,
    sum: Xxh3Default,
}

impl<T> Summed<T> {
    fn new(inner: T) -> Self {
        Self { inner, sum: Xxh3Default::new() }
    }
}

impl<T: Read> Read for Summed<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.inner.read(buffer).inspect(|&count| self.sum.update(&buffer[..count]))
    }
}

impl<T: Write> Write for Summed<T> {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        self.inner.write(buffer).inspect(|&count| self.sum.update(&buffer[..count]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}
