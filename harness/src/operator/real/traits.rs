//! Lets a [`Real`] stand wherever an `f64` would: beside constants, in iterators and in ndarray.

use std::borrow::Borrow;
use std::iter;
use std::ops::{Add, AddAssign, Div, DivAssign, Mul, MulAssign, Sub, SubAssign};

use num_traits::{FromPrimitive, One, Zero};
use opdiff_contract::ndarray::ScalarOperand;

use super::sum::Sum;
use super::{Due, Real};

macro_rules! mixed {
    ($($op:ident $method:ident $assign_op:ident $assign:ident,)*) => {$(
        mixed!(@forward $op $method: Real, f64; f64, Real; Real, &Real; &Real, Real; &Real, &Real; &Real, f64; f64, &Real);

        impl<T: Into<Real>> $assign_op<T> for Real {
            #[inline]
            fn $assign(&mut self, other: T) {
                *self = $op::$method(*self, other.into());
            }
        }
    )*};
    (@forward $op:ident $method:ident: $($left:ty, $right:ty);*) => {$(
        impl $op<$right> for $left {
            type Output = Real;

            #[inline]
            fn $method(self, other: $right) -> Real {
                $op::$method(Real::from(self), Real::from(other))
            }
        }
    )*};
}

mixed! {
    Add add AddAssign add_assign,
    Sub sub SubAssign sub_assign,
    Mul mul MulAssign mul_assign,
    Div div DivAssign div_assign,
}

impl From<&Self> for Real {
    fn from(value: &Self) -> Self {
        *value
    }
}

impl Zero for Real {
    /// The sum of no terms.
    fn zero() -> Self {
        Self { due: Due::Sum(Sum::EMPTY), ..0.0.into() }
    }

    fn is_zero(&self) -> bool {
        self.centre == 0.0 && self.radius() == 0.0
    }
}

impl Default for Real {
    /// Zero.
    fn default() -> Self {
        Self::zero()
    }
}

impl One for Real {
    fn one() -> Self {
        1.0.into()
    }
}

impl FromPrimitive for Real {
    fn from_i64(number: i64) -> Option<Self> {
        Self::from_f64(number as f64)
    }

    fn from_u64(number: u64) -> Option<Self> {
        Self::from_f64(number as f64)
    }

    fn from_f64(number: f64) -> Option<Self> {
        Some(number.into())
    }
}

impl ScalarOperand for Real {}

impl<T: Borrow<Self>> iter::Sum<T> for Real {
    fn sum<I: Iterator<Item = T>>(terms: I) -> Self {
        terms.fold(Self::zero(), |sum, term| sum + *term.borrow())
    }
}

impl<T: Borrow<Self>> iter::Product<T> for Real {
    fn product<I: Iterator<Item = T>>(factors: I) -> Self {
        factors.fold(Self::one(), |product, factor| product * *factor.borrow())
    }
}
