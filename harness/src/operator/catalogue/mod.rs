//! The operators that come with opdiff and have no optimized kernel. Each operator or family is one file, made with
//! the same public items as a user's own, and has PyTorch's meaning.
#![forbid(unsafe_code)]

mod flat;
mod window;

/// What the definitions are written with; all of it is public.
mod door {
    pub use opdiff_contract::{DType, ndarray};

    pub use crate::operator::{Arguments, Attr, Attributes, Input, Operator, Output, Real, Signature};
}

macro_rules! catalogue {
    (alone: $($one:ident)*; families: $($family:ident)*) => {
        $(mod $one;)*
        $(mod $family;)*

        pub fn operators() -> Vec<door::Operator> {
            [vec![$($one::operator()),*], $($family::operators()),*].concat()
        }
    };
}

catalogue! {
    alone: softmax log_softmax layer_norm rms_norm matmul cumsum gather scatter_add group_norm attention
        rotary_embedding cross_entropy top_k cast;
    families: quantization reductions activations elementwise comparisons convolution max_pooling pooling padding
}
