//! Runs one case on the reference and on a backend, and applies every check.

mod claims;
mod classify;
mod compare;
mod describe;
mod failure;
mod judge;
mod known;
mod strays;
mod trial;
mod verdict;
mod watch;
mod widths;
mod window;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
pub use failure::{Difference, Failure, Miss, Shown, Symptom};
pub use known::Known;
use opdiff_contract::Error;
pub use trial::{check_size, gather};
pub use verdict::{Verdict, Worth};
pub use widths::Widths;

use self::claims::{disagreement, judge_recorded};
use self::trial::Trial;
use self::watch::Watch;
use crate::backend::buffer::Buffer;
use crate::backend::folder::Dumps;
use crate::backend::memory::{POISON, job};
use crate::backend::timing::Timing;
use crate::backend::{About, Backend, Outcome, Session};
use crate::case::{Allowance, Kind, Tensor};
use crate::operator::{Case, Operator, Request, mistake};
use crate::{limits, sparse};

/// After this long, calls at the same time are not made again.
const RACE_TIME: Duration = Duration::from_secs(1);

pub struct Checker<'a> {
    pub about: &'a About,
    pub session: Box<dyn Session + 'a>,
    pub allow: Vec<Allowance>,
    /// Further allowances, by operator.
    pub allow_for: BTreeMap<String, Vec<Allowance>>,
    pub known: &'a [Known],
    /// The operators that the user has named.
    pub asked_for: &'a [Operator],
    /// Whether invalid calls go to the backend.
    pub sends_invalid: bool,
    /// Whether a recorded answer is all there is to check of an operator that the backend lacks.
    pub recorded_suffices: bool,
    /// Set for a benchmark: what is judged is then the call that follows this much timing.
    pub timing: Option<Timing>,
    /// How often calls at the same time are made in each variant, since a race does not show every time.
    pub races: usize,
}

impl<'a> Checker<'a> {
    /// Under the backend's own allowances, with nothing known.
    pub fn new(backend: &'a dyn Backend) -> Self {
        let about = backend.about();
        Self {
            about,
            session: backend.session(),
            allow: about.allow.clone(),
            allow_for: about.allow_for.clone(),
            known: &[],
            asked_for: &[],
            sends_invalid: !about.is_outside,
            recorded_suffices: false,
            timing: None,
            races: 1,
        }
    }

    pub fn allowances(&self, op: &Operator) -> Vec<Allowance> {
        self.allow.iter().chain(self.allow_for.get(op.name()).into_iter().flatten()).copied().collect()
    }

    /// Checks every variant of the backend, or `only` one. The inputs of a valid case must have values.
    pub fn check(&mut self, case: &Case, only: Option<usize>) -> Result<Verdict> {
        self.check_request(case, &case.request(), only)
    }

    /// As [`Checker::check`], for a caller that has the case's `request` already.
    pub fn check_request(&mut self, case: &Case, request: &Request, only: Option<usize>) -> Result<Verdict> {
        let admitted = case.admit(request);
        if let Err(error @ Error::Failed(_)) = admitted {
            return Err(mistake(error));
        }
        if let Some(message) = disagreement(case, &admitted) {
            return Ok(Verdict { failure: Some(Failure::new(Kind::Rules, message)), ..Verdict::default() });
        }
        let call = request.valid().ok().filter(|_| admitted.is_ok());
        let recorded = call
            .zip(case.expect.as_deref())
            .map(|(call, recorded)| judge_recorded(case, call, recorded))
            .transpose()?;
        let has_heard_of =
            |call: &Case| self.about.has_heard_of(&call.op, self.asked_for.iter().any(|op| op.is(&call.op)));
        let unknown =
            case.earlier.iter().chain([case]).find(|call| case.dumps.is_none() && !has_heard_of(call));
        let inability = case.earlier.iter().chain([case]).find_map(|call| self.inability(call));
        let mut verdict = match call {
            _ if self.recorded_suffices
                && case.dumps.is_none()
                && !self.about.offers(&case.op)
                && recorded.is_some() =>
            {
                return Ok(recorded.unwrap_or_default());
            }
            _ if unknown.is_some() => {
                Verdict::unsupported(format!("no kernel for {}", unknown.unwrap_or(case).op.name()))
            }
            _ if inability.is_some() => {
                Verdict { unsupported: inability.map(Into::into), ..Verdict::default() }
            }
            Some(_) => self.check_valid(case, request, only)?,
            // A profile describes a target. Kernels in this process are not that target.
            None if request.valid().is_ok() && !self.about.is_outside && case.dumps.is_none() => {
                Verdict::default()
            }
            None if self.sends_invalid || case.dumps.is_some() => {
                self.check_trials(&[Trial::invalid(case, request)?], only)?
            }
            None => Verdict::unsupported("invalid calls are sent only with --invalid".into()),
        };
        match recorded {
            Some(Verdict { recorded: Some(failure), .. }) => {
                (verdict.recorded, verdict.unsupported) = (Some(failure), None)
            }
            Some(Verdict { tally: Some(tally), .. }) if verdict.tally.is_some() => verdict.count(tally),
            _ => {}
        }
        Ok(verdict)
    }

    /// Why the backend cannot be given the call's tensors as they lie, if it cannot.
    fn inability(&self, case: &Case) -> Option<&'static str> {
        let abilities = &self.about.abilities;
        // It would be sent the gaps too.
        let is_too_wide = |Tensor { spec, .. }: &Tensor| {
            sparse::is_sparse(spec) && spec.extent().len() * spec.dtype.size() > limits::DEFAULT_TENSOR_BYTES
        };
        match () {
            () if case.dumps.is_some() => None,
            () if !case.shares.is_empty() && !abilities.shares => {
                Some("it takes no inputs that share a storage")
            }
            () if case.in_place && !abilities.works_in_place(case.op.name()) => {
                Some("it is not declared to work in place")
            }
            () if abilities.aligned && !case.is_aligned() => Some("it takes only aligned tensors"),
            () if !abilities.sparse && case.tensors().any(is_too_wide) => {
                Some("it takes no strides of gigabytes")
            }
            () => None,
        }
    }

    fn check_valid(&mut self, case: &Case, request: &Request, only: Option<usize>) -> Result<Verdict> {
        let requests: Vec<_> = case.earlier.iter().map(Case::request).collect();
        let mut check = |poison| {
            let mut trials = Vec::new();
            for (earlier, request) in case.earlier.iter().zip(&requests) {
                ensure!(
                    request.valid().is_ok(),
                    "earlier: each call must be valid, but {} is not",
                    earlier.summary()
                );
                trials.push(match case.concurrent {
                    true => Trial::valid(earlier, request, &self.allowances(&earlier.op), poison)?,
                    false => Trial::unjudged(earlier, request)?,
                });
            }
            trials.push(Trial::valid(case, request, &self.allowances(&case.op), poison)?);
            self.check_trials(&trials, only)
        };
        let verdict = check(POISON)?;
        if verdict.failure.as_ref().is_none_or(|failure| failure.kind != Kind::Unwritten) {
            return Ok(verdict);
        }
        // A narrow element can be written with the poison's bits by chance, but not with those of two poisons.
        let again = check(!POISON)?;
        Ok(if again.failure.is_some() || again.unchecked() > 0 || !again.known.is_empty() {
            again
        } else {
            verdict
        })
    }

    /// The last of the `trials` is the case's own call.
    fn check_trials(&mut self, trials: &[Trial], only: Option<usize>) -> Result<Verdict> {
        let Trial { case, ref answer, .. } = trials[trials.len() - 1];
        let (mut verdict, _watch) = (Verdict::default(), (!self.about.is_outside).then(|| Watch::over(case)));
        let variants = only
            .map_or(0..if case.dumps.is_some() { 1 } else { self.about.variants.len() }, |only| {
                only..only + 1
            });
        let times = if case.concurrent && self.about.abilities.concurrent { self.races } else { 1 };
        self.session.announce(case);
        let mut memories = trials.iter().map(Trial::buffers).collect::<Result<Vec<_>>>()?;
        let start = Instant::now();
        let runs = variants.flat_map(|variant| (0..times).map(move |time| (variant, time)));
        for (run, (variant, _)) in
            runs.filter(|&(_, time)| time == 0 || start.elapsed() < RACE_TIME).enumerate()
        {
            for (trial, buffers) in trials.iter().zip(&mut memories).filter(|_| run > 0) {
                trial.restore(
                    buffers,
                    trials.len() == 1 && verdict.known.is_empty() && verdict.worth() == Worth::Evidence,
                );
            }
            let outcomes = self.run(trials, variant, &mut memories)?;
            if let Err(failure) = self.judge_all(trials, variant, outcomes, &memories, &mut verdict) {
                verdict.failure = Some(Failure { variant: Some(variant), ..*failure });
                verdict.unsupported = None;
                break;
            }
        }
        if let Some(answer) = answer.as_ref().filter(|_| verdict.unsupported.is_none()) {
            verdict.widths = Widths::of(&answer.outputs);
        }
        Ok(verdict)
    }

    fn run(
        &mut self,
        trials: &[Trial],
        variant: usize,
        memories: &mut [Vec<Buffer>],
    ) -> Result<Vec<Outcome>> {
        let mut jobs: Vec<_> =
            trials.iter().zip(memories).map(|(trial, buffers)| job(trial.request, buffers)).collect();
        let (case, own) = (trials[trials.len() - 1].case, &mut jobs[trials.len() - 1]);
        own.timing = self.timing.filter(|_| own.regions.is_some());
        own.again = own.timing.is_some();
        match &case.dumps {
            Some(folder) => Ok(vec![Dumps(folder).run(0, own)?]),
            None if case.concurrent => self.session.run_together(variant, &mut jobs),
            None => self.session.run_in_turn(variant, &mut jobs),
        }
    }
}
