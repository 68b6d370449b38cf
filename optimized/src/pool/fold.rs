//! What is done with each tap, lane by lane. Vectors are passed as bytes.

use fearless_simd::prelude::*;
use opdiff_contract::DType;
use opdiff_contract::ops::Quant;

use crate::memory::{AHEAD, prefetch};
use crate::simd::float::Float;
use crate::simd::lanes::{bytes, store};

/// The result so far, and where a maximum came from.
#[derive(Clone, Copy)]
pub struct State<S: Simd> {
    pub value: S::u8s,
    pub index: S::u32s,
}

/// The size of each lane's window.
#[derive(Clone, Copy)]
pub struct Counts<S: Simd> {
    pub taps: S::u32s,
    pub divisor: S::f32s,
}

pub trait Fold: Copy + Send + Sync + 'static {
    /// The bytes of an element.
    const SIZE: usize;
    /// The bytes of a lane.
    const LANE: usize = 4;
    const INDEXED: bool = false;

    /// The starting value, which as a term changes nothing.
    #[inline(always)]
    fn identity<S: Simd>(simd: S) -> S::u8s {
        S::u8s::splat(simd, 0)
    }
    /// From elements packed at the front of a vector to lanes.
    fn term<S: Simd>(simd: S, raw: S::u8s) -> S::u8s;
    fn step<S: Simd>(state: State<S>, term: S::u8s, index: S::u32s) -> State<S>;
    /// From lanes to elements packed at the front of a vector.
    fn finish<S: Simd>(self, simd: S, value: S::u8s, counts: Counts<S>) -> S::u8s;
}

/// The elements in a vector of `F`.
pub const fn lanes_of<S: Simd, F: Fold>() -> usize {
    bytes::<S>() / F::LANE
}

/// Where a kernel writes a tile's outputs, in ascending order.
pub struct Results<'a> {
    pub values: &'a mut [u8],
    pub indices: &'a mut [u8],
    pub index_size: usize,
}

impl Results<'_> {
    /// Stores a vector of outputs, the first of which is number `at` of the tile.
    #[inline(always)]
    pub fn store<S: Simd, F: Fold>(
        &mut self,
        simd: S,
        fold: F,
        state: State<S>,
        counts: Counts<S>,
        at: usize,
    ) {
        prefetch(self.values.as_ptr().wrapping_add(at * F::SIZE + AHEAD as usize));
        store::<S>(
            fold.finish(simd, state.value, counts),
            lanes_of::<S, F>() * F::SIZE,
            self.values,
            at * F::SIZE,
        );
        if F::INDEXED && self.index_size == 4 {
            prefetch(self.indices.as_ptr().wrapping_add(at * 4 + AHEAD as usize));
            store::<S>(state.index.to_bytes(), bytes::<S>(), self.indices, at * 4);
        } else if F::INDEXED && self.index_size == 8 {
            let (low, high) = state.index.widen();
            prefetch(self.indices.as_ptr().wrapping_add(at * 8 + AHEAD as usize));
            prefetch(self.indices.as_ptr().wrapping_add(at * 8 + bytes::<S>() + AHEAD as usize));
            store::<S>(low.to_bytes(), bytes::<S>(), self.indices, at * 8);
            store::<S>(high.to_bytes(), bytes::<S>(), self.indices, at * 8 + bytes::<S>());
        }
    }
}

/// Where a later tap replaces the best so far.
#[inline(always)]
fn wins<S: Simd>(later: S::f32s, best: S::f32s) -> S::mask32s {
    later.simd_gt(best) | later.is_nan()
}

/// The better of two maxima that were not found in scan order, so that their indices must settle ties
/// and NaNs. `other` counts only in the lanes of `valid`.
#[inline(always)]
pub fn merged<S: Simd>(own: State<S>, other: State<S>, valid: S::mask32s) -> State<S> {
    let (best, x) = (S::f32s::from_bytes(own.value), S::f32s::from_bytes(other.value));
    let is_later = other.index.simd_gt(own.index);
    let replaces = valid & ((is_later & wins::<S>(x, best)) | !(is_later | wins::<S>(best, x)));
    State { value: replaces.select(x, best).to_bytes(), index: replaces.select(other.index, own.index) }
}

#[derive(Clone, Copy, Default)]
pub struct Max<F, const INDEXED: bool>(F);

impl<F: Float, const INDEXED: bool> Fold for Max<F, INDEXED> {
    const SIZE: usize = F::SIZE;
    const INDEXED: bool = INDEXED;

    #[inline(always)]
    fn identity<S: Simd>(simd: S) -> S::u8s {
        S::u32s::splat(simd, F::EMBEDDED_MINUS_INFINITY).to_bytes()
    }

    #[inline(always)]
    fn term<S: Simd>(simd: S, raw: S::u8s) -> S::u8s {
        F::embed(simd, raw).to_bytes()
    }

    #[inline(always)]
    fn step<S: Simd>(state: State<S>, term: S::u8s, index: S::u32s) -> State<S> {
        let (x, best) = (S::f32s::from_bytes(term), S::f32s::from_bytes(state.value));
        if INDEXED {
            // Put this way round, AVX-512 does both comparisons in two instructions.
            let stays = x.simd_eq(x) & !x.simd_gt(best);
            State { value: stays.select(best, x).to_bytes(), index: stays.select(state.index, index) }
        } else if cfg!(target_arch = "x86_64") {
            // x86's maximum is exactly "x if it is greater, else best".
            State { value: x.simd_eq(x).select(x.max(best), x).to_bytes(), ..state }
        } else {
            State { value: wins::<S>(x, best).select(x, best).to_bytes(), ..state }
        }
    }

    #[inline(always)]
    fn finish<S: Simd>(self, _: S, value: S::u8s, _: Counts<S>) -> S::u8s {
        F::extract::<S>(value.bitcast())
    }
}

/// The mean, or the root of the mean square. The sum starts at +0 and so is never -0.
#[derive(Clone, Copy, Default)]
pub struct Mean<F, const SQUARES: bool>(F);

impl<F: Float, const SQUARES: bool> Fold for Mean<F, SQUARES> {
    const SIZE: usize = F::SIZE;

    #[inline(always)]
    fn term<S: Simd>(simd: S, raw: S::u8s) -> S::u8s {
        let x = F::widen(simd, raw);
        if SQUARES { x * x } else { x }.to_bytes()
    }

    #[inline(always)]
    fn step<S: Simd>(state: State<S>, term: S::u8s, _: S::u32s) -> State<S> {
        State { value: (S::f32s::from_bytes(state.value) + S::f32s::from_bytes(term)).to_bytes(), ..state }
    }

    #[inline(always)]
    fn finish<S: Simd>(self, simd: S, value: S::u8s, counts: Counts<S>) -> S::u8s {
        let mean = S::f32s::from_bytes(value) * (S::f32s::splat(simd, 1.0) / counts.divisor);
        F::round(simd, if SQUARES { mean.sqrt() } else { mean })
    }
}

/// From the input's codes to the output's. Flipping the top bit of `i8` codes makes them `u8` codes with
/// a zero point 128 higher, so the kernels only know `u8`.
#[derive(Clone, Copy)]
pub struct Requantize {
    pub ratio: f32,
    pub input_zero: i32,
    output_zero: i32,
    pub flip: u8,
}

impl Requantize {
    pub fn new([input, output]: [Quant; 2], dtype: DType) -> Self {
        let flip = if dtype == DType::I8 { 128 } else { 0 };
        let [input_zero, output_zero] =
            [input, output].map(|quant| quant.zero_point as i32 + i32::from(flip));
        Self { ratio: input.scale / output.scale, input_zero, output_zero, flip }
    }

    /// Rounds numbers of output steps to codes, in the low byte of each lane.
    #[inline(always)]
    pub fn codes<S: Simd>(self, steps: S::f32s) -> S::u32s {
        let inside = steps.max(-self.output_zero as f32).min((255 - self.output_zero) as f32);
        // Adding 1.5 * 2^23 leaves the nearest integer, ties to even, in the low bits.
        ((inside + 12_582_912.0).to_bits() + self.output_zero as u32) ^ u32::from(self.flip)
    }

    #[inline(always)]
    fn of_maxima<S: Simd>(self, maxima: S::u32s) -> S::u32s {
        self.codes::<S>((maxima.cast_signed() - self.input_zero).to_float::<S::f32s>() * self.ratio)
    }
}

#[inline(always)]
fn spread_codes<S: Simd, const SIGNED: bool>(raw: S::u8s) -> S::u8s {
    if SIGNED { raw.cast_signed().widen().0.widen().0.to_bytes() } else { raw.widen().0.widen().0.to_bytes() }
}

#[inline(always)]
fn gather_codes<S: Simd>(codes: S::u32s) -> S::u8s {
    let halves = codes.narrow(codes);
    halves.narrow(halves)
}

#[derive(Clone, Copy)]
pub struct CodeMean<const SIGNED: bool>(pub Requantize);

impl<const SIGNED: bool> Fold for CodeMean<SIGNED> {
    const SIZE: usize = 1;

    #[inline(always)]
    fn term<S: Simd>(_: S, raw: S::u8s) -> S::u8s {
        spread_codes::<S, SIGNED>(raw)
    }

    #[inline(always)]
    fn step<S: Simd>(state: State<S>, term: S::u8s, _: S::u32s) -> State<S> {
        State { value: (S::i32s::from_bytes(state.value) + S::i32s::from_bytes(term)).to_bytes(), ..state }
    }

    #[inline(always)]
    fn finish<S: Simd>(self, simd: S, value: S::u8s, counts: Counts<S>) -> S::u8s {
        let zero = self.0.input_zero - i32::from(self.0.flip);
        let sum = S::i32s::from_bytes(value) - counts.taps.cast_signed() * zero;
        let scale = S::f32s::splat(simd, self.0.ratio) / counts.divisor;
        gather_codes::<S>(self.0.codes::<S>(sum.to_float::<S::f32s>() * scale))
    }
}

/// The largest code, in lanes of one byte or, for permuting along a row, of four.
#[derive(Clone, Copy)]
pub struct CodeMax<const SIGNED: bool, const LANE: usize>(pub Requantize);

impl<const SIGNED: bool, const LANE: usize> Fold for CodeMax<SIGNED, LANE> {
    const SIZE: usize = 1;
    const LANE: usize = LANE;

    #[inline(always)]
    fn term<S: Simd>(_: S, raw: S::u8s) -> S::u8s {
        let unsigned = if SIGNED { raw ^ 128 } else { raw };
        if LANE == 1 { unsigned } else { spread_codes::<S, false>(unsigned) }
    }

    #[inline(always)]
    fn step<S: Simd>(state: State<S>, term: S::u8s, _: S::u32s) -> State<S> {
        State { value: state.value.max(term), ..state }
    }

    #[inline(always)]
    fn finish<S: Simd>(self, _: S, value: S::u8s, _: Counts<S>) -> S::u8s {
        let quant = self.0;
        if LANE == 4 {
            return gather_codes::<S>(quant.of_maxima::<S>(value.bitcast()));
        }
        if quant.ratio == 1.0 && quant.input_zero == quant.output_zero {
            return value ^ quant.flip;
        }
        let (low, high) = value.widen();
        let ((a, b), (c, d)) = (low.widen(), high.widen());
        let low = quant.of_maxima::<S>(a).narrow(quant.of_maxima::<S>(b));
        low.narrow(quant.of_maxima::<S>(c).narrow(quant.of_maxima::<S>(d)))
    }
}
