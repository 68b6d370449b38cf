//! Runs one case on the reference and on a backend, and applies every check.

mod allow;
mod bounds;
mod compare;
mod failure;
mod known;
mod trial;
mod wide;

use std::cell::LazyCell;
use std::collections::BTreeSet;

pub use allow::Allowance;
use anyhow::Result;
pub use failure::{Difference, Failure, Kind, Shown, Symptom};
pub use known::Known;
use opdiff_contract::Error;
#[cfg(feature = "cli")]
pub use trial::lay_out;
pub use trial::{check_size, gather, reference_outputs};

use self::compare::Comparison;
use self::trial::Trial;
use crate::backend::folder::Dumps;
use crate::backend::memory::{Buffer, POISON, job};
use crate::backend::{About, Backend, Job, Outcome, Session};
use crate::case::{Case, Tensor};
use crate::operators::{AnyCall, Request};
use crate::scalar::Bits;

/// What checking one case came to.
#[derive(Default)]
pub struct Verdict {
    pub failure: Option<Failure>,
    /// Why the backend does not offer the call.
    pub unsupported: Option<String>,
    /// Elements for which the allowances give no bound.
    pub unchecked: u64,
    /// Which known findings were met.
    pub known: BTreeSet<usize>,
    /// The code path that each variant took.
    pub paths: Vec<(usize, String)>,
}

pub struct Checker<'a> {
    pub about: &'a About,
    pub session: Box<dyn Session + 'a>,
    pub allow: Vec<Allowance>,
    pub known: &'a [Known],
    /// Whether invalid calls go to the backend.
    pub sends_invalid: bool,
}

impl<'a> Checker<'a> {
    /// Under the backend's own allowances, with nothing known.
    pub fn new(backend: &'a dyn Backend) -> Self {
        let about = backend.about();
        Self {
            about,
            session: backend.session(),
            allow: about.allow.clone(),
            known: &[],
            sends_invalid: !about.is_outside,
        }
    }

    /// Checks every variant of the backend, or `only` one. The inputs of a valid case must have values.
    pub fn check(&mut self, case: &Case, only: Option<usize>) -> Result<Verdict> {
        self.check_request(case, &case.request(), only)
    }

    /// As [`Checker::check`], for a caller that has the case's `request` already.
    pub fn check_request(&mut self, case: &Case, request: &Request, only: Option<usize>) -> Result<Verdict> {
        let verdict = self.check_with(case, request, only, POISON)?;
        if verdict.failure.as_ref().is_none_or(|failure| failure.kind != Kind::Unwritten) {
            return Ok(verdict);
        }
        // A narrow element can be written with the poison's bits by chance, but not with those of two poisons.
        let again = self.check_with(case, request, only, !POISON)?;
        Ok(if again.failure.is_some() || again.unchecked > 0 || !again.known.is_empty() {
            again
        } else {
            verdict
        })
    }

    fn check_with(
        &mut self,
        case: &Case,
        request: &Request,
        only: Option<usize>,
        poison: u8,
    ) -> Result<Verdict> {
        let admitted = case.admit(request);
        if let Some(message) = disagreement(case, &admitted) {
            return Ok(Verdict { failure: Some(Failure::new(Kind::Rules, message)), ..Verdict::default() });
        }
        let trial = match request.valid().ok().filter(|_| admitted.is_ok()) {
            Some(call) => match Trial::valid(case, request, call, poison)? {
                Ok(trial) => trial,
                Err(failure) => return Ok(Verdict { failure: Some(*failure), ..Verdict::default() }),
            },
            // A profile describes a target. Kernels in this process are not that target.
            None if request.valid().is_ok() && !self.about.is_outside && case.dumps.is_none() => {
                return Ok(Verdict::default());
            }
            None if self.sends_invalid || case.dumps.is_some() => Trial::invalid(case, request),
            None => {
                return Ok(Verdict {
                    unsupported: Some("invalid calls are sent only with --invalid".into()),
                    ..Verdict::default()
                });
            }
        };

        let mut verdict = Verdict { unchecked: trial.unchecked, ..Verdict::default() };
        let variants = if case.dumps.is_some() { 1 } else { self.about.variants.len() };
        for variant in only.map_or(0..variants, |only| only..only + 1) {
            let mut buffers = trial.before.clone();
            let outcome = self.run(&trial, variant, &mut buffers)?;
            if let Err(failure) = self.judge(&trial, variant, outcome, &buffers, &mut verdict) {
                verdict.failure = Some(Failure { variant: Some(variant), ..*failure });
                verdict.unsupported = None;
                break;
            }
        }
        Ok(verdict)
    }

    fn run(&mut self, trial: &Trial, variant: usize, buffers: &mut [Buffer]) -> Result<Outcome> {
        let Trial { case, request, .. } = *trial;
        let mut own = if buffers.is_empty() {
            Job { request, regions: None, timing: None }
        } else {
            job(request, buffers)
        };
        if let Some(folder) = &case.dumps {
            return Dumps(folder).run(0, &mut own);
        }
        let mut earlier: Vec<_> =
            trial.earlier.iter().map(|(request, buffers)| (request, buffers.clone())).collect();
        let mut jobs: Vec<_> =
            earlier.iter_mut().map(|(request, buffers)| job(request, buffers)).chain([own]).collect();
        if case.concurrent {
            self.session.run_together(variant, &mut jobs)
        } else {
            self.session.run_in_turn(variant, &mut jobs)
        }
    }

    fn judge(
        &self,
        trial: &Trial,
        variant: usize,
        outcome: Outcome,
        buffers: &[Buffer],
        verdict: &mut Verdict,
    ) -> Result<(), Box<Failure>> {
        let Trial { case, request, .. } = *trial;
        let facts = LazyCell::new(|| request.valid().map(AnyCall::facts).unwrap_or_default());
        let mut is_known = |failure: &Failure, values: &dyn Fn() -> Vec<Bits>| {
            let values = if self.known.is_empty() { Vec::new() } else { values() };
            let entry = self.known.iter().position(|known| known.covers(case, &facts, failure, &values));
            verdict.known.extend(entry);
            entry.is_some()
        };
        let all_values = || case.inputs.iter().flat_map(Tensor::elements).collect();
        let inputs = request.inputs.len().min(buffers.len());
        let failure = match (outcome, &trial.answer) {
            (Outcome::Unsupported(reason), _) => {
                verdict.unsupported = Some(reason);
                None
            }
            (Outcome::Fault(kind, message), _) => Some(Failure::new(kind, message)),
            (Outcome::Refused(status, message), Some(_)) => Some(Failure::new(
                Kind::RefusedValid,
                format!("refused a valid call with {status}: {message}"),
            )),
            (Outcome::Refused(status, message), None) if Some(status) != case.expect_error => {
                Some(Failure::new(
                    Kind::WrongStatus,
                    format!("refused with the wrong status, {status}: {message}"),
                ))
            }
            (Outcome::Refused(..), None) => {
                let wrote = buffers
                    .iter()
                    .zip(&trial.before)
                    .any(|(after, before)| after.first_difference(before).is_some());
                wrote.then(|| Failure::new(Kind::StrayWrite, "wrote something although it refused the call"))
            }
            (Outcome::Done { .. }, None) => {
                let rule = case.admit(request).err().map(|error| error.to_string()).unwrap_or_default();
                Some(Failure::new(Kind::AcceptedInvalid, format!("accepted a call that should get {rule}")))
            }
            (Outcome::Done { path, .. }, Some(answer)) => {
                verdict.paths.extend(path.map(|path| (variant, path)));
                let is_right = buffers[inputs..]
                    .iter()
                    .zip(&answer.laid_out)
                    .all(|(actual, right)| actual.first_difference(right).is_none());
                let actual = if is_right { Vec::new() } else { gather(request, buffers) };
                let mut strays = changed_input(&buffers[..inputs], &trial.before)
                    .into_iter()
                    .chain(stray_write(&buffers[inputs..], &answer.outputs, &actual));
                if let Some(stray) = strays.find(|stray| !is_known(stray, &all_values)) {
                    return Err(Box::new(stray));
                }
                if !is_right {
                    let comparison =
                        Comparison::new(case, answer.call, &answer.outputs, &actual, Some(answer.poison));
                    let unchecked = comparison.run(&self.allow, |failure, evidence| {
                        is_known(failure, &|| evidence.terms.iter().map(|term| term.0).collect())
                    })?;
                    verdict.unchecked = verdict.unchecked.max(unchecked);
                }
                None
            }
        };
        failure
            .filter(|failure| !is_known(failure, &all_values))
            .map_or(Ok(()), |failure| Err(Box::new(failure)))
    }
}

/// How the rules' verdict differs from what the case says of itself.
fn disagreement(case: &Case, admitted: &Result<(), Error>) -> Option<String> {
    match (admitted, case.expect_error) {
        (Ok(()), None) => None,
        (Ok(()), Some(status)) => Some(format!("the case expects {status}, but the call is valid")),
        (Err(error), None) => {
            Some(format!("the case has no expect_error, but the call is refused with {error}"))
        }
        (Err(Error::Refused { status, rule, .. }), Some(expected))
            if *status == expected && case.breaks.as_ref().is_none_or(|breaks| breaks == rule) =>
        {
            None
        }
        (Err(error), Some(status)) => {
            let rule = case.breaks.as_ref().map(|rule| format!(" for {rule}")).unwrap_or_default();
            Some(format!("the case expects {status}{rule}, but the call is refused with {error}"))
        }
    }
}

/// Where a byte at `at`, counted from the tensor's lowest address, lies.
fn whereabouts(at: isize, buffer: &Buffer, inside: &str) -> String {
    match at - buffer.tensor().len() as isize {
        _ if at < 0 => format!("{} bytes before the start of", -at),
        past @ 0.. => format!("from byte {past} past the end of"),
        _ => format!("at byte {at}, {inside}"),
    }
}

fn changed_input(after: &[Buffer], before: &[Buffer]) -> Option<Failure> {
    after.iter().zip(before).enumerate().find_map(|(n, (after, before))| {
        let at = after.first_difference(before)?;
        Some(Failure::new(
            Kind::InputChanged,
            format!("wrote {} input {n}", whereabouts(at, after, "inside")),
        ))
    })
}

/// Finds a write to anything but the elements of the `actual` outputs.
fn stray_write(after: &[Buffer], placed: &[Tensor], actual: &[Tensor]) -> Option<Failure> {
    after.iter().zip(actual).enumerate().find_map(|(n, (after, actual))| {
        let at = after
            .first_difference(&Buffer::output(&Tensor { offset: placed[n].offset, ..actual.clone() }))?;
        Some(Failure::new(
            Kind::StrayWrite,
            format!("wrote {} output {n}", whereabouts(at, after, "in a gap of")),
        ))
    })
}
