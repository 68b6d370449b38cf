//! Tensors and errors on their way between Python and the engine.

use std::cell::RefCell;

use opdiff::Spec;
use opdiff::host::{self, Call, Tensor};
use pyo3::exceptions::{PyException, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes};

/// A dtype, a shape, strides, an offset from alignment, and the packed elements.
pub type Raw<Bytes> = (String, Vec<usize>, Vec<isize>, usize, Bytes);
/// The JSON of a call's attributes, and its inputs.
pub type RawCall<Bytes> = (String, Vec<Raw<Bytes>>);

pub fn to_python<'py>(py: Python<'py>, tensors: &[Tensor]) -> Vec<Raw<Bound<'py, PyByteArray>>> {
    let raw = |tensor: &Tensor| {
        let Spec { dtype, shape, strides, .. } = tensor.spec.clone();
        (dtype.to_string(), shape, strides, tensor.offset, PyByteArray::new(py, tensor.bytes()))
    };
    tensors.iter().map(raw).collect()
}

pub fn call((attrs, inputs): RawCall<Bound<PyBytes>>) -> PyResult<Call> {
    let tensor = |(dtype, shape, strides, offset, bytes): Raw<Bound<PyBytes>>| {
        let spec = Spec::new(host::dtype(&dtype).map_err(refusal)?, shape).with_strides(strides);
        Ok(Tensor { offset, ..Tensor::new(spec, bytes.as_bytes().into()) })
    };
    Ok(Call { attrs, inputs: inputs.into_iter().map(tensor).collect::<PyResult<_>>()? })
}

pub fn refusal(error: anyhow::Error) -> PyErr {
    PyValueError::new_err(format!("{error:#}"))
}

thread_local! {
    /// The last exception that a callback raised. The engine carries only its text.
    static RAISED: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

/// Keeps `error` for [`in_engine`], and gives its text. Ctrl-C and its like end the run.
pub fn keep(py: Python, error: PyErr) -> String {
    let text = error.value(py).to_string();
    if !error.is_instance_of::<PyException>(py) {
        host::interrupt();
    }
    RAISED.with_borrow_mut(|raised| {
        if raised.as_ref().is_none_or(|earlier| earlier.is_instance_of::<PyException>(py)) {
            *raised = Some(error);
        }
    });
    text
}

/// Runs `work` without the interpreter's lock. If a callback's exception is what made it fail, or what `errors`
/// finds in its result, that exception is raised with its own traceback.
pub fn in_engine<T: Send>(
    py: Python,
    work: impl FnOnce() -> anyhow::Result<T> + Send,
    errors: impl FnOnce(&T) -> String,
) -> PyResult<T> {
    let outer = RAISED.take();
    let result = py.detach(work);
    let text = result.as_ref().map_or_else(|error| format!("{error:#}"), errors);
    let is_cause = |raised: &PyErr| {
        !raised.is_instance_of::<PyException>(py)
            || !text.is_empty() && text.contains(&raised.value(py).to_string())
    };
    match RAISED.replace(outer).filter(is_cause) {
        Some(raised) => Err(raised),
        None => result.map_err(refusal),
    }
}
