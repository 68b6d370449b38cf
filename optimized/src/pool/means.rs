//! Sums of floats, which must take every tap in scan order.

use fearless_simd::prelude::*;

use super::block::{Block, Line};
use super::fold::{Counts, Fold, State};
use super::results::{Lanes, Results};
use super::separable::Strip;
use super::tiling::STRIP;
use super::windows::Window;
use crate::memory::AHEAD;
use crate::parallel::LINE;
use crate::simd::lanes::{bytes, get, lanes, load, put};
use crate::simd::unrolled;

#[inline(always)]
fn add<S: Simd>(fold: impl Fold, sum: &mut State<S>, term: S::u8s) {
    *sum = fold.step(*sum, State { value: term, ..*sum });
}

/// Sums the windows of each strip in registers.
#[inline(always)]
pub fn by_strips<'a, S: Simd, const V: usize>(
    simd: S,
    fold: impl Fold,
    block: &Block<'a>,
    strips: impl Iterator<Item: Strip<S, V>> + Clone,
    results: Results<'a>,
) {
    block.for_each_line(
        results,
        #[inline(always)]
        |line, results| {
            for strip in strips.clone() {
                // The same three times, but in the first two the compiler knows the taps along W.
                #[allow(clippy::if_same_then_else)]
                let sums = if strip.is_plain(2) {
                    sum_strip(simd, fold, block, line, strip)
                } else if strip.is_plain(3) {
                    sum_strip(simd, fold, block, line, strip)
                } else {
                    sum_strip(simd, fold, block, line, strip)
                };
                results.push(
                    simd,
                    fold,
                    sums,
                    #[inline(always)]
                    |n| strip.lanes(n, line),
                );
            }
        },
    );
}

#[inline(always)]
fn sum_strip<S: Simd, const V: usize>(
    simd: S,
    fold: impl Fold,
    block: &Block,
    line: &Line,
    strip: impl Strip<S, V>,
) -> [State<S>; V] {
    let mut sums = [State::zero(simd); V];
    for d in 0..line.depth.taps {
        let first_new = if d < line.depth.known { usize::MAX } else { line.height.known };
        for h in 0..line.height.taps {
            strip.for_each_tap(
                fold,
                block.source,
                block.row(line, d, h),
                (h >= first_new).then_some(block.ahead),
                #[inline(always)]
                |_, terms| {
                    unrolled::<V>(
                        #[inline(always)]
                        |n| add(fold, &mut sums[n], terms[n]),
                    )
                },
            );
        }
    }
    sums
}

/// For large windows, with channels in the lanes. Each is read one row at a time, with all its channels,
/// since that is how it lies in memory. `sums` has four bytes for each channel.
#[inline(always)]
pub fn by_windows<'a, S: Simd, F: Fold>(
    simd: S,
    fold: F,
    block: &Block<'a>,
    sums: &mut [u8],
    results: Results<'a>,
) {
    let lanes = lanes::<S>();
    let sums = &mut sums[..block.channels.div_ceil(lanes) * bytes::<S>()];
    block.for_each_line(
        results,
        #[inline(always)]
        |line, results| {
            for window in block.windows[2] {
                sum_window(simd, fold, block, line, window, sums);
                let counts = Counts::shared(simd, line.counts(), [window.taps as u32, window.counted as u32]);
                for (sum, first) in sums.chunks_exact(bytes::<S>()).zip((0..).step_by(lanes)) {
                    let outputs = lanes.min(block.channels - first) as u8;
                    let own = Lanes { outputs, counts, columns: counts.taps, least_index: 0 };
                    results.push(
                        simd,
                        fold,
                        [State { value: get(simd, sum, 0), ..State::zero(simd) }],
                        |_| own,
                    );
                }
            }
        },
    );
}

#[inline(always)]
fn sum_window<S: Simd, F: Fold>(
    simd: S,
    fold: F,
    block: &Block,
    line: &Line,
    window: &Window,
    sums: &mut [u8],
) {
    let (raw_bytes, step) = (lanes::<S>() * F::SIZE, block.tap_strides[2]);
    let ahead =
        if (AHEAD..32 * AHEAD).contains(&block.tap_strides[1]) { block.tap_strides[1] } else { AHEAD };
    sums.fill(0);
    for d in 0..line.depth.taps {
        for h in 0..line.height.taps {
            let mut first = block.row(line, d, h) + window.start as isize * block.strides[3];
            macro_rules! add_row {
                ($own:expr, $vectors:expr) => {
                    let mut states = [State::zero(simd); $vectors];
                    for (vector, state) in states.iter_mut().enumerate() {
                        state.value = get(simd, $own, vector * bytes::<S>());
                    }
                    for tap in 0..window.taps as isize {
                        for (vector, state) in states.iter_mut().enumerate() {
                            let at = first + tap * step + (vector * raw_bytes) as isize;
                            if (vector * raw_bytes).is_multiple_of(LINE) {
                                block.source.prefetch_far(at + ahead);
                            }
                            add(fold, state, fold.term(simd, load(simd, block.source, at, raw_bytes)));
                        }
                    }
                    for (vector, state) in states.iter().enumerate() {
                        put::<S>(state.value, $own, vector * bytes::<S>());
                    }
                    first += ($vectors * raw_bytes) as isize;
                };
            }
            let mut chunks = sums.chunks_exact_mut(STRIP * bytes::<S>());
            for own in &mut chunks {
                add_row!(own, STRIP);
            }
            for own in chunks.into_remainder().chunks_exact_mut(bytes::<S>()) {
                add_row!(own, 1);
            }
        }
    }
}
