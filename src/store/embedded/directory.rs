//! Finds the store in a data directory, or makes or upgrades it. A new store is built beside its
//! place and renamed into it, so a kill at any point leaves a directory that opens.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::Path,
};

use super::{
    Buffers,
    engine::Engine,
    failure::{damaged, failed, in_use},
    manifest, upgrade,
};
use crate::{
    chaos::crash_point,
    store::{Head, Identity, Result},
};

pub const STORE: &str = "store";
const UNFINISHED: &str = "store.new";
const REPLACED: &str = "store.old";
/// Shows that the directory has had a store, so that one which is gone is not taken for a new one.
const WITNESS: &str = "store.id";

/// Held for as long as the store is open.
pub fn lock(path: &Path) -> Result<File> {
    let file = File::options().create(true).append(true).open(path).map_err(failed)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(in_use()),
        Err(TryLockError::Error(error)) => Err(failed(error)),
    }
}

pub fn has_had_store(data_dir: &Path) -> bool {
    [STORE, REPLACED, WITNESS].iter().any(|name| data_dir.join(name).exists())
}

pub(super) fn open(data_dir: &Path, buffers: Buffers) -> Result<Engine> {
    let [store, unfinished, replaced, witness] =
        [STORE, UNFINISHED, REPLACED, WITNESS].map(|name| data_dir.join(name));
    let rename = |from: &Path, to: &Path| {
        fs::rename(from, to).and_then(|()| File::open(data_dir)?.sync_all()).map_err(failed)
    };
    let is_current = [manifest::FILE, "log", "tables"].iter().any(|name| store.join(name).exists());
    if !is_current {
        let was_cut_short = !store.exists() && replaced.exists() && unfinished.exists();
        if !was_cut_short {
            remove(&unfinished)?;
            crate::private::folder(&unfinished).map_err(failed)?;
            // Held until the old store is out of the way, in case 0.1.0 is started meanwhile.
            let _old_lock = store.exists().then(|| lock(&store.join("lock"))).transpose()?;
            if upgrade::is_needed(&store) {
                upgrade::copy(&store, &unfinished)?;
            } else if witness.exists() {
                return Err(damaged(format_args!(
                    "{} is missing or empty (to start afresh here, delete {})",
                    store.display(),
                    witness.display()
                )));
            } else {
                Engine::create(&unfinished, Identity::random())?.finish(Head::default())?;
            }
            crash_point("mid-setup");
            if store.exists() {
                remove(&replaced)?;
                rename(&store, &replaced)?;
            }
        }
        crash_point("mid-setup");
        rename(&unfinished, &store)?;
        crash_point("mid-setup");
    }
    let engine = Engine::open(&store, buffers)?;
    crate::private::folder(&store).map_err(failed)?;
    let id = format!("{:016x}\n", engine.identity().id);
    if fs::read(&witness).ok().as_deref() != Some(id.as_bytes()) {
        fs::write(&witness, id).and_then(|()| File::open(data_dir)?.sync_all()).map_err(failed)?;
    }
    remove(&replaced)?;
    Ok(engine)
}

fn remove(folder: &Path) -> Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(failed(error)),
        _ => Ok(()),
    }
}
