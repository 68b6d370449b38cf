//! Writes a run of output from front to back, straight into place or past the caches.
//!
//! An ordinary store first reads its cache line, and later pushes out another. When a call moves more than
//! the caches can keep, both are wasted. So its outputs are gathered in a small stage, and whole lines go
//! from there to memory.

use std::mem::take;

use fearless_simd::prelude::*;

use crate::Config;
use crate::memory::stream;
use crate::parallel::LINE;

/// How much is gathered before it is sent on.
const BATCH: usize = 2048;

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
        self.may_stream && bytes >= self.tile_bytes * self.tile_bytes / 4
    }
}

pub struct Outlet<'a> {
    /// Where stores go: the run, or the stage.
    room: &'a mut [u8],
    at: usize,
    /// What is left of the run, if there is a stage.
    unsent: Option<&'a mut [u8]>,
}

impl<'a> Outlet<'a> {
    /// The stage for a writer that stores within `reach` bytes of the cursor.
    pub const fn stage_bytes(reach: usize) -> usize {
        BATCH + reach + LINE
    }

    /// With an empty `stage`, stores go straight into `run`.
    pub fn new(run: &'a mut [u8], stage: &'a mut [u8]) -> Self {
        if stage.is_empty() {
            Self { room: run, at: 0, unsent: None }
        } else {
            Self { room: stage, at: 0, unsent: Some(run) }
        }
    }

    /// What lies from the cursor on.
    #[inline(always)]
    pub fn room(&mut self) -> &mut [u8] {
        &mut self.room[self.at..]
    }

    /// Moves the cursor past `bytes` that are now final.
    #[inline(always)]
    pub fn advance<S: Simd>(&mut self, simd: S, bytes: usize) {
        self.at += bytes;
        if let Some(unsent) = &mut self.unsent
            && self.at >= BATCH
        {
            let left = (unsent.as_ptr().addr() + self.at) % LINE;
            let (lines, rest) = take(unsent).split_at_mut(self.at - left);
            stream(simd, &self.room[..lines.len()], lines);
            self.room.copy_within(lines.len()..lines.len() + LINE, 0);
            (*unsent, self.at) = (rest, left);
        }
    }

    #[inline(always)]
    pub fn finish<S: Simd>(self, simd: S) {
        if let Some(unsent) = self.unsent {
            stream(simd, &self.room[..self.at], unsent);
        }
    }
}
