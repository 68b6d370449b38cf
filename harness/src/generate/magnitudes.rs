//! Values for functions of single elements: of every size, and at the edges of rounding.

use opdiff_contract::DType;

use super::Values;
use crate::noise::Noise;
use crate::scalar::{self, Bits, Float};

/// The least and the greatest power of two for one tensor.
pub fn exponents(dtype: DType, noise: &mut Noise) -> [i32; 2] {
    let [least, most] =
        [1, Float::of(dtype).infinity() - 1].map(|bits| libm::ilogb(scalar::real(dtype, bits)));
    // Where activations bend; where they level off and `exp` ends; the ranges of the narrow floats; and all.
    let [low, high] =
        noise.pick(&[[-3, 3], [1, 6], [-12, 7], [-26, 16], [-26, 16], [-140, 6], [least, most]]);
    [low.max(least), high.min(most)]
}

/// A finite number. Those with few digits are often ties in a narrower dtype, and those with all ones round up
/// to the next power of two, or overflow.
pub fn number(dtype: DType, [low, high]: [i32; 2], noise: &mut Noise) -> Bits {
    let exponent = low + noise.below((high - low + 1) as usize) as i32;
    let (fraction, step) = (noise.signed_unit().abs(), 0.5f64.powi(1 + noise.below(12) as i32));
    let short = (fraction / step).floor() * step;
    let beside = short + noise.pick(&[-2.0, 2.0]) * Float::of(dtype).unit_roundoff();
    let fraction = noise.pick(&[fraction, fraction, fraction, fraction, short, short, beside, 1.0 - step]);
    let magnitude = scalar::nearest(dtype, libm::scalbn(1.0 + fraction, exponent));
    magnitude.min(Float::of(dtype).infinity() - 1) | noise.pick(&[0, scalar::top_bit(dtype)])
}

/// Any of the 256 values of an 8-bit float that is among these `values`.
pub fn any_byte(dtype: DType, values: Values, noise: &mut Noise) -> Bits {
    let bits = noise.below(256) as Bits;
    let is_drawn = match values {
        Values::All => true,
        Values::NoNan => !scalar::real(dtype, bits).is_nan(),
        Values::Finite => scalar::real(dtype, bits).is_finite(),
    };
    if is_drawn { bits } else { 0 }
}
