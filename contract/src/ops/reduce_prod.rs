use serde::{Deserialize, Serialize};

use super::{Attribute, Form, Op, checked_inputs, checked_outputs, sealed};
use crate::DType::{BF16, Bool, C64, C128, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64};
use crate::error::require;
use crate::profile::Facts;
use crate::{DType, Error, Spec};

/// The product over some axes, taken pairwise.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ReduceProd {
    /// `None` (the default) for all axes; an empty list copies the input. Negative axes count from the end.
    pub axes: Option<Vec<i64>>,
    /// Whether reduced axes stay, one long.
    #[serde(default)]
    pub keep_dims: bool,
}

impl ReduceProd {
    /// Reduces `axes` and drops them. [`ReduceProd::default`] reduces all.
    pub fn new(axes: impl Into<Vec<i64>>) -> Self {
        Self { axes: Some(axes.into()), keep_dims: false }
    }
}

impl sealed::Sealed for ReduceProd {}

impl Op for ReduceProd {
    const NAME: &'static str = "reduce_prod";
    const DTYPES: &'static [DType] =
        &[F64, F32, F16, BF16, I8, I16, I32, I64, U8, U16, U32, U64, Bool, C64, C128];
    const ATTRIBUTES: &'static [Attribute] =
        &[Attribute::optional("axes", Form::Ints), Attribute::optional("keep_dims", Form::Flag)];

    const FACTS: &'static [&'static str] = &["factors"];

    fn infer(&self, inputs: &[Spec]) -> Result<Vec<Spec>, Error> {
        let [input] = checked_inputs::<Self, 1>(inputs)?;
        // A rank-0 input answers to the axes of a rank-1 one.
        let rank = input.rank().max(1) as i64;
        let mut reduced = vec![self.axes.is_none(); rank as usize];
        for &axis in self.axes.iter().flatten() {
            require!((-rank..rank).contains(&axis), "axes", "{axis} is outside rank {}", input.rank());
            let repeated = std::mem::replace(&mut reduced[axis.rem_euclid(rank) as usize], true);
            require!(!repeated, "axes", "{axis} names an axis for the second time");
        }
        let kept =
            |(&len, reduced): (&usize, bool)| if reduced { self.keep_dims.then_some(1) } else { Some(len) };
        let shape: Vec<_> = input.shape.iter().zip(reduced).filter_map(kept).collect();
        checked_outputs(vec![Spec::new(input.dtype, shape)])
    }

    fn facts(&self, inputs: &[Spec], outputs: &[Spec]) -> Facts {
        Facts::default().with("factors", inputs[0].len() / outputs[0].len().max(1))
    }
}
