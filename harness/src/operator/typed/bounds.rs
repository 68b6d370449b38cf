//! What a sum or a product may come to in any order of evaluation. `docs/allowances.md` derives the bounds.
//! They are tighter than those of `Real`, which has a margin, and hold for products in any order.

use opdiff_contract::DType;

use crate::operator::Bound;
use crate::operator::wide::Wide;
use crate::scalar::{self, Float};

/// The type that partial results are kept in.
#[derive(Clone, Copy)]
pub struct Accumulator {
    roundoff: f64,
    least_normal: f64,
    greatest: f64,
    /// The most that one underflow loses.
    underflow: f64,
}

impl Accumulator {
    pub fn new(dtype: DType, flushes: bool) -> Self {
        let float = Float::of(dtype);
        let (roundoff, least_normal) = (float.unit_roundoff(), scalar::real(dtype, float.least_normal()));
        let underflow = if flushes { least_normal } else { least_normal * roundoff };
        Self { roundoff, least_normal, greatest: scalar::real(dtype, float.infinity() - 1), underflow }
    }

    /// The relative error after this many roundings: `(1 + u)^n - 1`.
    fn error(self, roundings: usize) -> f64 {
        compounded(self.roundoff, roundings)
    }

    /// Whether every partial product, in any order, is a normal number with `room` to spare below.
    fn holds_products(self, sizes: impl Iterator<Item = f64> + Clone, error: f64, room: f64) -> bool {
        let largest: f64 = sizes.clone().filter(|&size| size > 1.0).product();
        let smallest: f64 = sizes.filter(|&size| 0.0 < size && size < 1.0).product();
        error < 1.0
            && largest * (1.0 + error) <= self.greatest
            && smallest * (1.0 - error) >= self.least_normal * room
    }
}

fn compounded(each: f64, times: usize) -> f64 {
    (times as f64 * each.ln_1p()).exp_m1()
}

/// The mean of `terms`, or with `squares` the root of the mean of their squares.
pub fn mean(terms: &[f64], divisor: f64, squares: bool, accumulator: Accumulator) -> Bound {
    let terms = terms.iter().map(|&term| if squares { term * term } else { term });
    let finite = terms.clone().filter(|term| term.is_finite());
    // Adding a zero is exact. Converting the divisor, inverting it and multiplying round once each.
    let count = finite.clone().filter(|&term| term != 0.0).count();
    let error = accumulator.error(count.max(1) + 2 + usize::from(squares));
    let size: f64 = finite.clone().map(f64::abs).sum();
    let can_overflow = size * (1.0 + error) > accumulator.greatest || divisor > accumulator.greatest;

    let forced: f64 = terms.filter(|term| !term.is_finite()).sum();
    let opposes = |term: f64| term.signum() != forced.signum();
    match forced {
        _ if forced.is_nan() => return Bound::Nan,
        _ if forced.is_infinite() && !(can_overflow && finite.clone().any(opposes)) => {
            return Bound::Between(forced, forced);
        }
        _ if can_overflow || error >= 1.0 => return Bound::None,
        _ => {}
    }
    let exact = finite.fold(Wide::from(0.0), |sum, term| sum + Wide::from(term)).rounded() / divisor;
    let underflows =
        if count == 0 { 0.0 } else { (count + 1) as f64 * accumulator.underflow * (1.0 + error) };
    let slack = error * size / divisor + underflows;
    if squares {
        let root = accumulator.roundoff;
        Bound::Between((exact - slack).max(0.0).sqrt() * (1.0 - root), (exact + slack).sqrt() * (1.0 + root))
    } else {
        Bound::Between(exact - slack, exact + slack)
    }
}

pub fn product(factors: &[f64], accumulator: Accumulator) -> Bound {
    let finite = factors.iter().map(|factor| factor.abs()).filter(|size| size.is_finite());
    // Multiplying by a power of two is exact.
    let inexact = finite.clone().filter(|size| size.to_bits() << 12 != 0).count();
    let error = accumulator.error(inexact.saturating_sub(1));
    // Zeros, infinities and NaNs decide the product by themselves, but for its sign.
    let forced: f64 = factors
        .iter()
        .map(|&factor| if factor.is_finite() && factor != 0.0 { factor.signum() } else { factor })
        .product();
    let is_in_range = match forced {
        _ if forced.is_nan() => return Bound::Nan,
        0.0 => accumulator.holds_products(finite.filter(|&size| size > 1.0), error, 1.0),
        _ if forced.is_infinite() => {
            accumulator.holds_products(finite.filter(|&size| size < 1.0), error, 1.0)
        }
        _ => accumulator.holds_products(finite, error, 1.0),
    };
    match forced.abs() {
        _ if !is_in_range => Bound::None,
        1.0 => {
            let exact = factors.iter().fold(Wide::from(1.0), |product, &factor| product * Wide::from(factor));
            let slack = Wide::from(error * exact.rounded().abs());
            Bound::Between((exact + -slack).rounded(), (exact + slack).rounded())
        }
        _ => Bound::Between(forced, forced),
    }
}

pub fn complex_product(factors: &[[f64; 2]], accumulator: Accumulator) -> Bound {
    let parts = || factors.iter().flatten();
    // Where an infinity turns into NaN depends on the order.
    if parts().any(|part| part.is_infinite()) {
        return Bound::None;
    }
    if parts().any(|part| part.is_nan()) {
        return Bound::Nan;
    }
    let error = compounded(5f64.sqrt() * accumulator.roundoff, factors.len().saturating_sub(1));
    let sizes = factors.iter().map(|[re, im]| re.hypot(*im));
    // The smaller part of a partial product may underflow, and what that loses must be negligible.
    if !accumulator.holds_products(sizes.clone(), error, accumulator.roundoff.powi(-2)) {
        return Bound::None;
    }
    let exact = factors.iter().fold([1.0, 0.0].map(Wide::from), |[a, b], factor| {
        let [c, d] = factor.map(Wide::from);
        [a * c + -(b * d), a * d + b * c]
    });
    Bound::Disc(Box::new(exact), error * sizes.product::<f64>())
}

#[cfg(test)]
mod tests {
    use super::*;

    const INF: f64 = f64::INFINITY;
    /// Of `f16`, where each part of a bound is large enough to see.
    const U: f64 = 1.0 / 2048.0;

    fn half() -> Accumulator {
        Accumulator::new(DType::F16, false)
    }

    fn gamma(roundings: i32) -> f64 {
        (1.0 + U).powi(roundings) - 1.0
    }

    #[track_caller]
    fn assert_between(bound: Bound, ends: [f64; 2]) {
        let Bound::Between(low, high) = bound else { panic!("{bound:?}") };
        let is_close = |a: f64, b: f64| a == b || (a - b).abs() < 1e-13;
        assert!(is_close(low, ends[0]) && is_close(high, ends[1]), "{bound:?} is not {ends:?}");
    }

    #[test]
    fn means_have_the_documented_bounds() {
        for (flushes, eta) in [(false, 2f64.powi(-25)), (true, 2f64.powi(-14))] {
            let accumulator = Accumulator::new(DType::F16, flushes);
            let slack = gamma(4) * 4.0 / 5.0 + 3.0 * eta * (1.0 + gamma(4));
            assert_between(mean(&[3.0, -1.0, 0.0], 5.0, false, accumulator), [0.4 - slack, 0.4 + slack]);
            let slack = gamma(5) * 5.0 + 3.0 * eta * (1.0 + gamma(5));
            let roots = [(5.0 - slack).sqrt() * (1.0 - U), (5.0 + slack).sqrt() * (1.0 + U)];
            assert_between(mean(&[3.0, -1.0], 2.0, true, accumulator), roots);
        }
    }

    #[test]
    fn a_mean_has_no_bound_once_rounding_could_overflow() {
        let rows =
            [(65_400.0, 1.0, true), (65_500.0, 1.0, false), (1.0, 65_504.0, true), (1.0, 65_505.0, false)];
        for (term, divisor, has_bound) in rows {
            assert_eq!(
                !matches!(mean(&[term], divisor, false, half()), Bound::None),
                has_bound,
                "{term} / {divisor}"
            );
        }
    }

    #[test]
    fn a_product_has_no_bound_once_rounding_could_leave_the_range() {
        let rows: [(&[f64], bool); 7] = [
            (&[256.0, 255.875], true),
            (&[255.8, 255.8], true),
            (&[255.9, 255.9], false),
            (&[1.0 / 128.0; 2], true),
            (&[1.001 / 128.0; 2], true),
            (&[1.0001 / 128.0; 2], false),
            (&[INF, 1e-3, 1e-3], false),
        ];
        for (factors, has_bound) in rows {
            assert_eq!(!matches!(product(factors, half()), Bound::None), has_bound, "{factors:?}");
        }
        for (exponent, has_bound) in [(-38, true), (-40, false), (-9999, true)] {
            let bound =
                complex_product(&[[2f64.powi(exponent), 0.0]; 2], Accumulator::new(DType::F32, false));
            assert_eq!(!matches!(bound, Bound::None), has_bound, "2^{exponent}");
        }
    }

    #[test]
    fn zeros_and_infinities_force_a_product() {
        assert_between(product(&[0.0, 1e-3, 1e-3], half()), [0.0; 2]);
        assert_between(product(&[INF, 1e3, -1e3], half()), [-INF; 2]);
        assert!(matches!(product(&[0.0, INF], half()), Bound::Nan));
    }
}
