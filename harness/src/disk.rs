//! Writes files whole or not at all.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

/// As many as Linux follows.
const MOST_LINKS: usize = 40;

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

/// Renaming over a device or a pipe would replace it. A descriptor such as `/dev/stdout` is a stream even
/// where it leads to a file, since others write through it too.
fn is_stream(path: &Path) -> bool {
    let is_descriptor = |link: PathBuf| {
        link.parent().and_then(|folder| folder.canonicalize().ok()).is_some_and(|folder| {
            folder == Path::new("/dev/fd") || folder.starts_with("/proc") && folder.ends_with("fd")
        })
    };
    links(path).any(is_descriptor) || path.metadata().is_ok_and(|kind| !kind.is_file() && !kind.is_dir())
}

/// `path`, and then each place that it leads to as a symbolic link.
fn links(path: &Path) -> impl Iterator<Item = PathBuf> {
    let next = |link: &PathBuf| Some(link.parent()?.join(link.read_link().ok()?));
    std::iter::successors(Some(path.to_owned()), next).take(MOST_LINKS)
}

/// The file that writing to `path` makes or replaces. A link stays a link.
fn destination(path: &Path) -> Result<PathBuf> {
    let last = links(path).last().unwrap_or_default();
    ensure!(!last.is_symlink(), "its links go round in a circle");
    Ok(last)
}

/// Fails if two `outputs` are one file, or if one is among the `inputs`.
#[cfg(feature = "cli")]
pub fn check_apart<'a>(outputs: impl IntoIterator<Item = &'a PathBuf>, inputs: &[PathBuf]) -> Result<()> {
    let place = |path: &Path| {
        let file = std::path::absolute(destination(path).ok()?).ok()?;
        Some(file.parent()?.canonicalize().ok()?.join(file.file_name()?))
    };
    let mut taken: Vec<_> = inputs.iter().map(|input| (place(input), "an input of this command")).collect();
    for output in outputs.into_iter().filter(|output| !is_stream(output)) {
        check_writable(output)?;
        let own = place(output);
        if let Some((_, other)) = taken.iter().find(|other| own.is_some() && other.0 == own) {
            anyhow::bail!("cannot write {}: it is also {other}", output.display());
        }
        taken.push((own, "another of its outputs"));
    }
    Ok(())
}

/// Fails now if [`write`] would fail for want of a folder or of permission.
pub fn check_writable(path: &Path) -> Result<()> {
    if is_stream(path) {
        return Ok(());
    }
    destination(path)
        .and_then(|file| draft(&file))
        .map(drop)
        .with_context(|| format!("cannot write {}", path.display()))
}

pub fn write(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    let attempt = || -> Result<()> {
        if is_stream(path) {
            return Ok(fs::OpenOptions::new().append(true).open(path)?.write_all(bytes.as_ref())?);
        }
        let path = destination(path)?;
        let mut file = draft(&path)?;
        file.write_all(bytes.as_ref())?;
        file.persist(path)?;
        Ok(())
    };
    attempt().with_context(|| format!("cannot write {}", path.display()))
}
