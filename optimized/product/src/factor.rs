//! How each dtype is multiplied, a vector at a time. Vectors are passed as bytes.

use std::marker::PhantomData;

use base::simd::float::Float;
use fearless_simd::prelude::*;

pub trait Factor: 'static {
    /// The bytes of an element.
    const SIZE: usize;
    /// The bytes of a lane.
    const WIDE: usize = Self::SIZE;
    /// Whether a product is the same in any order.
    const IS_EXACT: bool = false;
    const IS_REAL: bool = true;

    fn one<S: Simd>(simd: S) -> S::u8s;
    fn times<S: Simd>(a: S::u8s, b: S::u8s) -> S::u8s;

    /// The even lanes and the odd lanes of `a` followed by `b`. Only real rows are multiplied along their
    /// length: that fills them up with ones, and `(inf, 0) * (1, 0)` has a NaN.
    fn deinterleave<S: Simd>(_a: S::u8s, _b: S::u8s) -> (S::u8s, S::u8s) {
        unreachable!("complex products are planned as columns")
    }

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

        #[inline(always)]
        fn deinterleave<S: Simd>(a: S::u8s, b: S::u8s) -> (S::u8s, S::u8s) {
            let (even, odd) = S::$vector::from_bytes(a).deinterleave(S::$vector::from_bytes(b));
            (even.to_bytes(), odd.to_bytes())
        }
    };
}

// Wrapping products have the same bits signed or not, and a product of zeros and ones is their AND.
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
                let (x, y) = (S::$vector::from_bytes(x), S::$vector::from_bytes(y));
                let ((a, b), (c, d)) = (x.deinterleave(x), y.deinterleave(y));
                (a * c - b * d).zip_low(a * d + b * c).to_bytes()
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
