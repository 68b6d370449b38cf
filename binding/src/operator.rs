//! Operators, and references that are written in Python.

use std::sync::Arc;

use opdiff::host::{self, Attrs, Foreign, Tensor};
use opdiff::{Allowance, Error, Operator, Spec};
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes};

use crate::convert::{Raw, RawCall, call, in_engine, keep, refusal, to_python};
use crate::tracer::Answer;

/// An object with the methods `outputs` and `answers`.
struct Reference(Py<PyAny>);

/// What `outputs` gives: dtypes and shapes, or why the call is invalid.
#[derive(FromPyObject)]
enum Outputs {
    Refused(String),
    Given(Vec<(String, Vec<usize>)>),
}

fn attached<T>(work: impl FnOnce(Python) -> PyResult<T>) -> Result<T, Error> {
    Python::attach(|py| work(py).map_err(|error| Error::Failed(keep(py, error))))
}

impl Foreign for Reference {
    fn outputs(&self, attrs: &Attrs, inputs: &[Tensor]) -> Result<Vec<Spec>, Error> {
        let attrs = serde_json::Value::from(attrs.clone()).to_string();
        match attached(|py| {
            self.0.bind(py).call_method1("outputs", (attrs, to_python(py, inputs)))?.extract()
        })? {
            Outputs::Refused(reason) => Err(Error::invalid("reference", reason)),
            Outputs::Given(outputs) => {
                let spec = |(dtype, shape): (String, _)| Ok(Spec::new(host::dtype(&dtype)?, shape));
                outputs
                    .into_iter()
                    .map(spec)
                    .collect::<anyhow::Result<_>>()
                    .map_err(|error| Error::Failed(error.to_string()))
            }
        }
    }

    fn answers(
        &self,
        attrs: &Attrs,
        inputs: &[Tensor],
        allow: &[Allowance],
    ) -> Result<Vec<host::Answer>, Error> {
        let attrs = serde_json::Value::from(attrs.clone()).to_string();
        let allow = serde_json::json!(allow).to_string();
        attached(|py| {
            let answers = self.0.bind(py).call_method1("answers", (attrs, to_python(py, inputs), allow))?;
            Ok(answers
                .extract::<Vec<PyRefMut<Answer>>>()?
                .iter_mut()
                .filter_map(|answer| answer.0.take())
                .collect())
        })
    }
}

#[pyclass(frozen)]
pub struct Definition(pub Operator);

#[pymethods]
impl Definition {
    #[new]
    fn new(declaration: &str, reference: Py<PyAny>) -> PyResult<Self> {
        host::declare(declaration, Arc::new(Reference(reference))).map(Self).map_err(refusal)
    }

    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    #[getter]
    fn dtypes(&self) -> Vec<String> {
        host::dtypes(&self.0).iter().map(ToString::to_string).collect()
    }

    #[getter]
    fn input_names(&self) -> Vec<&str> {
        host::input_names(&self.0).collect()
    }

    fn narrowed(&self, length: &str, values: Vec<usize>) -> PyResult<Self> {
        host::narrowed(&self.0, length, &values).map(Self).map_err(refusal)
    }

    fn with_gradients(&self, chosen: Vec<usize>, gradients: Vec<String>, reference: Py<PyAny>) -> Self {
        Self(host::with_gradients(&self.0, chosen, gradients, Arc::new(Reference(reference))))
    }

    fn probe(&self, py: Python, dtypes: Vec<String>) -> PyResult<()> {
        in_engine(py, || host::probe(&self.0, &dtypes), |()| String::new())
    }

    fn evaluate<'py>(
        &self,
        py: Python<'py>,
        given: RawCall<Bound<PyBytes>>,
    ) -> PyResult<Vec<Raw<Bound<'py, PyByteArray>>>> {
        let call = call(given)?;
        let answers = in_engine(py, || host::answers(&self.0, call), |_| String::new())?;
        Ok(to_python(py, &answers.into_iter().map(|answer| answer.exact).collect::<Vec<_>>()))
    }

    /// For each element of each output: the least value that is not wrong, the exact one, and the greatest.
    fn intervals(&self, py: Python, given: RawCall<Bound<PyBytes>>) -> PyResult<Vec<Vec<[f64; 3]>>> {
        let call = call(given)?;
        let answers = in_engine(py, || host::answers(&self.0, call), |_| String::new())?;
        Ok(answers.iter().map(host::intervals).collect())
    }
}

#[pyfunction]
pub fn built_in() -> Vec<(Definition, String)> {
    host::built_in().map(|(op, described)| (Definition(op), described)).collect()
}

/// opdiff's name for a dtype of any library.
#[pyfunction]
pub fn dtype(name: &str) -> PyResult<String> {
    host::dtype(name).map(|dtype| dtype.to_string()).map_err(refusal)
}
