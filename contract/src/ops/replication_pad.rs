use serde::{Deserialize, Serialize};

use super::{Attribute, Form, Op, checked_inputs, checked_outputs, length, sealed};
use crate::error::require;
use crate::profile::Facts;
use crate::{DType, Error, Spec};

/// Lengthens the last axes by repeating their edges, or crops them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ReplicationPad {
    /// Pairs of (before, after), the last axis first. A negative value crops.
    pub padding: Vec<i64>,
}

impl ReplicationPad {
    /// Pads by pairs of (before, after), the last axis first.
    pub fn new(padding: impl Into<Vec<i64>>) -> Self {
        Self { padding: padding.into() }
    }
}

impl sealed::Sealed for ReplicationPad {}

impl Op for ReplicationPad {
    const NAME: &'static str = "replication_pad";
    const DTYPES: &'static [DType] = DType::ALL;
    const ATTRIBUTES: &'static [Attribute] = &[Attribute::required("padding", Form::Ints)];
    const FACTS: &'static [&'static str] = &["unpadded_axes", "empty_after_first_axis", "crops_past_axis"];

    fn infer(&self, inputs: &[Spec]) -> Result<Vec<Spec>, Error> {
        let [input] = checked_inputs::<Self, 1>(inputs)?;
        let (pairs, odd) = self.padding.as_chunks();
        let fits = odd.is_empty() && (1..=input.rank()).contains(&pairs.len());
        require!(fits, "padding", "a pair for each of 1 to {} axes, got {:?}", input.rank(), self.padding);
        let mut shape = input.shape.clone();
        for (len, &[before, after]) in shape.iter_mut().rev().zip(pairs) {
            require!(*len >= 1, "shape", "a padded axis must not be empty, got {input}");
            let padded = *len as i128 + i128::from(before) + i128::from(after);
            require!(padded >= 0, "padding", "({before}, {after}) crops more than an axis of {len} has");
            *len = length(padded);
        }
        checked_outputs(vec![Spec::new(input.dtype, shape).with_format(input.format)])
    }

    fn facts(&self, inputs: &[Spec], _: &[Spec]) -> Facts {
        let shape = &inputs[0].shape;
        let mut pairs = shape.iter().rev().zip(self.padding.chunks(2));
        Facts::default()
            .with("unpadded_axes", shape.len() - pairs.len())
            .with("empty_after_first_axis", shape[1..].contains(&0))
            .with("crops_past_axis", pairs.any(|(&len, pair)| pair.iter().any(|&pad| pad < -(len as i64))))
    }
}
