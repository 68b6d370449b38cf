//! A case made ready to be timed, and the yardstick that it is timed beside.

use anyhow::{Result, ensure};
use opdiff_optimized::Optimized;
use opdiff_reference::Reference;

use super::list::{BUILT_IN, List};
use super::yardstick::{self, Share};
use crate::backend::buffer::Buffer;
use crate::backend::memory::{job, lay_out};
use crate::backend::timing::Timing;
use crate::backend::{Job, Kernels, Outcome, Session};
use crate::check::check_size;
use crate::generate::values::fill_ordinary;
use crate::noise::Noise;
use crate::operator::{Case, Request};
use crate::sparse::is_sparse;

/// A call with ordinary values, laid out in memory.
pub struct Workload {
    /// The case's name, or its place in its file.
    pub name: String,
    pub(super) case: Case,
    request: Request,
    buffers: Vec<Buffer>,
}

impl Workload {
    /// Each is filled only when it is reached, so one is in memory at a time.
    pub fn built_in() -> impl Iterator<Item = Result<Self>> {
        let list = List::of_text(BUILT_IN, &[]);
        (0..list.entries.len()).map(move |number| list.load(&list.entries[number]))
    }

    pub(super) fn new(name: &str, mut case: Case) -> Result<Self> {
        let request = case.request();
        check_size(&request)?;
        case.check_values(request.valid()?)?;
        ensure!(
            case.shares.is_empty() && !case.in_place && !case.tensors().any(|tensor| is_sparse(&tensor.spec)),
            "a workload needs memory of its own for each tensor, without gaps of gigabytes"
        );
        fill_ordinary(&mut case, request.valid()?, Noise::new(0));
        Ok(Self { name: name.into(), buffers: lay_out(&case, &request)?, case, request })
    }

    /// The bytes of the inputs and outputs together.
    pub fn bytes(&self) -> usize {
        self.buffers.iter().map(|buffer| buffer.tensor().len()).sum()
    }

    pub(super) fn time(
        &mut self,
        session: &mut dyn Session,
        variant: usize,
        timing: Timing,
    ) -> Result<Outcome> {
        session.run(variant, &mut Job { timing: Some(timing), ..job(&self.request, &mut self.buffers) })
    }

    /// Times reading each cache line of the inputs and writing the outputs: about the least that any kernel
    /// needs. Each thread times its own share, so that waking it is no part of the limit.
    pub(super) fn stream(&mut self, threads: usize, timing: Timing) -> f64 {
        let threads = if self.bytes() < 1 << 20 { 1 } else { threads };
        let mut shares: Vec<Share> = (0..threads).map(|_| Share::default()).collect();
        let (inputs, outputs) = self.buffers.split_at_mut(self.request.inputs.len());
        let part = |bytes: &[u8]| bytes.len().div_ceil(threads).max(1);
        for bytes in inputs.iter().map(Buffer::tensor) {
            shares.iter_mut().zip(bytes.chunks(part(bytes))).for_each(|(share, own)| share.inputs.push(own));
        }
        for bytes in outputs.iter_mut().map(Buffer::tensor_mut) {
            shares
                .iter_mut()
                .zip(bytes.chunks_mut(part(bytes)))
                .for_each(|(share, own)| share.outputs.push(own));
        }
        yardstick::stream(shares, timing)
    }

    /// Plans the call on the reference, or on the optimized kernel with one thread, and gives a way to run it.
    pub fn runner(&mut self, optimized: bool) -> Result<impl FnMut()> {
        let kernels: Kernels = if optimized {
            Kernels::of_typed(Optimized::new().with_threads(1))
        } else {
            Kernels::of_typed(Reference)
        };
        let plan = kernels.plan(&self.request)?;
        let mut workspace = vec![0; plan.workspace_bytes()];
        Ok(move || {
            job(&self.request, &mut self.buffers)
                .run(&*plan, &mut workspace)
                .expect("the plan was made for this call")
        })
    }
}
