//! The engine as the Python package drives it. None of this is a promise to other programs.

mod backward;
mod declare;
mod kernel;
mod runs;

pub use self::backward::with_gradients;
pub use self::declare::{answers, built_in, declare, dtypes, input_names, intervals, narrowed, probe};
pub use self::kernel::{Callback, Kernel};
pub use self::runs::{Call, Ran, bench, check, compare};
pub use crate::case::{Attrs, Tensor};
pub use crate::cli::{Launch, run as command};
pub use crate::names::dtype;
pub use crate::operator::{Answer, Batch, Foreign, Model};

/// Ends the run that is under way, as Ctrl-C does.
pub fn interrupt() {
    crate::interrupt::INTERRUPTED.store(true, std::sync::atomic::Ordering::Relaxed);
}
