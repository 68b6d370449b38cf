//! Neighbouring outputs of a row in the lanes. Each tap is two loads and a permutation from a table.

use bytemuck::{Pod, Zeroable};
use fearless_simd::prelude::*;

use super::fold::{Counts, Fold, Max, Results, State, merged};
use super::tiled::{Block, Line};
use super::windows::Window;
use crate::memory::AHEAD;
use crate::parallel::LINE;
use crate::simd::float::Float;
use crate::simd::inlined;
use crate::simd::lanes::{bytes, front, get, lanes, load, permute, put};

const MOST_LANES: usize = LINE / 4;

/// The outputs of one vector. Their taps number t, padding included, lie within two vectors of input.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Group {
    /// Which of those input lanes each output takes.
    picks: [u32; MOST_LANES],
    skipped: [u32; MOST_LANES],
    taps: [u32; MOST_LANES],
    counted: [u32; MOST_LANES],
    /// The position along W of each output's tap 0, wrapped if that is in the padding.
    columns: [u32; MOST_LANES],
    /// The element of the row where the two vectors for tap 0 start.
    first: i32,
    /// The taps that some output has inside the input.
    first_tap: u32,
    end_tap: u32,
    outputs: u32,
    _rest_of_line: [u32; 12],
}

impl Group {
    /// The group for these `windows`, whose taps are `step` positions apart, with `channels` interleaved.
    pub fn new(windows: &[Window], step: usize, channels: usize) -> Self {
        let origin = |window: &Window| window.start as i32 - (window.skipped * step) as i32;
        let first = origin(&windows[0]) * channels as i32;
        let mut group = Self { first, first_tap: u32::MAX, counted: [1; MOST_LANES], ..Self::zeroed() };
        for window in windows {
            for channel in 0..channels as i32 {
                let lane = group.outputs as usize;
                group.picks[lane] = (origin(window) * channels as i32 + channel - first) as u32;
                group.skipped[lane] = window.skipped as u32;
                group.taps[lane] = window.taps as u32;
                group.counted[lane] = window.counted as u32;
                group.columns[lane] = origin(window) as u32;
                group.outputs += 1;
            }
            group.first_tap = group.first_tap.min(window.skipped as u32);
            group.end_tap = group.end_tap.max((window.skipped + window.taps) as u32);
        }
        group
    }

    /// The lanes whose tap number `tap` is inside the input.
    #[inline(always)]
    fn inside<S: Simd>(&self, simd: S, tap: u32) -> S::mask32s {
        (S::u32s::splat(simd, tap) - vector(simd, &self.skipped)).simd_lt(vector(simd, &self.taps))
    }
}

#[inline(always)]
fn vector<S: Simd>(simd: S, table: &[u32; MOST_LANES]) -> S::u32s {
    S::u32s::from_slice(simd, &table[..lanes::<S>()])
}

/// Folds every tap in scan order, as sums of floats must be.
#[inline(always)]
pub fn pool<S: Simd, F: Fold>(simd: S, fold: F, block: &Block, mut results: Results) {
    let (share, mut at) = (block.share(block.groups.len().div_ceil(2)), 0);
    block.for_each_line(
        #[inline(always)]
        |mut line| {
            let (rows, counted) = (line.taps() as u32, line.counted as u32);
            let mut finish = inlined(
                #[inline(always)]
                |group: &Group, state| {
                    let divisor = (vector(simd, &group.counted) * counted).cast_signed().to_float();
                    results.store(
                        simd,
                        fold,
                        state,
                        Counts { taps: vector(simd, &group.taps) * rows, divisor },
                        at,
                    );
                    at += group.outputs as usize;
                },
            );
            let (pairs, last) = block.groups.as_chunks();
            for pair in pairs {
                let [first, second] = fold_groups::<S, F, 2>(simd, block, &mut line, share, pair);
                finish(&pair[0], first);
                finish(&pair[1], second);
            }
            if let Some(group) = last.first_chunk() {
                let [state] = fold_groups::<S, F, 1>(simd, block, &mut line, share, group);
                finish(&group[0], state);
            }
        },
    );
}

#[inline(always)]
fn fold_groups<S: Simd, F: Fold, const GROUPS: usize>(
    simd: S,
    block: &Block,
    line: &mut Line,
    share: usize,
    groups: &[Group; GROUPS],
) -> [State<S>; GROUPS] {
    let (identity, bytes) = (S::u32s::from_bytes(F::identity(simd)), lanes::<S>() * F::SIZE);
    // A one-long row has no stride of its own.
    let step = (block.tap_indices[2] as usize * block.channels * F::SIZE) as isize;
    let taps = groups[GROUPS - 1].first_tap..groups[0].end_tap;
    let first = groups[0].first as isize * F::SIZE as isize + taps.start as isize * step;
    let apart = (groups[GROUPS - 1].first - groups[0].first) as usize * F::SIZE;
    let reach = (taps.len() - 1) * step as usize + apart + 2 * bytes;
    let mut states = [State { value: identity.to_bytes(), index: identity }; GROUPS];
    let mut tables = [[identity; 3]; GROUPS];
    for (own, group) in tables.iter_mut().zip(groups) {
        *own = [vector(simd, &group.picks), vector(simd, &group.skipped), vector(simd, &group.taps)];
    }
    let mut take = inlined(
        #[inline(always)]
        |n: usize, tap: u32, low: S::u8s, high: S::u8s| {
            let [picks, skipped, taps] = tables[n];
            let terms = permute(simd, F::term(simd, low).bitcast(), F::term(simd, high).bitcast(), picks);
            let inside = (S::u32s::splat(simd, tap) - skipped).simd_lt(taps);
            states[n] = F::step(states[n], inside.select(terms, identity).to_bytes(), identity);
        },
    );
    block.for_each_row(
        line,
        share,
        #[inline(always)]
        |row, _, _| {
            if block.source.holds(row + first, reach) {
                for (tap, run) in
                    taps.clone().zip(block.source.runs(row + first, step, taps.len(), apart + 2 * bytes))
                {
                    for n in 0..GROUPS {
                        let own = &run[n * apart..][..2 * bytes];
                        take(n, tap, front(simd, &own[..bytes]), front(simd, &own[bytes..]));
                    }
                }
                return;
            }
            for (tap, at) in taps.clone().zip((0..).map(|taps| row + first + taps * step)) {
                for n in 0..GROUPS {
                    let at = at + (n * apart) as isize;
                    take(
                        n,
                        tap,
                        load(simd, block.source, at, bytes),
                        load(simd, block.source, at + bytes as isize, bytes),
                    );
                }
            }
        },
    );
    states
}

/// The scratch that [`maxima`] needs for rows of this many elements.
pub fn scratch_bytes(elements: usize) -> usize {
    2 * (4 * elements + 5 * LINE).next_multiple_of(LINE)
}

/// Takes maxima down the columns first, which needs no permutations, and then along the one row that is
/// left. That is not scan order, so the second step settles ties and NaNs by their indices.
#[inline(always)]
pub fn maxima<S: Simd, F: Float>(simd: S, block: &Block, mut results: Results, scratch: &mut [u8]) {
    // A group's vectors may start up to two vectors before the row, and end as far after it.
    const MARGIN: usize = 2 * LINE;
    let (values, indices) = scratch.split_at_mut(scratch.len() / 2);
    let vectors = block.row_elements.div_ceil(lanes::<S>());
    let (share, mut at) = (block.share(vectors), 0);
    block.for_each_line(
        #[inline(always)]
        |mut line| {
            let mut done = 0;
            macro_rules! columns {
                ($vectors:literal) => {
                    for _ in 0..(vectors - done) / $vectors {
                        for state in
                            fold_columns::<S, F, $vectors>(simd, block, &mut line, $vectors * share, done)
                        {
                            put::<S>(state.value, values, MARGIN + done * bytes::<S>());
                            put::<S>(state.index.to_bytes(), indices, MARGIN + done * bytes::<S>());
                            done += 1;
                        }
                    }
                };
            }
            columns!(4);
            columns!(2);
            columns!(1);
            for group in block.groups {
                let state = across_columns::<S, F>(simd, block, group, &values[..], &indices[..], MARGIN);
                let unused = Counts { taps: state.index, divisor: state.index.bitcast() };
                results.store(simd, Max::<F, true>::default(), state, unused, at);
                at += group.outputs as usize;
            }
        },
    );
}

/// The maximum of each column of the line's rows, with the index of its row's start.
#[inline(always)]
fn fold_columns<S: Simd, F: Float, const VECTORS: usize>(
    simd: S,
    block: &Block,
    line: &mut Line,
    share: usize,
    first: usize,
) -> [State<S>; VECTORS] {
    let bytes = lanes::<S>() * F::SIZE;
    let mut states =
        [State { value: Max::<F, true>::identity(simd), index: S::u32s::splat(simd, line.index) }; VECTORS];
    block.for_each_row(
        line,
        share,
        #[inline(always)]
        |row, index, is_new| {
            let (at, index) = (row + (first * bytes) as isize, S::u32s::splat(simd, index));
            let step = inlined(
                #[inline(always)]
                |state, raw| Max::<F, true>::step(state, Max::<F, true>::term(simd, raw), index),
            );
            for line in 0..if is_new { (VECTORS * bytes).div_ceil(LINE) } else { 0 } {
                block.source.prefetch(at + (line * LINE) as isize + AHEAD);
            }
            if block.source.holds(at, VECTORS * bytes) {
                for (state, own) in
                    states.iter_mut().zip(block.source.run(at, VECTORS * bytes).chunks_exact(bytes))
                {
                    *state = step(*state, front(simd, own));
                }
            } else {
                for (vector, state) in states.iter_mut().enumerate() {
                    *state = step(*state, load(simd, block.source, at + (vector * bytes) as isize, bytes));
                }
            }
        },
    );
    states
}

#[inline(always)]
fn across_columns<S: Simd, F: Float>(
    simd: S,
    block: &Block,
    group: &Group,
    values: &[u8],
    indices: &[u8],
    margin: usize,
) -> State<S> {
    let (picks, step) = (vector(simd, &group.picks), block.tap_indices[2]);
    let column = inlined(
        #[inline(always)]
        |tap: u32| {
            let at = margin.wrapping_add_signed(
                4 * (group.first as isize + (tap * step) as isize * block.channels as isize),
            );
            let pick = inlined(
                #[inline(always)]
                |row: &[u8]| {
                    let both = &row[at..][..2 * bytes::<S>()];
                    permute(
                        simd,
                        get(simd, both, 0).bitcast(),
                        get(simd, both, bytes::<S>()).bitcast(),
                        picks,
                    )
                },
            );
            (pick(values).bitcast::<S::f32s>(), pick(indices) + vector(simd, &group.columns) + tap * step)
        },
    );
    let (x, index) = column(group.first_tap);
    let inside = group.inside(simd, group.first_tap);
    let mut best = State {
        value: inside.select(x, Max::<F, true>::identity(simd).bitcast()).to_bytes(),
        index: inside.select(index, S::u32s::splat(simd, u32::MAX)),
    };
    for tap in group.first_tap + 1..group.end_tap {
        let (x, index) = column(tap);
        best = merged(best, State { value: x.to_bytes(), index }, group.inside(simd, tap));
    }
    best
}
