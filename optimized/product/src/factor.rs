//! How each dtype is multiplied, a vector at a time. Vectors are passed as bytes.

use std::marker::PhantomData;

use base::memory::Source;
use base::simd::float::Float;
use base::simd::lanes::{bytes, front, get};
use base::simd::{inlined, tabled};
use fearless_simd::prelude::*;

pub trait Factor: 'static {
    /// The bytes of an element.
    const SIZE: usize;
    /// The bytes of a lane.
    const WIDE: usize = Self::SIZE;
    /// Whether a product is the same in any order.
    const IS_EXACT: bool = false;

    fn one<S: Simd>(simd: S) -> S::u8s;
    fn times<S: Simd>(a: S::u8s, b: S::u8s) -> S::u8s;

    /// From elements packed at the front of a vector to lanes.
    #[inline(always)]
    fn widen<S: Simd>(_: S, raw: S::u8s) -> S::u8s {
        raw
    }

    /// From lanes to elements packed at the front of a vector.
    #[inline(always)]
    fn round<S: Simd>(_: S, lanes: S::u8s) -> S::u8s {
        lanes
    }
}

macro_rules! real {
    ($vector:ident, $one:literal, $times:tt) => {
        #[inline(always)]
        fn one<S: Simd>(simd: S) -> S::u8s {
            S::$vector::splat(simd, $one).to_bytes()
        }

        #[inline(always)]
        fn times<S: Simd>(a: S::u8s, b: S::u8s) -> S::u8s {
            (S::$vector::from_bytes(a) $times S::$vector::from_bytes(b)).to_bytes()
        }
    };
}

// Wrapping products have the same bits signed or not.
macro_rules! wrapping {
    ($($type:ty => $vector:ident),*) => {$(
        impl Factor for $type {
            const SIZE: usize = size_of::<$type>();
            const IS_EXACT: bool = true;
            real!($vector, 1, *);
        }
    )*};
}
wrapping!(u8 => u8s, u16 => u16s, u32 => u32s, u64 => u64s);

impl Factor for bool {
    const SIZE: usize = 1;
    const IS_EXACT: bool = true;
    real!(u8s, 1, &);
}

impl Factor for f64 {
    const SIZE: usize = 8;
    real!(f64s, 1.0, *);

    #[inline(always)]
    fn round<S: Simd>(simd: S, lanes: S::u8s) -> S::u8s {
        let x = S::f64s::from_bytes(lanes);
        x.is_nan().select(S::u64s::splat(simd, 0x7ff8 << 48), x.to_bits()).to_bytes()
    }
}

/// A float that is multiplied as `f32`.
pub struct InF32<F>(PhantomData<F>);

impl<F: Float> Factor for InF32<F> {
    const SIZE: usize = F::SIZE;
    const WIDE: usize = 4;
    real!(f32s, 1.0, *);

    #[inline(always)]
    fn widen<S: Simd>(simd: S, raw: S::u8s) -> S::u8s {
        F::widen(simd, raw).to_bytes()
    }

    #[inline(always)]
    fn round<S: Simd>(simd: S, lanes: S::u8s) -> S::u8s {
        F::round(simd, lanes.bitcast())
    }
}

/// A complex number whose parts are `P`.
pub struct Complex<P>(PhantomData<P>);

macro_rules! complex {
    ($part:ty, $vector:ident) => {
        impl Factor for Complex<$part> {
            const SIZE: usize = 2 * <$part>::SIZE;

            #[inline(always)]
            fn one<S: Simd>(simd: S) -> S::u8s {
                S::$vector::splat(simd, 1.0).zip_low(0.0).to_bytes()
            }

            #[inline(always)]
            fn times<S: Simd>(x: S::u8s, y: S::u8s) -> S::u8s {
                const PART: usize = <$part>::SIZE;
                // In each number: the real part twice, the other twice, and the two swapped.
                let picks = tabled!(3, |row, at| (at % 16) & [!PART, !PART, !0][row] ^ [0, PART, PART][row]);
                let picked = inlined!(|numbers: S::u8s, row: usize| {
                    S::$vector::from_bytes(numbers.swizzle_dyn_within_blocks(get(x.token(), &picks[row], 0)))
                });
                let signs = S::$vector::splat(x.token(), -0.0).zip_low(0.0).to_bytes();
                let crossed = (picked(x, 1) * picked(y, 2)).to_bytes() ^ signs;
                (picked(x, 0) * S::$vector::from_bytes(y) + S::$vector::from_bytes(crossed)).to_bytes()
            }

            #[inline(always)]
            fn round<S: Simd>(simd: S, lanes: S::u8s) -> S::u8s {
                <$part as Factor>::round(simd, lanes)
            }
        }
    };
}
complex!(InF32<base::simd::float::F32>, f32s);
complex!(f64, f64s);

#[inline(always)]
pub const fn lanes_of<S: Simd, F: Factor>() -> usize {
    bytes::<S>() / F::WIDE
}

/// The bytes of input that fill a vector's lanes.
#[inline(always)]
pub const fn input_bytes<S: Simd, F: Factor>() -> usize {
    lanes_of::<S, F>() * F::SIZE
}

/// Vector number `n` of a run of elements.
#[inline(always)]
pub fn factors<S: Simd, F: Factor>(simd: S, run: &[u8], n: usize) -> S::u8s {
    let step = input_bytes::<S, F>();
    F::widen(simd, front(simd, Source::buffer(run).run((n * step) as isize, step)))
}
