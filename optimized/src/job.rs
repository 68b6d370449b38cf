//! What every plan does before its kernel starts.

use opdiff_contract::{Call, Error, Op, Operands, Plan};

use crate::memory::{Sink, Source};
use crate::parallel::LINE;
use crate::tiles::Dims;

/// The work of a valid call with a non-empty result.
pub trait Job: Send + Sync {
    /// `workspace` starts on a cache line.
    fn run(&self, inputs: &[Source], outputs: &[Sink], workspace: &mut [u8]);
    fn workspace_bytes(&self) -> usize;
    fn path(&self) -> &'static str;
}

pub fn plan<O: Op>(call: &Call<O>, job: impl FnOnce() -> Box<dyn Job>) -> Result<Box<dyn Plan>, Error> {
    call.check()?;
    Ok(Box::new(Planned { call: call.clone(), job: (!call.outputs[0].is_empty()).then(job) }))
}

struct Planned<O> {
    call: Call<O>,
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
            let inputs: Dims<_> = operands.inputs.iter().map(Source::of).collect();
            let outputs: Dims<_> = operands.outputs.iter_mut().map(Sink::of).collect();
            let skip = operands.workspace.as_ptr().addr().wrapping_neg() % LINE;
            job.run(&inputs, &outputs, &mut operands.workspace[skip..]);
        }
        Ok(())
    }

    fn workspace_bytes(&self) -> usize {
        self.job.as_ref().map_or(0, |job| job.workspace_bytes() + LINE)
    }

    fn path(&self) -> Option<&str> {
        self.job.as_ref().map(|job| job.path())
    }
}
