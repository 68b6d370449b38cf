//! What the kernels of `opdiff-optimized` share. Only that crate's interface is stable.
#![allow(missing_docs)]

pub mod copy;
pub mod feed;
mod helpers;
pub mod job;
pub mod memory;
pub mod parallel;
pub mod prefetch;
pub mod simd;
pub mod stream;
pub mod tiles;
mod transpose;
mod weave;

/// What a plan may use.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub level: simd::Level,
    pub threads: usize,
    pub tile_bytes: usize,
    pub acts_threads: bool,
    /// Whether large outputs are written past the caches: indices as they are made, and the rest from a buffer.
    pub streams_indices: bool,
    pub streams_copies: bool,
    /// Whether each input fills its extent, so that what lies past the end of a row may be read too.
    pub is_dense: bool,
    /// The bytes of all the call's tensors.
    pub moved: usize,
}

impl Config {
    /// Whether the call moves 16 MB, so that some of it will have left a shared cache. Squaring lets tiny tiles get here.
    pub fn is_past_caches(&self) -> bool {
        self.moved >= self.tile_bytes * self.tile_bytes / 16
    }
}

impl Default for Config {
    fn default() -> Self {
        let (level, threads) = (simd::Level::best(), rayon_core::current_num_threads());
        // A tile is a third of a level-1 data cache: two of them and their result fit together.
        let (tile_bytes, streams_indices) = (16 << 10, stream::pays_here());
        // Up to Zen 4, a buffer is streamed out more slowly than ordinary stores would have written it.
        let streams_copies = streams_indices && level.prefetcher != prefetch::Prefetcher::EarlyZen;
        let (acts_threads, is_dense, moved) = (false, false, 0);
        Self { level, threads, tile_bytes, acts_threads, streams_indices, streams_copies, is_dense, moved }
    }
}
