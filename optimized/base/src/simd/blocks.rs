//! Shuffles within each 16-byte block of a vector. At AVX2, which has two blocks, one that crosses them costs
//! several times as much. Lanes have `SIZE` bytes.

use fearless_simd::prelude::*;
use fearless_simd::u8x16;

use crate::simd::lanes::{bytes, get};

/// Whether `S` has two blocks. The functions here take a vector of any other width as one.
pub const fn has_two_blocks<S: Simd>() -> bool {
    cfg!(target_arch = "x86_64") && bytes::<S>() == 32
}

/// At AVX2, returns what a function of [`x86`] makes of these vectors.
macro_rules! if_two_blocks {
    ($simd:expr, $name:ident$([$size:ident])?($($vector:ident),*) $($nth:tt)*) => {
        #[cfg(target_arch = "x86_64")]
        if const { has_two_blocks::<S>() } {
            let (simd, token) = ($simd, $simd.level().as_avx2().expect("only AVX2 has two blocks"));
            let made = x86::$name(token, $($size,)? $(get(token, $vector.as_slice(), 0)),*);
            return ($(get(simd, made.$nth.as_slice(), 0)),*);
        }
    };
}

macro_rules! shuffles {
    ($(#[$doc:meta] $name:ident, $whole:ident;)*) => {$(
        #[$doc]
        #[inline(always)]
        pub fn $name<S: Simd, const SIZE: usize>(a: S::u8s, b: S::u8s) -> (S::u8s, S::u8s) {
            #[inline(always)]
            fn whole<S: Simd, V: SimdBase<S, ByteVector = S::u8s>>(a: S::u8s, b: S::u8s) -> (S::u8s, S::u8s) {
                let (first, second) = V::from_bytes(a).$whole(V::from_bytes(b));
                (first.to_bytes(), second.to_bytes())
            }
            if_two_blocks!(a.token(), $name[SIZE](a, b) 0 1);
            match SIZE {
                1 => whole::<S, S::u8s>(a, b),
                2 => whole::<S, S::u16s>(a, b),
                4 => whole::<S, S::u32s>(a, b),
                8 => whole::<S, S::u64s>(a, b),
                _ => unreachable!(),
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

/// As [`unzip`] for lanes of 4 or 8 bytes, but inside each of AVX-512's four blocks. Lanes of 16 bytes are whole blocks.
#[inline(always)]
pub fn unzip_quickly<S: Simd>(a: S::u8s, b: S::u8s, size: usize) -> (S::u8s, S::u8s) {
    #[cfg(target_arch = "x86_64")]
    if const { bytes::<S>() == 64 } {
        let (simd, token) = (a.token(), a.token().level().as_avx512().expect("only AVX-512 has four blocks"));
        let (even, odd) =
            x86::unzip_four(token, size, get(token, a.as_slice(), 0), get(token, b.as_slice(), 0));
        return (get(simd, even.as_slice(), 0), get(simd, odd.as_slice(), 0));
    }
    match size {
        4 => unzip::<S, 4>(a, b),
        8 => unzip::<S, 8>(a, b),
        _ if const { has_two_blocks::<S>() } => zip::<S, 16>(a, b),
        _ => (a, b),
    }
}

/// The 16-bit lanes of each block of `a` followed by that of `b`, saturated to signed bytes.
#[inline(always)]
pub fn narrow<S: Simd>(a: S::u8s, b: S::u8s) -> S::u8s {
    if_two_blocks!(a.token(), narrow(a, b) 0);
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
    if_two_blocks!(vector.token(), in_order(vector) 0);
    vector
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use fearless_simd::prelude::*;
    use fearless_simd::{Avx2, Avx512, kernel, u8x32, u8x64};

    type Vector = u8x32<Avx2>;
    type Wide = u8x64<Avx512>;

    macro_rules! kernels {
        ($($name:ident $arguments:tt -> $made:ty $body:block)*) => {
            $(kernel!(#[inline(always)] pub fn $name $arguments -> $made { $body });)*
        };
    }

    kernels! {
        zip(token: Avx2, size: usize, a: Vector, b: Vector) -> (Vector, Vector) {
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

        unzip(token: Avx2, size: usize, a: Vector, b: Vector) -> (Vector, Vector) {
            // Each block's even lanes go to its first half.
            let picks = crate::tabled!(4, |log, at| ((2 * ((at % 8) >> log) + at % 16 / 8) << log) + at % (1 << log));
            let picks = crate::simd::lanes::get(token, &picks[size.ilog2() as usize], 0).into();
            let (a, b) = (_mm256_shuffle_epi8(a.into(), picks), _mm256_shuffle_epi8(b.into(), picks));
            (_mm256_unpacklo_epi64(a, b).simd_into(token), _mm256_unpackhi_epi64(a, b).simd_into(token))
        }

        unzip_four(token: Avx512, size: usize, a: Wide, b: Wide) -> (Wide, Wide) {
            let (a, b) = (_mm512_castsi512_ps(a.into()), _mm512_castsi512_ps(b.into()));
            let (even, odd) = match size {
                4 => (_mm512_shuffle_ps::<0x88>(a, b), _mm512_shuffle_ps::<0xdd>(a, b)),
                8 => (_mm512_shuffle_ps::<0x44>(a, b), _mm512_shuffle_ps::<0xee>(a, b)),
                _ => (_mm512_shuffle_f32x4::<0x88>(a, b), _mm512_shuffle_f32x4::<0xdd>(a, b)),
            };
            (_mm512_castps_si512(even).simd_into(token), _mm512_castps_si512(odd).simd_into(token))
        }

        narrow(token: Avx2, a: Vector, b: Vector) -> (Vector,) {
            (_mm256_packs_epi16(a.into(), b.into()).simd_into(token),)
        }

        in_order(token: Avx2, vector: Vector) -> (Vector,) {
            (_mm256_permute4x64_epi64::<0b11_01_10_00>(vector.into()).simd_into(token),)
        }
    }
}
