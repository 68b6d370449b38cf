//! Neighbouring outputs of a row in the lanes. Each tap is a permutation, from a table, of two vectors of input.

use bytemuck::{Pod, Zeroable};
use fearless_simd::prelude::*;

use super::block::{Block, Line};
use super::fold::{Counts, Fold};
use super::results::Lanes;
use super::separable::{STRIP, Strip};
use super::windows::{Axis, Window};
use crate::memory::Source;
use crate::parallel::LINE;
use crate::simd::inlined;
use crate::simd::lanes::{lanes, load, permute};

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
        Some(Self { positions, reloads, is_ragged, lanes })
    }

    /// Fills the tables for these `windows`, whose taps are `step` positions apart, and gives the taps of each group.
    pub fn fill(
        self,
        windows: &[Window],
        step: usize,
        channels: usize,
        groups: &mut [Group],
        picks: &mut [Table],
    ) -> usize {
        let taps = windows.iter().map(|window| window.taps).max().unwrap_or(1);
        let picks_apart = if self.reloads { 0 } else { step * channels };
        for ((windows, group), picks) in
            windows.chunks(self.positions).zip(groups).zip(picks.chunks_mut(taps))
        {
            let first = windows.iter().map(|window| window.start).min().unwrap_or(0);
            let outputs = windows.len() * channels;
            *group = Group { first: first * channels, outputs, counted: [1; _], ..Group::zeroed() };
            picks.fill([2 * self.lanes as u32 - 1; _]);
            for (window, first_lane) in windows.iter().zip((0..).step_by(channels)) {
                for (channel, lane) in (first_lane..first_lane + channels).enumerate() {
                    group.taps[lane] = window.taps as u32;
                    group.counted[lane] = window.counted as u32;
                    group.columns[lane] = window.start as u32;
                    for (tap, picks) in picks[..window.taps].iter_mut().enumerate() {
                        picks[lane] =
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

/// The groups of a block's lines.
#[derive(Clone, Copy, Default)]
pub struct Groups<'a> {
    pub grouping: Grouping,
    pub groups: &'a [Group],
    /// For each group, which input lanes its outputs take at each of `taps`.
    pub picks: &'a [Table],
    pub taps: usize,
}

/// A strip of groups. If one is left over, it fills the strip.
#[derive(Clone, Copy)]
pub struct Pair<'a, S: Simd> {
    simd: S,
    groups: [&'a Group; STRIP],
    picks: [&'a [Table]; STRIP],
    is_whole: bool,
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
    let Groups { grouping, groups, picks, taps } = block.groups;
    let spare = S::mask32s::from_bitmask(simd, u64::from(grouping.is_ragged) << (lanes::<S>() - 1));
    let reload_step = if grouping.reloads { block.tap_indices[2] as usize * block.channels } else { 0 };
    (0..groups.len().div_ceil(STRIP)).map(
        #[inline(always)]
        move |strip| {
            let (first, second) = (STRIP * strip, (STRIP * strip + 1).min(groups.len() - 1));
            let picks = [&picks[first * taps..][..taps], &picks[second * taps..][..taps]];
            Pair {
                simd,
                groups: [&groups[first], &groups[second]],
                picks,
                is_whole: first < second,
                spare,
                reload_step,
            }
        },
    )
}

#[inline(always)]
fn vector<S: Simd>(simd: S, table: &Table) -> S::u32s {
    S::u32s::from_slice(simd, &table[..lanes::<S>()])
}

impl<S: Simd> Pair<'_, S> {
    /// Calls `visit` for each tap, with the lanes that it picks from each of `N` arrays. `fetch` gives the
    /// vectors of those arrays that start at an element of the row, and short windows get `identities`.
    #[inline(always)]
    pub fn for_each_pick<const N: usize>(
        &self,
        identities: [S::u32s; N],
        fetch: impl Fn(usize) -> [S::u32s; N],
        mut visit: impl FnMut(usize, [[S::u32s; N]; STRIP]),
    ) {
        let both = inlined(
            #[inline(always)]
            |group: usize, skipped: usize| {
                let at = self.groups[group].first + skipped;
                let (low, mut high) = (fetch(at), fetch(at + lanes::<S>()));
                for (high, identity) in high.iter_mut().zip(identities) {
                    *high = self.spare.select(identity, *high);
                }
                (low, high)
            },
        );
        let mut inputs = [both(0, 0), both(1, 0)];
        for (tap, picks) in self.picks[0].iter().zip(self.picks[1]).enumerate() {
            if self.reload_step > 0 && tap > 0 {
                inputs = [both(0, tap * self.reload_step), both(1, tap * self.reload_step)];
            }
            let mut picked = [identities; STRIP];
            for (group, picks) in [picks.0, picks.1].into_iter().enumerate() {
                let (low, high) = inputs[group];
                for array in 0..N {
                    picked[group][array] =
                        permute(self.simd, low[array], high[array], vector(self.simd, picks));
                }
            }
            visit(tap, picked);
        }
    }
}

impl<S: Simd> Strip<S> for Pair<'_, S> {
    #[inline(always)]
    fn for_each_tap<F: Fold>(
        &self,
        fold: F,
        source: Source,
        row: isize,
        ahead: Option<isize>,
        mut visit: impl FnMut(usize, [S::u8s; STRIP]),
    ) {
        let (simd, bytes) = (self.simd, lanes::<S>() * F::SIZE);
        if let Some(ahead) = ahead {
            for group in self.groups {
                for line in 0..(2 * bytes).div_ceil(LINE) {
                    source.prefetch_far(row + ahead + (group.first * F::SIZE + line * LINE) as isize);
                }
            }
        }
        self.for_each_pick(
            [fold.identity(simd).bitcast()],
            #[inline(always)]
            |element| {
                [fold.term(simd, load(simd, source, row + (element * F::SIZE) as isize, bytes)).bitcast()]
            },
            #[inline(always)]
            |tap, [[first], [second]]| visit(tap, [first.to_bytes(), second.to_bytes()]),
        );
    }

    #[inline(always)]
    fn lanes(&self, n: usize, line: &Line) -> Lanes<S> {
        let (simd, group, [rows, counted]) = (self.simd, self.groups[n], line.counts());
        let divisor = (vector(simd, &group.counted) * counted).cast_signed().to_float();
        Lanes {
            outputs: if n == 0 || self.is_whole { group.outputs } else { 0 },
            counts: Counts { taps: vector(simd, &group.taps) * rows, divisor },
            columns: vector(simd, &group.columns),
            least_index: line.index,
        }
    }
}
