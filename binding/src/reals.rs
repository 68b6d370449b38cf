//! The elements of traced tensors, as [`Real`]s.
//!
//! Each takes 32 bytes or more. So a large elementwise result is not kept: it remembers its step, and is worked out a
//! [`Batch`] at a time for whoever reads it.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use opdiff::host::{Batch, Model};
use opdiff::{DType, Real};
use pyo3::pybacked::PyBackedBytes;

use crate::parallel::vectorised;
use crate::steps::Step;

/// The most elements of an elementwise result that is kept in any case.
const MOST_KEPT: usize = 1 << 18;
/// The most steps that reading one element may take. A value that is used twice is worked out twice.
const MOST_STEPS: usize = 48;

/// Elements by their place in memory.
pub enum Reals {
    /// All batches but the last are full.
    Kept(Vec<Batch>),
    Stored {
        dtype: DType,
        bytes: PyBackedBytes,
        model: Model,
    },
    Deferred {
        step: Step,
        operands: Vec<View>,
        cost: usize,
    },
}

/// Some of those elements, in row-major order of a shape.
pub struct View {
    reals: Arc<Reals>,
    /// Lengths and strides, the innermost first. There is at least one.
    axes: Vec<(usize, usize)>,
    offset: usize,
}

/// Where the elements of a batch lie.
enum Places {
    Run(Range<usize>),
    Repeated { at: usize, count: usize },
    Listed(Vec<usize>),
}

impl Places {
    fn len(&self) -> usize {
        match self {
            Self::Run(run) => run.len(),
            Self::Repeated { count, .. } => *count,
            Self::Listed(places) => places.len(),
        }
    }

    fn get(&self, n: usize) -> usize {
        match self {
            Self::Run(run) => run.start + n,
            Self::Repeated { at, .. } => *at,
            Self::Listed(places) => places[n],
        }
    }
}

impl From<Vec<Real>> for Reals {
    fn from(all: Vec<Real>) -> Self {
        Self::Kept(all.chunks(Batch::MOST).map(|part| Batch::from_fn(part.len(), &|at| part[at])).collect())
    }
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
            Self::Kept(batches) => {
                batches.last().map_or(0, |last| (batches.len() - 1) * Batch::MOST + last.len())
            }
            Self::Stored { dtype, bytes, .. } => bytes.len() / dtype.size(),
            Self::Deferred { operands, .. } => operands[0].len(),
        }
    }

    fn kept(&self) -> Self {
        Self::Kept(pieces(0..self.len()).map(|piece| self.read(&Places::Run(piece))).collect())
    }

    fn read(&self, places: &Places) -> Batch {
        match (self, places) {
            (Self::Kept(batches), &Places::Repeated { at, count }) => {
                vectorised!(Batch::repeated(batches[at / Batch::MOST].get(at % Batch::MOST), count))
            }
            (_, &Places::Repeated { at, count }) => {
                Batch::repeated(self.read(&Places::Run(at..at + 1)).get(0), count)
            }
            (Self::Kept(batches), Places::Run(run))
                if run.start % Batch::MOST == 0 && batches[run.start / Batch::MOST].len() == run.len() =>
            {
                batches[run.start / Batch::MOST].clone()
            }
            (Self::Kept(batches), _) => Batch::from_fn(places.len(), &|n| {
                batches[places.get(n) / Batch::MOST].get(places.get(n) % Batch::MOST)
            }),
            (Self::Stored { dtype, bytes, model }, _) => {
                let size = dtype.size();
                let packed: Cow<_> = match places {
                    Places::Run(run) => bytes[run.start * size..run.end * size].into(),
                    _ => (0..places.len())
                        .flat_map(|n| &bytes[places.get(n) * size..][..size])
                        .copied()
                        .collect(),
                };
                vectorised!(Batch::stored(*dtype, &packed, *model))
            }
            (Self::Deferred { step, operands, .. }, _) => {
                step.apply(&Vec::from_iter(operands.iter().map(|operand| operand.read(places))))
            }
        }
    }
}

fn pieces(range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(Batch::MOST).map(move |start| start..range.end.min(start + Batch::MOST))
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

    /// Where element number `flat` lies.
    fn place(&self, flat: usize) -> usize {
        let step = |(at, rest): (usize, usize), &(len, stride): &_| (at + rest % len * stride, rest / len);
        self.axes.iter().fold((self.offset, flat), step).0
    }

    /// The elements of these numbers.
    fn read(&self, flats: &Places) -> Batch {
        let (row, stride) = self.axes[0];
        let Places::Run(Range { mut start, end }) = *flats else {
            return self
                .reals
                .read(&Places::Listed((0..flats.len()).map(|n| self.place(flats.get(n))).collect()));
        };
        let (at, count) = (self.place(start), end - start);
        self.reals.read(&match stride {
            0 if start % row + count <= row => Places::Repeated { at, count },
            1 if start % row + count <= row => Places::Run(at..at + count),
            _ => {
                let mut places = Vec::with_capacity(count);
                while start < end {
                    let (at, count) = (self.place(start), (row - start % row).min(end - start));
                    places.extend((0..count).map(|n| at + n * stride));
                    start += count;
                }
                Places::Listed(places)
            }
        })
    }

    pub fn batches(&self, range: Range<usize>) -> impl Iterator<Item = Batch> {
        pieces(range).map(|piece| self.read(&Places::Run(piece)))
    }

    pub fn elements(&self, range: Range<usize>) -> impl Iterator<Item = Real> {
        self.batches(range).flat_map(Batch::into_elements)
    }

    pub fn iter(&self) -> impl Iterator<Item = Real> {
        self.elements(0..self.len())
    }

    /// All elements of a small view, and pieces from all over a large one.
    pub fn sample(&self) -> Vec<Real> {
        pieces(0..self.len())
            .step_by(self.len() / MOST_KEPT + 1)
            .flat_map(|piece| self.elements(piece))
            .collect()
    }
}
