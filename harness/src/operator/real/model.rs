//! The hardware that a lawful kernel runs on: its precision, and how exact each of its steps is.

use opdiff_contract::DType;

use crate::case::Allowance;

use std::cell::Cell;

/// How many times the radius an output may be off. It admits rearrangements of equal quality, such as an
/// online softmax or Welford's variance, which take other steps than the reference but no worse ones.
pub const MARGIN: f64 = 2.0;

/// The centre is itself computed in `f64`, so each step is charged for that rounding as well.
pub const CENTRE_ROUNDOFF: f64 = f64::EPSILON / 2.0;

/// The most that a tensor core changes a factor, relative to it, by cutting it to ten fraction bits.
pub const TF32_ERROR: f64 = 1.0 / 1024.0;

/// The error of each step under `fast-math`: that of OpenCL's `half_` functions.
const FAST_ERROR: f64 = 1.0 / 1024.0;

/// A floating-point format.
#[derive(Clone, Copy, Debug)]
pub struct Precision {
    pub dtype: DType,
    /// The most that rounding to nearest changes a normal number, relative to it.
    pub roundoff: f64,
    pub least_normal: f64,
    pub greatest: f64,
}

/// In the order of [`Model`]'s lowest bits.
const PRECISIONS: &[Precision; 4] = &[
    Precision::new(DType::F32, 24, f32::MIN_POSITIVE as f64, f32::MAX as f64),
    Precision::new(DType::F64, 53, f64::MIN_POSITIVE, f64::MAX),
    Precision::new(DType::F16, 11, 1.0 / 16384.0, 65504.0),
    Precision::new(DType::BF16, 8, f32::MIN_POSITIVE as f64, f32::from_bits(0x7f7f_0000) as f64),
];

impl Precision {
    const fn new(dtype: DType, digits: u32, least_normal: f64, greatest: f64) -> Self {
        Self { dtype, roundoff: 1.0 / (1u64 << digits) as f64, least_normal, greatest }
    }

    /// Integers are computed with in `f32`.
    #[inline]
    fn position(dtype: DType) -> usize {
        match dtype {
            DType::F64 => 1,
            DType::F16 => 2,
            DType::BF16 => 3,
            _ => 0,
        }
    }

    #[inline]
    pub fn of(dtype: DType) -> &'static Self {
        &PRECISIONS[Self::position(dtype)]
    }

    /// As [`nearest`](crate::scalar::nearest) rounds, but quicker, since every bound is rounded several times.
    #[inline]
    pub fn round(&self, value: f64) -> f64 {
        if self.dtype == DType::F64 {
            return value;
        }
        let single = f64::from(value as f32);
        if self.dtype == DType::F32 {
            return single;
        }
        // Beside this number, an `f64` keeps just the digits that the format does.
        let binade = f64::from_bits(single.to_bits() & f64::INFINITY.to_bits());
        let large = binade.clamp(self.least_normal, self.greatest) * (self.roundoff * (1u64 << 53) as f64);
        let size = (single.abs() + large) - large;
        (if size > self.greatest { f64::INFINITY } else { size }).copysign(single)
    }
}

/// How exact a step is that hardware does not round correctly.
#[derive(Clone, Copy)]
pub struct Accuracy {
    pub ulps: f64,
    /// A further error, in ulps of 1, of a function whose usual formulas cancel near its zero.
    pub near_zero: f64,
}

impl Accuracy {
    pub const DIVIDE: Self = Self::relative(2.5);
    pub const SQRT: Self = Self::relative(3.0);
    pub const RSQRT: Self = Self::relative(2.0);
    pub const LN: Self = Self::cancelling(5.0);
    pub const TANH: Self = Self::cancelling(5.0);
    pub const ERF: Self = Self::cancelling(16.0);
    pub const SIN: Self = Self::cancelling(4.0);

    /// An exponential magnifies the rounding of `x · log₂e`.
    pub fn exp(size: f64) -> Self {
        Self::relative(3.0 + 2.0 * size)
    }

    const fn relative(ulps: f64) -> Self {
        Self { ulps, near_zero: 0.0 }
    }

    const fn cancelling(ulps: f64) -> Self {
        Self { ulps, near_zero: 4.0 }
    }
}

/// A working precision and some allowances, as bits. The numbers of a call have one model or have no
/// bit set, so the model of a step is the union of its operands'.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Model(u8);

thread_local! {
 static CURRENT: Cell<Model> = const { Cell::new(Model::PLAIN) };
}

impl Model {
    /// `f32`, with no allowance.
    pub const PLAIN: Self = Self(0);
    const PRECISION: u8 = 0b11;
    const TF32: u8 = 1 << 2;
    const TRUNCATES: u8 = 1 << 3;
    const FAST: u8 = 1 << 4;
    const FLUSHES: u8 = 1 << 5;
    const TIES: u8 = 1 << 6;

    /// For a call in `dtype`.
    pub fn new(dtype: DType, allow: &[Allowance]) -> Self {
        let own = Precision::position(dtype) as u8;
        let bits = allow.iter().map(|allowance| match allowance {
            Allowance::NarrowAccumulator => own,
            Allowance::Tf32 if dtype != DType::F64 => Self::TF32,
            Allowance::Truncating => Self::TRUNCATES,
            Allowance::FastMath if dtype != DType::F64 => Self::FAST | Self::FLUSHES,
            Allowance::FlushSubnormals => Self::FLUSHES,
            Allowance::Ties => Self::TIES,
            Allowance::Tf32 | Allowance::FastMath | Allowance::Rounding | Allowance::NanPayload => 0,
        });
        Self(bits.fold(if dtype == DType::F64 { own } else { 0 }, |all, bit| all | bit))
    }

    /// Runs a reference. The constants that it makes get this model, which matters to steps on constants alone.
    pub fn apply_to<T>(self, reference: impl FnOnce() -> T) -> T {
        let outer = CURRENT.replace(self);
        let result = reference();
        CURRENT.set(outer);
        result
    }

    pub(super) fn current() -> Self {
        CURRENT.get()
    }

    #[inline]
    pub(super) fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    #[inline]
    pub(super) fn precision(self) -> &'static Precision {
        &PRECISIONS[usize::from(self.0 & Self::PRECISION)]
    }

    #[inline]
    pub(super) fn has_tf32(self) -> bool {
        self.0 & Self::TF32 != 0
    }

    #[inline]
    pub(super) fn truncates(self) -> bool {
        self.0 & Self::TRUNCATES != 0
    }

    #[inline]
    pub(super) fn flushes(self) -> bool {
        self.0 & Self::FLUSHES != 0
    }

    pub(super) fn takes_any_tie(self) -> bool {
        self.0 & Self::TIES != 0
    }

    /// The most that one step loses to underflow. Which partial results are tiny depends on the order of the
    /// steps, so each may lose all that is subnormal; only `f16`, where that is no small loss, must keep it.
    #[inline]
    pub(super) fn underflow(self) -> f64 {
        let Precision { dtype, roundoff, least_normal, .. } = *self.precision();
        if dtype == DType::F16 && !self.flushes() { least_normal * roundoff } else { least_normal }
    }

    /// A size below which only underflow is at work.
    #[inline]
    pub(super) fn negligible(self) -> f64 {
        self.underflow() / self.precision().roundoff
    }

    /// The error of a step of this `accuracy`, whose result is at most `size`.
    pub(super) fn error(self, accuracy: Accuracy, size: f64) -> f64 {
        let ulp = 2.0 * (self.precision().roundoff + CENTRE_ROUNDOFF);
        let least = if self.0 & Self::FAST != 0 { FAST_ERROR } else { 0.0 };
        let near_zero = if accuracy.near_zero > 0.0 { (accuracy.near_zero * ulp).max(least) } else { 0.0 };
        (accuracy.ulps * ulp).max(least) * size + near_zero + self.underflow()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scalar;

    #[test]
    fn rounding_to_sixteen_bits_is_that_of_the_formats() {
        for dtype in [DType::F16, DType::BF16] {
            for bits in 0..0xffff {
                let [own, next] = [bits, bits + 1].map(|bits| scalar::real(dtype, bits));
                let middle = ((own + next) / 2.0) as f32;
                let near = [middle.next_down(), middle, middle.next_up()].map(f64::from);
                for value in [own, own * 1.0003, own * 1.003, own * 1e9]
                    .into_iter()
                    .chain(near)
                    .filter(|value| !value.is_nan())
                {
                    let right = scalar::real(dtype, scalar::nearest(dtype, value));
                    assert_eq!(
                        Precision::of(dtype).round(value).to_bits(),
                        right.to_bits(),
                        "{value} in {dtype}"
                    );
                }
            }
        }
    }
}
