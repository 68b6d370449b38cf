//! One call of any operator.

use std::any::Any;
use std::borrow::Cow;

use opdiff_contract::profile::Facts;
use opdiff_contract::{Error, Spec};

use super::{Answer, Arithmetic, Domain, Formula};
use crate::case::{Allowance, Attrs, Tensor};

/// Situations by name, with whether each is met. Every call of an operator lists the same names.
pub type Situations = Vec<(Cow<'static, str>, bool)>;

/// Only `check`, `attrs` and `outputs` may be asked of an invalid call.
pub trait AnyCall: Any + Send + Sync {
    fn check(&self) -> Result<(), Error>;
    /// With the defaults filled in.
    fn attrs(&self) -> Attrs;
    fn outputs(&self) -> &[Spec];
    fn facts(&self) -> Facts;
    /// The reference's answer for each output, given the values of the inputs. It owes nothing to strides.
    fn answers(&self, inputs: &[Tensor], allow: &[Allowance]) -> Result<Vec<Answer>, Error>;
    fn arithmetic(&self) -> Arithmetic;
    fn situations(&self) -> Situations;

    /// What goes into the output elements at `index`. Ties, and the bounds of means and products, follow
    /// from it. It has no terms where the arithmetic is [`Arithmetic::Derived`].
    fn formula(&self, _index: &[usize]) -> Formula {
        Formula::of(Vec::new())
    }

    /// The form of the attributes, which coverage crosses with dtype and format; exactly one is met.
    fn forms(&self) -> Situations {
        vec![("any attributes".into(), true)]
    }

    /// About how many steps a reference over `Real` takes.
    fn work(&self) -> Option<u64> {
        None
    }

    fn domain(&self, _input: usize) -> Domain {
        Domain::Anything
    }

    /// The values of an input that is [made](super::Definition::is_made) from the other `inputs`.
    fn made_input(&self, input: usize, inputs: &[Tensor]) -> Result<Tensor, Error> {
        Ok(inputs[input].clone())
    }

    /// A line for the diagnosis of a wrong element.
    fn explain(&self, _inputs: &[Tensor], _output: usize, _index: &[usize]) -> Result<Option<String>, Error> {
        Ok(None)
    }
}
