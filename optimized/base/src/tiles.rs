//! Index arithmetic on boxes of up to eight axes. Strides here are in bytes.

use arrayvec::ArrayVec;
use opdiff_contract::{MAX_RANK, Spec};

/// One value for each axis, the outermost first.
pub type Dims<T> = ArrayVec<T, MAX_RANK>;

/// An axis that `N` tensors walk together.
#[derive(Clone, Copy, Debug)]
pub struct Axis<const N: usize> {
    pub len: usize,
    pub strides: [isize; N],
}

/// A tensor's strides in bytes. That of a one-long axis means nothing, and becomes 0.
pub fn byte_strides(spec: &Spec) -> Dims<isize> {
    let size = spec.dtype.size() as isize;
    spec.axes().map(|(len, stride)| if len > 1 && !spec.is_empty() { stride * size } else { 0 }).collect()
}

/// A stable sort of a few axes, the greatest key first. The standard library's takes long to compile.
pub fn sort_falling<T>(axes: &mut [T], key: impl Fn(&T) -> usize) {
    for next in 1..axes.len() {
        let at = axes[..next].partition_point(|axis| key(axis) >= key(&axes[next]));
        (at..next).rev().for_each(|at| axes.swap(at, at + 1));
    }
}

/// Drops one-long axes, and joins neighbours that every tensor walks as one.
pub fn merged<const N: usize>(axes: impl IntoIterator<Item = Axis<N>>) -> Dims<Axis<N>> {
    let mut merged = Dims::<Axis<N>>::new();
    for axis in axes.into_iter().filter(|axis| axis.len != 1) {
        let spans = axis.strides.map(|stride| stride.wrapping_mul(axis.len as isize));
        match merged.last_mut() {
            Some(outer) if outer.strides == spans => *outer = Axis { len: outer.len * axis.len, ..axis },
            _ => merged.push(axis),
        }
    }
    merged
}

/// The strides of a box packed in row-major order.
pub fn packed_strides(lens: &[usize], size: usize) -> Dims<isize> {
    (1..=lens.len()).map(|inner| (size * lens[inner..].iter().product::<usize>()) as isize).collect()
}

/// Whether a box with these strides is one run of memory, in row-major order.
pub fn is_run(lens: &[usize], strides: &[isize], size: usize) -> bool {
    let mut expected = size as isize;
    lens.iter().zip(strides).rev().all(|(&len, &stride)| {
        let follows = len == 1 || stride == expected;
        expected = expected.wrapping_mul(len as isize);
        follows
    })
}

#[inline]
pub fn offset(index: &[usize], strides: &[isize]) -> isize {
    index.iter().zip(strides).map(|(&at, &stride)| at as isize * stride).sum()
}

/// The index of element number `flat` of a box, counted in row-major order.
#[inline]
pub fn unravel(mut flat: usize, lens: &[usize]) -> Dims<usize> {
    let mut index: Dims<_> = lens.iter().map(|_| 0).collect();
    for (at, &len) in index.iter_mut().zip(lens).rev() {
        // A division is slow, and most outer positions are 0.
        (*at, flat) = if flat == 0 { (0, 0) } else { (flat % len, flat / len) };
    }
    index
}

/// Walks a box in row-major order, giving one tensor's byte offsets. It wraps round at the end.
pub struct Odometer {
    /// The position along each axis, its length and its stride.
    wheels: Dims<(usize, usize, isize)>,
    offset: isize,
}

impl Odometer {
    pub fn new(axes: impl Iterator<Item = (usize, isize)>) -> Self {
        Self { wheels: axes.map(|(len, stride)| (0, len, stride)).collect(), offset: 0 }
    }

    /// The current offset; then moves on.
    #[inline(always)]
    pub fn advance(&mut self) -> isize {
        let current = self.offset;
        for (at, len, stride) in self.wheels.iter_mut().rev() {
            if *at + 1 < *len {
                (*at, self.offset) = (*at + 1, self.offset + *stride);
                break;
            }
            (*at, self.offset) = (0, self.offset - *at as isize * *stride);
        }
        current
    }
}

/// A box cut into tiles, which are numbered in row-major order.
#[derive(Clone, Debug)]
pub struct Tiles {
    lens: Dims<usize>,
    counts: Dims<usize>,
    /// The lengths of a whole tile; the last on each axis may be shorter.
    pub shape: Dims<usize>,
}

pub struct Tile {
    pub start: Dims<usize>,
    pub lens: Dims<usize>,
}

impl Tile {
    pub fn elements(&self) -> usize {
        self.lens.iter().product()
    }
}

impl Tiles {
    pub fn new(lens: &[usize], shape: &[usize]) -> Self {
        let counts = lens.iter().zip(shape).map(|(len, &tile)| len.div_ceil(tile)).collect();
        Self { lens: lens.iter().copied().collect(), counts, shape: shape.iter().copied().collect() }
    }

    /// Tiles of at most `elements` that take in the innermost axes first.
    pub fn of_at_most(lens: &[usize], mut elements: usize) -> Self {
        let mut shape: Dims<_> = lens.iter().copied().collect();
        for len in shape.iter_mut().rev() {
            *len = elements.clamp(1, *len);
            elements /= *len;
        }
        Self::new(lens, &shape)
    }

    pub fn count(&self) -> usize {
        self.counts.iter().product()
    }

    /// The elements of a whole tile.
    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn get(&self, number: usize) -> Tile {
        let mut tile = Tile { start: unravel(number, &self.counts), lens: self.shape.clone() };
        for ((start, len), whole) in tile.start.iter_mut().zip(&mut tile.lens).zip(&self.lens) {
            *start *= *len;
            *len = (*len).min(whole - *start);
        }
        tile
    }
}
