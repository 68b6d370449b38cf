//! What a reference and a kernel are told about a call, and what a reference gives back.

use std::collections::BTreeMap;
use std::ops::Deref;

use opdiff_contract::ndarray::{Array, ArrayD, Dimension};
use opdiff_contract::{DType, Element, Spec};
use serde_json::Value;

use super::shape::{Lengths, member};
use crate::case::{Attrs, Tensor};
use crate::operator::{Answer, Real};
use crate::text::listed;

/// A call's dtype, attributes and named lengths.
///
/// # Panics
/// Each method does if the signature has nothing of that name and kind.
#[derive(Clone, Debug)]
pub struct Attributes {
    pub(super) dtype: DType,
    pub(super) values: Attrs,
    pub(super) lengths: Lengths,
    /// The most axes that each group has in any input.
    pub(super) ranks: BTreeMap<String, usize>,
    /// Counted from the front.
    pub(super) axes: BTreeMap<String, usize>,
    /// For each attribute that is a list of axes: counted from the front, and in order.
    pub(super) axis_lists: BTreeMap<String, Vec<usize>>,
    /// Of each input; `None` for one that is left out.
    pub(super) shapes: BTreeMap<String, Option<Vec<usize>>>,
}

pub(super) fn as_dtype(name: &Value) -> Option<DType> {
    DType::ALL.iter().copied().find(|dtype| name == dtype.name())
}

#[track_caller]
fn found<'a, T>(value: Option<T>, what: &str, name: &str, names: impl Iterator<Item = &'a String>) -> T {
    let Some(value) = value else {
        panic!("there is no {what} {name:?}; the signature has [{}]", listed(names))
    };
    value
}

impl Attributes {
    #[track_caller]
    fn get<'a, T>(&'a self, what: &str, name: &str, read: fn(&'a Value) -> Option<T>) -> T {
        found(self.values.get(name).and_then(read), what, name, self.values.keys())
    }

    /// The dtype of every input and output that has none of its own.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// An attribute that is a number.
    #[track_caller]
    pub fn float(&self, name: &str) -> f64 {
        self.get("numeric attribute", name, Value::as_f64)
    }

    /// An attribute that is an integer.
    #[track_caller]
    pub fn int(&self, name: &str) -> i64 {
        self.get("integer attribute", name, Value::as_i64)
    }

    /// An attribute that is true or false.
    #[track_caller]
    pub fn flag(&self, name: &str) -> bool {
        self.get("true-or-false attribute", name, Value::as_bool)
    }

    /// An attribute that is one of some words.
    #[track_caller]
    pub fn word(&self, name: &str) -> &str {
        self.get("word attribute", name, Value::as_str)
    }

    /// An attribute that is an axis, counted from the front.
    #[track_caller]
    pub fn axis(&self, name: &str) -> usize {
        *found(self.axes.get(name), "axis attribute", name, self.axes.keys())
    }

    /// An attribute that is a list of axes: counted from the front, and in order.
    #[track_caller]
    pub fn axes(&self, name: &str) -> &[usize] {
        found::<&Vec<_>>(self.axis_lists.get(name), "list of axes", name, self.axis_lists.keys())
    }

    /// An attribute that is a list, as the call gave it.
    #[track_caller]
    pub fn ints(&self, name: &str) -> Vec<i64> {
        self.get("list attribute", name, Value::as_array).iter().filter_map(Value::as_i64).collect()
    }

    /// An attribute that is a dtype; the call's if it is left out.
    #[track_caller]
    pub fn dtype_of(&self, name: &str) -> DType {
        if self.has(name) { self.get("dtype attribute", name, as_dtype) } else { self.dtype }
    }

    /// The scale and the zero point of a [quantization](super::Attr::quantization), if the call gives it.
    #[track_caller]
    pub fn quantization(&self, name: &str) -> Option<(f64, i64)> {
        let read =
            |value: &Value| Some((f64::from(value["scale"].as_f64()? as f32), value["zero_point"].as_i64()?));
        self.has(name).then(|| self.get("quantization", name, read))
    }

    /// Whether the call gives this optional input or attribute. An empty list counts as not given.
    #[track_caller]
    pub fn has(&self, name: &str) -> bool {
        let of_attr =
            |value: &Value| !value.is_null() && value.as_array().is_none_or(|list| !list.is_empty());
        let has = self.values.get(name).map(of_attr).or(self.shapes.get(name).map(Option::is_some));
        found(has, "input or attribute", name, self.shapes.keys().chain(self.values.keys()))
    }

    /// The shape of an input.
    #[track_caller]
    pub fn shape(&self, input: &str) -> &[usize] {
        found(self.shapes.get(input).and_then(Option::as_deref), "input", input, self.shapes.keys())
    }

    /// A length that the inputs' shapes name.
    #[track_caller]
    pub fn length(&self, name: &str) -> usize {
        *found(self.lengths.get(name), "length", name, self.lengths.keys().filter(|name| !name.contains('[')))
            as usize
    }

    /// The lengths of a group of axes, such as `"batch"` or `"..."`, after broadcasting.
    #[track_caller]
    pub fn lengths(&self, group: &str) -> Vec<usize> {
        let rank = *found(self.ranks.get(group), "group of axes", group, self.ranks.keys());
        (0..rank).rev().map(|at| self.lengths[&member(group, at)] as usize).collect()
    }
}

/// What a reference computes from: the inputs, and all that [`Attributes`] has.
#[derive(Debug)]
pub struct Arguments<'a> {
    pub(super) attributes: &'a Attributes,
    pub(super) inputs: Vec<(&'a String, ArrayD<Real>)>,
}

impl Arguments<'_> {
    /// The input of this name. Integers and truth values are exact [`Real`]s too.
    ///
    /// # Panics
    /// If the signature has no such input.
    #[track_caller]
    pub fn input(&self, name: &str) -> &ArrayD<Real> {
        let input = self.inputs.iter().find(|input| input.0 == name);
        &found(input, "input", name, self.inputs.iter().map(|input| input.0)).1
    }

    /// An input that holds positions, ready to index with.
    #[track_caller]
    pub fn indices(&self, name: &str) -> ArrayD<usize> {
        self.input(name).mapv(|position| position.value() as usize)
    }
}

impl Deref for Arguments<'_> {
    type Target = Attributes;

    fn deref(&self) -> &Attributes {
        self.attributes
    }
}

/// One output of a reference. An array of [`Real`]s is one in the call's dtype, and an array of any
/// [`Element`] is one that a kernel must match bit for bit.
#[derive(Debug)]
pub struct Output(Values);

#[derive(Debug)]
enum Values {
    Reals(ArrayD<Real>, Option<DType>),
    Bits(Tensor),
}

impl Output {
    /// An output in another dtype than the call's: a float, an integer or `bool`.
    pub fn new<D: Dimension>(values: Array<Real, D>, dtype: DType) -> Self {
        Self(Values::Reals(values.into_dyn(), Some(dtype)))
    }

    pub(super) fn spec(&self, dtype: DType) -> Spec {
        match &self.0 {
            Values::Reals(values, own) => Spec::new(own.unwrap_or(dtype), values.shape()),
            Values::Bits(tensor) => tensor.spec.clone(),
        }
    }

    /// Whether its dtype can hold what it was given.
    pub(super) fn is_possible(&self, dtype: DType) -> bool {
        matches!(self.0, Values::Bits(_)) || super::is_real(self.spec(dtype).dtype)
    }

    pub(super) fn answer(self, dtype: DType, input_size: f64) -> Answer {
        let spec = self.spec(dtype);
        match self.0 {
            Values::Reals(values, _) => {
                let typical = Some(Real::typical_size(values.iter())).filter(|&size| size > 0.0);
                let values = values.as_standard_layout();
                Real::answer(spec, values.as_slice().unwrap_or_default(), typical.unwrap_or(input_size))
            }
            Values::Bits(tensor) => tensor.into(),
        }
    }
}

impl<D: Dimension> From<Array<Real, D>> for Output {
    fn from(values: Array<Real, D>) -> Self {
        Self(Values::Reals(values.into_dyn(), None))
    }
}

impl<T: Element, D: Dimension> From<Array<T, D>> for Output {
    fn from(values: Array<T, D>) -> Self {
        let bytes = values.iter().flat_map(bytemuck::bytes_of).copied().collect();
        Self(Values::Bits(Tensor::new(Spec::new(T::DTYPE, values.shape()), bytes)))
    }
}

/// What a reference may return: one [`Output`], a tuple of up to four, or a vector of any number.
#[derive(Debug)]
pub struct Outputs(pub(super) Vec<Output>);

impl<T: Into<Output>> From<T> for Outputs {
    fn from(only: T) -> Self {
        Self(vec![only.into()])
    }
}

impl<T: Into<Output>> From<Vec<T>> for Outputs {
    fn from(outputs: Vec<T>) -> Self {
        Self(outputs.into_iter().map(Into::into).collect())
    }
}

macro_rules! tuples {
    ($(($($type:ident $at:tt),*))*) => {$(
        impl<$($type: Into<Output>),*> From<($($type),*)> for Outputs {
            fn from(outputs: ($($type),*)) -> Self {
                Self(vec![$(outputs.$at.into()),*])
            }
        }
    )*};
}
tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));
