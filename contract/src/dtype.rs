//! Element types, as run-time values and as Rust types.

use std::fmt;

use bytemuck::{Pod, Zeroable};
use half::{bf16, f16};
use num_complex::Complex;
use serde::{Deserialize, Serialize};

macro_rules! dtypes {
    ($($variant:ident $name:literal $size:literal $doc:literal,)*) => {
        /// The type of a tensor's elements.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = $doc] #[serde(rename = $name)] $variant,)*
        }

        impl DType {
            /// Every dtype.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name used in case files, such as `"bf16"`.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// Bytes per element.
            #[inline]
            pub const fn size(self) -> usize {
                match self { $(Self::$variant => $size,)* }
            }
        }
    };
}

dtypes! {
    F64 "f64" 8 "IEEE binary64.",
    F32 "f32" 4 "IEEE binary32.",
    F16 "f16" 2 "IEEE binary16.",
    BF16 "bf16" 2 "The upper half of a binary32.",
    I8 "i8" 1 "Signed, 8 bits.",
    I16 "i16" 2 "Signed, 16 bits.",
    I32 "i32" 4 "Signed, 32 bits.",
    I64 "i64" 8 "Signed, 64 bits.",
    U8 "u8" 1 "Unsigned, 8 bits.",
    U16 "u16" 2 "Unsigned, 16 bits.",
    U32 "u32" 4 "Unsigned, 32 bits.",
    U64 "u64" 8 "Unsigned, 64 bits.",
    Bool "bool" 1 "One byte, 0 or 1.",
    C64 "c64" 8 "Two `f32`: real, then imaginary.",
    C128 "c128" 16 "Two `f64`: real, then imaginary.",
    F8E5M2 "f8e5m2" 1 "An 8-bit float; only moved.",
    F8E4M3FN "f8e4m3fn" 1 "An 8-bit float without infinities; only moved.",
    F8E8M0 "f8e8m0" 1 "An 8-bit power of two; only moved.",
    HiF8 "hif8" 1 "Huawei's tapered 8-bit float; only moved.",
}

impl DType {
    /// Whether this is `f64`, `f32`, `f16` or `bf16`: the real floats that operators compute with.
    #[inline]
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F64 | Self::F32 | Self::F16 | Self::BF16)
    }

    /// Whether this is one of the four signed integers.
    #[inline]
    pub const fn is_signed(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// Whether this is one of the eight integers.
    #[inline]
    pub const fn is_integer(self) -> bool {
        self.is_signed() || matches!(self, Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }

    /// The dtype of each part of a complex number; any other dtype is its own part.
    #[inline]
    pub const fn part(self) -> Self {
        match self {
            Self::C64 => Self::F32,
            Self::C128 => Self::F64,
            other => other,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A `bool` element. It is a byte because an output holds poison until it is written, and any
/// value but 0 or 1 in a Rust `bool` is undefined behaviour.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
pub struct Bool(u8);

impl From<bool> for Bool {
    fn from(value: bool) -> Self {
        Self(value.into())
    }
}

impl From<Bool> for bool {
    fn from(value: Bool) -> Self {
        value.0 != 0
    }
}

/// A Rust type that stands for a dtype. The 8-bit floats have none: view them as bits.
pub trait Element: Pod + Send + Sync + sealed::Sealed {
    /// The dtype it stands for.
    const DTYPE: DType;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! elements {
    ($($type:ty => $dtype:ident),*) => {$(
        impl sealed::Sealed for $type {}
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}

elements!(f64 => F64, f32 => F32, f16 => F16, bf16 => BF16, i8 => I8, i16 => I16, i32 => I32, i64 => I64);
elements!(u8 => U8, u16 => U16, u32 => U32, u64 => U64, Bool => Bool, Complex<f32> => C64, Complex<f64> => C128);
