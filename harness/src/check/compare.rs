//! The judge: holds each element of each output against its exact bits or its interval.

use std::cell::OnceCell;

use opdiff_contract::DType;

use super::failure::Failure;
use super::window::{Element, Judgement, Window};
use crate::case::{Allowance, Tensor, unravel};
use crate::operator::{Answer, AnyCall, Arithmetic, Bound, Case};
use crate::scalar::{self, Bits, by_size};

pub struct Comparison<'a> {
    pub case: &'a Case,
    pub call: &'a dyn AnyCall,
    pub expected: &'a [Answer],
    pub actual: &'a [Tensor],
    /// What the expected bytes were flipped by before the run; none for a recorded answer.
    pub poison: Option<u8>,
    pub allow: &'a [Allowance],
    /// The reference's outputs for inputs whose subnormals are zero.
    on_flushed: OnceCell<Option<Vec<Tensor>>>,
    /// The values around the inputs that are not also in them.
    pub(super) only_outside: OnceCell<Vec<Bits>>,
}

/// An element of an output.
#[derive(Clone, Copy)]
pub struct Place {
    pub output: usize,
    pub flat: usize,
}

/// What became of the elements of a call that did not fail.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub passed: u64,
    /// Those without a bound that could have failed them.
    pub unchecked: u64,
    /// Those that are wrong in a known way.
    pub excused: u64,
    /// Whether most elements of some output are unchecked.
    pub has_blind_output: bool,
}

impl<'a> Comparison<'a> {
    pub fn new(
        case: &'a Case,
        call: &'a dyn AnyCall,
        expected: &'a [Answer],
        actual: &'a [Tensor],
        poison: Option<u8>,
        allow: &'a [Allowance],
    ) -> Self {
        Self {
            case,
            call,
            expected,
            actual,
            poison,
            allow,
            on_flushed: OnceCell::new(),
            only_outside: OnceCell::new(),
        }
    }

    /// Fails with the first wrong element that `is_known` does not excuse. That gets the element's terms, if
    /// the operator can name them.
    pub fn run(
        &self,
        mut is_known: impl FnMut(&Failure, Option<Vec<Bits>>) -> bool,
    ) -> Result<Tally, Box<Failure>> {
        let mut tally = Tally::default();
        for (output, answer) in self.expected.iter().enumerate().filter(|&(output, _)| self.is_given(output))
        {
            let len = answer.exact.spec.len();
            if answer.bounds.is_empty() && answer.exact.bytes() == self.actual[output].bytes() {
                tally.passed += len as u64;
                continue;
            }
            let (before, mut flat) = (tally, 0);
            loop {
                let plainly_right = self.plainly_right_from(Place { output, flat });
                let place = Place { output, flat: flat + plainly_right };
                (tally.passed, flat) = (tally.passed + plainly_right as u64, place.flat + 1);
                if place.flat == len {
                    break;
                }
                match self.judge(place) {
                    Judgement::Lawful => tally.passed += 1,
                    Judgement::Unchecked => tally.unchecked += 1,
                    Judgement::Wrong => {
                        let window = self.window(place);
                        let (mut failure, would_pass_with) = self.classify(place, &window);
                        let terms = (window.arithmetic != Arithmetic::Derived)
                            .then(|| window.terms.iter().map(|term| term.0).collect());
                        if !is_known(&failure, terms) {
                            failure.difference = Some(self.describe(place, &window, would_pass_with));
                            return Err(Box::new(failure));
                        }
                        tally.excused += 1;
                    }
                }
            }
            tally.has_blind_output |= tally.unchecked - before.unchecked > tally.passed - before.passed;
        }
        Ok(tally)
    }

    /// How many elements in a row are the nearest to their exact value, which lies in any interval. Most are.
    fn plainly_right_from(&self, Place { output, flat }: Place) -> usize {
        let (answer, actual) = (&self.expected[output], &self.actual[output]);
        by_size!(actual.dtype().size(), |SIZE| {
            let [right, own] =
                [&answer.exact, actual].map(|tensor| &tensor.bytes().as_chunks::<SIZE>().0[flat..]);
            let is_sharp = |flat| matches!(answer.bound(flat), Bound::Exact | Bound::Between(..));
            right
                .iter()
                .zip(own)
                .zip(flat..)
                .take_while(|&((right, own), flat)| right == own && is_sharp(flat))
                .count()
        })
    }

    pub(super) fn judge(&self, place: Place) -> Judgement {
        let Place { output, flat } = place;
        let (answer, dtype, actual) =
            (&self.expected[output], self.dtype(place), self.actual[output].get(flat));
        let judgement = match answer.bound(flat) {
            Bound::Exact if actual == answer.exact.get(flat) => return Judgement::Lawful,
            Bound::Exact => self.judge_window(&self.window(place), place, self.allow),
            bound => bound.contains(dtype, actual, false).into(),
        };
        // Poison that a wide bound happens to cover says nothing either way. Without a bound, any value but
        // poison is left alone.
        match judgement {
            Judgement::Lawful if self.unwritten(place) == dtype.size() => Judgement::Unchecked,
            Judgement::Unchecked if self.unwritten(place) == dtype.size() => Judgement::Wrong,
            other => other,
        }
    }

    /// A recorded answer may leave outputs out.
    fn is_given(&self, output: usize) -> bool {
        self.actual.get(output).is_some_and(|actual| actual.data.is_some())
    }

    pub(super) fn dtype(&self, place: Place) -> DType {
        self.actual[place.output].dtype()
    }

    /// How many of the element's bytes, from the highest down, still hold poison.
    pub(super) fn unwritten(&self, Place { output, flat }: Place) -> usize {
        let changed = (self.expected[output].exact.get(flat) ^ self.actual[output].get(flat)).to_le_bytes();
        let bytes = &changed[..self.actual[output].dtype().size()];
        bytes.iter().rev().take_while(|&&byte| Some(byte) == self.poison).count()
    }

    /// The element at `place`, from the outputs that `output` gives. A maximum and its index are one element.
    fn element<'b>(&self, place: Place, output: impl Fn(usize) -> &'b Tensor) -> Element {
        if self.call.arithmetic() != Arithmetic::Maximum {
            return Element { value: output(place.output).get(place.flat), index: None };
        }
        let index = self.is_given(1).then(|| scalar::integer(output(1).dtype(), output(1).get(place.flat)));
        Element { value: output(0).get(place.flat), index }
    }

    pub(super) fn window(&self, place: Place) -> Window {
        let (arithmetic, inputs) = (self.call.arithmetic(), &self.case.inputs);
        let formula = self.call.formula(&unravel(place.flat, &self.actual[place.output].spec.shape));
        Window {
            arithmetic,
            dtype: if arithmetic == Arithmetic::Derived { self.dtype(place) } else { inputs[0].dtype() },
            terms: formula
                .terms
                .iter()
                .map(|term| (inputs[term.input].get(term.flat), term.position))
                .collect(),
            divisor: formula.divisor,
            expected: self.element(place, |n| &self.expected[n].exact),
            actual: self
                .element(place, |n| if self.is_given(n) { &self.actual[n] } else { &self.expected[n].exact }),
        }
    }

    pub(super) fn judge_window(&self, window: &Window, place: Place, allow: &[Allowance]) -> Judgement {
        let on_flushed = || {
            let flush = |input: &Tensor| input.filled(|flat| scalar::flushed(input.dtype(), input.get(flat)));
            Case { inputs: self.case.inputs.iter().map(flush).collect(), ..self.case.clone() }
                .reference_outputs()
                .ok()
        };
        window.judge(allow, || match self.on_flushed.get_or_init(on_flushed) {
            Some(outputs) => self.element(place, |n| &outputs[n]),
            None => window.expected,
        })
    }
}
