//! Runs of Python kernels, and the command.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::anyhow;
use opdiff::host::{self, Kernel, Launch, Ran};
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes};

use crate::convert::{RawCall, call, in_engine, keep, refusal, to_python};
use crate::operator::Definition;

#[derive(FromPyObject)]
pub enum RawKernel {
    Here(String, String, Py<PyAny>, Option<PathBuf>),
    Apart(String, Vec<OsString>),
}

impl From<RawKernel> for Kernel {
    fn from(raw: RawKernel) -> Self {
        match raw {
            RawKernel::Apart(name, command) => Self::Apart { name, command },
            RawKernel::Here(name, hello, answer, running) => {
                let callback = move |order: &str, buffers: &mut [&mut [u8]]| {
                    Python::attach(|py| {
                        exchange(answer.bind(py), order, buffers).map_err(|error| anyhow!(keep(py, error)))
                    })
                };
                Self::Here { name, hello, callback: Arc::new(callback), running }
            }
        }
    }
}

fn exchange(answer: &Bound<PyAny>, order: &str, buffers: &mut [&mut [u8]]) -> PyResult<String> {
    let sent: Vec<_> = buffers.iter().map(|bytes| PyBytes::new(answer.py(), bytes)).collect();
    let (reply, returned): (String, Vec<Bound<PyBytes>>) = answer.call1((order, sent))?.extract()?;
    buffers.iter_mut().zip(returned).for_each(|(buffer, bytes)| buffer.copy_from_slice(bytes.as_bytes()));
    Ok(reply)
}

/// A call, and the JSON of the inputs that share a storage.
type Failing<'py> = (RawCall<Bound<'py, PyByteArray>>, String);

#[pyclass]
pub struct Finished(Ran);

#[pymethods]
impl Finished {
    fn calls<'py>(&self, py: Python<'py>) -> Vec<Vec<Failing<'py>>> {
        let raw = |(call, shares): (host::Call, _)| ((call.attrs, to_python(py, &call.inputs)), shares);
        self.0.calls().into_iter().map(|calls| calls.into_iter().map(raw).collect()).collect()
    }

    fn finish(&mut self, repeats: Vec<String>, terms: &str) -> PyResult<()> {
        self.0.finish(repeats, terms).map_err(refusal)
    }

    fn passed(&self) -> bool {
        self.0.report().passed()
    }

    fn texts(&self) -> (String, Vec<String>) {
        let report = self.0.report();
        (report.to_string(), report.findings().iter().map(ToString::to_string).collect())
    }

    fn json(&self) -> String {
        serde_json::to_string(self.0.report()).expect("a report has only strings as keys")
    }
}

#[pyfunction]
pub fn check(
    py: Python,
    op: &Definition,
    kernel: RawKernel,
    terms: &str,
    example: Option<RawCall<Bound<PyBytes>>>,
) -> PyResult<Finished> {
    let example = example.map(call).transpose()?;
    // With an isolated kernel and a built-in operator, no Python code would ever notice Ctrl-C.
    let poll = || Python::attach(|py| py.check_signals().unwrap_or_else(|error| drop(keep(py, error))));
    in_engine(py, || host::check(&op.0, kernel.into(), terms, example, &poll), Ran::errors).map(Finished)
}

#[pyfunction]
pub fn compare(
    py: Python,
    op: &Definition,
    kernel: RawKernel,
    terms: &str,
    given: RawCall<Bound<PyBytes>>,
) -> PyResult<Finished> {
    let call = call(given)?;
    in_engine(py, || host::compare(&op.0, kernel.into(), terms, call), Ran::errors).map(Finished)
}

#[pyfunction]
pub fn bench(
    py: Python,
    op: &Definition,
    kernels: Vec<RawKernel>,
    terms: &str,
    given: RawCall<Bound<PyBytes>>,
) -> PyResult<(u8, String, String)> {
    let (call, kernels) = (call(given)?, kernels.into_iter().map(Into::into).collect());
    in_engine(py, || host::bench(&op.0, kernels, terms, call), |(_, text, _)| text.clone())
}

/// Runs the `opdiff` command. `program` starts it again, and `define` gives the operators of a file.
#[pyfunction]
pub fn command(py: Python, arguments: Vec<OsString>, program: Vec<OsString>, define: Py<PyAny>) -> u8 {
    let definer = move |file: &Path| {
        Python::attach(|py| {
            let own: Vec<PyRef<Definition>> = define.bind(py).call1((file,))?.extract()?;
            Ok(own.iter().map(|op| op.0.clone()).collect())
        })
        .map_err(|error| anyhow!(Python::attach(|py| keep(py, error))))
    };
    let python = program.first().cloned();
    py.detach(|| host::command(arguments, Launch::new(program, python), Some(&definer)))
}
