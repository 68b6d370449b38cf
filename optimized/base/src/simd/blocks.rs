//! Shuffles within each 16-byte block of a vector. At AVX2, which has two blocks, one that crosses them costs
//! several times as much. Lanes have `SIZE` bytes.

use fearless_simd::prelude::*;
use fearless_simd::u8x16;

use crate::simd::lanes::{bytes, on_x86};

/// Whether `S` has two blocks. Unless they say otherwise, the functions here take any other vector as one.
pub const fn has_two_blocks<S: Simd>() -> bool {
    cfg!(target_arch = "x86_64") && bytes::<S>() == 32
}

/// Two vectors of bytes from the `$method` of lanes of `SIZE` bytes.
macro_rules! whole {
    ($method:ident($a:ident, $b:ident)) => { whole!($method($a, $b), 1 u8s 2 u16s 4 u32s 8 u64s) };
    ($method:ident($a:ident, $b:ident), $($size:literal $lanes:ident)*) => {
        $(if const { SIZE == $size } {
            let (first, second) = S::$lanes::from_bytes($a).$method(S::$lanes::from_bytes($b));
            [first.to_bytes(), second.to_bytes()]
        } else)* { unreachable!() }
    };
}

/// The lanes of `a` and `b` in turn: from each block's first half, and from its second.
#[inline(always)]
pub fn zip<S: Simd, const SIZE: usize>(a: S::u8s, b: S::u8s) -> [S::u8s; 2] {
    on_x86!(32, |a, b| match SIZE {
        1 => [_mm256_unpacklo_epi8(a, b), _mm256_unpackhi_epi8(a, b)],
        2 => [_mm256_unpacklo_epi16(a, b), _mm256_unpackhi_epi16(a, b)],
        4 => [_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b)],
        _ => [_mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b)],
    });
    whole!(interleave(a, b))
}

/// The even and the odd lanes of each block of `a` followed by that of `b`.
#[inline(always)]
pub fn unzip<S: Simd, const SIZE: usize>(a: S::u8s, b: S::u8s) -> [S::u8s; 2] {
    on_x86!(32, |a, b| {
        // Each block's even lanes go to its first half.
        let picks =
            crate::tabled!(4, |log, at| ((2 * ((at % 8) >> log) + at % 16 / 8) << log) + at % (1 << log));
        let picks = bytemuck::pod_read_unaligned(&picks[SIZE.ilog2() as usize][..32]);
        let (a, b) = (_mm256_shuffle_epi8(a, picks), _mm256_shuffle_epi8(b, picks));
        [_mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b)]
    });
    whole!(deinterleave(a, b))
}

/// As [`unzip`] for lanes of 4 or 8 bytes, but it keeps to AVX-512's four blocks too.
#[inline(always)]
pub fn unzip_inside<S: Simd, const SIZE: usize>(a: S::u8s, b: S::u8s) -> [S::u8s; 2] {
    on_x86!(64, |a, b| match SIZE {
        4 => [_mm512_shuffle_ps::<0x88>(a, b), _mm512_shuffle_ps::<0xdd>(a, b)],
        _ => [_mm512_shuffle_ps::<0x44>(a, b), _mm512_shuffle_ps::<0xee>(a, b)],
    });
    unzip::<S, SIZE>(a, b)
}

/// The even and the odd blocks of `a` followed by `b`, at any width.
#[inline(always)]
pub fn unzip_blocks<S: Simd>(a: S::u8s, b: S::u8s) -> [S::u8s; 2] {
    on_x86!(64, |a, b| [_mm512_shuffle_f32x4::<0x88>(a, b), _mm512_shuffle_f32x4::<0xdd>(a, b)]);
    on_x86!(32, |a, b| [_mm256_permute2x128_si256::<0x20>(a, b), _mm256_permute2x128_si256::<0x31>(a, b)]);
    [a, b]
}

/// The 16-bit lanes of each block of `a` followed by that of `b`, saturated to signed bytes.
#[inline(always)]
pub fn narrow<S: Simd>(a: S::u8s, b: S::u8s) -> S::u8s {
    on_x86!(32, |a, b| _mm256_packs_epi16(a, b));
    S::i16s::from_bytes(a).saturating_narrow(S::i16s::from_bytes(b)).to_bytes()
}

/// A vector of these two blocks, or of the first if it has only one.
#[inline(always)]
pub fn of_blocks<S: Simd>(simd: S, first: [u8; 16], second: [u8; 16]) -> S::u8s {
    let both = u8x16::load_array(simd, first).combine(u8x16::load_array(simd, second));
    S::u8s::from_slice(simd, &both.as_slice()[..bytes::<S>()])
}

/// Undoes what [`unzip`] does to the order of two blocks.
#[inline(always)]
pub fn in_order<S: Simd>(vector: S::u8s) -> S::u8s {
    on_x86!(32, |vector| _mm256_permute4x64_epi64::<0b11_01_10_00>(vector));
    vector
}
