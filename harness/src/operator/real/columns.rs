//! The commonest steps, for all usual elements of a [`Batch`] at once.
//!
//! Each loop takes just one way through the step of [`Real`], without a branch, so that it is vectorised. It leaves NaN
//! for any element that might go another way, which then takes the step itself. So the results are `Real`'s to the bit.
//! The loops are inlined into the caller, which chooses the instructions.

use opdiff_contract::half::slice::HalfFloatSliceExt;
use opdiff_contract::half::{bf16, f16};
use opdiff_contract::{DType, Spec};

use super::batch::{Batch, Column, places_of_nan};
use super::model::{MARGIN, Model, Precision};
use super::output::{VAGUE, before_last_rounding, is_vague};
use super::sum::Sum;
use super::{Ball, Due, Real};
use crate::case::Tensor;
use crate::operator::Answer;
use crate::operator::bound::Bounds;
use crate::scalar;

/// The model that the loops are for. It is that of most calls; under another, each element takes each step itself.
const PLAIN: Model = Model::PLAIN;

#[inline(always)]
fn only_if(is_usual: bool, centre: f64) -> f64 {
    if is_usual { centre } else { f64::NAN }
}

impl Ball {
    /// Whether it is finite, and neither zero nor a term that counts as lost.
    #[inline(always)]
    fn is_ordinary(self) -> bool {
        (self.size() >= PLAIN.negligible()) & (self.size() < f64::INFINITY)
    }

    #[inline(always)]
    fn is_integer(self) -> bool {
        self.is_exact() & (self.centre.trunc() == self.centre)
    }
}

/// The usual elements of a batch, as terms of a sum.
struct Terms {
    each: Sum,
    centres: Column,
    radii: Column,
    sizes: Column,
}

impl Batch {
    #[inline(always)]
    fn is_plain(&self) -> bool {
        self.kind.model == PLAIN && !matches!(self.kind.due, Due::Between(..))
    }

    /// A number for each element, from the ball that it has inherited and the size of its sum.
    #[inline(always)]
    fn column(&self, number: impl Fn(Ball, f64) -> f64) -> Column {
        let ([centres, radii, _, sizes], mut column) = (&*self.columns, [0.0; Self::MOST]);
        for at in 0..self.len() {
            column[at] = number(Ball { centre: centres[at], radius: radii[at] }, sizes[at]);
        }
        column
    }

    /// As [`Real::ball_in`].
    #[inline(always)]
    fn radii(&self, is_mean: bool) -> Column {
        let narrow = match self.kind.due {
            Due::Stored | Due::Constant | Due::Settled | Due::Between(..) => return self.columns[1],
            Due::Sum(sum) => {
                return self.column(
                    #[inline(always)]
                    |own, size| sum.sized(size).radius_as_operand(own, is_mean, PLAIN),
                );
            }
            Due::Cast(narrow) => *narrow,
            Due::InexactConstant => *PLAIN.precision(),
        };
        self.column(
            #[inline(always)]
            |own, _| Real::radius_after_cast(own, &narrow, PLAIN),
        )
    }

    /// As [`Real::radius_before_last_rounding`].
    #[inline(always)]
    fn radii_before_last_rounding(&self) -> Column {
        match self.kind.due {
            Due::Sum(sum) => self.column(
                #[inline(always)]
                |own, size| sum.sized(size).radius_as_result(own, PLAIN),
            ),
            Due::InexactConstant => [0.0; _],
            _ => self.radii(false),
        }
    }

    /// As [`Real::terms`].
    #[inline(always)]
    fn terms(&self) -> Terms {
        let [mut centres, radii, _, mut sizes] = *self.columns;
        if let Due::Sum(each) = self.kind.due {
            return Terms { each, centres, radii, sizes };
        }
        let radii = self.radii(false);
        for at in 0..self.len() {
            let term = Ball { centre: centres[at], radius: radii[at] };
            (centres[at], sizes[at]) =
                (only_if(term.is_ordinary() & !term.is_integer(), term.centre), term.size());
        }
        Terms { each: Sum::term(Ball { centre: 0.5, radius: 0.0 }), centres, radii, sizes }
    }

    /// Each plus the one at its place in `other`.
    #[must_use]
    #[inline(always)]
    pub fn plus(&self, other: &Self) -> Self {
        let element: &dyn Fn(usize) -> Real = &|at| self.get(at) + other.get(at);
        if !(self.is_plain() && other.is_plain()) {
            return Self::from_fn(self.len(), element);
        }
        let (a, b) = (self.terms(), other.terms());
        let mut result = Self::blank(Real { due: Due::Sum(a.each.joined(b.each)), ..self.kind }, self.len());
        let [centres, radii, _, sizes] = &mut *result.columns;
        for at in 0..self.len() {
            let centre = a.centres[at] + b.centres[at];
            centres[at] = only_if(centre.is_finite(), centre);
            (radii[at], sizes[at]) = (a.radii[at] + b.radii[at], a.sizes[at] + b.sizes[at]);
        }
        result.mended(element)
    }

    /// `sum` with each of them added in turn.
    #[inline(always)]
    pub fn added_to(&self, mut sum: Real) -> Real {
        if !self.is_plain() {
            return self.iter().fold(sum, |sum, term| sum + term);
        }
        let (terms, mut next) = (self.terms(), 0);
        while next < self.len() {
            sum += self.get(next);
            next += 1;
            let (Due::Sum(so_far), PLAIN) = (sum.due, sum.model) else { continue };
            let (start, mut size) = (next, so_far.size);
            while next < self.len() && (sum.centre + terms.centres[next]).is_finite() {
                sum.centre += terms.centres[next];
                sum.radius += terms.radii[next];
                size += terms.sizes[next];
                next += 1;
            }
            if next > start {
                sum.due = Due::Sum(so_far.joined(terms.each.times((next - start) as u32)).sized(size));
            }
        }
        sum
    }

    /// Each times the one at its place in `other`.
    #[must_use]
    #[inline(always)]
    pub fn times(&self, other: &Self) -> Self {
        let element: &dyn Fn(usize) -> Real = &|at| self.get(at) * other.get(at);
        let has_one = |own: &Self| own.kind.is_constant() && own.columns[0][..own.len()].contains(&1.0);
        if !(self.is_plain() && other.is_plain()) || has_one(self) || has_one(other) {
            return Self::from_fn(self.len(), element);
        }
        let (a_radii, b_radii) = (self.radii(other.kind.is_constant()), other.radii(self.kind.is_constant()));
        let ([a_centres, _, a_gains, a_sizes], [b_centres, _, b_gains, b_sizes]) =
            (&*self.columns, &*other.columns);
        let mut result =
            Self::blank(Real { due: Due::Sum(Sum::product(0.0, false, 0)), ..self.kind }, self.len());
        let [centres, radii, gains, sizes] = &mut *result.columns;
        for at in 0..self.len() {
            let a = Ball { centre: a_centres[at], radius: a_radii[at] };
            let b = Ball { centre: b_centres[at], radius: b_radii[at] };
            let with_gain = |gain| Real { gain, ..Real::UNCHECKED };
            (radii[at], gains[at]) =
                with_gain(a_gains[at]).product_error(with_gain(b_gains[at]), [a, b], PLAIN);
            let centre = a.centre * b.centre;
            let is_whole = Ball { centre, radius: a.radius + b.radius }.is_integer();
            let fits = a_sizes[at] * b.size() + b_sizes[at] * a.size() <= PLAIN.precision().greatest;
            centres[at] = only_if(a.is_ordinary() & b.is_ordinary() & fits & !is_whole, centre);
            sizes[at] = centre.abs() + radii[at];
        }
        result.mended(element)
    }

    /// As [`Real::stored_as`].
    #[must_use]
    #[inline(always)]
    pub fn stored_as(&self, dtype: DType) -> Self {
        let element: &dyn Fn(usize) -> Real = &|at| self.get(at).stored_as(dtype);
        let centres = match dtype {
            _ if !self.is_plain() || matches!(self.kind.due, Due::Cast(own) if own.dtype == dtype) => None,
            DType::F32 => Some(self.centres_unless_held(DType::F32)),
            DType::F16 => Some(self.centres_unless_held(DType::F16)),
            DType::BF16 => Some(self.centres_unless_held(DType::BF16)),
            _ => None,
        };
        let Some(centres) = centres else { return Self::from_fn(self.len(), element) };
        let mut result = Self::blank(Real { due: Due::Cast(Precision::of(dtype)), ..self.kind }, self.len());
        let [own_centres, radii, gains, _] = &mut *result.columns;
        (*own_centres, *radii, *gains) = (centres, self.radii_before_last_rounding(), self.columns[2]);
        result.mended(element)
    }

    /// NaN for those that may be exactly a number of `dtype`.
    #[inline(always)]
    fn centres_unless_held(&self, dtype: DType) -> Column {
        self.column(
            #[inline(always)]
            |own, _| {
                only_if(
                    !(own.is_exact() & (Precision::of(dtype).round(own.centre) == own.centre)),
                    own.centre,
                )
            },
        )
    }

    /// As [`Real::answer`].
    #[inline(always)]
    pub fn answer(&self, dtype: DType, typical: f64) -> Answer {
        let (len, spec) = (self.len(), Spec::new(dtype, [self.len()]));
        let is_computed = match self.kind.due {
            Due::Cast(narrow) => narrow.dtype == dtype,
            due => matches!(due, Due::Sum(_) | Due::Settled),
        };
        let mut centres = self.columns[0][..len].to_vec();
        let singles = centres.iter().map(|&centre| centre as f32);
        let ([lows, highs], mut exact) = match Some(dtype).filter(|_| self.is_plain() && is_computed) {
            Some(DType::F32) => (
                self.ends(DType::F32, typical),
                Vec::from_iter(singles.map(f32::to_le_bytes)).into_flattened(),
            ),
            Some(DType::F16) => {
                let mut halves = vec![f16::ZERO; len];
                halves.convert_from_f32_slice(&Vec::from_iter(singles));
                (
                    self.ends(DType::F16, typical),
                    Vec::from_iter(halves.into_iter().map(f16::to_le_bytes)).into_flattened(),
                )
            }
            Some(DType::BF16) => {
                let halves = singles.map(|own| bf16::from_f32(own).to_le_bytes());
                (self.ends(DType::BF16, typical), Vec::from_iter(halves).into_flattened())
            }
            _ => return Real::answer(spec, &Vec::from_iter(self.iter()), typical),
        };
        let mut bounds =
            Bounds::between(dtype, lows[..len].iter().zip(&highs).map(|(&low, &high)| [low, high]));
        for at in places_of_nan(&lows[..len]) {
            let own = self.get(at);
            centres[at] = own.centre;
            scalar::set(&mut exact, dtype, at, own.nearest(dtype));
            bounds.set(at, own.bound(dtype, typical));
        }
        Answer { exact: Tensor::new(spec, exact), bounds, centres }
    }

    /// The low and the high ends that [`Real::bound`] gives a computed element; NaN where they may be vague or missing.
    #[inline(always)]
    fn ends(&self, dtype: DType, typical: f64) -> [Column; 2] {
        let radii = if let Due::Cast(_) = self.kind.due {
            self.columns[1]
        } else {
            self.radii_before_last_rounding()
        };
        let ([mut lows, mut highs], own) = ([[0.0; Self::MOST]; 2], Precision::of(dtype));
        for at in 0..self.len() {
            let ball = Ball { centre: self.columns[0][at], radius: radii[at] };
            let ends = ball.ends(MARGIN);
            let [low, high] = before_last_rounding(ends, None, dtype, PLAIN);
            let is_sharp = !is_vague(ends, VAGUE * ball.centre.abs().max(typical), dtype, PLAIN);
            (lows[at], highs[at]) =
                (only_if(is_sharp & ball.size().is_finite(), own.round(low)), own.round(high));
        }
        [lows, highs]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::case::Allowance;
    use crate::noise::Noise;

    const FLOATS: [DType; 4] = [DType::F16, DType::BF16, DType::F32, DType::F64];

    /// Mostly ordinary numbers of one scale, and some of each sort that takes another branch.
    fn input(noise: &mut Noise, len: usize, model: Model) -> Batch {
        let dtype = noise.pick(&[DType::F16, DType::BF16, DType::F32, DType::F32, DType::F64, DType::I32]);
        let scale = noise.pick(&[1.0, 1.0, 1.0, 200.0, 1e-4, 1e-20, 1e19, 1e38]);
        let mut bytes = vec![0; len * dtype.size()];
        for at in 0..len {
            let bits = match noise.below(16) {
                0 => noise.bits(),
                1 => noise.below(4) as u128,
                2 => scalar::nearest(dtype, noise.below(9) as f64 / 2.0 - 2.0),
                3 if noise.one_in(8) => scalar::nearest(dtype, f64::NEG_INFINITY),
                _ => scalar::nearest(dtype, 2.0 * scale * noise.signed_unit()),
            };
            scalar::set(&mut bytes, dtype, at, bits);
        }
        let each = |at| Real::stored(dtype, scalar::get(&bytes, dtype, at), model);
        checked(Batch::stored(dtype, &bytes, model), each)
    }

    fn checked(batch: Batch, each: impl Fn(usize) -> Real) -> Batch {
        for (at, own) in batch.iter().enumerate() {
            assert_eq!(format!("{own:?}"), format!("{:?}", each(at)));
        }
        batch
    }

    fn formula(noise: &mut Noise, len: usize, model: Model, depth: u32) -> Batch {
        if depth == 0 {
            let constant = model.apply_to(|| Real::from(noise.pick(&[1.0, 0.1, 0.5, 3.0, 0.0, f64::NAN])));
            return match noise.below(6) {
                0 => checked(Batch::repeated(constant, len), |_| constant),
                _ => input(noise, len, model),
            };
        }
        let [a, b] = [0; 2].map(|_| {
            let depth = noise.below(depth as usize) as u32;
            formula(noise, len, model, depth)
        });
        let dtype = noise.pick(&FLOATS);
        match noise.below(8) {
            0 | 1 => checked(a.plus(&b), |at| a.get(at) + b.get(at)),
            2..=4 => checked(a.times(&b), |at| a.get(at) * b.get(at)),
            5 | 6 => checked(a.stored_as(dtype), |at| a.get(at).stored_as(dtype)),
            _ => Batch::from_fn(len, &|at| a.get(at) / b.get(at)),
        }
    }

    #[test]
    fn a_batch_gives_just_what_its_elements_do() {
        for seed in 0..4000 {
            let noise = &mut Noise::new(seed);
            let model = match noise.below(8) {
                0 => Model::new(DType::F16, &[Allowance::FlushSubnormals, Allowance::Tf32]),
                _ => PLAIN,
            };
            let len = if seed % 64 == 0 { Batch::MOST } else { 1 + noise.below(40) };
            let batch = formula(noise, len, model, seed as u32 % 5);
            let (all, start) = (Vec::from_iter(batch.iter()), model.apply_to(Real::default));
            let sum = all.iter().fold(start, |sum, term| sum + term);
            assert_eq!(format!("{:?}", batch.added_to(start)), format!("{sum:?}"), "seed {seed}");
            for dtype in FLOATS {
                let (own, right) =
                    (batch.answer(dtype, 0.5), Real::answer(Spec::new(dtype, [len]), &all, 0.5));
                assert_eq!(own.exact, right.exact, "seed {seed}");
                for (at, real) in all.iter().enumerate() {
                    let right = (real.bound(dtype, 0.5), real.centre);
                    assert_eq!(
                        format!("{:?}", (own.bound(at), own.centre(at))),
                        format!("{right:?}"),
                        "seed {seed}"
                    );
                }
            }
        }
    }
}
