//! Large windows, with channels in the lanes. A strip at a time would pass over each window again and
//! again. So it is read a row at a time with all its channels, which is how it lies in memory.

use base::memory::MOST_READ;
use base::parallel::LINE;
use base::prefetch::{AHEAD, prefetch};
use base::simd::lanes::front;
use base::simd::unrolled;
use fearless_simd::prelude::*;

use crate::block::{Block, Line};
use crate::fold::{Counts, Fold, State, label, lanes_of, state_bytes};
use crate::results::{Lanes, Results};
use crate::tiling::STRIP;
use crate::windows::Window;

/// The scratch that [`pool`] needs for this many channels: a value and an index for each.
pub fn scratch_bytes(channels: usize) -> usize {
    2 * (4 * channels + LINE)
}

/// Folds each window in scan order.
#[inline(always)]
pub fn pool<'a, S: Simd, F: Fold>(
    simd: S,
    fold: F,
    block: &Block<'a>,
    scratch: &mut [u8],
    results: Results<'a>,
) {
    let (lanes, each) = (lanes_of::<S, F>(), state_bytes::<S, F>());
    let states = &mut scratch[..block.channels.div_ceil(lanes) * each];
    block.for_each_line(
        results,
        #[inline(always)]
        |line, results| {
            for window in block.windows[2] {
                fold_window(simd, fold, block, line, window, states);
                let counts = Counts::shared(simd, line.counts(), [window.taps as u32, window.counted as u32]);
                let columns = S::u32s::splat(simd, window.start as u32);
                for (state, first) in states.chunks_exact(each).zip((0..).step_by(lanes)) {
                    let outputs = lanes.min(block.channels - first) as u8;
                    let own = Lanes { outputs, counts, columns, least_index: line.index };
                    results.push(simd, fold, [State::get::<F>(simd, state)], |_| own);
                }
            }
        },
    );
}

/// Some channels of one row of a window.
struct Taps {
    first: isize,
    index: u32,
    count: usize,
    /// From each to what it prefetches.
    ahead: isize,
}

#[inline(always)]
fn fold_window<S: Simd, F: Fold>(
    simd: S,
    fold: F,
    block: &Block,
    line: &Line,
    window: &Window,
    states: &mut [u8],
) {
    let (each, raw_bytes) = (state_bytes::<S, F>(), lanes_of::<S, F>() * F::SIZE);
    let start = State::<S> { value: fold.identity(simd), index: label::<S, F>(simd, line.index) };
    for state in states.chunks_exact_mut(each) {
        start.put::<F>(state);
    }
    // Each tap looks along its channels, and from their end into the next row, or further if rows are short.
    let run = (block.channels * F::SIZE) as isize;
    let near = if run < AHEAD { run.min(AHEAD / 8) } else { block.ahead.prefetcher.lead(8) };
    let next_row = block.tap_strides[1].max(AHEAD);
    for d in 0..line.depth.taps {
        for h in 0..line.height.taps {
            let row = block.row(line, d, h) + window.start as isize * block.strides[3];
            let taps = |vector: usize| {
                let along = (vector * raw_bytes) as isize;
                let ahead = if along + near < run { near } else { near + next_row - run };
                Taps { first: row + along, index: block.row_index(line, d, h), count: window.taps, ahead }
            };
            let (whole, mut strips) = (states.len() / (STRIP * each), states.chunks_exact_mut(STRIP * each));
            for (n, own) in (&mut strips).enumerate() {
                fold_taps::<S, F, STRIP>(simd, fold, block, taps(n * STRIP), own);
            }
            for (n, own) in strips.into_remainder().chunks_exact_mut(each).enumerate() {
                fold_taps::<S, F, 1>(simd, fold, block, taps(whole * STRIP + n), own);
            }
        }
    }
}

#[inline(always)]
fn fold_taps<S: Simd, F: Fold, const V: usize>(
    simd: S,
    fold: F,
    block: &Block,
    taps: Taps,
    stored: &mut [u8],
) {
    let (each, raw_bytes) = (state_bytes::<S, F>(), lanes_of::<S, F>() * F::SIZE);
    let (mut states, mut raw) = ([State::zero(simd); V], [0; MOST_READ]);
    unrolled!(V, |n| states[n] = State::get::<F>(simd, &stored[n * each..]));
    for tap in 0..taps.count {
        let at = taps.first + tap as isize * block.tap_strides[2];
        for line in 0..(V * raw_bytes).div_ceil(LINE) {
            prefetch(block.source.hint(at + taps.ahead + (line * LINE) as isize));
        }
        block.source.read(at, &mut raw[..V * raw_bytes]);
        let index = label::<S, F>(simd, taps.index + tap as u32 * block.tap_indices[2]);
        unrolled!(V, |n| {
            let value = fold.term(simd, front(simd, &raw[n * raw_bytes..][..raw_bytes]));
            states[n] = fold.step(states[n], State { value, index });
        });
    }
    unrolled!(V, |n| states[n].put::<F>(&mut stored[n * each..]));
}
