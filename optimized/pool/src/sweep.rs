//! The one kernel of tiled pooling: it folds a list of taps for each vector of a nest, with plain loads.

use std::mem::replace;
use std::ops::Range;

use base::feed::{Feed, Pace};
use base::memory::Source;
use base::parallel::LINE;
use base::simd::lanes::{bytes, front, get, load, put};
use base::simd::{dispatch, inlined, unrolled};
use fearless_simd::prelude::*;

use crate::access::{Loads, Tap};
use crate::fold::{Fold, State, lanes_of};
use crate::nest::{BLOCK, Nest, Place};
use crate::results::{Results, Writer};

pub struct Sweep<'a> {
    pub nest: &'a Nest,
    /// Dense, so that whole vectors may be loaded anywhere.
    pub source: Source<'a>,
    /// In scan order. In 16-bit lanes, each label is there twice.
    pub taps: &'a [Tap],
    /// If the source holds states, how far each one's label lies past its value.
    pub labels_apart: Option<usize>,
    /// A window of many taps takes several sweeps. Each resumes from the states that the one before has carried.
    pub resumes: bool,
    pub is_last: bool,
    /// The taps are folded once for each of these numbers of leaps back, the furthest first. Their labels stay as they
    /// are, so those that are carried go back a leap in each round.
    pub rounds: Range<usize>,
    pub leap: Tap,
    /// Of the feed, for each block.
    pub pace: Pace,
}

/// What the states of a block take when they are carried.
pub const fn carried_bytes(vector_bytes: usize) -> usize {
    2 * BLOCK * vector_bytes
}

/// It reads elements if `RAW`, and else the states that an earlier sweep has written, whose labels give their order.
#[inline(always)]
pub fn sweep<S: Simd, F: Fold, const RAW: bool>(
    simd: S,
    fold: F,
    sweep: &Sweep,
    feed: &mut Feed,
    carried: &mut [u8],
    results: &mut Results,
) {
    let Sweep { nest, source, taps, mut resumes, leap, .. } = *sweep;
    let labels_apart = sweep.labels_apart.filter(|_| F::INDEXED && !RAW).unwrap_or(0);
    let reader = Reader::<S, F, RAW> { simd, fold, labels_apart };
    let loads = Loads::new(source, nest, taps);
    let (mut writer, each) =
        (Writer::new::<F>(results, nest, lanes_of::<S, F>()), carried_bytes(bytes::<S>()));
    for round in sweep.rounds.clone().rev() {
        let (mut read, mut written, next) = (0, 0, |at: &mut usize| replace(at, *at + each)..*at);
        let is_last = sweep.is_last && round == 0;
        let block = inlined!(|place: Place| {
            feed.step(sweep.pace);
            let earlier = if resumes { Some(&carried[next(&mut read)]) } else { None };
            let mut states = [State { value: S::u8s::splat(simd, 0), label: S::u32s::splat(simd, 0) }; BLOCK];
            if !reader.quickly(&loads, place.from, earlier, &mut states) {
                let careful = reader.carefully(sweep, place.from, earlier);
                unrolled!(BLOCK, |n| states[n] = carried_state::<S>(simd, &careful, n));
            }
            if RAW {
                unrolled!(BLOCK, |n| states[n].value = fold.complete::<S>(states[n].value, taps.len()));
            }
            if is_last {
                #[allow(unsafe_code)]
                // SAFETY: the place is the nest's.
                unsafe {
                    writer.write(simd, fold, states, place);
                }
            } else {
                let room = &mut carried[next(&mut written)];
                unrolled!(BLOCK, |n| states[n].label -= leap.label as u32);
                unrolled!(BLOCK, |n| carry::<S, F>(states[n], room, n));
            }
        });
        nest.for_each_block(-(round as isize) * leap.offset, block);
        resumes = true;
    }
}

#[inline(always)]
fn carried_state<S: Simd>(simd: S, block: &[u8], n: usize) -> State<S> {
    State {
        value: get(simd, block, n * bytes::<S>()),
        label: get(simd, block, (BLOCK + n) * bytes::<S>()).bitcast(),
    }
}

#[inline(always)]
fn carry<S: Simd, F: Fold>(state: State<S>, block: &mut [u8], n: usize) {
    put::<S>(state.value, block, n * bytes::<S>());
    if F::INDEXED {
        put::<S>(state.label.to_bytes(), block, (BLOCK + n) * bytes::<S>());
    }
}

/// Gives `best` the lesser of their 16-bit labels where their values have the same bits.
#[inline(always)]
fn relabel<S: Simd, const IS_EARLIER: bool>(best: &mut State<S>, other: State<S>) {
    let is_same = S::u16s::from_bytes(other.value).simd_eq(S::u16s::from_bytes(best.value));
    let (own, other): (S::u16s, S::u16s) = (best.label.bitcast(), other.label.bitcast());
    best.label = is_same.select(if IS_EARLIER { other } else { own.min(other) }, own).bitcast();
}

#[derive(Clone, Copy)]
struct Reader<S, F, const RAW: bool> {
    simd: S,
    fold: F,
    labels_apart: usize,
}

impl<S: Simd, F: Fold, const RAW: bool> Reader<S, F, RAW> {
    /// Of one vector in the source.
    #[inline(always)]
    fn bytes(self) -> usize {
        lanes_of::<S, F>() * if RAW { F::SIZE } else { F::LANE }
    }

    /// A tap's state. `fetch` gives the vector so many bytes past its place.
    #[inline(always)]
    fn state(self, label: u32, fetch: impl Fn(usize) -> S::u8s) -> State<S> {
        let label = S::u32s::splat(self.simd, label);
        match RAW {
            true => State { value: self.fold.term(self.simd, fetch(0)), label },
            false => State { value: fetch(0), label: label + fetch(self.labels_apart).bitcast::<S::u32s>() },
        }
    }

    /// Folds the taps in haste. In 16-bit lanes, it then looks for the least label that has the maximum's bits.
    /// It fails if a value needs more care, or a vector runs on past the source.
    #[inline(always)]
    fn quickly(
        self,
        loads: &Loads,
        at: isize,
        earlier: Option<&[u8]>,
        states: &mut [State<S>; BLOCK],
    ) -> bool {
        let Self { simd, fold, .. } = self;
        let Some(mut taps) = loads.of_block(at, self.labels_apart + self.bytes()) else { return false };
        let state = inlined!(|label: u32, run: &[u8]| self
            .state(label, inlined!(|at: usize| front(simd, &run[at..][..self.bytes()]))));
        let (mut notes, mut later) = ([[states[0].value; 3]; BLOCK], taps.clone());
        if let Some(earlier) = earlier {
            unrolled!(BLOCK, |n| notes[n] = fold.notes(carried_state::<S>(simd, earlier, n)));
        } else {
            let Some((label, runs)) = later.next() else { return false };
            unrolled!(BLOCK, |n| notes[n] = fold.notes(state(label, runs[n])));
        }
        for (label, runs) in later {
            unrolled!(BLOCK, |n| fold.hasten::<S>(&mut notes[n], state(label, runs[n]), RAW));
        }
        let Some(best) = fold.settle::<S, BLOCK>(notes) else { return false };
        unrolled!(BLOCK, |n| states[n] = State { value: best[n], label: notes[n][2].bitcast() });
        if const { F::INDEXED && F::LANE == 2 } {
            let last = if RAW { taps.next_back() } else { None }.map_or(u32::MAX, |(label, _)| label);
            unrolled!(BLOCK, |n| states[n].label = S::u32s::splat(simd, last));
            for (label, runs) in taps.rev() {
                unrolled!(BLOCK, |n| relabel::<S, RAW>(&mut states[n], state(label, runs[n])));
            }
            if let Some(earlier) = earlier {
                unrolled!(BLOCK, |n| relabel::<S, RAW>(&mut states[n], carried_state::<S>(simd, earlier, n)));
            }
        }
        true
    }

    /// Folds tap by tap, as the definition does.
    #[cold]
    #[inline(never)]
    fn carefully(self, sweep: &Sweep, at: isize, earlier: Option<&[u8]>) -> [u8; carried_bytes(LINE)] {
        let (Self { simd, fold, .. }, mut states) = (self, [0; carried_bytes(LINE)]);
        dispatch!(simd => {
            for (n, cell) in sweep.nest.cells().iter().enumerate() {
                let state = inlined!(|tap: &Tap| {
                    let (at, len) = (at + cell.from + tap.offset, self.bytes());
                    let fetch = inlined!(|past: usize| load(simd, sweep.source, at + past as isize, len));
                    self.state(tap.label as u32, fetch)
                });
                let (mut best, later) = match earlier {
                    Some(earlier) => (carried_state::<S>(simd, earlier, n), sweep.taps),
                    None => (state(&sweep.taps[0]), &sweep.taps[1..]),
                };
                for tap in later {
                    let own = state(tap);
                    best = if const { F::INDEXED && !RAW } { fold.merge(best, own) } else { fold.step(best, own) };
                }
                carry::<S, F>(best, &mut states, n);
            }
        });
        states
    }
}
