//! An input as a signature declares it.

use std::sync::Arc;

use opdiff_contract::DType;
use opdiff_contract::ndarray::ArrayD;

use super::{Arguments, Hook};
use crate::case::Attrs;
use crate::operator::Real;

type Source = dyn Fn(&Arguments) -> ArrayD<Real> + Send + Sync;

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
    /// The attribute that names its dtype, which then counts in place of `dtype`.
    pub(super) dtype_attr: Option<String>,
    pub(super) holds: Holds,
    /// A further value of an input that holds positions.
    pub(super) no_position: Option<i64>,
    pub(super) is_optional: bool,
    pub(super) source: Option<Hook<Source>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Holds {
    Anything,
    AnyMagnitude,
    Positive,
    Between(f64, f64),
    IndexBelow(String),
    Mask,
}

impl Input {
    /// An input of this shape, written as [`Signature::input`](super::Signature::input) describes.
    pub fn new(shape: &str) -> Self {
        Self {
            shape: shape.into(),
            dtype: None,
            dtype_attr: None,
            holds: Holds::Anything,
            no_position: None,
            is_optional: false,
            source: None,
        }
    }

    /// Has this dtype, whatever the call's.
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype: Some(dtype), ..self }
    }

    /// Has the dtype that an [`Attr::dtype_among`](super::Attr::dtype_among) of this name gives.
    pub fn dtype_from(self, attr: &str) -> Self {
        Self { dtype_attr: Some(attr.into()), ..self }
    }

    /// May be left out, as all inputs after it must too; see [`Attributes::has`](super::Attributes::has).
    pub fn optional(self) -> Self {
        Self { is_optional: true, ..self }
    }

    /// Is drawn as what `source` makes of the other inputs, as a gradient's positions come from the forward pass.
    /// A case file may still give it other values.
    pub fn made_by(self, source: impl Fn(&Arguments) -> ArrayD<Real> + Send + Sync + 'static) -> Self {
        Self { source: Some(Hook(Arc::new(source))), ..self }
    }

    /// Is often drawn from the whole range of its dtype, and half-way between the numbers of narrower ones. That
    /// suits a function of single elements; a sum of such values would have no useful bound.
    pub fn any_magnitude(self) -> Self {
        Self { holds: Holds::AnyMagnitude, ..self }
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

    /// Beside its positions, may hold this negative number, such as the -100 of a label that is to be ignored.
    pub fn or_none(self, none: i64) -> Self {
        Self { no_position: Some(none), ..self }
    }

    /// May hold negative infinity, as an attention mask does, even where other values are finite.
    pub fn mask(self) -> Self {
        Self { holds: Holds::Mask, ..self }
    }

    /// Its dtype, if it has one of its own, and its shape, for people to read.
    pub(super) fn written(&self) -> String {
        format!(
            "{}[{}]",
            self.dtype_attr.as_deref().or(self.dtype.map(DType::name)).unwrap_or(""),
            self.shape
        )
    }

    pub(super) fn has_own_dtype(&self) -> bool {
        self.dtype.is_some() || self.dtype_attr.is_some()
    }

    /// Its dtype in a call of `dtype` with these attributes.
    pub(super) fn dtype_in(&self, dtype: DType, attrs: &Attrs) -> DType {
        match &self.dtype_attr {
            Some(attr) => attrs.get(attr).and_then(super::arguments::as_dtype).unwrap_or(dtype),
            None => self.dtype.unwrap_or(dtype),
        }
    }
}

impl From<&str> for Input {
    fn from(shape: &str) -> Self {
        Self::new(shape)
    }
}
