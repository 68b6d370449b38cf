//! Channels in the lanes: all lanes share a window, and each tap is a plain load.

use fearless_simd::prelude::*;

use super::fold::{Counts, Fold, Results, State, lanes_of};
use super::tiled::{Block, Line};
use super::windows::Window;
use crate::memory::AHEAD;
use crate::parallel::LINE;
use crate::simd::lanes::{front, load};

/// Vectors folded side by side, so that each step's latency is hidden.
const UNROLL: usize = 4;

#[inline(always)]
pub fn pool<S: Simd, F: Fold>(simd: S, fold: F, block: &Block, mut results: Results) {
    let (lanes, mut at) = (lanes_of::<S, F>(), 0);
    let (whole, rest) = (block.channels / (UNROLL * lanes), block.channels % (UNROLL * lanes));
    let share = block.share(block.windows[2].len() * (whole + rest.div_ceil(lanes)));
    block.for_each_line(
        #[inline(always)]
        |mut line| {
            for window in block.windows[2] {
                let counts = Counts {
                    taps: S::u32s::splat(simd, (line.taps() * window.taps) as u32),
                    divisor: S::f32s::splat(simd, (line.counted * window.counted) as i32 as f32),
                };
                let mut channel = 0;
                for _ in 0..whole {
                    for state in fold_window::<S, F, UNROLL>(simd, block, &mut line, share, window, channel) {
                        results.store(simd, fold, state, counts, at + channel);
                        channel += lanes;
                    }
                }
                while channel < block.channels {
                    let [state] = fold_window::<S, F, 1>(simd, block, &mut line, share, window, channel);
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
    share: usize,
    window: &Window,
    channel: usize,
) -> [State<S>; VECTORS] {
    let (bytes, start, taps) = (lanes_of::<S, F>() * F::SIZE, window.start, window.taps);
    let along = start as isize * block.strides[3] + (channel * F::SIZE) as isize;
    let (step, index_step) = (block.tap_strides[2], S::u32s::splat(simd, block.tap_indices[2]));
    let first_index = S::u32s::splat(simd, line.index + start as u32);
    let mut states = [State { value: F::identity(simd), index: first_index }; VECTORS];
    block.for_each_row(
        line,
        share,
        #[inline(always)]
        |row, row_index, is_new| {
            let mut index = S::u32s::splat(simd, row_index + start as u32);
            for tap in 0..if is_new { taps.min(block.new_taps) as isize } else { 0 } {
                for line in 0..(VECTORS * bytes).div_ceil(LINE) {
                    block.source.prefetch(row + along + tap * step + (line * LINE) as isize + AHEAD / 2);
                }
            }
            if VECTORS == 1 && block.channels - channel < lanes_of::<S, F>() {
                // The vector runs on past the last channel, and so perhaps past the tensor.
                for tap in 0..taps as isize {
                    let raw = load(simd, block.source, row + along + tap * step, bytes);
                    states[0] = F::step(states[0], F::term(simd, raw), index);
                    index += index_step;
                }
                return;
            }
            for tap in block.source.runs(row + along, step, taps, VECTORS * bytes) {
                for (vector, state) in states.iter_mut().enumerate() {
                    *state =
                        F::step(*state, F::term(simd, front(simd, &tap[vector * bytes..][..bytes])), index);
                }
                index += index_step;
            }
        },
    );
    states
}
