//! Replication padding, by element width.
//!
//! Along each axis the output is a stretch that repeats the first element, a copy, and a stretch that
//! repeats the last. So any tile is a few strided copies, some with strides of zero. That is slow for short
//! rows, which take a table.

mod table;

use base::Config;
use base::copy::{Copier, Place};
use base::job::{Job, Share, Work};
use base::memory::{Sink, Source, is_dense};
use base::parallel::Team;
use base::simd::Level;
use base::tiles::{Dims, Tile, Tiles, byte_strides, offset, packed_strides, sort_falling};
use opdiff_contract::ops::ReplicationPad;
use opdiff_contract::{Call, Spec};

use crate::table::Table;

/// The paths that a plan can take.
pub const PATHS: &[&str] = &["regions", "regions-staged", "table"];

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
        let first = (start - before).clamp(0, last_input) as usize;
        Self { copied: (start as usize, last as usize + 1), first, len, from, to }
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

/// Plans a valid, non-empty call.
pub fn plan(call: &Call<ReplicationPad>, config: Config) -> Work {
    pad(&call.attrs.padding, &call.inputs[0], &call.outputs[0], config)
}

/// With no `padding`, this is a plain copy.
pub fn pad(padding: &[i64], input: &Spec, output: &Spec, config: Config) -> Work {
    let (size, from, to) = (input.dtype.size(), byte_strides(input), byte_strides(output));
    let before = |axis: usize| padding.get(2 * (input.rank() - 1 - axis)).copied().unwrap_or(0);
    let mut sorted: Dims<_> = (0..input.rank())
        .map(|axis| Axis::new(input.shape[axis], output.shape[axis], before(axis), from[axis], to[axis]))
        .collect();
    sort_falling(&mut sorted, |axis| if axis.len == 1 { usize::MAX } else { axis.to.unsigned_abs() });
    let mut axes = Dims::<Axis>::new();
    for axis in sorted {
        let spans = [axis.from, axis.to].map(|stride| stride.wrapping_mul(axis.len as isize));
        match axes.last_mut() {
            Some(outer) if outer.is_plain() && axis.is_plain() && [outer.from, outer.to] == spans => {
                let len = outer.len * axis.len;
                *outer = Axis { copied: (0, len), first: outer.first * axis.len + axis.first, len, ..axis };
            }
            _ => axes.push(axis),
        }
    }

    let threads = config.threads_for(output.len().saturating_mul(2 * size));
    // Where the input is contiguous along another axis than the output, a tile takes in enough of that
    // axis to use whole cache lines.
    let (lens, elements) = (lens(&axes), 4 * config.tile_bytes / size);
    let across = axes.iter().rposition(|axis| axis.from == size as isize).filter(|at| at + 1 < axes.len());
    if is_dense(input)
        && across.is_none_or(|at| lens[at] * size < 16)
        && let Some(table) = Table::plan(&axes, size, threads, config)
    {
        return table;
    }
    let width = across.map_or(1, |at| lens[at].min(elements.isqrt()));
    let mut shape = Tiles::of_at_most(&lens, elements / width).shape;
    if let Some(at) = across {
        shape[at] = shape[at].max(width);
    }
    let tiles = Tiles::new(&lens, &shape);
    // Padding along several axes would leave only short rows to transpose.
    let stages = across.filter(|_| axes.iter().filter(|axis| !axis.is_plain()).count() > 1);
    let team = Team::new(threads, tiles.count(), &[stages.map_or(0, |_| tiles.elements() * size)]);
    let to = axes.iter().map(|axis| axis.to).collect();
    let job = Regions { level: config.level, axes, to, size, tiles, stages };
    Work(Box::new(job), team, PATHS[usize::from(stages.is_some())])
}

struct Regions {
    level: Level,
    axes: Dims<Axis>,
    to: Dims<isize>,
    size: usize,
    tiles: Tiles,
    /// If there is one, a tile is first padded in a buffer that has this axis innermost, as the input does.
    stages: Option<usize>,
}

impl Regions {
    /// Cuts the tile into its three stretches along each axis not yet in `from`, and copies the pieces.
    fn copy_tile(&self, input: Source, to: &mut Place<Sink>, tile: &mut Tile, from: &mut Dims<isize>) {
        let depth = from.len();
        let Some(axis) = self.axes.get(depth) else {
            let source = (input, source(&self.axes, &tile.start), &from[..]);
            let sink = (to.0.lend(), to.1 + offset(&tile.start, to.2), to.2);
            return Copier::new(self.level).copy(source, sink, &tile.lens, self.size);
        };
        let (start, len) = (tile.start[depth], tile.lens[depth]);
        let (first, last) = axis.copied;
        for (stretch, stride) in [(first..last, axis.from), (0..first, 0), (last..axis.len, 0)] {
            let piece = stretch.start.max(start)..stretch.end.min(start + len);
            if !piece.is_empty() {
                (tile.start[depth], tile.lens[depth]) = (piece.start, piece.len());
                from.push(stride);
                self.copy_tile(input, to, tile, from);
                from.pop();
            }
        }
        (tile.start[depth], tile.lens[depth]) = (start, len);
    }
}

#[allow(unsafe_code)]
// SAFETY: tiles do not overlap, and are copied element by element.
unsafe impl Job for Regions {
    fn run(&self, Share { tasks, inputs, outputs, slot, .. }: Share) {
        for mut tile in tasks.map(|number| self.tiles.get(number)) {
            let output = outputs[0].lend();
            let Some(across) = self.stages else {
                self.copy_tile(inputs[0], &mut (output, 0, &self.to), &mut tile, &mut Dims::new());
                continue;
            };
            let mut lens = tile.lens.clone();
            lens[across..].rotate_left(1);
            let mut strides = packed_strides(&lens, self.size);
            strides[across..].rotate_right(1);
            let stage = &mut (Sink::buffer(slot), -offset(&tile.start, &strides), &strides[..]);
            self.copy_tile(inputs[0], stage, &mut tile, &mut Dims::new());
            let to = (output, offset(&tile.start, &self.to), &self.to[..]);
            Copier::new(self.level).copy((Source::buffer(slot), 0, &strides), to, &tile.lens, self.size);
        }
    }
}
