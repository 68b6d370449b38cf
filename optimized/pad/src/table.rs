//! Padding by a table made at plan time, which builds each output vector with one load and one swizzle.

use base::Config;
use base::job::{Job, Share, Work};
use base::memory::Source;
use base::outlet::Outlet;
use base::parallel::{LINE, Team};
use base::prefetch::{AHEAD, prefetch};
use base::simd::lanes::{bytes, get, load, put, store_ahead};
use base::simd::{Level, dispatch};
use base::tiles::{Dims, is_run, unravel};
use fearless_simd::prelude::*;

use crate::{Axis, lens, source};

/// Up to a vector of output whose input lies within one vector, and the plain copy that follows it.
struct Piece {
    from: isize,
    to: usize,
    picks: [u8; LINE],
    plain: Plain,
}

/// Whole vectors that need no swizzle.
struct Plain {
    from: isize,
    to: usize,
    bytes: usize,
}

impl Plain {
    /// What starts at `to`, where `sources` are those of the block's bytes.
    fn at(to: usize, sources: &[isize], vector: usize) -> Self {
        let from = sources.get(to).copied().unwrap_or(0);
        let vectors =
            sources[to..].iter().zip(from..).take_while(|&(&own, next)| own == next).count() / vector;
        // A loop for a single vector would cost more than a piece does.
        Self { from, to, bytes: if vectors > 1 { vectors * vector } else { 0 } }
    }

    #[inline(always)]
    fn copy<S: Simd>(&self, simd: S, input: Source, block: isize, room: &mut [u8]) {
        let from = input.run(block + self.from, self.bytes).chunks_exact(bytes::<S>());
        for (from, to) in from.zip(room[self.to..][..self.bytes].chunks_exact_mut(bytes::<S>())) {
            prefetch(from.as_ptr().wrapping_offset(AHEAD));
            prefetch(to.as_ptr().wrapping_offset(AHEAD));
            put::<S>(get(simd, from, 0), to, 0);
        }
    }
}

/// The pieces that build output bytes with these `sources`.
fn pieces(sources: &[isize], vector: usize) -> Vec<Piece> {
    let (mut pieces, mut to) = (Vec::new(), 0);
    while to < sources.len() {
        let spans = sources[to..].iter().take(vector).scan((isize::MAX, isize::MIN), |span, &at| {
            *span = (span.0.min(at), span.1.max(at));
            (span.1 - span.0 < vector as isize).then_some(span.0)
        });
        let (last, from) = spans.enumerate().last().expect("one byte fits a vector");
        let picks = std::array::from_fn(|lane| (sources[to + lane.min(last)] - from) as u8);
        let plain = Plain::at(to + last + 1, sources, vector);
        let next = plain.to + plain.bytes;
        pieces.push(Piece { from, to, picks, plain });
        to = next;
    }
    pieces
}

/// The innermost axes form a block, and every block is built from the same pieces.
pub struct Table {
    level: Level,
    outer: Dims<Axis>,
    /// For one block, and for a batch of them with no padding between. Short blocks cost less that way.
    pieces: [Vec<Piece>; 2],
    batch: usize,
    block_bytes: usize,
    /// 0 unless the output is written past the caches.
    stage_bytes: usize,
}

impl Table {
    pub fn plan(axes: &[Axis], size: usize, threads: usize, config: Config) -> Option<Work> {
        let (lens, vector) = (lens(axes), config.level.vector_bytes());
        let to: Dims<_> = axes.iter().map(|axis| axis.to).collect();
        if !is_run(&lens, &to, size) || axes.iter().all(Axis::is_plain) {
            return None;
        }
        // The largest block that leaves the table small, and is used often enough to pay for it.
        let bytes_from = |split: usize| lens[split..].iter().product::<usize>() * size;
        let split = (1..axes.len()).find(|&split| bytes_from(split) <= (bytes_from(0) / 4).min(16 << 10))?;
        if axes[split..].iter().all(Axis::is_plain) {
            return None;
        }
        let block_bytes = bytes_from(split);
        let elements =
            (0..block_bytes / size).map(|flat| source(&axes[split..], &unravel(flat, &lens[split..])));
        let mut sources = Vec::with_capacity(block_bytes);
        elements.for_each(|start| sources.extend(start..start + size as isize));

        let single = pieces(&sources, vector);
        let Axis { copied, from, .. } = axes[split - 1];
        let batch = ((bytes_from(0) / 16).min(4096) / block_bytes).clamp(1, copied.1 - copied.0);
        let starts = (0..if batch > 1 { batch as isize } else { 0 }).map(|block| block * from);
        let mut batched = Vec::with_capacity(starts.len() * block_bytes);
        starts.for_each(|start| batched.extend(sources.iter().map(|at| start + at)));
        let streams = config.streams(bytes_from(0).saturating_mul(2));
        let stage_bytes = if streams { Outlet::stage_bytes(batch * block_bytes) } else { 0 };
        // Very short pieces mean a scattered input, which strided copies handle better.
        (single.len() <= 1 + block_bytes / 8).then(|| {
            let outer = axes[..split].iter().copied().collect();
            let pieces = [single, pieces(&batched, vector)];
            let job = Self { level: config.level, outer, pieces, batch, block_bytes, stage_bytes };
            Work(Box::new(job), Team::new(threads, bytes_from(0) / block_bytes, &[stage_bytes]), "table")
        })
    }

    #[inline(always)]
    fn build<S: Simd>(&self, simd: S, Share { tasks: mut blocks, inputs, outputs, slot, .. }: Share) {
        let input = inputs[0];
        let run = outputs[0].run((blocks.start * self.block_bytes) as isize, blocks.len() * self.block_bytes);
        let mut outlet = Outlet::new(run, &mut slot[..self.stage_bytes]);
        let (lens, last) = (lens(&self.outer), self.outer.len() - 1);
        let axis = self.outer[last];
        while !blocks.is_empty() {
            let index = unravel(blocks.start, &lens);
            let line = source(&self.outer[..last], &index);
            let (mut at, end) = (index[last], axis.len.min(index[last] + blocks.len()));
            blocks.start += end - at;
            while at < end {
                let is_batch =
                    self.batch > 1 && at >= axis.copied.0 && at + self.batch <= axis.copied.1.min(end);
                let (from, room) = (line + axis.source(at), outlet.room());
                for piece in &self.pieces[usize::from(is_batch)] {
                    prefetch(input.hint(from + piece.from + AHEAD));
                    let vector = load(simd, input, from + piece.from, bytes::<S>());
                    let picked = vector.swizzle_dyn(get(simd, &piece.picks, 0));
                    store_ahead::<S>(picked, bytes::<S>(), room, piece.to);
                    if piece.plain.bytes > 0 {
                        piece.plain.copy(simd, input, from, room);
                    }
                }
                let done = if is_batch { self.batch } else { 1 };
                outlet.advance(simd, done * self.block_bytes);
                at += done;
            }
        }
        outlet.finish(simd);
    }
}

#[allow(unsafe_code)]
// SAFETY: neither tensor has gaps, and each task writes its own block.
unsafe impl Job for Table {
    fn run(&self, share: Share) {
        dispatch!(self.level, simd => self.build(simd, share));
    }
}
