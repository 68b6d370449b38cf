//! Sums of floats, which must take every tap in scan order.

use base::simd::unrolled;
use fearless_simd::prelude::*;

use crate::block::{Block, Line};
use crate::fold::{Fold, State};
use crate::results::Results;
use crate::separable::Strip;

/// Sums the windows of each strip in registers.
#[inline(always)]
pub fn pool<'a, S: Simd, F: Fold, T: Strip<S, V>, const V: usize>(
    simd: S,
    fold: F,
    block: &Block<'a>,
    strips: impl Iterator<Item = T> + Clone,
    results: Results<'a>,
) {
    block.for_each_line(
        results,
        #[inline(always)]
        |line, results| {
            for strip in strips.clone() {
                // In the first two the compiler knows the taps of a plane, and unrolls them.
                let sums = match line.height.taps {
                    2 if T::IS_TUNED && !F::IS_RARE && strip.is_plain(2, line) => {
                        sum_strip::<S, V, true>(simd, fold, block, line, 2, strip)
                    }
                    3 if T::IS_TUNED && !F::IS_RARE && strip.is_plain(3, line) => {
                        sum_strip::<S, V, true>(simd, fold, block, line, 3, strip)
                    }
                    rows => sum_strip::<S, V, false>(simd, fold, block, line, rows, strip),
                };
                results.push_strip(simd, fold, sums, (strip, line));
            }
        },
    );
}

#[inline(always)]
fn sum_strip<S: Simd, const V: usize, const PLAIN: bool>(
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
            strip.for_each_tap::<_, PLAIN>(
                fold,
                block.source,
                block.row(line, d, h),
                (h >= first_new).then_some(&block.ahead),
                #[inline(always)]
                |_, terms| {
                    unrolled!(V, |n| sums[n] = fold.step(sums[n], State { value: terms[n], ..sums[n] }))
                },
            );
        }
    }
    sums
}
