//! The operators that come with opdiff and have no optimized kernel. Each is one file, made with the same
//! public items as a user's own, and has PyTorch's meaning.
#![forbid(unsafe_code)]

/// What the definitions are written with; all of it is public.
mod door {
    pub use opdiff_contract::{DType, ndarray};

    pub use crate::operator::{Attr, Input, Operator, Real};
}

macro_rules! catalogue {
    ($($name:ident,)*) => {
        $(mod $name;)*

        pub fn operators() -> Vec<door::Operator> {
            vec![$($name::operator()),*]
        }
    };
}

catalogue! {
    softmax,
    log_softmax,
    layer_norm,
    rms_norm,
    matmul,
    cumsum,
    gather,
}
