//! Replication padding, by element width.
//!
//! Along each axis the output is a stretch that repeats the first element, a copy, and a stretch that
//! repeats the last. So any tile is a few strided copies, some with strides of zero. That is slow for short
//! rows; there a table made at plan time builds each output vector with one load and one swizzle.

use std::cmp::Reverse;
use std::ops::Range;

use fearless_simd::prelude::*;
use opdiff_contract::ops::ReplicationPad;
use opdiff_contract::{Call, Spec};

use crate::Optimized;
use crate::copy::copy;
use crate::job::Job;
use crate::memory::{Sink, Source, is_dense};
use crate::outlet::Outlet;
use crate::parallel::{LINE, Team};
use crate::prefetch::{AHEAD, prefetch};
use crate::simd::lanes::{bytes, get, load, store_ahead};
use crate::simd::{Level, dispatch};
use crate::tiles::{Dims, Tile, Tiles, byte_strides, is_run, offset, unravel};

pub const PATHS: &[&str] = &["regions", "table"];

#[derive(Clone, Copy)]
struct Axis {
    /// Output positions below `copied.start` repeat the first copied element, those from `copied.end` the last.
    copied: (usize, usize),
    /// The input position of `copied.start`.
    first: usize,
    len: usize,
    from: isize,
    to: isize,
}

impl Axis {
    fn new(input: usize, len: usize, before: i64, from: isize, to: isize) -> Self {
        let (before, last_input, last_output) = (i128::from(before), input as i128 - 1, len as i128 - 1);
        let start = before.clamp(0, last_output);
        let last = (before + last_input).clamp(0, last_output);
        Self {
            copied: (start as usize, last as usize + 1),
            first: (start - before).clamp(0, last_input) as usize,
            len,
            from,
            to,
        }
    }

    fn is_plain(&self) -> bool {
        self.copied == (0, self.len)
    }

    /// The input offset that output position `at` reads.
    #[inline(always)]
    fn source(&self, at: usize) -> isize {
        (at.max(self.copied.0).min(self.copied.1 - 1) - self.copied.0 + self.first) as isize * self.from
    }
}

fn source(axes: &[Axis], index: &[usize]) -> isize {
    axes.iter().zip(index).map(|(axis, &at)| axis.source(at)).sum()
}

fn lens(axes: &[Axis]) -> Dims<usize> {
    axes.iter().map(|axis| axis.len).collect()
}

pub fn plan(call: &Call<ReplicationPad>, config: Optimized) -> Box<dyn Job> {
    pad(&call.attrs.padding, &call.inputs[0], &call.outputs[0], config)
}

/// With no `padding`, this is a plain copy.
pub fn pad(padding: &[i64], input: &Spec, output: &Spec, config: Optimized) -> Box<dyn Job> {
    let (size, from, to) = (input.dtype.size(), byte_strides(input), byte_strides(output));
    let before = |axis: usize| padding.get(2 * (input.rank() - 1 - axis)).copied().unwrap_or(0);
    let mut sorted: Dims<_> = (0..input.rank())
        .map(|axis| Axis::new(input.shape[axis], output.shape[axis], before(axis), from[axis], to[axis]))
        .collect();
    sorted.sort_by_key(|axis| Reverse(if axis.len == 1 { usize::MAX } else { axis.to.unsigned_abs() }));
    let mut axes = Dims::<Axis>::new();
    for axis in sorted {
        let follows = |outer: &Axis| {
            [outer.from, outer.to]
                == [axis.from, axis.to].map(|stride| stride.wrapping_mul(axis.len as isize))
        };
        match axes.last_mut() {
            Some(outer) if outer.is_plain() && axis.is_plain() && follows(outer) => {
                let len = outer.len * axis.len;
                *outer = Axis { copied: (0, len), first: outer.first * axis.len + axis.first, len, ..axis };
            }
            _ => axes.push(axis),
        }
    }

    let threads = config.threads_for(output.len().saturating_mul(2 * size));
    if is_dense(input)
        && let Some(table) = Table::new(&axes, size, threads, config)
    {
        return Box::new(table);
    }
    // Where the input is contiguous along another axis than the output, a tile takes in enough of that
    // axis to use whole cache lines.
    let (lens, elements) = (lens(&axes), 4 * config.tile_bytes / size);
    let across =
        axes.iter().rev().skip(1).position(|axis| axis.from == size as isize).map(|at| axes.len() - 2 - at);
    let width = across.map_or(1, |at| lens[at].min(elements.isqrt()));
    let mut shape = Tiles::of_at_most(&lens, elements / width).shape;
    if let Some(at) = across {
        shape[at] = shape[at].max(width);
    }
    let tiles = Tiles::new(&lens, &shape);
    Box::new(Regions {
        level: config.level,
        team: Team::new(threads, tiles.count(), &[]),
        to: axes.iter().map(|axis| axis.to).collect(),
        axes,
        size,
        tiles,
    })
}

struct Regions {
    level: Level,
    axes: Dims<Axis>,
    to: Dims<isize>,
    size: usize,
    tiles: Tiles,
    team: Team,
}

impl Regions {
    /// Cuts the tile into its three stretches along each axis not yet in `from`, and copies the pieces.
    fn copy_tile(&self, input: Source, output: Sink, tile: &mut Tile, from: &mut Dims<isize>) {
        let depth = from.len();
        let Some(axis) = self.axes.get(depth) else {
            let (source, sink) = (source(&self.axes, &tile.start), offset(&tile.start, &self.to));
            return copy(self.level, (input, source, from), (output, sink, &self.to), &tile.lens, self.size);
        };
        let (start, len) = (tile.start[depth], tile.lens[depth]);
        let (first, last) = axis.copied;
        for (stretch, stride) in [(first..last, axis.from), (0..first, 0), (last..axis.len, 0)] {
            let piece = stretch.start.max(start)..stretch.end.min(start + len);
            if !piece.is_empty() {
                (tile.start[depth], tile.lens[depth]) = (piece.start, piece.len());
                from.push(stride);
                self.copy_tile(input, output, tile, from);
                from.pop();
            }
        }
        (tile.start[depth], tile.lens[depth]) = (start, len);
    }
}

impl Job for Regions {
    fn run(&self, inputs: &[Source], outputs: &[Sink], workspace: &mut [u8]) {
        self.team.run(workspace, &|numbers, _| {
            numbers.for_each(|number| {
                self.copy_tile(inputs[0], outputs[0], &mut self.tiles.get(number), &mut Dims::new())
            });
        });
    }

    fn workspace_bytes(&self) -> usize {
        0
    }

    fn path(&self) -> &'static str {
        "regions"
    }
}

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
            store_ahead::<S>(get(simd, from, 0), bytes::<S>(), to, 0);
        }
    }
}

/// The innermost axes form a block, and every block is built from the same pieces.
struct Table {
    level: Level,
    outer: Dims<Axis>,
    pieces: Vec<Piece>,
    block_bytes: usize,
    /// 0 unless the output is written past the caches.
    stage_bytes: usize,
    team: Team,
}

impl Table {
    fn new(axes: &[Axis], size: usize, threads: usize, config: Optimized) -> Option<Self> {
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
        let sources: Vec<_> = elements.flat_map(|start| start..start + size as isize).collect();

        let (mut pieces, mut to) = (Vec::new(), 0);
        while to < block_bytes {
            let spans = sources[to..].iter().take(vector).scan((isize::MAX, isize::MIN), |span, &at| {
                *span = (span.0.min(at), span.1.max(at));
                (span.1 - span.0 < vector as isize).then_some(span.0)
            });
            let (last, from) = spans.enumerate().last()?;
            let picks = std::array::from_fn(|lane| (sources[to + lane.min(last)] - from) as u8);
            let plain = Plain::at(to + last + 1, &sources, vector);
            let next = plain.to + plain.bytes;
            pieces.push(Piece { from, to, picks, plain });
            to = next;
        }
        let streams = config.streams(bytes_from(0).saturating_mul(2));
        let stage_bytes = if streams { Outlet::stage_bytes(block_bytes) } else { 0 };
        // Very short pieces mean a scattered input, which strided copies handle better.
        (pieces.len() <= 1 + block_bytes / 8).then(|| Self {
            level: config.level,
            outer: axes[..split].iter().copied().collect(),
            pieces,
            block_bytes,
            stage_bytes,
            team: Team::new(threads, bytes_from(0) / block_bytes, &[stage_bytes]),
        })
    }

    #[inline(always)]
    fn build<S: Simd>(
        &self,
        simd: S,
        input: Source,
        output: Sink,
        mut blocks: Range<usize>,
        stage: &mut [u8],
    ) {
        let run = output.run((blocks.start * self.block_bytes) as isize, blocks.len() * self.block_bytes);
        let mut outlet = Outlet::new(run, &mut stage[..self.stage_bytes]);
        let (lens, last) = (lens(&self.outer), self.outer.len() - 1);
        let axis = self.outer[last];
        while !blocks.is_empty() {
            let index = unravel(blocks.start, &lens);
            let line = source(&self.outer[..last], &index);
            for (at, _) in (index[last]..axis.len).zip(&mut blocks) {
                let (from, room) = (line + axis.source(at), outlet.room());
                for piece in &self.pieces {
                    prefetch(input.hint(from + piece.from + AHEAD));
                    let vector = load(simd, input, from + piece.from, bytes::<S>());
                    store_ahead::<S>(
                        vector.swizzle_dyn(get(simd, &piece.picks, 0)),
                        bytes::<S>(),
                        room,
                        piece.to,
                    );
                    if piece.plain.bytes > 0 {
                        piece.plain.copy(simd, input, from, room);
                    }
                }
                outlet.advance(simd, self.block_bytes);
            }
        }
        outlet.finish(simd);
    }
}

impl Job for Table {
    fn run(&self, inputs: &[Source], outputs: &[Sink], workspace: &mut [u8]) {
        self.team.run(
            workspace,
            &|blocks, stage| dispatch!(self.level, simd => self.build(simd, inputs[0], outputs[0], blocks, stage)),
        );
    }

    fn workspace_bytes(&self) -> usize {
        self.team.workspace_bytes()
    }

    fn path(&self) -> &'static str {
        "table"
    }
}
