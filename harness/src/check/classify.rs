//! Says what is wrong with an element.

use super::compare::{Comparison, Place};
use super::failure::{Failure, Symptom};
use super::window::{Element, Judgement, Window};
use crate::backend::memory::surrounding;
use crate::case::{Allowance, Kind};
use crate::operator::{Arithmetic, Bound};
use crate::scalar::{self, Bits, Class};

/// The allowances that can let an element pass which should have the reference's bits, the mildest first.
const OF_EXACT_ELEMENTS: [Allowance; 5] = [
    Allowance::NanPayload,
    Allowance::Ties,
    Allowance::Rounding,
    Allowance::FlushSubnormals,
    Allowance::NarrowAccumulator,
];

impl Comparison<'_> {
    /// The failure that a wrong element amounts to, with the allowances that would let this one element pass.
    pub(super) fn classify(&self, place: Place, window: &Window) -> (Failure, Vec<Allowance>) {
        let (size, left) = (self.dtype(place).size(), self.unwritten(place));
        let (failure, would_pass_with) = match self.expected[place.output].bound(place.flat) {
            _ if left == size || left >= 4 => {
                let how = if left == size {
                    "was never written".into()
                } else {
                    format!("had only {} of its {size} bytes written", size - left)
                };
                (
                    Failure::new(Kind::Unwritten, format!("an element of output {} {how}", place.output)),
                    Vec::new(),
                )
            }
            Bound::Exact => self.classify_bits(place, window),
            bound => (outside(&bound, window), Vec::new()),
        };
        // A maximum and its index are one result; the outputs of any other operator fail one by one.
        let output =
            (window.arithmetic == Arithmetic::Derived && self.expected.len() > 1).then_some(place.output);
        let message = match output {
            Some(output) if failure.kind != Kind::Unwritten => {
                format!("{} in output {output}", failure.message)
            }
            _ => failure.message,
        };
        (Failure { output, message, ..failure }, would_pass_with)
    }

    fn only_outside(&self) -> &[Bits] {
        self.only_outside.get_or_init(|| {
            let is_inside = |value: &Bits| {
                self.case.main_inputs().any(|input| input.elements().any(|bits| bits == *value))
            };
            self.case.main_inputs().map(surrounding).filter(|value| !is_inside(value)).collect()
        })
    }

    fn classify_bits(&self, place: Place, window: &Window) -> (Failure, Vec<Allowance>) {
        let passes = |more: &[Allowance]| {
            self.judge_window(window, place, &[self.allow, more].concat()) != Judgement::Wrong
        };
        let singles = OF_EXACT_ELEMENTS.iter().map(|&one| vec![one]);
        let pairs = OF_EXACT_ELEMENTS.iter().flat_map(|&one| {
            [Allowance::NanPayload, Allowance::FlushSubnormals].map(|other| vec![one, other])
        });
        // A narrow accumulator overflows so easily that having no bound under it means little.
        let is_telling = |more: &Vec<_>| {
            !more.contains(&Allowance::NarrowAccumulator)
                || self.judge_window(window, place, more) == Judgement::Lawful
        };
        let would_pass_with =
            singles.chain(pairs).find(|more| passes(more) && is_telling(more)).unwrap_or_default();

        let Window { dtype, expected, actual, .. } = *window;
        let is_nan = |answer: Element| {
            window.arithmetic != Arithmetic::Comparison && Class::Nan.is_in(dtype, answer.value)
        };
        let is_surrounding = || {
            let is_moved =
                matches!(window.arithmetic, Arithmetic::Maximum | Arithmetic::Move | Arithmetic::Derived);
            is_moved && dtype.part().is_float() && self.only_outside().contains(&actual.value)
        };
        let (symptom, message) = match would_pass_with.first() {
            Some(Allowance::NanPayload) => (Symptom::NanPayload, "gave a NaN with other bits".into()),
            Some(Allowance::Ties) if is_nan(expected) => {
                (Symptom::Tie, "took an earlier NaN than the last".into())
            }
            Some(Allowance::Ties) => (
                Symptom::Tie,
                format!(
                    "took {} of equal maxima",
                    if window.took_last_tie() { "the last" } else { "a later one" }
                ),
            ),
            Some(Allowance::Rounding)
                if self.judge_window(window, place, &would_pass_with) == Judgement::Unchecked =>
            {
                (Symptom::Rounding, "differs where some order of evaluation overflows or underflows".into())
            }
            Some(Allowance::Rounding) => {
                (Symptom::Rounding, format!("{}; within the rounding bound", window.distance()))
            }
            Some(Allowance::FlushSubnormals) => (Symptom::Subnormal, "read a subnormal as zero".into()),
            Some(_) => (
                Symptom::NarrowAccumulator,
                format!("{}; within the bound for partial results kept in {dtype}", window.distance()),
            ),
            None if is_nan(expected) && !is_nan(actual) => (Symptom::NanLost, "lost a NaN".into()),
            None if is_surrounding() => {
                (Symptom::StrayRead, "gave the value that surrounds the input, so it read outside it".into())
            }
            None if expected.value != actual.value => (Symptom::Other, "gave a wrong value".into()),
            None if window.terms.iter().any(|term| Some(term.1 as i128) == actual.index) => {
                (Symptom::Other, "the index does not point at the maximum".into())
            }
            None => (Symptom::Other, "the index points outside the window".into()),
        };
        // A tie is one fault, whether or not the tied values have the same bits.
        let is_index = expected.value == actual.value || symptom == Symptom::Tie && actual.index.is_some();
        (
            Failure {
                symptom: Some(symptom),
                ..Failure::new(if is_index { Kind::Index } else { Kind::Value }, message)
            },
            would_pass_with,
        )
    }
}

/// An element outside its interval. All such failures of an output are one finding, so that an allowance is
/// suggested only if it explains them all.
fn outside(bound: &Bound, window: &Window) -> Failure {
    let (symptom, message) = match (bound, Class::of(window.dtype, window.actual.value)) {
        (Bound::Nan, _) => (Symptom::NanLost, "lost a NaN"),
        (_, Class::Nan) => (Symptom::Other, "gave NaN for a number"),
        (_, Class::Infinity) if scalar::real(window.dtype, window.expected.value).is_finite() => {
            (Symptom::Other, "gave an infinity for a finite number")
        }
        _ => (Symptom::Other, "gave a value outside its bound"),
    };
    Failure { symptom: Some(symptom), ..Failure::new(Kind::Value, message) }
}
