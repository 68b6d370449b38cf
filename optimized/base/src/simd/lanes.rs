//! Loads, stores and permutations.
//!
//! Kernels have no tail loops. They load whole vectors, past the end of a row if need be, and store whole
//! vectors in ascending order, so that the next store overwrites the excess. Only at the very end of a
//! tensor or tile is a load or store cut short.

use fearless_simd::prelude::*;

use crate::memory::{Source, copy_bytes};
use crate::prefetch::{AHEAD, prefetch};

/// The bytes of a vector.
pub const fn bytes<S: Simd>() -> usize {
    S::u8s::LEN
}

/// The 32-bit lanes of a vector.
pub const fn lanes<S: Simd>() -> usize {
    S::u32s::LEN
}

/// A vector that starts with the `len` bytes at `at`, and is zero after them.
#[inline(always)]
pub fn load<S: Simd>(simd: S, source: Source, at: isize, len: usize) -> S::u8s {
    let mut line = [0; 64];
    source.read(at, &mut line[..len]);
    S::u8s::from_slice(simd, &line[..bytes::<S>()])
}

/// A vector that starts with `bytes`, and is zero after them.
#[inline(always)]
pub fn front<S: Simd>(simd: S, bytes: &[u8]) -> S::u8s {
    let mut line = [0; 64];
    copy_bytes(bytes, &mut line[..bytes.len()]);
    get(simd, &line, 0)
}

/// The vector at byte `at` of a buffer that is known to hold it.
#[inline(always)]
pub fn get<S: Simd>(simd: S, buffer: &[u8], at: usize) -> S::u8s {
    S::u8s::from_slice(simd, &buffer[at..at + bytes::<S>()])
}

/// Stores a vector at byte `at` of a buffer that is known to have room.
#[inline(always)]
pub fn put<S: Simd>(vector: S::u8s, buffer: &mut [u8], at: usize) {
    vector.store_slice(&mut buffer[at..at + bytes::<S>()]);
}

/// Stores the first `len` bytes of `vector` at `at`, or as many as there is room for.
#[inline(always)]
pub fn store<S: Simd>(vector: S::u8s, len: usize, out: &mut [u8], at: usize) {
    #[cold]
    #[inline(never)]
    fn store_edge(bytes: impl AsRef<[u8]>, out: &mut [u8], at: usize) {
        if let Some(room) = out.get_mut(at..) {
            room.copy_from_slice(&bytes.as_ref()[..room.len()]);
        }
    }
    match out.get_mut(at..at + len) {
        Some(room) => copy_bytes(&vector.as_slice()[..len], room),
        None => store_edge(vector.to_array(), out, at),
    }
}

/// As [`store`], for an output that is written from front to back.
#[inline(always)]
pub fn store_ahead<S: Simd>(vector: S::u8s, len: usize, out: &mut [u8], at: usize) {
    prefetch(out.as_ptr().wrapping_add(at + AHEAD as usize));
    store::<S>(vector, len, out, at);
}

/// Lane `i` of the result is lane `picks[i]` of `a` followed by `b`.
#[inline(always)]
pub fn permute<S: Simd>(simd: S, a: S::u32s, b: S::u32s, picks: S::u32s) -> S::u32s {
    // The portable swizzle moves bytes, which on x86 costs two to three times as much as moving lanes.
    #[cfg(target_arch = "x86_64")]
    {
        use fearless_simd::Level;
        match simd.level() {
            Level::Avx512(token) => {
                return S::u32s::from_slice(
                    simd,
                    x86::permute_512(token, a.as_slice(), b.as_slice(), picks.as_slice()).as_slice(),
                );
            }
            Level::Avx2(token) => {
                return S::u32s::from_slice(
                    simd,
                    x86::permute_256(token, a.as_slice(), b.as_slice(), picks.as_slice()).as_slice(),
                );
            }
            Level::Sse2(_) => {
                let both = [a[0], a[1], a[2], a[3], b[0], b[1], b[2], b[3]];
                return S::u32s::from_fn(simd, crate::inlined!(|lane| both[picks[lane] as usize % 8]));
            }
            _ => {}
        }
    }
    let _ = simd;
    a.concat_swizzle_dyn(b, (picks * 0x0404_0404 + 0x0302_0100).to_bytes())
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use fearless_simd::prelude::*;
    use fearless_simd::{Avx2, Avx512, kernel, u32x8, u32x16};

    kernel!(
        #[inline(always)]
        pub fn permute_512(token: Avx512, a: &[u32], b: &[u32], picks: &[u32]) -> u32x16<Avx512> {
            let (a, b) = (u32x16::from_slice(token, a), u32x16::from_slice(token, b));
            let picks = u32x16::from_slice(token, picks);
            _mm512_permutex2var_epi32(a.into(), picks.into(), b.into()).simd_into(token)
        }
    );

    kernel!(
        #[inline(always)]
        pub fn permute_256(token: Avx2, a: &[u32], b: &[u32], picks: &[u32]) -> u32x8<Avx2> {
            let (a, b) = (u32x8::from_slice(token, a), u32x8::from_slice(token, b));
            let picks = u32x8::from_slice(token, picks);
            let from_a = _mm256_castsi256_ps(_mm256_permutevar8x32_epi32(a.into(), picks.into()));
            let from_b = _mm256_castsi256_ps(_mm256_permutevar8x32_epi32(b.into(), picks.into()));
            let in_b = _mm256_castsi256_ps(_mm256_slli_epi32::<28>(picks.into()));
            _mm256_castps_si256(_mm256_blendv_ps(from_a, from_b, in_b)).simd_into(token)
        }
    );
}
