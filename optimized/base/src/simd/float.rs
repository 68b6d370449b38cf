//! Moves `f32`, `f16` and `bf16` elements into and out of `f32` lanes.

use fearless_simd::prelude::*;

use crate::memory::opaque;
use crate::simd::lanes::{get, on_x86};

/// A float dtype. `raw` vectors hold one element for each 32-bit lane, packed at the front, and then zeros.
pub trait Float: Copy + Default + Send + Sync + 'static {
    const SIZE: usize;

    /// The elements' values.
    fn widen<S: Simd>(simd: S, raw: S::u8s) -> S::f32s;
    /// Rounds to nearest, ties to even. Any NaN becomes the canonical one.
    fn round<S: Simd>(simd: S, x: S::f32s) -> S::u8s;

    /// Stand-ins that compare as the elements do, and from which every bit can be had back.
    #[inline(always)]
    fn embed<S: Simd>(simd: S, raw: S::u8s) -> S::f32s {
        Self::widen(simd, raw)
    }
    /// The reverse of [`Float::embed`].
    fn extract<S: Simd>(x: S::f32s) -> S::u8s;
}

#[derive(Clone, Copy, Default)]
pub struct F32;
#[derive(Clone, Copy, Default)]
pub struct F16;
#[derive(Clone, Copy, Default)]
pub struct BF16;

#[inline(always)]
fn spread<S: Simd>(raw: S::u8s) -> S::u32s {
    S::u16s::from_bytes(raw).widen().0
}

#[inline(always)]
fn gather<S: Simd>(halves: S::u32s) -> S::u8s {
    halves.narrow(halves).to_bytes()
}

#[inline(always)]
fn canonical<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    x.is_nan().select(S::u32s::splat(simd, 0x7fc0_0000), x.bitcast::<S::u32s>()).bitcast()
}

impl Float for F32 {
    const SIZE: usize = 4;

    #[inline(always)]
    fn widen<S: Simd>(_: S, raw: S::u8s) -> S::f32s {
        raw.bitcast()
    }

    #[inline(always)]
    fn round<S: Simd>(simd: S, x: S::f32s) -> S::u8s {
        canonical(simd, x).to_bytes()
    }

    #[inline(always)]
    fn extract<S: Simd>(x: S::f32s) -> S::u8s {
        x.to_bytes()
    }
}

impl Float for BF16 {
    const SIZE: usize = 2;

    #[inline(always)]
    fn widen<S: Simd>(simd: S, raw: S::u8s) -> S::f32s {
        if const { S::u8s::LEN < 64 } {
            return (spread::<S>(raw) << 16).bitcast();
        }
        // If the compiler knew the picks, it would choose a swizzle that is slow on Intel's processors.
        let picks = crate::tabled!(1, |_row, at| if at % 4 < 2 { 63 } else { at / 4 * 2 + at % 2 });
        raw.swizzle_dyn(get(simd, &picks[0], opaque(0) as usize)).bitcast()
    }

    #[inline(always)]
    fn round<S: Simd>(simd: S, x: S::f32s) -> S::u8s {
        let bits = canonical(simd, x).bitcast::<S::u32s>();
        gather::<S>((bits + 0x7fff + ((bits >> 16) & 1)) >> 16)
    }

    #[inline(always)]
    fn extract<S: Simd>(x: S::f32s) -> S::u8s {
        gather::<S>(x.bitcast::<S::u32s>() >> 16)
    }
}

impl Float for F16 {
    const SIZE: usize = 2;

    #[inline(always)]
    fn widen<S: Simd>(_: S, raw: S::u8s) -> S::f32s {
        on_x86!(32, |raw| _mm256_cvtph_ps(_mm256_castsi256_si128(raw)));
        on_x86!(64, |raw| _mm512_cvtph_ps(_mm512_castsi512_si256(raw)));
        let halves = spread::<S>(raw);
        let magnitude = halves & 0x7fff;
        let rebiased = (magnitude << 13) + (112 << 23);
        // A subnormal's magnitude counts units of 2^-24.
        let subnormal = (magnitude.cast_signed().to_float::<S::f32s>() * (1.0 / 16_777_216.0)).to_bits();
        let finite = magnitude.cast_signed().simd_lt(0x0400).select(subnormal, rebiased);
        let unsigned = magnitude.cast_signed().simd_lt(0x7c00).select(finite, rebiased | 0x7f80_0000);
        (unsigned | ((halves ^ magnitude) << 16)).bitcast()
    }

    #[inline(always)]
    fn round<S: Simd>(simd: S, x: S::f32s) -> S::u8s {
        let x = canonical(simd, x);
        on_x86!(32, |x| _mm256_zextsi128_si256(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(x)));
        on_x86!(64, |x| _mm512_zextsi256_si512(_mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(x)));
        let magnitude = x.abs();
        let bits = magnitude.to_bits();
        let normal = (bits - (112 << 23) + 0xfff + ((bits >> 13) & 1)) >> 13;
        // Adding a half leaves units of 2^-24 in the low bits, rounded by the processor.
        let subnormal = (magnitude + 0.5).to_bits() - 0.5f32.to_bits();
        let finite = magnitude.simd_lt(1.0 / 16384.0).select(subnormal, normal);
        let special = x.is_nan().select(S::u32s::splat(simd, 0x7e00), S::u32s::splat(simd, 0x7c00));
        let sign = (x.bitcast::<S::u32s>() >> 16) & 0x8000;
        gather::<S>(magnitude.simd_lt(65536.0).select(finite, special) | sign)
    }

    /// Widening would quiet a signalling NaN. Read as the top of an `f32`, the bits of a number already
    /// order rightly; those of a NaN go to the bottom of an `f32` NaN.
    #[inline(always)]
    fn embed<S: Simd>(_: S, raw: S::u8s) -> S::f32s {
        let halves = spread::<S>(raw);
        (halves & 0x7fff).cast_signed().simd_gt(0x7c00).select(halves | 0x7fff_0000, halves << 16).bitcast()
    }

    #[inline(always)]
    fn extract<S: Simd>(x: S::f32s) -> S::u8s {
        gather::<S>(x.is_nan().select(x.bitcast::<S::u32s>(), x.bitcast::<S::u32s>() >> 16))
    }
}
