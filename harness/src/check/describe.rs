//! Shows a wrong element, and where the others lie.

use super::compare::{Comparison, Place};
use super::failure::{Difference, Miss, Shown};
use super::window::{Element, Judgement, Window};
use crate::case::{Allowance, unravel};
use crate::operator::Bound;
use crate::scalar::{self, Bits, Float};

/// The most terms of a window, and the most rows and columns of a map, that a finding shows.
const MOST_TERMS: usize = 32;
const MAP: [usize; 2] = [8, 64];

impl Comparison<'_> {
    pub(super) fn describe(
        &self,
        place: Place,
        window: &Window,
        would_pass_with: Vec<Allowance>,
    ) -> Difference {
        let (Place { output, flat }, answer) = (place, &self.expected[place.output]);
        let spec = &answer.exact.spec;
        let differs = |flat| match answer.bound(flat) {
            Bound::Exact => answer.exact.get(flat) != self.actual[output].get(flat),
            _ => self.judge(Place { output, flat }) == Judgement::Wrong,
        };
        // The index of a maximum is shown with the maximum itself.
        let dtype = if window.expected.index.is_some() { window.dtype } else { spec.dtype };
        let shown = |dtype, bits: Bits, index| Shown {
            value: scalar::show(dtype, bits),
            bits: scalar::hex(dtype, bits),
            index,
        };
        let result = |answer: Element| shown(dtype, answer.value, answer.index.map(|index| index as i64));
        let width = spec.shape.iter().rev().copied().find(|&len| len > 1).unwrap_or(1);
        let around = |at: usize, len: usize, most: usize| {
            (at.saturating_sub(most / 2).min(len.saturating_sub(most))..len).take(most)
        };
        let row = |row: usize| {
            around(flat % width, width, MAP[1])
                .map(|column| if differs(row * width + column) { 'X' } else { '.' })
                .collect()
        };
        Difference {
            at: unravel(flat, &spec.shape),
            expected: result(window.expected),
            actual: result(window.actual),
            window: window
                .terms
                .iter()
                .take(MOST_TERMS)
                .map(|&(bits, position)| shown(window.dtype, bits, Some(position as i64)))
                .collect(),
            window_len: window.terms.len(),
            differing: (0..spec.len()).filter(|&flat| differs(flat)).count(),
            elements: spec.len(),
            map: around(flat / width, spec.len() / width, MAP[0]).map(row).collect(),
            would_pass_with,
            output,
            bound: miss(answer.bound(flat), window),
        }
    }
}

/// How the element misses its interval, if it has one.
fn miss(bound: &Bound, window: &Window) -> Option<Miss> {
    let (&(Bound::Between(low, high) | Bound::Vague(low, high)), dtype) = (bound, window.dtype) else {
        return None;
    };
    let [exact, actual] = [window.expected, window.actual].map(|element| scalar::real(dtype, element.value));
    // Rounding to the output's dtype may always cost half a step.
    let step = match window.expected.value {
        bits if dtype.is_float() => scalar::real(dtype, Float::of(dtype).magnitude(bits) + 1) - exact.abs(),
        _ => 1.0,
    };
    let room = (if actual > exact { high - exact } else { exact - low }).max(step / 2.0);
    let [low, high] = [low, high].map(|end| scalar::show(dtype, scalar::nearest(dtype, end)));
    Some(Miss { low, high, times: Some((actual - exact).abs() / room).filter(|times| times.is_finite()) })
}
