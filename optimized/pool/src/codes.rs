//! The folds of quantized pooling.

use fearless_simd::prelude::*;
use opdiff_contract::DType;
use opdiff_contract::ops::Quant;

use crate::fold::{Counts, Fold, State};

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

    /// Codes at the front of `raw`, as `u8` codes in lanes of `LANE` bytes.
    #[inline(always)]
    fn spread<S: Simd, const LANE: usize>(self, raw: S::u8s) -> S::u8s {
        let codes = raw ^ self.flip;
        match LANE {
            1 => codes,
            2 => codes.widen().0.to_bytes(),
            _ => codes.widen().0.widen().0.to_bytes(),
        }
    }
}

/// The codes in the lanes of `low` and then `high`, packed at the front.
#[inline(always)]
fn gather<S: Simd>(low: S::u32s, high: S::u32s) -> S::u8s {
    let halves = low.narrow(high);
    halves.narrow(halves)
}

/// The most taps whose codes add up within 16 bits.
pub const SHORT_SUM: usize = 257;

/// The mean of codes, summed in lanes of four bytes or, up to [`SHORT_SUM`] channel by channel, of two.
#[derive(Clone, Copy)]
pub struct CodeMean<const LANE: usize>(pub Requantize);

impl<const LANE: usize> CodeMean<LANE> {
    #[inline(always)]
    fn of_sums<S: Simd>(self, simd: S, sums: S::u32s, counts: Counts<S>) -> S::u32s {
        let total = sums.cast_signed() - counts.taps.cast_signed() * self.0.input_zero;
        self.0.codes::<S>(total.to_float::<S::f32s>() * (S::f32s::splat(simd, self.0.ratio) / counts.divisor))
    }
}

impl<const LANE: usize> Fold for CodeMean<LANE> {
    const SIZE: usize = 1;
    const LANE: usize = LANE;

    #[inline(always)]
    fn term<S: Simd>(self, _: S, raw: S::u8s) -> S::u8s {
        self.0.spread::<S, LANE>(raw)
    }

    /// No 16-bit sum carries, so one addition serves both widths.
    #[inline(always)]
    fn step<S: Simd>(self, state: State<S>, later: State<S>) -> State<S> {
        State {
            value: (S::u32s::from_bytes(state.value) + S::u32s::from_bytes(later.value)).to_bytes(),
            ..state
        }
    }

    #[inline(always)]
    fn finish<S: Simd>(self, simd: S, value: S::u8s, counts: Counts<S>) -> S::u8s {
        let (low, high) =
            if LANE == 2 { S::u16s::from_bytes(value).widen() } else { (value.bitcast(), value.bitcast()) };
        gather::<S>(self.of_sums(simd, low, counts), self.of_sums(simd, high, counts))
    }
}

/// The largest code, in lanes of one byte or, for permuting along a row, of four.
#[derive(Clone, Copy)]
pub struct CodeMax<const LANE: usize>(pub Requantize);

impl<const LANE: usize> Fold for CodeMax<LANE> {
    const SIZE: usize = 1;
    const LANE: usize = LANE;

    #[inline(always)]
    fn term<S: Simd>(self, _: S, raw: S::u8s) -> S::u8s {
        self.0.spread::<S, LANE>(raw)
    }

    #[inline(always)]
    fn step<S: Simd>(self, state: State<S>, later: State<S>) -> State<S> {
        State { value: state.value.max(later.value), ..state }
    }

    #[inline(always)]
    fn finish<S: Simd>(self, _: S, value: S::u8s, _: Counts<S>) -> S::u8s {
        let quant = self.0;
        if LANE == 4 {
            let codes = quant.of_maxima::<S>(value.bitcast());
            return gather::<S>(codes, codes);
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
