//! What a reference says of an output: exact bits, or an interval for each element.

use opdiff_contract::Spec;

use super::bound::{Bound, Bounds};
use crate::case::Tensor;
use crate::scalar;

const MOST_CENTRES: usize = 1 << 20;

/// The right values of one output.
#[derive(Clone)]
pub struct Answer {
    /// Packed: the right bits, or the nearest to the exact value.
    pub exact: Tensor,
    /// For each element; empty if all are exact.
    pub bounds: Bounds,
    /// The exact values before rounding, unless they were not kept.
    pub centres: Vec<f64>,
}

impl Answer {
    /// The exact value of element number `flat`, or the nearest to it.
    pub fn centre(&self, flat: usize) -> f64 {
        self.centres
            .get(flat)
            .copied()
            .unwrap_or_else(|| scalar::real(self.exact.dtype(), self.exact.get(flat)))
    }

    /// Of element number `flat`.
    #[inline]
    pub fn bound(&self, flat: usize) -> Bound {
        if self.bounds.is_empty() { Bound::Exact } else { self.bounds.get(flat) }
    }

    /// That for an output of `spec`, from those for its `parts`. A large one keeps no values before rounding.
    pub fn joined(spec: Spec, parts: impl Iterator<Item = Self>) -> Self {
        let (dtype, len) = (spec.dtype, spec.len());
        let (mut bytes, mut bounds, mut centres) =
            (Vec::with_capacity(len * dtype.size()), Bounds::with_capacity(dtype, len), Vec::new());
        for part in parts {
            bytes.extend(part.exact.bytes());
            bounds.append(&part.bounds);
            centres.extend(if len <= MOST_CENTRES { &part.centres[..] } else { &[] });
        }
        Self { exact: Tensor::new(spec, bytes), bounds, centres }
    }
}

impl From<Tensor> for Answer {
    fn from(exact: Tensor) -> Self {
        Self { exact, bounds: Bounds::default(), centres: Vec::new() }
    }
}
