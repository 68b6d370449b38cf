//! Checks the cases of files.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::inspector::{Inspector, Seen, conclude, prepare, unless_interrupted};
use super::{Settings, is_interrupted};
use crate::backend::Backend;
use crate::case::read::{self, Found};
use crate::generate::Scope;
use crate::report::Report;

pub struct Replay {
    /// For inputs without values.
    pub seed: u64,
    pub shrink: bool,
    pub settings: Settings,
}

impl Replay {
    /// A bad file is one of the report's errors, and the rest still run.
    pub fn run(&self, paths: &[PathBuf], backend: &dyn Backend) -> Result<Report> {
        let (start, scope, seen) = (Instant::now(), Scope::default(), Seen::default());
        let mut inspector = Inspector::new(backend, &self.settings, &scope, &seen, self.shrink);
        inspector.revisit_known().or_else(unless_interrupted)?;
        let (mut has_dumps, mut has_runs) = (false, false);
        for found in read::all(paths).take_while(|_| !is_interrupted()) {
            let checked = found.and_then(|Found { origin, mut case }| {
                case.name = Some(case.name.map_or(origin.clone(), |name| format!("{origin} ({name})")));
                let is_usual = ["", "optimized"].contains(&backend.about().name.as_str());
                ensure!(
                    case.dumps.is_none() || is_usual,
                    "{origin}: dumps: these are judged in place of a backend, so leave out --backend"
                );
                *if case.dumps.is_some() { &mut has_dumps } else { &mut has_runs } = true;
                prepare(&mut case, self.seed).and_then(|()| inspector.inspect(case)).context(origin)
            });
            inspector
                .report
                .errors
                .extend(checked.or_else(unless_interrupted).err().map(|error| format!("{error:#}")));
        }
        let mut report = Report {
            command: "replay".into(),
            seed: self.seed,
            seconds: start.elapsed().as_secs_f64(),
            ..inspector.report
        };
        conclude(&mut report, &self.settings);
        if has_dumps && !has_runs {
            report = Report {
                backend: "dumped outputs".into(),
                backend_version: None,
                variants: Vec::new(),
                memory_checks: Vec::new(),
                ..report
            };
        }
        Ok(report)
    }
}
