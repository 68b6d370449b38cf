//! A call described by shapes alone.

use crate::error::require;
use crate::{Error, Op, Operands, Spec};

/// An operator's attributes with the specs of its tensors. It holds no data and may be invalid;
/// [`Call::check`] applies the rules.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Call<O> {
    /// The operator.
    pub attrs: O,
    /// What it reads.
    pub inputs: Vec<Spec>,
    /// What it writes.
    pub outputs: Vec<Spec>,
}

impl<O: Op> Call<O> {
    /// A call whose outputs the caller supplies. Nothing is checked yet.
    pub fn new(attrs: O, inputs: Vec<Spec>, outputs: Vec<Spec>) -> Self {
        Self { attrs, inputs, outputs }
    }

    /// A valid call with inferred, packed outputs.
    pub fn infer(attrs: O, inputs: Vec<Spec>) -> Result<Self, Error> {
        let outputs = attrs.infer(&inputs)?;
        Ok(Self { attrs, inputs, outputs })
    }

    /// Applies the operator's rules, and holds each output against the inferred one.
    pub fn check(&self) -> Result<(), Error> {
        check_outputs(O::NAME, &self.outputs, &self.attrs.infer(&self.inputs)?)
    }

    /// Refuses operands that are not the tensors this call describes. A plan does this before it runs.
    pub fn check_operands(&self, operands: &Operands) -> Result<(), Error> {
        let inputs = operands.inputs.iter().map(|view| view.spec());
        let outputs = operands.outputs.iter().map(|view| view.spec());
        let same = inputs.eq(&self.inputs) && outputs.eq(&self.outputs);
        require!(same, "operands", "planned for {:?} and {:?}, got {operands:?}", self.inputs, self.outputs);
        Ok(())
    }
}

/// Holds the `outputs` that a caller supplies against the `inferred` ones.
#[doc(hidden)]
pub fn check_outputs(op: &str, outputs: &[Spec], inferred: &[Spec]) -> Result<(), Error> {
    let (wanted, given) = (inferred.len(), outputs.len());
    if given < wanted {
        return Err(Error::missing("outputs", format!("{op} has {wanted}, got {given}")));
    }
    require!(given == wanted, "outputs", "{op} has {wanted}, got {given}");
    for (n, (given, wanted)) in outputs.iter().zip(inferred).enumerate() {
        require!(given.dtype == wanted.dtype, "output dtype", "output {n} must be {wanted}, got {given}");
        require!(given.shape == wanted.shape, "output shape", "output {n} must be {wanted}, got {given}");
        require!(
            given.format == wanted.format,
            "output format",
            "output {n} must be {}, got {}",
            wanted.format,
            given.format
        );
        given.check()?;
        require!(given.is_disjoint(), "output strides", "output {n} overlaps or interleaves itself: {given}");
    }
    Ok(())
}
