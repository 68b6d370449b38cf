//! Steps that only a traced reference takes. They are hidden from the documentation, and may change.

use opdiff_contract::DType;

use super::model::{Accuracy, MARGIN, Model};
use super::{Ball, Due, Real};
use crate::scalar;
use crate::sorting;

#[doc(hidden)]
impl Real {
    /// 1 if the two are equal, and otherwise 0. A computed value equals itself, as a maximum does the element
    /// that it was taken from.
    #[must_use]
    pub fn is_same_as(self, other: Self) -> Self {
        let model = self.model.with(other.model);
        let (a, b) = (self.ball(model), other.ball(model));
        let centre = f64::from(a.centre == b.centre);
        let is_itself = a.centre == b.centre && a.radius == b.radius;
        let is_apart = (a.centre - b.centre).abs() > MARGIN * (a.radius + b.radius);
        let is_ruled = a.is_exact() && b.is_exact() || a.centre.is_nan() || b.centre.is_nan();
        let is_certain = !a.is_unbounded() && !b.is_unbounded() && (is_itself || is_apart || is_ruled);
        let (low, high) = if is_certain { (centre, centre) } else { (0.0, 1.0) };
        Self { centre, radius: high - low, due: Due::Between(low, high), gain: 0.0, model }
    }

    /// As [`Real::to`], for a step that may only have passed on a value which was cast already.
    #[must_use]
    #[inline]
    pub fn stored_as(self, dtype: DType) -> Self {
        if matches!(self.due, Due::Cast(own) if own.dtype == dtype) { self } else { self.to(dtype) }
    }

    /// The result of a library's function, which may be this far from the formula that defines it.
    #[must_use]
    pub fn within_ulps(self, ulps: f64) -> Self {
        let ball = self.ball(self.model);
        if !ball.size().is_finite() {
            return self;
        }
        Self::settled(
            ball.centre,
            ball.radius + self.model.error(Accuracy { ulps, near_zero: 0.0 }, ball.size()),
            self.model,
        )
    }

    /// Cut to an integer of `dtype`. What a number outside its range becomes differs between devices.
    #[must_use]
    pub fn truncated(self, dtype: DType) -> Self {
        let [low, high] = match self.due {
            Due::Between(low, high) => [low, high],
            _ => self.ball(self.model).ends(MARGIN).map(f64::trunc),
        };
        let [least, most] = scalar::integer_range(dtype).map(|end| end as f64);
        if !(least <= low && high <= most) {
            return Self::UNCHECKED;
        }
        let centre = self.centre.trunc();
        Self {
            centre,
            radius: (centre - low).max(high - centre),
            due: Due::Between(low, high),
            gain: 0.0,
            ..self
        }
    }

    /// Rounded to `f8e5m2` or `f8e4m3fn`, and then computed with. What a larger number becomes differs between devices.
    #[must_use]
    pub fn by_way_of_byte(self, dtype: DType) -> Self {
        let (ball, least) = (self.ball(self.model), scalar::real(dtype, 1));
        let (roundoff, greatest) =
            if dtype == DType::F8E5M2 { (1.0 / 8.0, 57344.0) } else { (1.0 / 16.0, 448.0) };
        if ball.size() > greatest * (1.0 + roundoff / 2.0) {
            return Self::UNCHECKED;
        }
        Self::settled(ball.centre, ball.radius + (roundoff * ball.size()).max(least / 2.0), self.model)
    }

    /// The values in order, NaN being the greatest, each with the position that it came from. A position is unknown where
    /// rounding could decide it, or where values are equal and the sort need not be stable.
    pub fn sorted(values: &[Self], is_falling: bool, is_stable: bool) -> Vec<[Self; 2]> {
        let model = values.iter().fold(Model::current(), |model, value| model.with(value.model));
        let balls: Vec<Ball> = values.iter().map(|value| value.ball(model)).collect();
        if balls.iter().any(|ball| ball.is_unbounded()) {
            return vec![[Self::UNCHECKED; 2]; values.len()];
        }
        let rising = |a: f64, b: f64| a.partial_cmp(&b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()));
        let order = sorting::sorted_positions(values.len(), &|a, b| {
            let (a, b) = if is_falling { (b, a) } else { (a, b) };
            rising(balls[a].centre, balls[b].centre)
        });
        // No order statistic moves further than the value that moves most.
        let radius = balls.iter().fold(0.0, |most, ball| ball.radius.max(most));
        let is_close = |a: usize, b: usize| {
            let (a, b) = (balls[a].centre, balls[b].centre);
            rising(a, b).is_eq() || (a - b).abs() <= 2.0 * MARGIN * radius
        };
        let is_ruled = radius == 0.0 && is_stable && !model.takes_any_tie();
        let place = |(at, &own): (usize, &usize)| {
            let neighbours =
                [at.checked_sub(1), Some(at + 1)].into_iter().filter_map(|near| order.get(near?));
            let is_certain = is_ruled || !neighbours.into_iter().any(|&other| is_close(own, other));
            let blurred = Self { radius, due: Due::Settled, gain: 0.0, ..values[own] };
            [if is_certain { values[own] } else { blurred }, Self::forced(own as f64, is_certain, model)]
        };
        order.iter().enumerate().map(place).collect()
    }
}
