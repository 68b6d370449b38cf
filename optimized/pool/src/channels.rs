//! Channels in the lanes: all lanes share a window, and each tap is a plain load.

use base::memory::{OffsetGrid, Source, collect_into};
use base::prefetch::prefetch;
use base::simd::lanes::{front, load};
use base::simd::{is_tuned, unrolled};
use bytemuck::{NoUninit, Pod, Zeroable};
use fearless_simd::prelude::*;

use crate::block::{Ahead, Block, Line};
use crate::fold::{Counts, Fold, lanes_of};
use crate::results::Lanes;
use crate::separable::Strip;
use crate::tiling::STRIP;

/// A vector of the channels of one position along W.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Cell {
    outputs: usize,
    column: usize,
}

/// The cells of a strip. Their windows have the same number of taps, and the same divisor.
#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
pub struct Cells {
    cells: [Cell; STRIP],
    /// Their taps, within a row.
    grid: OffsetGrid<STRIP>,
    /// Of all the cells together.
    outputs: usize,
    /// The taps that earlier windows have read.
    known: usize,
    counted: usize,
    /// What a prefetch skips to get past the end of the row, into the row that takes its place in the next line.
    jump: isize,
}

#[derive(Clone, Copy)]
struct Channels<'a, S, const V: usize, const TUNED: bool> {
    simd: S,
    own: &'a Cells,
    /// A copy, so that the compiler knows that it stays the same.
    grid: OffsetGrid<STRIP>,
}

/// The strips of each of the block's lines, listed in `scratch`.
#[inline(always)]
pub fn strips<S: Simd, F: Fold, const V: usize, const TUNED: bool>(
    simd: S,
    _: F,
    block: &Block,
    scratch: &mut [u8],
) -> impl Iterator<Item: Strip<S, V>> + Clone {
    list(block, V, lanes_of::<S, F>(), F::SIZE, scratch).iter().map(
        #[inline(always)]
        move |own| Channels::<S, V, TUNED> { simd, own, grid: own.grid },
    )
}

#[inline(never)]
fn list<'a>(block: &Block, vectors: usize, lanes: usize, size: usize, scratch: &'a mut [u8]) -> &'a [Cells] {
    let (mut windows, mut channel) = (block.windows[2], 0);
    let row = (block.row_elements / block.channels) as isize * block.strides[3];
    let gap = match block.windows[1] {
        [.., one, next] => (next.start as isize - one.start as isize).max(1) * block.strides[2] - row,
        _ => 0,
    };
    let strips = std::iter::from_fn(|| {
        let (first, mut cells) = (windows.first()?, [Cell::default(); STRIP]);
        let mut offsets = [first.start as isize * block.strides[3]; STRIP];
        for (cell, offset) in cells[..vectors].iter_mut().zip(&mut offsets) {
            let Some(window) =
                windows.first().filter(|window| (window.taps, window.counted) == (first.taps, first.counted))
            else {
                break;
            };
            *offset = window.start as isize * block.strides[3] + (channel * size) as isize;
            cell.outputs = lanes.min(block.channels - channel);
            cell.column = window.start;
            channel += lanes;
            if channel >= block.channels {
                (windows, channel) = (&windows[1..], 0);
            }
        }
        let target = offsets[0] + first.known as isize * block.tap_strides[2] + block.ahead.bytes;
        Some(Cells {
            cells,
            grid: OffsetGrid::new(offsets, block.tap_strides[2], first.taps),
            outputs: cells.iter().map(|cell| cell.outputs).sum(),
            known: first.known,
            counted: first.counted,
            jump: target.checked_div(row).unwrap_or(0) * gap,
        })
    });
    collect_into(scratch, strips)
}

impl<S: Simd, const V: usize, const TUNED: bool> Strip<S, V> for Channels<'_, S, V, TUNED> {
    const IS_TUNED: bool = TUNED && is_tuned::<S>();
    const IS_OFTEN_FULL: bool = Self::IS_TUNED;

    #[inline(always)]
    fn for_each_tap<F: Fold, const PLAIN: bool>(
        &self,
        fold: F,
        source: Source,
        row: isize,
        ahead: Option<&Ahead>,
        mut visit: impl FnMut(usize, [S::u8s; V]),
    ) {
        let (Self { simd, own, grid }, bytes) = (*self, lanes_of::<S, F>() * F::SIZE);
        let mut terms = [S::u8s::splat(simd, 0); V];
        let Some(runs) = grid.runs(source, row, bytes) else {
            assert!(!PLAIN, "a plain strip lies inside the tensor");
            // A vector runs on past the last channel, and so past the tensor.
            for tap in 0..grid.steps() {
                unrolled!(V, |n| terms[n] =
                    fold.term(simd, load(simd, source, row + grid.offset(tap, n), bytes)));
                visit(tap, terms);
            }
            return;
        };
        for (tap, runs) in runs.enumerate() {
            if let Some(ahead) = ahead.filter(|_| tap >= own.known) {
                unrolled!(V, |n| prefetch(runs[n].as_ptr().wrapping_offset(ahead.bytes + own.jump)));
            }
            unrolled!(V, |n| terms[n] = fold.term(simd, front(simd, runs[n])));
            visit(tap, terms);
        }
    }

    #[inline(always)]
    fn is_plain(&self, taps: usize, line: &Line) -> bool {
        self.grid.steps() == taps && line.has_slack
    }

    #[inline(always)]
    fn is_full(&self, lanes: usize) -> bool {
        self.own.outputs == V * lanes
    }

    #[inline(always)]
    fn lanes(&self, n: usize, line: &Line) -> Lanes<S> {
        let (simd, cell) = (self.simd, &self.own.cells[n]);
        Lanes {
            outputs: cell.outputs as u8,
            counts: Counts::shared(simd, line.counts(), [self.grid.steps() as u32, self.own.counted as u32]),
            columns: S::u32s::splat(simd, cell.column as u32),
            least_index: line.index,
        }
    }
}
