//! How a call is cut up and laid out for a kernel, and the buffers that this takes.

use std::array;

use base::Config;
use base::parallel::LINE;
use base::tiles::is_run;

use crate::channels::Cells;
use crate::codes::SHORT_SUM;
use crate::rows::{self, Group, Grouping, Table};
use crate::windows::Window;
use crate::{C, D, N, Pooling, Reduction, W, columns, large};

/// The order of a tile's axes, in the kernel's input and output alike.
pub const CHANNELS_FIRST: [usize; 5] = [N, C, D, D + 1, W];
pub const CHANNELS_LAST: [usize; 5] = [N, D, D + 1, W, C];

/// The vectors in a strip of channels or columns. Maxima in 16-bit lanes take more registers and more
/// arithmetic, and so gain less from sharing loops.
pub const STRIP: usize = 4;
pub const HALF_STRIP: usize = 2;

/// What lies side by side in the lanes.
#[derive(Clone, Copy)]
pub enum Across {
    Channels,
    Rows(Grouping),
    /// Columns at first, and then the outputs of a row.
    Columns(Grouping),
}

impl Across {
    pub fn grouping(self) -> Option<Grouping> {
        match self {
            Self::Channels => None,
            Self::Rows(grouping) | Self::Columns(grouping) => Some(grouping),
        }
    }

    /// As [`Grouping::twins`].
    pub fn has_twins(self) -> bool {
        self.grouping().is_some_and(|grouping| grouping.twins)
    }

    /// The bytes of a lane. Permutations need four; channels and columns take the fewest that will do.
    pub fn lane_bytes(self, pooling: &Pooling) -> usize {
        let index_span = || {
            let reaches = pooling.axes.iter().map(|axis| axis.longest_span(1) - 1);
            reaches.zip(pooling.index_strides()).map(|(reach, stride)| reach * stride).sum::<usize>()
        };
        match pooling.reduction {
            _ if matches!(self, Self::Rows(_)) => 4,
            Reduction::CodeMax(_) => 1,
            Reduction::CodeMean(_) if pooling.kernel() <= SHORT_SUM => 2,
            Reduction::Max if !self.is_indexed(pooling) || index_span() < 1 << 16 => pooling.size(),
            Reduction::CodeMean(_) | Reduction::Max | Reduction::Mean | Reduction::RootMeanSquare => 4,
        }
    }

    /// The vectors in a strip of the kernel's first stage.
    pub fn strip(self, pooling: &Pooling) -> usize {
        match self {
            Self::Rows(_) => rows::STRIP,
            _ if pooling.size() == 2 && self.lane_bytes(pooling) == 2 => HALF_STRIP,
            Self::Channels | Self::Columns(_) => STRIP,
        }
    }

    /// Whether indices are kept. Those of floats always are along rows, which saves compiling it all twice.
    pub fn is_indexed(self, pooling: &Pooling) -> bool {
        matches!(pooling.reduction, Reduction::Max) && (pooling.index_size > 0 || self.grouping().is_some())
    }
}

#[derive(Clone, Copy)]
pub struct Tiling {
    pub across: Across,
    pub order: [usize; 5],
    /// The output lengths of a tile, as N, C, D, H, W.
    pub shape: [usize; 5],
    pub packs: bool,
    pub vector_bytes: usize,
}

/// The bytes of each of a thread's buffers.
#[derive(Clone, Copy)]
pub struct Buffers {
    pub packed: usize,
    /// For the values and the indices, unless they are written in place.
    pub outputs: [usize; 2],
    pub windows: [usize; 3],
    pub groups: usize,
    pub picks: usize,
    pub memo: [usize; 2],
    pub scratch: usize,
}

impl Buffers {
    pub fn all(self) -> [usize; 11] {
        let Self { packed, outputs: [values, indices], groups, picks, scratch, .. } = self;
        let ([depth, height, width], [planes, rows]) = (self.windows, self.memo);
        [packed, values, indices, depth, height, width, groups, picks, planes, rows, scratch]
    }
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

    /// Where D is in the order.
    pub fn depth_at(&self) -> usize {
        if self.order == CHANNELS_LAST { 1 } else { 2 }
    }

    /// The channels that lie between a position along W and the next.
    pub fn interleaved(&self) -> usize {
        if self.order == CHANNELS_LAST { self.shape[C] } else { 1 }
    }

    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether the kernel can write to this output itself: each tile must be one run of it, or be one
    /// volume whose planes are long runs.
    pub fn writes_in_place(&self, pooling: &Pooling, output: usize) -> bool {
        let (lens, strides) = (self.ordered(self.shape), self.ordered(pooling.strides[1 + output]));
        let (size, plane) = ([pooling.size(), pooling.index_size][output], self.depth_at() + 1);
        let is_band = lens[..plane - 1].iter().all(|&len| len == 1)
            && is_run(&lens[plane..], &strides[plane..], size)
            && lens[plane..].iter().product::<usize>() >= self.vector_bytes;
        size == 0 || is_band || is_run(&lens, &strides, size)
    }

    /// The strips that the first stage of a kernel folds for each line, at most.
    pub fn strips(&self, pooling: &Pooling) -> usize {
        let elements = self.across.strip(pooling) * self.vector_bytes / self.across.lane_bytes(pooling);
        match self.across {
            Across::Channels => self.shape[W] * self.shape[C].div_ceil(elements),
            Across::Rows(grouping) => self.shape[W].div_ceil(grouping.strip_positions()),
            Across::Columns(_) => self.row_elements(pooling).div_ceil(elements),
        }
    }

    /// Whether each window is read with all its channels at once, by [`large::pool`].
    pub fn has_large_windows(&self, pooling: &Pooling) -> bool {
        // Only sums of floats have nothing to gain from the planes that windows share.
        let mut axes = pooling.axes.iter().skip(pooling.keeps_order().into());
        matches!(self.across, Across::Channels)
            && pooling.kernel() > 36
            && axes.all(|axis| axis.output == 1 || axis.overlap() == 0)
            && (pooling.keeps_order() || self.strips(pooling) > self.shape[W])
    }

    /// Whether to write the indices past the caches. They are seldom read soon, and would push out what is.
    pub fn streams_indices(&self, pooling: &Pooling, config: Config) -> bool {
        let bytes = pooling.lens.iter().fold(pooling.index_size, |bytes, &len| bytes.saturating_mul(len));
        // 2 MB, more than a level-2 cache holds. Squaring lets tiny tiles stream.
        bytes >= config.tile_bytes * config.tile_bytes / 128
            && matches!(self.across, Across::Channels)
            && self.writes_in_place(pooling, 1)
            && self.shape[C].is_multiple_of(self.vector_bytes / self.across.lane_bytes(pooling))
    }

    pub fn row_elements(&self, pooling: &Pooling) -> usize {
        self.input_shape(pooling)[W].saturating_mul(self.interleaved())
    }

    /// How many planes, and rows of each plane, are remembered for the next window.
    pub fn memo_slots(&self, pooling: &Pooling) -> [usize; 2] {
        let remembers = |axis: usize| self.shape[D + axis] > 1 && !pooling.keeps_order();
        [0, 1].map(|axis| if remembers(axis) { pooling.axes[axis].overlap() } else { 0 })
    }

    pub fn buffers(&self, pooling: &Pooling) -> Buffers {
        let input_bytes =
            self.input_shape(pooling).iter().fold(pooling.size(), |bytes, &len| bytes.saturating_mul(len));
        let groups = self
            .across
            .grouping()
            .map_or(0, |grouping| self.shape[W].div_ceil(grouping.strip_positions()) * rows::STRIP);
        let strip_bytes =
            (self.across.strip(pooling) * self.vector_bytes) << u32::from(self.across.is_indexed(pooling));
        let ([planes, rows], strips) = (self.memo_slots(pooling), self.strips(pooling));
        let [depth, _, width] = pooling.axes.map(|axis| axis.most_taps());
        Buffers {
            packed: if self.packs { input_bytes.saturating_add(2 * LINE) } else { 0 },
            outputs: [(0, pooling.size()), (1, pooling.index_size)].map(|(output, size)| {
                if self.writes_in_place(pooling, output) { 0 } else { self.elements() * size }
            }),
            windows: [0, 1, 2].map(|axis| self.shape[D + axis] * size_of::<Window>()),
            groups: groups * size_of::<Group>(),
            picks: groups * width * size_of::<Table>(),
            memo: [(planes, self.shape[D + 1]), (rows, depth)]
                .map(|(slots, times)| slots.saturating_mul(times).saturating_mul(strips * strip_bytes)),
            scratch: match self.across {
                Across::Channels => (strips * size_of::<Cells>()).max(large::scratch_bytes(self.shape[C])),
                Across::Rows(_) => 0,
                Across::Columns(_) => columns::scratch_bytes(self.row_elements(pooling)),
            },
        }
    }
}
