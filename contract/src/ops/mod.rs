//! The operators: their attributes, rules and output shapes.

mod adaptive_max_pool3d;
mod less_equal;
mod max_pool3d_with_argmax;
mod pool3d;
mod pooling;
mod reduce_prod;
mod replication_pad;

use std::fmt::Debug;

pub use adaptive_max_pool3d::AdaptiveMaxPool3d;
pub use less_equal::LessEqual;
pub use max_pool3d_with_argmax::MaxPool3dWithArgmax;
pub use pool3d::{Pool3d, PoolKind, Quant};
pub use reduce_prod::ReduceProd;
pub use replication_pad::ReplicationPad;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::require;
use crate::profile::Facts;
use crate::{DType, Error, Spec};

/// An operator is its attributes. Lists stay raw `i64`s, so that invalid calls can be written down.
pub trait Op: sealed::Sealed + Clone + Debug + Serialize + DeserializeOwned + Send + Sync + 'static {
    /// The name used in case files.
    const NAME: &'static str;
    /// The dtypes its inputs may have.
    const DTYPES: &'static [DType];
    /// Its attributes, as case files spell them.
    #[doc(hidden)]
    const ATTRIBUTES: &'static [Attribute];
    /// The names that [`Op::facts`] adds.
    #[doc(hidden)]
    const FACTS: &'static [&'static str] = &[];

    /// Applies the rules and gives the outputs, packed.
    fn infer(&self, inputs: &[Spec]) -> Result<Vec<Spec>, Error>;

    /// What a profile may ask about a valid call, beyond what it can ask of every operator.
    #[doc(hidden)]
    fn facts(&self, _inputs: &[Spec], _outputs: &[Spec]) -> Facts {
        Facts::default()
    }
}

mod sealed {
    pub trait Sealed {}
}

/// The description of one attribute.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Attribute {
    /// Its key in a case's `attrs`.
    pub name: &'static str,
    /// The kind of value it takes.
    pub form: Form,
    /// Whether it has no default.
    pub required: bool,
}

impl Attribute {
    const fn required(name: &'static str, form: Form) -> Self {
        Self { name, form, required: true }
    }

    const fn optional(name: &'static str, form: Form) -> Self {
        Self { name, form, required: false }
    }
}

/// The kind of value an attribute takes.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// A list of integers.
    Ints,
    /// True or false.
    Flag,
    /// The name of a dtype.
    DType,
    /// One of these words.
    Word(&'static [&'static str]),
    /// A [`Quant`].
    Quant,
}

/// The operator's `N` inputs, once their number, sizes and dtypes are in order.
fn checked_inputs<O: Op, const N: usize>(inputs: &[Spec]) -> Result<&[Spec; N], Error> {
    let reason = || format!("{} takes {N}, got {}", O::NAME, inputs.len());
    if inputs.len() < N {
        return Err(Error::missing("inputs", reason()));
    }
    let inputs: &[Spec; N] = inputs.try_into().map_err(|_| Error::invalid("inputs", reason()))?;
    for input in inputs {
        input.check()?;
        let names = || O::DTYPES.iter().map(|dtype| dtype.name()).collect::<Vec<_>>().join(", ");
        require!(
            O::DTYPES.contains(&input.dtype),
            "dtype",
            "{} takes {}; got {}",
            O::NAME,
            names(),
            input.dtype
        );
    }
    Ok(inputs)
}

/// Hands back inferred outputs whose sizes can be represented.
fn checked_outputs(outputs: Vec<Spec>) -> Result<Vec<Spec>, Error> {
    outputs.iter().try_for_each(Spec::check)?;
    Ok(outputs)
}

/// A non-negative length worked out in wide arithmetic. One that is too long stays too long, and
/// [`checked_outputs`] refuses it.
fn length(wide: i128) -> usize {
    wide.try_into().unwrap_or(usize::MAX)
}
