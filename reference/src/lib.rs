//! The definition of each operator, as scalar loops over ndarray views: obvious before fast.
#![forbid(unsafe_code)]

mod adaptive_max_pool3d;
mod float;
mod less_equal;
mod max_pool3d_with_argmax;
mod maximum;
mod pool3d;
mod reduce_prod;
mod replication_pad;
mod volume;

use opdiff_contract::ops::{
    AdaptiveMaxPool3d, LessEqual, MaxPool3dWithArgmax, Pool3d, ReduceProd, ReplicationPad,
};
use opdiff_contract::{Call, Error, Kernel, Plan};

/// The kernel whose answers are right by definition. It implements [`Kernel`] for every operator.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reference;

macro_rules! definitions {
    ($($op:ty => $function:path,)*) => {$(
        impl Kernel<$op> for Reference {
            fn plan(&self, call: &Call<$op>) -> Result<Box<dyn Plan>, Error> {
                $function.plan(call)
            }
        }
    )*};
}

definitions! {
    AdaptiveMaxPool3d => adaptive_max_pool3d::run,
    MaxPool3dWithArgmax => max_pool3d_with_argmax::run,
    Pool3d => pool3d::run,
    ReplicationPad => replication_pad::run,
    ReduceProd => reduce_prod::run,
    LessEqual => less_equal::run,
}

/// For a dtype or a kind that the contract's rules let through but no definition covers.
fn undefined(what: impl std::fmt::Display) -> Error {
    Error::Failed(format!("the reference has no definition for {what}"))
}
