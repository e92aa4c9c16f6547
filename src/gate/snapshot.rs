//! The gate in a file, so that a restart need not scan the store: a header, the base filter, the
//! live layers, the members, the lists and the label prefixes.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::{
    keys::Hasher,
    layers::{Base, Live, LiveTally},
    lists::Lists,
    options::{GateOptions, Seal},
    view::View,
};
use crate::{
    chaos::crash_point,
    checked_file::{Format, OtherVersion, Reader, Writer, remove_partial_files},
    filter::{OneHashFilter, RibbonFilter, members::MemberFilter},
    store::{Identity, Mark},
};

const FORMAT: Format = Format { magic: b"BSIEVEGT", version: 4 };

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
        self.options.data_dir.join("gate.snapshot")
    }

    /// Blocks.
    pub fn save(&self, view: &View) -> Result<()> {
        self.save_as(&self.path(), view)
    }

    pub(super) fn save_as(&self, path: &Path, view: &View) -> Result<()> {
        FORMAT.save(path, |out| self.write(view, out), &[])
    }

    pub(super) fn load_from(&self, path: &Path) -> Result<View> {
        FORMAT.load(path, |input, size| self.read(input, size))
    }

    /// Equal for instances that can use each other's files.
    pub(super) fn settings(&self) -> u64 {
        let options = &self.options;
        let (open, sealed) = (options.rate(false), options.rate(true));
        let seals = options.seal == Seal::Auto;
        let text = format!("{} {open} {sealed} {seals} {}", FORMAT.version, options.labels);
        xxhash_rust::xxh3::xxh3_64(text.as_bytes())
    }

    /// The saved gate, if there is a sound one for this store and these settings. Blocks.
    pub fn load(&self) -> Option<View> {
        remove_partial_files(&self.options.data_dir);
        let pass_over = |error: anyhow::Error| match error.downcast_ref() {
            Some(OtherVersion { found, known }) if found < known => {
                tracing::info!(
                    "the snapshot is an earlier release's, so the store is scanned once"
                );
                self.remove();
            }
            _ => self.set_aside(&error.to_string()),
        };
        self.load_from(&self.path()).map_err(pass_over).ok()
    }

    pub fn remove(&self) {
        let _ = fs::remove_file(self.path());
    }

    /// Keeps the file, if there is one, for inspection under a name that is never loaded.
    pub fn set_aside(&self, reason: &str) {
        let aside = self.path().with_extension("snapshot.rejected");
        if fs::rename(self.path(), &aside).is_ok() {
            tracing::warn!(file = %aside.display(), "snapshot set aside, scanning the store instead: {reason}");
        }
    }

    fn write(&self, view: &View, out: &mut Writer) -> Result<()> {
        let is_sealed = matches!(view.base, Base::Sealed(_));
        out.value(&Header {
            identity: self.identity,
            mark: view.mark,
            is_sealed,
            rate: self.options.rate(is_sealed),
            base_keys: view.base_keys,
            layers: view.live.layers.len(),
            tally: view.live.tally,
        })?;
        match &view.base {
            Base::Open(filter) => filter.write_to(out)?,
            Base::Sealed(filter) => filter.write_to(out)?,
        }
        crash_point("mid-snapshot");
        view.live.layers.iter().try_for_each(|layer| layer.write_to(out))?;
        view.members.write_to(out)?;
        view.lists.write_to(out)?;
        out.value(&view.label_prefixes)
    }

    fn read(&self, input: &mut Reader, size: u64) -> Result<View> {
        const OTHER_SETTINGS: &str = "it was made with other settings";
        let Header { identity, mark, is_sealed, rate, base_keys, layers, tally } = input.value()?;
        ensure!(identity == self.identity, "it is from another store");
        ensure!(
            rate == self.options.rate(is_sealed)
                && !(is_sealed && self.options.seal == Seal::Never),
            OTHER_SETTINGS
        );

        let base = match is_sealed {
            true => Base::Sealed(Arc::new(RibbonFilter::read_from(input, size)?)),
            false => Base::Open(Arc::new(OneHashFilter::read_from(input, size)?)),
        };
        let layers = (0..layers).map(|_| OneHashFilter::read_from(input, size).map(Arc::new));
        let live = Live { layers: layers.collect::<io::Result<_>>()?, tally };
        let members = Arc::new(MemberFilter::read_from(input, size)?);
        let (lists, label_prefixes) = (Lists::read_from(input)?, input.value::<Option<_>>()?);
        ensure!(label_prefixes.is_some() == self.options.labels, OTHER_SETTINGS);
        Ok(View {
            mark,
            hasher: Hasher { seed: identity.hash_seed },
            base,
            base_keys,
            live,
            members,
            lists,
            label_prefixes,
        })
    }
}
