//! Runs a kernel tile by tile, packing the input and unpacking the outputs where their layout is not the kernel's.

use std::array;
use std::ops::Range;

use bytemuck::cast_slice_mut;

use super::fold::Results;
use super::rows::{self, Group};
use super::windows::Window;
use super::{C, D, N, Pooling, W};
use crate::copy::{pack, unpack};
use crate::job::Job;
use crate::memory::{AHEAD, Sink, Source};
use crate::parallel::{LINE, Team, carve};
use crate::tiles::{Tiles, is_run, offset, packed_strides};

/// The order of a tile's axes, in the kernel's input and output alike.
pub const CHANNELS_FIRST: [usize; 5] = [N, C, D, D + 1, W];
pub const CHANNELS_LAST: [usize; 5] = [N, D, D + 1, W, C];

/// A tile as a kernel sees it: volumes of D × H × W × channels. Kernels work on a copy, which
/// lets the compiler keep its fields in registers.
#[derive(Clone, Copy)]
pub struct Block<'a> {
    /// Dense, so that whole vectors may be loaded anywhere.
    pub source: Source<'a>,
    first: isize,
    volumes: usize,
    pub channels: usize,
    /// Of a volume, D, H and W.
    pub strides: [isize; 4],
    /// Along D, H and W, with positions counted from the block's corner.
    pub windows: [&'a [Window]; 3],
    pub groups: &'a [Group],
    /// The elements of a row, channels included.
    pub row_elements: usize,
    /// The index of the block's corner, and how far it moves along D and H.
    index: [u32; 3],
    /// How far a tap along D, H and W moves the offset and the index.
    pub tap_strides: [isize; 3],
    pub tap_indices: [u32; 3],
    /// The input that is new to each line, on average; 0 where prefetching whole planes would not help.
    line_bytes: usize,
    /// The rows of each plane, and the taps of each row, that are new to a window; none in a packed tile.
    pub new_taps: [usize; 2],
}

/// The windows of one row of outputs, along D and H.
pub struct Line {
    pub first: isize,
    pub index: u32,
    pub rows: [usize; 2],
    pub counted: usize,
    /// How far the input of later lines has been prefetched, and how far it should be.
    upcoming: isize,
    due: isize,
}

impl Line {
    #[inline(always)]
    pub fn taps(&self) -> usize {
        self.rows[0] * self.rows[1]
    }
}

impl Block<'_> {
    #[inline(always)]
    pub fn for_each_line(&self, mut visit: impl FnMut(Line)) {
        for volume in 0..self.volumes as isize {
            for depth in self.windows[0] {
                let slab = self.first + volume * self.strides[0] + depth.start as isize * self.strides[1];
                // A window reads several planes at once, which the processor's own prefetcher follows badly.
                // So each line fetches its share of the planes that the next windows will need.
                let planes = if self.strides[1] == 0 { 0 } else { depth.taps as isize * self.tap_strides[0] };
                let mut upcoming =
                    slab + self.windows[1][0].start as isize * self.strides[2] + planes + AHEAD;
                for height in self.windows[1] {
                    visit(Line {
                        first: slab + height.start as isize * self.strides[2],
                        index: self.index[0]
                            + depth.start as u32 * self.index[1]
                            + height.start as u32 * self.index[2],
                        rows: [depth.taps, height.taps],
                        counted: depth.counted * height.counted,
                        upcoming,
                        due: upcoming,
                    });
                    upcoming += self.line_bytes as isize;
                }
            }
        }
    }

    /// Calls `visit` with the offset and index at which each input row of `line` starts, in scan order,
    /// and with whether to prefetch along it.
    /// Each row also prefetches `share` bytes: in one burst they would stall the arithmetic.
    #[inline(always)]
    pub fn for_each_row(&self, line: &mut Line, share: usize, mut visit: impl FnMut(isize, u32, bool)) {
        let mut plane = (line.first, line.index);
        for _ in 0..line.rows[0] {
            let mut row = plane;
            for left in (0..line.rows[1]).rev() {
                line.due += share as isize;
                while line.upcoming < line.due {
                    self.source.prefetch(line.upcoming);
                    line.upcoming += LINE as isize;
                }
                visit(row.0, row.1, self.line_bytes == 0 && left < self.new_taps[0]);
                row = (row.0 + self.tap_strides[1], row.1.wrapping_add(self.tap_indices[1]));
            }
            plane = (plane.0 + self.tap_strides[0], plane.1.wrapping_add(self.tap_indices[0]));
        }
    }

    /// The `share` for a kernel that goes over each line's rows `passes` times.
    #[inline(always)]
    pub fn share(&self, passes: usize) -> usize {
        let rows =
            self.windows[0][self.windows[0].len() / 2].taps * self.windows[1][self.windows[1].len() / 2].taps;
        self.line_bytes.div_ceil(passes * rows)
    }
}

pub type Kernel = Box<dyn Fn(&Block, Results, &mut [u8]) + Send + Sync>;

/// How a call is cut up and laid out for a kernel.
#[derive(Clone, Copy)]
pub struct Tiling {
    pub order: [usize; 5],
    /// The output lengths of a tile, as N, C, D, H, W.
    pub shape: [usize; 5],
    pub packs: bool,
    /// With outputs of a row in the lanes, how many positions along W make a group.
    pub group: Option<usize>,
}

impl Tiling {
    /// At least the lengths of a tile's input, as N, C, D, H, W.
    pub fn input_shape(&self, pooling: &Pooling) -> [usize; 5] {
        array::from_fn(|at| {
            if at < D { self.shape[at] } else { pooling.axes[at - D].longest_span(self.shape[at]) }
        })
    }

    pub fn ordered<T: Copy>(&self, by_axis: [T; 5]) -> [T; 5] {
        self.order.map(|axis| by_axis[axis])
    }
}

pub struct Tiled {
    pooling: Pooling,
    tiling: Tiling,
    kernel: Kernel,
    tiles: Tiles,
    /// The packed input, the values, the indices, the windows of each axis, the groups and the kernel's scratch.
    buffers: [usize; 8],
    team: Team,
}

impl Tiled {
    pub fn new(pooling: Pooling, tiling: Tiling, kernel: Kernel, threads: usize) -> Self {
        let tiles = Tiles::new(&tiling.ordered(pooling.lens), &tiling.ordered(tiling.shape));
        let input = tiling.input_shape(&pooling);
        let packed =
            if tiling.packs { input.iter().product::<usize>() * pooling.size() + 2 * LINE } else { 0 };
        let [values, indices] = [pooling.size(), pooling.index_size].map(|size| size * tiles.elements());
        let [depth, height, width] = [0, 1, 2].map(|axis| tiling.shape[D + axis] * size_of::<Window>());
        let groups = tiling.group.map_or(0, |group| tiling.shape[W].div_ceil(group) * size_of::<Group>());
        let interleaved = if tiling.order == CHANNELS_LAST { input[C] } else { 1 };
        let scratch = tiling.group.map_or(0, |_| rows::scratch_bytes(input[W] * interleaved));
        let buffers = [packed, values, indices, depth, height, width, groups, scratch];
        Self { team: Team::new(threads, tiles.count(), &buffers), pooling, tiling, kernel, tiles, buffers }
    }

    fn run_tiles(&self, input: Source, outputs: &[Sink], numbers: Range<usize>, mut slot: &mut [u8]) {
        let Self { pooling, tiling, .. } = self;
        let [packed, values, indices, depth, height, width, groups, scratch] = carve(&mut slot, self.buffers);
        let windows = [depth, height, width].map(cast_slice_mut::<u8, Window>);
        let groups = cast_slice_mut::<u8, Group>(groups);
        // The tables depend only on how the windows lie within a tile, which is mostly as in the tile before.
        let mut table_keys = [None; 3];
        let strides = pooling.strides.map(|tensor| tiling.ordered(tensor));
        let (depth_at, sizes) =
            (if tiling.order == CHANNELS_LAST { 1 } else { 2 }, [pooling.size(), pooling.index_size]);

        let line_bytes = if tiling.packs { 0 } else { self.line_bytes() };

        for tile in numbers.map(|number| self.tiles.get(number)) {
            let (mut corner, mut lens) = (tile.start.clone(), tile.lens.clone());
            let channels = if tiling.order == CHANNELS_LAST { tile.lens[4] } else { 1 };
            for (n, axis) in pooling.axes.iter().enumerate() {
                let (first, count) = (tile.start[depth_at + n], tile.lens[depth_at + n]);
                let (span, key) = axis.span(first..first + count);
                (corner[depth_at + n], lens[depth_at + n]) = (span.start, span.len());
                if table_keys[n].replace(key) != Some(key) {
                    let table = &mut windows[n][..count];
                    axis.fill(first, table);
                    table.iter_mut().for_each(|window| window.start -= span.start);
                    if let (2, Some(len)) = (n, tiling.group) {
                        groups
                            .iter_mut()
                            .zip(table.chunks(len))
                            .for_each(|(group, own)| *group = Group::new(own, axis.step(), channels));
                    }
                }
            }

            let (mut source, mut first, mut from) = (input, offset(&corner, &strides[0]), &strides[0][..]);
            let buffer_strides = packed_strides(&lens, pooling.size());
            if tiling.packs {
                pack((source, first, from), &lens, pooling.size(), packed);
                (source, first, from) = (Source::buffer(packed), 0, &buffer_strides);
            }
            let (index_strides, steps) = (pooling.index_strides(), pooling.axes.map(|axis| axis.step()));
            let index: usize =
                corner[depth_at..].iter().zip(index_strides).map(|(at, stride)| at * stride).sum();
            let block = Block {
                source,
                first,
                volumes: lens[depth_at - 1],
                channels,
                strides: array::from_fn(|n| from[depth_at - 1 + n]),
                windows: array::from_fn(|n| &windows[n][..tile.lens[depth_at + n]]),
                groups: &groups[..tiling.group.map_or(0, |len| tile.lens[depth_at + 2].div_ceil(len))],
                row_elements: lens[depth_at + 2] * channels,
                index: [index, index_strides[0], index_strides[1]].map(|n| n as u32),
                tap_strides: array::from_fn(|n| from[depth_at + n] * steps[n] as isize),
                tap_indices: array::from_fn(|n| (index_strides[n] * steps[n]) as u32),
                line_bytes,
                new_taps: [1, 2].map(|n| if tiling.packs { 0 } else { pooling.axes[n].advance(1) }),
            };

            let place = |n: usize| (outputs[n], offset(&tile.start, &strides[1 + n]), &strides[1 + n][..]);
            let in_place = [0, 1].map(|n| n < outputs.len() && is_run(&tile.lens, &strides[1 + n], sizes[n]));
            let room = |n: usize, buffer| {
                let bytes = tile.elements() * sizes[n];
                if in_place[n] {
                    outputs[n].run(place(n).1, bytes)
                } else {
                    Sink::buffer(buffer).run(0, bytes)
                }
            };
            (self.kernel)(
                &block,
                Results { values: room(0, values), indices: room(1, indices), index_size: sizes[1] },
                scratch,
            );
            for (n, buffer) in
                [&values, &indices].into_iter().enumerate().take(outputs.len()).filter(|&(n, _)| !in_place[n])
            {
                unpack(buffer, &tile.lens, sizes[n], place(n));
            }
        }
    }

    /// The input's bytes for each row of outputs, if the tiles walk through them in address order.
    fn line_bytes(&self) -> usize {
        let Self { pooling, tiling, .. } = self;
        let [depth, height, width] = pooling.axes;
        let channels = if tiling.order == CHANNELS_LAST { pooling.lens[C] } else { 1 };
        let whole_rows = tiling.shape[W] == width.output && tiling.shape[C] >= channels;
        let touches_all =
            pooling.axes.iter().all(|axis| axis.usual_taps() * axis.output as f64 * 1.5 > axis.input as f64);
        let volume = depth.input * height.input * width.input * channels * pooling.size();
        // Planes that are fetched a whole window ahead must still be in the cache by then.
        let stay_cached = (volume / depth.input) as f64 * depth.usual_taps() <= f64::from(256 << 10);
        if whole_rows && touches_all && stay_cached { volume / (depth.output * height.output) } else { 0 }
    }
}

impl Job for Tiled {
    fn run(&self, inputs: &[Source], outputs: &[Sink], workspace: &mut [u8]) {
        self.team.run(workspace, &|numbers, slot| self.run_tiles(inputs[0], outputs, numbers, slot));
    }

    fn workspace_bytes(&self) -> usize {
        self.team.workspace_bytes()
    }

    fn path(&self) -> &'static str {
        super::PATHS[2 * usize::from(self.tiling.group.is_some()) + usize::from(self.tiling.packs)]
    }
}
