//! The two phases of a call: plan, then run.

use std::fmt;

use crate::{Call, Error, Op, View, ViewMut};

/// The memory of one run.
#[non_exhaustive]
pub struct Operands<'a> {
    /// The tensors to read.
    pub inputs: Vec<View<'a>>,
    /// The tensors to write.
    pub outputs: Vec<ViewMut<'a>>,
    /// Scratch memory of at least [`Plan::workspace_bytes`], with any contents and alignment.
    pub workspace: &'a mut [u8],
}

impl<'a> Operands<'a> {
    /// Bundles the memory of one run.
    pub fn new(inputs: Vec<View<'a>>, outputs: Vec<ViewMut<'a>>, workspace: &'a mut [u8]) -> Self {
        Self { inputs, outputs, workspace }
    }
}

impl fmt::Debug for Operands<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let inputs: Vec<_> = self.inputs.iter().map(View::spec).collect();
        let outputs: Vec<_> = self.outputs.iter().map(ViewMut::spec).collect();
        write!(f, "{inputs:?} and {outputs:?} with {} bytes of workspace", self.workspace.len())
    }
}

/// An implementation of the operator `O`.
///
/// Any `Fn(&O, Operands) -> Result<(), Error>` that can be cloned is a kernel which sees only valid calls.
pub trait Kernel<O: Op>: Sync {
    /// Validates the call, picks a path and sizes the workspace, from shapes alone.
    fn plan(&self, call: &Call<O>) -> Result<Box<dyn Plan>, Error>;

    /// Plans and runs once, with a workspace allocated for the occasion.
    fn compute(&self, attrs: &O, inputs: Vec<View>, outputs: Vec<ViewMut>) -> Result<(), Error> {
        let call = Call::new(
            attrs.clone(),
            inputs.iter().map(|view| view.spec().clone()).collect(),
            outputs.iter().map(|view| view.spec().clone()).collect(),
        );
        let plan = self.plan(&call)?;
        plan.run(Operands::new(inputs, outputs, &mut vec![0; plan.workspace_bytes()]))
    }
}

/// A validated call, ready to run any number of times and from many threads at once.
pub trait Plan: Send + Sync {
    /// Computes the outputs. The operands must have the specs that were planned for.
    fn run(&self, operands: Operands) -> Result<(), Error>;

    /// Gets ready for the next run, outside any timing. Only C kernels whose plans serve once need this.
    #[doc(hidden)]
    fn prepare(&self, _operands: Operands) -> Result<(), Error> {
        Ok(())
    }

    /// Fills in what a run has left in another form, outside any timing. Only oneDNN's indices need this.
    #[doc(hidden)]
    fn complete(&self, _operands: Operands) -> Result<(), Error> {
        Ok(())
    }

    /// The scratch memory that one run needs.
    fn workspace_bytes(&self) -> usize {
        0
    }

    /// The name of the code path that was picked, for `opdiff plan` and the coverage report. The names of
    /// opdiff's own paths may change between releases.
    fn path(&self) -> Option<&str> {
        None
    }
}

impl<O, F> Kernel<O> for F
where
    O: Op,
    F: Fn(&O, Operands) -> Result<(), Error> + Clone + Send + Sync + 'static,
{
    fn plan(&self, call: &Call<O>) -> Result<Box<dyn Plan>, Error> {
        call.check()?;
        Ok(Box::new(FunctionPlan { call: call.clone(), function: self.clone() }))
    }
}

struct FunctionPlan<O, F> {
    call: Call<O>,
    function: F,
}

impl<O: Op, F: Fn(&O, Operands) -> Result<(), Error> + Send + Sync> Plan for FunctionPlan<O, F> {
    fn run(&self, operands: Operands) -> Result<(), Error> {
        self.call.check_operands(&operands)?;
        (self.function)(&self.call.attrs, operands)
    }
}
