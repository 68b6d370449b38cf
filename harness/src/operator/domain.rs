//! The values that an input may hold.

use std::fmt;

use opdiff_contract::DType;

use crate::case::Tensor;
use crate::scalar::{self, Bits, Float};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Domain {
    Anything,
    /// Anything, and the whole range of the dtype is drawn on purpose.
    AnyMagnitude,
    /// Anything, and negative infinity is drawn on purpose.
    Mask,
    Positive,
    Between(f64, f64),
    /// Perhaps with a negative number that stands for no position.
    IndexBelow(usize, Option<i64>),
}

impl Domain {
    /// The least and the greatest element of `dtype` inside, if there are limits. Ends that the dtype does
    /// not hold are rounded as any other number.
    pub fn ends(self, dtype: DType) -> Option<[Bits; 2]> {
        match self {
            Self::Anything | Self::AnyMagnitude | Self::Mask => None,
            Self::Positive if dtype.is_float() => Some([1, Float::of(dtype).infinity()]),
            Self::Positive => Some([1, scalar::nearest(dtype, f64::INFINITY)]),
            Self::Between(low, high) => Some([low, high].map(|end| scalar::nearest(dtype, end))),
            Self::IndexBelow(len, _) => Some([0, scalar::nearest(dtype, len as f64 - 1.0)]),
        }
    }

    /// `bits`, or if they are outside, the end that is nearest.
    pub fn nearest(self, dtype: DType, bits: Bits) -> Bits {
        let (Some([least, most]), value) = (self.ends(dtype), |bits| scalar::real(dtype, bits)) else {
            return bits;
        };
        match () {
            () if matches!(self, Self::IndexBelow(_, Some(none)) if value(bits) == none as f64) => bits,
            () if value(bits) > value(most) => most,
            () if value(bits) >= value(least) => bits,
            () => least,
        }
    }

    /// The number of the first element that is outside.
    pub fn first_outside(self, tensor: &Tensor) -> Option<usize> {
        self.ends(tensor.dtype())?;
        tensor.elements().position(|bits| self.nearest(tensor.dtype(), bits) != bits)
    }
}

impl fmt::Display for Domain {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Anything | Self::AnyMagnitude | Self::Mask => f.write_str("any value"),
            Self::Positive => f.write_str("positive"),
            Self::Between(low, high) => write!(f, "from {low} to {high}"),
            Self::IndexBelow(len, none) => {
                write!(f, "a position from 0 to {}", *len as i128 - 1)?;
                none.iter().try_for_each(|none| write!(f, ", or {none}"))
            }
        }
    }
}
