//! Holds a call's outputs against the reference's, element by element.

use std::cell::OnceCell;

use anyhow::Result;

use super::allow::{Answer, Evidence, Judgement};
use super::failure::{Difference, Failure, Kind, Shown, Symptom};
use super::{Allowance, reference_outputs};
use crate::backend::memory::surrounding;
use crate::case::{Case, Tensor, unravel};
use crate::operators::{AnyCall, Arithmetic};
use crate::scalar::{self, Bits, Class, Float};

/// The most terms of a window, and the most rows and columns of a map, that a finding shows.
const MOST_TERMS: usize = 32;
const MAP: [usize; 2] = [8, 64];

pub struct Comparison<'a> {
    pub case: &'a Case,
    pub call: &'a dyn AnyCall,
    pub expected: &'a [Tensor],
    pub actual: &'a [Tensor],
    /// What the expected bytes were flipped by before the run; none for a recorded answer.
    poison: Option<u8>,
    /// The reference's outputs for inputs whose subnormals are zero, once they are needed.
    on_flushed: OnceCell<Option<Vec<Tensor>>>,
}

fn answer(outputs: &[Tensor], flat: usize) -> Answer {
    Answer {
        value: outputs[0].get(flat),
        index: outputs.get(1).map(|indices| scalar::integer(indices.dtype(), indices.get(flat))),
    }
}

impl<'a> Comparison<'a> {
    pub fn new(
        case: &'a Case,
        call: &'a dyn AnyCall,
        expected: &'a [Tensor],
        actual: &'a [Tensor],
        poison: Option<u8>,
    ) -> Self {
        Self { case, call, expected, actual, poison, on_flushed: OnceCell::new() }
    }

    /// The number of unchecked elements, or the first wrong element that `is_known` does not excuse.
    pub fn run(
        &self,
        allow: &[Allowance],
        mut is_known: impl FnMut(&Failure, &Evidence) -> bool,
    ) -> Result<u64, Box<Failure>> {
        let mut unchecked = 0;
        for flat in (0..self.expected[0].spec.len()).filter(|&flat| self.differs(flat)) {
            let evidence = self.evidence(flat);
            let judgement = self.judge(&evidence, flat, allow);
            let is_poison = self.unwritten(flat).is_some_and(|(_, left)| left == evidence.dtype.size());
            // Poison that a wide bound happens to cover says nothing either way. Without a bound, any value
            // but poison is left alone.
            let judgement = match judgement {
                Judgement::Lawful if is_poison => Judgement::Unchecked,
                Judgement::Unchecked if is_poison => Judgement::Wrong,
                other => other,
            };
            unchecked += u64::from(judgement == Judgement::Unchecked);
            if judgement == Judgement::Wrong {
                let (mut failure, would_pass_with) = self.classify(&evidence, flat, allow);
                if !is_known(&failure, &evidence) {
                    failure.difference = Some(self.describe(&evidence, flat, would_pass_with));
                    return Err(Box::new(failure));
                }
            }
        }
        Ok(unchecked)
    }

    fn differs(&self, flat: usize) -> bool {
        answer(self.expected, flat) != answer(self.actual, flat)
    }

    fn evidence(&self, flat: usize) -> Evidence {
        let formula = self.call.formula(&unravel(flat, &self.expected[0].spec.shape));
        Evidence {
            arithmetic: self.call.arithmetic(),
            dtype: self.case.inputs[0].dtype(),
            terms: formula
                .terms
                .iter()
                .map(|term| (self.case.inputs[term.input].get(term.flat), term.position))
                .collect(),
            divisor: formula.divisor,
            expected: answer(self.expected, flat),
            actual: answer(self.actual, flat),
        }
    }

    fn judge(&self, evidence: &Evidence, flat: usize, allow: &[Allowance]) -> Judgement {
        let on_flushed = || {
            let flush = |input: &Tensor| input.filled(|flat| scalar::flushed(input.dtype(), input.get(flat)));
            reference_outputs(&Case {
                inputs: self.case.inputs.iter().map(flush).collect(),
                ..self.case.clone()
            })
            .ok()
        };
        evidence.judge(allow, || {
            answer(self.on_flushed.get_or_init(on_flushed).as_deref().unwrap_or(self.expected), flat)
        })
    }

    /// An output whose element still holds poison in all its bytes or in their upper half, and in how many.
    fn unwritten(&self, flat: usize) -> Option<(usize, usize)> {
        self.expected.iter().zip(self.actual).enumerate().find_map(|(output, (expected, actual))| {
            let (size, changed) =
                (expected.dtype().size(), (expected.get(flat) ^ actual.get(flat)).to_le_bytes());
            let left = changed[..size].iter().rev().take_while(|&&byte| Some(byte) == self.poison).count();
            (left == size || left >= 4).then_some((output, left))
        })
    }

    fn classify(&self, evidence: &Evidence, flat: usize, allow: &[Allowance]) -> (Failure, Vec<Allowance>) {
        if let Some((output, left)) = self.unwritten(flat) {
            let size = self.expected[output].dtype().size();
            let how = if left == size {
                "was never written".into()
            } else {
                format!("had only {} of its {size} bytes written", size - left)
            };
            return (
                Failure::new(Kind::Unwritten, format!("an element of output {output} {how}")),
                Vec::new(),
            );
        }
        let passes =
            |more: &[Allowance]| self.judge(evidence, flat, &[allow, more].concat()) != Judgement::Wrong;
        let singles = Allowance::ALL.iter().map(|&one| vec![one]);
        let pairs = Allowance::ALL.iter().flat_map(|&one| {
            [Allowance::NanPayload, Allowance::FlushSubnormals].map(|other| vec![one, other])
        });
        // A narrow accumulator overflows so easily that having no bound under it means little.
        let is_telling = |more: &Vec<_>| {
            !more.contains(&Allowance::NarrowAccumulator)
                || self.judge(evidence, flat, more) == Judgement::Lawful
        };
        let would_pass_with =
            singles.chain(pairs).find(|more| passes(more) && is_telling(more)).unwrap_or_default();

        let Evidence { dtype, expected, actual, .. } = *evidence;
        let is_nan = |answer: Answer| {
            evidence.arithmetic != Arithmetic::Comparison && Class::Nan.is_in(dtype, answer.value)
        };
        let is_surrounding = || {
            let is_around = dtype.part().is_float()
                && self.case.inputs.iter().any(|input| surrounding(input) == actual.value);
            is_around
                && matches!(evidence.arithmetic, Arithmetic::Maximum | Arithmetic::Move)
                && self.case.inputs[0].elements().all(|bits| bits != actual.value)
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
                    if evidence.took_last_tie() { "the last" } else { "a later one" }
                ),
            ),
            Some(Allowance::Rounding)
                if self.judge(evidence, flat, &would_pass_with) == Judgement::Unchecked =>
            {
                (Symptom::Rounding, "differs where some order of evaluation overflows or underflows".into())
            }
            Some(Allowance::Rounding) => {
                (Symptom::Rounding, format!("{}; within the rounding bound", evidence.distance()))
            }
            Some(Allowance::FlushSubnormals) => (Symptom::Subnormal, "read a subnormal as zero".into()),
            Some(_) => (
                Symptom::NarrowAccumulator,
                format!("{}; within the bound for partial results kept in {dtype}", evidence.distance()),
            ),
            None if is_nan(expected) && !is_nan(actual) => (Symptom::NanLost, "lost a NaN".into()),
            None if is_surrounding() => {
                (Symptom::StrayRead, "gave the value that surrounds the input, so it read outside it".into())
            }
            None if expected.value != actual.value => (Symptom::Other, "gave a wrong value".into()),
            None if evidence.terms.iter().any(|term| Some(term.1 as i128) == actual.index) => {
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

    fn describe(&self, evidence: &Evidence, flat: usize, would_pass_with: Vec<Allowance>) -> Difference {
        let spec = &self.expected[0].spec;
        let shown = |dtype, bits: Bits, index| Shown {
            value: scalar::show(dtype, bits),
            bits: scalar::hex(dtype, bits),
            index,
        };
        let result = |answer: Answer| shown(spec.dtype, answer.value, answer.index.map(|index| index as i64));
        let width = spec.shape.iter().rev().copied().find(|&len| len > 1).unwrap_or(1);
        let around = |at: usize, len: usize, most: usize| {
            (at.saturating_sub(most / 2).min(len.saturating_sub(most))..len).take(most)
        };
        let row = |row: usize| {
            around(flat % width, width, MAP[1])
                .map(|column| if self.differs(row * width + column) { 'X' } else { '.' })
                .collect()
        };
        Difference {
            at: unravel(flat, &spec.shape),
            expected: result(evidence.expected),
            actual: result(evidence.actual),
            window: evidence
                .terms
                .iter()
                .take(MOST_TERMS)
                .map(|&(bits, position)| shown(evidence.dtype, bits, Some(position as i64)))
                .collect(),
            window_len: evidence.terms.len(),
            differing: (0..spec.len()).filter(|&flat| self.differs(flat)).count(),
            elements: spec.len(),
            map: around(flat / width, spec.len() / width, MAP[0]).map(row).collect(),
            would_pass_with,
        }
    }
}

impl Evidence {
    fn took_last_tie(&self) -> bool {
        let best = scalar::real(self.dtype, self.expected.value);
        let last = self.terms.iter().rfind(|term| scalar::real(self.dtype, term.0) == best);
        last.is_some_and(|&(bits, position)| {
            self.actual.index.map_or(bits == self.actual.value, |index| index == position as i128)
        })
    }

    fn distance(&self) -> String {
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
