//! The maximum of each of many small, contiguous volumes, as at the head of a network.
//!
//! Reducing one vector to a number is slow, and would cost more than the volume itself. So each volume
//! is only folded to a vector, and a vector's worth of those are merged together, neighbouring lanes first.

use base::Config;
use base::job::{Job, Share, Work};
use base::memory::Source;
use base::parallel::{LINE, Team};
use base::prefetch::{AHEAD, prefetch};
use base::simd::float::{BF16, F16, F32, Float};
use base::simd::lanes::{bytes, front, lanes, store};
use base::simd::{Level, dispatch, inlined};
use base::tiles::is_run;
use fearless_simd::prelude::*;
use opdiff_contract::DType;

use crate::fold::{Fold, State};
use crate::maxima::{Max, merged};
use crate::{C, D, N, Pooling, Reduction};

pub struct Volumes {
    pooling: Pooling,
    level: Level,
    /// The elements of a volume: at least a vector's.
    len: usize,
}

impl Volumes {
    pub fn plan(pooling: &Pooling, config: Config, threads: usize) -> Option<Work> {
        let (lens, lanes) = (pooling.axes.map(|axis| axis.input), config.level.vector_bytes() / 4);
        let (len, [from, values, indices]) = (lens.iter().product(), pooling.strides);
        let suits = matches!(pooling.reduction, Reduction::Max)
            && pooling.axes.iter().all(|axis| axis.is_whole())
            && (lanes..=2048).contains(&len)
            && is_run(&lens, &from[D..], pooling.size())
            && pooling.lens[N] == 1
            && [values[C], indices[C]] == [pooling.size(), pooling.index_size].map(|size| size as isize);
        let job = suits.then(|| Self { pooling: pooling.clone(), level: config.level, len })?;
        Some(Work(Box::new(job), Team::new(threads, pooling.lens[C].div_ceil(lanes), &[]), "volumes"))
    }

    #[inline(always)]
    fn pool<S: Simd, F: Float>(&self, simd: S, Share { tasks: groups, inputs, outputs, .. }: Share) {
        let (lanes, index_size) = (lanes::<S>(), self.pooling.index_size);
        let volumes = groups.start * lanes..self.pooling.lens[C].min(groups.end * lanes);
        let mut outputs = outputs.iter_mut();
        let [values, indices] = [F::SIZE, index_size].map(|size| {
            let run =
                outputs.next().map(|sink| sink.run((volumes.start * size) as isize, volumes.len() * size));
            run.unwrap_or_default()
        });
        let input = inputs[0];
        let unused = S::u32s::splat(simd, 0);
        let mut states = [State::<S> { value: unused.to_bytes(), label: unused }; LINE / 4];
        for first in volumes.clone().step_by(lanes) {
            for (volume, state) in (first..volumes.end).zip(&mut states[..lanes]) {
                *state = fold::<S, F>(simd, input, volume as isize * self.pooling.strides[0][C], self.len);
            }
            for round in 1..=lanes.ilog2() {
                for n in 0..lanes >> round {
                    let (a, b) = (states[2 * n], states[2 * n + 1]);
                    let values = S::u32s::from_bytes(a.value).deinterleave(b.value.bitcast::<S::u32s>());
                    let labels = a.label.deinterleave(b.label);
                    let even = State { value: values.0.to_bytes(), label: labels.0 };
                    states[n] = merged(even, State { value: values.1.to_bytes(), label: labels.1 });
                }
            }
            let (State { value, label }, at) = (states[0], first - volumes.start);
            store::<S>(F::extract::<S>(value.bitcast()), lanes * F::SIZE, values, at * F::SIZE);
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

/// The maximum of each lane of a volume. The last vector overlaps the one before.
#[inline(always)]
fn fold<S: Simd, F: Float>(simd: S, input: Source, first: isize, len: usize) -> State<S> {
    let (lanes, volume) = (lanes::<S>(), input.run(first, len * F::SIZE));
    let lane = S::u32s::from_fn(simd, inlined!(|lane| lane as u32));
    let max = Max::<F, true>::default();
    let tap = inlined!(|vector: &[u8], label| State { value: max.term(simd, front(simd, vector)), label });
    let (mut state, mut index) = (tap(&volume[..lanes * F::SIZE], lane), lane);
    for (n, vector) in volume.chunks_exact(lanes * F::SIZE).enumerate() {
        prefetch(input.hint(first + (n * lanes * F::SIZE) as isize + AHEAD));
        state = max.step(state, tap(vector, index));
        index += lanes as u32;
    }
    prefetch(input.hint(first + volume.len() as isize + AHEAD - 1));
    max.step(state, tap(&volume[(len - lanes) * F::SIZE..][..lanes * F::SIZE], lane + (len - lanes) as u32))
}

#[allow(unsafe_code)]
// SAFETY: the volumes and the outputs have no gaps, and each task has its own volumes.
unsafe impl Job for Volumes {
    fn run(&self, share: Share) {
        match self.pooling.dtype {
            DType::F16 => dispatch!(self.level, simd => self.pool::<_, F16>(simd, share)),
            DType::BF16 => dispatch!(self.level, simd => self.pool::<_, BF16>(simd, share)),
            _ => dispatch!(self.level, simd => self.pool::<_, F32>(simd, share)),
        }
    }
}
