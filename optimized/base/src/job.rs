//! What every plan does around its kernel.
#![allow(unsafe_code)]

use std::ops::Range;

use opdiff_contract::{Call, Error, Op, Operands, Plan};

use crate::Config;
use crate::memory::{Sink, Source, finish_streaming};
use crate::parallel::{LINE, Team, carve};
use crate::tiles::Dims;

/// The work of a valid call with a non-empty result, as numbered tasks.
///
/// # Safety
/// Two rules cost too much to check. A job touches only a tensor's own elements, never the gaps between
/// them; and no two tasks write the same byte.
pub unsafe trait Job: Send + Sync {
    fn team(&self) -> Team;
    fn path(&self) -> &'static str;
    fn run(&self, share: Share);

    /// The bytes in which the tasks leave results for [`Job::finish`].
    fn partials_bytes(&self) -> usize {
        0
    }

    /// Runs on one thread after the last task, if there are partial results.
    fn finish(&self, _partials: &[u8], _outputs: &mut [Sink], _slot: &mut [u8]) {}
}

/// Consecutive tasks, and the memory that one thread does them with.
pub struct Share<'a, 'b> {
    pub tasks: Range<usize>,
    pub inputs: &'a [Source<'b>],
    pub outputs: &'a mut [Sink<'b>],
    pub partials: Sink<'b>,
    /// It starts on a cache line.
    pub slot: &'a mut [u8],
}

pub fn plan<O: Op>(
    call: &Call<O>,
    config: Config,
    job: impl FnOnce() -> Box<dyn Job>,
) -> Result<Box<dyn Plan>, Error> {
    call.check()?;
    Ok(Box::new(Planned { call: call.clone(), config, job: (!call.outputs[0].is_empty()).then(job) }))
}

fn run(job: &dyn Job, config: Config, inputs: &[Source], outputs: &mut [Sink], mut workspace: &mut [u8]) {
    let [partials] = carve(&mut workspace, [job.partials_bytes()]);
    let shared = Sink::buffer(partials);
    job.team().run(workspace, config.acts_threads, &|tasks, slot| {
        // SAFETY: each task is given out once, and no two write the same byte.
        let (mut outputs, partials): (Dims<_>, _) =
            unsafe { (outputs.iter().map(|sink| sink.alias()).collect(), shared.alias()) };
        job.run(Share { tasks, inputs, outputs: &mut outputs, partials, slot });
        finish_streaming();
    });
    if !partials.is_empty() {
        job.finish(partials, outputs, workspace);
    }
}

struct Planned<O> {
    call: Call<O>,
    config: Config,
    job: Option<Box<dyn Job>>,
}

impl<O: Op> Plan for Planned<O> {
    fn run(&self, mut operands: Operands) -> Result<(), Error> {
        self.call.check_operands(&operands)?;
        let (needed, given) = (self.workspace_bytes(), operands.workspace.len());
        if given < needed {
            return Err(Error::invalid("workspace", format!("the plan needs {needed} bytes, got {given}")));
        }
        if let Some(job) = &self.job {
            let skip = operands.workspace.as_ptr().addr().wrapping_neg() % LINE;
            // SAFETY: only the job gets these, and it keeps to their elements.
            let (inputs, mut outputs): (Dims<_>, Dims<_>) = unsafe {
                let inputs = operands.inputs.iter().map(|view| Source::of(view));
                (inputs.collect(), operands.outputs.iter_mut().map(|view| Sink::of(view)).collect())
            };
            run(&**job, self.config, &inputs, &mut outputs, &mut operands.workspace[skip..]);
        }
        Ok(())
    }

    fn workspace_bytes(&self) -> usize {
        self.job.as_ref().map_or(0, |job| {
            job.partials_bytes().next_multiple_of(LINE) + job.team().workspace_bytes() + LINE
        })
    }

    fn path(&self) -> Option<&str> {
        self.job.as_ref().map(|job| job.path())
    }
}
