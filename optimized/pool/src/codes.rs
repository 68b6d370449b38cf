//! The folds of quantized pooling. `SIGNED` tells `i8` codes from `u8` ones.

use base::simd::inlined;
use base::simd::lanes::{bytes, get};
use fearless_simd::prelude::*;
use opdiff_contract::DType;
use opdiff_contract::ops::Quant;

use crate::fold::{Fold, State};

/// From the input's codes to the output's.
#[derive(Clone, Copy)]
pub struct Requantize {
    pub ratio: f32,
    pub input_zero: i32,
    output_zero: i32,
    /// The least code.
    pub least: i32,
}

impl Requantize {
    pub fn new([input, output]: [Quant; 2], dtype: DType) -> Self {
        let [input_zero, output_zero] = [input, output].map(|quant| quant.zero_point as i32);
        let least = if dtype == DType::I8 { -128 } else { 0 };
        Self { ratio: input.scale / output.scale, input_zero, output_zero, least }
    }

    /// Rounds numbers of output steps to codes, packed at the front.
    #[inline(always)]
    pub fn codes<S: Simd>(self, low: S::f32s, high: S::f32s) -> S::u8s {
        let (least, zero) = ((self.least - self.output_zero) as f32, self.output_zero as u8);
        // Adding 1.5 * 2^23 leaves the nearest integer, ties to even, in the low bits.
        let low = (low.max(least).min(least + 255.0) + 12_582_912.0).to_bits();
        let halves = low.narrow((high.max(least).min(least + 255.0) + 12_582_912.0).to_bits());
        halves.narrow(halves) + zero
    }
}

/// The two halves of a vector of codes, in 16-bit lanes.
#[inline(always)]
fn widened<S: Simd, const SIGNED: bool>(codes: S::u8s) -> (S::i16s, S::i16s) {
    if SIGNED {
        return codes.cast_signed().widen();
    }
    let (low, high) = codes.widen();
    (low.cast_signed(), high.cast_signed())
}

/// The most codes whose distances from the zero point add up within 16 bits.
pub const SHORT_SUM: usize = 128;

/// The mean of codes, summed in lanes of four bytes or, up to [`SHORT_SUM`], of two.
#[derive(Clone, Copy)]
pub struct CodeMean<const SIGNED: bool, const LANE: usize>(pub Requantize);

impl<const SIGNED: bool, const LANE: usize> Fold for CodeMean<SIGNED, LANE> {
    const SIZE: usize = 1;
    const LANE: usize = LANE;
    const HAS_TABLE: bool = true;
    const HAS_STATES: bool = true;

    #[inline(always)]
    fn term<S: Simd>(self, _: S, raw: S::u8s) -> S::u8s {
        let codes = widened::<S, SIGNED>(raw).0;
        if LANE == 2 { codes.to_bytes() } else { codes.widen().0.to_bytes() }
    }

    #[inline(always)]
    fn step<S: Simd>(self, state: State<S>, later: State<S>) -> State<S> {
        let value = match LANE {
            2 => (S::u16s::from_bytes(state.value) + S::u16s::from_bytes(later.value)).to_bytes(),
            _ => (S::u32s::from_bytes(state.value) + S::u32s::from_bytes(later.value)).to_bytes(),
        };
        State { value, ..state }
    }

    #[inline(always)]
    fn complete<S: Simd>(self, value: S::u8s, terms: usize) -> S::u8s {
        let zeros = -self.0.input_zero * terms as i32;
        match LANE {
            2 => (S::u16s::from_bytes(value) + zeros as u16).to_bytes(),
            _ => (S::u32s::from_bytes(value) + zeros as u32).to_bytes(),
        }
    }

    #[inline(always)]
    fn finish<S: Simd>(self, simd: S, value: S::u8s, scales: &[u8]) -> S::u8s {
        let (low, high) =
            if LANE == 2 { S::i16s::from_bytes(value).widen() } else { (value.bitcast(), value.bitcast()) };
        let scales = [get(simd, scales, 0), get(simd, scales, if LANE == 2 { bytes::<S>() } else { 0 })];
        let (low, high) = (low.to_float::<S::f32s>(), high.to_float::<S::f32s>());
        self.0.codes::<S>(low * S::f32s::from_bytes(scales[0]), high * S::f32s::from_bytes(scales[1]))
    }
}

/// The largest code.
#[derive(Clone, Copy)]
pub struct CodeMax<const SIGNED: bool>(pub Requantize);

impl<const SIGNED: bool> Fold for CodeMax<SIGNED> {
    const SIZE: usize = 1;
    const LANE: usize = 1;

    #[inline(always)]
    fn step<S: Simd>(self, state: State<S>, later: State<S>) -> State<S> {
        let (a, b) = (state.value, later.value);
        let value = if SIGNED { a.cast_signed().max(b.cast_signed()).to_bytes() } else { a.max(b) };
        State { value, ..state }
    }

    #[inline(always)]
    fn finish<S: Simd>(self, simd: S, value: S::u8s, _: &[u8]) -> S::u8s {
        if self.0.ratio == 1.0 && self.0.input_zero == self.0.output_zero {
            return value;
        }
        let requantized = inlined!(|maxima: S::i16s| {
            let ((low, high), ratio) = ((maxima - self.0.input_zero as i16).widen(), self.0.ratio);
            self.0.codes::<S>(low.to_float::<S::f32s>() * ratio, high.to_float::<S::f32s>() * ratio)
        });
        // Each result repeats its codes in both halves.
        let (low, high) = widened::<S, SIGNED>(value);
        let in_front = S::mask8s::from_bitmask(simd, (1 << (bytes::<S>() / 2)) - 1);
        in_front.select(requantized(low), requantized(high))
    }
}
