//! Addition, multiplication, division and signs.

use std::ops::{Add, Div, Mul, Neg, Sub};

use super::model::{Accuracy, Model, TF32_ERROR};
use super::sum::{Sum, is_whole};
use super::{Ball, Due, Real};
use std::borrow::Borrow;

/// Whether `value` has no more than this many significant bits.
fn fits(value: f64, digits: u32) -> bool {
    value.to_bits().trailing_zeros() >= f64::MANTISSA_DIGITS - digits
}

impl Ball {
    /// Whether a tensor core would change it, as a factor.
    #[inline]
    pub(super) fn is_cut(self, model: Model) -> bool {
        model.has_tf32() && !(self.is_exact() && fits(self.centre, 11) && self.size() >= model.underflow())
    }
}

impl Real {
    /// The value as terms of a sum, with the radius that they inherit.
    #[inline(always)]
    fn terms(self, model: Model) -> (Sum, f64) {
        match self.due {
            Due::Sum(sum) if sum.long_factors == 0 => (sum, self.radius),
            // A product that is added to something may be a tensor core's.
            Due::Sum(sum) => {
                let (sum, error) = sum.stretched((1.0 + TF32_ERROR).powi(sum.long_factors.into()) - 1.0);
                (sum, self.radius + error)
            }
            Due::Stored
            | Due::Constant
            | Due::InexactConstant
            | Due::Settled
            | Due::Cast(_)
            | Due::Between(..) => {
                let term = self.ball(model);
                // An exponential that has vanished is such a term, and a masked row has thousands.
                if !term.is_exact() && term.size() < model.negligible() {
                    return (Sum::lost_term(term.size()), term.radius + term.size());
                }
                (Sum::term(term), term.radius)
            }
        }
    }

    /// The operands of a product or a quotient. A sum that is scaled by a constant may be a mean.
    #[inline(always)]
    fn factors(self, other: Self, model: Model) -> (Ball, Ball) {
        (self.ball_in(model, other.is_constant()), other.ball_in(model, self.is_constant()))
    }

    /// How much this operand, of this `size`, may magnify a partial product that is formed without it.
    #[inline]
    pub(super) fn gain(self, size: f64) -> f64 {
        if self.gain > 0.0 { self.gain } else { size.max(1.0) }
    }

    /// The error that comes of taking three factors or more in another order. A partial product may then
    /// underflow before the factors above one, with their `gain`, magnify it; or those alone may overflow.
    #[inline(always)]
    fn reordering_error(self, other: Self, gain: f64, model: Model) -> f64 {
        match () {
            () if self.gain == 0.0 && other.gain == 0.0 => 0.0,
            () if gain > model.precision().greatest => f64::INFINITY,
            () => gain * model.underflow(),
        }
    }

    /// The radius and the gain of a product, whose factors are finite and not zero.
    /// For |α| ≤ r and |β| ≤ s, (a + α)(b + β) is within |a|·s + |b|·r + r·s of a·b.
    #[inline(always)]
    pub(super) fn product_error(self, other: Self, [a, b]: [Ball; 2], model: Model) -> (f64, f64) {
        let gain = self.gain(a.size()) * other.gain(b.size());
        (a.centre.abs() * b.radius + b.size() * a.radius + self.reordering_error(other, gain, model), gain)
    }

    #[inline]
    pub(super) fn is_constant(self) -> bool {
        matches!(self.due, Due::Constant | Due::InexactConstant)
    }

    #[inline]
    pub(super) fn is_one(self) -> bool {
        matches!(self.due, Due::Constant) && self.centre == 1.0
    }

    /// A product or quotient of which an operand is infinite or NaN. A kernel may distribute a factor over
    /// the sum that the other came from, and so turn an infinity into NaN; only exact operands are safe.
    fn beyond_finite(centre: f64, [a, b]: [Ball; 2], model: Model) -> Self {
        let is_bounded = !a.is_unbounded() && !b.is_unbounded();
        let is_decided =
            a.centre.is_nan() || b.centre.is_nan() || centre == 0.0 || a.is_exact() && b.is_exact();
        Self::forced(centre, is_bounded && is_decided, model)
    }

    /// The magnitude.
    #[must_use]
    pub fn abs(self) -> Self {
        match self.due {
            Due::Stored | Due::Constant | Due::InexactConstant => Self { centre: self.centre.abs(), ..self },
            Due::Settled | Due::Sum(_) | Due::Cast(_) | Due::Between(..) => self.max(-self),
        }
    }

    /// One over the value.
    #[must_use]
    pub fn recip(self) -> Self {
        1.0 / self
    }

    /// The value to a whole power, by repeated multiplication.
    #[must_use]
    pub fn powi(self, power: i32) -> Self {
        let product: Self = (0..power.unsigned_abs()).map(|_| self).product();
        if power < 0 { product.recip() } else { product }
    }

    /// The sum over the number of terms; NaN if there are none.
    pub fn mean(terms: impl IntoIterator<Item: Borrow<Self>>) -> Self {
        let mut count = 0.0;
        let sum: Self = terms.into_iter().map(|term| *term.borrow()).inspect(|_| count += 1.0).sum();
        sum / count
    }
}

impl Neg for Real {
    type Output = Self;

    #[inline]
    fn neg(self) -> Self {
        let due = if let Due::Between(low, high) = self.due { Due::Between(-high, -low) } else { self.due };
        Self { centre: -self.centre, due, ..self }
    }
}

impl Add for Real {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        let model = self.model.with(other.model);
        let ((own, own_radius), (more, more_radius)) = (self.terms(model), other.terms(model));
        let (centre, radius) = (self.centre + other.centre, own_radius + more_radius);
        // An infinite term swallows the others' errors, unless they have no bound.
        let radius = if centre.is_finite() || radius == f64::INFINITY { radius } else { 0.0 };
        Self { centre, radius, due: Due::Sum(own.joined(more)), gain: 0.0, model }
    }
}

impl Sub for Real {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        self + -other
    }
}

impl Mul for Real {
    type Output = Self;

    #[inline]
    fn mul(self, other: Self) -> Self {
        // ndarray scales a matrix product by one, which must not end its sums.
        if self.is_one() || other.is_one() {
            return if self.is_one() { other } else { self };
        }
        let model = self.model.with(other.model);
        let (a, b) = self.factors(other, model);
        let centre = a.centre * b.centre;
        let overflows = |own: Self, factor: Ball| matches!(own.due, Due::Sum(sum) if sum.overflows_under(factor.size(), model));
        if !centre.is_nan() && (overflows(self, b) || overflows(other, a)) {
            return Self::forced(centre, false, model);
        }
        if !(a.size().is_finite() && b.size().is_finite()) {
            return Self::beyond_finite(centre, [a, b], model);
        }
        if a.size() == 0.0 || b.size() == 0.0 {
            return Self { centre, radius: 0.0, due: Due::Settled, gain: 0.0, model };
        }
        let (radius, gain) = self.product_error(other, [a, b], model);
        let is_short = |factor: Ball| factor.is_exact() && fits(factor.centre, 26);
        // Two factors of 26 bits have a product that an `f64` holds exactly.
        let is_whole = is_short(a) && is_short(b) && centre != 0.0 && is_whole(centre);
        let is_cut = |factor: Ball| u8::from(factor.is_cut(model));
        let sum = Sum::product(centre.abs() + radius, is_whole, is_cut(a) + is_cut(b));
        Self { centre, radius, due: Due::Sum(sum), gain, model }
    }
}

impl Div for Real {
    type Output = Self;

    /// For |α| ≤ r and |β| ≤ s < |b|, (a + α) / (b + β) is within (r + |a/b|·s) / (|b| − s) of a/b.
    fn div(self, other: Self) -> Self {
        let model = self.model.with(other.model);
        let (a, b) = self.factors(other, model);
        let centre = a.centre / b.centre;
        if !(a.size().is_finite() && b.size().is_finite()) {
            return Self::beyond_finite(centre, [a, b], model);
        }
        // A kernel may multiply by the reciprocal, which must then be a normal number too.
        let (least, least_normal) = (b.centre.abs() - b.radius, model.precision().least_normal);
        if least < least_normal || b.size() > least_normal.recip() {
            // A computed zero may have either sign, and a quotient by it with it.
            let has_sign = matches!(other.due, Due::Stored | Due::Constant) && a.is_exact();
            return Self::forced(centre, b.size() == 0.0 && (has_sign || a.size() == 0.0), model);
        }
        let gain = self.gain(a.size()) * least.recip().max(1.0);
        let inherited =
            (a.radius + centre.abs() * b.radius) / least + self.reordering_error(other, gain, model);
        Self {
            gain,
            ..Self::settled(
                centre,
                inherited + model.error(Accuracy::DIVIDE, centre.abs() + inherited),
                model,
            )
        }
    }
}
