//! Where a kernel's outputs go.

use std::mem::take;

use fearless_simd::prelude::*;

use super::fold::{Counts, Fold, State, lanes_of};
use crate::memory::Sink;
use crate::outlet::Outlet;
use crate::parallel::LINE;
use crate::simd::lanes::bytes;

/// The stage of each output. A vector of 16-bit lanes has four of 64-bit indices.
pub const STAGE_BYTES: usize = Outlet::stage_bytes(4 * LINE);

/// Where a tile lies in one output: as a single run, or as one for each position along D.
#[derive(Clone, Copy)]
pub struct Runs<'a> {
    pub sink: Sink<'a>,
    pub first: isize,
    pub bytes: usize,
    /// From one run to the next, if there are several.
    pub pitch: Option<isize>,
}

/// What a vector of states stands for.
#[derive(Clone, Copy)]
pub struct Lanes<S: Simd> {
    /// How many of them hold outputs.
    pub outputs: usize,
    pub counts: Counts<S>,
    /// What each lane's index still lacks. With 16-bit lanes it is the same in all.
    pub columns: S::u32s,
    /// At most each index, and less than 2^16 below it if the lanes have 16 bits.
    pub least_index: u32,
}

/// Takes a tile's values and indices in ascending order.
pub struct Results<'a> {
    outlets: [Outlet<'a>; 2],
    index_size: usize,
}

impl<'a> Results<'a> {
    pub fn new(values: Outlet<'a>, indices: Outlet<'a>, index_size: usize) -> Self {
        Self { outlets: [values, indices], index_size }
    }

    #[inline(always)]
    pub fn push<S: Simd, F: Fold>(&mut self, simd: S, fold: F, state: State<S>, lanes: Lanes<S>) {
        let values = &mut self.outlets[0];
        values.store::<S>(fold.finish(simd, state.value, lanes.counts), lanes_of::<S, F>() * F::SIZE, 0);
        values.advance(lanes.outputs * F::SIZE);
        if !F::INDEXED || self.index_size == 0 {
            return;
        }
        if F::LANE == 2 {
            let (low, high) = (state.index.bitcast::<S::u16s>() - lanes.least_index as u16).widen();
            self.store_indices::<S>(low + lanes.columns + lanes.least_index, 0);
            self.store_indices::<S>(high + lanes.columns + lanes.least_index, 1);
        } else {
            self.store_indices::<S>(state.index + lanes.columns, 0);
        }
        self.outlets[1].advance(lanes.outputs * self.index_size);
    }

    #[inline(always)]
    fn store_indices<S: Simd>(&mut self, indices: S::u32s, half: usize) {
        let (outlet, bytes) = (&mut self.outlets[1], bytes::<S>());
        if self.index_size == 4 {
            outlet.store::<S>(indices.to_bytes(), bytes, half * bytes);
        } else {
            let (low, high) = indices.widen();
            outlet.store::<S>(low.to_bytes(), bytes, 2 * half * bytes);
            outlet.store::<S>(high.to_bytes(), bytes, (2 * half + 1) * bytes);
        }
    }

    /// Moves on to the tile's outputs at this position along D, which is not the first.
    #[inline(always)]
    pub fn start_plane(&mut self, runs: &[Runs<'a>; 2], plane: usize) {
        for (outlet, runs) in self.outlets.iter_mut().zip(runs) {
            if let Some(pitch) = runs.pitch {
                let run = runs.sink.run(runs.first + plane as isize * pitch, runs.bytes);
                *outlet = Outlet::new(run, take(outlet).finish());
            }
        }
    }

    #[inline(always)]
    pub fn finish(self) {
        let [values, indices] = self.outlets;
        values.finish();
        indices.finish();
    }
}
