//! Gets a case ready to be run: its right answer, and its memory.

use anyhow::{Result, ensure};
use opdiff_contract::Spec;

use crate::backend::memory::Buffer;
use crate::case::{Allowance, Tensor};
use crate::limits;
use crate::operator::{Answer, AnyCall, Case, Real, Request, mistake};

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
    let plain =
        bytes(&request.inputs)?.saturating_mul(3).saturating_add(bytes(&request.outputs)?.saturating_mul(5));
    // A reference over `Real` holds its inputs and outputs as such, and a copy or two while it works.
    let elements =
        request.inputs.iter().chain(&request.outputs).map(Spec::len).fold(0, usize::saturating_add);
    let work = request.valid().ok().and_then(AnyCall::work);
    ensure!(
        work <= Some(limits::REFERENCE_STEPS),
        "its reference would take about {} steps, over the limit of {}; check a part of the call",
        work.unwrap_or(0),
        limits::REFERENCE_STEPS
    );
    limits::memory(plain.saturating_add(elements.saturating_mul(if work.is_some() {
        2 * size_of::<Real>()
    } else {
        0
    })))
}

/// A case, made ready to be run on any variant.
pub struct Trial<'a> {
    pub case: &'a Case,
    pub request: &'a Request,
    /// The memory before the run; none if the call is only to be planned.
    pub before: Vec<Buffer>,
    pub earlier: Vec<(Request, Vec<Buffer>)>,

    /// `None` if the call must be refused.
    pub answer: Option<RightAnswer<'a>>,
}

pub struct RightAnswer<'a> {
    pub call: &'a dyn AnyCall,
    pub outputs: Vec<Answer>,
    /// The outputs where the case puts them, with the nearest values to the exact ones.
    pub placed: Vec<Tensor>,
    /// The memory of a kernel that gives just those.
    pub laid_out: Vec<Buffer>,
    /// The bits that are flipped in each byte of it before the run.
    pub poison: u8,
}

impl<'a> Trial<'a> {
    pub fn valid(
        case: &'a Case,
        request: &'a Request,
        call: &'a dyn AnyCall,
        allow: &[Allowance],
        poison: u8,
    ) -> Result<Self> {
        let answers = call.answers(&case.inputs, allow).map_err(mistake)?;
        let placed: Vec<_> = outputs(case, request)
            .into_iter()
            .zip(&answers)
            .map(|(placed, answer)| Tensor { data: answer.exact.data.clone(), ..placed })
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
        let laid_out = placed.iter().map(Buffer::output).collect();
        let poisoned = placed.iter().map(|right| Buffer::poisoned(right, poison));
        let before = case.inputs.iter().map(Buffer::input).chain(poisoned).collect();
        Ok(Self {
            case,
            request,
            before,
            earlier,
            answer: Some(RightAnswer { poison, call, outputs: answers, placed, laid_out }),
        })
    }

    /// A kernel without a planning phase needs memory even to refuse, so small tensors get some.
    pub fn invalid(case: &'a Case, request: &'a Request) -> Self {
        let is_small = |spec: &Spec| limits::tensor_bytes(spec).is_ok_and(|bytes| bytes <= 1 << 20);
        let before = if request.inputs.iter().chain(&request.outputs).all(is_small) {
            lay_out(case, request)
        } else {
            Vec::new()
        };
        Self { case, request, before, earlier: Vec::new(), answer: None }
    }
}
