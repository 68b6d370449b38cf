//! Maxima, and sums of integers, one axis at a time.
//!
//! Folding each row along W, those results along H, and those along D keeps the scan order, so ties and
//! NaNs come out right. Where windows overlap, the result for a row or a plane is remembered for the next
//! window: 3×3×3 windows at stride 1 then take 6 steps instead of 26.

use fearless_simd::prelude::*;

use super::block::{Ahead, Block, Line};
use super::fold::{Fold, State, label, lanes_of, state_bytes};
use super::results::{Lanes, Results};
use super::windows::{Span, USUAL};
use crate::memory::Source;
use crate::simd::{inlined, unrolled};

/// `V` vectors of a line's outputs, and how to fetch their taps along W. They are folded side by side, to
/// share the loops and hide each other's latency.
pub trait Strip<S: Simd, const V: usize>: Copy {
    /// Calls `visit` with the number and the terms of each tap in the row at `row`, in order. If there
    /// is an `ahead`, it prefetches.
    fn for_each_tap<F: Fold>(
        &self,
        fold: F,
        source: Source,
        row: isize,
        ahead: Option<Ahead>,
        visit: impl FnMut(usize, [S::u8s; V]),
    );

    /// Whether each row is `taps` taps of the simplest kind. Where this holds, the compiler unrolls them.
    fn is_plain(&self, taps: usize) -> bool;

    /// Whether all `lanes` of every vector are known to hold outputs.
    #[inline(always)]
    fn is_full(&self, _lanes: usize) -> bool {
        false
    }

    /// What vector `n` stands for; it has no outputs if it only fills up the strip.
    fn lanes(&self, n: usize, line: &Line) -> Lanes<S>;
}

/// Folds a block line by line.
pub struct Descent<'a> {
    /// For each strip of a plane of outputs, its results for the input planes that the next window shares.
    planes: &'a mut [u8],
    /// The same for rows, for each strip of a line and each of its new input planes.
    rows: &'a mut [u8],
    planes_used: usize,
}

impl<'a> Descent<'a> {
    pub fn new([planes, rows]: [&'a mut [u8]; 2]) -> Self {
        Self { planes, rows, planes_used: 0 }
    }

    /// Folds every line of a block into `results`.
    #[inline(always)]
    pub fn pool<'b, S: Simd, F: Fold, const V: usize>(
        mut self,
        simd: S,
        fold: F,
        block: &Block<'b>,
        strips: impl Iterator<Item: Strip<S, V>> + Clone,
        results: Results<'b>,
    ) {
        block.for_each_line(
            results,
            #[inline(always)]
            |line, results| self.line(simd, fold, block, line, strips.clone(), results),
        );
    }

    /// Each line of a block must be folded in turn, with the same `strips`.
    #[inline(always)]
    pub fn line<S: Simd, F: Fold, const V: usize>(
        &mut self,
        simd: S,
        fold: F,
        block: &Block,
        line: &Line,
        strips: impl Iterator<Item: Strip<S, V>>,
        results: &mut Results,
    ) {
        let [per_strip, per_plane] = block.memo_slots.map(|slots| slots * V * state_bytes::<S, F>());
        if line.number == 0 {
            self.planes_used = 0;
        }
        let mut rows_used = 0;
        for strip in strips {
            let planes = &mut self.planes[self.planes_used..][..per_strip];
            self.planes_used += per_strip;
            let mut fold_strip = inlined(
                #[inline(always)]
                |depth: Span, height: Span| {
                    fold_axis(
                        simd,
                        fold,
                        depth,
                        planes,
                        #[inline(always)]
                        |d| {
                            let rows = &mut self.rows[rows_used..][..per_plane];
                            rows_used += per_plane;
                            fold_axis(
                                simd,
                                fold,
                                height,
                                rows,
                                #[inline(always)]
                                |h| fold_row(simd, fold, block, line, [d, h], strip),
                            )
                        },
                    )
                },
            );
            // Loops of two or three turns cost more than the arithmetic in them. So the squares and cubes that
            // nearly all networks use each get a copy in which the counts are constants.
            let states = match (line.depth.usual, line.height.usual) {
                (2, 2) if strip.is_plain(3) => fold_strip(USUAL[1], USUAL[1]),
                (3, 3) if strip.is_plain(3) => fold_strip(USUAL[2], USUAL[2]),
                (_, 1) if strip.is_plain(2) => fold_strip(line.depth.span(), USUAL[0]),
                (_, 2) if strip.is_plain(3) => fold_strip(line.depth.span(), USUAL[1]),
                (_, 3) if strip.is_plain(3) => fold_strip(line.depth.span(), USUAL[2]),
                _ => fold_strip(line.depth.span(), line.height.span()),
            };
            results.push(
                simd,
                fold,
                states,
                strip.is_full(lanes_of::<S, F>()),
                #[inline(always)]
                |n| strip.lanes(n, line),
            );
        }
    }
}

/// Folds a window along D or H. Its first taps are in `memo`, and `fresh` works out the others. Afterwards
/// `memo` holds the first taps of the next window.
#[inline(always)]
fn fold_axis<S: Simd, F: Fold, const V: usize>(
    simd: S,
    fold: F,
    Span { taps, known, needed_from }: Span,
    memo: &mut [u8],
    mut fresh: impl FnMut(usize) -> [State<S>; V],
) -> [State<S>; V] {
    let (each, mut total) = (state_bytes::<S, F>(), [State::zero(simd); V]);
    let mut take = inlined(
        #[inline(always)]
        |tap: usize, own: [State<S>; V], memo: &mut [u8]| {
            if let Some(next) = tap.checked_sub(needed_from) {
                for (state, slot) in
                    own.iter().zip(memo[next * V * each..][..V * each].chunks_exact_mut(each))
                {
                    state.put::<F>(slot);
                }
            }
            take_in(fold, &mut total, own, tap == 0);
        },
    );
    for tap in 0..known {
        let mut own = [State::zero(simd); V];
        for (state, slot) in own.iter_mut().zip(memo[tap * V * each..][..V * each].chunks_exact(each)) {
            *state = State::get::<F>(simd, slot);
        }
        take(tap, own, memo);
    }
    for tap in known..taps {
        take(tap, fresh(tap), memo);
    }
    total
}

#[inline(always)]
fn fold_row<S: Simd, F: Fold, const V: usize>(
    simd: S,
    fold: F,
    block: &Block,
    line: &Line,
    [d, h]: [usize; 2],
    strip: impl Strip<S, V>,
) -> [State<S>; V] {
    let first_index = block.row_index(line, d, h);
    let mut total = [State::zero(simd); V];
    strip.for_each_tap(
        fold,
        block.source,
        block.row(line, d, h),
        Some(block.ahead),
        #[inline(always)]
        |tap, terms| {
            let index = label::<S, F>(simd, first_index + tap as u32 * block.tap_indices[2]);
            let mut own = total;
            for (state, value) in own.iter_mut().zip(terms) {
                *state = State { value, index };
            }
            take_in(fold, &mut total, own, tap == 0);
        },
    );
    total
}

#[inline(always)]
fn take_in<S: Simd, const V: usize>(
    fold: impl Fold,
    total: &mut [State<S>; V],
    later: [State<S>; V],
    is_first: bool,
) {
    if is_first {
        *total = later;
    } else {
        unrolled::<V>(
            #[inline(always)]
            |n| total[n] = fold.step(total[n], later[n]),
        );
    }
}
