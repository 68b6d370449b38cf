//! What every opdiff kernel agrees on: dtypes, strided views, the operators' attributes and rules,
//! and refusals. Nothing here does arithmetic on tensor data.
//!
//! What is hidden from these pages is only for opdiff's own crates, which are released together. It may
//! change in any release.

mod call;
mod dtype;
mod error;
mod kernel;
pub mod ops;
#[doc(hidden)]
pub mod profile;
mod spec;
mod view;

pub use call::{Call, check_outputs};
pub use dtype::{Bool, DType, Element};
pub use error::{Error, Status};
pub use kernel::{Kernel, Operands, Plan};
pub use ops::Op;
pub use spec::{Format, MAX_RANK, Spec};
pub use view::{View, ViewMut};
pub use {half, ndarray, num_complex};
