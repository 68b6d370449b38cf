//! Channels in the lanes: all lanes share a window, and each tap is a plain load.

use fearless_simd::prelude::*;

use super::fold::{Counts, Fold, Results, State, lanes_of};
use super::tiled::{Block, Line};
use super::windows::Window;
use crate::memory::{AHEAD, Stencil, prefetch};
use crate::parallel::LINE;
use crate::simd::lanes::{front, load};

/// Vectors folded side by side, so that each step's latency is hidden.
const UNROLL: usize = 4;
/// The most taps of a window that is listed. Nested loops of two or three turns cost more than the
/// arithmetic in them, and a list makes them one loop.
const MOST_LISTED: usize = 256;

#[derive(Clone, Copy)]
struct Tap {
    index: u32,
    /// Whether no earlier window has read it, so that what follows it is worth prefetching.
    is_new: bool,
}

/// The taps of a window of some shape, counted from its first.
struct Listed {
    shape: [usize; 3],
    taps: Stencil<Tap, MOST_LISTED>,
}

impl Listed {
    #[inline(never)]
    fn reshape(&mut self, block: Block, shape: [usize; 3]) {
        self.shape = shape;
        self.taps.clear();
        for d in 0..shape[0] {
            for h in 0..shape[1] {
                for w in 0..shape[2] {
                    let offset = [d, h, w]
                        .iter()
                        .zip(block.tap_strides)
                        .map(|(&at, stride)| at as isize * stride)
                        .sum();
                    let index =
                        [d, h, w].iter().zip(block.tap_indices).map(|(&at, stride)| at as u32 * stride).sum();
                    self.taps.push(
                        offset,
                        Tap {
                            index,
                            is_new: shape[1] - h <= block.new_taps[0] && shape[2] - w <= block.new_taps[1],
                        },
                    );
                }
            }
        }
    }
}

#[inline(always)]
pub fn pool<S: Simd, F: Fold>(simd: S, fold: F, block: &Block, mut results: Results) {
    let (lanes, mut at) = (lanes_of::<S, F>(), 0);
    // A row has windows of a few shapes: mostly one inside, and others at its ends.
    let mut lists = [(); 3].map(|()| Listed { shape: [0; 3], taps: Stencil::new() });
    block.for_each_line(
        #[inline(always)]
        |mut line| {
            for window in block.windows[2] {
                let (shape, taps) = ([line.rows[0], line.rows[1], window.taps], line.taps() * window.taps);
                let list = &mut lists[window.taps % 3];
                if list.shape != shape && taps <= MOST_LISTED {
                    list.reshape(*block, shape);
                }
                let list = (taps <= MOST_LISTED).then_some(&*list);
                let divisor = S::f32s::splat(simd, (line.counted * window.counted) as i32 as f32);
                let counts = Counts { taps: S::u32s::splat(simd, taps as u32), divisor };
                let mut channel = 0;
                while channel + UNROLL * lanes <= block.channels {
                    for state in fold_window::<S, F, UNROLL>(simd, block, &mut line, window, list, channel) {
                        results.store(simd, fold, state, counts, at + channel);
                        channel += lanes;
                    }
                }
                while channel < block.channels {
                    let [state] = fold_window::<S, F, 1>(simd, block, &mut line, window, list, channel);
                    results.store(simd, fold, state, counts, at + channel);
                    channel += lanes;
                }
                at += block.channels;
            }
        },
    );
}

#[inline(always)]
fn fold_window<S: Simd, F: Fold, const VECTORS: usize>(
    simd: S,
    block: &Block,
    line: &mut Line,
    window: &Window,
    list: Option<&Listed>,
    channel: usize,
) -> [State<S>; VECTORS] {
    let bytes = lanes_of::<S, F>() * F::SIZE;
    let along = window.start as isize * block.strides[3] + (channel * F::SIZE) as isize;
    // Indices are counted from the window's first tap until the end.
    let mut states = [State { value: F::identity(simd), index: S::u32s::splat(simd, 0) }; VECTORS];
    let first_index = line.index;
    if let Some(taps) = list.and_then(
        #[inline(always)]
        |list| list.taps.runs(block.source, line.first + along, VECTORS * bytes),
    ) {
        for (run, tap) in taps {
            take::<S, F, VECTORS>(simd, &mut states, run, tap);
        }
    } else {
        let (step, index_step) = (block.tap_strides[2], block.tap_indices[2]);
        block.for_each_row(
            line,
            0,
            #[inline(always)]
            |row, row_index, _| {
                for n in 0..window.taps {
                    let (at, index) =
                        (row + along + n as isize * step, row_index - first_index + n as u32 * index_step);
                    if VECTORS == 1 {
                        // The vector may run on past the last channel, and so past the tensor.
                        states[0] = F::step(
                            states[0],
                            F::term(simd, load(simd, block.source, at, bytes)),
                            S::u32s::splat(simd, index),
                        );
                    } else {
                        take::<S, F, VECTORS>(
                            simd,
                            &mut states,
                            block.source.run(at, VECTORS * bytes),
                            Tap { index, is_new: true },
                        );
                    }
                }
            },
        );
    }
    for state in &mut states {
        state.index += first_index + window.start as u32;
    }
    states
}

#[inline(always)]
fn take<S: Simd, F: Fold, const VECTORS: usize>(
    simd: S,
    states: &mut [State<S>; VECTORS],
    run: &[u8],
    tap: Tap,
) {
    let bytes = lanes_of::<S, F>() * F::SIZE;
    if tap.is_new {
        for line in 0..(VECTORS * bytes).div_ceil(LINE) {
            prefetch(run.as_ptr().wrapping_add(line * LINE + AHEAD as usize / 2));
        }
    }
    for (vector, state) in states.iter_mut().enumerate() {
        *state = F::step(
            *state,
            F::term(simd, front(simd, &run[vector * bytes..][..bytes])),
            S::u32s::splat(simd, tap.index),
        );
    }
}
