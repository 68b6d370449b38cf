//! Sums of floats, which must take every tap in scan order.

use fearless_simd::prelude::*;

use super::block::{Block, Line};
use super::fold::{Counts, Fold, State};
use super::results::{Lanes, Results};
use super::separable::Strip;
use super::tiling::STRIP;
use super::windows::Window;
use crate::memory::{AHEAD, MOST_READ};
use crate::parallel::LINE;
use crate::simd::lanes::{bytes, front, get, lanes, put};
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
    let ahead =
        if (AHEAD..32 * AHEAD).contains(&block.tap_strides[1]) { block.tap_strides[1] } else { AHEAD };
    sums.fill(0);
    for d in 0..line.depth.taps {
        for h in 0..line.height.taps {
            let mut first = block.row(line, d, h) + window.start as isize * block.strides[3];
            let mut strips = sums.chunks_exact_mut(STRIP * bytes::<S>());
            for own in &mut strips {
                add_row::<S, F, STRIP>(simd, fold, block, window, ahead, &mut first, own);
            }
            for own in strips.into_remainder().chunks_exact_mut(bytes::<S>()) {
                add_row::<S, F, 1>(simd, fold, block, window, ahead, &mut first, own);
            }
        }
    }
}

/// Adds one row's taps of the `V` vectors of channels at `first` to `sums`, and moves `first` past those.
#[inline(always)]
fn add_row<S: Simd, F: Fold, const V: usize>(
    simd: S,
    fold: F,
    block: &Block,
    window: &Window,
    ahead: isize,
    first: &mut isize,
    sums: &mut [u8],
) {
    let (raw_bytes, mut states) = (lanes::<S>() * F::SIZE, [State::zero(simd); V]);
    unrolled::<V>(
        #[inline(always)]
        |n| states[n].value = get(simd, sums, n * bytes::<S>()),
    );
    let mut raw = [0; MOST_READ];
    for at in (0..window.taps as isize).map(|tap| *first + tap * block.tap_strides[2]) {
        for line in 0..(V * raw_bytes).div_ceil(LINE) {
            block.source.prefetch_far(at + ahead + (line * LINE) as isize);
        }
        block.source.read(at, &mut raw[..V * raw_bytes]);
        unrolled::<V>(
            #[inline(always)]
            |n| add(fold, &mut states[n], fold.term(simd, front(simd, &raw[n * raw_bytes..][..raw_bytes]))),
        );
    }
    unrolled::<V>(
        #[inline(always)]
        |n| put::<S>(states[n].value, sums, n * bytes::<S>()),
    );
    *first += (V * raw_bytes) as isize;
}
