//! Finds the case files under a folder.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::sorting;

#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    Document,
    /// One document to a line.
    Lines,
}

impl Syntax {
    /// By the file's extension; `None` if that is not a case file's.
    pub fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_ascii_lowercase().to_str()? {
            "json" | "json5" => Some(Self::Document),
            "jsonl" | "ndjson" => Some(Self::Lines),
            _ => None,
        }
    }
}

/// `path` itself, or the case files under it in order of name. Hidden ones are left out.
pub fn case_files(path: &Path) -> Result<Vec<PathBuf>> {
    if path.is_dir() { under(path, &mut BTreeSet::new()) } else { Ok(vec![path.into()]) }
}

/// Links are followed, but into no folder twice, since one may lead back up.
fn under(folder: &Path, visited: &mut BTreeSet<PathBuf>) -> Result<Vec<PathBuf>> {
    if !visited.insert(folder.canonicalize()?) {
        return Ok(Vec::new());
    }
    let mut entries = fs::read_dir(folder)?.collect::<Result<Vec<_>, _>>()?;
    sorting::sort_by_key(&mut entries, fs::DirEntry::file_name);
    let mut files = Vec::new();
    for entry in entries.iter().filter(|entry| !entry.file_name().to_string_lossy().starts_with('.')) {
        let path = entry.path();
        if path.is_dir() {
            files.extend(under(&path, visited).with_context(|| path.display().to_string())?);
        } else if Syntax::of(&path).is_some() || !path.exists() {
            // A link that leads nowhere may have been a folder of cases; reading it will say so.
            files.push(path);
        }
    }
    Ok(files)
}
