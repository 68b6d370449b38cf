//! Neighbouring outputs of a row in the lanes. Each tap is a permutation, from a table, of two vectors of input.

use base::memory::Source;
use base::parallel::LINE;
use base::simd::lanes::{front, lanes, permute};
use base::simd::{inlined, unrolled};
use bytemuck::{Pod, Zeroable};
use fearless_simd::prelude::*;

use crate::block::{Ahead, Block, Line};
use crate::fold::{Counts, Fold};
use crate::results::Lanes;
use crate::separable::Strip;
use crate::windows::{Axis, Window};

/// The groups in a strip. Rows are often too short for more.
pub const STRIP: usize = 2;

/// One number for each lane of the widest vector.
pub type Table = [u32; LINE / 4];

/// How the outputs of a row are put into vectors.
#[derive(Clone, Copy, Default)]
pub struct Grouping {
    /// The positions along W in each.
    pub positions: usize,
    /// Whether each tap needs its own two vectors of input; if not, the same two serve all.
    pub reloads: bool,
    /// Whether some windows are shorter than others. They then pick the last lane of the two vectors,
    /// which is set to the fold's identity.
    is_ragged: bool,
    /// Whether a strip's second group is its first again, in the second half of the tile's volumes.
    /// A row of an odd number of groups then leaves none idle.
    pub twins: bool,
    lanes: usize,
}

impl Grouping {
    /// The most positions, of `channels` interleaved, whose outputs fit a vector while their taps fit two.
    pub fn new(width: &Axis, channels: usize, lanes: usize, reloads: bool) -> Option<Self> {
        let is_ragged = width.is_ragged();
        let span = |positions: usize| match (reloads, is_ragged) {
            (false, _) => width.longest_span(positions),
            (true, false) => width.advance(positions - 1).saturating_add(1),
            // A clipped window starts on its own dilation grid.
            (true, true) => width.advance(positions - 1).saturating_add(1).max(width.step()),
        };
        let fits = |&positions: &usize| {
            span(positions).saturating_mul(channels) <= 2 * lanes - usize::from(is_ragged)
        };
        let positions = (1..=lanes / channels).rev().find(fits)?;
        Some(Self { positions, reloads, is_ragged, twins: false, lanes })
    }

    /// The positions along W in a strip.
    pub fn strip_positions(self) -> usize {
        if self.twins { self.positions } else { STRIP * self.positions }
    }

    /// Fills the tables for these `windows`, whose taps are `step` positions apart, and gives the taps of each pair.
    pub fn fill(
        self,
        windows: &[Window],
        step: usize,
        channels: usize,
        pairs: &mut [[Group; STRIP]],
        picks: &mut [[Table; STRIP]],
    ) -> usize {
        let taps = windows.iter().map(|window| window.taps).max().unwrap_or(1);
        let picks_apart = if self.reloads { 0 } else { step * channels };
        for ((windows, pair), picks) in
            windows.chunks(self.strip_positions()).zip(pairs).zip(picks.chunks_mut(taps))
        {
            *pair = [Group { first: windows[0].start * channels, counted: [1; _], ..Group::zeroed() }; STRIP];
            picks.fill([[2 * self.lanes as u32 - 1; _]; STRIP]);
            let groups = windows.chunks(self.positions).chain(self.twins.then_some(windows));
            for (n, (windows, group)) in groups.zip(pair).enumerate() {
                let first = windows.iter().map(|window| window.start).min().unwrap_or(0);
                (group.first, group.outputs) = (first * channels, windows.len() * channels);
                let outputs =
                    windows.iter().flat_map(|window| (0..channels).map(move |channel| (window, channel)));
                for (lane, (window, channel)) in outputs.enumerate() {
                    group.taps[lane] = window.taps as u32;
                    group.counted[lane] = window.counted as u32;
                    group.columns[lane] = window.start as u32;
                    for (tap, picks) in picks[..window.taps].iter_mut().enumerate() {
                        picks[n][lane] =
                            ((window.start - first) * channels + channel + tap * picks_apart) as u32;
                    }
                }
            }
        }
        taps
    }
}

/// The outputs of one vector.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Group {
    taps: Table,
    counted: Table,
    /// The position along W of each output's first tap.
    columns: Table,
    /// The element of the row where the two vectors for the first tap start.
    first: usize,
    outputs: usize,
    _rest_of_line: [u8; LINE - 2 * size_of::<usize>()],
}

/// Puts the second group of each pair this many elements after its twin. It takes no room beside that.
pub fn place_twins(pairs: &mut [[Group; STRIP]], apart: usize) {
    pairs.iter_mut().for_each(|[first, second]| (second.first, second.outputs) = (first.first + apart, 0));
}

/// The groups of a block's lines.
#[derive(Clone, Copy, Default)]
pub struct Groups<'a> {
    pub grouping: Grouping,
    pub pairs: &'a [[Group; STRIP]],
    /// For each pair, which input lanes its outputs take at each of `taps`.
    pub picks: &'a [[Table; STRIP]],
    pub taps: usize,
}

/// A strip of groups. The last may have no outputs.
#[derive(Clone, Copy)]
pub struct Pair<'a, S: Simd> {
    simd: S,
    groups: &'a [Group; STRIP],
    picks: &'a [[Table; STRIP]],
    /// The lane of the second vector that holds the identity, if any.
    spare: S::mask32s,
    /// The elements from one tap's vectors to the next one's; 0 if they are the same.
    reload_step: usize,
}

/// The strips of each of the block's lines.
#[inline(always)]
pub fn strips<'a, S: Simd>(
    simd: S,
    block: &Block<'a>,
) -> impl Iterator<Item = Pair<'a, S>> + Clone + use<'a, S> {
    let Groups { grouping, mut pairs, mut picks, taps } = block.groups;
    let spare = S::mask32s::from_bitmask(simd, u64::from(grouping.is_ragged) << (lanes::<S>() - 1));
    let reload_step = if grouping.reloads { block.tap_indices[2] as usize * block.channels } else { 0 };
    std::iter::from_fn(
        #[inline(always)]
        move || {
            Some(Pair {
                simd,
                groups: pairs.split_off_first()?,
                picks: picks.split_off(..taps)?,
                spare,
                reload_step,
            })
        },
    )
}

#[inline(always)]
fn vector<S: Simd>(simd: S, table: &Table) -> S::u32s {
    S::u32s::from_slice(simd, &table[..lanes::<S>()])
}

impl<S: Simd> Pair<'_, S> {
    /// Calls `visit` for each tap, with the lanes that it picks from each of `N` arrays. `fetch` gives, for
    /// each group, the two vectors of each array from an element of the row on. Short windows get `identities`.
    #[inline(always)]
    pub fn for_each_pick<const N: usize, const PLAIN: bool>(
        &self,
        identities: [S::u32s; N],
        fetch: impl Fn([usize; STRIP]) -> [[[S::u32s; 2]; N]; STRIP],
        mut visit: impl FnMut(usize, [[S::u32s; N]; STRIP]),
    ) {
        let fetch = inlined!(|skipped: usize| {
            let mut inputs = fetch([self.groups[0].first + skipped, self.groups[1].first + skipped]);
            unrolled!(STRIP, |group| unrolled!(N, |n| {
                let high = &mut inputs[group][n][1];
                *high = self.spare.select(identities[n], *high)
            }));
            inputs
        });
        let mut take = inlined!(|tap: usize, inputs: [[[S::u32s; 2]; N]; STRIP]| {
            let mut picked = [identities; STRIP];
            unrolled!(STRIP, |group| {
                let (picks, own) = (vector(self.simd, &self.picks[tap][group]), inputs[group]);
                unrolled!(N, |n| picked[group][n] = permute(self.simd, own[n][0], own[n][1], picks));
            });
            visit(tap, picked);
        });
        let (inputs, taps) = (fetch(0), self.picks.len());
        take(0, inputs);
        if PLAIN || self.reload_step == 0 {
            for tap in 1..taps {
                take(tap, inputs);
            }
        } else {
            for tap in 1..taps {
                take(tap, fetch(tap * self.reload_step));
            }
        }
    }
}

/// The two vectors from byte `at` on, as the lanes of `fold`.
#[inline(always)]
pub fn two_vectors<S: Simd, F: Fold>(simd: S, fold: F, source: Source, at: isize) -> [S::u32s; 2] {
    let (mut raw, bytes) = ([0; 2 * LINE], lanes::<S>() * F::SIZE);
    source.read(at, &mut raw[..2 * bytes]);
    [
        fold.term(simd, front(simd, &raw[..bytes])).bitcast(),
        fold.term(simd, front(simd, &raw[bytes..2 * bytes])).bitcast(),
    ]
}

impl<S: Simd> Strip<S, STRIP> for Pair<'_, S> {
    #[inline(always)]
    fn for_each_tap<F: Fold, const PLAIN: bool>(
        &self,
        fold: F,
        source: Source,
        row: isize,
        ahead: Option<&Ahead>,
        mut visit: impl FnMut(usize, [S::u8s; STRIP]),
    ) {
        let (simd, at) = (self.simd, |element: usize| row + (element * F::SIZE) as isize);
        if let Some(ahead) = ahead {
            for group in self.groups {
                ahead
                    .prefetcher
                    .later(source.hint(at(group.first) + ahead.bytes), 2 * lanes::<S>() * F::SIZE);
            }
        }
        self.for_each_pick::<1, PLAIN>(
            [fold.identity(simd).bitcast()],
            #[inline(always)]
            |[first, second]| {
                [[two_vectors(simd, fold, source, at(first))], [two_vectors(simd, fold, source, at(second))]]
            },
            inlined!(|tap, [[first], [second]]: [[S::u32s; 1]; 2]| visit(
                tap,
                [first.to_bytes(), second.to_bytes()]
            )),
        );
    }

    #[inline(always)]
    fn is_plain(&self, taps: usize, _: &Line) -> bool {
        self.picks.len() == taps && self.reload_step == 0
    }

    #[inline(always)]
    fn lanes(&self, n: usize, line: &Line) -> Lanes<S> {
        let (simd, group, [rows, counted]) = (self.simd, &self.groups[n], line.counts());
        let divisor = (vector(simd, &group.counted) * counted).cast_signed().to_float();
        Lanes {
            outputs: group.outputs as u8,
            counts: Counts { taps: vector(simd, &group.taps) * rows, divisor },
            columns: vector(simd, &group.columns),
            least_index: line.index,
        }
    }
}
