//! A sum that may yet gain terms, and the error of taking it in any order.
//!
//! In any order, each of n terms passes through at most n − 1 additions, and a product through one rounding
//! more. Each multiplies it by 1 + δ with |δ| ≤ u, so k of them are off by at most γ(k) · Σ|terms|, where
//! γ(k) = k·u / (1 − k·u).

use super::Ball;
use super::model::{CENTRE_ROUNDOFF, Model};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sum {
    /// Σ|terms|, over the finite ones.
    pub size: f64,
    terms: u32,
    /// The terms that are not zero, nor so near it that they are counted as lost.
    nonzero: u32,
    /// Whether some term is itself still to be rounded.
    has_products: bool,
    /// Whether every term is exactly an integer.
    is_whole: bool,
    /// Of a lone product: how many of its factors a tensor core would cut short.
    pub long_factors: u8,
}

#[inline]
pub fn is_whole(value: f64) -> bool {
    f64::from(value as i32) == value
}

impl Sum {
    pub const EMPTY: Self =
        Self { size: 0.0, terms: 0, nonzero: 0, has_products: false, is_whole: true, long_factors: 0 };

    #[inline]
    pub fn term(term: Ball) -> Self {
        let size = if term.centre.is_finite() { term.size() } else { 0.0 };
        let is_whole = term.is_exact() && is_whole(term.centre);
        Self { size, terms: 1, nonzero: (size != 0.0).into(), is_whole, ..Self::EMPTY }
    }

    /// A term so small that losing all of it costs less than its rounding would. The caller charges for that.
    pub fn lost_term(size: f64) -> Self {
        Self { size, terms: 1, is_whole: false, ..Self::EMPTY }
    }

    /// One term that is not zero and has yet to be rounded.
    #[inline]
    pub fn product(size: f64, is_whole: bool, long_factors: u8) -> Self {
        Self { size, terms: 1, nonzero: 1, has_products: true, is_whole, long_factors }
    }

    /// Many products, of which `nonzero` have yet to be rounded.
    pub fn of_products(size: f64, terms: u32, nonzero: u32, is_whole: bool) -> Self {
        Self { size, terms, nonzero, has_products: nonzero > 0, is_whole, long_factors: 0 }
    }

    /// The sum once its terms may each be `error` larger, relative to them.
    pub fn stretched(self, error: f64) -> (Self, f64) {
        (
            Self { size: self.size * (1.0 + error), is_whole: false, long_factors: 0, ..self },
            self.size * error,
        )
    }

    /// The same but for its size.
    #[inline]
    pub fn sized(self, size: f64) -> Self {
        Self { size, ..self }
    }

    /// Whether a kernel that multiplies each term by a factor of this size, and not their sum, could overflow.
    #[inline]
    pub fn overflows_under(self, factor: f64, model: Model) -> bool {
        self.terms > 1 && self.size * factor > model.precision().greatest
    }

    #[inline]
    pub fn joined(self, other: Self) -> Self {
        Self {
            size: self.size + other.size,
            terms: self.terms.saturating_add(other.terms),
            nonzero: self.nonzero.saturating_add(other.nonzero),
            has_products: self.has_products | other.has_products,
            is_whole: self.is_whole & other.is_whole,
            long_factors: 0,
        }
    }

    /// So many sums like it, joined, but for their size.
    pub fn times(self, count: u32) -> Self {
        Self { terms: self.terms.saturating_mul(count), nonzero: self.nonzero.saturating_mul(count), ..self }
    }

    /// A sum that is computed with may have been rearranged into another formula, so it rounds even on
    /// integers: `(a - b) * s` may be `a * s - b * s`. A mean may be a running one, which rounds on zeros too.
    #[inline]
    pub fn radius_as_operand(self, inherited: Ball, is_mean: bool, model: Model) -> f64 {
        let roundings = self.roundings(if is_mean { self.terms } else { self.nonzero });
        self.radius(inherited, roundings, roundings, model)
    }

    /// A sum that is a result has only been reordered. Adding a zero is exact, and so is adding integers
    /// that the precision holds. The last rounding is left to the caller.
    #[inline]
    pub fn radius_as_result(self, inherited: Ball, model: Model) -> f64 {
        let roundings = self.roundings(self.nonzero);
        let is_exact = self.is_whole && self.size * model.precision().roundoff <= 1.0;
        if is_exact || roundings == 0 {
            return inherited.radius;
        }
        let leaves_last = !model.truncates();
        if leaves_last && roundings == 1 && inherited.is_exact() {
            // The centre was rounded from the true value, and rounding it again gives what a kernel does.
            return 0.0;
        }
        self.radius(inherited, roundings - u32::from(leaves_last), roundings, model)
    }

    #[inline]
    fn roundings(self, terms: u32) -> u32 {
        terms.saturating_sub(1) + u32::from(self.has_products)
    }

    /// After `own` roundings in the kernel and `centre` of them in the reference.
    #[inline]
    fn radius(self, inherited: Ball, own: u32, centre: u32, model: Model) -> f64 {
        let precision = model.precision();
        let roundoff = precision.roundoff * if model.truncates() { 2.0 } else { 1.0 };
        let first_order = f64::from(own) * roundoff + f64::from(centre) * CENTRE_ROUNDOFF;
        let error = first_order / (1.0 - first_order) * self.size + f64::from(own) * model.underflow();
        let is_in_range = first_order < 1.0 && self.size + error <= precision.greatest;
        match () {
            () if !is_in_range => f64::INFINITY,
            () if self.nonzero == 0 || !inherited.centre.is_finite() => inherited.radius,
            () => inherited.radius + error,
        }
    }
}
