use serde::{Deserialize, Serialize};

use super::{Attribute, Op, checked_inputs, checked_outputs, sealed};
use crate::DType::{BF16, Bool, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64};
use crate::error::require;
use crate::profile::Facts;
use crate::{DType, Error, Spec};

/// `a <= b` for each pair of elements, with NumPy's broadcasting.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LessEqual {}

impl LessEqual {
    /// The comparison; it has no attributes.
    pub fn new() -> Self {
        Self {}
    }
}

impl sealed::Sealed for LessEqual {}

impl Op for LessEqual {
    const NAME: &'static str = "less_equal";
    const DTYPES: &'static [DType] = &[F64, F32, F16, BF16, I8, I16, I32, I64, U8, U16, U32, U64, Bool];
    const ATTRIBUTES: &'static [Attribute] = &[];
    const FACTS: &'static [&'static str] = &["broadcasts"];

    fn infer(&self, inputs: &[Spec]) -> Result<Vec<Spec>, Error> {
        let [a, b] = checked_inputs::<Self, 2>(inputs)?;
        require!(
            a.dtype == b.dtype,
            "dtype",
            "both inputs need one dtype, got {} and {}; cast one first",
            a.dtype,
            b.dtype
        );
        let (longer, shorter) = if a.rank() < b.rank() { (b, a) } else { (a, b) };
        let mut shape = longer.shape.clone();
        for (len, &other) in shape.iter_mut().rev().zip(shorter.shape.iter().rev()) {
            require!(
                *len == other || *len == 1 || other == 1,
                "shape",
                "{:?} and {:?} do not broadcast",
                a.shape,
                b.shape
            );
            if *len == 1 {
                *len = other;
            }
        }
        checked_outputs(vec![Spec::new(Bool, shape)])
    }

    fn facts(&self, inputs: &[Spec], _: &[Spec]) -> Facts {
        Facts::default().with("broadcasts", inputs[0].shape != inputs[1].shape)
    }
}
