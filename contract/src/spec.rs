//! A tensor without its data.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::error::require;
use crate::{DType, Error};

/// The most axes a tensor may have.
#[doc(hidden)]
pub const MAX_RANK: usize = 8;

/// What a tensor's axes mean. It says nothing about memory order; strides do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(clippy::upper_case_acronyms, reason = "spelt as in case files")]
pub enum Format {
    /// No stated meaning; pooling reads it as channels-first.
    #[default]
    ND,
    /// Channels-first: `[N,]C,D,H,W`.
    NCDHW,
    /// Channels-first; CANN's tag for a 4-D `C,D,H,W`.
    NCHW,
    /// Channels-last: `[N,]D,H,W,C`.
    NDHWC,
}

impl Format {
    /// Every format.
    pub const ALL: &[Self] = &[Self::ND, Self::NCDHW, Self::NCHW, Self::NDHWC];
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// The dtype, shape and layout of a tensor. It may be invalid; see [`Spec::check`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Spec {
    /// The type of the elements.
    pub dtype: DType,
    /// The length of each axis.
    pub shape: Vec<usize>,
    /// The distance between neighbours on each axis, in elements.
    pub strides: Vec<isize>,
    /// What the axes mean.
    pub format: Format,
}

impl Spec {
    /// A packed, row-major tensor of format `ND`.
    pub fn new(dtype: DType, shape: impl Into<Vec<usize>>) -> Self {
        let shape = shape.into();
        let mut strides = vec![0; shape.len()];
        let mut step = 1isize;
        for (stride, &len) in strides.iter_mut().zip(&shape).rev() {
            *stride = step;
            step = step.saturating_mul(len.max(1).try_into().unwrap_or(isize::MAX));
        }
        Self { dtype, shape, strides, format: Format::ND }
    }

    /// The same tensor with another format.
    #[must_use]
    pub fn with_format(self, format: Format) -> Self {
        Self { format, ..self }
    }

    /// The same tensor with other strides.
    #[must_use]
    pub fn with_strides(self, strides: impl Into<Vec<isize>>) -> Self {
        Self { strides: strides.into(), ..self }
    }

    /// The same tensor with row-major strides.
    #[must_use]
    pub fn packed(&self) -> Self {
        Self::new(self.dtype, self.shape.clone()).with_format(self.format)
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements, or `usize::MAX` if there are more. Rank 0 has one.
    pub fn len(&self) -> usize {
        self.shape.iter().fold(1, |count, &len| count.saturating_mul(len))
    }

    /// Whether some axis has length 0.
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// The element offsets between which the tensor lies, counted from the element at index zero.
    /// Only meaningful once [`Spec::check`] has passed.
    pub fn extent(&self) -> Range<isize> {
        if self.is_empty() {
            return 0..0;
        }
        self.axes().fold(0..1, |extent, (len, stride)| {
            let reach = (len as isize - 1) * stride;
            extent.start + reach.min(0)..extent.end + reach.max(0)
        })
    }

    /// Applies the rules that hold for every tensor: rank, and sizes that fit in an `i64`.
    pub fn check(&self) -> Result<(), Error> {
        let Self { shape, strides, .. } = self;
        require!(self.rank() <= MAX_RANK, "rank", "at most {MAX_RANK} axes, got {}", self.rank());
        require!(strides.len() == self.rank(), "strides", "one for each axis of {shape:?}, got {strides:?}");
        let count = shape.iter().fold(1usize, |count, &len| count.saturating_mul(len.max(1)));
        require!(isize::try_from(count).is_ok(), "size", "the lengths {shape:?} multiply past an i64");
        if !self.is_empty() {
            let span = self.axes().fold(1usize, |span, (len, stride)| {
                span.saturating_add((len - 1).saturating_mul(stride.unsigned_abs()))
            });
            let fits = isize::try_from(span.saturating_mul(self.dtype.size())).is_ok();
            require!(fits, "size", "{self} spans more bytes than fit in an i64");
        }
        Ok(())
    }

    /// Whether each of the sorted |strides| exceeds the span of the smaller ones, so that no two
    /// elements share an address. Outputs must be like this.
    pub fn is_disjoint(&self) -> bool {
        if self.is_packed() {
            return true;
        }
        let mut axes: Vec<_> = self
            .axes()
            .filter(|&(len, _)| len > 1)
            .map(|(len, stride)| (stride.unsigned_abs(), len))
            .collect();
        axes.sort_unstable();
        let span = axes.into_iter().try_fold(0usize, |span, (stride, len)| {
            (stride > span).then(|| span.saturating_add(stride.saturating_mul(len - 1)))
        });
        self.is_empty() || span.is_some()
    }

    /// Whether the elements lie in row-major order with no gaps.
    pub fn is_packed(&self) -> bool {
        let outwards = |step: isize, (len, own): (usize, isize)| {
            (len == 1 || own == step).then(|| step.saturating_mul(len.try_into().unwrap_or(isize::MAX)))
        };
        self.is_empty() || self.axes().rev().try_fold(1, outwards).is_some()
    }

    /// Length and stride of each axis.
    pub fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> + ExactSizeIterator + use<'_> {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }
}

impl fmt::Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)?;
        if self.format != Format::ND {
            write!(f, " {}", self.format)?;
        }
        if self.strides != self.packed().strides {
            write!(f, " strides {:?}", self.strides)?;
        }
        Ok(())
    }
}
