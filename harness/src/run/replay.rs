//! Checks the cases of files.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::Settings;
use super::groups::Seen;
use super::inspector::{Inspector, conclude, prepare};
use crate::backend::Backend;
use crate::case::read::{self, Found};
use crate::generate::Scope;
use crate::interrupt::{is_interrupted, unless_interrupted};
use crate::operator::Operator;
use crate::report::{Claim, Report};

pub struct Replay {
    /// For inputs without values.
    pub seed: u64,
    pub shrink: bool,
    /// Whether no backend was asked for, so that a recorded answer may be all that is checked of a case.
    pub recorded_suffices: bool,
    pub settings: Settings,
}

impl Replay {
    /// A bad file is one of the report's errors, and the rest still run.
    pub fn run(&self, paths: &[PathBuf], backend: &dyn Backend) -> Result<Report> {
        self.run_cases(read::all(paths, &backend.about().operators), backend)
    }

    pub fn run_cases(
        &self,
        cases: impl Iterator<Item = Result<Found<Operator>>>,
        backend: &dyn Backend,
    ) -> Result<Report> {
        let (start, scope, seen) = (Instant::now(), Scope::default(), Seen::default());
        let mut inspector = Inspector::new(backend, &self.settings, &scope, &seen, self.shrink);
        let is_usual = ["", "optimized"].contains(&backend.about().name.as_str());
        inspector.checker.recorded_suffices = self.recorded_suffices;
        inspector.revisit_known().or_else(unless_interrupted)?;
        let (mut has_dumps, mut has_runs) = (false, false);
        for found in cases.take_while(|_| !is_interrupted()) {
            let checked = found.and_then(|Found { origin, mut case }| {
                case.name = Some(case.name.map_or(origin.clone(), |name| format!("{origin} ({name})")));
                ensure!(
                    case.dumps.is_none() || is_usual,
                    "{origin}: dumps: these are judged in place of a backend, so leave out --backend"
                );
                *if case.dumps.is_some() { &mut has_dumps } else { &mut has_runs } = true;
                prepare(&mut case, self.seed).and_then(|()| inspector.inspect(case, None)).context(origin)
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
        // A corpus may hold cases of any operator. The pass vouches for those that the backend offers, in the
        // dtypes that it took.
        let about = backend.about();
        let mut claims = Vec::new();
        for (op, row) in &report.matrix {
            let claim = |dtype: Option<&String>| Claim {
                op: Some(op.clone()),
                dtype: dtype.cloned(),
                is_asked_for: false,
            };
            let taken =
                row.iter().filter(|(_, cell)| cell.checked > cell.empty).map(|(dtype, _)| claim(Some(dtype)));
            claims.extend(
                (about.ops.contains_key(op) || row.values().any(|cell| cell.checked > 0))
                    .then(|| claim(None)),
            );
            claims.extend(taken);
        }
        report.claims = claims;
        conclude(&mut report, &self.settings);
        if has_dumps && !has_runs || self.recorded_suffices && about.ops.is_empty() {
            report = Report {
                backend: "dumped outputs".into(),
                backend_version: None,
                variants: Vec::new(),
                offered: Vec::new(),
                memory_checks: Vec::new(),
                ..report
            };
        }
        Ok(report)
    }
}
