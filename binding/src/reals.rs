//! The elements of traced tensors, as [`Real`]s.
//!
//! A `Real` takes 56 bytes. So a large elementwise result is not kept: it remembers its step, and is worked out a
//! piece at a time for whoever reads it.

use std::ops::Range;
use std::sync::Arc;

use opdiff::host::Model;
use opdiff::{DType, Real};

use crate::steps::Step;

/// The most elements of an elementwise result that is kept in any case.
const MOST_KEPT: usize = 1 << 18;
/// The most steps that reading one element may take. A value that is used twice is worked out twice.
const MOST_STEPS: usize = 48;
/// How many elements are worked out at a time, so that they stay in the cache.
const PIECE: usize = 256;

/// Elements by their place in memory.
pub enum Reals {
    Kept(Vec<Real>),
    Stored { dtype: DType, bytes: Vec<u8>, model: Model },
    Deferred { step: Step, operands: Vec<View>, cost: usize },
}

/// Some of those elements, in row-major order of a shape.
pub struct View {
    reals: Arc<Reals>,
    /// Lengths and strides, the innermost first. There is at least one.
    axes: Vec<(usize, usize)>,
    offset: usize,
}

impl Reals {
    /// `step` applied to each element of the `operands`, which have one length.
    pub fn map(step: Step, operands: Vec<View>) -> Self {
        let len = operands[0].len();
        let cost = 1 + operands.iter().map(|operand| operand.reals.cost()).sum::<usize>();
        let deferred = Self::Deferred { step, operands, cost };
        if len > MOST_KEPT && cost <= MOST_STEPS { deferred } else { deferred.kept() }
    }

    fn cost(&self) -> usize {
        if let Self::Deferred { cost, .. } = self { *cost } else { 0 }
    }

    fn len(&self) -> usize {
        match self {
            Self::Kept(reals) => reals.len(),
            Self::Stored { dtype, bytes, .. } => bytes.len() / dtype.size(),
            Self::Deferred { operands, .. } => operands[0].len(),
        }
    }

    fn kept(&self) -> Self {
        let mut all = Vec::with_capacity(self.len());
        self.read(0, 1, self.len(), &mut all);
        Self::Kept(all)
    }

    /// Adds `count` elements to `into`, from `start` on and `stride` apart.
    fn read(&self, start: usize, stride: usize, count: usize, into: &mut Vec<Real>) {
        let places = (0..count).map(|n| start + n * stride);
        match self {
            _ if stride == 0 && count > 1 => {
                self.read(start, 1, 1, into);
                into.resize(into.len() + count - 1, into[into.len() - 1]);
            }
            Self::Kept(reals) => into.extend(places.map(|at| reals[at])),
            Self::Stored { dtype, bytes, model } => Real::read(*dtype, bytes, places, *model, into),
            Self::Deferred { .. } if stride > 1 => places.for_each(|at| self.read(at, 1, 1, into)),
            Self::Deferred { step, operands, .. } => {
                for piece in pieces(start..start + count) {
                    let operands: Vec<_> =
                        operands.iter().map(|operand| operand.piece(piece.clone())).collect();
                    step.apply(&operands, into);
                }
            }
        }
    }
}

fn pieces(range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(PIECE).map(move |start| start..range.end.min(start + PIECE))
}

impl View {
    /// `None` if it would reach past the last of the elements.
    pub fn new(reals: Arc<Reals>, shape: &[usize], strides: &[usize], offset: usize) -> Option<Self> {
        let mut axes: Vec<(usize, usize)> = Vec::new();
        for (&len, &stride) in shape.iter().zip(strides).rev().filter(|axis| *axis.0 != 1) {
            match axes.last_mut() {
                Some(inner) if inner.0 * inner.1 == stride => inner.0 *= len,
                _ => axes.push((len, stride)),
            }
        }
        axes.extend(axes.is_empty().then_some((1, 1)));
        let last = || offset + axes.iter().map(|(len, stride)| (len - 1) * stride).sum::<usize>();
        (shape.contains(&0) || last() < reals.len()).then_some(Self { reals, axes, offset })
    }

    pub fn len(&self) -> usize {
        self.axes.iter().map(|axis| axis.0).product()
    }

    pub fn piece(&self, range: Range<usize>) -> Vec<Real> {
        let (mut piece, mut flat, (run, stride)) =
            (Vec::with_capacity(range.len()), range.start, self.axes[0]);
        while flat < range.end {
            let (start, _) = self.axes.iter().fold((self.offset, flat), |(at, rest), (len, stride)| {
                (at + rest % len * stride, rest / len)
            });
            let count = (run - flat % run).min(range.end - flat);
            self.reals.read(start, stride, count, &mut piece);
            flat += count;
        }
        piece
    }

    pub fn pieces(&self, range: Range<usize>) -> impl Iterator<Item = Vec<Real>> {
        pieces(range).map(|piece| self.piece(piece))
    }

    pub fn iter(&self) -> impl Iterator<Item = Real> {
        self.pieces(0..self.len()).flatten()
    }

    /// All elements of a small view, and pieces from all over a large one.
    pub fn sample(&self) -> Vec<Real> {
        pieces(0..self.len())
            .step_by(self.len() / MOST_KEPT + 1)
            .flat_map(|piece| self.piece(piece))
            .collect()
    }
}
