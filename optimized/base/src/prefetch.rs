//! Starts loads early. An address here may lie anywhere, and none of this can change a result.
#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64 as x86;
use std::hint::black_box;
use std::time::{Duration, Instant};

use crate::parallel::LINE;

/// How far ahead of a sequential read to prefetch, in bytes. The processor's own prefetcher stops at each page.
pub const AHEAD: isize = 4096;

/// Starts loading a cache line for each 64 of so many bytes, for use within a few kilobytes.
#[inline(always)]
pub fn prefetch(start: *const u8, len: usize) {
    for _address in (0..len.div_ceil(LINE)).map(|line| start.wrapping_add(line * LINE)) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch never faults and changes nothing that a program can see.
        unsafe {
            x86::_mm_prefetch::<{ x86::_MM_HINT_T0 }>(_address.cast());
        }
    }
}

/// Whether sixteen of the `bytes` all load as quickly as they would from a cache. On a shared machine a tensor's size
/// does not tell, since the neighbours may leave little of the last cache.
pub fn is_cached(bytes: &[u8]) -> bool {
    // The front has waited longest. Lines further on would be used twice in a call, and so outlast the rest.
    let (samples, start) = (black_box(bytes).iter().step_by(41 * LINE).take(16), Instant::now());
    black_box(samples.fold(0, |all, byte| all | byte));
    start.elapsed() <= Duration::from_nanos(125)
}

/// The choices on which processors disagree, by up to a factor of two. They were measured on Ice Lake, Zen 4 and Zen 5.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Prefetcher {
    Intel,
    /// Up to Zen 4. Its own prefetcher is the fastest for a pass from front to back, and ours only gets in the way.
    EarlyZen,
    Zen5,
}

impl Default for Prefetcher {
    fn default() -> Self {
        // Only AMD's processors have SSE4a, and among those only Zen 5 and later have VP2INTERSECT.
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("sse4a") {
            return if is_x86_feature_detected!("avx512vp2intersect") { Self::Zen5 } else { Self::EarlyZen };
        }
        Self::Intel
    }
}

impl Prefetcher {
    /// Starts loading a line from each of so many `rows`, for later use. More loads can be under way if they stop at
    /// the level-2 cache, but Zen 5 then seems to drop most of those that go to memory.
    #[inline(always)]
    pub fn rows(self, first: *const u8, pitch: isize, rows: usize) {
        let addresses = (0..rows as isize).map(|row| first.wrapping_offset(row * pitch));
        #[cfg(target_arch = "x86_64")]
        if self != Self::Zen5 {
            // SAFETY: as in `prefetch`.
            return addresses.for_each(|at| unsafe { x86::_mm_prefetch::<{ x86::_MM_HINT_T1 }>(at.cast()) });
        }
        addresses.for_each(|at| prefetch(at, 1));
    }

    /// As [`prefetch`], for one of several rows that are read side by side.
    #[inline(always)]
    pub fn beside(self, start: *const u8, len: usize) {
        if self == Self::EarlyZen { self.rows(start, 64, len.div_ceil(LINE)) } else { prefetch(start, len) }
    }

    /// How many bytes to look along each of several `rows` that are read side by side.
    pub fn lead(self, rows: isize) -> isize {
        AHEAD / if self == Self::Intel { rows } else { 2 }
    }

    /// For a pass from front to back that is `at` this address: starts loading a later line.
    #[inline(always)]
    pub fn ahead(self, at: *const u8) {
        prefetch(at.wrapping_offset(AHEAD), usize::from(self != Self::EarlyZen));
    }

    /// For a pass from front to back that is about to read `len` bytes at `start`: starts loading as many later ones.
    ///
    /// Intel's processors fetch only so fast from any one page. So while the pass goes through four pages in
    /// turn, this goes through the next four side by side. Zen 5 is fastest with one sequence.
    #[inline(always)]
    pub fn onward(self, start: *const u8, len: usize) {
        const PAGE: usize = 4096;
        const PAGES: usize = 4;
        if self != Self::Intel {
            return prefetch(start.wrapping_add(2 * PAGE), if self == Self::Zen5 { len } else { 0 });
        }
        for done in (0..len).step_by(PAGES * LINE) {
            let piece = (len - done).min(PAGES * LINE);
            let last = start.addr().wrapping_add(done + piece - 1);
            if last % (PAGES * LINE) < piece {
                let within = last % (PAGES * PAGE);
                let first = start.with_addr(last - within + within / PAGES);
                (PAGES..2 * PAGES).for_each(|page| prefetch(first.wrapping_add(page * PAGE), 1));
            }
        }
    }
}
