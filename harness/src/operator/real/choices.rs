//! Steps that choose. Where rounding could change the choice, the result covers every outcome.

use std::borrow::Borrow;

use super::model::{MARGIN, Model};
use super::{Ball, Due, Real};
use crate::sorting;

/// Whether `a` is greater than `b` in every lawful kernel.
fn is_surely_above(a: Ball, b: Ball) -> bool {
    a.centre - b.centre > MARGIN * (a.radius + b.radius)
}

/// Whether every lawful kernel prefers `best` to an `other` that the reference ranks after it.
fn stays_ahead(best: Ball, other: Ball, model: Model) -> bool {
    let is_ruled = other.is_exact() && best.is_exact() && !model.takes_any_tie();
    let is_below_nan = best.centre.is_nan() && !other.centre.is_nan() && !other.is_unbounded();
    is_ruled || is_below_nan || is_surely_above(best, other)
}

impl Real {
    /// A whole number that is `centre`, but that a kernel may find anywhere between `ends`.
    fn whole(centre: f64, [low, high]: [f64; 2], model: Model) -> Self {
        Self {
            centre,
            radius: (centre - low).max(high - centre),
            due: Due::Between(low, high),
            gain: 0.0,
            model,
        }
    }

    /// The greater of the two; NaN if either is, as in PyTorch.
    #[must_use]
    pub fn max(self, other: impl Into<Self>) -> Self {
        let other = other.into();
        let model = self.model.with(other.model);
        let (a, b) = (self.ball(model), other.ball(model));
        match () {
            () if is_surely_above(a, b) => Self { model, ..self },
            () if is_surely_above(b, a) => Self { model, ..other },
            () if a.centre.is_nan() || b.centre.is_nan() => {
                Self::forced(f64::NAN, !a.is_unbounded() && !b.is_unbounded(), model)
            }
            // A maximum moves no further than the operand that moves most.
            () => Self {
                centre: a.centre.max(b.centre),
                radius: a.radius.max(b.radius),
                due: Due::Settled,
                gain: 0.0,
                model,
            },
        }
    }

    /// The lesser of the two; NaN if either is.
    #[must_use]
    pub fn min(self, other: impl Into<Self>) -> Self {
        -(-self).max(-other.into())
    }

    /// The nearest value from `low` to `high`.
    #[must_use]
    pub fn clamp(self, low: impl Into<Self>, high: impl Into<Self>) -> Self {
        self.max(low).min(high)
    }

    /// The greatest of `values`; negative infinity if there are none.
    pub fn maximum(values: impl IntoIterator<Item: Borrow<Self>>) -> Self {
        values.into_iter().fold(Self::NEG_INFINITY, |most, value| most.max(*value.borrow()))
    }

    /// The position of the greatest of `values`: of the first of equal ones, or of the first NaN. It is
    /// unchecked where rounding could decide, and under the allowance `ties` where several are equal.
    ///
    /// # Panics
    /// If there are no values.
    pub fn argmax(values: impl IntoIterator<Item: Borrow<Self>>) -> Self {
        let values: Vec<Self> = values.into_iter().map(|value| *value.borrow()).collect();
        let model = values.iter().fold(Model::PLAIN, |model, value| model.with(value.model));
        let balls: Vec<_> = values.iter().map(|value| value.ball(model)).collect();
        let beats = |later: f64, best: f64| later > best || later.is_nan() && !best.is_nan();
        let best = (0..balls.len())
            .reduce(|best, at| if beats(balls[at].centre, balls[best].centre) { at } else { best })
            .expect("`Real::argmax` needs a value");
        let is_certain =
            balls.iter().enumerate().all(|(at, &other)| at == best || stays_ahead(balls[best], other, model));
        Self::forced(best as f64, is_certain && !balls[best].is_unbounded(), model)
    }

    /// The positions of `values` from the greatest down, with NaN above all and the first of equal ones first. Each
    /// is unchecked where [`Real::argmax`] would be.
    pub fn ranking(values: &[Self]) -> Vec<Self> {
        let model = values.iter().fold(Model::PLAIN, |model, value| model.with(value.model));
        // No ball is wider than the widest, so a place that is sure against its neighbours is sure against all.
        let widest = values.iter().map(|value| value.ball(model).radius).fold(0.0, f64::max);
        let ball = |at: usize| Ball { centre: values[at].centre, radius: widest };
        let order = sorting::sorted_positions(values.len(), &|a, b| {
            let (a, b) = (values[a].centre, values[b].centre);
            b.partial_cmp(&a).unwrap_or(b.is_nan().cmp(&a.is_nan()))
        });
        let place = |place: usize| {
            let mut pairs = order[place.saturating_sub(1)..].windows(2).take(1 + place.min(1));
            let is_certain = pairs.all(|pair| stays_ahead(ball(pair[0]), ball(pair[1]), model));
            Self::forced(order[place] as f64, is_certain, model)
        };
        (0..order.len()).map(place).collect()
    }

    /// 1 if the value is less than `other`, and otherwise 0.
    #[must_use]
    pub fn is_less_than(self, other: impl Into<Self>) -> Self {
        let other = other.into();
        let model = self.model.with(other.model);
        let (a, b) = (self.ball(model), other.ball(model));
        let centre = f64::from(a.centre < b.centre);
        let is_certain = a.is_exact() && b.is_exact() || is_surely_above(a, b) || is_surely_above(b, a);
        Self::whole(centre, if is_certain { [centre; 2] } else { [0.0, 1.0] }, model)
    }

    /// `then` unless the value is zero, and else `otherwise`: PyTorch's `where`.
    #[must_use]
    pub fn select(self, then: impl Into<Self>, otherwise: impl Into<Self>) -> Self {
        let (then, otherwise) = (then.into(), otherwise.into());
        let model = self.model.with(then.model).with(otherwise.model);
        let condition = self.ball(model);
        let (taken, other) = if condition.centre == 0.0 { (otherwise, then) } else { (then, otherwise) };
        if condition.is_exact() || condition.centre.abs() > MARGIN * condition.radius {
            return Self { model, ..taken };
        }
        let (taken, other) = (taken.ball(model), other.ball(model));
        let reach = (taken.centre - other.centre).abs() + other.radius;
        Self::settled(
            taken.centre,
            if reach.is_nan() { f64::INFINITY } else { taken.radius.max(reach) },
            model,
        )
    }

    /// The nearest whole number; of two, the even one.
    #[must_use]
    pub fn round(self) -> Self {
        self.stepped(f64::round_ties_even)
    }

    /// The greatest whole number that is not above the value.
    #[must_use]
    pub fn floor(self) -> Self {
        self.stepped(f64::floor)
    }

    fn stepped(self, step: fn(f64) -> f64) -> Self {
        let operand = self.ball(self.model);
        if !operand.size().is_finite() {
            return Self::forced(operand.centre, operand.is_exact(), self.model);
        }
        Self::whole(step(operand.centre), operand.ends(MARGIN).map(step), self.model)
    }
}
