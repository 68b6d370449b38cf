//! Sums of floats, which must take every tap in scan order.

use fearless_simd::prelude::*;

use super::block::{Block, Line};
use super::fold::{Fold, State};
use super::results::Results;
use super::separable::Strip;
use crate::simd::lanes::lanes;
use crate::simd::unrolled;

/// Sums the windows of each strip in registers.
#[inline(always)]
pub fn pool<'a, S: Simd, const V: usize>(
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
                // In the first two the compiler knows the taps of a plane, and unrolls them.
                let sums = match line.height.taps {
                    2 if strip.is_plain(2) => sum_strip(simd, fold, block, line, 2, strip),
                    3 if strip.is_plain(3) => sum_strip(simd, fold, block, line, 3, strip),
                    rows => sum_strip(simd, fold, block, line, rows, strip),
                };
                results.push(
                    simd,
                    fold,
                    sums,
                    strip.is_full(lanes::<S>()),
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
    rows: usize,
    strip: impl Strip<S, V>,
) -> [State<S>; V] {
    let mut sums = [State::zero(simd); V];
    for d in 0..line.depth.taps {
        let first_new = if d < line.depth.known { usize::MAX } else { line.height.known };
        for h in 0..rows {
            strip.for_each_tap(
                fold,
                block.source,
                block.row(line, d, h),
                (h >= first_new).then_some(block.ahead),
                #[inline(always)]
                |_, terms| {
                    unrolled::<V>(
                        #[inline(always)]
                        |n| sums[n] = fold.step(sums[n], State { value: terms[n], ..sums[n] }),
                    )
                },
            );
        }
    }
    sums
}
