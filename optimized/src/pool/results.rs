//! Where a kernel's outputs go.

use std::mem::take;

use fearless_simd::prelude::*;

use super::fold::{Counts, Fold, State, lanes_of};
use crate::memory::{Sink, stream_vector};
use crate::simd::lanes::{bytes, store_ahead};
use crate::simd::{inlined, unrolled};

/// Where a tile lies in one output: as a single run, or as one for each position along D.
#[derive(Clone, Copy)]
pub struct Runs<'a> {
    pub sink: Sink<'a>,
    pub first: isize,
    pub bytes: usize,
    /// From one run to the next, or 0 if there is one.
    pub pitch: isize,
}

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
    /// If not 0, the second vector of each strip goes this many outputs further on: half of the tile.
    pub twins_apart: usize,
    index_size: usize,
    /// Whether the indices of full strips go past the caches.
    pub streams: bool,
}

impl<'a> Results<'a> {
    #[inline(always)]
    pub fn new(rooms: [&'a mut [u8]; 2], index_size: usize) -> Self {
        Self { rooms, twins_apart: 0, index_size, streams: false }
    }

    /// Finishes `V` vectors; `lanes` says what each stands for.
    #[inline(always)]
    pub fn push<S: Simd, F: Fold, const V: usize>(
        &mut self,
        simd: S,
        fold: F,
        mut states: [State<S>; V],
        is_full: bool,
        lanes: impl Fn(usize) -> Lanes<S>,
    ) {
        unrolled::<V>(
            #[inline(always)]
            |n| states[n].value = fold.finish(simd, states[n].value, lanes(n).counts),
        );
        if is_full {
            let streams = self.streams && self.rooms[1].as_ptr().addr().is_multiple_of(bytes::<S>());
            // Every place is then a constant.
            self.store::<S, F, V>(
                states,
                streams,
                #[inline(always)]
                |n| Lanes { outputs: lanes_of::<S, F>() as u8, ..lanes(n) },
            );
        } else {
            self.store::<S, F, V>(states, false, lanes);
        }
    }

    #[inline(always)]
    fn store<S: Simd, F: Fold, const V: usize>(
        &mut self,
        states: [State<S>; V],
        streams: bool,
        lanes: impl Fn(usize) -> Lanes<S>,
    ) {
        let apart = if V == 2 && F::LANE == 4 { self.twins_apart } else { 0 };
        fill::<S, V>(
            &mut self.rooms[0],
            F::SIZE,
            apart,
            &lanes,
            #[inline(always)]
            |n, room, at| {
                store_ahead::<S>(states[n].value, lanes_of::<S, F>() * F::SIZE, room, at);
            },
        );
        let room = &mut self.rooms[1];
        match self.index_size {
            4 if F::INDEXED => fill::<S, V>(
                room,
                4,
                apart,
                &lanes,
                #[inline(always)]
                |n, room, at| store_indices::<S, F, 4>(states[n], lanes(n), streams, room, at),
            ),
            8 if F::INDEXED => fill::<S, V>(
                room,
                8,
                apart,
                &lanes,
                #[inline(always)]
                |n, room, at| store_indices::<S, F, 8>(states[n], lanes(n), streams, room, at),
            ),
            _ => {}
        }
    }

    /// Moves on to the tile's outputs at this position along D.
    #[inline(always)]
    pub fn start_plane(&mut self, runs: &[Runs<'a>; 2], plane: usize) {
        for (room, runs) in self.rooms.iter_mut().zip(runs) {
            if runs.pitch != 0 {
                *room = runs.sink.run(runs.first + plane as isize * runs.pitch, runs.bytes);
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
    unrolled::<V>(
        #[inline(always)]
        |n| {
            if n == 0 {
                // Its excess must not reach the second half, which is being written too.
                let end = room.len() - twins_apart * size;
                store(n, &mut room[..end], 0);
            } else {
                store(n, room, outputs.max(twins_apart) * size);
            }
            outputs += usize::from((*lanes)(n).outputs);
        },
    );
    *rest = &mut room[outputs * size..];
}

#[inline(always)]
fn store_indices<S: Simd, F: Fold, const SIZE: usize>(
    state: State<S>,
    Lanes { columns, least_index, .. }: Lanes<S>,
    streams: bool,
    room: &mut [u8],
    at: usize,
) {
    let bytes = bytes::<S>();
    let mut store = inlined(
        #[inline(always)]
        |vector: S::u8s, at: usize| {
            if streams {
                stream_vector::<S>(vector, &mut room[at..at + bytes])
            } else {
                store_ahead::<S>(vector, bytes, room, at)
            }
        },
    );
    let mut store_at = inlined(
        #[inline(always)]
        |indices: S::u32s, at: usize| {
            if SIZE == 4 {
                return store(indices.to_bytes(), at);
            }
            let (low, high) = indices.widen();
            store(low.to_bytes(), at);
            store(high.to_bytes(), at + bytes);
        },
    );
    if F::LANE == 2 {
        let (low, high) = (state.index.bitcast::<S::u16s>() - least_index as u16).widen();
        store_at(low + (columns + least_index), at);
        store_at(high + (columns + least_index), at + bytes / 4 * SIZE);
    } else {
        store_at(state.index + columns, at);
    }
}
