//! Gets a case ready to be run: its right answer, and its memory.

use anyhow::{Result, ensure};

use crate::backend::buffer::Buffer;
use crate::backend::memory::{Image, images};
use crate::case::{Allowance, Tensor};
use crate::limits;
use crate::operator::{Answer, AnyCall, Case, Request, mistake};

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
    let (memory, work) = (request.memory()?, request.valid().ok().and_then(AnyCall::work));
    ensure!(
        work <= Some(limits::REFERENCE_STEPS),
        "its reference would take about {} steps, over the limit of {}; check a part of the call",
        work.unwrap_or(0),
        limits::REFERENCE_STEPS
    );
    limits::memory(memory)
}

/// A call, made ready to be run on any variant.
pub struct Trial<'a> {
    pub case: &'a Case,
    pub request: &'a Request,
    /// The memory before the run; none if the call is only to be planned.
    pub before: Vec<Image>,
    /// `None` if the call must be refused, or is not judged.
    pub answer: Option<RightAnswer<'a>>,
}

pub struct RightAnswer<'a> {
    pub call: &'a dyn AnyCall,
    pub outputs: Vec<Answer>,
    /// The outputs where the case puts them, with the nearest values to the exact ones.
    pub placed: Vec<Tensor>,
    /// The memory of a kernel that gives just those.
    pub laid_out: Vec<Image>,
    /// The bits that are flipped in each byte of it before the run. An output that starts as the input has none.
    pub poison: Option<u8>,
}

impl<'a> Trial<'a> {
    pub fn valid(case: &'a Case, request: &'a Request, allow: &[Allowance], poison: u8) -> Result<Self> {
        let call = request.valid()?;
        let outputs = call.answers(&case.inputs, allow).map_err(mistake)?;
        let placed: Vec<_> = case
            .placed_outputs(request)
            .into_iter()
            .zip(&outputs)
            .map(|(placed, answer)| Tensor { data: answer.exact.data.clone(), ..placed })
            .collect();
        let mut before = Image::inputs(case)?;
        for (n, right) in placed.iter().enumerate() {
            let is_input = case.in_place && n == 0;
            before.push(if is_input {
                Image::output(&case.inputs[0], 0)
            } else {
                Image::output(right, poison)
            }?);
        }
        let laid_out = placed.iter().map(|right| Image::output(right, 0)).collect::<Result<_>>()?;
        let answer =
            RightAnswer { poison: (!case.in_place).then_some(poison), call, outputs, placed, laid_out };
        Ok(Self { case, request, before, answer: Some(answer) })
    }

    /// For a valid call that only goes before another.
    pub fn unjudged(case: &'a Case, request: &'a Request) -> Result<Self> {
        Ok(Self { case, request, before: images(case, request)?, answer: None })
    }

    /// A kernel without a planning phase needs memory even to refuse, so small tensors get some.
    pub fn invalid(case: &'a Case, request: &'a Request) -> Result<Self> {
        let is_small = |spec| limits::tensor_bytes(spec).is_ok_and(|bytes| bytes <= 1 << 20);
        if request.inputs.iter().chain(&request.outputs).all(is_small) {
            return Self::unjudged(case, request);
        }
        Ok(Self { case, request, before: Vec::new(), answer: None })
    }

    pub fn buffers(&self) -> Result<Vec<Buffer>> {
        self.before.iter().map(Image::buffer).collect()
    }

    /// Makes its buffers ready for another run. The inputs' are left alone if they are known to be `unchanged`.
    pub fn restore(&self, buffers: &mut [Buffer], unchanged: bool) {
        let pairs =
            self.before.iter().zip(buffers).skip(if unchanged { self.request.inputs.len() } else { 0 });
        pairs.for_each(|(image, buffer)| image.copy_to(buffer));
    }
}
