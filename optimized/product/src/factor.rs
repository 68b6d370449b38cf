//! How each dtype is multiplied, a vector at a time. Vectors are passed as bytes.

use std::marker::PhantomData;

use base::memory::Source;
use base::simd::float::Float;
use base::simd::inlined;
use base::simd::lanes::{bytes, load};
use fearless_simd::prelude::*;

pub trait Factor: 'static {
    /// The bytes of an element.
    const SIZE: usize;
    /// The bytes of a lane.
    const WIDE: usize = Self::SIZE;
    /// Whether a product is the same in any order.
    const IS_EXACT: bool = false;
    /// Only real rows are multiplied along their length: that fills them up with ones, and `(inf, 0) * (1, 0)`
    /// has a NaN.
    const IS_REAL: bool = true;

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
    ($vector:ident, $one:literal) => {
        #[inline(always)]
        fn one<S: Simd>(simd: S) -> S::u8s {
            S::$vector::splat(simd, $one).to_bytes()
        }

        #[inline(always)]
        fn times<S: Simd>(a: S::u8s, b: S::u8s) -> S::u8s {
            (S::$vector::from_bytes(a) * S::$vector::from_bytes(b)).to_bytes()
        }
    };
}

// Wrapping products have the same bits signed or not.
macro_rules! wrapping {
    ($($type:ty => $vector:ident),*) => {$(
        impl Factor for $type {
            const SIZE: usize = size_of::<$type>();
            const IS_EXACT: bool = true;
            real!($vector, 1);
        }
    )*};
}
wrapping!(u8 => u8s, u16 => u16s, u32 => u32s, u64 => u64s);

impl Factor for bool {
    const SIZE: usize = 1;
    const IS_EXACT: bool = true;

    #[inline(always)]
    fn one<S: Simd>(simd: S) -> S::u8s {
        S::u8s::splat(simd, 1)
    }

    #[inline(always)]
    fn times<S: Simd>(a: S::u8s, b: S::u8s) -> S::u8s {
        a & b
    }
}

impl Factor for f64 {
    const SIZE: usize = 8;
    real!(f64s, 1.0);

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
    real!(f32s, 1.0);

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
            const IS_REAL: bool = false;

            #[inline(always)]
            fn one<S: Simd>(simd: S) -> S::u8s {
                S::$vector::splat(simd, 1.0).zip_low(0.0).to_bytes()
            }

            #[inline(always)]
            fn times<S: Simd>(x: S::u8s, y: S::u8s) -> S::u8s {
                // In each number, the parts that `keep` and `flip` make of a part's offset.
                let picked = inlined!(|numbers: S::u8s, keep: usize, flip: usize| {
                    let picks = S::u8s::from_fn(x.token(), inlined!(|byte| (byte % 16 & keep ^ flip) as u8));
                    S::$vector::from_bytes(numbers.swizzle_dyn_within_blocks(picks))
                });
                let (part, signs) =
                    (<$part>::SIZE, S::$vector::splat(x.token(), -0.0).zip_low(0.0).to_bytes());
                let crossed = (picked(x, !part, part) * picked(y, !0, part)).to_bytes() ^ signs;
                (picked(x, !part, 0) * S::$vector::from_bytes(y) + S::$vector::from_bytes(crossed)).to_bytes()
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

/// The bytes of input that fill a vector's lanes.
pub const fn input_bytes<S: Simd, F: Factor>() -> usize {
    bytes::<S>() / F::WIDE * F::SIZE
}

#[inline(always)]
pub fn factors_at<S: Simd, F: Factor>(simd: S, source: Source, at: isize) -> S::u8s {
    F::widen(simd, load(simd, source, at, input_bytes::<S, F>()))
}
