//! Writes past the caches. An ordinary store first reads its cache line, and later pushes out another. When a call
//! moves more than the caches can keep, both are wasted.
#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64 as x86;

use fearless_simd::prelude::*;

use crate::Config;
use crate::parallel::LINE;
use crate::simd::lanes::{get, put};
use crate::simd::{Level, dispatch};

/// On Skylake and Cascade Lake servers, which have AVX-512 without VBMI, it takes twice as long as ordinary stores.
pub(crate) fn pays_here() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx512vbmi") || !is_x86_feature_detected!("avx512f");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

impl Config {
    /// Whether a call that moves `bytes` should write past the caches.
    pub fn streams(&self, bytes: usize) -> bool {
        // 64 MB, more than most last-level caches hold. Squaring lets tiny tiles stream.
        self.streams_copies && bytes >= self.tile_bytes * self.tile_bytes / 4
    }
}

/// Copies `from` to `to`, whole cache lines past the caches. Other threads see them once this one has
/// passed the fence that ends every share of a job.
pub fn stream(level: Level, from: &[u8], to: &mut [u8]) {
    #[inline(always)]
    fn lines<S: Simd>(simd: S, from: &[u8], to: &mut [u8]) {
        for (to, from) in to.chunks_exact_mut(S::u8s::LEN).zip(from.chunks_exact(S::u8s::LEN)) {
            stream_vector::<S>(get(simd, from, 0), to);
        }
    }
    let start = (to.as_ptr().addr().wrapping_neg() % LINE).min(to.len());
    let end = to.len() - (to.len() - start) % LINE;
    to[..start].copy_from_slice(&from[..start]);
    dispatch!(level, simd => lines(simd, &from[start..end], &mut to[start..end]));
    to[end..].copy_from_slice(&from[end..]);
}

/// As [`stream`], for one vector. Unless `to` is aligned, this is an ordinary store.
#[inline(always)]
pub fn stream_vector<S: Simd>(vector: S::u8s, to: &mut [u8]) {
    #[cfg(target_arch = "x86_64")]
    if to.len() == S::u8s::LEN && to.as_ptr().addr().is_multiple_of(S::u8s::LEN) {
        let (from, to) = (&raw const vector, to.as_mut_ptr());
        // SAFETY: `to` is aligned, the vector shows that the instructions are there, and a fence ends the share.
        return unsafe {
            match S::u8s::LEN {
                64 => x86::_mm512_stream_si512(to.cast(), from.cast::<x86::__m512i>().read_unaligned()),
                32 => x86::_mm256_stream_si256(to.cast(), from.cast::<x86::__m256i>().read_unaligned()),
                _ => x86::_mm_stream_si128(to.cast(), from.cast::<x86::__m128i>().read_unaligned()),
            }
        };
    }
    put::<S>(vector, to, 0);
}

/// Orders this thread's [`stream`]s before all that it does next.
pub(crate) fn fence() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the fence.
    unsafe {
        x86::_mm_sfence();
    }
}
