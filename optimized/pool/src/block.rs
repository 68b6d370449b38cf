//! A tile as a kernel sees it.

use base::memory::{Source, opaque};
use base::parallel::LINE;
use base::prefetch::Prefetcher;

use crate::results::Results;
use crate::rows::Groups;
use crate::windows::Window;

/// Volumes of D × H × W × channels. Kernels work on a copy, which lets the compiler keep its fields in registers.
#[derive(Clone, Copy)]
pub struct Block<'a> {
    /// Dense, so that whole vectors may be loaded anywhere.
    pub source: Source<'a>,
    pub first: isize,
    pub volumes: usize,
    pub channels: usize,
    pub element_bytes: usize,
    /// Of a volume, D, H and W.
    pub strides: [isize; 4],
    /// Along D, H and W, with positions counted from the block's corner.
    pub windows: [&'a [Window]; 3],
    pub groups: Groups<'a>,
    /// The elements of a row, channels included.
    pub row_elements: usize,
    /// The index of the block's corner, and how far it moves along D and H.
    pub index: [u32; 3],
    /// How far a tap along D, H and W moves the offset and the index.
    pub tap_strides: [isize; 3],
    pub tap_indices: [u32; 3],
    /// How many planes, and rows of each plane, are remembered for the next window.
    pub memo_slots: [usize; 2],
    pub ahead: Ahead,
}

/// What to prefetch, when input is read for the first time.
#[derive(Clone, Copy)]
pub struct Ahead {
    /// How far on it lies.
    pub bytes: isize,
    pub prefetcher: Prefetcher,
}

/// One row of outputs.
#[derive(Clone, Copy)]
pub struct Line<'a> {
    /// The offset and the index at which the first of its input rows starts.
    pub first: isize,
    pub index: u32,
    pub depth: &'a Window,
    pub height: &'a Window,
    /// Its position along H in the block.
    pub number: usize,
    /// Whether a whole vector can be loaded from any element that its windows read.
    pub has_slack: bool,
}

impl<'a> Block<'a> {
    #[inline(always)]
    pub fn for_each_line(&self, mut results: Results<'a>, mut visit: impl FnMut(&Line, &mut Results<'a>)) {
        // How far above a line's first element the last one that it reads can lie, with a vector to spare.
        let above = |taps: usize, stride: isize| (taps as isize - 1) * stride.max(0);
        let row = above(self.row_elements / self.channels, self.strides[3])
            + (self.channels * self.element_bytes + LINE) as isize;
        for volume in 0..self.volumes as isize {
            for depth in self.windows[0] {
                results.start_plane();
                let first = self.first + volume * self.strides[0] + depth.start as isize * self.strides[1];
                let index = self.index[0] + depth.start as u32 * self.index[1];
                let planes = row + above(depth.taps, self.tap_strides[0]);
                for (number, height) in self.windows[1].iter().enumerate() {
                    let first = first + height.start as isize * self.strides[2];
                    let index = index + height.start as u32 * self.index[2];
                    let has_slack =
                        self.source.holds(first + planes + above(height.taps, self.tap_strides[1]), 0);
                    visit(&Line { first, index, depth, height, number, has_slack }, &mut results);
                }
            }
        }
    }

    /// The offset of the input row at tap `d` along D and `h` along H.
    #[inline(always)]
    pub fn row(&self, line: &Line, d: usize, h: usize) -> isize {
        opaque(line.first + d as isize * self.tap_strides[0] + h as isize * self.tap_strides[1])
    }

    /// The index at which that row starts.
    #[inline(always)]
    pub fn row_index(&self, line: &Line, d: usize, h: usize) -> u32 {
        line.index + d as u32 * self.tap_indices[0] + h as u32 * self.tap_indices[1]
    }
}

impl Line<'_> {
    /// Its input rows, and their factor of the divisor.
    #[inline(always)]
    pub fn counts(&self) -> [u32; 2] {
        [(self.depth.taps * self.height.taps) as u32, (self.depth.counted * self.height.counted) as u32]
    }
}
