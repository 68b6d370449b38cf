//! Gets a case ready to be run: its right answer, and its memory.

use std::sync::LazyLock;

use anyhow::{Result, bail, ensure};
use opdiff_contract::Spec;

use super::compare::Comparison;
use super::{Failure, Kind};
use crate::backend::memory::{Buffer, job};
use crate::backend::{Kernels, Outcome};
use crate::case::{Case, Tensor};
use crate::limits;
use crate::operators::{AnyCall, Request};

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

/// A case, made ready to be run on any variant.
pub struct Trial<'a> {
    pub case: &'a Case,
    pub request: &'a Request,
    /// The memory before the run; none if the call is only to be planned.
    pub before: Vec<Buffer>,
    pub earlier: Vec<(Request, Vec<Buffer>)>,
    /// The elements of a recorded answer for which there is no bound.
    pub unchecked: u64,
    /// `None` if the call must be refused.
    pub answer: Option<RightAnswer<'a>>,
}

pub struct RightAnswer<'a> {
    pub call: &'a dyn AnyCall,
    pub outputs: Vec<Tensor>,
    pub laid_out: Vec<Buffer>,
    /// The bits that are flipped in each byte of it before the run.
    pub poison: u8,
}

impl<'a> Trial<'a> {
    pub fn valid(
        case: &'a Case,
        request: &'a Request,
        call: &'a dyn AnyCall,
        poison: u8,
    ) -> Result<Result<Self, Box<Failure>>> {
        let (right, mut unchecked) = (reference_outputs(case)?, 0);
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
            match Comparison::new(case, call, &right, recorded, None).run(&case.allow, |_, _| false) {
                Ok(elements) => unchecked = elements,
                Err(failure) => {
                    let message = format!(
                        "the recorded answer (as actual) differs from the reference's: {}",
                        failure.message
                    );
                    return Ok(Err(Box::new(Failure { kind: Kind::Recorded, message, ..*failure })));
                }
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
                .chain(outputs.iter().map(|right| Buffer::poisoned(right, poison)))
                .collect(),
            earlier,
            unchecked,
            answer: Some(RightAnswer {
                poison,
                call,
                laid_out: outputs.iter().map(Buffer::output).collect(),
                outputs,
            }),
        }))
    }

    /// A kernel without a planning phase needs memory even to refuse, so small tensors get some.
    pub fn invalid(case: &'a Case, request: &'a Request) -> Self {
        let is_small = |spec: &Spec| limits::tensor_bytes(spec).is_ok_and(|bytes| bytes <= 1 << 20);
        let before = if request.inputs.iter().chain(&request.outputs).all(is_small) {
            lay_out(case, request)
        } else {
            Vec::new()
        };
        Self { case, request, before, earlier: Vec::new(), unchecked: 0, answer: None }
    }
}
