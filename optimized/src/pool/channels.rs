//! Channels in the lanes: all lanes share a window, and each tap is a plain load.

use fearless_simd::prelude::*;

use super::fold::{Counts, Fold, Results, State, lanes_of};
use super::tiled::{Block, Line};
use super::windows::Window;
use crate::parallel::LINE;
use crate::simd::lanes::load;

/// Vectors folded side by side, so that each step's latency is hidden.
const UNROLL: usize = 4;

#[inline(always)]
pub fn pool<S: Simd, F: Fold>(simd: S, fold: F, block: &Block, mut results: Results) {
    let (lanes, mut at) = (lanes_of::<S, F>(), 0);
    block.for_each_line(
        #[inline(always)]
        |line| {
            let mut ahead = line.upcoming;
            let share = (block.line_bytes / block.windows[2].len()).next_multiple_of(LINE);
            for window in block.windows[2] {
                block.prefetch(&mut ahead, share);
                let counts = Counts {
                    taps: S::u32s::splat(simd, (line.taps() * window.taps) as u32),
                    divisor: S::f32s::splat(simd, (line.counted * window.counted) as i32 as f32),
                };
                let mut channel = 0;
                while channel + UNROLL * lanes <= block.channels {
                    for state in fold_window::<S, F, UNROLL>(simd, block, &line, window, channel) {
                        results.store(simd, fold, state, counts, at + channel);
                        channel += lanes;
                    }
                }
                while channel < block.channels {
                    let [state] = fold_window::<S, F, 1>(simd, block, &line, window, channel);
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
    line: &Line,
    window: &Window,
    channel: usize,
) -> [State<S>; VECTORS] {
    let bytes = lanes_of::<S, F>() * F::SIZE;
    let along = window.start as isize * block.strides[3] + (channel * F::SIZE) as isize;
    let (step, index_step) = (block.tap_strides[2], S::u32s::splat(simd, block.tap_indices[2]));
    let first_index = S::u32s::splat(simd, line.index + window.start as u32);
    let mut states = [State { value: F::identity(simd), index: first_index }; VECTORS];
    block.for_each_row(
        line,
        #[inline(always)]
        |row, row_index| {
            let (mut at, mut index) = (row + along, S::u32s::splat(simd, row_index + window.start as u32));
            for _ in 0..window.taps {
                for (vector, state) in states.iter_mut().enumerate() {
                    let raw = load(simd, block.source, at + (vector * bytes) as isize, bytes);
                    *state = F::step(*state, F::term(simd, raw), index);
                }
                at += step;
                index += index_step;
            }
        },
    );
    states
}
