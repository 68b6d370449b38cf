//! What is done with each tap, lane by lane. Vectors are passed as bytes.

use base::simd::float::Float;
use base::simd::lanes::{bytes, get};
use base::simd::{inlined, unrolled};
use fearless_simd::prelude::*;

/// The result so far. For a maximum, its label says how far the winner's index lies past the window's first.
#[derive(Clone, Copy)]
pub struct State<S: Simd> {
    pub value: S::u8s,
    pub label: S::u32s,
}

/// What [`Fold::hasten`] keeps for a vector.
pub type Notes<S> = [<S as Simd>::u8s; 3];

pub trait Fold: Copy + Send + Sync + 'static {
    /// The bytes of an element.
    const SIZE: usize;
    /// The bytes of a lane, for values and labels alike.
    const LANE: usize = 4;
    const INDEXED: bool = false;
    /// Whether its outputs need a number for each lane: a scale or a column.
    const HAS_TABLE: bool = Self::INDEXED;
    /// Whether it can be staged as states that are not just elements.
    const HAS_STATES: bool = Self::INDEXED;

    /// From elements packed at the front of a vector to lanes.
    #[inline(always)]
    fn term<S: Simd>(self, _: S, raw: S::u8s) -> S::u8s {
        raw
    }

    /// Takes in the result for taps that come later in scan order.
    fn step<S: Simd>(self, state: State<S>, later: State<S>) -> State<S>;

    /// The same for maxima that may come in any order, which their labels tell.
    #[inline(always)]
    fn merge<S: Simd>(self, own: State<S>, other: State<S>) -> State<S> {
        let halves = inlined!(|vector: S::u32s| vector.bitcast::<S::u16s>());
        let pick = inlined!(|a: S::u32s, b: S::u32s| match Self::LANE {
            2 => halves(own.label).simd_lt(halves(other.label)).select(halves(a), halves(b)).bitcast(),
            _ => own.label.simd_lt(other.label).select(a, b),
        });
        let (a, b) = (self.step(own, other), self.step(other, own));
        State { value: pick(a.value.bitcast(), b.value.bitcast()).to_bytes(), label: pick(a.label, b.label) }
    }

    /// Each starts as the value so far. In 32-bit lanes, the last is the label instead.
    #[inline(always)]
    fn notes<S: Simd>(self, State { value, label }: State<S>) -> Notes<S> {
        [value, value, if Self::LANE == 4 { label.to_bytes() } else { value }]
    }

    /// A quicker [`Fold::step`], or [`Fold::merge`] if it is not `in_order`. It may be wrong for rare values.
    #[inline(always)]
    fn hasten<S: Simd>(self, notes: &mut Notes<S>, later: State<S>, _in_order: bool) {
        notes[0] = self.step::<S>(State { value: notes[0], ..later }, later).value;
    }

    /// The values after [`Fold::hasten`], unless one may be wrong.
    #[inline(always)]
    fn settle<S: Simd, const V: usize>(self, notes: [Notes<S>; V]) -> Option<[S::u8s; V]> {
        let mut values = [notes[0][0]; V];
        unrolled!(V, |n| values[n] = notes[n][0]);
        Some(values)
    }

    /// Adds whatever [`Fold::term`] has left out of so many `terms`.
    #[inline(always)]
    fn complete<S: Simd>(self, value: S::u8s, _terms: usize) -> S::u8s {
        value
    }

    /// From lanes to elements packed at the front of a vector. A mean finds an `f32` for each lane in the scales.
    #[inline(always)]
    fn finish<S: Simd>(self, _: S, value: S::u8s, _scales: &[u8]) -> S::u8s {
        value
    }
}

/// The elements in a vector of `F`.
#[inline(always)]
pub const fn lanes_of<S: Simd, F: Fold>() -> usize {
    bytes::<S>() / F::LANE
}

/// The mean, or the root of the mean square. The sum starts at +0 and so is never -0.
#[derive(Clone, Copy, Default)]
pub struct Mean<F, const SQUARES: bool>(F);

impl<F: Float, const SQUARES: bool> Fold for Mean<F, SQUARES> {
    const SIZE: usize = F::SIZE;
    const HAS_TABLE: bool = true;

    #[inline(always)]
    fn term<S: Simd>(self, simd: S, raw: S::u8s) -> S::u8s {
        let x = F::widen(simd, raw);
        if SQUARES { x * x } else { x }.to_bytes()
    }

    #[inline(always)]
    fn step<S: Simd>(self, state: State<S>, later: State<S>) -> State<S> {
        let sum = S::f32s::from_bytes(state.value) + S::f32s::from_bytes(later.value);
        State { value: sum.to_bytes(), ..state }
    }

    #[inline(always)]
    fn complete<S: Simd>(self, value: S::u8s, _: usize) -> S::u8s {
        if SQUARES { value } else { (S::f32s::from_bytes(value) + 0.0).to_bytes() }
    }

    #[inline(always)]
    fn finish<S: Simd>(self, simd: S, value: S::u8s, scales: &[u8]) -> S::u8s {
        let mean = S::f32s::from_bytes(value) * S::f32s::from_bytes(get(simd, scales, 0));
        F::round(simd, if SQUARES { mean.sqrt() } else { mean })
    }
}
