//! Shuffles within each 16-byte block of a vector. At AVX2, which has two blocks, one that crosses them costs
//! several times as much. Lanes have `SIZE` bytes.

use fearless_simd::prelude::*;
use fearless_simd::u8x16;

use crate::simd::lanes::bytes;

/// Whether `S` has two blocks. The functions here take a vector of any other width as one.
pub const fn has_two_blocks<S: Simd>() -> bool {
    cfg!(target_arch = "x86_64") && bytes::<S>() == 32
}

macro_rules! shuffles {
    ($(#[$doc:meta] $name:ident, $whole:ident;)*) => {$(
        #[$doc]
        #[inline(always)]
        pub fn $name<S: Simd, const SIZE: usize>(a: S::u8s, b: S::u8s) -> [S::u8s; 2] {
            #[inline(always)]
            fn whole<S: Simd, V: SimdBase<S, ByteVector = S::u8s>>(a: S::u8s, b: S::u8s) -> [S::u8s; 2] {
                let (first, second) = V::from_bytes(a).$whole(V::from_bytes(b));
                [first.to_bytes(), second.to_bytes()]
            }
            #[cfg(target_arch = "x86_64")]
            if let fearless_simd::Level::Avx2(token) = a.token().level() {
                let (first, second) = avx2::$name(token, SIZE, avx2::own(token, a.as_slice()), avx2::own(token, b.as_slice()));
                return [S::u8s::from_slice(a.token(), first.as_slice()), S::u8s::from_slice(a.token(), second.as_slice())];
            }
            match SIZE {
                1 => whole::<S, S::u8s>(a, b),
                2 => whole::<S, S::u16s>(a, b),
                4 => whole::<S, S::u32s>(a, b),
                _ => whole::<S, S::u64s>(a, b),
            }
        }
    )*};
}

shuffles! {
    /// The lanes of `a` and `b` in turn: from each block's first half, and from its second. With two blocks, lanes may be whole blocks.
    zip, interleave;
    /// The even and the odd lanes of each block of `a` followed by that of `b`.
    unzip, deinterleave;
}

/// A vector of these two blocks, or of the first if it has only one.
#[inline(always)]
pub fn joined<S: Simd>(simd: S, first: [u8; 16], second: [u8; 16]) -> S::u8s {
    let both = u8x16::load_array(simd, first).combine(u8x16::load_array(simd, second));
    S::u8s::from_slice(simd, &both.as_slice()[..bytes::<S>()])
}

/// Undoes what [`unzip`] does to the order of two blocks.
#[inline(always)]
pub fn in_order<S: Simd>(vector: S::u8s) -> S::u8s {
    #[cfg(target_arch = "x86_64")]
    if let fearless_simd::Level::Avx2(token) = vector.token().level() {
        return S::u8s::from_slice(
            vector.token(),
            avx2::in_order(token, avx2::own(token, vector.as_slice())).as_slice(),
        );
    }
    vector
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;

    use fearless_simd::prelude::*;
    use fearless_simd::{Avx2, kernel, u8x32};

    type Vector = u8x32<Avx2>;

    #[inline(always)]
    pub fn own(token: Avx2, bytes: &[u8]) -> Vector {
        u8x32::from_slice(token, bytes)
    }

    kernel!(
        #[inline(always)]
        pub fn zip(token: Avx2, size: usize, a: Vector, b: Vector) -> (Vector, Vector) {
            let (a, b) = (a.into(), b.into());
            let (first, second) = match size {
                1 => (_mm256_unpacklo_epi8(a, b), _mm256_unpackhi_epi8(a, b)),
                2 => (_mm256_unpacklo_epi16(a, b), _mm256_unpackhi_epi16(a, b)),
                4 => (_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b)),
                8 => (_mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b)),
                _ => (_mm256_permute2x128_si256::<0x20>(a, b), _mm256_permute2x128_si256::<0x31>(a, b)),
            };
            (first.simd_into(token), second.simd_into(token))
        }
    );

    kernel!(
        #[inline(always)]
        pub fn unzip(token: Avx2, size: usize, a: Vector, b: Vector) -> (Vector, Vector) {
            // Each block's even lanes go to its first half.
            let picks = u8x32::from_fn(
                token,
                crate::inlined!(|at| (at % 8 / size * 2 * size + at % 16 / 8 * size + at % size) as u8),
            );
            let (a, b) =
                (_mm256_shuffle_epi8(a.into(), picks.into()), _mm256_shuffle_epi8(b.into(), picks.into()));
            (_mm256_unpacklo_epi64(a, b).simd_into(token), _mm256_unpackhi_epi64(a, b).simd_into(token))
        }
    );

    kernel!(
        #[inline(always)]
        pub fn in_order(token: Avx2, vector: Vector) -> Vector {
            _mm256_permute4x64_epi64::<0b11_01_10_00>(vector.into()).simd_into(token)
        }
    );
}
