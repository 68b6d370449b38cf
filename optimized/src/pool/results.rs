//! Where a kernel's outputs go.

use std::mem::take;

use fearless_simd::prelude::*;

use super::fold::{Counts, Fold, State, lanes_of};
use crate::memory::Sink;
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
    index_size: usize,
}

impl<'a> Results<'a> {
    #[inline(always)]
    pub fn new(rooms: [&'a mut [u8]; 2], index_size: usize) -> Self {
        Self { rooms, index_size }
    }

    /// Finishes `V` vectors; `lanes` says what each stands for.
    #[inline(always)]
    pub fn push<S: Simd, F: Fold, const V: usize>(
        &mut self,
        simd: S,
        fold: F,
        states: [State<S>; V],
        lanes: impl Fn(usize) -> Lanes<S>,
    ) {
        let (room, mut outputs) = (take(&mut self.rooms[0]), 0);
        unrolled::<V>(
            #[inline(always)]
            |n| {
                let values = fold.finish(simd, states[n].value, lanes(n).counts);
                store_ahead::<S>(values, lanes_of::<S, F>() * F::SIZE, room, outputs * F::SIZE);
                outputs += usize::from(lanes(n).outputs);
            },
        );
        match self.index_size {
            4 if F::INDEXED => store_indices::<S, F, V, 4>(states, lanes, &mut self.rooms[1]),
            8 if F::INDEXED => store_indices::<S, F, V, 8>(states, lanes, &mut self.rooms[1]),
            _ => {}
        }
        self.rooms[0] = &mut room[outputs * F::SIZE..];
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

#[inline(always)]
fn store_indices<S: Simd, F: Fold, const V: usize, const SIZE: usize>(
    states: [State<S>; V],
    lanes: impl Fn(usize) -> Lanes<S>,
    rest: &mut &mut [u8],
) {
    let (room, bytes, mut at) = (take(rest), bytes::<S>(), 0);
    let mut store_at = inlined(
        #[inline(always)]
        |indices: S::u32s, at: usize| {
            if SIZE == 4 {
                return store_ahead::<S>(indices.to_bytes(), bytes, room, at);
            }
            let (low, high) = indices.widen();
            store_ahead::<S>(low.to_bytes(), bytes, room, at);
            store_ahead::<S>(high.to_bytes(), bytes, room, at + bytes);
        },
    );
    unrolled::<V>(
        #[inline(always)]
        |n| {
            let Lanes { outputs, columns, least_index, .. } = lanes(n);
            if F::LANE == 2 {
                let (low, high) = (states[n].index.bitcast::<S::u16s>() - least_index as u16).widen();
                store_at(low + (columns + least_index), at);
                store_at(high + (columns + least_index), at + bytes / 4 * SIZE);
            } else {
                store_at(states[n].index + columns, at);
            }
            at += usize::from(outputs) * SIZE;
        },
    );
    *rest = &mut room[at..];
}
