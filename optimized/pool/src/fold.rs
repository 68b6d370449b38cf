//! What is done with each tap, lane by lane. Vectors are passed as bytes.

use base::simd::float::Float;
use base::simd::lanes::{bytes, get, put};
use fearless_simd::prelude::*;

/// The result so far, and where a maximum came from: in 16-bit lanes, the low bits of that.
#[derive(Clone, Copy)]
pub struct State<S: Simd> {
    pub value: S::u8s,
    pub index: S::u32s,
}

impl<S: Simd> State<S> {
    #[inline(always)]
    pub fn zero(simd: S) -> Self {
        Self { value: S::u8s::splat(simd, 0), index: S::u32s::splat(simd, 0) }
    }

    /// The state of `F` at the front of `slot`.
    #[inline(always)]
    pub fn get<F: Fold>(simd: S, slot: &[u8]) -> Self {
        let index =
            if F::INDEXED { get(simd, slot, bytes::<S>()).bitcast() } else { S::u32s::splat(simd, 0) };
        Self { value: get(simd, slot, 0), index }
    }

    #[inline(always)]
    pub fn put<F: Fold>(self, slot: &mut [u8]) {
        put::<S>(self.value, slot, 0);
        if F::INDEXED {
            put::<S>(self.index.to_bytes(), slot, bytes::<S>());
        }
    }
}

/// The bytes that [`State::put`] takes.
pub const fn state_bytes<S: Simd, F: Fold>() -> usize {
    bytes::<S>() * if F::INDEXED { 2 } else { 1 }
}

/// The size of each lane's window.
#[derive(Clone, Copy)]
pub struct Counts<S: Simd> {
    pub taps: S::u32s,
    pub divisor: S::f32s,
}

impl<S: Simd> Counts<S> {
    /// For lanes that share a window, from the taps and the divisor of its `rows` and of each `row`.
    #[inline(always)]
    pub fn shared(simd: S, rows: [u32; 2], row: [u32; 2]) -> Self {
        let divisor = S::f32s::splat(simd, (rows[1] * row[1]) as i32 as f32);
        Self { taps: S::u32s::splat(simd, rows[0] * row[0]), divisor }
    }

    #[inline(always)]
    pub fn unused(simd: S) -> Self {
        Self { taps: S::u32s::splat(simd, 0), divisor: S::f32s::splat(simd, 0.0) }
    }
}

pub trait Fold: Copy + Send + Sync + 'static {
    /// The bytes of an element.
    const SIZE: usize;
    /// The bytes of a lane.
    const LANE: usize = 4;
    const INDEXED: bool = false;
    /// Whether it is used too seldom to repay loops of its own for the commonest windows.
    const IS_RARE: bool = false;

    /// The term that changes nothing.
    #[inline(always)]
    fn identity<S: Simd>(self, simd: S) -> S::u8s {
        S::u8s::splat(simd, 0)
    }
    /// From elements packed at the front of a vector to lanes.
    fn term<S: Simd>(self, simd: S, raw: S::u8s) -> S::u8s;
    /// Takes in the result for taps that come later in scan order.
    fn step<S: Simd>(self, state: State<S>, later: State<S>) -> State<S>;
    /// From lanes to elements packed at the front of a vector.
    fn finish<S: Simd>(self, simd: S, value: S::u8s, counts: Counts<S>) -> S::u8s;
}

/// The elements in a vector of `F`.
pub const fn lanes_of<S: Simd, F: Fold>() -> usize {
    bytes::<S>() / F::LANE
}

/// `index` in each lane of `F`.
#[inline(always)]
pub fn label<S: Simd, F: Fold>(simd: S, index: u32) -> S::u32s {
    if F::LANE == 2 { S::u16s::splat(simd, index as u16).bitcast() } else { S::u32s::splat(simd, index) }
}

/// Where a later tap replaces the best so far.
#[inline(always)]
fn wins<S: Simd>(later: S::f32s, best: S::f32s) -> S::mask32s {
    later.simd_gt(best) | later.is_nan()
}

/// The better of two maxima that were not found in scan order, so that their indices must settle ties
/// and NaNs.
#[inline(always)]
pub fn merged<S: Simd>(own: State<S>, other: State<S>) -> State<S> {
    let (best, x) = (S::f32s::from_bytes(own.value), S::f32s::from_bytes(other.value));
    let is_later = other.index.simd_gt(own.index);
    let replaces = (is_later & wins::<S>(x, best)) | !(is_later | wins::<S>(best, x));
    State { value: replaces.select(x, best).to_bytes(), index: replaces.select(other.index, own.index) }
}

#[derive(Clone, Copy, Default)]
pub struct Max<F, const INDEXED: bool>(F);

impl<F: Float, const INDEXED: bool> Fold for Max<F, INDEXED> {
    const SIZE: usize = F::SIZE;
    const INDEXED: bool = INDEXED;

    #[inline(always)]
    fn identity<S: Simd>(self, simd: S) -> S::u8s {
        S::u32s::splat(simd, F::EMBEDDED_MINUS_INFINITY).to_bytes()
    }

    #[inline(always)]
    fn term<S: Simd>(self, simd: S, raw: S::u8s) -> S::u8s {
        F::embed(simd, raw).to_bytes()
    }

    #[inline(always)]
    fn step<S: Simd>(self, state: State<S>, later: State<S>) -> State<S> {
        let (x, best) = (S::f32s::from_bytes(later.value), S::f32s::from_bytes(state.value));
        if INDEXED {
            // Put this way round, AVX-512 does both comparisons in two instructions.
            let stays = x.simd_eq(x) & !x.simd_gt(best);
            State { value: stays.select(best, x).to_bytes(), index: stays.select(state.index, later.index) }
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

/// The maximum of 16-bit floats, in lanes of their own width.
///
/// Each is mapped, one to one, to an integer that orders as it does: -inf is the least, and all NaNs lie
/// above +inf. Only the two zeros need more, since they differ by one.
#[derive(Clone, Copy)]
pub struct HalfMax<const INDEXED: bool> {
    /// The bits of +inf.
    pub infinity: i16,
}

impl<const INDEXED: bool> HalfMax<INDEXED> {
    /// What +0 is mapped to. Moving down by the number of negative NaNs wraps those round to the top.
    #[inline(always)]
    fn zero(self) -> i16 {
        self.infinity - i16::MAX
    }
}

/// Reverses the order of the negative numbers.
#[inline(always)]
fn mirrored<S: Simd>(x: S::i16s) -> S::i16s {
    x ^ ((x >> 15) & i16::MAX)
}

impl<const INDEXED: bool> Fold for HalfMax<INDEXED> {
    const SIZE: usize = 2;
    const LANE: usize = 2;
    const INDEXED: bool = INDEXED;

    #[inline(always)]
    fn identity<S: Simd>(self, simd: S) -> S::u8s {
        S::i16s::splat(simd, i16::MIN).to_bytes()
    }

    #[inline(always)]
    fn term<S: Simd>(self, _: S, raw: S::u8s) -> S::u8s {
        (mirrored::<S>(raw.bitcast()) + self.zero()).to_bytes()
    }

    #[inline(always)]
    fn step<S: Simd>(self, state: State<S>, later: State<S>) -> State<S> {
        let (x, best) = (S::i16s::from_bytes(later.value), S::i16s::from_bytes(state.value));
        let minus_zero = S::i16s::splat(x.token(), self.zero() - 1);
        let stays = x.simd_le(self.zero() + self.infinity)
            & x.simd_eq(self.zero()).select(minus_zero, x).simd_le(best);
        let index = stays.select(state.index.bitcast::<S::i16s>(), later.index.bitcast()).bitcast();
        State { value: stays.select(best, x).to_bytes(), index }
    }

    #[inline(always)]
    fn finish<S: Simd>(self, _: S, value: S::u8s, _: Counts<S>) -> S::u8s {
        mirrored::<S>(S::i16s::from_bytes(value) - self.zero()).to_bytes()
    }
}

/// The mean, or the root of the mean square. The sum starts at +0 and so is never -0.
#[derive(Clone, Copy, Default)]
pub struct Mean<F, const SQUARES: bool>(F);

impl<F: Float, const SQUARES: bool> Fold for Mean<F, SQUARES> {
    const SIZE: usize = F::SIZE;
    const IS_RARE: bool = SQUARES && F::SIZE == 2;

    #[inline(always)]
    fn term<S: Simd>(self, simd: S, raw: S::u8s) -> S::u8s {
        let x = F::widen(simd, raw);
        if SQUARES { x * x } else { x }.to_bytes()
    }

    #[inline(always)]
    fn step<S: Simd>(self, state: State<S>, later: State<S>) -> State<S> {
        State {
            value: (S::f32s::from_bytes(state.value) + S::f32s::from_bytes(later.value)).to_bytes(),
            ..state
        }
    }

    #[inline(always)]
    fn finish<S: Simd>(self, simd: S, value: S::u8s, counts: Counts<S>) -> S::u8s {
        let mean = S::f32s::from_bytes(value) * (S::f32s::splat(simd, 1.0) / counts.divisor);
        F::round(simd, if SQUARES { mean.sqrt() } else { mean })
    }
}
