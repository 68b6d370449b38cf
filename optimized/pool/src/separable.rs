//! Maxima, and sums of integers, one axis at a time.
//!
//! Folding each row along W, those results along H, and those along D keeps the scan order, so ties and
//! NaNs come out right. Where windows overlap, the result for a row or a plane is remembered for the next
//! window: 3×3×3 windows at stride 1 then take 6 steps instead of 26.

use base::memory::Source;
use base::simd::{inlined, is_tuned, unrolled};
use fearless_simd::prelude::*;

use crate::block::{Ahead, Block, Line};
use crate::fold::{Fold, State, label, state_bytes};
use crate::results::{Lanes, Results};
use crate::windows::{Span, USUAL};

/// `V` vectors of a line's outputs, and how to fetch their taps along W. They are folded side by side, to
/// share the loops and hide each other's latency.
pub trait Strip<S: Simd, const V: usize>: Copy {
    /// Whether the commonest windows get loops of their own. A constant keeps the others from being compiled.
    const IS_TUNED: bool = is_tuned::<S>();
    /// Whether it pays to ask [`Strip::is_full`].
    const IS_OFTEN_FULL: bool = false;

    /// Calls `visit` with the number and the terms of each tap in the row at `row`, in order. If there
    /// is an `ahead`, it prefetches. `PLAIN` says that [`Strip::is_plain`] holds.
    fn for_each_tap<F: Fold, const PLAIN: bool>(
        &self,
        fold: F,
        source: Source,
        row: isize,
        ahead: Option<&Ahead>,
        visit: impl FnMut(usize, [S::u8s; V]),
    );

    /// Whether each row of the line is `taps` taps of the simplest kind. Where this holds, the compiler unrolls them.
    #[inline(always)]
    fn is_plain(&self, _taps: usize, _: &Line) -> bool {
        false
    }

    /// Whether all `lanes` of every vector are known to hold outputs.
    #[inline(always)]
    fn is_full(&self, _lanes: usize) -> bool {
        false
    }

    /// What vector `n` stands for; it has no outputs if it only fills up the strip.
    fn lanes(&self, n: usize, line: &Line) -> Lanes<S>;
}

/// The results that overlapping windows share, while a block is folded line by line.
pub struct Memo<'a> {
    /// For each strip of a plane of outputs, its results for the input planes that the next window shares.
    planes: &'a mut [u8],
    /// The same for rows, for each strip of a line and each of its new input planes.
    rows: &'a mut [u8],
    planes_used: usize,
}

impl<'a> Memo<'a> {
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
            inlined!(|line: &Line, results: &mut Results<'b>| self.line(
                simd,
                fold,
                block,
                line,
                strips.clone(),
                results
            )),
        );
    }

    /// Each line of a block must be folded in turn, with the same `strips`.
    #[inline(always)]
    pub fn line<S: Simd, F: Fold, T: Strip<S, V>, const V: usize>(
        &mut self,
        simd: S,
        fold: F,
        block: &Block,
        line: &Line,
        strips: impl Iterator<Item = T>,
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
            macro_rules! fold {
                ($plain:literal, $depth:expr, $height:expr) => {
                    fold_axis(
                        simd,
                        fold,
                        $depth,
                        planes,
                        inlined!(|d| {
                            let rows = &mut self.rows[rows_used..][..per_plane];
                            rows_used += per_plane;
                            let row = inlined!(|h| fold_row::<S, F, V, $plain>(
                                simd,
                                fold,
                                block,
                                line,
                                [d, h],
                                strip
                            ));
                            fold_axis(simd, fold, $height, rows, row)
                        }),
                    )
                };
            }
            // Loops of two or three turns cost more than the arithmetic in them. So the squares and cubes that
            // nearly all networks use each get a copy in which the counts are constants.
            let states = match (line.depth.usual, line.height.usual) {
                (2, 2) if T::IS_TUNED && strip.is_plain(3, line) => fold!(true, USUAL[1], USUAL[1]),
                (3, 3) if T::IS_TUNED && strip.is_plain(3, line) => fold!(true, USUAL[2], USUAL[2]),
                (_, 1) if T::IS_TUNED && strip.is_plain(2, line) => fold!(true, line.depth.span(), USUAL[0]),
                (_, 2) if T::IS_TUNED && strip.is_plain(3, line) => fold!(true, line.depth.span(), USUAL[1]),
                (_, 3) if T::IS_TUNED && strip.is_plain(3, line) => fold!(true, line.depth.span(), USUAL[2]),
                _ => fold!(false, line.depth.span(), line.height.span()),
            };
            results.push_strip(simd, fold, states, (strip, line));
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
    let mut take = inlined!(|tap: usize, own: [State<S>; V], memo: &mut [u8]| {
        if let Some(next) = tap.checked_sub(needed_from) {
            let slots = &mut memo[next * V * each..][..V * each];
            unrolled!(V, |n| own[n].put::<F>(&mut slots[n * each..]));
        }
        take_in(fold, &mut total, own, tap == 0);
    });
    for tap in 0..known {
        let (mut own, slots) = ([State::zero(simd); V], &memo[tap * V * each..][..V * each]);
        unrolled!(V, |n| own[n] = State::get::<F>(simd, &slots[n * each..]));
        take(tap, own, memo);
    }
    for tap in known..taps {
        take(tap, fresh(tap), memo);
    }
    total
}

#[inline(always)]
fn fold_row<S: Simd, F: Fold, const V: usize, const PLAIN: bool>(
    simd: S,
    fold: F,
    block: &Block,
    line: &Line,
    [d, h]: [usize; 2],
    strip: impl Strip<S, V>,
) -> [State<S>; V] {
    let first_index = block.row_index(line, d, h);
    let mut total = [State::zero(simd); V];
    strip.for_each_tap::<F, PLAIN>(
        fold,
        block.source,
        block.row(line, d, h),
        Some(&block.ahead),
        #[inline(always)]
        |tap, terms| {
            let index = label::<S, F>(simd, first_index + tap as u32 * block.tap_indices[2]);
            let mut own = total;
            unrolled!(V, |n| own[n] = State { value: terms[n], index });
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
        unrolled!(V, |n| total[n] = fold.step(total[n], later[n]));
    }
}
