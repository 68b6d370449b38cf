//! Replication padding, by element width.
//!
//! Along each axis the output is a stretch that repeats the first element, a copy, and a stretch that
//! repeats the last. So any tile is a few strided copies, some with strides of zero. That is slow for short
//! rows, which take a table.

mod table;

use base::Config;
use base::copy::{Copier, shortest_row};
use base::job::{Job, Share, Work};
use base::memory::{Sink, Source};
use base::parallel::Team;
use base::tiles::{self, Dims, Tile, Tiles, byte_strides, is_run, offset, sort_falling};
use bytemuck::cast_slice_mut;
use opdiff_contract::ops::ReplicationPad;
use opdiff_contract::{Call, Spec};

use crate::table::Table;

/// The paths that a plan can take.
pub const PATHS: &[&str] = &["regions", "transposed", "table"];

/// Longer rows of the output are transposed as quickly without a list.
const LONGEST_LISTED_ROW: usize = 640;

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
    let (lens, tile) = (lens(&axes), 4 * config.tile_bytes / size);
    let along = axes.iter().rposition(|axis| axis.from == size as isize).filter(|at| at + 1 < axes.len());
    // A table is for channels too few to transpose. Short rows would be copied in too many small pieces.
    let few = if lens.last() < Some(&48) { 16 } else { shortest_row(size) };
    if config.is_dense
        && along.is_none_or(|at| lens[at] * size < few)
        && let Some(table) = Table::plan(&axes, size, threads, config)
    {
        return table;
    }
    let to: Dims<_> = axes.iter().map(|axis| axis.to).collect();
    // The more threads there are, the more tiles each needs to stay evenly busy.
    let elements = (output.len() / threads / threads).clamp(tile, 4 * tile);
    // Where the input is contiguous along another axis than the output, a tile takes in long runs of that axis.
    let width = along.map_or(1, |at| lens[at].min(tile / 8));
    let mut shape = Tiles::of_at_most(&lens, elements / width).shape;
    if let Some(at) = along {
        shape[at] = shape[at].max(width);
    }
    let fills_squares = width * size >= 16 && size < 16 && lens.last() <= Some(&LONGEST_LISTED_ROW);
    let is_plane =
        |at: usize| axes[at].is_plain() && to[at] > 0 && is_run(&lens[at + 1..], &to[at + 1..], size);
    let across = along.filter(|&at| fills_squares && is_plane(at));
    shape[..across.unwrap_or(0)].fill(1);
    let list = across.map_or(0, |at| size_of::<isize>() * shape[at + 1..].iter().product::<usize>());
    let job = Regions { config, axes, to, size, tiles: Tiles::new(&lens, &shape), across };
    let team = Team::new(threads, job.tiles.count(), &[list]);
    Work(Box::new(job), team, PATHS[usize::from(across.is_some())])
}

struct Regions {
    config: Config,
    axes: Dims<Axis>,
    to: Dims<isize>,
    size: usize,
    tiles: Tiles,
    /// If the input has rows along an axis without padding, a list says which to transpose to each place.
    across: Option<usize>,
}

impl Regions {
    /// Cuts the tile into its three stretches along each axis not yet in `from`, and copies the pieces.
    fn copy_tile(&self, input: Source, output: &mut Sink, tile: &mut Tile, from: &mut Dims<isize>) {
        let depth = from.len();
        let Some(axis) = self.axes.get(depth) else {
            let source = (input, source(&self.axes, &tile.start), &from[..]);
            let sink = (output.lend(), offset(&tile.start, &self.to), &self.to[..]);
            return Copier::new(self.config).copy(source, sink, &tile.lens, self.size);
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

#[allow(unsafe_code)]
// SAFETY: tiles do not overlap, and are copied element by element.
unsafe impl Job for Regions {
    fn run(&self, Share { tasks, inputs, outputs, slot, .. }: Share) {
        let (starts, mut listed) = (cast_slice_mut(slot), Dims::new());
        for mut tile in tasks.map(|number| self.tiles.get(number)) {
            let places = |at: usize| tile.lens[at + 1..].iter().product::<usize>();
            let Some(at) = self.across.filter(|&at| tile.lens[at].min(places(at)) * self.size >= 16) else {
                self.copy_tile(inputs[0], &mut outputs[0], &mut tile, &mut Dims::new());
                continue;
            };
            let (start, starts) = (&tile.start[at + 1..], &mut starts[..places(at)]);
            if listed[..] != *start {
                list(&self.axes[at + 1..], start, &tile.lens[at + 1..], 0, starts);
                listed = start.iter().copied().collect();
            }
            let from = (inputs[0], source(&self.axes[..=at], &tile.start), &*starts);
            let read = tiles::Axis { len: tile.lens[at], strides: [self.size as isize, self.to[at]] };
            let to = offset(&tile.start, &self.to);
            Copier::new(self.config).transpose_rows(from, read, outputs[0].lend(), to);
        }
    }
}

/// Lists the input offset of each place of a box, counted from `first`.
fn list(axes: &[Axis], start: &[usize], lens: &[usize], first: isize, offsets: &mut [isize]) {
    for (part, at) in offsets.chunks_exact_mut(offsets.len() / lens[0]).zip(start[0]..) {
        match first + axes[0].source(at) {
            own if axes.len() == 1 => part[0] = own,
            own => list(&axes[1..], &start[1..], &lens[1..], own, part),
        }
    }
}
