//! An attribute as a signature declares it.

use std::ops::{RangeFrom, RangeInclusive};

use opdiff_contract::DType;
use serde_json::Value;

use super::{Attributes, Hook};
use crate::case::Form;
use crate::sorting;
use crate::text::listed;

/// The most magnitude of an integer that has no limit of its own, so that a definition's arithmetic cannot overflow.
const MOST: i64 = i32::MAX as i64;

type Span = dyn Fn(&Attributes, usize) -> RangeInclusive<i64> + Send + Sync;

/// The values that an attribute takes: an array of choices, a range, a list, a dtype, or axes of an input.
///
/// ```
/// use opdiff::Attr;
///
/// let eps = Attr::from([1e-5, 1e-6]).default(1e-5);
/// let groups = Attr::from(1..=8);
/// let axis = Attr::axis_of("x").default(-1);
/// let kernel = Attr::list([1, 2], 1..).drawn(|call, axis| 1..=call.shape("x")[2 + axis] as i64);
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
    /// Where its integers are drawn from, if that depends on the rest of the call.
    pub(super) span: Option<Hook<Span>>,
    /// An earlier attribute whose value it is mostly drawn with.
    pub(super) twin: Option<String>,
}

#[derive(Clone, Debug)]
pub(super) enum Takes {
    Choices(Vec<Value>),
    Integers(RangeInclusive<i64>),
    Reals(RangeInclusive<f64>),
    AxisOf(String),
    AxesOf(String),
    DTypes(Vec<Value>),
    Quantization,
    /// With as many integers as one of these counts.
    Lists(Vec<usize>, RangeInclusive<i64>),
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
    pub(super) fn new(takes: Takes) -> Self {
        Self { takes, defaults: Vec::new(), span: None, twin: None }
    }

    /// An axis of the input of this name, counted from its end if negative. Where the input's shape has two
    /// groups, as `"*outer n *inner"` has, it is the axis that follows the first.
    pub fn axis_of(input: &str) -> Self {
        Self::new(Takes::AxisOf(input.into()))
    }

    /// One or more different axes of the input of this name. If it is [`Attr::optional`], none given means all.
    pub fn axes_of(input: &str) -> Self {
        Self::new(Takes::AxesOf(input.into()))
    }

    /// One of these dtypes, for [`Input::dtype_from`](super::Input::dtype_from). If it is [`Attr::optional`], none
    /// given means the call's.
    pub fn dtype_among(dtypes: impl IntoIterator<Item = DType>) -> Self {
        Self::new(Takes::DTypes(dtypes.into_iter().map(|dtype| dtype.name().into()).collect()))
    }

    /// A scale and a zero point for a call of integers, written `{"scale": 0.5, "zero_point": 3}`. It is optional, and a
    /// call of floats has none.
    pub fn quantization() -> Self {
        Self::new(Takes::Quantization).optional()
    }

    /// A list that has as many integers as one of `counts`. A count that is repeated is drawn more often.
    pub fn list(counts: impl IntoIterator<Item = usize>, values: RangeFrom<i64>) -> Self {
        Self::new(Takes::Lists(counts.into_iter().collect(), values.start.max(-MOST)..=MOST))
    }

    /// Draws each integer from a range, mostly near zero. `span` gets the integer's place in the list, and a call
    /// that has its lengths and the attributes before this one. It does not limit which calls are valid.
    pub fn drawn(
        self,
        span: impl Fn(&Attributes, usize) -> RangeInclusive<i64> + Send + Sync + 'static,
    ) -> Self {
        Self { span: Some(Hook(std::sync::Arc::new(span))), ..self }
    }

    /// Is mostly [drawn](Attr::drawn) with the value of an earlier attribute, as the padding at an axis's two ends is.
    pub fn often_like(self, attr: &str) -> Self {
        Self { twin: Some(attr.into()), ..self }
    }

    /// The value in a call that gives none; of a list, its one value. Without a default, every call must give one.
    pub fn default(mut self, value: impl Literal) -> Self {
        let value = if self.form() == Form::Ints { vec![value.into()].into() } else { value.into() };
        self.defaults.insert(0, (None, value));
        self
    }

    /// May be left out. It is then null, or an empty list where it may be one; see [`Attributes::has`].
    pub fn optional(mut self) -> Self {
        let empty = Value::Array(Vec::new());
        self.defaults.insert(0, (None, if self.admits(&empty) { empty } else { Value::Null }));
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
            Takes::AxesOf(_) | Takes::Lists(..) => Form::Ints,
            Takes::DTypes(_) => Form::DType,
            Takes::Quantization => Form::Quant,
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
        let is_in = |range: &RangeInclusive<i64>, value: &Value| {
            value.as_i64().is_some_and(|number| range.contains(&number))
        };
        match &self.takes {
            _ if value.is_null() => self.default_for(None) == Some(value),
            _ if self.form() == Form::Real => value.is_number(),
            Takes::Choices(choices) | Takes::DTypes(choices) => choices.contains(value),
            Takes::Integers(range) => is_in(range, value),
            Takes::Quantization => {
                value["scale"].as_f64().is_some_and(|scale| scale > 0.0 && (scale as f32).is_normal())
                    && value["zero_point"].is_i64()
            }
            Takes::Lists(counts, range) => value.as_array().is_some_and(|list| {
                counts.contains(&list.len()) && list.iter().all(|each| is_in(range, each))
            }),
            Takes::AxesOf(_) => {
                value.as_array().is_some_and(|list| !list.is_empty() && list.iter().all(Value::is_i64))
            }
            Takes::Reals(_) | Takes::AxisOf(_) => value.is_i64(),
        }
    }

    /// Its values, for people to read.
    pub(super) fn describe(&self) -> String {
        match &self.takes {
            Takes::Choices(choices) if self.form() == Form::Real => {
                format!("a number, such as {}", listed(choices))
            }
            Takes::Choices(choices) | Takes::DTypes(choices) => {
                format!("one of {}", listed(distinct(choices)))
            }
            Takes::Lists(counts, range) => {
                let mut counts = distinct(counts);
                sorting::sort(&mut counts);
                let counts = counts.iter().map(ToString::to_string).collect::<Vec<_>>().join(" or ");
                format!("a list of {counts} integers from {} to {MOST}", range.start())
            }
            Takes::Quantization => "{scale, zero_point}, with a scale that is a positive normal f32".into(),
            Takes::AxesOf(input) => format!("a list of one or more axes of {input}"),
            Takes::Integers(range) => format!("an integer from {} to {}", range.start(), range.end()),
            Takes::Reals(range) => format!("a number, drawn from {} to {}", range.start(), range.end()),
            Takes::AxisOf(input) => format!("an axis of {input}"),
        }
    }
}

/// Choices may be repeated, to be drawn more often.
fn distinct<T: PartialEq>(choices: &[T]) -> Vec<&T> {
    choices
        .iter()
        .enumerate()
        .filter(|&(at, choice)| !choices[..at].contains(choice))
        .map(|each| each.1)
        .collect()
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

impl From<RangeFrom<i64>> for Attr {
    fn from(range: RangeFrom<i64>) -> Self {
        Self::from(range.start..=MOST)
    }
}

impl From<RangeInclusive<f64>> for Attr {
    fn from(range: RangeInclusive<f64>) -> Self {
        Self::new(Takes::Reals(range))
    }
}
