//! What an element of an output may be.

use opdiff_contract::DType;

use super::wide::Wide;
use crate::scalar::{self, Bits};

/// What one element may be.
#[derive(Clone, Debug)]
pub enum Bound {
    /// Only the reference's bits.
    Exact,
    /// Any NaN, in both parts of a complex number.
    Nan,
    /// Whatever a number between these two rounds to.
    Between(f64, f64),
    /// As `Between`, but so wide that it can only fail a value, and never pass one.
    Vague(f64, f64),
    /// A complex number within this distance of this one.
    Disc(Box<[Wide; 2]>, f64),
    /// Some order could overflow, underflow or lose every digit, so nothing can be said.
    None,
}

impl Bound {
    /// Whether `bits`, of `dtype`, pass by the bound alone; `None` if it cannot tell. With `flushes`, zero stands for
    /// any subnormal.
    pub fn contains(&self, dtype: DType, bits: Bits, flushes: bool) -> Option<bool> {
        match *self {
            Self::Exact => Some(false),
            Self::Nan => {
                Some(scalar::parts(dtype, bits).all(|part| scalar::real(dtype.part(), part).is_nan()))
            }
            Self::Between(low, high) if (low..=high).contains(&scalar::real(dtype, bits)) => Some(true),
            Self::Between(low, high) | Self::Vague(low, high) => {
                let ends = [low, high].map(|end| scalar::nearest(dtype, end));
                let within = |[low, high]: [Bits; 2]| {
                    (scalar::real(dtype, low)..=scalar::real(dtype, high))
                        .contains(&scalar::real(dtype, bits))
                };
                let is_inside =
                    within(ends) || flushes && within(ends.map(|end| scalar::flushed(dtype, end)));
                Some(is_inside).filter(|_| !(is_inside && matches!(self, Self::Vague(..))))
            }
            Self::Disc(ref centre, radius) => {
                let away = scalar::parts(dtype, bits)
                    .zip(**centre)
                    .map(|(part, exact)| (exact + -Wide::from(scalar::real(dtype.part(), part))).rounded());
                Some(away.fold(0.0, f64::hypot) <= radius)
            }
            Self::None => None,
        }
    }
}

/// The bounds of the elements of a real output. There may be many millions, so each takes no more room than it needs.
#[derive(Clone, Default)]
pub struct Bounds {
    kinds: Vec<Kind>,
    /// Ends are numbers of the output's dtype. They are here if an `f32` holds all of those, and otherwise in `wide`.
    narrow: Vec<[f32; 2]>,
    wide: Vec<[f64; 2]>,
    is_narrow: bool,
}

#[derive(Clone, Copy)]
enum Kind {
    Exact,
    Nan,
    Between,
    Vague,
    None,
}

impl Bounds {
    pub fn with_capacity(dtype: DType, len: usize) -> Self {
        let is_narrow = dtype.size() <= 2 || dtype == DType::F32;
        let (narrow, wide) = if is_narrow { (len, 0) } else { (0, len) };
        let (narrow, wide) = (Vec::with_capacity(narrow), Vec::with_capacity(wide));
        Self { kinds: Vec::with_capacity(len), narrow, wide, is_narrow }
    }

    /// A [`Bound::Between`] for each pair of ends.
    #[inline(always)]
    pub fn between(dtype: DType, ends: impl ExactSizeIterator<Item = [f64; 2]>) -> Self {
        let mut bounds = Self::with_capacity(dtype, ends.len());
        bounds.kinds.resize(ends.len(), Kind::Between);
        match bounds.is_narrow {
            true => bounds.narrow.extend(ends.map(|[low, high]| [low as f32, high as f32])),
            false => bounds.wide.extend(ends),
        }
        bounds
    }

    pub fn len(&self) -> usize {
        self.kinds.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.kinds.is_empty()
    }

    #[inline]
    pub fn get(&self, flat: usize) -> Bound {
        let widened = |[low, high]: [f32; 2]| [low.into(), high.into()];
        let [low, high] = if self.is_narrow { widened(self.narrow[flat]) } else { self.wide[flat] };
        match self.kinds[flat] {
            Kind::Exact => Bound::Exact,
            Kind::Nan => Bound::Nan,
            Kind::Between => Bound::Between(low, high),
            Kind::Vague => Bound::Vague(low, high),
            Kind::None => Bound::None,
        }
    }

    #[inline]
    pub fn set(&mut self, flat: usize, bound: Bound) {
        let (kind, ends) = match bound {
            Bound::Exact => (Kind::Exact, [0.0; 2]),
            Bound::Nan => (Kind::Nan, [0.0; 2]),
            Bound::Between(low, high) => (Kind::Between, [low, high]),
            Bound::Vague(low, high) => (Kind::Vague, [low, high]),
            Bound::None => (Kind::None, [0.0; 2]),
            Bound::Disc(..) => unreachable!("only a complex number has a disc"),
        };
        self.kinds[flat] = kind;
        if self.is_narrow {
            self.narrow[flat] = [ends[0] as f32, ends[1] as f32]
        } else {
            self.wide[flat] = ends
        }
    }

    /// Adds more of the same dtype.
    pub fn append(&mut self, more: &Self) {
        self.kinds.extend(&more.kinds);
        self.narrow.extend(&more.narrow);
        self.wide.extend(&more.wide);
    }
}
