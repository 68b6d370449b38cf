//! Prints and writes reports, and reads them back to merge or compare.

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::args::{BenchArgs, ReportArgs};
use super::open::Opening;
use crate::bench::{self, Bench, BenchReport, Gate};
use crate::disk;
use crate::terminal::{complain, say};

use crate::report::render::Render;
use crate::report::{Report, VERSION};

impl ReportArgs {
    pub fn check_writable(&self) -> Result<()> {
        [&self.json, &self.junit, &self.markdown, &self.html]
            .into_iter()
            .flatten()
            .try_for_each(|path| disk::check_writable(path))
    }

    /// Prints the report, writes every file that can be written, and gives the exit status.
    pub fn publish(&self, report: &impl Render) -> Result<u8> {
        say(report.terminal());
        report.complaints().iter().for_each(complain);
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
        written.into_iter().collect::<Result<()>>()?;
        Ok(report.status())
    }

    pub fn merge(&self, paths: &[PathBuf]) -> Result<u8> {
        self.check_writable()?;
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

fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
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

pub fn bench(args: &BenchArgs) -> Result<u8> {
    args.reports.check_writable()?;
    let threads = args.threads.get().into();
    let gate = match (&args.baseline, args.max_slowdown) {
        (Some(path), most) => {
            let old: BenchReport = read(path)?;
            old.check_comparable(threads, args.cold).with_context(|| path.display().to_string())?;
            Gate::Baseline(Box::new(old), most.unwrap_or(bench::DEFAULT_SLOWDOWN))
        }
        (None, Some(_)) if args.against.is_empty() => bail!("--max-slowdown needs --baseline or --against"),
        (None, most) => most.map_or(Gate::None, Gate::Peers),
    };
    let opening = Opening { threads: Some(threads), ..args.backend.opening() };
    let backends = [&args.backend.backend]
        .into_iter()
        .chain(&args.against)
        .map(|name| opening.open(name))
        .collect::<Result<_>>()?;
    let bench = Bench { backends, threads, cold: args.cold, allow: args.allow.clone(), gate };
    args.reports.publish(&bench.run(&args.paths, &args.only))
}
