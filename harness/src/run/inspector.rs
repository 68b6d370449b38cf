//! Checks cases on one thread, and turns failures into findings: confirmed, shrunk and diagnosed.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;
use std::time::Instant;

use anyhow::Result;

use super::{Settings, coverage};
use crate::backend::Backend;
use crate::case::{Case, write};
use crate::check::{Checker, Failure, Kind, Symptom, check_size};
use crate::generate::{self, Scope};
use crate::names::quoted;
use crate::report::{Finding, KnownCount, Report};
use crate::shrink::Shrinker;

/// How many failures of one group are shrunk in search of the smallest; the rest are only counted.
const SHRUNK_EACH: u64 = 3;
/// How many calls are remembered, for a failure that needs earlier ones.
const HISTORY: usize = 12;
/// How often a failure that has not come back is given another chance.
const RETRIES: usize = 8;

/// How many failures each group has had, on all threads together.
pub type Seen = Mutex<BTreeMap<(&'static str, String, Kind, Option<Symptom>), u64>>;

pub struct Inspector<'a> {
    checker: Checker<'a>,
    settings: &'a Settings,
    scope: &'a Scope,
    seen: &'a Seen,
    shrinks: bool,
    history: VecDeque<Case>,
    pub report: Report,
}

impl<'a> Inspector<'a> {
    pub fn new(
        backend: &'a dyn Backend,
        settings: &'a Settings,
        scope: &'a Scope,
        seen: &'a Seen,
        shrinks: bool,
    ) -> Self {
        let mut checker = Checker { known: &settings.known, ..Checker::new(backend) };
        checker.sends_invalid |= settings.invalid;
        checker.allow.retain(|_| !settings.exact);
        checker.allow.extend(&settings.allow);
        checker.allow.sort();
        checker.allow.dedup();
        let mut report = Report::new(backend.about(), &checker.allow);
        report.known = settings
            .known
            .iter()
            .map(|known| KnownCount {
                op: known.op.name.into(),
                reason: known.reason.clone(),
                count: 0,
                now_passes: false,
            })
            .collect();
        Self { checker, settings, scope, seen, shrinks, history: VecDeque::new(), report }
    }

    /// Runs the case of each known finding that has one, to see whether it has been mended.
    pub fn revisit_known(&mut self) -> Result<()> {
        for (entry, known) in self.settings.known.iter().enumerate() {
            let Some(mut case) = known.case.clone() else { continue };
            prepare(&mut case, 0)?;
            let verdict = self.checker.check(&case, None)?;
            self.report.known[entry].now_passes =
                verdict.failure.is_none() && verdict.unsupported.is_none() && verdict.known.is_empty();
        }
        Ok(())
    }

    pub fn inspect(&mut self, case: Case) -> Result<()> {
        let request = case.request();
        let verdict = self.checker.check_request(&case, &request, None)?;
        self.report.count(&case, &verdict);
        if verdict.unsupported.is_none() {
            let counts = self.report.coverage.entry(case.op.name.into()).or_default();
            coverage::record(counts, &case, &request, &verdict, self.checker.about, self.scope);
        }
        if let Some(failure) = verdict.failure {
            let finding = self.investigate(case.clone(), failure)?;
            self.report.add(finding);
        }
        if case.expect_error.is_none() && case.input_elements() <= 1 << 17 && request.valid().is_ok() {
            self.history.extend(case.earlier.iter().cloned());
            self.history.push_back(Case {
                earlier: Vec::new(),
                concurrent: false,
                expect: None,
                name: None,
                ..case
            });
            self.history.drain(..self.history.len().saturating_sub(HISTORY));
        }
        Ok(())
    }

    fn investigate(&mut self, mut case: Case, mut failure: Failure) -> Result<Finding> {
        let origin = case.name.clone();
        // Without shrinking, each case of a file is a finding of its own.
        let group = match case.request().valid() {
            _ if !self.shrinks || failure.variant.is_none() && case.expect.is_some() => {
                origin.clone().unwrap_or_default()
            }
            Ok(call) if case.expect_error.is_none() => format!("{:?}", call.arithmetic()).to_lowercase(),
            _ => case.breaks.clone().unwrap_or_default(),
        };
        let key = (case.op.name, group.clone(), failure.kind, failure.symptom);
        let earlier_ones = self
            .seen
            .lock()
            .map_or(0, |mut seen| *seen.entry(key).and_modify(|count| *count += 1).or_default());
        let is_slow = failure.kind == Kind::Hang || !self.checker.session.resets_quickly();
        let (mut diagnosis, mut repeats) = (Vec::new(), None);
        if self.shrinks
            && failure.variant.is_some()
            && case.dumps.is_none()
            && earlier_ones < if is_slow { 1 } else { SHRUNK_EACH }
        {
            case.expect = None;
            case.allow.clear();
            let confirmed = self.confirm(&case, &failure).or_else(unless_interrupted)?;
            repeats = (!super::is_interrupted()).then_some(confirmed.is_some());
            if let Some(confirmed) = confirmed {
                let deadline = Instant::now() + self.settings.shrink_time;
                let mut shrinker = Shrinker {
                    checker: &mut self.checker,
                    scope: self.scope,
                    deadline,
                    case: confirmed,
                    failure,
                };
                shrinker.shrink().or_else(unless_interrupted)?;
                shrinker.deadline = Instant::now() + self.settings.shrink_time / 4;
                diagnosis = shrinker.diagnose().or_else(unless_interrupted)?;
                (case, failure) = (shrinker.case, shrinker.failure);
            }
        }
        case.name = None;
        let variant = failure
            .variant
            .map(|variant| self.checker.about.variants[variant].clone())
            .filter(|name| !name.is_empty() && case.dumps.is_none());
        Ok(Finding::new(case, failure, group, origin, variant, diagnosis, repeats))
    }

    /// The case in a form that fails on a fresh backend: alone, or after the calls that came before it.
    fn confirm(&mut self, case: &Case, failure: &Failure) -> Result<Option<Case>> {
        let earlier = self.history.iter().chain(&case.earlier).cloned().collect();
        let with_history = Case { earlier, concurrent: false, ..case.clone() };
        for (attempt, candidate) in [case, &with_history].into_iter().chain([case; RETRIES]).enumerate() {
            if attempt < 3 {
                self.checker.session.reset();
            }
            if self
                .checker
                .check(candidate, failure.variant)?
                .failure
                .is_some_and(|again| again.is_like(failure))
            {
                return Ok(Some(candidate.clone()));
            }
        }
        Ok(None)
    }
}

/// An interrupt cuts a step short, but what was found before it is kept.
pub fn unless_interrupted<T: Default>(error: anyhow::Error) -> Result<T> {
    if super::is_interrupted() { Ok(T::default()) } else { Err(error) }
}

/// Makes a case from a file ready to check: within the limits, and with values.
pub(super) fn prepare(case: &mut Case, seed: u64) -> Result<()> {
    for call in case.earlier.iter().chain([&*case]) {
        let request = call.request();
        if call.admit(&request).is_ok() {
            check_size(&request)?;
        }
    }
    generate::fill(case, seed);
    Ok(())
}

/// Saves the findings if asked to, and gives each the command that repeats it.
pub fn conclude(report: &mut Report, settings: &Settings) {
    let mut flags = settings.repeat_flags.clone();
    if !["", "optimized"].contains(&report.backend.as_str()) {
        flags.insert(0, format!("--backend {}", quoted(&report.backend)));
    }
    for finding in &mut report.findings {
        let Some(case) = finding.source.take() else { continue };
        let saved = settings.save.as_ref().map(|folder| write::save(&case, folder)).transpose();
        finding.saved = saved.unwrap_or_else(|error| {
            report.errors.push(format!("{error:#}"));
            None
        });
        finding.case = write::inline(&case);
        let path = case.dumps.as_ref().or(finding.saved.as_ref()).map(|path| quoted(&path.to_string_lossy()));
        let command = path.map_or_else(
            || format!("printf '%s' {} | opdiff replay -", quoted(&finding.case.to_string())),
            |path| format!("opdiff replay {path}"),
        );
        finding.repeat = (!report.backend.is_empty()).then(|| [&[command], &flags[..]].concat().join(" "));
    }
    report.interrupted = super::is_interrupted();
}
