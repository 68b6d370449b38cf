//! Differential verification of tensor kernels. opdiff draws hard calls, runs them on a readable
//! reference and on your kernel, compares bit for bit or within a bound that it derives, and shrinks any
//! difference.
//!
//! ```
//! use opdiff::{Bool, Error, Operands, ndarray::Zip, ops::LessEqual};
//!
//! fn less_equal(_: &LessEqual, mut operands: Operands) -> Result<(), Error> {
//!     // Any dtype but `f32` is answered with `Error::Unsupported`.
//!     let (a, b) = (operands.inputs[0].array::<f32>()?, operands.inputs[1].array::<f32>()?);
//!     let out = operands.outputs[0].array::<Bool>()?;
//!     Zip::from(out).and_broadcast(a).and_broadcast(b).for_each(|out, a, b| *out = (a <= b).into());
//!     Ok(())
//! }
//!
//! opdiff::check(less_equal); // in a #[test]
//! ```
//!
//! [`Operator::new`] defines an operator of your own, from a signature and a formula over [`Real`].
//! [`Fuzz`] narrows or lengthens the run, [`replay`] runs case files, and [`serve`] turns kernels into a
//! worker for the `opdiff` command.
#![cfg_attr(
    not(feature = "host"),
    allow(dead_code, unused_imports, reason = "only the Python package uses all of the stages")
)]

// In the order of the layers: a module imports only from those before it. First come the small helpers.
mod disk;
mod error;
mod interrupt;
mod limits;
mod names;
mod noise;
mod panics;
mod scalar;
mod sorting;
mod sparse;
#[cfg(feature = "cli")]
mod statistics;
#[cfg(feature = "cli")]
mod terminal;
mod text;

mod case;

mod operator;

mod backend;
mod generate;

mod check;

mod shrink;

mod report;

mod run;

#[cfg(feature = "cli")]
mod bench;
#[cfg(feature = "cli")]
mod faults;

#[cfg(feature = "cli")]
mod cli;

#[cfg(feature = "host")]
#[doc(hidden)]
pub mod host;

use std::path::Path;

pub use backend::Kernels;
pub use backend::serve::serve;
pub use case::Allowance;
pub use error::RunError;
pub use generate::{Layouts, Values};
pub use opdiff_contract::{
    Bool, Call, DType, Element, Error, Format, Kernel, Op, Operands, Plan, Spec, Status, View, ViewMut,
};
pub use opdiff_contract::{half, ndarray, num_complex};
#[cfg(feature = "optimized")]
pub use opdiff_optimized::{Level, Optimized};
pub use opdiff_reference::Reference;
pub use operator::{Arguments, Attr, Attributes, Input, Literal, Operator, Output, Outputs, Real, Signature};
pub use report::{Finding, Report};
pub use run::Fuzz;

/// The operators, as their attributes.
pub mod ops {
    pub use opdiff_contract::ops::{
        AdaptiveMaxPool3d, LessEqual, MaxPool3dWithArgmax, Pool3d, PoolKind, Quant, ReduceProd,
        ReplicationPad,
    };
}

/// Fuzzes one kernel as [`Fuzz::new`] says.
///
/// # Panics
/// With the shrunk findings, if there are any, or if nothing could be checked.
#[track_caller]
pub fn check<O: Op>(kernel: impl Kernel<O> + Send + 'static) {
    assert_passes(&Kernels::new().with(kernel));
}

impl Operator {
    /// Fuzzes one kernel of this operator as [`Fuzz::new`] says. For other terms, give [`Fuzz::run`] the
    /// kernel in [`Kernels::with_operator`].
    ///
    /// # Panics
    /// With the shrunk findings, if there are any; if too little could be checked; or with the mistake, if
    /// the operator's definition has one.
    #[track_caller]
    pub fn check(&self, kernel: impl Fn(&Attributes, Operands) -> Result<(), Error> + Send + Sync + 'static) {
        assert_passes(&Kernels::new().with_operator(self, kernel));
    }
}

#[track_caller]
fn assert_passes(kernels: &Kernels) {
    match Fuzz::new().run(kernels) {
        Ok(report) => report.assert_passed(),
        Err(error) => panic!("{error}"),
    }
}

/// Checks `kernels` on a case file, or on a folder of them. Cases of other operators count as unsupported.
pub fn replay(path: impl AsRef<Path>, kernels: &Kernels) -> Result<Report, RunError> {
    let replay =
        run::Replay { seed: 0, shrink: false, recorded_suffices: false, settings: run::Settings::default() };
    replay.run(&[path.as_ref().into()], &kernels.backend()).map_err(RunError)
}

/// What this package's own binary, benchmarks and fuzz targets need. It may change in any release.
#[doc(hidden)]
pub mod internal {
    #[cfg(feature = "cli")]
    pub use crate::bench::Workload;
    #[cfg(feature = "cli")]
    pub use crate::cli::main;
    use crate::operator::Registry;

    /// Reads `text` as a case file, and says how many cases are sound.
    pub fn read_cases(text: &str) -> usize {
        let cases = crate::case::read::in_text(
            text,
            false,
            "text",
            std::path::Path::new("/nonexistent"),
            Registry::built_in(),
        );
        cases.flatten().filter(|found| found.case.admit(&found.case.request()).is_ok()).count()
    }

    /// Reads the file at `path` as a tensor, and says whether it is one.
    pub fn read_tensor(path: &std::path::Path) -> bool {
        crate::limits::set_tensor_bytes(1 << 24);
        crate::case::files::read_input(path, None, None).is_ok()
    }

    /// Reads `bytes` as each kind of message of the worker protocol, and says whether they are one.
    pub fn decode_message(bytes: &[u8]) -> bool {
        use crate::backend::protocol::{Hello, Order, Reply, receive};
        let order =
            receive::<Order>(&mut &*bytes).is_ok_and(|order| order.request(Registry::built_in()).is_ok());
        order | receive::<Hello>(&mut &*bytes).is_ok() | receive::<Reply>(&mut &*bytes).is_ok()
    }
}
