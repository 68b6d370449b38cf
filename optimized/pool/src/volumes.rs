//! The maximum of each of many small, contiguous `f32` volumes, as at the head of a network.
//!
//! Reducing one vector to a number is slow, and would cost more than the volume itself. So each volume
//! is only folded to a vector, and a vector's worth of those are merged together, neighbouring lanes first.

use base::Config;
use base::job::{Job, Share, Work};
use base::memory::Source;
use base::parallel::{LINE, Team};
use base::prefetch::{AHEAD, prefetch};
use base::simd::float::F32;
use base::simd::lanes::{bytes, get, store};
use base::simd::{Level, dispatch, inlined};
use base::tiles::is_run;
use fearless_simd::prelude::*;
use opdiff_contract::DType;

use crate::fold::{Fold, State};
use crate::maxima::Max;
use crate::{C, D, N, Pooling, Reduction};

pub struct Volumes {
    pooling: Pooling,
    level: Level,
}

impl Volumes {
    pub fn plan(pooling: &Pooling, config: Config, threads: usize) -> Option<Work> {
        let (lens, lanes) = (pooling.axes.map(|axis| axis.input), config.level.vector_bytes() / 4);
        let [from, values, indices] = pooling.strides;
        let suits = matches!(pooling.reduction, Reduction::Max)
            && pooling.dtype == DType::F32
            && pooling.axes.iter().all(|axis| axis.is_whole())
            && (lanes..=512).contains(&pooling.volume())
            && is_run(&lens, &from[D..], pooling.size)
            && pooling.lens[N] == 1
            && [values[C], indices[C]] == [pooling.size, pooling.index_size].map(|size| size as isize);
        let job = suits.then(|| Self { pooling: pooling.clone(), level: config.level })?;
        Some(Work(Box::new(job), Team::new(threads, pooling.lens[C].div_ceil(lanes), &[]), "volumes"))
    }

    #[inline(always)]
    fn pool<S: Simd>(&self, simd: S, Share { tasks: groups, inputs, outputs, .. }: Share) {
        let (lanes, len, index_size) = (S::u32s::LEN, self.pooling.volume(), self.pooling.index_size);
        let volumes = groups.start * lanes..self.pooling.lens[C].min(groups.end * lanes);
        let mut outputs = outputs.iter_mut();
        let [values, indices] = [4, index_size].map(|size| {
            let (first, len) = ((volumes.start * size) as isize, volumes.len() * size);
            outputs.next().map(|sink| sink.run(first, len)).unwrap_or_default()
        });
        let unused = S::u32s::splat(simd, 0);
        let mut states = [State::<S> { value: unused.to_bytes(), label: unused }; LINE / 4];
        for first in volumes.clone().step_by(lanes) {
            for (volume, state) in (first..volumes.end).zip(&mut states[..lanes]) {
                *state = fold(simd, inputs[0], volume as isize * self.pooling.strides[0][C], len);
            }
            for round in 1..=lanes.ilog2() {
                for n in 0..lanes >> round {
                    let (a, b) = (states[2 * n], states[2 * n + 1]);
                    let values = S::u32s::from_bytes(a.value).deinterleave(b.value.bitcast::<S::u32s>());
                    let labels = a.label.deinterleave(b.label);
                    let even = State { value: values.0.to_bytes(), label: labels.0 };
                    let odd = State { value: values.1.to_bytes(), label: labels.1 };
                    states[n] = Max::<F32, true>::default().merge(even, odd);
                }
            }
            let (State { value, label }, at) = (states[0], first - volumes.start);
            store::<S>(value, bytes::<S>(), values, 4 * at);
            if index_size == 4 {
                store::<S>(label.to_bytes(), bytes::<S>(), indices, 4 * at);
            } else if index_size == 8 {
                let (low, high) = label.widen();
                store::<S>(low.to_bytes(), bytes::<S>(), indices, 8 * at);
                store::<S>(high.to_bytes(), bytes::<S>(), indices, 8 * at + bytes::<S>());
            }
        }
    }
}

/// The maximum of each lane of a volume, which fills at least a vector. The last vector overlaps the one before.
#[inline(always)]
fn fold<S: Simd>(simd: S, input: Source, first: isize, len: usize) -> State<S> {
    let (lanes, volume, max) = (S::u32s::LEN, input.run(first, 4 * len), Max::<F32, true>::default());
    let lane = S::u32s::from_fn(simd, inlined!(|lane| lane as u32));
    let (mut state, mut label) = (State { value: get(simd, volume, 0), label: lane }, lane);
    for vector in volume.chunks_exact(bytes::<S>()) {
        prefetch(vector.as_ptr().wrapping_offset(AHEAD), 1);
        (state, label) =
            (max.step(state, State { value: get(simd, vector, 0), label }), label + lanes as u32);
    }
    prefetch(input.hint(first + volume.len() as isize + AHEAD - 1), 1);
    max.step(state, State { value: get(simd, volume, 4 * (len - lanes)), label: lane + (len - lanes) as u32 })
}

#[allow(unsafe_code)]
// SAFETY: the volumes and the outputs have no gaps, and each task has its own volumes.
unsafe impl Job for Volumes {
    fn run(&self, share: Share) {
        dispatch!(self.level, simd => self.pool(simd, share));
    }
}
