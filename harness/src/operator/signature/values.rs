//! Draws the values of attributes.

use std::ops::RangeInclusive;

use opdiff_contract::DType;
use serde_json::Value;

use super::attr::Takes;
use super::facts::count_fact;
use crate::operator::Draw;

pub fn draw_value(draw: &mut Draw, name: &str, takes: &Takes, dtype: DType) -> Value {
    if let (Takes::Choices(_) | Takes::Reals(_), Some(pinned)) = (takes, draw.pinned(name)) {
        return pinned.clone();
    }
    match takes {
        Takes::Choices(choices) | Takes::DTypes(choices) => draw.choose(name, choices),
        Takes::Lists(_, range) => {
            draw_in_span(draw, name, takes, &|_| (*range.start()).max(-8)..=(*range.start()).max(0) + 8)
        }
        Takes::Integers(range) => {
            let (least, most) = (*range.start(), *range.end());
            let natural = |draw: &mut Draw| match draw.weighted(&[1, 1, 4, 2]) {
                0 => least,
                1 => most,
                2 => draw.range(least..=most.min(least.saturating_add(8))),
                _ => draw.range(range.clone()),
            };
            draw.int(name, natural).into()
        }
        Takes::Reals(range) => {
            // Few digits, so that a finding is easy to read.
            let share = f64::from(draw.range(0..=16)) / 16.0;
            (range.start() + share * (range.end() - range.start())).into()
        }
        Takes::Quantization if dtype.is_integer() => draw.quantization(dtype),
        Takes::Quantization => Value::Null,
        // Axes are drawn once the ranks are known.
        Takes::AxisOf(_) | Takes::AxesOf(_) => 0.into(),
    }
}

/// An integer or a list of them, each from the `span` of its place.
pub fn draw_in_span(
    draw: &mut Draw,
    name: &str,
    takes: &Takes,
    span: &dyn Fn(usize) -> RangeInclusive<i64>,
) -> Value {
    let int = |draw: &mut Draw, at| draw.int_at(name, at, |draw| near_zero(draw, span(at)));
    let Takes::Lists(counts, _) = takes else { return int(draw, 0).into() };
    (0..draw.count(name, counts)).map(|at| int(draw, at)).collect()
}

/// Mostly the first few numbers from zero up; sometimes any, or one at an end.
fn near_zero(draw: &mut Draw, span: RangeInclusive<i64>) -> i64 {
    let (least, most) = (*span.start(), *span.start().max(span.end()));
    let first = 0.clamp(least, most);
    match draw.weighted(&[24, 5, 4, if least < first { 4 } else { 0 }]) {
        0 => draw.range(first..=most.min(first.saturating_add(3))),
        1 => draw.range(first..=most),
        2 => draw.pick(&[most, most, most.saturating_sub(1).max(least)]),
        _ => draw.pick(&[first - 1, first - 1, least / 2, least]).min(most),
    }
}

/// Some of `rank` axes, in any order and counted from either end; null if there are none.
pub fn draw_axes(draw: &mut Draw, name: &str, rank: usize) -> Value {
    if let Some(pinned) = draw.pinned(name).filter(|pinned| !pinned.is_null()) {
        return vec![pinned.clone()].into();
    }
    if rank == 0 {
        return Value::Null;
    }
    let (count, rank) = (draw.choose(&count_fact(name), &[1, 1, 1, 2, 2, 3, rank]), rank as i64);
    let axes = draw.shuffled((0..rank).collect());
    axes.into_iter().take(count).map(|axis| draw.pick(&[axis, axis, axis - rank])).collect()
}
