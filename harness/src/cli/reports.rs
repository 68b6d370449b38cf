//! Prints and writes reports, and reads them back to merge or compare.

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::args::ReportArgs;
use crate::bench::BenchReport;
use crate::disk;
use crate::terminal::{complain, say};

use crate::case::find::case_files;
use crate::report::render::Render;
use crate::report::{Report, VERSION};

impl ReportArgs {
    /// Fails now if a report cannot be written, or would take the place of another or of a file under `inputs`.
    pub fn check_paths<'a>(&self, inputs: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
        let inputs: Vec<_> =
            inputs.into_iter().flat_map(|path| case_files(path).unwrap_or_default()).collect();
        disk::check_apart(
            [&self.json, &self.junit, &self.markdown, &self.html].into_iter().flatten(),
            &inputs,
        )
    }

    /// Prints the report, writes every file that can be written, and gives the exit status.
    pub fn publish(&self, report: &impl Render) -> Result<u8> {
        say(report.terminal());
        report.complaints().iter().for_each(complain);
        self.write(report)?;
        Ok(report.status())
    }

    /// Writes every file that can be written.
    pub fn write(&self, report: &impl Render) -> Result<()> {
        let forms: [(_, &dyn Fn() -> Result<String>); 4] = [
            (&self.json, &|| Ok(serde_json::to_string(report)? + "\n")),
            (&self.junit, &|| report.junit()),
            (&self.markdown, &|| Ok(report.markdown())),
            (&self.html, &|| report.html()),
        ];
        let written: Vec<_> = forms
            .into_iter()
            .filter_map(|(path, form)| Some((path.as_ref()?, form)))
            .map(|(path, form)| disk::write(path, form()?))
            .collect();
        written.into_iter().collect()
    }

    pub fn merge(&self, paths: &[PathBuf]) -> Result<u8> {
        self.check_paths(paths)?;
        if let [path] = paths
            && read::<Value>(path)?["command"] == "bench"
        {
            return self.publish(&read::<BenchReport>(path)?);
        }
        let mut all: Report = read(&paths[0])?;
        for path in &paths[1..] {
            let part: Report = read(path)?;
            all = all.with_shard(part).with_context(|| {
                format!("{} cannot be merged with {}", path.display(), paths[0].display())
            })?;
        }
        all.require_all_shards();
        self.publish(&all)
    }
}

pub fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let attempt = || {
        let json: Value = serde_json::from_reader(BufReader::new(File::open(path)?))?;
        ensure!(
            json["version"] == VERSION,
            "version: this opdiff reads reports of version {VERSION}, not {}",
            json["version"]
        );
        serde_json::from_value(json).context("not a report of the kind needed here")
    };
    attempt().with_context(|| path.display().to_string())
}
