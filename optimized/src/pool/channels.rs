//! Channels in the lanes: all lanes share a window, and each tap is a plain load.

use std::iter;

use fearless_simd::prelude::*;

use super::block::{Block, Line};
use super::fold::{Counts, Fold, lanes_of};
use super::results::Lanes;
use super::separable::{STRIP, Strip};
use super::windows::Window;
use crate::memory::Source;
use crate::simd::lanes::load;

/// A vector of the channels of one position along W.
#[derive(Clone, Copy)]
struct Cell<'a> {
    window: &'a Window,
    /// Of its first tap, within a row.
    offset: isize,
    outputs: usize,
}

/// Cells whose windows have the same number of taps.
#[derive(Clone, Copy)]
struct Cells<'a, S> {
    simd: S,
    cells: [Cell<'a>; STRIP],
    step: isize,
}

/// The strips of each of the block's lines.
#[inline(always)]
pub fn strips<'a, S: Simd, F: Fold>(
    simd: S,
    _: F,
    block: &Block<'a>,
) -> impl Iterator<Item: Strip<S>> + Clone {
    let (lanes, channels, stride, step) =
        (lanes_of::<S, F>(), block.channels, block.strides[3], block.tap_strides[2]);
    let (mut windows, mut channel) = (block.windows[2], 0);
    iter::from_fn(
        #[inline(always)]
        move || {
            let window = windows.first()?;
            let mut cells = [Cell { window, offset: window.start as isize * stride, outputs: 0 }; STRIP];
            for cell in &mut cells {
                let Some(own) = windows.first().filter(|own| own.taps == window.taps) else { break };
                let offset = own.start as isize * stride + (channel * F::SIZE) as isize;
                *cell = Cell { window: own, offset, outputs: lanes.min(channels - channel) };
                channel += lanes;
                if channel >= channels {
                    (windows, channel) = (&windows[1..], 0);
                }
            }
            Some(Cells { simd, cells, step })
        },
    )
}

impl<S: Simd> Strip<S> for Cells<'_, S> {
    #[inline(always)]
    fn for_each_tap<F: Fold>(
        &self,
        fold: F,
        source: Source,
        row: isize,
        ahead: Option<isize>,
        mut visit: impl FnMut(usize, [S::u8s; STRIP]),
    ) {
        let (simd, window) = (self.simd, self.cells[0].window);
        let mut at = [row + self.cells[0].offset, row + self.cells[1].offset];
        for tap in 0..window.taps {
            let mut terms = [S::u8s::splat(simd, 0); STRIP];
            for (term, at) in terms.iter_mut().zip(&mut at) {
                if let Some(ahead) = ahead.filter(|_| tap >= window.known) {
                    source.prefetch_far(*at + ahead);
                }
                *term = fold.term(simd, load(simd, source, *at, lanes_of::<S, F>() * F::SIZE));
                *at += self.step;
            }
            visit(tap, terms);
        }
    }

    #[inline(always)]
    fn lanes(&self, n: usize, line: &Line) -> Lanes<S> {
        lanes(self.simd, line, self.cells[n].window, self.cells[n].outputs)
    }
}

/// A vector of `outputs` channels that share `window`.
#[inline(always)]
pub fn lanes<S: Simd>(simd: S, line: &Line, window: &Window, outputs: usize) -> Lanes<S> {
    let [rows, counted] = line.counts();
    let counts = Counts {
        taps: S::u32s::splat(simd, rows * window.taps as u32),
        divisor: S::f32s::splat(simd, (counted * window.counted as u32) as i32 as f32),
    };
    Lanes { outputs, counts, columns: S::u32s::splat(simd, window.start as u32), least_index: line.index }
}
