//! What a reference says of an output: exact bits, or an interval for each element.

use opdiff_contract::DType;

use super::wide::Wide;
use crate::case::Tensor;
use crate::scalar::{self, Bits};

/// The right values of one output.
#[derive(Clone)]
pub struct Answer {
    /// Packed: the right bits, or the nearest to the exact value.
    pub exact: Tensor,
    /// For each element; empty if all are exact.
    pub bounds: Vec<Bound>,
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
    pub fn bound(&self, flat: usize) -> &Bound {
        self.bounds.get(flat).unwrap_or(&Bound::Exact)
    }
}

impl From<Tensor> for Answer {
    fn from(exact: Tensor) -> Self {
        Self { exact, bounds: Vec::new(), centres: Vec::new() }
    }
}

/// What one element may be.
#[derive(Clone, Debug)]
pub enum Bound {
    /// Only the reference's bits.
    Exact,
    /// Any NaN, in both parts of a complex number.
    Nan,
    /// Whatever a number between these two rounds to.
    Between(f64, f64),
    /// As `Between`, but so wide that it can only fail a value, and never pass one.
    Vague(f64, f64),
    /// A complex number within this distance of this one.
    Disc(Box<[Wide; 2]>, f64),
    /// Some order could overflow, underflow or lose every digit, so nothing can be said.
    None,
}

impl Bound {
    /// Whether `bits`, of `dtype`, pass by the bound alone; `None` if it cannot tell. With `flushes`, zero stands for
    /// any subnormal.
    pub fn contains(&self, dtype: DType, bits: Bits, flushes: bool) -> Option<bool> {
        match *self {
            Self::Exact => Some(false),
            Self::Nan => {
                Some(scalar::parts(dtype, bits).all(|part| scalar::real(dtype.part(), part).is_nan()))
            }
            Self::Between(low, high) if (low..=high).contains(&scalar::real(dtype, bits)) => Some(true),
            Self::Between(low, high) | Self::Vague(low, high) => {
                let ends = [low, high].map(|end| scalar::nearest(dtype, end));
                let within = |[low, high]: [Bits; 2]| {
                    (scalar::real(dtype, low)..=scalar::real(dtype, high))
                        .contains(&scalar::real(dtype, bits))
                };
                let is_inside =
                    within(ends) || flushes && within(ends.map(|end| scalar::flushed(dtype, end)));
                Some(is_inside).filter(|_| !(is_inside && matches!(self, Self::Vague(..))))
            }
            Self::Disc(ref centre, radius) => {
                let away = scalar::parts(dtype, bits)
                    .zip(**centre)
                    .map(|(part, exact)| (exact + -Wide::from(scalar::real(dtype.part(), part))).rounded());
                Some(away.fold(0.0, f64::hypot) <= radius)
            }
            Self::None => None,
        }
    }
}
