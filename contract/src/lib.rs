//! What every opdiff kernel agrees on: dtypes, strided views, the operators' attributes and rules,
//! refusals, and target profiles. Nothing here does arithmetic on tensor data.

mod call;
mod dtype;
mod error;
mod kernel;
pub mod ops;
pub mod profile;
mod spec;
mod view;

pub use call::Call;
pub use dtype::{Bool, DType, Element};
pub use error::{Error, Status};
pub use kernel::{Kernel, Operands, Plan};
pub use ops::Op;
pub use spec::{Format, MAX_RANK, Spec};
pub use view::{View, ViewMut};
pub use {half, ndarray, num_complex};
