//! Products of matrices. A sum of products needs only a few totals over its terms, and for large matrices each of
//! those is itself a matrix product of plain numbers.

use opdiff_contract::ndarray::Array2;

use super::model::{Model, TF32_ERROR};
use super::sum::{Sum, is_whole};
use super::{Ball, Due, Real};

/// With fewer rows or columns than this, the totals cost more than they save.
const LEAST_LANES: usize = 12;

/// The lanes of one operand, in the forms that the totals need.
struct Lanes {
    centres: Array2<f64>,
    radii: Array2<f64>,
    summaries: Vec<Summary>,
}

struct Summary {
    /// A bit for each element that may not be zero.
    nonzero: Vec<u64>,
    is_whole: bool,
    /// Whether a tensor core would cut some element short.
    is_long: bool,
    /// The most that an element may magnify an underflow, and whether one is a product already.
    gain: f64,
    has_products: bool,
}

impl Lanes {
    /// `None` if some element is infinite or has no bound.
    fn new(values: &[Real], len: usize, model: Model) -> Option<Self> {
        let balls: Vec<Ball> = values.iter().map(|value| value.ball(model)).collect();
        let matrix = |part: fn(&Ball) -> f64| {
            Array2::from_shape_vec([values.len() / len, len], balls.iter().map(part).collect()).ok()
        };
        let summary = |(values, balls): (&[Real], &[Ball])| Summary {
            nonzero: balls
                .chunks(64)
                .map(|some| some.iter().fold(0, |bits, ball| bits << 1 | u64::from(ball.size() != 0.0)))
                .collect(),
            is_whole: balls.iter().all(|ball| ball.is_exact() && is_whole(ball.centre)),
            is_long: balls.iter().any(|&ball| ball.size() != 0.0 && ball.is_cut(model)),
            gain: values.iter().zip(balls).map(|(value, ball)| value.gain(ball.size())).fold(1.0, f64::max),
            has_products: values.iter().any(|value| value.gain > 0.0),
        };
        balls.iter().all(|ball| ball.size().is_finite()).then_some(())?;
        let summaries = values.chunks(len).zip(balls.chunks(len)).map(summary).collect();
        Some(Self { centres: matrix(|ball| ball.centre)?, radii: matrix(|ball| ball.radius)?, summaries })
    }
}

#[doc(hidden)]
impl Real {
    /// The product of each of `m` rows with each of `n` columns. Both lie one after another, and are `k` long.
    pub fn dots(rows: &[Self], columns: &[Self], [m, n, k]: [usize; 3]) -> Vec<Self> {
        let dot =
            |at: usize| rows[at / n * k..][..k].iter().zip(&columns[at % n * k..]).map(|(a, b)| a * b).sum();
        let is_large = m.min(n).min(k) >= LEAST_LANES;
        is_large
            .then(|| Self::dots_by_totals(rows, columns, k))
            .flatten()
            .unwrap_or_else(|| (0..m * n).map(dot).collect())
    }

    /// No narrower than term by term: what holds for only some terms of a lane is charged to all.
    fn dots_by_totals(rows: &[Self], columns: &[Self], k: usize) -> Option<Vec<Self>> {
        let model = Model::current().with(rows[0].model).with(columns[0].model);
        let (a, b) = (Lanes::new(rows, k, model)?, Lanes::new(columns, k, model)?);
        let (a_abs, b_abs) = (a.centres.abs(), b.centres.abs());
        let (centres, sizes) = (a.centres.dot(&b.centres.t()), a_abs.dot(&b_abs.t()));
        let mut radii = Array2::zeros(centres.dim());
        for (left, right) in [(&a_abs, &b.radii), (&a.radii, &(b_abs + &b.radii))] {
            if [left, right].iter().all(|factor| factor.iter().any(|&each| each != 0.0)) {
                radii += &left.dot(&right.t());
            }
        }
        let total = |((row, column), &centre): ((usize, usize), &f64)| {
            let (own, other) = (&a.summaries[row], &b.summaries[column]);
            let nonzero: u32 =
                own.nonzero.iter().zip(&other.nonzero).map(|(a, b)| (a & b).count_ones()).sum();
            let gain = if own.has_products || other.has_products { own.gain * other.gain } else { 0.0 };
            let reordered =
                if gain > model.precision().greatest { f64::INFINITY } else { gain * model.underflow() };
            let radius =
                radii[[row, column]] + if nonzero > 0 { f64::from(nonzero) * reordered } else { 0.0 };
            let sum = Sum::of_products(
                sizes[[row, column]] + radius,
                k as u32,
                nonzero,
                own.is_whole && other.is_whole,
            );
            let cuts = i32::from(own.is_long) + i32::from(other.is_long);
            let (sum, cut) =
                if cuts > 0 { sum.stretched((1.0 + TF32_ERROR).powi(cuts) - 1.0) } else { (sum, 0.0) };
            Self { centre, radius: radius + cut, due: Due::Sum(sum), gain: 0.0, model }
        };
        Some(centres.indexed_iter().map(total).collect())
    }
}

#[cfg(test)]
mod tests {
    use opdiff_contract::DType;

    use super::*;
    use crate::case::Allowance;
    use crate::noise::Noise;
    use crate::scalar;

    #[test]
    fn totals_give_the_bounds_of_the_terms() {
        for seed in 0..200 {
            let mut noise = Noise::new(seed);
            let model = Model::new(DType::F32, &[noise.pick(&[Allowance::Ties, Allowance::Tf32])]);
            let [rows, columns] = [(); 2].map(|()| {
                let (kind, zeros) = (noise.below(3), noise.pick(&[1, 2, 50]));
                let element = |_| {
                    let value = if noise.one_in(zeros) { 9.0 * noise.signed_unit() } else { 0.0 };
                    let bits = scalar::nearest(DType::F32, if kind == 0 { value.round() } else { value });
                    let stored = Real::stored(DType::F32, bits, model);
                    if kind == 2 { (stored * stored).to(DType::F16) } else { stored }
                };
                (0..LEAST_LANES * 70).map(element).collect::<Vec<_>>()
            });
            for (at, own) in
                Real::dots(&rows, &columns, [LEAST_LANES, LEAST_LANES, 70]).into_iter().enumerate()
            {
                let terms =
                    Real::dots(&rows[at / LEAST_LANES * 70..], &columns[at % LEAST_LANES * 70..], [1, 1, 70])
                        [0];
                assert!((own.value() - terms.value()).abs() <= 1e-6 * terms.radius(), "seed {seed}");
                assert!(
                    (0.999 * terms.radius()..=2.1 * terms.radius() + 1e-30).contains(&own.radius()),
                    "seed {seed}: {own:?} {terms:?}"
                );
            }
        }
    }
}
