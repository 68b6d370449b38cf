//! References that are written in another language, and derive their bounds there.

use std::sync::Arc;

use opdiff_contract::{Error, Spec};

use super::bind::Binding;
use super::declared::{Declared, Reference};
use super::{Attr, Signature, attr::Takes};
use crate::case::{Allowance, Attrs, Tensor};
use crate::operator::{Answer, Operator};

/// A reference outside Rust. An [`Error::Failed`] is a mistake in it.
pub trait Foreign: Send + Sync {
    /// The outputs of a call, which has plain values. A refusal makes the call invalid.
    fn outputs(&self, attrs: &Attrs, inputs: &[Tensor]) -> Result<Vec<Spec>, Error>;
    /// The answer for each output.
    fn answers(&self, attrs: &Attrs, inputs: &[Tensor], allow: &[Allowance]) -> Result<Vec<Answer>, Error>;
}

impl Signature {
    #[doc(hidden)]
    pub fn foreign(self, reference: Arc<dyn Foreign>) -> Operator {
        Operator::of(Declared::new(self, Reference::Foreign(reference)))
    }
}

impl Declared {
    /// A foreign reference has rules of its own, which only running it shows.
    pub(super) fn check_foreign(&self, binding: &Binding, inputs: &[Spec]) -> Result<(), Error> {
        match self.reference {
            Reference::Reals(_) => Ok(()),
            Reference::Foreign(_) => self.outputs(binding, inputs).map(drop),
        }
    }
}

impl Attr {
    /// Choices that are not known until the program runs. All are of one [`Literal`](super::Literal) type.
    #[doc(hidden)]
    pub fn one_of(choices: Vec<serde_json::Value>) -> Self {
        Self::new(Takes::Choices(choices))
    }
}
