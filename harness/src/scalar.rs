//! Single elements as raw bits, and what those bits mean in each dtype.

use opdiff_contract::DType;
use opdiff_contract::half::{bf16, f16};

/// An element's bits, in the low end. A complex number has its real part lowest.
pub type Bits = u128;

/// Evaluates `$body` with the size of an element as a constant, since a copy of constant length is one move.
macro_rules! by_size {
    ($size:expr, |$constant:ident| $body:expr) => {
        by_size!($size, $constant, $body, 1 2 4 8 16)
    };
    ($size:expr, $constant:ident, $body:expr, $($each:literal)*) => {
        match $size {
            $($each => {
                const $constant: usize = $each;
                $body
            })*
            other => unreachable!("no dtype has {other} bytes"),
        }
    };
}
pub(crate) use by_size;

#[inline(always)]
pub fn get(bytes: &[u8], dtype: DType, flat: usize) -> Bits {
    by_size!(dtype.size(), |SIZE| bits_of(&bytes.as_chunks::<SIZE>().0[flat]))
}

#[inline]
pub fn bits_of<const SIZE: usize>(bytes: &[u8; SIZE]) -> Bits {
    let mut wide = [0; 16];
    wide.as_chunks_mut().0[0] = *bytes;
    Bits::from_le_bytes(wide)
}

#[inline]
pub fn set(bytes: &mut [u8], dtype: DType, flat: usize, bits: Bits) {
    by_size!(dtype.size(), |SIZE| bytes.as_chunks_mut::<SIZE>().0[flat] = bytes_of(bits));
}

#[inline]
pub fn bytes_of<const SIZE: usize>(bits: Bits) -> [u8; SIZE] {
    *bits.to_le_bytes().first_chunk().expect("no element is wider")
}

#[inline]
pub fn width(dtype: DType) -> u32 {
    8 * dtype.size() as u32
}

#[inline]
pub fn all_ones(dtype: DType) -> Bits {
    Bits::MAX >> (128 - width(dtype))
}

#[inline]
pub fn top_bit(dtype: DType) -> Bits {
    1 << (width(dtype) - 1)
}

/// The two parts of a complex number, or the element itself.
pub fn parts(dtype: DType, bits: Bits) -> impl Iterator<Item = Bits> + Clone {
    let part = dtype.part();
    (0..1 + u32::from(part != dtype)).map(move |n| (bits >> (n * width(part))) & all_ones(part))
}

/// The reverse of [`parts`]: `part(0)` is the real part.
#[inline]
pub fn from_parts(dtype: DType, mut part: impl FnMut(u32) -> Bits) -> Bits {
    if dtype == dtype.part() { part(0) } else { part(0) | part(1) << width(dtype.part()) }
}

#[inline]
pub fn integer(dtype: DType, bits: Bits) -> i128 {
    let unused = 128 - width(dtype);
    if dtype.is_signed() { (bits << unused) as i128 >> unused } else { bits as i128 }
}

/// The least and the greatest value of an integer or `bool`.
#[inline]
pub fn integer_range(dtype: DType) -> [i128; 2] {
    match dtype {
        DType::Bool => [0, 1],
        _ if dtype.is_signed() => [-(top_bit(dtype) as i128), top_bit(dtype) as i128 - 1],
        _ => [0, all_ones(dtype) as i128],
    }
}

/// Whether this is a float that has a value here: one that operators compute with, or `f8e5m2` or `f8e4m3fn`.
#[inline]
pub fn has_fractions(dtype: DType) -> bool {
    dtype.is_float() || matches!(dtype, DType::F8E5M2 | DType::F8E4M3FN)
}

/// The fraction bits of an 8-bit float, the exponent of its least normal number, and the bits of its greatest magnitude.
/// `f8e4m3fn` has no infinity, and saturates instead, as in PyTorch.
fn byte_float(dtype: DType) -> (i32, i32, Bits) {
    if dtype == DType::F8E5M2 { (2, -14, 0x7c) } else { (3, -6, 0x7e) }
}

fn real_of_byte(dtype: DType, bits: Bits) -> f64 {
    let ((fraction_bits, least, greatest), magnitude) = (byte_float(dtype), bits % 0x80);
    let above_least = (magnitude as i32 >> fraction_bits).max(1) - 1;
    let value = match magnitude {
        _ if magnitude > greatest => f64::NAN,
        0x7c if dtype == DType::F8E5M2 => f64::INFINITY,
        _ => libm::scalbn(
            (magnitude as i32 - (above_least << fraction_bits)).into(),
            least + above_least - fraction_bits,
        ),
    };
    if bits == magnitude { value } else { -value }
}

fn nearest_byte(dtype: DType, value: f64) -> Bits {
    let ((fraction_bits, least, greatest), size) = (byte_float(dtype), value.abs().min(1e9));
    let exponent = libm::ilogb(size).max(least);
    let steps = libm::scalbn(size, fraction_bits - exponent).round_ties_even() as i32;
    let magnitude = ((((exponent - least) << fraction_bits) + steps) as Bits).min(greatest);
    if value.is_nan() { 0x7f } else { magnitude | Bits::from(value.is_sign_negative()) << 7 }
}

/// The value of a real element.
#[inline]
pub fn real(dtype: DType, bits: Bits) -> f64 {
    match dtype {
        DType::F64 => f64::from_bits(bits as u64),
        DType::F32 => f32::from_bits(bits as u32).into(),
        DType::F16 => f16::from_bits(bits as u16).into(),
        DType::BF16 => bf16::from_bits(bits as u16).into(),
        DType::F8E5M2 | DType::F8E4M3FN => real_of_byte(dtype, bits),
        // Converting 128 bits takes a call.
        DType::U64 => bits as u64 as f64,
        _ => integer(dtype, bits) as i64 as f64,
    }
}

/// The element nearest to `value`; a NaN is the canonical one. 16-bit floats are rounded by way of `f32`,
/// since half's direct conversion differs between processors.
#[inline]
pub fn nearest(dtype: DType, value: f64) -> Bits {
    match dtype.part() {
        part if value.is_nan() && part.is_float() => Float::of(part).quiet_nan(),
        DType::F64 => value.to_bits().into(),
        DType::F32 => (value as f32).to_bits().into(),
        DType::F16 => f16::from_f32(value as f32).to_bits().into(),
        DType::BF16 => bf16::from_f32(value as f32).to_bits().into(),
        DType::F8E5M2 | DType::F8E4M3FN => nearest_byte(dtype, value),
        _ => {
            let [least, most] = integer_range(dtype);
            let whole: i128 =
                if value < 0.0 { (value.round() as i64).into() } else { (value.round() as u64).into() };
            whole.clamp(least, most) as Bits & all_ones(dtype)
        }
    }
}

/// The layout of a real float's bits.
#[derive(Clone, Copy)]
pub struct Float {
    pub dtype: DType,
    pub fraction_bits: u32,
}

impl Float {
    #[inline]
    pub fn of(dtype: DType) -> Self {
        let fraction_bits = match dtype {
            DType::F64 => 52,
            DType::F32 => 23,
            DType::F16 => 10,
            _ => 7,
        };
        Self { dtype, fraction_bits }
    }

    #[inline]
    pub fn least_normal(self) -> Bits {
        1 << self.fraction_bits
    }

    #[inline]
    pub fn infinity(self) -> Bits {
        top_bit(self.dtype) - self.least_normal()
    }

    pub fn quiet_nan(self) -> Bits {
        self.infinity() + self.least_normal() / 2
    }

    #[inline]
    pub fn magnitude(self, bits: Bits) -> Bits {
        bits & (top_bit(self.dtype) - 1)
    }

    /// A NaN as an `f64` with the same sign and payload. A conversion would quiet a signalling one.
    pub fn widen_nan(self, bits: Bits) -> f64 {
        let sign = u64::from(bits != self.magnitude(bits)) << 63;
        let payload = ((bits % self.least_normal()) as u64) << (52 - self.fraction_bits);
        f64::from_bits(sign | f64::INFINITY.to_bits() | payload)
    }

    /// The reverse of [`Float::widen_nan`]. A payload that is lost altogether leaves the canonical NaN.
    pub fn narrow_nan(self, nan: f64) -> Bits {
        let sign = if nan.is_sign_negative() { top_bit(self.dtype) } else { 0 };
        let payload = Bits::from(nan.to_bits() << 12 >> (64 - self.fraction_bits));
        sign | if payload == 0 { self.quiet_nan() } else { self.infinity() | payload }
    }

    /// The most that rounding to nearest changes a normal number, relative to it.
    pub fn unit_roundoff(self) -> f64 {
        0.5f64.powi(self.fraction_bits as i32 + 1)
    }

    /// How many representable numbers lie between two, plus one.
    pub fn ulps(self, a: Bits, b: Bits) -> u128 {
        let rank =
            |bits| if bits == self.magnitude(bits) { bits as i128 } else { -(self.magnitude(bits) as i128) };
        rank(a).abs_diff(rank(b))
    }
}

/// The kinds of value that kernels treat specially.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Nan,
    Infinity,
    Subnormal,
    Zero,
    Ordinary,
}

impl Class {
    /// The class of a real element, or of one part of a complex one.
    #[inline]
    pub fn of(dtype: DType, bits: Bits) -> Self {
        if !dtype.is_float() {
            return if bits == 0 { Self::Zero } else { Self::Ordinary };
        }
        let float = Float::of(dtype);
        match float.magnitude(bits) {
            0 => Self::Zero,
            magnitude if magnitude < float.least_normal() => Self::Subnormal,
            magnitude if magnitude < float.infinity() => Self::Ordinary,
            magnitude if magnitude == float.infinity() => Self::Infinity,
            _ => Self::Nan,
        }
    }

    /// Whether the element, or either part of it, is of this class.
    #[inline]
    pub fn is_in(self, dtype: DType, bits: Bits) -> bool {
        parts(dtype, bits).any(|part| Self::of(dtype.part(), part) == self)
    }
}

/// The element with each part of `class` replaced.
pub fn replace(dtype: DType, bits: Bits, class: Class, mut with: impl FnMut(Bits) -> Bits) -> Bits {
    let mut own = parts(dtype, bits);
    from_parts(dtype, |_| {
        own.next().map_or(0, |part| if Class::of(dtype.part(), part) == class { with(part) } else { part })
    })
}

/// The element with subnormals read as zeros of their sign.
pub fn flushed(dtype: DType, bits: Bits) -> Bits {
    replace(dtype, bits, Class::Subnormal, |part| part & top_bit(dtype.part()))
}

pub fn hex(dtype: DType, bits: Bits) -> String {
    format!("0x{bits:0digits$x}", digits = 2 * dtype.size())
}

/// The value for people to read.
pub fn show(dtype: DType, bits: Bits) -> String {
    match dtype {
        DType::F64 => format!("{:?}", real(dtype, bits)),
        DType::C64 | DType::C128 => format!(
            "({})",
            parts(dtype, bits).map(|part| show(dtype.part(), part)).collect::<Vec<_>>().join(", ")
        ),
        DType::Bool if bits <= 1 => (bits == 1).to_string(),
        _ if has_fractions(dtype) => format!("{:?}", real(dtype, bits) as f32),
        _ if dtype.is_integer() => integer(dtype, bits).to_string(),
        _ => hex(dtype, bits),
    }
}
