//! Where a kernel's outputs go.

use std::mem::take;

use base::memory::{Runs, stream_vector};
use base::simd::lanes::{bytes, store_ahead};
use base::simd::{inlined, unrolled};
use fearless_simd::prelude::*;

use crate::block::Line;
use crate::fold::{Counts, Fold, State, lanes_of};
use crate::separable::Strip;

/// What a vector of states stands for.
#[derive(Clone, Copy)]
pub struct Lanes<S: Simd> {
    /// How many of them hold outputs.
    pub outputs: u8,
    pub counts: Counts<S>,
    /// What each lane's index still lacks. With 16-bit lanes it is the same in all.
    pub columns: S::u32s,
    /// At most each index, and less than 2^16 below it if the lanes have 16 bits.
    pub least_index: u32,
}

/// Takes a tile's values and indices in ascending order.
pub struct Results<'a> {
    /// What is left of the current run of each.
    rooms: [&'a mut [u8]; 2],
    /// Their later runs, where a tile has one for each position along D.
    pub later: &'a mut [Runs<'a>],
    /// If not 0, the second vector of each strip goes this many outputs further on: half of the tile.
    pub twins_apart: usize,
    index_size: usize,
    /// Whether the indices of full strips go past the caches.
    pub streams: bool,
}

impl<'a> Results<'a> {
    #[inline(always)]
    pub fn new(rooms: [&'a mut [u8]; 2], index_size: usize) -> Self {
        Self { rooms, later: &mut [], twins_apart: 0, index_size, streams: false }
    }

    /// Finishes `V` vectors; `lanes` says what each stands for.
    #[inline(always)]
    pub fn push<S: Simd, F: Fold, const V: usize>(
        &mut self,
        simd: S,
        fold: F,
        mut states: [State<S>; V],
        lanes: impl Fn(usize) -> Lanes<S>,
    ) {
        unrolled!(V, |n| states[n].value = fold.finish(simd, states[n].value, lanes(n).counts));
        self.store::<S, F, V, false>(states, lanes);
    }

    /// As [`Results::push`], for the vectors of a strip.
    #[inline(always)]
    pub fn push_strip<S: Simd, F: Fold, T: Strip<S, V>, const V: usize>(
        &mut self,
        simd: S,
        fold: F,
        mut states: [State<S>; V],
        (strip, line): (T, &Line),
    ) {
        let (lanes, outputs) = (inlined!(|n| strip.lanes(n, line)), lanes_of::<S, F>() as u8);
        unrolled!(V, |n| states[n].value = fold.finish(simd, states[n].value, lanes(n).counts));
        if T::IS_OFTEN_FULL && strip.is_full(outputs.into()) {
            // Every place is then a constant.
            self.store::<S, F, V, true>(states, inlined!(|n| Lanes { outputs, ..lanes(n) }));
        } else {
            self.store::<S, F, V, false>(states, lanes);
        }
    }

    #[inline(always)]
    fn store<S: Simd, F: Fold, const V: usize, const FULL: bool>(
        &mut self,
        states: [State<S>; V],
        lanes: impl Fn(usize) -> Lanes<S>,
    ) {
        let ([values, indices], len) = (&mut self.rooms, lanes_of::<S, F>() * F::SIZE);
        let apart = if V == 2 && F::LANE == 4 { self.twins_apart } else { 0 };
        let streams = self.streams && indices.as_ptr().addr().is_multiple_of(bytes::<S>());
        let store =
            inlined!(|n: usize, room: &mut [u8], at| store_ahead::<S>(states[n].value, len, room, at));
        fill::<S, V>(values, F::SIZE, apart, &lanes, store);
        macro_rules! fill_indices {
            ($size:literal) => {{
                let store = inlined!(|n: usize, room: &mut [u8], at| {
                    store_indices::<S, F, $size, FULL>(states[n], lanes(n), streams, room, at)
                });
                fill::<S, V>(indices, $size, apart, &lanes, store)
            }};
        }
        match self.index_size {
            4 if F::INDEXED => fill_indices!(4),
            8 if F::INDEXED => fill_indices!(8),
            _ => {}
        }
    }

    /// Moves on to the tile's outputs at the next position along D.
    #[inline(always)]
    pub fn start_plane(&mut self) {
        for (room, runs) in self.rooms.iter_mut().zip(&mut *self.later) {
            if let Some(run) = runs.next() {
                *room = run;
            }
        }
    }
}

/// Calls `store` with each vector's number, room and place, for outputs of `size` bytes; and moves `rest` on.
#[inline(always)]
fn fill<S: Simd, const V: usize>(
    rest: &mut &mut [u8],
    size: usize,
    twins_apart: usize,
    lanes: &impl Fn(usize) -> Lanes<S>,
    mut store: impl FnMut(usize, &mut [u8], usize),
) {
    let (room, mut outputs) = (take(rest), 0);
    unrolled!(V, |n| {
        if n == 0 {
            // Its excess must not reach the second half, which is being written too.
            let end = room.len() - twins_apart * size;
            store(n, &mut room[..end], 0);
        } else {
            store(n, room, outputs.max(twins_apart) * size);
        }
        outputs += usize::from((*lanes)(n).outputs);
    });
    *rest = &mut room[outputs * size..];
}

#[inline(always)]
fn store_indices<S: Simd, F: Fold, const SIZE: usize, const FULL: bool>(
    state: State<S>,
    Lanes { columns, least_index, .. }: Lanes<S>,
    streams: bool,
    room: &mut [u8],
    at: usize,
) {
    let bytes = bytes::<S>();
    let mut store = inlined!(|vector: S::u8s, at: usize| {
        if FULL && streams {
            stream_vector::<S>(vector, &mut room[at..at + bytes])
        } else {
            store_ahead::<S>(vector, bytes, room, at)
        }
    });
    let mut store_at = inlined!(|indices: S::u32s, at: usize| {
        if SIZE == 4 {
            return store(indices.to_bytes(), at);
        }
        let (low, high) = indices.widen();
        store(low.to_bytes(), at);
        store(high.to_bytes(), at + bytes);
    });
    if F::LANE == 2 {
        let (low, high) = (state.index.bitcast::<S::u16s>() - least_index as u16).widen();
        store_at(low + (columns + least_index), at);
        store_at(high + (columns + least_index), at + bytes / 4 * SIZE);
    } else {
        store_at(state.index + columns, at);
    }
}
