//! Shows a wrong element, and where the others lie.

use super::compare::{Comparison, Place};
use super::failure::{Difference, Miss, Shown};
use super::window::{Element, Judgement, Window};
use crate::case::{Allowance, unravel};
use crate::operator::{Arithmetic, Bound};
use crate::scalar::{self, Bits};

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
            bound: miss(&answer.bound(flat), answer.centre(flat), window)
                .filter(|_| window.arithmetic == Arithmetic::Derived),
        }
    }
}

/// How the element misses its interval, if it has one.
fn miss(bound: &Bound, exact: f64, window: &Window) -> Option<Miss> {
    let (&(Bound::Between(low, high) | Bound::Vague(low, high)), dtype) = (bound, window.dtype) else {
        return None;
    };
    let actual = scalar::real(dtype, window.actual.value);
    let end = if actual > exact { high } else { low };
    // Whatever rounds to the end is inside, so the room reaches half a step past it.
    let step = match scalar::nearest(dtype, end.abs()) {
        bits if dtype.is_float() && end != 0.0 && (actual - end).signum() != end.signum() => {
            end.abs() - scalar::real(dtype, bits - 1)
        }
        bits if dtype.is_float() => scalar::real(dtype, bits + 1) - end.abs(),
        _ => 1.0,
    };
    let room = (end - exact + (step / 2.0).copysign(actual - exact)).abs();
    let [low, high] = [low, high].map(|end| scalar::show(dtype, scalar::nearest(dtype, end)));
    Some(Miss { low, high, times: Some((actual - exact).abs() / room).filter(|times| times.is_finite()) })
}
