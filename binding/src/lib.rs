//! `opdiff._native`: the engine as a Python module. `_native.pyi` describes it, and only the package uses it.

mod convert;
mod operator;
mod parallel;
mod reals;
mod runs;
mod steps;
mod tracer;

#[pyo3::pymodule(name = "_native")]
mod native {
    #[pymodule_export]
    use crate::operator::{Definition, built_in, dtype};
    #[pymodule_export]
    use crate::runs::{Finished, bench, check, command, compare};
    #[pymodule_export]
    use crate::tracer::{Answer, Storage, Tracer};
    #[pymodule_export]
    #[allow(non_upper_case_globals, reason = "it is Python's name")]
    const __version__: &str = env!("CARGO_PKG_VERSION");
}
