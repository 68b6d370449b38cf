//! What every plan does around its kernel.
#![allow(unsafe_code)]

use std::ops::Range;

use opdiff_contract::{Call, Error, Op, Operands, Plan, Spec};

use crate::Config;
use crate::memory::{Sink, Source};
use crate::parallel::{LINE, Team, carve};
use crate::tiles::Dims;

/// The work of a valid call with a non-empty result, as numbered tasks.
///
/// # Safety
/// Two rules cost too much to check. A job touches only a tensor's own elements, never the gaps between
/// them; and no two tasks write the same byte.
pub unsafe trait Job: Send + Sync {
    fn run(&self, share: Share);

    /// The bytes in which the tasks leave results for [`Job::finish`].
    fn partials_bytes(&self) -> usize {
        0
    }

    /// Runs on one thread after the last task, if there are partial results.
    fn finish(&self, _partials: &[u8], _outputs: &mut [Sink], _slot: &mut [u8]) {}
}

/// A job, how its tasks are shared out, and the name of its path.
pub struct Work(pub Box<dyn Job>, pub Team, pub &'static str);

/// Consecutive tasks, and the memory that one thread does them with.
pub struct Share<'a, 'b> {
    pub tasks: Range<usize>,
    pub inputs: &'a [Source<'b>],
    pub outputs: &'a mut [Sink<'b>],
    pub partials: Sink<'b>,
    /// It starts on a cache line.
    pub slot: &'a mut [u8],
}

type Planner<O> = fn(&Call<O>, Config) -> Work;

pub fn plan<O: Op>(call: &Call<O>, config: Config, work: Planner<O>) -> Result<Box<dyn Plan>, Error> {
    call.check()?;
    let is_dense = |spec: &Spec| spec.is_disjoint() && spec.extent().len() == spec.len();
    let bytes = |spec: &Spec| spec.extent().len() * spec.dtype.size();
    let moved = call.inputs.iter().chain(&call.outputs).map(bytes).fold(0, usize::saturating_add);
    let config = Config { is_dense: call.inputs.iter().all(is_dense), moved, ..config };
    let work = (!call.outputs[0].is_empty()).then(|| work(call, config));
    // From 256 KB a tensor is worth a probe. Once a call moves 16 MB, a probe would overlook what has left the cache.
    let may_probe = moved <= 1024 * config.tile_bytes && config.is_dense && call.outputs.iter().all(is_dense);
    let doubtful = 16 * config.tile_bytes..if may_probe { usize::MAX } else { 0 };
    Ok(Box::new(Planned { call: call.clone(), is_acted: config.acts_threads, doubtful, work }))
}

struct Planned<O> {
    call: Call<O>,
    is_acted: bool,
    /// The bytes of the tensors that are probed.
    doubtful: Range<usize>,
    work: Option<Work>,
}

impl<O: Op> Plan for Planned<O> {
    fn run(&self, mut operands: Operands) -> Result<(), Error> {
        self.call.check_operands(&operands)?;
        let (needed, given) = (self.workspace_bytes(), operands.workspace.len());
        if given < needed {
            return Err(Error::invalid("workspace", format!("the plan needs {needed} bytes, got {given}")));
        }
        let Some(Work(job, team, _)) = &self.work else { return Ok(()) };
        let skip = operands.workspace.as_ptr().addr().wrapping_neg() % LINE;
        let mut workspace = &mut operands.workspace[skip..];
        let [partials] = carve(&mut workspace, [job.partials_bytes()]);
        // SAFETY: only the job gets these, and it keeps to their elements. No size is doubtful if there are gaps.
        let (inputs, mut outputs): (Dims<_>, Dims<_>) = unsafe {
            let inputs = operands.inputs.iter().map(|view| Source::of(view, &self.doubtful));
            let outputs = operands.outputs.iter_mut().map(|view| Sink::of(view, &self.doubtful));
            (inputs.collect(), outputs.collect())
        };
        let shared = Sink::buffer(partials);
        team.run(workspace, self.is_acted, &|tasks, slot| {
            // SAFETY: each task is given out once, and no two write the same byte.
            let (mut outputs, partials): (Dims<_>, _) =
                unsafe { (outputs.iter().map(|sink| sink.alias()).collect(), shared.alias()) };
            job.run(Share { tasks, inputs: &inputs, outputs: &mut outputs, partials, slot });
            crate::stream::fence();
        });
        if !partials.is_empty() {
            job.finish(partials, &mut outputs, workspace);
        }
        Ok(())
    }

    fn workspace_bytes(&self) -> usize {
        self.work.as_ref().map_or(0, |Work(job, team, _)| {
            job.partials_bytes().next_multiple_of(LINE) + team.workspace_bytes() + LINE
        })
    }

    fn path(&self) -> Option<&str> {
        self.work.as_ref().map(|work| work.2)
    }
}
