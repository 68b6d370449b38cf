//! The folds for maxima of floats: the first of equals wins, -0 equals +0, and the last NaN wins.

use base::simd::float::Float;
use base::simd::{inlined, unrolled};
use fearless_simd::prelude::*;

use crate::fold::{Fold, Notes, State};

/// In `f32` lanes.
#[derive(Clone, Copy, Default)]
pub struct Max<F, const INDEXED: bool>(F);

impl<F: Float, const INDEXED: bool> Fold for Max<F, INDEXED> {
    const SIZE: usize = F::SIZE;
    const INDEXED: bool = INDEXED;

    #[inline(always)]
    fn term<S: Simd>(self, simd: S, raw: S::u8s) -> S::u8s {
        F::embed(simd, raw).to_bytes()
    }

    #[inline(always)]
    fn step<S: Simd>(self, state: State<S>, later: State<S>) -> State<S> {
        let (x, best) = (S::f32s::from_bytes(later.value), S::f32s::from_bytes(state.value));
        // Put this way round, AVX-512 does both comparisons in two instructions.
        let stays = x.simd_eq(x) & !x.simd_gt(best);
        State { value: stays.select(best, x).to_bytes(), label: stays.select(state.label, later.label) }
    }

    /// Overlooks NaNs, which a sum then shows.
    #[inline(always)]
    fn hasten<S: Simd>(self, [best, sum, label]: &mut Notes<S>, later: State<S>, in_order: bool) {
        let (x, old) = (S::f32s::from_bytes(later.value), S::f32s::from_bytes(*best));
        let (own, other, beats) = (S::i32s::from_bytes(*label), later.label.cast_signed(), x.simd_gt(old));
        let wins = if in_order { beats } else { beats | x.simd_eq(old) & other.simd_lt(own) };
        // x86's maximum is exactly "x if it is greater, else the old one".
        let value = if in_order && cfg!(target_arch = "x86_64") { x.max(old) } else { wins.select(x, old) };
        (*best, *label) = (value.to_bytes(), wins.select(other, own).to_bytes());
        *sum = (S::f32s::from_bytes(*sum) + x).to_bytes();
    }

    #[inline(always)]
    fn settle<S: Simd, const V: usize>(self, notes: [Notes<S>; V]) -> Option<[S::u8s; V]> {
        let (mut values, mut sum) = ([notes[0][0]; V], S::f32s::from_bytes(notes[0][1]));
        unrolled!(V, |n| values[n] = notes[n][0]);
        unrolled!(V - 1, |n| sum += S::f32s::from_bytes(notes[n + 1][1]));
        sum.is_nan().all_false().then_some(values)
    }

    #[inline(always)]
    fn finish<S: Simd>(self, _: S, value: S::u8s, _: &[u8]) -> S::u8s {
        F::extract::<S>(value.bitcast())
    }
}

/// Of 16-bit floats, whose bits are compared as integers in lanes of their own width.
#[derive(Clone, Copy)]
pub struct HalfMax<const INDEXED: bool> {
    /// The bits of +inf.
    pub infinity: i16,
}

impl<const INDEXED: bool> Fold for HalfMax<INDEXED> {
    const SIZE: usize = 2;
    const LANE: usize = 2;
    const INDEXED: bool = INDEXED;

    #[inline(always)]
    fn step<S: Simd>(self, state: State<S>, later: State<S>) -> State<S> {
        let (x, best) = (S::i16s::from_bytes(later.value), S::i16s::from_bytes(state.value));
        // An integer that orders as the float does, with every NaN at the top.
        let rank = inlined!(|x: S::i16s| {
            let (magnitude, sign, top) = (x & i16::MAX, x >> 15, S::i16s::splat(x.token(), i16::MAX));
            magnitude.simd_gt(self.infinity).select(top, (magnitude ^ sign) - sign)
        });
        let wins = rank(x).simd_gt(rank(best).min(i16::MAX - 1));
        let label = wins.select(later.label.bitcast::<S::i16s>(), state.label.bitcast()).bitcast();
        State { value: wins.select(x, best).to_bytes(), label }
    }

    /// The greatest integer is the maximum, unless all are negative: then the least is. The greatest without
    /// a sign shows negative NaNs.
    #[inline(always)]
    fn hasten<S: Simd>(self, [greatest, least, unsigned]: &mut Notes<S>, later: State<S>, _: bool) {
        *greatest = S::i16s::from_bytes(later.value).max(S::i16s::from_bytes(*greatest)).to_bytes();
        *least = S::i16s::from_bytes(later.value).min(S::i16s::from_bytes(*least)).to_bytes();
        *unsigned = S::u16s::from_bytes(later.value).max(S::u16s::from_bytes(*unsigned)).to_bytes();
    }

    #[inline(always)]
    fn settle<S: Simd, const V: usize>(self, notes: [Notes<S>; V]) -> Option<[S::u8s; V]> {
        let (mut values, mut positive) = ([notes[0][0]; V], S::i16s::from_bytes(notes[0][0]));
        let mut negative = S::u16s::from_bytes(notes[0][2]);
        // It gets to 0 if a maximum is +0 in a window that has a -0 too.
        let mut zeros = S::u16s::splat(positive.token(), u16::MAX);
        unrolled!(V, |n| {
            let (greatest, least) = (S::i16s::from_bytes(notes[n][0]), S::i16s::from_bytes(notes[n][1]));
            values[n] =
                greatest.max(0).bitcast::<S::u16s>().to_bytes() | (least & (greatest >> 15)).to_bytes();
            positive = positive.max(greatest);
            negative = negative.max(S::u16s::from_bytes(notes[n][2]));
            zeros = zeros.min((greatest | (least ^ i16::MIN)).cast_unsigned());
        });
        let has_nan = positive.max(negative.cast_signed() ^ i16::MIN).simd_gt(self.infinity);
        (has_nan | zeros.simd_eq(0)).all_false().then_some(values)
    }
}
