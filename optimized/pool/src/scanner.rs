//! The arithmetic of [`super::scan`]: what is done with each piece of a long window.

use base::memory::Source;
use base::parallel::LINE;
use base::simd::float::{BF16, F16, F32, Float};
use base::simd::lanes::{front, get, load, put};
use base::simd::{Baseline, Level, baseline, dispatch, inlined};
use bytemuck::{Pod, Zeroable};
use fearless_simd::prelude::*;
use opdiff_contract::DType;

use crate::codes::Requantize;
use crate::fold::{Fold, Mean, State};
use crate::maxima::Max;
use crate::{Pooling, Reduction};

/// The result for some of a window's taps.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Partial {
    /// Sums in lanes; or a maximum's element.
    pub bytes: [u8; LINE],
    /// A maximum's index; or the sum or maximum of codes.
    pub number: u64,
    /// What a maximum compares as.
    rank: f32,
    is_started: u32,
}

/// Taps that follow each other in scan order and lie `pitch` bytes apart.
pub struct Piece<'a> {
    pub bytes: &'a [u8],
    pub pitch: usize,
    pub index: usize,
    pub index_step: usize,
}

pub trait Scanner: Send + Sync {
    fn feed(&self, level: Level, partial: &mut Partial, piece: Piece);
    /// Takes in the result for later taps.
    fn merge(&self, partial: &mut Partial, later: &Partial);
    /// Leaves the output elements at the front of `bytes`.
    fn finish(&self, _: Level, _: &mut Partial, _taps: usize, _divisor: f32) {}
}

impl<F: Float> Scanner for Max<F, false> {
    fn feed(&self, level: Level, partial: &mut Partial, piece: Piece) {
        let beat = (partial.is_started != 0).then_some(partial.rank);
        if let Some((rank, at)) = dispatch!(level, simd => maximum::<_, F>(simd, level, piece.bytes, beat)) {
            partial.bytes[..F::SIZE].copy_from_slice(&piece.bytes[at * F::SIZE..][..F::SIZE]);
            (partial.number, partial.rank, partial.is_started) =
                ((piece.index + at * piece.index_step) as u64, rank, 1);
        }
    }

    fn merge(&self, partial: &mut Partial, later: &Partial) {
        if later.rank > partial.rank || later.rank.is_nan() {
            *partial = *later;
        }
    }
}

/// The rank and position of a run's maximum, if it wins over an earlier one of rank `beat`. One pass finds
/// the maximum, and only then does a second one look for it.
#[inline(always)]
fn maximum<S: Simd, F: Float>(simd: S, level: Level, run: &[u8], beat: Option<f32>) -> Option<(f32, usize)> {
    let (len, lanes) = (run.len() / F::SIZE, S::u32s::LEN);
    // A run shorter than a vector repeats its first element, and the last vector overlaps the one before.
    let (mut filled, mut run) = ([0; LINE], run);
    if len < lanes {
        filled.chunks_exact_mut(F::SIZE).for_each(|element| element.copy_from_slice(&run[..F::SIZE]));
        filled[..run.len()].copy_from_slice(run);
        run = &filled[..lanes * F::SIZE];
    }
    let (last, bytes) = (len.saturating_sub(lanes), lanes * F::SIZE);
    let embed = inlined!(|vector: &[u8]| F::embed(simd, front(simd, vector)));
    let ranks = inlined!(|at: usize| embed(&run[at.min(last) * F::SIZE..][..bytes]));

    // A sum is NaN if a term is, and is cheaper to keep than a mask. Opposite infinities only cost a look.
    let (mut greatest, mut sums) = ([ranks(last); 2], [ranks(last); 2]);
    let pairs = run.chunks_exact(2 * bytes);
    let odd = ranks(len.saturating_sub(pairs.remainder().len() / F::SIZE));
    level.prefetcher.onward(pairs.remainder().as_ptr(), pairs.remainder().len());
    for pair in pairs {
        level.prefetcher.onward(pair.as_ptr(), pair.len());
        for n in 0..2 {
            let x = embed(&pair[n * bytes..][..bytes]);
            (greatest[n], sums[n]) = (greatest[n].max(x), sums[n] + x);
        }
    }
    if (sums[0] + sums[1] + odd).is_nan().any_true() {
        let real_lanes = u64::MAX >> (64 - len.min(lanes));
        for end in (1..=len).rev().step_by(lanes) {
            let start = end.saturating_sub(lanes);
            if let Some(lane) = (ranks(start).is_nan().to_bitmask() & real_lanes).checked_ilog2() {
                return Some((f32::NAN, start + lane as usize));
            }
        }
    }
    let rank = greatest[0].max(greatest[1]).max(odd).reduce_max();
    if beat.is_some_and(|beat| beat.is_nan() || rank <= beat) {
        return None;
    }
    // Stopping at the first match would be mispredicted, which costs more than a short run does.
    let (mut starts, mut first) = (S::u32s::splat(simd, last as u32), S::u32s::splat(simd, u32::MAX));
    first = ranks(last).simd_eq(rank).select(starts, first);
    starts = S::u32s::splat(simd, (len / lanes * lanes) as u32);
    for vector in run[..len / lanes * bytes].rchunks_exact(bytes) {
        starts -= lanes as u32;
        first = embed(vector).simd_eq(rank).select(starts, first);
    }
    let lane = S::u32s::from_fn(simd, inlined!(|lane| lane as u32));
    Some((rank, first.saturating_add(lane).reduce_min() as usize))
}

impl<F: Float, const SQUARES: bool> Scanner for Mean<F, SQUARES> {
    fn feed(&self, level: Level, partial: &mut Partial, piece: Piece) {
        #[inline(always)]
        fn add<S: Simd, F: Fold>(simd: S, fold: F, sums: &mut [u8], piece: Piece) {
            let mut state = State::<S> { value: get(simd, sums, 0), label: S::u32s::splat(simd, 0) };
            for at in (0..piece.bytes.len()).step_by(piece.pitch) {
                let raw = load(simd, Source::buffer(piece.bytes), at as isize, S::u32s::LEN * F::SIZE);
                state = fold.step(state, State { value: fold.term(simd, raw), ..state });
            }
            put::<S>(state.value, sums, 0);
        }
        dispatch!(level, simd => add(simd, *self, &mut partial.bytes, piece));
    }

    fn merge(&self, _: &mut Partial, _: &Partial) {
        unreachable!("a sum of floats is never shared among threads")
    }

    fn finish(&self, level: Level, partial: &mut Partial, _: usize, divisor: f32) {
        let scales: [u8; LINE] = bytemuck::cast([1.0 / divisor; LINE / 4]);
        let sums = &mut partial.bytes[..level.vector_bytes()];
        dispatch!(level, simd => Fold::finish(*self, simd, get(simd, sums, 0), &scales).store_slice(sums));
    }
}

struct Codes<const MEAN: bool>(Requantize);

impl<const MEAN: bool> Scanner for Codes<MEAN> {
    fn feed(&self, level: Level, partial: &mut Partial, piece: Piece) {
        // Codes are counted from the least, which makes those of `i8` unsigned.
        let codes = piece.bytes.iter().map(|code| code ^ self.0.least as u8);
        // The compiler vectorises both, and a piece is far too short to overflow 32 bits.
        let number = dispatch!(level, _simd => if MEAN { codes.map(u32::from).fold(0, u32::wrapping_add) } else { codes.fold(0, u8::max).into() });
        self.merge(partial, &Partial { number: number.into(), ..Partial::zeroed() });
    }

    fn merge(&self, partial: &mut Partial, later: &Partial) {
        partial.number = if MEAN { partial.number + later.number } else { partial.number.max(later.number) };
    }

    fn finish(&self, _: Level, partial: &mut Partial, taps: usize, divisor: f32) {
        let (taps, scale) = if MEAN { (taps as i64, self.0.ratio / divisor) } else { (1, self.0.ratio) };
        let total = partial.number as i64 - taps * i64::from(self.0.input_zero - self.0.least);
        let steps = fearless_simd::f32x4::splat(baseline(), total as f32 * scale);
        partial.bytes[0] = self.0.codes::<Baseline>(steps, steps)[0];
    }
}

pub fn scanner(pooling: &Pooling) -> Box<dyn Scanner> {
    fn of<F: Float>(reduction: Reduction) -> Box<dyn Scanner> {
        match reduction {
            Reduction::Max => Box::new(Max::<F, false>::default()),
            Reduction::Mean => Box::new(Mean::<F, false>::default()),
            Reduction::RootMeanSquare => Box::new(Mean::<F, true>::default()),
            Reduction::CodeMax(quant) => Box::new(Codes::<false>(quant)),
            Reduction::CodeMean(quant) => Box::new(Codes::<true>(quant)),
        }
    }
    match pooling.dtype {
        DType::F16 => of::<F16>(pooling.reduction),
        DType::BF16 => of::<BF16>(pooling.reduction),
        _ => of::<F32>(pooling.reduction),
    }
}
