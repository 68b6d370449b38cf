//! The arithmetic of one traced call. Python keeps track of shapes; every bound comes from [`Real`].

use std::ops::Range;
use std::sync::Arc;

use opdiff::host::{self, Model};
use opdiff::{Allowance, Real, Spec};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::convert::refusal;
use crate::parallel::{in_parts, vectorised};
use crate::reals::{Reals, View};
use crate::steps::{Step, fold_named};

/// The share of the incoming gradient that a gradient which has cancelled is taken to be as large as.
const CANCELLED: f64 = 1.0 / 256.0;

/// Fewer terms take less time one by one than making a batch of them does.
const SHORT_SUM: usize = 32;

#[pyclass(frozen)]
pub struct Storage(Arc<Reals>);

impl From<Vec<Real>> for Storage {
    fn from(reals: Vec<Real>) -> Self {
        Self(Arc::new(reals.into()))
    }
}

/// The engine takes it out.
#[pyclass]
pub struct Answer(pub Option<host::Answer>);

/// A storage, a shape, strides and an offset.
type RawView<'py> = (Bound<'py, Storage>, Vec<usize>, Vec<usize>, usize);

fn view((storage, shape, strides, offset): RawView) -> PyResult<View> {
    View::new(Arc::clone(&storage.get().0), &shape, &strides, offset)
        .ok_or_else(|| misuse("a view is outside its storage"))
}

fn misuse(what: &str) -> PyErr {
    PyValueError::new_err(what.to_owned())
}

/// The places in a table of native `i64`s, each of which must be below `limit`.
fn places(table: &[u8], limit: usize) -> PyResult<Vec<usize>> {
    let place = |&bytes| usize::try_from(i64::from_ne_bytes(bytes)).ok().filter(|&place| place < limit);
    table
        .as_chunks()
        .0
        .iter()
        .map(place)
        .collect::<Option<_>>()
        .ok_or_else(|| misuse("a place is outside its tensor"))
}

#[pyclass(frozen)]
pub struct Tracer(Model);

#[pymethods]
impl Tracer {
    /// For a call in `dtype`, under the JSON list of allowances.
    #[new]
    fn new(dtype: &str, allow: &str) -> PyResult<Self> {
        let allow: Vec<Allowance> = serde_json::from_str(allow).map_err(|error| refusal(error.into()))?;
        Ok(Self(Model::new(host::dtype(dtype).map_err(refusal)?, &allow)))
    }

    fn stored(&self, dtype: &str, bytes: PyBackedBytes) -> PyResult<Storage> {
        let dtype = host::dtype(dtype).map_err(refusal)?;
        Ok(Storage(Arc::new(Reals::Stored { dtype, bytes, model: self.0 })))
    }

    fn constant(&self, value: f64) -> Storage {
        vec![self.0.apply_to(|| Real::from(value))].into()
    }

    fn unknown(&self) -> Storage {
        vec![Real::UNCHECKED].into()
    }

    fn map(&self, name: &str, operands: Vec<RawView>) -> PyResult<Storage> {
        let step = Step::named(name, operands.len()).ok_or_else(|| misuse("there is no such step"))?;
        let operands = operands.into_iter().map(view).collect::<PyResult<_>>()?;
        Ok(Storage(Arc::new(Reals::map(step, operands))))
    }

    /// Takes a step over each of `lanes` equal parts of the operand.
    fn fold(&self, name: &str, operand: RawView, lanes: usize) -> PyResult<Storage> {
        let (fold, operand) =
            (fold_named(name).ok_or_else(|| misuse("there is no such fold"))?, view(operand)?);
        let len = operand.len() / lanes.max(1);
        let part = |lanes: Range<usize>| {
            let mut results = Vec::new();
            self.0.apply_to(|| {
                if name == "sum" && len < SHORT_SUM {
                    let mut terms = operand.elements(lanes.start * len..lanes.end * len);
                    let sum = |_| terms.by_ref().take(len).fold(Real::default(), |sum, term| sum + term);
                    return results.extend(lanes.map(sum));
                }
                lanes.for_each(|lane| fold(&mut operand.batches(lane * len..(lane + 1) * len), &mut results))
            });
            results
        };
        Ok(in_parts(lanes, len, part).flatten().collect::<Vec<_>>().into())
    }

    /// The product of each of `a` [batch, m, k] with each of `b` [batch, n, k], as [batch, m, n].
    fn dots(&self, a: RawView, b: RawView, lengths: [usize; 4]) -> PyResult<Storage> {
        let ([batch, m, n, k], a, b) = (lengths, view(a)?, view(b)?);
        let mut results = Vec::with_capacity(batch * m * n);
        for at in 0..batch {
            let matrix = |all: &View, rows| Vec::from_iter(all.elements(at * rows * k..(at + 1) * rows * k));
            self.0.apply_to(|| results.extend(Real::dots(&matrix(&a, m), &matrix(&b, n), [m, n, k])));
        }
        Ok(results.into())
    }

    /// The elements at these places, counted through all the `sources` in turn.
    fn gather(&self, sources: Vec<RawView>, table: &[u8]) -> PyResult<Storage> {
        let mut all = Vec::new();
        for source in sources {
            all.extend(view(source)?.iter());
        }
        Ok(places(table, all.len())?.into_iter().map(|at| all[at]).collect::<Vec<_>>().into())
    }

    /// `start` with each of the `terms` added at its place.
    fn accumulate(&self, start: RawView, terms: RawView, table: &[u8]) -> PyResult<Storage> {
        let mut sums: Vec<_> = view(start)?.iter().collect();
        places(table, sums.len())?
            .into_iter()
            .zip(view(terms)?.iter())
            .for_each(|(at, term)| sums[at] += term);
        Ok(sums.into())
    }

    /// Whether every lawful kernel would have just the elements that are `stored`.
    fn is_certainly(&self, operand: RawView, stored: RawView) -> PyResult<bool> {
        let agree = |(own, stored): (Real, Real)| {
            own.radius() == 0.0
                && (own.value() == stored.value() || own.value().is_nan() && stored.value().is_nan())
        };
        Ok(view(operand)?.iter().zip(view(stored)?.iter()).all(agree))
    }

    /// What an output may hold. If it is all zero, its bounds are measured against the size of `input`. A gradient
    /// also has the `incoming` one to be measured against, since it often cancels to nothing but rounding.
    fn answer(
        &self,
        output: RawView,
        dtype: &str,
        input: RawView,
        incoming: Option<RawView>,
    ) -> PyResult<Answer> {
        let spec = Spec::new(host::dtype(dtype).map_err(refusal)?, output.1.clone());
        let (output, size) = (view(output)?, |view: View| Real::typical_size(view.sample().iter()));
        let (sample, is_gradient) = (output.sample(), incoming.is_some());
        let typical = match (Real::typical_size(sample.iter()), incoming) {
            (0.0, _) => size(view(input)?),
            (own, Some(incoming)) if sample.iter().all(|each| each.value().abs() <= 2.0 * each.radius()) => {
                own.max(CANCELLED * size(view(incoming)?))
            }
            (own, _) => own,
        };
        // Few references mean the sign of a zero, but a negative one that is only moved must stay so. Any gradient is a sum.
        let part = |range: Range<usize>| {
            let spec = Spec::new(spec.dtype, [range.len()]);
            let batches = output
                .batches(range)
                .map(|batch| batch.without_bits(|value| is_gradient || value.to_bits() == 0));
            host::Answer::joined(
                spec.clone(),
                batches.map(|batch| vectorised!(batch.answer(spec.dtype, typical))),
            )
        };
        Ok(Answer(Some(host::Answer::joined(spec.clone(), in_parts(spec.len(), 1, part)))))
    }

    /// The answer for an output that must have just these bytes.
    fn exactly(&self, dtype: &str, shape: Vec<usize>, bytes: &[u8]) -> PyResult<Answer> {
        let spec = Spec::new(host::dtype(dtype).map_err(refusal)?, shape);
        Ok(Answer(Some(host::Tensor::new(spec, bytes.into()).into())))
    }
}
