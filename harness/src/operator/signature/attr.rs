//! An attribute as a signature declares it.

use std::ops::RangeInclusive;

use opdiff_contract::DType;
use serde_json::Value;

use crate::case::Form;
use crate::text::listed;

/// The values that an attribute takes: an array of choices, a range, or an axis of an input.
///
/// ```
/// use opdiff::Attr;
///
/// let eps = Attr::from([1e-5, 1e-6]).default(1e-5);
/// let groups = Attr::from(1..=8);
/// let axis = Attr::axis_of("x").default(-1);
/// ```
///
/// A call with another integer or word is invalid. Real numbers only say what is drawn: a case file may
/// have any.
#[derive(Clone, Debug)]
#[must_use]
pub struct Attr {
    pub(super) takes: Takes,
    /// Each for one dtype or for all; the last that applies counts.
    pub(super) defaults: Vec<(Option<DType>, Value)>,
}

#[derive(Clone, Debug)]
pub(super) enum Takes {
    Choices(Vec<Value>),
    Integers(RangeInclusive<i64>),
    Reals(RangeInclusive<f64>),
    AxisOf(String),
}

/// The type of an attribute's values: `f64`, `i64`, `bool` or `&str`.
pub trait Literal: sealed::Sealed {}

mod sealed {
    pub trait Sealed: Into<serde_json::Value> {}
}

macro_rules! literals {
    ($($type:ty),*) => {$(
        impl sealed::Sealed for $type {}
        impl Literal for $type {}
    )*};
}
literals!(f64, i64, bool, &str);

impl Attr {
    fn new(takes: Takes) -> Self {
        Self { takes, defaults: Vec::new() }
    }

    /// An axis of the input of this name, counted from its end if negative. Where the input's shape has two
    /// groups, as `"*outer n *inner"` has, it is the axis that follows the first.
    pub fn axis_of(input: &str) -> Self {
        Self::new(Takes::AxisOf(input.into()))
    }

    /// The value in a call that gives none. Without a default, every call must give one.
    pub fn default(mut self, value: impl Literal) -> Self {
        self.defaults.insert(0, (None, value.into()));
        self
    }

    /// Another default for calls in one dtype.
    pub fn default_in(mut self, dtype: DType, value: impl Literal) -> Self {
        self.defaults.push((Some(dtype), value.into()));
        self
    }

    pub(super) fn default_for(&self, dtype: Option<DType>) -> Option<&Value> {
        self.defaults
            .iter()
            .rfind(|default| default.0.is_none() || default.0 == dtype)
            .map(|default| &default.1)
    }

    pub(super) fn form(&self) -> Form {
        match &self.takes {
            Takes::Integers(_) | Takes::AxisOf(_) => Form::Int,
            Takes::Reals(_) => Form::Real,
            Takes::Choices(choices) => match choices.first() {
                Some(Value::Bool(_)) => Form::Flag,
                Some(Value::String(_)) => {
                    Form::Word(choices.iter().filter_map(Value::as_str).map(Into::into).collect())
                }
                Some(number) if number.is_i64() => Form::Int,
                _ => Form::Real,
            },
        }
    }

    /// Whether a call may give `value`. Whether an axis exists is for the call's shapes to say.
    pub(super) fn admits(&self, value: &Value) -> bool {
        match &self.takes {
            _ if self.form() == Form::Real => value.is_number(),
            Takes::Choices(choices) => choices.contains(value),
            Takes::Integers(range) => value.as_i64().is_some_and(|number| range.contains(&number)),
            Takes::Reals(_) | Takes::AxisOf(_) => value.is_i64(),
        }
    }

    /// Its values, for people to read.
    pub(super) fn describe(&self) -> String {
        match &self.takes {
            Takes::Choices(choices) if self.form() == Form::Real => {
                format!("a number, such as {}", listed(choices))
            }
            Takes::Choices(choices) => format!("one of {}", listed(choices)),
            Takes::Integers(range) => format!("an integer from {} to {}", range.start(), range.end()),
            Takes::Reals(range) => format!("a number, drawn from {} to {}", range.start(), range.end()),
            Takes::AxisOf(input) => format!("an axis of {input}"),
        }
    }
}

impl<T: Literal, const N: usize> From<[T; N]> for Attr {
    fn from(choices: [T; N]) -> Self {
        Self::new(Takes::Choices(choices.map(Into::into).into()))
    }
}

impl From<RangeInclusive<i64>> for Attr {
    fn from(range: RangeInclusive<i64>) -> Self {
        Self::new(Takes::Integers(range))
    }
}

impl From<RangeInclusive<f64>> for Attr {
    fn from(range: RangeInclusive<f64>) -> Self {
        Self::new(Takes::Reals(range))
    }
}
