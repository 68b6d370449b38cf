//! The floats that are computed with in `f32`, and the NaN that arithmetic yields.

use opdiff_contract::Element;
use opdiff_contract::half::{bf16, f16};

/// Processors disagree on which NaN an operation yields, so every one becomes this one. It is hidden from
/// the compiler, to which one NaN is as good as another: after a square root it would drop the choice.
pub fn canonical_f32(x: f32) -> f32 {
    f32::from_bits(if x.is_nan() { std::hint::black_box(0x7fc0_0000) } else { x.to_bits() })
}

pub fn canonical_f64(x: f64) -> f64 {
    f64::from_bits(if x.is_nan() { std::hint::black_box(0x7ff8_0000_0000_0000) } else { x.to_bits() })
}

pub trait Float: Element {
    /// Exact, except that a signalling NaN may turn quiet.
    fn widen(self) -> f32;
    /// To nearest, ties to even; a NaN becomes the canonical one.
    fn round(x: f32) -> Self;
}

impl Float for f32 {
    fn widen(self) -> f32 {
        self
    }

    fn round(x: f32) -> Self {
        canonical_f32(x)
    }
}

impl Float for f16 {
    fn widen(self) -> f32 {
        self.to_f32_const()
    }

    fn round(x: f32) -> Self {
        if x.is_nan() { Self::from_bits(0x7e00) } else { Self::from_f32(x) }
    }
}

impl Float for bf16 {
    fn widen(self) -> f32 {
        self.to_f32()
    }

    fn round(x: f32) -> Self {
        if x.is_nan() { Self::from_bits(0x7fc0) } else { Self::from_f32(x) }
    }
}
