//! The parts that kernels for the catalogue are made of: numbers that round as hardware does, and loops.

use std::any::Any;
use std::iter::Sum;
use std::ops::{Add, Div, Mul, Neg, Sub};

use opdiff_contract::ndarray::{ArrayD, ArrayView1, Axis, Zip};
use opdiff_contract::{DType, Error};

use crate::backend::{self, Region};
use crate::case::Tensor;
use crate::operator::{Attributes, DeclaredCall, Request};
use crate::scalar::{self, Bits, Float};

/// An `f32`, or in a call of `f64` an `f64`. One type for both lets a kernel be a plain function.
#[derive(Clone, Copy, Debug)]
pub struct Number {
    pub value: f64,
    is_double: bool,
}

macro_rules! operators {
    ($($op:ident $method:ident,)*) => {$(
        impl $op for Number {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.like($op::$method(self.value, other.value))
            }
        }

        impl $op<f64> for Number {
            type Output = Self;

            fn $method(self, other: f64) -> Self {
                $op::$method(self, self.like(other))
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div,);

impl Neg for Number {
    type Output = Self;

    fn neg(self) -> Self {
        self.like(-self.value)
    }
}

impl Sum for Number {
    /// From left to right.
    fn sum<I: Iterator<Item = Self>>(terms: I) -> Self {
        terms.reduce(Add::add).unwrap_or(Self { value: 0.0, is_double: true })
    }
}

impl Number {
    /// `value` in the same precision.
    pub fn like(self, value: f64) -> Self {
        Self { value: if self.is_double { value } else { f64::from(value as f32) }, ..self }
    }

    fn through(self, single: fn(f32) -> f32, double: fn(f64) -> f64) -> Self {
        self.like(if self.is_double { double(self.value) } else { single(self.value as f32).into() })
    }

    pub fn exp(self) -> Self {
        self.through(f32::exp, f64::exp)
    }

    pub fn exp2(self) -> Self {
        self.through(f32::exp2, f64::exp2)
    }

    pub fn ln(self) -> Self {
        self.through(f32::ln, f64::ln)
    }

    pub fn tanh(self) -> Self {
        self.through(f32::tanh, f64::tanh)
    }

    pub fn erf(self) -> Self {
        self.through(libm::erff, libm::erf)
    }

    pub fn sqrt(self) -> Self {
        self.through(f32::sqrt, f64::sqrt)
    }

    pub fn recip(self) -> Self {
        self.like(1.0) / self
    }

    /// As C's `fmax`, which passes over NaN.
    pub fn max(self, other: Self) -> Self {
        self.like(self.value.max(other.value))
    }

    /// `self * factor + term`, rounded once.
    pub fn fused(self, factor: Self, term: Self) -> Self {
        let single = || (self.value as f32).mul_add(factor.value as f32, term.value as f32).into();
        self.like(if self.is_double { self.value.mul_add(factor.value, term.value) } else { single() })
    }

    pub fn to(self, dtype: DType) -> Self {
        self.like(scalar::real(dtype, scalar::nearest(dtype, self.value)))
    }

    /// Cut off after this many fraction bits.
    pub fn cut(self, fraction_bits: u32) -> Self {
        self.like(cut(self.value, fraction_bits))
    }
}

pub fn cut(value: f64, fraction_bits: u32) -> f64 {
    if value.is_nan() {
        value
    } else {
        f64::from_bits(value.to_bits() >> (52 - fraction_bits) << (52 - fraction_bits))
    }
}

pub fn pairwise(terms: &[Number]) -> Number {
    match terms.len() {
        ..=2 => terms.iter().copied().sum(),
        len => pairwise(&terms[..len / 2]) + pairwise(&terms[len / 2..]),
    }
}

/// One sum for each lane of a vector, and then the sum of those.
pub fn in_lanes(terms: &[Number], lanes: usize) -> Number {
    (0..lanes.min(terms.len())).map(|lane| terms[lane..].iter().step_by(lanes).copied().sum()).sum()
}

/// From left to right, with each partial sum kept in `dtype`.
pub fn kept_in(terms: &[Number], dtype: DType) -> Number {
    terms
        .iter()
        .map(|term| term.to(dtype))
        .reduce(|sum, term| (sum + term).to(dtype))
        .unwrap_or_else(|| pairwise(&[]))
}

/// One call. A kernel reads `inputs`, and leaves its result in `output`.
pub struct Work<'a> {
    pub call: &'a Attributes,
    pub inputs: Vec<ArrayD<Number>>,
    pub output: ArrayD<Number>,
    /// The inputs as bits, for a kernel that only moves them.
    pub tensors: Vec<Tensor>,
    /// Its result, in place of `output`.
    pub moved: Option<Vec<Bits>>,
    /// The second output, if there is one.
    pub indices: Vec<usize>,
}

impl Work<'_> {
    /// Maps each lane of the first input, along the call's axis or else the last, to a lane of the output.
    pub fn lanes(&mut self, axis: Option<&str>, kernel: &dyn Fn(&[Number]) -> Vec<Number>) {
        let axis = Axis(axis.map_or(self.output.ndim() - 1, |name| self.call.axis(name)));
        if !self.output.is_empty() {
            Zip::from(self.output.lanes_mut(axis)).and(self.inputs[0].lanes(axis)).for_each(
                |mut output, lane| {
                    output.assign(&ArrayView1::from(&kernel(&lane.to_vec())));
                },
            );
        }
    }

    /// The elements of an input in row-major order; none if it is left out.
    pub fn input(&self, n: usize) -> Vec<Number> {
        self.inputs.get(n).and_then(|input| input.as_slice()).unwrap_or_default().to_vec()
    }

    /// As [`Work::input`], broadcast to `shape`.
    pub fn broadcast(&self, n: usize, shape: &[usize]) -> Vec<Number> {
        self.inputs[n].broadcast(shape).expect("the call is valid").iter().copied().collect()
    }

    /// A number in the working precision.
    pub fn number(&self, value: f64) -> Number {
        Number { value, is_double: self.call.dtype() == DType::F64 }.like(value)
    }

    /// Sets the output's elements, in row-major order.
    pub fn give(&mut self, values: Vec<Number>) {
        self.output.as_slice_mut().expect("the output is packed").copy_from_slice(&values);
    }

    /// Cuts the output off where it should be rounded.
    pub fn truncate(&mut self) {
        let fraction_bits = Float::of(self.call.dtype()).fraction_bits;
        self.output.mapv_inplace(|y| y.cut(fraction_bits));
    }
}

/// Carries out a valid call of an operator with one output, and perhaps its indices.
pub fn run(request: &Request, regions: &mut [Region], kernel: fn(&mut Work)) -> Result<(), Error> {
    let call: &dyn Any = request.valid()?;
    let call =
        call.downcast_ref::<DeclaredCall>().expect("these kernels are for the catalogue").attributes()?;
    let (spec, zero) = (&request.outputs[0], Number { value: 0.0, is_double: call.dtype() == DType::F64 });
    let tensors = backend::inputs(request, regions);
    let numbers = |input: &Tensor| {
        let values = input.elements().map(|bits| zero.like(scalar::real(input.dtype(), bits))).collect();
        ArrayD::from_shape_vec(&input.spec.shape[..], values).expect("a tensor has a value for each element")
    };
    let mut work = Work {
        call,
        inputs: tensors.iter().map(numbers).collect(),
        output: ArrayD::from_elem(&spec.shape[..], zero),
        tensors,
        moved: None,
        indices: Vec::new(),
    };
    kernel(&mut work);
    let bits = work
        .moved
        .unwrap_or_else(|| work.output.iter().map(|y| scalar::nearest(spec.dtype, y.value)).collect());
    Tensor::blank(spec.clone()).filled(|flat| bits[flat]).scatter(regions[request.inputs.len()].output());
    if let Some(spec) = request.outputs.get(1) {
        let indices = Tensor::blank(spec.clone()).filled(|flat| work.indices[flat] as Bits);
        indices.scatter(regions[request.inputs.len() + 1].output());
    }
    Ok(())
}
