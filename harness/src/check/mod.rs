//! Runs one case on the reference and on a backend, and applies every check.

mod allow;
mod bounds;
mod compare;
mod failure;
mod known;
mod wide;

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::sync::LazyLock;

pub use allow::Allowance;
use anyhow::{Result, bail, ensure};
pub use failure::{Difference, Failure, Kind, Shown, Symptom};
pub use known::Known;
use opdiff_contract::{Error, Spec};

use self::compare::Comparison;
use crate::backend::folder::Dumps;
use crate::backend::memory::{Buffer, job};
use crate::backend::{About, Backend, Job, Kernels, Outcome, Session};
use crate::case::{Case, Tensor};
use crate::limits;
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

/// The right answer to a valid case whose inputs have values. It is worked out on packed tensors, so
/// that it owes nothing to how strides are handled.
pub fn reference_outputs(case: &Case) -> Result<Vec<Tensor>> {
    static REFERENCE: LazyLock<Kernels> = LazyLock::new(Kernels::reference);
    let inputs = case.inputs.iter().map(|input| Tensor {
        spec: input.spec.packed(),
        offset: 0,
        data: input.data.clone(),
    });
    let packed = Case::new(case.op, case.attrs.clone(), inputs.collect());
    let request = packed.request();
    let mut buffers = lay_out(&packed, &request);
    match REFERENCE.run(&mut job(&request, &mut buffers)) {
        Outcome::Done { .. } => Ok(gather(&request, &buffers)),
        other => bail!("the reference failed on {}: {other:?}", case.summary()),
    }
}

/// The inputs amid their surroundings, then outputs that hold no answer yet.
pub fn lay_out(case: &Case, request: &Request) -> Vec<Buffer> {
    case.inputs.iter().map(Buffer::input).chain(outputs(case, request).iter().map(Buffer::output)).collect()
}

fn outputs(case: &Case, request: &Request) -> Vec<Tensor> {
    case.outputs.clone().unwrap_or_else(|| request.outputs.iter().cloned().map(Tensor::blank).collect())
}

/// The outputs' values after a run on `buffers`.
pub fn gather(request: &Request, buffers: &[Buffer]) -> Vec<Tensor> {
    request
        .outputs
        .iter()
        .zip(&buffers[request.inputs.len()..])
        .map(|(spec, buffer)| Tensor::gather(spec.clone(), buffer.tensor()))
        .collect()
}

/// Refuses a valid call that is too large to check, before anything is allocated.
pub fn check_size(request: &Request) -> Result<()> {
    let bytes = |specs: &[Spec]| {
        specs.iter().try_fold(0usize, |sum, spec| anyhow::Ok(sum.saturating_add(limits::tensor_bytes(spec)?)))
    };
    // The values, the pristine buffers, and the kernel's; for outputs also the answer laid out and read back.
    limits::memory(
        bytes(&request.inputs)?.saturating_mul(3).saturating_add(bytes(&request.outputs)?.saturating_mul(5)),
    )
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
        let request = case.request();
        let admitted = case.admit(&request);
        if let Some(message) = disagreement(case, &admitted) {
            return Ok(Verdict { failure: Some(Failure::new(Kind::Rules, message)), ..Verdict::default() });
        }
        let trial = match request.valid().ok().filter(|_| admitted.is_ok()) {
            Some(call) => match Trial::valid(case, &request, call)? {
                Ok(trial) => trial,
                Err(failure) => return Ok(Verdict { failure: Some(*failure), ..Verdict::default() }),
            },
            // A profile describes a target. Kernels in this process are not that target.
            None if request.valid().is_ok() && !self.about.is_outside && case.dumps.is_none() => {
                return Ok(Verdict::default());
            }
            None if self.sends_invalid || case.dumps.is_some() => Trial::invalid(case, &request),
            None => {
                return Ok(Verdict {
                    unsupported: Some("invalid calls are sent only with --invalid".into()),
                    ..Verdict::default()
                });
            }
        };

        let mut verdict = Verdict::default();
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
                let mut stray = changed_input(&buffers[..inputs], &trial.before);
                if stray.is_none()
                    && buffers[inputs..]
                        .iter()
                        .zip(&answer.laid_out)
                        .any(|(actual, right)| actual.first_difference(right).is_some())
                {
                    let actual = gather(request, buffers);
                    stray = stray_write(&buffers[inputs..], &answer.outputs, &actual);
                    if stray.is_none() {
                        let comparison = Comparison::new(case, answer.call, &answer.outputs, &actual);
                        let unchecked = comparison.run(&self.allow, |failure, evidence| {
                            is_known(failure, &|| evidence.terms.iter().map(|term| term.0).collect())
                        })?;
                        verdict.unchecked = verdict.unchecked.max(unchecked);
                    }
                }
                stray
            }
        };
        let all_values = || case.inputs.iter().flat_map(Tensor::elements).collect();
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

/// Finds a write to anything but the outputs' own elements.
fn stray_write(after: &[Buffer], placed: &[Tensor], actual: &[Tensor]) -> Option<Failure> {
    after.iter().enumerate().find_map(|(n, after)| {
        let at = after
            .first_difference(&Buffer::output(&Tensor { offset: placed[n].offset, ..actual[n].clone() }))?;
        Some(Failure::new(
            Kind::StrayWrite,
            format!("wrote {} output {n}", whereabouts(at, after, "in a gap of")),
        ))
    })
}

/// A case, made ready to be run on any variant.
struct Trial<'a> {
    case: &'a Case,
    request: &'a Request,
    /// The memory before the run; none if the call is only to be planned.
    before: Vec<Buffer>,
    earlier: Vec<(Request, Vec<Buffer>)>,
    /// `None` if the call must be refused.
    answer: Option<RightAnswer<'a>>,
}

struct RightAnswer<'a> {
    call: &'a dyn AnyCall,
    outputs: Vec<Tensor>,
    laid_out: Vec<Buffer>,
}

impl<'a> Trial<'a> {
    fn valid(
        case: &'a Case,
        request: &'a Request,
        call: &'a dyn AnyCall,
    ) -> Result<Result<Self, Box<Failure>>> {
        let right = reference_outputs(case)?;
        if let Some(recorded) = &case.expect {
            let describe = |tensors: &[Tensor]| {
                crate::names::listed(
                    tensors.iter().map(|each| Spec::new(each.dtype(), each.spec.shape.clone())),
                )
            };
            if describe(recorded) != describe(&right) {
                let message = format!(
                    "the case expects {}, but the reference gives {}",
                    describe(recorded),
                    describe(&right)
                );
                return Ok(Err(Box::new(Failure::new(Kind::Recorded, message))));
            }
            if let Err(failure) = Comparison::new(case, call, &right, recorded).run(&case.allow, |_, _| false)
            {
                let message = format!(
                    "the recorded answer (as actual) differs from the reference's: {}",
                    failure.message
                );
                return Ok(Err(Box::new(Failure { kind: Kind::Recorded, message, ..*failure })));
            }
        }
        let outputs: Vec<_> = outputs(case, request)
            .into_iter()
            .zip(right)
            .map(|(placed, right)| Tensor { data: right.data, ..placed })
            .collect();
        let mut earlier = Vec::new();
        for case in &case.earlier {
            let request = case.request();
            ensure!(
                request.valid().is_ok(),
                "earlier: each call must be valid, but {} is not",
                case.summary()
            );
            let buffers = lay_out(case, &request);
            earlier.push((request, buffers));
        }
        Ok(Ok(Self {
            case,
            request,
            before: case
                .inputs
                .iter()
                .map(Buffer::input)
                .chain(outputs.iter().map(Buffer::poisoned))
                .collect(),
            earlier,
            answer: Some(RightAnswer {
                call,
                laid_out: outputs.iter().map(Buffer::output).collect(),
                outputs,
            }),
        }))
    }

    /// A kernel without a planning phase needs memory even to refuse, so small tensors get some.
    fn invalid(case: &'a Case, request: &'a Request) -> Self {
        let is_small = |spec: &Spec| limits::tensor_bytes(spec).is_ok_and(|bytes| bytes <= 1 << 20);
        let before = if request.inputs.iter().chain(&request.outputs).all(is_small) {
            lay_out(case, request)
        } else {
            Vec::new()
        };
        Self { case, request, before, earlier: Vec::new(), answer: None }
    }
}
