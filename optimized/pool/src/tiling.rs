//! How a call is cut up and laid out for the sweeps, and the buffers that this takes.

use std::array;

use base::Config;
use base::parallel::LINE;
use base::prefetch::Prefetcher;
use base::tiles::is_run;

use crate::nest::{BLOCK, fewest_blocks};
use crate::phases::Phases;
use crate::sweep::carried_bytes;
use crate::{C, D, H, N, Pooling, W, channels_last};

/// How a tile's input is read. Its channels end up side by side in any case.
#[derive(Clone, Copy, PartialEq)]
pub enum Intake {
    InPlace,
    /// Copied, which transposes volumes whose channels come first.
    Packed,
    /// Copied as [`Phases`].
    Phases,
    /// Staged in place, with each channel as a volume of its own. Only what that leaves is transposed.
    Turned,
}

#[derive(Clone, Copy)]
pub struct Tiling {
    pub intake: Intake,
    /// Whether a first pass folds along each of D, H and W, and leaves only the others to the last one.
    pub staged: [bool; 3],
    /// The output lengths of a tile, as N, C, D, H, W.
    pub shape: [usize; 5],
    pub lanes: usize,
    pub lane_bytes: usize,
}

fn product<const N: usize>(factors: [usize; N]) -> usize {
    factors.into_iter().fold(1, usize::saturating_mul)
}

impl Tiling {
    /// At least the lengths of a tile's input, as N, C, D, H, W. Its volumes count as one stack of planes.
    pub fn spans(&self, pooling: &Pooling) -> [usize; 5] {
        pooling.stacked(array::from_fn(|at| match at {
            W if self.has_whole_rows(pooling) => pooling.axes[2].input,
            D.. => pooling.axes[at - D].longest_span(self.shape[at]),
            _ => self.shape[at],
        }))
    }

    /// Whether a copy also takes the ends of the rows that no window reads, so that it can take a plane as one run.
    pub fn has_whole_rows(&self, pooling: &Pooling) -> bool {
        self.intake == Intake::Packed && self.shape[W] == pooling.lens[W] && self.shape[W] > 1
    }

    pub fn vector_bytes(&self) -> usize {
        self.lanes * self.lane_bytes
    }

    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// The lanes of a line that each need a number of their own: an index's column, or a scale.
    pub fn table_lanes(&self, pooling: &Pooling) -> usize {
        let differ = pooling.index_size > 0 || pooling.axes[2].is_ragged();
        product([usize::from(differ), self.shape[W], self.shape[C]])
    }

    /// For a tile of so many `windows` along W.
    pub fn phases(&self, pooling: &Pooling, windows: usize) -> Option<Phases> {
        let stride = pooling.axes[2].plain_stride().filter(|_| self.intake == Intake::Phases)?;
        let (kernel, channels, size) = (pooling.axes[2].kernel(), self.shape[C], pooling.size);
        let (len, unit, vector) = (windows + (kernel - 1) / stride, channels * size, self.vector_bytes());
        let is_run = pooling.dense && is_run(&[2, channels], &[W, C].map(|at| pooling.strides[0][at]), size);
        Some(match stride {
            // The last vector of a phase must end inside it.
            2 | 4 if is_run && 2 * unit <= vector => {
                let len = len.next_multiple_of(vector / unit) + usize::from(vector % unit != 0);
                Phases { stride, count: stride, len, padding: Some(pooling.neutral()) }
            }
            _ => Phases { stride, count: stride.min(kernel), len, padding: None },
        })
    }

    /// Whether planes that are copied or staged wait for the next tile.
    pub fn has_ring(&self, pooling: &Pooling) -> bool {
        self.shape[N] * self.shape[D] == 1
            && pooling.axes[0].overlap() > 0
            && (matches!(self.intake, Intake::Packed | Intake::Phases) || self.staged[2])
    }

    pub fn is_staged(&self) -> bool {
        self.staged != [false; 3]
    }

    /// The box that a first pass reads and the one that it leaves, given the lengths of a tile's outputs and inputs.
    pub fn boxes(&self, pooling: &Pooling, lens: [usize; 5], spans: [usize; 5]) -> [[usize; 5]; 2] {
        let (mut taken, is_folded) = (spans, |at: usize| self.staged[at.saturating_sub(D)]);
        taken[W] = self.phases(pooling, lens[W]).map_or(spans[W], |own| own.count.saturating_mul(own.len));
        let mut kept = array::from_fn(|at| if is_folded(at) { lens[at] } else { spans[at] });
        kept.swap(N, if self.intake == Intake::Turned { C } else { N });
        [taken, kept]
    }

    /// Whether the sweeps can write the outputs themselves: a vector's must lie side by side, and alike in both.
    pub fn writes_in_place(&self, pooling: &Pooling) -> bool {
        let [_, values, indices] = pooling.strides;
        let [size, index_size] = [pooling.size, pooling.index_size].map(|size| size as isize);
        let inner = if self.shape[C] > 1 { C } else { W };
        let is_alike =
            |axis: usize| self.shape[axis] == 1 || values[axis] / size * index_size == indices[axis];
        (values[inner] == size || pooling.lens[inner] == 1) && [inner, N, D, H, W].into_iter().all(is_alike)
    }

    /// At least the taps of a window in the staging pass and in the last one.
    pub fn taps(&self, pooling: &Pooling) -> [usize; 2] {
        let [depth, height, width] = pooling.axes.map(|axis| axis.most_taps());
        let width = if self.intake == Intake::Phases { pooling.axes[2].kernel() } else { width };
        let own = |is_first, n: usize| if self.staged[n] == is_first { [depth, height, width][n] } else { 1 };
        [true, false].map(|is_first| product([0, 1, 2].map(|n| own(is_first, n))))
    }

    /// Whether the windows are so long that they are read from memory a piece at a time, with all their channels.
    pub fn has_pieces(&self, pooling: &Pooling) -> bool {
        let is_long = self.taps(pooling).into_iter().any(|taps| taps > 36);
        is_long && self.intake == Intake::InPlace && pooling.axes[2].overlap() == 0
    }

    /// Whether a tile is one large channels-last volume or plane, which is pooled whole from memory. Any other
    /// tiling would read it with gaps, which takes up to three times as long.
    pub fn is_one_pass(&self, pooling: &Pooling, config: Config) -> bool {
        let (position, row) = (self.shape[C] * pooling.size, &pooling.axes[2]);
        let is_large = position > LINE && product([position, row.input]) >= 4 * config.tile_bytes;
        let is_whole = row.is_whole() && row.input == pooling.kernel() && self.elements() == self.shape[C];
        config.is_past_caches() && is_large && is_whole && self.has_pieces(pooling) && !self.is_staged()
    }

    /// Whether long windows are fed in short pieces. A feed steps once for each block, and bursts are slow on Zen 5.
    pub fn is_fed_finely(&self, pooling: &Pooling, config: Config) -> bool {
        config.level.prefetcher == Prefetcher::Zen5 && config.is_past_caches() && self.has_pieces(pooling)
    }

    /// The most taps of one sweep.
    pub fn sweep_taps(&self, pooling: &Pooling, config: Config) -> usize {
        let (most, taps) = (config.tile_bytes / 64, self.taps(pooling).into_iter().fold(1, usize::max));
        let each = product([self.shape[C], if self.staged[0] { self.spans(pooling)[W] } else { 1 }]);
        // A block then reads an eighth of a tile's bytes, whatever the channels.
        let each = if self.is_fed_finely(pooling, config) { 4 * BLOCK * self.lanes } else { each };
        let piece = (config.tile_bytes / 2 / pooling.size / each).min(most / 2);
        // Any processor's feed suffers from the bursts of a first pass over long columns.
        let evenly = if self.is_staged() && config.is_past_caches() { 16 } else { usize::MAX };
        taps.min(if self.has_pieces(pooling) { piece } else { most }.clamp(8, evenly))
    }

    /// The bytes of the planes that are copied or turned, and of those staged, values and then labels; of the values
    /// and the indices, unless they are written in place; and of the states that sweeps carry.
    pub fn buffers(&self, pooling: &Pooling, config: Config) -> [usize; 5] {
        let [taken, mut kept] = self.boxes(pooling, self.shape, self.spans(pooling));
        // A vector may run on past the last element.
        let room = |lens, size| product([product(lens), size]).saturating_add(LINE);
        let parts = usize::from(self.is_staged()) << usize::from(pooling.index_size > 0);
        let (copied, staged) = (room(taken, pooling.size), product([parts, room(kept, self.lane_bytes)]));
        let outputs = if self.writes_in_place(pooling) { 0 } else { self.elements() };
        // The vectors of a first pass along D and H run across the windows, if those follow each other.
        if self.staged[0] && pooling.strides[0][W] == (kept[C] * pooling.size) as isize {
            (kept[C], kept[W]) = (product([kept[C], kept[W]]), 1);
        }
        let (passes, most) = (self.taps(pooling).into_iter(), self.sweep_taps(pooling, config));
        let blocks = passes.zip([kept, self.shape]).filter(|&(taps, _)| taps > most).map(|(_, mut lens)| {
            lens[C] = lens[C].div_ceil(self.lanes);
            // A smaller box, whose blocks run along another axis, can take a few more.
            2 * fewest_blocks(channels_last(lens)).0
        });
        [
            [0, copied, copied, staged][self.intake as usize],
            staged,
            outputs * pooling.size,
            outputs * pooling.index_size,
            blocks.max().unwrap_or(0) * carried_bytes(self.vector_bytes()),
        ]
    }
}
