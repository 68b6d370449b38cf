//! Maxima, and sums of integers, one axis at a time.
//!
//! Folding each row along W, those results along H, and those along D keeps the scan order, so ties and
//! NaNs come out right. Where windows overlap, the result for a row or a plane is remembered for the next
//! window: 3×3×3 windows at stride 1 then take 6 steps instead of 26.

use fearless_simd::prelude::*;

use super::block::{Block, Line};
use super::fold::{Fold, State, label};
use super::results::{Lanes, Results};
use crate::memory::Source;
use crate::simd::lanes::{bytes, get, put};

/// The vectors that are folded side by side, to share the loops and hide each other's latency.
pub const STRIP: usize = 2;

pub type States<S> = [State<S>; STRIP];

/// [`STRIP`] vectors of a line's outputs, and how to fetch their taps along W.
pub trait Strip<S: Simd>: Copy {
    /// Calls `visit` with the number and the terms of each tap in the row at `row`, in order. If there
    /// is an `ahead`, it prefetches from that far on.
    fn for_each_tap<F: Fold>(
        &self,
        fold: F,
        source: Source,
        row: isize,
        ahead: Option<isize>,
        visit: impl FnMut(usize, [S::u8s; STRIP]),
    );

    /// What vector `n` stands for; it has no outputs if it only fills up the strip.
    fn lanes(&self, n: usize, line: &Line) -> Lanes<S>;
}

/// The bytes that remembering `slots` planes and rows takes, for `lines` of so many `strips` whose windows
/// have `planes` taps along D.
pub fn memo_bytes(
    slots: [usize; 2],
    lines: usize,
    planes: usize,
    strips: usize,
    state_bytes: usize,
) -> [usize; 2] {
    [slots[0].saturating_mul(lines), slots[1].saturating_mul(planes)]
        .map(|count| count.saturating_mul(strips * STRIP * state_bytes))
}

/// Folds a block line by line.
pub struct Descent<'a> {
    /// For each strip of a plane of outputs, a ring of its results for the latest input planes.
    planes: &'a mut [u8],
    /// For each strip of a line and each new input plane, a ring of its results for the latest rows.
    rows: &'a mut [u8],
    next_plane_ring: usize,
}

impl<'a> Descent<'a> {
    pub fn new([planes, rows]: [&'a mut [u8]; 2]) -> Self {
        Self { planes, rows, next_plane_ring: 0 }
    }

    /// Folds every line of a block into `results`.
    #[inline(always)]
    pub fn pool<'b, S: Simd, F: Fold>(
        mut self,
        simd: S,
        fold: F,
        block: &Block<'b>,
        strips: impl Iterator<Item: Strip<S>> + Clone,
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
    pub fn line<S: Simd, F: Fold>(
        &mut self,
        simd: S,
        fold: F,
        block: &Block,
        line: &Line,
        strips: impl Iterator<Item: Strip<S>>,
        results: &mut Results,
    ) {
        let (Line { depth, height, .. }, [plane_slots, row_slots]) = (*line, block.memo_slots);
        if line.number == 0 {
            self.next_plane_ring = 0;
        }
        let mut row_ring = 0;
        let nothing = [State { value: S::u8s::splat(simd, 0), index: S::u32s::splat(simd, 0) }; STRIP];
        for strip in strips {
            let mut volume = nothing;
            for d in 0..depth.taps {
                let plane_slot = self.next_plane_ring + ((depth.start + d) & plane_slots.wrapping_sub(1));
                let mut plane = nothing;
                if d < depth.known {
                    recall::<S, F>(simd, self.planes, plane_slot, &mut plane);
                } else {
                    for h in 0..height.taps {
                        let row_slot = row_ring + ((height.start + h) & row_slots.wrapping_sub(1));
                        let mut row = nothing;
                        if h < height.known {
                            recall::<S, F>(simd, self.rows, row_slot, &mut row);
                        } else {
                            fold_row(simd, fold, block, line, [d, h], strip, &mut row);
                            if h >= height.needed_from {
                                remember::<S, F>(row, self.rows, row_slot);
                            }
                        }
                        take_in(fold, &mut plane, row, h == 0);
                    }
                    row_ring += row_slots;
                    if d >= depth.needed_from {
                        remember::<S, F>(plane, self.planes, plane_slot);
                    }
                }
                take_in(fold, &mut volume, plane, d == 0);
            }
            self.next_plane_ring += plane_slots;
            push(simd, fold, strip, line, volume, results);
        }
    }
}

/// Finishes the vectors of a strip that hold outputs.
#[inline(always)]
pub fn push<S: Simd, F: Fold>(
    simd: S,
    fold: F,
    strip: impl Strip<S>,
    line: &Line,
    states: States<S>,
    results: &mut Results,
) {
    // Written out, since a loop that the compiler left rolled would keep the states in memory.
    let [first, second] = states;
    results.push(simd, fold, first, strip.lanes(0, line));
    let lanes = strip.lanes(1, line);
    if lanes.outputs > 0 {
        results.push(simd, fold, second, lanes);
    }
}

#[inline(always)]
fn fold_row<S: Simd, F: Fold>(
    simd: S,
    fold: F,
    block: &Block,
    line: &Line,
    [d, h]: [usize; 2],
    strip: impl Strip<S>,
    states: &mut States<S>,
) {
    let first_index = line.index + d as u32 * block.tap_indices[0] + h as u32 * block.tap_indices[1];
    strip.for_each_tap(
        fold,
        block.source,
        block.row(line, d, h),
        Some(block.ahead),
        #[inline(always)]
        |tap, [first, second]| {
            let index = label::<S, F>(simd, first_index + tap as u32 * block.tap_indices[2]);
            take_in(fold, states, [State { value: first, index }, State { value: second, index }], tap == 0);
        },
    );
}

#[inline(always)]
fn take_in<S: Simd>(fold: impl Fold, states: &mut States<S>, later: States<S>, is_first: bool) {
    *states = if is_first { later } else { [fold.step(states[0], later[0]), fold.step(states[1], later[1])] };
}

const fn state_bytes<S: Simd, F: Fold>() -> usize {
    bytes::<S>() * if F::INDEXED { 2 } else { 1 }
}

#[inline(always)]
fn recall<S: Simd, F: Fold>(simd: S, memo: &[u8], slot: usize, states: &mut States<S>) {
    let each = state_bytes::<S, F>();
    for (state, own) in states.iter_mut().zip(memo[slot * STRIP * each..][..STRIP * each].chunks_exact(each))
    {
        state.value = get(simd, own, 0);
        if F::INDEXED {
            state.index = get(simd, own, bytes::<S>()).bitcast();
        }
    }
}

#[inline(always)]
fn remember<S: Simd, F: Fold>(states: States<S>, memo: &mut [u8], slot: usize) {
    let each = state_bytes::<S, F>();
    for (state, own) in states.iter().zip(memo[slot * STRIP * each..][..STRIP * each].chunks_exact_mut(each))
    {
        put::<S>(state.value, own, 0);
        if F::INDEXED {
            put::<S>(state.index.to_bytes(), own, bytes::<S>());
        }
    }
}
