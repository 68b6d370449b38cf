//! Loads and stores, two of which are `unsafe` inside to keep the build short.
//!
//! Kernels have no tail loops. They load whole vectors, past the end of a row if need be, and store whole
//! vectors that overlap. Only at the very end of a tensor or tile is a load or store cut short.
#![allow(unsafe_code)]

use fearless_simd::prelude::*;

use crate::memory::{Source, copy_bytes};
use crate::prefetch::{AHEAD, prefetch};

/// The bytes of a vector.
#[inline(always)]
pub const fn bytes<S: Simd>() -> usize {
    S::u8s::LEN
}

/// The 32-bit lanes of a vector.
#[inline(always)]
pub const fn lanes<S: Simd>() -> usize {
    S::u32s::LEN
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

/// Fills `room` from the front of a vector.
#[inline(always)]
pub fn put_front<S: Simd>(vector: S::u8s, room: &mut [u8]) {
    copy_bytes(&vector.as_slice()[..room.len()], room);
}

/// Stores the first `len` bytes of `vector` at `at`, or as many as there is room for.
#[inline(always)]
pub fn store<S: Simd>(vector: S::u8s, len: usize, out: &mut [u8], at: usize) {
    #[cold]
    #[inline(never)]
    fn store_edge(line: &[u8], out: &mut [u8], at: usize) {
        if let Some(room) = out.get_mut(at..) {
            room.copy_from_slice(&line[..room.len()]);
        }
    }
    if at < out.len().saturating_sub(len - 1) {
        return put_front::<S>(vector, &mut out[at..][..len]);
    }
    // Lending the vector itself would keep it in memory on the usual path too.
    let mut line = [0; 64];
    put::<S>(vector, &mut line, 0);
    store_edge(&line, out, at);
}

/// As [`store`], for an output that is written from front to back.
#[inline(always)]
pub fn store_ahead<S: Simd>(vector: S::u8s, len: usize, out: &mut [u8], at: usize) {
    prefetch(out.as_ptr().wrapping_add(at + AHEAD as usize));
    store::<S>(vector, len, out, at);
}
