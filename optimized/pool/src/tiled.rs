//! Runs a kernel tile by tile, packing the input and unpacking the outputs where their layout is not the kernel's.

use std::array;

use base::Config;
use base::copy::{pack, unpack};
use base::job::{Job, Share};
use base::memory::{Sink, Source};
use base::parallel::{Team, carve};
use base::prefetch::{AHEAD, Prefetcher};
use base::simd::Level;
use base::tiles::{Tiles, is_run, offset, packed_strides};
use bytemuck::cast_slice_mut;

use crate::block::{Ahead, Block};
use crate::kernel::{Kernel, kernel};
use crate::results::Results;
use crate::rows::{Groups, place_twins};
use crate::separable::Memo;
use crate::tiling::{Across, CHANNELS_LAST, Tiling};
use crate::windows::Window;
use crate::{D, Pooling};

pub struct Tiled {
    pooling: Pooling,
    tiling: Tiling,
    level: Level,
    kernel: Kernel,
    tiles: Tiles,
    /// For the values and the indices.
    in_place: [bool; 2],
    memo_slots: [usize; 2],
    ahead: Ahead,
    streams: bool,
    buffers: [usize; 11],
    team: Team,
}

impl Tiled {
    pub fn new(pooling: Pooling, tiling: Tiling, config: Config, threads: usize) -> Self {
        let tiles = Tiles::new(&tiling.ordered(pooling.lens), &tiling.ordered(tiling.shape));
        let buffers = tiling.buffers(&pooling).all();
        Self {
            level: config.level,
            kernel: kernel(&pooling, &tiling, config.level),
            in_place: [0, 1].map(|output| tiling.writes_in_place(&pooling, output)),
            memo_slots: tiling.memo_slots(&pooling),
            ahead: ahead(&pooling, &tiling, config.level.prefetcher),
            streams: tiling.streams_indices(&pooling, config),
            team: Team::new(threads, tiles.count(), &buffers),
            pooling,
            tiling,
            tiles,
            buffers,
        }
    }
}

/// How far ahead to prefetch. Rows of channels are long, so each looks along itself. Other rows are short,
/// and a window reads several planes at once, which the processor's own prefetcher follows badly. So each
/// fetches the row that the next window along D will need in its place; or along H, if that one would
/// not stay in the cache for so long.
fn ahead(pooling: &Pooling, tiling: &Tiling, prefetcher: Prefetcher) -> Ahead {
    let advances =
        [0, 1].map(|n| pooling.strides[0][D + n].saturating_mul(pooling.axes[n].advance(1) as isize));
    let bytes = match tiling.across {
        _ if tiling.packs => 0,
        Across::Channels => prefetcher.lead(4),
        Across::Rows(_) | Across::Columns(_) => {
            advances.into_iter().find(|bytes| (AHEAD..=32 * AHEAD).contains(bytes)).unwrap_or(AHEAD)
        }
    };
    Ahead { bytes, prefetcher }
}

#[allow(unsafe_code)]
// SAFETY: only an input without gaps is read in place, tiles do not overlap, and their runs have no gaps.
unsafe impl Job for Tiled {
    fn run(&self, Share { tasks, inputs, outputs, mut slot, .. }: Share) {
        let Self { pooling, tiling, .. } = self;
        let [packed, values, indices, depth, height, width, groups, picks, planes, rows, scratch] =
            carve(&mut slot, self.buffers);
        let windows = [depth, height, width].map(cast_slice_mut::<u8, Window>);
        let (groups, picks) = (cast_slice_mut(groups), cast_slice_mut(picks));
        // The tables depend only on how the windows lie within a tile, which is mostly as in the tile before.
        let (mut table_keys, mut group_taps) = ([None; 3], 0);
        let strides = pooling.strides.map(|tensor| tiling.ordered(tensor));
        let (depth_at, sizes) = (tiling.depth_at(), [pooling.size(), pooling.index_size]);
        let (index_strides, steps) = (pooling.index_strides(), pooling.axes.map(|axis| axis.step()));

        for tile in tasks.map(|number| self.tiles.get(number)) {
            let (mut corner, mut lens) = (tile.start.clone(), tile.lens.clone());
            let channels = if tiling.order == CHANNELS_LAST { tile.lens[4] } else { 1 };
            for (n, axis) in pooling.axes.iter().enumerate() {
                let (first, count) = (tile.start[depth_at + n], tile.lens[depth_at + n]);
                let (span, key) = axis.span(first..first + count);
                (corner[depth_at + n], lens[depth_at + n]) = (span.start, span.len());
                if table_keys[n].replace(key) != Some(key) {
                    axis.fill_tile(first, span.start, &mut windows[n][..count]);
                    if let (2, Some(grouping)) = (n, tiling.across.grouping()) {
                        group_taps =
                            grouping.fill(&windows[n][..count], axis.step(), channels, groups, picks);
                    }
                }
            }

            let (mut source, mut first, mut from) =
                (inputs[0], offset(&corner, &strides[0]), &strides[0][..]);
            let buffer_strides = packed_strides(&lens, pooling.size());
            if tiling.packs {
                pack(self.level, (source, first, from), &lens, pooling.size(), packed);
                (source, first, from) = (Source::buffer(packed), 0, &buffer_strides);
            }

            let mut volumes = lens[depth_at - 1];
            let pairs = tiling
                .across
                .grouping()
                .map_or(0, |grouping| tile.lens[depth_at + 2].div_ceil(grouping.strip_positions()));
            if tiling.across.has_twins() {
                volumes /= 2;
                place_twins(&mut groups[..pairs], volumes * from[depth_at - 1] as usize / pooling.size());
            }

            let first_of = |n: usize| offset(&tile.start, &strides[1 + n]);
            let mut sinks = outputs.iter_mut();
            let mut runs = [(0, &mut *values), (1, &mut *indices)].map(|(n, buffer)| {
                let (bytes, planes) = (tile.elements() * sizes[n], tile.lens[depth_at]);
                match sinks.next().filter(|_| self.in_place[n]).map(Sink::lend) {
                    None => Sink::buffer(buffer).runs(0, bytes, 0, 1),
                    Some(sink) if is_run(&tile.lens, &strides[1 + n], sizes[n]) => {
                        sink.runs(first_of(n), bytes, 0, 1)
                    }
                    Some(sink) => sink.runs(first_of(n), bytes / planes, strides[1 + n][depth_at], planes),
                }
            });
            let index: usize =
                corner[depth_at..].iter().zip(index_strides).map(|(at, stride)| at * stride).sum();
            let block = Block {
                source,
                first,
                volumes,
                channels,
                element_bytes: pooling.size(),
                strides: array::from_fn(|n| from[depth_at - 1 + n]),
                windows: array::from_fn(|n| &windows[n][..tile.lens[depth_at + n]]),
                groups: tiling.across.grouping().map_or_else(Groups::default, |grouping| Groups {
                    grouping,
                    pairs: &groups[..pairs],
                    picks,
                    taps: group_taps,
                }),
                row_elements: lens[depth_at + 2] * channels,
                index: [index, index_strides[0], index_strides[1]].map(|n| n as u32),
                tap_strides: array::from_fn(|n| from[depth_at + n] * steps[n] as isize),
                tap_indices: array::from_fn(|n| (index_strides[n] * steps[n]) as u32),
                memo_slots: self.memo_slots,
                ahead: self.ahead,
            };
            let mut results = Results::new(Default::default(), sizes[1]);
            (results.later, results.streams) = (&mut runs, self.streams);
            if tiling.across.has_twins() {
                results.twins_apart = tile.elements() / 2;
            }
            (self.kernel)(&block, Memo::new([planes, rows]), scratch, results);

            for (n, buffer) in [&values, &indices].into_iter().enumerate().filter(|&(n, _)| !self.in_place[n])
            {
                unpack(
                    self.level,
                    buffer,
                    &tile.lens,
                    sizes[n],
                    (outputs[n].lend(), first_of(n), &strides[1 + n]),
                );
            }
        }
    }

    fn team(&self) -> Team {
        self.team
    }

    fn path(&self) -> &'static str {
        let way = match self.tiling.across {
            _ if self.tiling.has_large_windows(&self.pooling) => return "large",
            Across::Channels => 0,
            Across::Rows(_) => 1,
            Across::Columns(_) => 2,
        };
        super::PATHS[2 * way + usize::from(self.tiling.packs)]
    }
}
