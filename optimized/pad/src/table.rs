//! Padding by a table made at plan time, which builds each output vector with one load and one swizzle.

use std::ops::Range;

use base::Config;
use base::job::{Job, Share, Work};
use base::memory::{Source, copy_bytes};
use base::parallel::{LINE, Team};
use base::prefetch::{Prefetcher, prefetch};
use base::simd::lanes::{bytes, get, load, store};
use base::simd::{Level, dispatch};
use base::stream::stream;
use base::tiles::{Dims, is_run, unravel};
use fearless_simd::prelude::*;

use crate::{Axis, lens, source};

/// Up to a vector of output whose input lies within one vector, and the plain copy that follows it.
struct Piece {
    from: isize,
    to: usize,
    picks: [u8; LINE],
    /// Where the whole vectors that need no swizzle come from, and where they go.
    plain: (isize, Range<usize>),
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
        let (rest, start) = (&sources[to + last + 1..], to + last + 1);
        let first = rest.first().copied().unwrap_or(0);
        let vectors = rest.iter().zip(first..).take_while(|&(&own, next)| own == next).count() / vector;
        // A loop for a single vector would cost more than a piece does.
        let end = start + if vectors > 1 { vectors * vector } else { 0 };
        pieces.push(Piece { from, to, picks, plain: (first, start..end) });
        to = end;
    }
    pieces
}

#[inline(always)]
fn copy_ahead<S: Simd>(prefetcher: Prefetcher, from: &[u8], to: &mut [u8]) {
    for (from, to) in from.chunks_exact(bytes::<S>()).zip(to.chunks_exact_mut(bytes::<S>())) {
        prefetcher.ahead(from.as_ptr());
        prefetcher.ahead(to.as_ptr());
        copy_bytes(from, to);
    }
}

/// The innermost axes form a block, and every block is built from the same pieces.
pub struct Table {
    level: Level,
    outer: Dims<Axis>,
    /// For one block, and for a batch of them with no padding between. Short blocks cost less that way.
    pieces: [Vec<Piece>; 2],
    batch: usize,
    block_bytes: usize,
    /// If the output is written past the caches, so many blocks at a time are built in a buffer first.
    staged: Option<usize>,
}

impl Table {
    pub fn plan(axes: &[Axis], size: usize, threads: usize, config: Config) -> Option<Work> {
        let (lens, vector) = (lens(axes), config.level.vector_bytes());
        let to: Dims<_> = axes.iter().map(|axis| axis.to).collect();
        // The largest block that leaves the table small, and is used often enough to pay for it.
        let bytes_from = |split: usize| lens[split..].iter().product::<usize>() * size;
        let split = (1..axes.len()).find(|&split| bytes_from(split) <= (bytes_from(0) / 4).min(16 << 10))?;
        if !is_run(&lens, &to, size) || axes[split..].iter().all(Axis::is_plain) {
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
        let staged = streams.then_some(batch * 4096_usize.div_ceil(batch * block_bytes));
        // Very short pieces mean a scattered input, which strided copies handle better.
        (single.len() <= 1 + block_bytes / 8).then(|| {
            let outer = axes[..split].iter().copied().collect();
            let pieces = [single, pieces(&batched, vector)];
            let job = Self { level: config.level, outer, pieces, batch, block_bytes, staged };
            let stage = staged.unwrap_or(0) * block_bytes;
            Work(Box::new(job), Team::new(threads, bytes_from(0) / block_bytes, &[stage]), "table")
        })
    }

    #[inline(always)]
    fn build<S: Simd>(&self, simd: S, input: Source, mut blocks: Range<usize>, mut room: &mut [u8]) {
        let (lens, last) = (lens(&self.outer), self.outer.len() - 1);
        let (axis, prefetcher) = (self.outer[last], self.level.prefetcher);
        while !blocks.is_empty() {
            let index = unravel(blocks.start, &lens);
            let line = source(&self.outer[..last], &index);
            let (mut at, end) = (index[last], axis.len.min(index[last] + blocks.len()));
            blocks.start += end - at;
            while at < end {
                let is_batch =
                    self.batch > 1 && at >= axis.copied.0 && at + self.batch <= axis.copied.1.min(end);
                let from = line + axis.source(at);
                for piece in &self.pieces[usize::from(is_batch)] {
                    prefetcher.ahead(input.hint(from + piece.from));
                    prefetcher.ahead(room.as_ptr().wrapping_add(piece.to));
                    let vector = load(simd, input, from + piece.from, bytes::<S>());
                    store::<S>(vector.swizzle_dyn(get(simd, &piece.picks, 0)), bytes::<S>(), room, piece.to);
                    let (first, to) = &piece.plain;
                    if !to.is_empty() {
                        copy_ahead::<S>(prefetcher, input.run(from + first, to.len()), &mut room[to.clone()]);
                    }
                }
                let done = if is_batch { self.batch } else { 1 };
                (room, at) = (&mut room[done * self.block_bytes..], at + done);
            }
        }
    }
}

#[allow(unsafe_code)]
// SAFETY: neither tensor has gaps, and each task writes its own block.
unsafe impl Job for Table {
    fn run(&self, Share { tasks, inputs, outputs, slot, .. }: Share) {
        let (each, bytes) = (self.staged.unwrap_or(tasks.len()), self.block_bytes);
        let whole = outputs[0].run((tasks.start * bytes) as isize, tasks.len() * bytes);
        for (first, run) in tasks.step_by(each).zip(whole.chunks_mut(each * bytes)) {
            let (blocks, len) = (first..first + run.len() / bytes, run.len());
            // Its last cache line is shared with the next run, so that is stored as usual.
            prefetch(run.as_ptr_range().end, 1);
            let room = if self.staged.is_some() { &mut slot[..len] } else { &mut *run };
            dispatch!(self.level, simd => self.build(simd, inputs[0], blocks, room));
            if self.staged.is_some() {
                stream(self.level, &slot[..len], run);
            }
        }
    }
}
