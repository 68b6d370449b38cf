//! Some hundreds of [`Real`]s, laid out so that a step can be taken for several at once.
//!
//! Most elements of a tensor have been through the same branches, and so differ only in four numbers. Those are the
//! *usual* ones, and lie in columns.

use std::{iter, mem};

use opdiff_contract::DType;
use opdiff_contract::half::slice::HalfFloatSliceExt;
use opdiff_contract::half::{bf16, f16};

use super::model::{Model, Precision};
use super::{Due, Real};
use crate::scalar;

pub(super) type Column = [f64; Batch::MOST];

/// A list of numbers, of which there is at least one.
#[derive(Clone)]
pub struct Batch {
    len: usize,
    /// What the usual elements have in common.
    pub(super) kind: Real,
    /// Centres, radii, gains, and the sizes of sums. An element of another kind has NaN for its centre, and for its
    /// radius a place in `odd`.
    pub(super) columns: Box<[Column; 4]>,
    odd: Vec<Real>,
}

impl Real {
    /// Its row in a batch of this `kind`; the centre is NaN if it is of another.
    #[inline(always)]
    fn row(self, kind: Self) -> [f64; 4] {
        let (is_alike, size) = match (self.due, kind.due) {
            (Due::Sum(own), Due::Sum(usual)) => (own.sized(0.0) == usual.sized(0.0), own.size),
            (Due::Cast(own), Due::Cast(usual)) => (own.dtype == usual.dtype, 0.0),
            (Due::Between(..), _) => (false, 0.0),
            (own, usual) => (mem::discriminant(&own) == mem::discriminant(&usual), 0.0),
        };
        [
            if is_alike && self.model == kind.model { self.centre } else { f64::NAN },
            self.radius,
            self.gain,
            size,
        ]
    }
}

impl Batch {
    /// The most elements of one: few enough to stay in the nearest cache.
    pub const MOST: usize = 256;

    #[inline(always)]
    pub(super) fn blank(kind: Real, len: usize) -> Self {
        assert!(len <= Self::MOST);
        Self { len, kind, columns: bytemuck::zeroed_box(), odd: Vec::new() }
    }

    /// The elements that `element` gives for the places below `len`, which is not zero.
    #[inline]
    pub fn from_fn(len: usize, element: &dyn Fn(usize) -> Real) -> Self {
        let mut batch = Self::blank(element(0), len);
        batch.set(0, batch.kind);
        (1..len).for_each(|at| batch.set(at, element(at)));
        batch
    }

    /// So many copies of one.
    #[inline(always)]
    pub fn repeated(value: Real, len: usize) -> Self {
        let mut batch = Self::blank(value, len);
        batch.set(0, value);
        batch.columns.iter_mut().for_each(|column| *column = [column[0]; _]);
        batch
    }

    /// The packed elements of an input.
    #[inline(always)]
    pub fn stored(dtype: DType, bytes: &[u8], model: Model) -> Self {
        let len = bytes.len() / dtype.size();
        let mut batch = Self::blank(Real { due: Due::Stored, model, ..Real::constant(0.0) }, len);
        let centres = &mut batch.columns[0][..len];
        let halves = || bytes.as_chunks().0.iter().copied();
        match dtype {
            DType::F64 => fill(centres, bytes.as_chunks().0.iter().map(|&own| f64::from_le_bytes(own))),
            DType::F32 => {
                fill(centres, bytes.as_chunks().0.iter().map(|&own| f32::from_le_bytes(own).into()))
            }
            DType::F16 => Vec::from_iter(halves().map(f16::from_le_bytes)).convert_to_f64_slice(centres),
            DType::BF16 => fill(centres, halves().map(|own| bf16::from_le_bytes(own).to_f32().into())),
            _ => centres.fill(f64::NAN),
        }
        // Only a subnormal number that may be flushed has a radius.
        let least = if model.flushes() { Precision::of(dtype).least_normal } else { 0.0 };
        centres.iter_mut().for_each(|centre| *centre = if centre.abs() < least { f64::NAN } else { *centre });
        batch.mended(&|at| Real::stored(dtype, scalar::get(bytes, dtype, at), model))
    }

    /// How many there are.
    #[inline]
    #[allow(clippy::len_without_is_empty)]
    pub fn len(&self) -> usize {
        self.len.min(Self::MOST)
    }

    /// The one at this place.
    #[inline]
    pub fn get(&self, at: usize) -> Real {
        let [centres, radii, gains, sizes] = &*self.columns;
        let (centre, radius, gain, size) = (centres[at], radii[at], gains[at], sizes[at]);
        let due = if let Due::Sum(sum) = self.kind.due { Due::Sum(sum.sized(size)) } else { self.kind.due };
        if centre.is_nan() {
            self.odd[radius as usize]
        } else {
            Real { centre, radius, gain, due, ..self.kind }
        }
    }

    #[inline]
    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = Real> {
        (0..self.len()).map(|at| self.get(at))
    }

    /// All of them.
    #[inline]
    pub fn into_elements(self) -> impl Iterator<Item = Real> {
        (0..self.len()).map(move |at| self.get(at))
    }

    #[inline]
    fn set(&mut self, at: usize, value: Real) {
        let mut row = value.row(self.kind);
        if row[0].is_nan() {
            row[1] = self.odd.len() as f64;
            self.odd.push(value);
        }
        let [centres, radii, gains, sizes] = &mut *self.columns;
        [centres[at], radii[at], gains[at], sizes[at]] = row;
    }

    /// With `element` wherever the centre is NaN.
    #[inline(always)]
    pub(super) fn mended(mut self, element: &dyn Fn(usize) -> Real) -> Self {
        for at in places_of_nan(&self.columns[0][..self.len]) {
            self.set(at, element(at));
        }
        self
    }

    /// The numbers for which this `is_so` need no longer keep their bits: the sign of a zero, or the payload of a NaN.
    #[must_use]
    #[inline(always)]
    pub fn without_bits(self, is_so: impl Fn(f64) -> bool) -> Self {
        if !iter::once(&self.kind).chain(&self.odd).any(|own| matches!(own.due, Due::Stored)) {
            return self;
        }
        let settled = |own: Real| match own.due {
            Due::Stored if is_so(own.centre) => Real { due: Due::Settled, ..own },
            _ => own,
        };
        Self::from_fn(self.len(), &|at| settled(self.get(at)))
    }
}

#[inline(always)]
fn fill(column: &mut [f64], numbers: impl Iterator<Item = f64>) {
    column.iter_mut().zip(numbers).for_each(|(own, number)| *own = number);
}

#[inline(always)]
pub(super) fn places_of_nan(column: &[f64]) -> Vec<usize> {
    let mut places = Vec::new();
    for (n, part) in column.chunks(16).enumerate() {
        if part.iter().fold(false, |any, number| any | number.is_nan()) {
            places.extend((0..part.len()).filter(|&at| part[at].is_nan()).map(|at| 16 * n + at));
        }
    }
    places
}
