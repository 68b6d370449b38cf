//! The workloads of a run. All are read before any is timed, so that a mistake shows at once, but their values
//! wait in a file: a pipe can be read only once, and memory should hold one workload at a time.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::Workload;
use super::report::Call;
use crate::case::read::{self, Found};
use crate::operator::{Case, Operator, Registry};
use crate::{limits, names};

pub const BUILT_IN: &str = include_str!("workloads.jsonl");

#[derive(Default)]
pub struct List {
    pub entries: Vec<Entry>,
    pub errors: Vec<String>,
    /// The prefixes of the names that are wanted; with none, all are.
    only: Vec<String>,
    values: Option<File>,
}

pub struct Entry {
    pub name: String,
    pub call: Call,
    /// Without its values.
    case: Case,
    /// For each input that has values, where they start in the file and their length.
    places: Vec<Option<(u64, usize)>>,
}

impl List {
    pub fn of_files(paths: &[PathBuf], only: &[String]) -> Self {
        Self::of(read::all(paths, Registry::in_use()), only)
    }

    /// `text` has a case on each line.
    pub fn of_text(text: &str, only: &[String]) -> Self {
        Self::of(read::in_text(text, true, "workloads", Path::new(""), Registry::in_use()), only)
    }

    pub fn of(cases: impl Iterator<Item = Result<Found<Operator>>>, only: &[String]) -> Self {
        let (mut list, mut names) = (Self { only: only.to_vec(), ..Self::default() }, Vec::new());
        for found in cases {
            let added = found.and_then(|Found { origin, case }| {
                let name = case.name.clone().unwrap_or(origin);
                if case.expect_error.is_some() {
                    return Ok(());
                }
                names.push(name.clone());
                if list.wants(&name) { list.add(name.clone(), case).context(name) } else { Ok(()) }
            });
            list.errors.extend(added.err().map(|error| format!("{error:#}")));
        }
        for prefix in only.iter().filter(|&prefix| !names.iter().any(|name| name.starts_with(prefix))) {
            let families = names.iter().filter_map(|name| Some(name.split_once('/')?.0));
            let mut choices: Vec<_> = families.chain(names.iter().map(String::as_str)).collect();
            choices.dedup();
            let hint = match names::word("workload", prefix, &choices) {
                Ok(name) => format!("did you mean {name:?}?"),
                Err(error) => format!("{error:.400}"),
            };
            list.errors.push(format!("--only {prefix}: no workload's name starts with that; {hint}"));
        }
        list
    }

    pub fn wants(&self, name: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|prefix| name.starts_with(prefix))
    }

    fn add(&mut self, name: String, case: Case) -> Result<()> {
        ensure!(self.entries.iter().all(|entry| entry.name != name), "two workloads are named {name:?}");
        // Only the call itself is timed, and it is the backend that is judged.
        let mut case = Case { earlier: Vec::new(), expect: None, dumps: None, ..case };
        let request = case.request();
        case.admit(&request)?;
        let values = case.inputs.iter_mut().map(|input| input.data.take());
        let places = values.map(|bytes| bytes.map(|bytes| self.put_aside(&bytes)).transpose());
        let places = places.collect::<Result<_>>().context("keeping its values in a temporary file")?;
        self.entries.push(Entry { name, call: Call::of(&case, &request), case, places });
        Ok(())
    }

    fn put_aside(&mut self, bytes: &[u8]) -> Result<(u64, usize)> {
        let file = match &self.values {
            Some(file) => file,
            None => self.values.insert(tempfile::tempfile()?),
        };
        let start = file.metadata()?.len();
        file.write_all_at(bytes, start)?;
        Ok((start, bytes.len()))
    }

    /// Each call lays the workload out anew, since its place in memory has a part in its time.
    pub fn load(&self, entry: &Entry) -> Result<Workload> {
        let mut case = entry.case.clone();
        for (input, place) in case.inputs.iter_mut().zip(&entry.places) {
            if let Some(((start, len), file)) = place.zip(self.values.as_ref()) {
                limits::memory(len)?;
                let mut bytes = vec![0; len];
                file.read_exact_at(&mut bytes, start)?;
                input.data = Some(Arc::new(bytes));
            }
        }
        Workload::new(&entry.name, case)
    }
}
