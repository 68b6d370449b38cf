//! An input as a signature declares it.

use opdiff_contract::DType;

/// The shape of an input, and what it may hold. A string is one with the call's dtype and any values.
///
/// ```
/// use opdiff::{DType, Input};
///
/// let variance = Input::new("c").positive().dtype(DType::F32);
/// let target = Input::new("rows").index_below("classes");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Input {
    pub(super) shape: String,
    pub(super) dtype: Option<DType>,
    pub(super) holds: Holds,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Holds {
    Anything,
    Positive,
    Between(f64, f64),
    IndexBelow(String),
    Mask,
}

impl Input {
    /// An input of this shape, written as [`Signature::input`](super::Signature::input) describes.
    pub fn new(shape: &str) -> Self {
        Self { shape: shape.into(), dtype: None, holds: Holds::Anything }
    }

    /// Has this dtype, whatever the call's.
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype: Some(dtype), ..self }
    }

    /// Holds only numbers above zero.
    pub fn positive(self) -> Self {
        Self { holds: Holds::Positive, ..self }
    }

    /// Holds only numbers from `low` to `high`.
    pub fn between(self, low: f64, high: f64) -> Self {
        Self { holds: Holds::Between(low, high), ..self }
    }

    /// Holds positions from 0 up to, but not including, a length such as `"n"`. It is `i64` unless it has
    /// another [`Input::dtype`].
    pub fn index_below(self, length: &str) -> Self {
        Self { dtype: self.dtype.or(Some(DType::I64)), holds: Holds::IndexBelow(length.into()), ..self }
    }

    /// May hold negative infinity, as an attention mask does, even where other values are finite.
    pub fn mask(self) -> Self {
        Self { holds: Holds::Mask, ..self }
    }
}

impl From<&str> for Input {
    fn from(shape: &str) -> Self {
        Self::new(shape)
    }
}
