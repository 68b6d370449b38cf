//! Checks cases on one thread, and turns failures into findings: confirmed, shrunk and diagnosed.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;
use std::time::Instant;

use anyhow::Result;

use super::{Settings, coverage};
use crate::backend::Backend;
use crate::case::Allowance;
use crate::case::Kind;
use crate::case::write;
use crate::check::Worth;
use crate::check::{Checker, Failure, Symptom, check_size};
use crate::generate::{self, Scope};
use crate::interrupt::is_interrupted;
use crate::operator::Arithmetic;
use crate::operator::Case;
use crate::operator::edit::Edit;
use crate::report::NON_FINITE;
use crate::report::{Finding, KnownCount, Report};
use crate::scalar::Class;
use crate::shrink::Shrinker;
use crate::text::quoted;
use std::sync::PoisonError;

/// How many failures of one group are shrunk in search of the smallest; the rest are only counted.
const SHRUNK_EACH: u64 = 3;
/// How many calls are remembered, for a failure that needs earlier ones.
const HISTORY: usize = 12;
/// How often a failure that has not come back is given another chance.
const RETRIES: usize = 8;

/// The allowances that widen a derived bound, the mildest first.
const COARSER: [Allowance; 5] = [
    Allowance::FlushSubnormals,
    Allowance::Truncating,
    Allowance::Tf32,
    Allowance::NarrowAccumulator,
    Allowance::FastMath,
];

/// The failures so far, on all threads together.
pub type Seen = Mutex<BTreeMap<GroupKey, Group>>;
type GroupKey = (String, String, Kind, Option<Symptom>);

#[derive(Clone)]
pub struct Group {
    failures: u64,
    /// Those of [`COARSER`] that would have let each failure so far pass.
    explained_by: Vec<Allowance>,
}

pub struct Inspector<'a> {
    pub checker: Checker<'a>,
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
        checker.allow_for.retain(|_, _| !settings.exact);
        checker.allow.extend(&settings.allow);
        checker.allow.sort();
        checker.allow.dedup();
        let mut report = Report::new(backend.about(), &checker.allow);
        report.allow_for = checker.allow_for.clone();
        report.known = settings
            .known
            .iter()
            .map(|known| KnownCount {
                op: known.op.name().into(),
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
            self.report.known[entry].now_passes = !verdict.has_failed()
                && verdict.known.is_empty()
                && matches!(verdict.worth(), Worth::Evidence | Worth::Empty);
        }
        Ok(())
    }

    pub fn inspect(&mut self, case: Case) -> Result<()> {
        let request = case.request();
        let verdict = self.checker.check_request(&case, &request, None)?;
        self.report.count(&case, &verdict);
        if verdict.unsupported.is_none() {
            let counts = self.report.coverage.entry(case.op.name().into()).or_default();
            coverage::record(counts, &case, &request, &verdict, self.checker.about, self.scope);
        }
        for failure in verdict.recorded.into_iter().chain(verdict.failure) {
            let finding = self.investigate(case.clone(), failure)?;
            self.report.add(finding);
        }
        if verdict.unsupported.is_none()
            && case.expect_error.is_none()
            && case.input_elements() <= 1 << 17
            && request.valid().is_ok()
        {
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
        let mut group = self.group(&mut case, &mut failure)?;
        let key = (case.op.name().to_owned(), group.clone(), failure.kind, failure.symptom);
        let Group { failures: earlier_ones, mut explained_by } =
            self.update(&key, |group| group.failures += 1);
        let is_derived = !case.op.definition().is_typed()
            && failure.difference.as_ref().is_some_and(|wrong| wrong.would_pass_with.is_empty());
        if is_derived {
            explained_by = self.excusing(&case, &failure, explained_by, false)?;
        }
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
            repeats = (!is_interrupted()).then_some(confirmed.is_some());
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
        if is_derived && (repeats == Some(true) || earlier_ones == 0) {
            explained_by = self.excusing(&case, &failure, explained_by, true)?;
        }
        // Shrinking may show that the NaNs were not needed after all.
        let settled =
            if repeats == Some(true) { self.group(&mut case, &mut failure)? } else { group.clone() };
        if settled == group {
            self.update(&key, |group| {
                group.explained_by.retain(|allowance| explained_by.contains(allowance))
            });
        } else {
            self.update(&key, |group| group.failures -= 1);
            group = settled;
        }
        case.name = None;
        let variant = failure
            .variant
            .map(|variant| self.checker.about.variants[variant].clone())
            .filter(|name| !name.is_empty() && case.dumps.is_none());
        let mut finding = Finding::new(case, failure, group, origin, variant, diagnosis, repeats);
        if is_derived {
            finding.explain_by(explained_by);
        }
        Ok(finding)
    }

    /// Changes a group, and gives it as it was.
    fn update(&self, key: &GroupKey, change: impl FnOnce(&mut Group)) -> Group {
        let mut seen = self.seen.lock().unwrap_or_else(PoisonError::into_inner);
        let group =
            seen.entry(key.clone()).or_insert_with(|| Group { failures: 0, explained_by: COARSER.into() });
        let before = group.clone();
        change(group);
        before
    }

    /// What sets the failure's group apart from others of its kind. If it fails alike without its NaNs and
    /// infinities, the case loses them.
    fn group(&mut self, case: &mut Case, failure: &mut Failure) -> Result<String> {
        let request = case.request();
        let call = match request.valid() {
            // Without shrinking, each case of a file is a finding of its own.
            _ if !self.shrinks || failure.variant.is_none() && case.expect.is_some() => {
                return Ok(case.name.clone().unwrap_or_default());
            }
            Ok(call) if case.expect_error.is_none() => call,
            _ => return Ok(case.breaks.clone().unwrap_or_default()),
        };
        if call.arithmetic() != Arithmetic::Derived {
            return Ok(format!("{:?}", call.arithmetic()).to_lowercase());
        }
        let output = format!("output {}", failure.output.unwrap_or(0));
        let tame = Edit::Both(Box::new(Edit::Tame(Class::Nan)), Box::new(Edit::Tame(Class::Infinity)));
        let Some(tamed) =
            tame.apply(case).filter(|tamed| tamed.inputs != case.inputs && case.dumps.is_none())
        else {
            return Ok(output);
        };
        let tamed = Case { expect: None, ..tamed };
        match self.checker.check(&tamed, failure.variant)?.failure {
            Some(again) if again.output == failure.output => {
                (*case, *failure) = (tamed, again);
                Ok(output)
            }
            _ => Ok(format!("{output}, {NON_FINITE}")),
        }
    }

    /// Those of the `candidates` under which the case no longer fails; and is still checked, if it `must_tell`.
    fn excusing(
        &mut self,
        case: &Case,
        failure: &Failure,
        candidates: Vec<Allowance>,
        must_tell: bool,
    ) -> Result<Vec<Allowance>> {
        let (mut excusing, granted) = (Vec::new(), self.checker.allow.clone());
        for allowance in candidates {
            let case = Case { allow: [&case.allow[..], &[allowance]].concat(), ..case.clone() };
            self.checker.allow.push(allowance);
            let verdict = self.checker.check(&case, failure.variant);
            self.checker.allow.clone_from(&granted);
            let Some(verdict) = verdict.map(Some).or_else(unless_interrupted)? else { break };
            let still = if failure.variant.is_some() { &verdict.failure } else { &verdict.recorded };
            excusing
                .extend((still.is_none() && !(must_tell && verdict.unchecked() > 0)).then_some(allowance));
        }
        Ok(excusing)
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
    if is_interrupted() { Ok(T::default()) } else { Err(error) }
}

/// Makes a case from a file ready to check: within the limits, and with values.
pub(super) fn prepare(case: &mut Case, seed: u64) -> Result<()> {
    for call in case.earlier.iter().chain([&*case]) {
        let request = call.request();
        if let Ok(valid) = call.admit(&request).and_then(|()| request.valid()) {
            check_size(&request)?;
            call.check_values(valid)?;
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
    report.interrupted = is_interrupted();
    report.conclude();
}
