//! From the numbers that a reference returns to what a kernel's output may hold.

use opdiff_contract::{DType, Spec};

use super::model::{MARGIN, Model, Precision};
use super::{Ball, Due, Real};
use crate::case::Tensor;
use crate::operator::bound::Bounds;
use crate::operator::{Answer, Bound};
use crate::scalar::{self, Bits, Float};

/// The width, as a share of the value, from which an interval is too wide to pass anything.
pub(super) const VAGUE: f64 = 0.25;

impl Real {
    /// The mean magnitude of the finite ones of `values`.
    #[doc(hidden)]
    pub fn typical_size<'a>(values: impl ExactSizeIterator<Item = &'a Self>) -> f64 {
        let count = values.len().max(1) as f64;
        values.map(|value| value.centre.abs() / count).filter(|size| size.is_finite()).sum()
    }

    /// The answer for an output of `spec` that holds these values. Their bounds are vague or not beside a `typical`
    /// size: their own, or an input's if all are zero.
    pub(crate) fn answer(spec: Spec, values: &[Self], typical: f64) -> Answer {
        let dtype = spec.dtype;
        let mut exact = vec![0; values.len() * dtype.size()];
        let mut bounds = Bounds::between(dtype, values.iter().map(|_| [0.0; 2]));
        for (flat, value) in values.iter().enumerate() {
            scalar::set(&mut exact, dtype, flat, value.nearest(dtype));
            bounds.set(flat, value.bound(dtype, typical));
        }
        let centres = values.iter().map(|value| value.centre).collect();
        Answer { exact: Tensor::new(spec, exact), centres, bounds }
    }

    #[inline]
    pub(super) fn nearest(self, dtype: DType) -> Bits {
        match self.due {
            Due::Stored if self.centre.is_nan() && dtype.is_float() => {
                Float::of(dtype).narrow_nan(self.centre)
            }
            _ => scalar::nearest(dtype, self.centre),
        }
    }

    /// What an element of `dtype` may be, in an output whose elements have about this `typical` size.
    #[inline(always)]
    pub(super) fn bound(self, dtype: DType, typical: f64) -> Bound {
        let own = dtype.is_float().then(|| Precision::of(dtype));
        let round = |value| {
            own.map_or_else(|| scalar::real(dtype, scalar::nearest(dtype, value)), |own| own.round(value))
        };
        let Self { centre, model, .. } = self;
        let radius =
            if let Due::Cast(_) = self.due { self.radius } else { self.radius_before_last_rounding() };
        let ends = match self.due {
            Due::Stored if centre.is_nan() || round(centre) == centre => return Bound::Exact,
            _ if radius == f64::INFINITY || centre.is_nan() && !scalar::has_fractions(dtype) => {
                return Bound::None;
            }
            _ if centre.is_nan() => return Bound::Nan,
            // A position or a count has not been through the working precision.
            Due::Constant | Due::InexactConstant | Due::Settled if radius == 0.0 && dtype.is_integer() => {
                return Bound::Between(round(centre), round(centre));
            }
            Due::Between(low, high) => [low, high],
            _ if dtype == DType::F64 => [centre - MARGIN * radius, centre + MARGIN * radius],
            _ => Ball { centre, radius }.ends(MARGIN),
        };
        let cast = if let Due::Cast(narrow) = self.due { Some(narrow) } else { None };
        // A cast to the output's own dtype is the last rounding, which comes in any case.
        let [low, high] = before_last_rounding(ends, cast.filter(|cast| cast.dtype != dtype), dtype, model);
        let share = if let Due::Between(..) = self.due { 1.0 } else { VAGUE };
        match is_vague(ends, share * centre.abs().max(typical), dtype, model) {
            true => Bound::Vague(round(low), round(high)),
            false => Bound::Between(round(low), round(high)),
        }
    }
}

/// How far a kernel may move the `ends` on its way to an output of `dtype`. Rounding never reverses an order, so it
/// may be applied to the ends. A kernel may take each of the roundings, or skip it.
#[inline(always)]
pub(super) fn before_last_rounding(
    ends: [f64; 2],
    cast: Option<&Precision>,
    dtype: DType,
    model: Model,
) -> [f64; 2] {
    let widened =
        |[low, high]: [f64; 2], step: &Precision| [low.min(step.round(low)), high.max(step.round(high))];
    let ends = widened(ends, model.precision());
    let ends = if let Some(cast) = cast { widened(ends, cast) } else { ends };
    let [low, high] =
        if scalar::has_fractions(dtype) && dtype.size() <= 2 { outwards_in_f32(ends) } else { ends };
    // A result may be flushed before the rounding that would have made it normal.
    let flushed = |end: f64| if end.abs() < Precision::of(dtype).least_normal { 0.0 } else { end };
    if model.flushes() { [low.min(flushed(low)), high.max(flushed(high))] } else { [low, high] }
}

/// Whether the ends are at least so far apart. What underflow adds to a bound makes none vague.
#[inline(always)]
pub(super) fn is_vague([low, high]: [f64; 2], width: f64, dtype: DType, model: Model) -> bool {
    high - low >= width.max((8.0 * Precision::of(dtype).least_normal).max(model.negligible()))
}

/// A kernel may round to 16 or 8 bits by way of `f32`, or at once. These ends allow for both.
#[inline(always)]
fn outwards_in_f32([low, high]: [f64; 2]) -> [f64; 2] {
    // The nearest lies on either side as often, so a branch would be mispredicted.
    let at_most = |end: f64| {
        let near = end as f32;
        let step = i32::from(f64::from(near) > end) * if near.is_sign_negative() { 1 } else { -1 };
        f64::from(f32::from_bits(near.to_bits().wrapping_add_signed(step)))
    };
    [at_most(low), -at_most(-high)]
}

#[test]
fn ends_move_outwards_to_the_next_f32() {
    let (least, most) = (f64::from(f32::from_bits(1)), f64::from(f32::MAX));
    let rows = [
        (0.0, [0.0, 0.0]),
        (1.0 + 1e-9, [1.0, 1f32.next_up().into()]),
        (1.0 - 1e-9, [1f32.next_down().into(), 1.0]),
        (1e-60, [0.0, least]),
        (1e60, [most, f64::INFINITY]),
        (f64::INFINITY, [f64::INFINITY; 2]),
    ];
    for (value, [low, high]) in rows {
        assert_eq!(outwards_in_f32([value; 2]), [low, high]);
        assert_eq!(outwards_in_f32([-value; 2]), [-high, -low]);
    }
}
