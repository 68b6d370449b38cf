//! Loads, stores and x86's own instructions. They are `unsafe` inside to keep the build short, and for AVX-512's masks.
//!
//! Kernels have no tail loops. They load whole vectors, past the end of a row if need be, and store whole
//! vectors that overlap. A load or store is cut short only at the very end, or if a run fills no vector.
#![allow(unsafe_code)]

use fearless_simd::prelude::*;

use crate::memory::{Source, copy_bytes, copy_run};

/// On x86, if the vectors of `S` have so many bytes, returns the vector or vectors that intrinsics make of these.
macro_rules! on_x86 {
    ($bytes:literal, |$($vector:ident),*| $intrinsics:expr) => {
        #[cfg(target_arch = "x86_64")]
        #[allow(unsafe_code)]
        if const { S::u8s::LEN == $bytes } {
            use std::{arch::x86_64::*, mem::transmute_copy};
            // SAFETY: only AVX2 has 32 bytes and only AVX-512 has 64, the intrinsics touch no memory, and a vector is
            // just its lanes. `transmute_copy` refuses to read past its source.
            return unsafe {
                $(let $vector = transmute_copy(&$vector);)*
                transmute_copy(&$intrinsics)
            };
        }
    };
}
pub(crate) use on_x86;

/// The bytes of a vector.
#[inline(always)]
pub const fn bytes<S: Simd>() -> usize {
    S::u8s::LEN
}

/// A vector that starts with the `len` bytes at `at`, and is zero after them.
#[inline(always)]
pub fn load<S: Simd>(simd: S, source: Source, at: isize, len: usize) -> S::u8s {
    if source.holds(at, len) {
        front(simd, source.run(at, len))
    } else {
        front(simd, &source.edge(at)[..len])
    }
}

/// A vector that starts with `bytes`, and is zero after them.
#[inline(always)]
pub fn front<S: Simd>(simd: S, bytes: &[u8]) -> S::u8s {
    let mut line = [0; 64];
    copy_bytes(bytes, &mut line[..bytes.len()]);
    get(simd, &line, 0)
}

/// The vector at byte `at` of a buffer that is known to hold it. This and [`put`] are inlined thousands of times,
/// and `from_slice` and `store_slice` would each bring four times the code.
#[inline(always)]
pub fn get<S: Simd>(_: S, buffer: &[u8], at: usize) -> S::u8s {
    assert!(at < buffer.len().saturating_sub(size_of::<S::u8s>() - 1));
    // SAFETY: any bytes are a vector, these are in the buffer, and the token shows that the processor has it.
    unsafe { buffer.as_ptr().add(at).cast::<S::u8s>().read_unaligned() }
}

/// Stores a vector at byte `at` of a buffer that is known to have room.
#[inline(always)]
pub fn put<S: Simd>(vector: S::u8s, buffer: &mut [u8], at: usize) {
    assert!(at < buffer.len().saturating_sub(size_of::<S::u8s>() - 1));
    // SAFETY: a vector is just its lanes, and the buffer has room for them.
    unsafe { buffer.as_mut_ptr().add(at).cast::<S::u8s>().write_unaligned(vector) }
}

/// Ones in the first `len` bytes, and zeros after them.
#[inline(always)]
pub fn below<S: Simd>(simd: S, len: usize) -> S::u8s {
    static RAMP: [[u8; 64]; 2] = [[u8::MAX; 64], [0; 64]];
    get(simd, RAMP.as_flattened(), 64_usize.saturating_sub(len))
}

/// Stores the first `len` bytes of `vector` at `at`, or as many as there is room for. `len` is a constant.
#[inline(always)]
pub fn store<S: Simd>(vector: S::u8s, len: usize, out: &mut [u8], at: usize) {
    #[cold]
    #[inline(never)]
    fn store_edge(line: &[u8; 64], out: &mut [u8], at: usize) {
        let room = out.get_mut(at..).unwrap_or_default();
        copy_run(&line[..room.len()], room);
    }
    #[cfg(target_arch = "x86_64")]
    if const { bytes::<S>() == 64 } {
        use std::arch::x86_64::*;
        let (from, to) = (&raw const vector, out.as_mut_ptr().wrapping_add(at).cast());
        // SAFETY: the mask keeps to the room, and the vector shows that the instructions are there.
        return unsafe {
            let mask = _bzhi_u64(!0, out.len().saturating_sub(at).min(len) as u32);
            match (len, *from.cast()) {
                (..=16, whole) => _mm_mask_storeu_epi8(to, mask as u16, _mm512_castsi512_si128(whole)),
                (17..=32, whole) => _mm256_mask_storeu_epi8(to, mask as u32, _mm512_castsi512_si256(whole)),
                (_, whole) => _mm512_mask_storeu_epi8(to, mask, whole),
            }
        };
    }
    if at < out.len().saturating_sub(len - 1) {
        return copy_bytes(&vector.as_slice()[..len], &mut out[at..][..len]);
    }
    // Lending the vector itself would keep it in memory on the usual path too.
    let mut line = [0; 64];
    put::<S>(vector, &mut line, 0);
    store_edge(&line, out, at);
}
