//! Secrets, and folders that hold mutes.

use std::{
    fs, io,
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::Path,
};

use anyhow::Context;

/// Makes the folder if need be, and closes it to all but its owner, whoever made it.
pub fn folder(path: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    let mode = fs::metadata(path)?.permissions().mode();
    // A sticky folder, such as /tmp, is everyone's; and a mounted volume may be another user's.
    // The folders that we make inside those are private all the same.
    if mode & 0o077 != 0 && mode & 0o1000 == 0 {
        let _ = fs::set_permissions(path, fs::Permissions::from_mode(mode & !0o077));
    }
    Ok(())
}

/// A secret from its flag or variable, or else from a file.
pub fn secret(value: Option<String>, file: Option<&Path>) -> anyhow::Result<Option<String>> {
    let read = |file| {
        fs::read_to_string(file).with_context(|| format!("could not read {}", Path::display(file)))
    };
    Ok(value
        .or(file.map(read).transpose()?)
        .map(|text| text.trim_start_matches('\u{feff}').trim_end().to_owned()))
}
