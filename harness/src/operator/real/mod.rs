//! Numbers that know how far a lawful kernel may stray from them. `docs/bounds.md` states the model.
//!
//! Every step keeps one promise: the true value, and whatever a lawful kernel computes, lie within the
//! radius of the centre once the roundings that are still due have been added to it.
#![forbid(unsafe_code)]

mod arithmetic;
#[cfg(any(test, feature = "host"))]
mod batch;
mod choices;
#[cfg(any(test, feature = "host"))]
mod columns;
mod functions;
mod matrix;
mod model;
mod output;
mod softmax;
#[cfg(test)]
mod soundness;
mod sum;
mod traced;
mod traits;

use opdiff_contract::DType;

#[cfg(feature = "host")]
pub use self::batch::Batch;
pub use self::model::Model;
use self::model::{CENTRE_ROUNDOFF, Precision};
use self::sum::Sum;
use crate::scalar::{self, Bits, Class, Float};

/// A number in a reference. Use it as you would an `f64`: it carries the exact value, and the error that a
/// lawful kernel may have made on the way to it.
///
/// ```
/// use opdiff::{Real, ndarray::array};
///
/// let x = array![3.0, 4.0].mapv(Real::from);
/// let length = x.dot(&x).sqrt();
/// assert_eq!(length.value(), 5.0);
/// assert!(length.radius() > 0.0 && length.radius() < 1e-5);
/// ```
///
/// A chain of additions is one sum, which a kernel may take in any order. There is no `<`, since a branch
/// would hide the outcome that a kernel's rounding may lead to: see [`Real::max`] and [`Real::select`].
#[derive(Clone, Copy, Debug)]
pub struct Real {
    centre: f64,
    /// Without what is `due`. It is infinite where nothing can be said.
    radius: f64,
    due: Due,
    /// Of a product or a quotient: its factors above one, multiplied. Zero for any other value.
    gain: f64,
    model: Model,
}

/// The rounding that a value has yet to be charged for. It waits, because the last rounding of an output
/// is applied to the ends of its interval, and because a sum may yet gain terms.
#[derive(Clone, Copy, Debug)]
enum Due {
    /// None: this is an input's element, which has at most been moved or had its sign changed.
    Stored,
    /// None: this is a number from the reference's text that every format holds.
    Constant,
    /// One: this is any other number from the reference's text.
    InexactConstant,
    /// None: the radius says it all.
    Settled,
    Sum(Sum),
    /// One to the working precision, and one to this dtype.
    Cast(&'static Precision),
    /// None: this is a whole number between these two.
    Between(f64, f64),
}

/// A value with nothing due.
#[derive(Clone, Copy)]
struct Ball {
    centre: f64,
    radius: f64,
}

impl Ball {
    /// The most that its magnitude may be.
    #[inline]
    fn size(self) -> f64 {
        self.centre.abs() + self.radius
    }

    #[inline]
    fn is_exact(self) -> bool {
        self.radius == 0.0
    }

    #[inline]
    fn is_unbounded(self) -> bool {
        self.radius == f64::INFINITY
    }

    /// Its ends, with the radius taken `times` over, and rounded outwards.
    #[inline(always)]
    fn ends(self, times: f64) -> [f64; 2] {
        let Self { centre, radius } = self;
        if self.is_exact() {
            return [centre; 2];
        }
        [(centre - times * radius).next_down(), (centre + times * radius).next_up()]
    }
}

impl Real {
    /// Negative infinity, from which a maximum starts.
    pub const NEG_INFINITY: Self = Self::constant(f64::NEG_INFINITY);

    /// A result that the definition leaves open. It counts as unchecked, as does all that is computed from it.
    pub const UNCHECKED: Self = Self { radius: f64::INFINITY, due: Due::Settled, ..Self::constant(0.0) };

    const fn constant(centre: f64) -> Self {
        Self { centre, radius: 0.0, due: Due::Constant, gain: 0.0, model: Model::PLAIN }
    }

    /// An element of an input.
    #[doc(hidden)]
    pub fn stored(dtype: DType, bits: Bits, model: Model) -> Self {
        let class = Class::of(dtype, bits);
        let centre =
            if class == Class::Nan { Float::of(dtype).widen_nan(bits) } else { scalar::real(dtype, bits) };
        // A kernel may read a subnormal as zero, and must convert a long integer to compute with it.
        let radius = match class {
            Class::Subnormal if model.flushes() => centre.abs(),
            _ if dtype.is_integer() => (centre - model.precision().round(centre)).abs(),
            _ => 0.0,
        };
        Self { centre, radius, due: Due::Stored, gain: 0.0, model }
    }

    /// A result with nothing due, unless a kernel could overflow on the way to it.
    #[inline]
    fn settled(centre: f64, radius: f64, model: Model) -> Self {
        let fits = centre.abs() + radius <= model.precision().greatest;
        Self {
            centre,
            radius: if fits { radius } else { f64::INFINITY },
            due: Due::Settled,
            gain: 0.0,
            model,
        }
    }

    /// A result that the rules for infinities and NaN decide, if `is_certain`.
    #[inline]
    fn forced(centre: f64, is_certain: bool, model: Model) -> Self {
        Self {
            centre,
            radius: if is_certain { 0.0 } else { f64::INFINITY },
            due: Due::Settled,
            gain: 0.0,
            model,
        }
    }

    /// The value as an operand of a step under `model`.
    #[inline]
    fn ball(self, model: Model) -> Ball {
        self.ball_in(model, false)
    }

    /// As [`Real::ball`], in a step that may make it a mean.
    #[inline(always)]
    fn ball_in(self, model: Model, is_mean: bool) -> Ball {
        let Self { centre, radius, .. } = self;
        let radius = match self.due {
            Due::Stored | Due::Constant | Due::Settled | Due::Between(..) => radius,
            Due::Sum(sum) => sum.radius_as_operand(Ball { centre, radius }, is_mean, model),
            Due::Cast(narrow) => Self::radius_after_cast(Ball { centre, radius }, narrow, model),
            Due::InexactConstant => {
                Self::radius_after_cast(Ball { centre, radius }, model.precision(), model)
            }
        };
        Ball { centre, radius }
    }

    #[inline(always)]
    fn radius_after_cast(ball: Ball, narrow: &Precision, model: Model) -> f64 {
        let working = model.precision();
        if !ball.centre.is_finite() {
            return ball.radius;
        }
        let first = if working.roundoff < narrow.roundoff {
            working.roundoff + narrow.roundoff
        } else {
            working.roundoff
        };
        let underflow =
            if model.flushes() { narrow.least_normal } else { narrow.least_normal * narrow.roundoff };
        let radius = ball.radius + (first + CENTRE_ROUNDOFF) * ball.size() + underflow.max(model.underflow());
        if ball.centre.abs() + radius <= narrow.greatest.min(working.greatest) {
            radius
        } else {
            f64::INFINITY
        }
    }

    /// Rounded to `dtype`, as by PyTorch's `to`. A kernel may do so here too, or stay more exact.
    ///
    /// # Panics
    /// Unless `dtype` is `f64`, `f32`, `f16` or `bf16`.
    #[must_use]
    #[inline]
    pub fn to(self, dtype: DType) -> Self {
        assert!(dtype.is_float(), "`Real::to` takes a float dtype, not {dtype}; `round` gives whole numbers");
        if self.radius == 0.0
            && self.centre.is_finite()
            && Precision::of(dtype).round(self.centre) == self.centre
            && self.radius() == 0.0
        {
            return if let Due::Sum(_) = self.due {
                Self::settled(self.centre, 0.0, self.model)
            } else {
                self
            };
        }
        // A kernel that skips the rounding may go on to take a product's factors in any order, so the gain stays.
        Self { radius: self.radius_before_last_rounding(), due: Due::Cast(Precision::of(dtype)), ..self }
    }

    /// Ends a sum, so that a kernel may not regroup its terms with later ones: `(a - b).rounded() - c`
    /// forbids `a - (b + c)`, which loses `c` where `a` and `b` are large.
    #[must_use]
    pub fn rounded(self) -> Self {
        self.to(self.model.precision().dtype)
    }

    #[inline(always)]
    fn radius_before_last_rounding(self) -> f64 {
        match self.due {
            Due::Sum(sum) => {
                sum.radius_as_result(Ball { centre: self.centre, radius: self.radius }, self.model)
            }
            Due::InexactConstant => 0.0,
            Due::Stored | Due::Constant | Due::Settled | Due::Cast(_) | Due::Between(..) => self.radius(),
        }
    }

    /// The exact value, as nearly as an `f64` holds it.
    #[inline]
    pub fn value(self) -> f64 {
        self.centre
    }

    /// How far from [`Real::value`] a kernel that follows the reference step by step may be. It is infinite
    /// where a kernel could overflow.
    #[inline]
    pub fn radius(self) -> f64 {
        self.ball(self.model).radius
    }
}

impl From<f64> for Real {
    /// A constant, which a kernel may first round to its own precision.
    fn from(value: f64) -> Self {
        let is_held = f64::from(value as f32) == value || value.is_nan();
        Self {
            due: if is_held { Due::Constant } else { Due::InexactConstant },
            model: Model::current(),
            ..Self::constant(value)
        }
    }
}
