//! Judges an element that should have the reference's bits and has not, by the terms that go into it.

use opdiff_contract::DType;

use crate::case::Allowance;
use crate::operator::Arithmetic;
use crate::operator::typed::bounds::{self, Accumulator};
use crate::scalar::{self, Bits, Class, Float};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Judgement {
    Wrong,
    /// No bound holds for this element.
    Unchecked,
    Lawful,
}

impl From<Option<bool>> for Judgement {
    /// From whether a value is inside its bound, if it has one.
    fn from(is_inside: Option<bool>) -> Self {
        is_inside.map_or(Self::Unchecked, |is_inside| if is_inside { Self::Lawful } else { Self::Wrong })
    }
}

/// An output element, with its index if the operator has one.
#[derive(Clone, Copy, PartialEq)]
pub struct Element {
    pub value: Bits,
    pub index: Option<i128>,
}

/// All that is known of one output element.
#[derive(Clone)]
pub struct Window {
    pub arithmetic: Arithmetic,
    /// Of the terms, or where there are none of the element itself.
    pub dtype: DType,
    /// The value and position of each term.
    pub terms: Vec<(Bits, usize)>,
    pub divisor: f64,
    pub expected: Element,
    pub actual: Element,
}

impl Window {
    /// `on_flushed` gives the reference's answer for inputs whose subnormals are zero.
    pub fn judge(&self, allow: &[Allowance], on_flushed: impl FnOnce() -> Element) -> Judgement {
        let plain = self.judge_as_is(allow);
        let has_subnormals = self.terms.iter().any(|term| Class::Subnormal.is_in(self.dtype, term.0));
        if plain == Judgement::Lawful || !allow.contains(&Allowance::FlushSubnormals) || !has_subnormals {
            return plain;
        }
        let terms = self
            .terms
            .iter()
            .map(|&(bits, position)| (scalar::flushed(self.dtype, bits), position))
            .collect();
        // A maximum may be compared as zero and still be copied whole.
        let value = if self.arithmetic == Arithmetic::Maximum && self.is_own_term() {
            scalar::flushed(self.dtype, self.actual.value)
        } else {
            self.actual.value
        };
        plain.max(
            Self { terms, expected: on_flushed(), actual: Element { value, ..self.actual }, ..*self }
                .judge_as_is(allow),
        )
    }

    /// Whether the answer is the bits of one of the terms, and of the one it points at.
    fn is_own_term(&self) -> bool {
        self.pointed_at().any(|bits| bits == self.actual.value)
    }

    fn pointed_at(&self) -> impl Iterator<Item = Bits> {
        self.terms
            .iter()
            .filter(|term| self.actual.index.is_none_or(|index| index == term.1 as i128))
            .map(|term| term.0)
    }

    fn judge_as_is(&self, allow: &[Allowance]) -> Judgement {
        let (dtype, has) = (self.dtype, |allowance| allow.contains(&allowance));
        let plain_nan = |bits| scalar::replace(dtype, bits, Class::Nan, |_| scalar::nearest(dtype, f64::NAN));
        let stands_for = |right: Bits| {
            let forms = [Some(right), has(Allowance::FlushSubnormals).then(|| scalar::flushed(dtype, right))];
            let same = |form| {
                form == self.actual.value
                    || has(Allowance::NanPayload) && plain_nan(form) == plain_nan(self.actual.value)
            };
            forms.into_iter().flatten().any(same)
        };
        let verdict = |is_lawful| Judgement::from(Some(is_lawful));
        let rounds = has(Allowance::Rounding) || has(Allowance::NarrowAccumulator);
        match self.arithmetic {
            Arithmetic::Comparison => verdict(self.actual == self.expected),
            _ if self.actual.index == self.expected.index && stands_for(self.expected.value) => {
                Judgement::Lawful
            }
            Arithmetic::Maximum | Arithmetic::Mean if dtype.is_integer() => verdict(
                rounds
                    && scalar::integer(dtype, self.actual.value)
                        .abs_diff(scalar::integer(dtype, self.expected.value))
                        == 1,
            ),
            Arithmetic::Maximum => {
                let best = scalar::real(dtype, self.expected.value);
                let ties = |bits: &Bits| {
                    Some(scalar::real(dtype, *bits))
                        .is_some_and(|value| value == best || value.is_nan() && best.is_nan())
                };
                verdict(has(Allowance::Ties) && self.pointed_at().filter(ties).any(stands_for))
            }
            Arithmetic::Move | Arithmetic::Derived => Judgement::Wrong,
            // One factor is not multiplied at all, or else by the 1 that the product starts from.
            Arithmetic::Product if rounds && dtype.part().is_float() && self.terms.len() == 1 => {
                let values = |bits| scalar::parts(dtype, bits).map(|part| scalar::real(dtype.part(), part));
                let is = |right: Vec<f64>| {
                    right
                        .into_iter()
                        .zip(values(self.actual.value))
                        .all(|(a, b)| a == b || a.is_nan() && b.is_nan())
                };
                let factor: Vec<_> = values(self.expected.value).collect();
                let times_one = if let [re, im] = factor[..] {
                    vec![re - 0.0 * im, im + 0.0 * re]
                } else {
                    factor.clone()
                };
                verdict(is(factor) || is(times_one))
            }
            Arithmetic::Mean | Arithmetic::RootMeanSquare | Arithmetic::Product
                if rounds && dtype.part().is_float() =>
            {
                self.is_within_bound(has(Allowance::NarrowAccumulator), has(Allowance::FlushSubnormals))
                    .into()
            }
            Arithmetic::Mean | Arithmetic::RootMeanSquare | Arithmetic::Product => Judgement::Wrong,
        }
    }

    fn is_within_bound(&self, is_narrow: bool, flushes: bool) -> Option<bool> {
        let (dtype, part) = (self.dtype, self.dtype.part());
        let accumulator =
            Accumulator::new(if is_narrow || part == DType::F64 { part } else { DType::F32 }, flushes);
        let parts: Vec<_> = self
            .terms
            .iter()
            .flat_map(|term| scalar::parts(dtype, term.0))
            .map(|bits| scalar::real(part, bits))
            .collect();
        let bound = match self.arithmetic {
            Arithmetic::Product if dtype != part => bounds::complex_product(parts.as_chunks().0, accumulator),
            Arithmetic::Product => bounds::product(&parts, accumulator),
            other => bounds::mean(&parts, self.divisor, other == Arithmetic::RootMeanSquare, accumulator),
        };
        bound.contains(dtype, self.actual.value, flushes)
    }

    pub fn took_last_tie(&self) -> bool {
        let best = scalar::real(self.dtype, self.expected.value);
        let last = self.terms.iter().rfind(|term| scalar::real(self.dtype, term.0) == best);
        last.is_some_and(|&(bits, position)| {
            self.actual.index.map_or(bits == self.actual.value, |index| index == position as i128)
        })
    }

    pub fn distance(&self) -> String {
        let (dtype, part) = (self.dtype, self.dtype.part());
        if !part.is_float() {
            return "one step off".into();
        }
        let pairs = scalar::parts(dtype, self.expected.value).zip(scalar::parts(dtype, self.actual.value));
        match pairs.map(|(expected, actual)| Float::of(part).ulps(expected, actual)).max().unwrap_or(0) {
            0 => "a zero of the other sign".into(),
            ulps => format!("{ulps} ulp off"),
        }
    }
}
