//! Checks cases on one thread, and turns failures into findings: confirmed, shrunk and diagnosed.

use std::collections::VecDeque;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::groups::{Group, GroupKey, Seen, explanations, group_name};
use super::{Settings, coverage};
use crate::backend::Backend;
use crate::case::{Kind, write};
use crate::check::{Checker, Failure, Verdict, Worth, check_size};
use crate::generate::{self, Scope};
use crate::interrupt::{is_interrupted, unless_interrupted};
use crate::operator::Case;
use crate::report::{Explanation, Finding, KnownCount, Report};
use crate::shrink::Shrinker;
use crate::sorting;
use crate::text::quoted;

/// How many failures of one group are shrunk in search of the smallest; the rest are only counted.
const SHRUNK_EACH: u64 = 3;
/// How many calls are remembered, for a failure that needs earlier ones.
const HISTORY: usize = 12;
/// How often a failure that has not come back is given another chance.
const RETRIES: usize = 8;
/// How often calls at the same time are made: when they are drawn, and once they are under suspicion.
const FIRST_RACES: usize = 3;
const RACES: usize = 30;

/// A given case with more input elements than this is large: it gets only the first of variants that take turns, and
/// is not written out where it is handed over.
const LARGE: usize = 1 << 17;

/// The most input elements of a case whose values stand in a report.
const MOST_INLINE: usize = 1 << 22;

/// A drawn case with a larger tensor than this is run in one variant.
const TAKES_TURNS: usize = 1 << 14;

pub struct Inspector<'a> {
    pub checker: Checker<'a>,
    settings: &'a Settings,
    scope: &'a Scope,
    seen: &'a Seen,
    shrinks: bool,
    /// Whether a failure has been seen to break the backend for later calls.
    failures_linger: bool,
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
        sorting::sort(&mut checker.allow);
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
        Self {
            checker,
            settings,
            scope,
            seen,
            shrinks,
            failures_linger: false,
            history: VecDeque::new(),
            report,
        }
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

    /// A drawn case has a `turn`, which picks its variant where they take turns.
    pub fn inspect(&mut self, case: Case, turn: Option<u64>) -> Result<()> {
        let (request, about) = (case.request(), self.checker.about);
        self.checker.races = if turn.is_some() { FIRST_RACES } else { RACES };
        // Such drawn cases are slow, and a race or a fault of size seldom depends on the variant.
        let takes_turns =
            about.takes_turns || turn.is_some() && (case.concurrent || request.largest() > TAKES_TURNS);
        let turn = turn.or((case.input_elements() > LARGE).then_some(0)).filter(|_| takes_turns);
        let only = turn.map(|turn| turn as usize % about.variants.len());
        let mut verdict = self.checker.check_request(&case, &request, only)?;
        self.checker.races = RACES;
        if verdict.failure.is_some() && only.is_some() && !about.takes_turns {
            // One fault may look different in another variant, and would then be a second finding.
            verdict = Some(self.checker.check_request(&case, &request, None)?)
                .filter(Verdict::has_failed)
                .unwrap_or(verdict);
        }
        self.report.count(&case, &verdict);
        if verdict.unsupported.is_none() {
            let counts = self.report.coverage.entry(case.op.name().into()).or_default();
            coverage::record(counts, &case, &request, &verdict, self.checker.about, self.scope);
        }
        for failure in verdict.recorded.into_iter().chain(verdict.failure) {
            let finding = self.investigate(case.clone(), failure)?;
            self.report.add(finding);
            if self.failures_linger {
                self.checker.session.reset();
            }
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
        if let Some(other) = failure.beside.take() {
            case = case.led_by(other);
        }
        let origin = case.name.clone();
        let mut group = self.group(&mut case, &mut failure)?;
        let Group { failures: earlier_ones, mut explained_by } =
            self.seen.update(&group, |group| group.failures += 1);
        let is_derived = !case.op.definition().is_typed()
            && failure.difference.as_ref().is_some_and(|wrong| wrong.would_pass_with.is_empty());
        if is_derived {
            explained_by = explanations(&mut self.checker, &case, &failure, explained_by)?;
        }
        let is_slow = failure.kind == Kind::Hang || !self.checker.session.resets_quickly();
        let (mut diagnosis, mut repeats) = (Vec::new(), None);
        if self.shrinks
            && !self.checker.session.is_spent()
            && failure.variant.is_some()
            && case.dumps.is_none()
            && earlier_ones < if is_slow { 1 } else { SHRUNK_EACH }
        {
            case.expect = None;
            case.allow.clear();
            let confirmed = self.confirm(&case, &failure).or_else(unless_interrupted)?;
            repeats = (!is_interrupted() && !self.checker.session.is_spent()).then_some(confirmed.is_some());
            if let Some(confirmed) = confirmed {
                let (checker, scope, time) = (&mut self.checker, self.scope, self.settings.shrink_time);
                let (deadline, starts_afresh) = (Instant::now() + time, self.failures_linger);
                let mut shrinker = Shrinker {
                    checker,
                    scope,
                    deadline,
                    starts_afresh,
                    case: confirmed.clone(),
                    failure: failure.clone(),
                };
                shrinker.shrink().or_else(unless_interrupted)?;
                // A wrong element does not break a backend, and starting one again may take seconds.
                let may_linger =
                    failure.difference.is_none() && !starts_afresh && shrinker.checker.about.is_outside;
                if may_linger && !shrinker.fails_afresh().or_else(unless_interrupted)? && !is_interrupted() {
                    (self.failures_linger, shrinker.starts_afresh) = (true, true);
                    (shrinker.case, shrinker.failure, shrinker.deadline) =
                        (confirmed, failure, Instant::now() + time);
                    shrinker.shrink().or_else(unless_interrupted)?;
                }
                shrinker.deadline = Instant::now() + self.settings.shrink_time / 4;
                diagnosis = shrinker.diagnose().or_else(unless_interrupted)?;
                (case, failure) = (shrinker.case, shrinker.failure);
            }
        }
        if self.checker.session.is_spent() {
            diagnosis.push(
                "shrinking has stopped, since the device now fails every call; isolate the kernel to go on"
                    .into(),
            );
        } else if repeats == Some(true) {
            if is_derived {
                explained_by = explanations(&mut self.checker, &case, &failure, explained_by)?;
            }
            // Shrinking may show that the NaNs were not needed after all, or that rounding was not the cause.
            let settled = self.group(&mut case, &mut failure)?;
            self.seen.update(&group, |own| own.failures -= u64::from(settled != group));
            group = settled;
        }
        self.seen.update(&group, |group| {
            group.explained_by = Explanation::of_both(&group.explained_by, &explained_by)
        });
        case.name = None;
        let variant = failure
            .variant
            .map(|variant| self.checker.about.variants[variant].clone())
            .filter(|name| !name.is_empty() && case.dumps.is_none());
        let mut finding = Finding::new(case, failure, group.name, origin, variant, diagnosis, repeats);
        if is_derived {
            finding.explain_by(explained_by);
        }
        Ok(finding)
    }

    fn group(&mut self, case: &mut Case, failure: &mut Failure) -> Result<GroupKey> {
        // Without shrinking, each case of a file is a finding of its own.
        let stands_alone = !self.shrinks || failure.variant.is_none() && case.expect.is_some();
        let name = if stands_alone {
            case.name.clone().unwrap_or_default()
        } else {
            group_name(&mut self.checker, case, failure)?
        };
        Ok(GroupKey { op: case.op.name().into(), name, kind: failure.kind, symptom: failure.symptom })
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

/// Makes a case from a file ready to check: within the limits, and with values.
pub(super) fn prepare(case: &mut Case, seed: u64) -> Result<()> {
    for earlier in &mut case.earlier {
        // It is made whatever its profile says.
        check_call(earlier, true)?;
    }
    check_call(case, case.admit(&case.request()).is_ok())?;
    generate::fill(case, seed);
    Ok(())
}

fn check_call(call: &mut Case, is_made: bool) -> Result<()> {
    ensure!(
        call.expect_error.is_none() || !call.in_place,
        "in_place: a call that must be refused has no output"
    );
    call.follow_input().context(
        "in_place: the call must be valid, and its first input disjoint and of the first output's dtype and shape",
    )?;
    let request = call.request();
    match request.valid() {
        Ok(valid) if is_made => check_size(&request).and_then(|()| call.check_values(valid)),
        _ => Ok(()),
    }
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
        if settings.hands_over_cases {
            finding.source = Some(case.clone());
            if case.input_elements() > LARGE {
                continue;
            }
        }
        let mut shown = case.clone();
        if case.input_elements() > MOST_INLINE {
            let earlier = shown.earlier.iter_mut().flat_map(|earlier| &mut earlier.inputs);
            shown.inputs.iter_mut().chain(earlier).for_each(|input| input.data = None);
            shown.expect = None;
            finding.diagnosis.extend(
                finding
                    .saved
                    .is_none()
                    .then(|| "its values are too many to repeat here; --save keeps them".into()),
            );
        }
        finding.case = write::inline(&shown);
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
