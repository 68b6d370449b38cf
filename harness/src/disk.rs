//! Writes files whole or not at all.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

/// A hidden file in the folder of `path`, which is made if need be.
fn draft(path: &Path) -> Result<NamedTempFile> {
    ensure!(!path.is_dir(), "it is a folder");
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    Ok(tempfile::Builder::new()
        .prefix(".opdiff-")
        .permissions(fs::Permissions::from_mode(0o666))
        .tempfile_in(folder)?)
}

/// Renaming over `/dev/stdout` or a pipe would replace it.
fn is_stream(path: &Path) -> bool {
    path.starts_with("/dev") && path.exists()
        || path.metadata().is_ok_and(|kind| !kind.is_file() && !kind.is_dir())
}

/// Fails now if [`write`] would fail for want of a folder or of permission.
pub fn check_writable(path: &Path) -> Result<()> {
    if is_stream(path) {
        return Ok(());
    }
    draft(path).map(drop).with_context(|| format!("cannot write {}", path.display()))
}

pub fn write(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    let attempt = || -> Result<()> {
        if is_stream(path) {
            return Ok(fs::OpenOptions::new().append(true).open(path)?.write_all(bytes.as_ref())?);
        }
        let mut file = draft(path)?;
        file.write_all(bytes.as_ref())?;
        file.persist(path)?;
        Ok(())
    };
    attempt().with_context(|| format!("cannot write {}", path.display()))
}
