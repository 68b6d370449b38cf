//! Operators as values: what makes a call valid, how to draw one, and what its answer is. The stages know
//! operators only through [`Operator`] and [`Request`].
//!
//! A definition is either a [`Signature`] with a reference over [`Real`], or one of the six [`typed`]
//! operators, which bring their own rules, drawing and ties.

mod answer;
mod bound;
mod call;
mod catalogue;
mod domain;
mod draw;
pub mod edit;
mod formula;
mod outline;
mod real;
mod registry;
mod request;
mod signature;
pub mod typed;
mod wide;

use std::fmt;
use std::sync::Arc;

use opdiff_contract::{DType, Error, Spec};
use serde_json::Value;

pub use self::answer::Answer;
pub use self::bound::Bound;
pub use self::call::{AnyCall, Situations};
pub use self::domain::Domain;
pub use self::draw::Draw;
pub use self::formula::{Arithmetic, Formula, Term};
pub use self::outline::{Extent, Outline, Port, PortType};
pub use self::real::Real;
#[cfg(feature = "host")]
pub use self::real::{Batch, Model};
pub use self::registry::Registry;
pub use self::request::Request;
pub use self::signature::{
    Arguments, Attr, Attributes, DeclaredCall, Foreign, Input, Literal, Output, Outputs, Signature,
};
use crate::case::{Attribute, Attrs, Schema};

pub type Case = crate::case::Case<Operator>;

/// An operator: the calls that are valid, and the reference that answers them. Cloning one is cheap.
///
/// [`Operator::new`] defines your own, [`Operator::built_in`] gives one of opdiff's, and [`Operator::check`]
/// fuzzes a kernel against either.
#[derive(Clone)]
pub struct Operator(Arc<dyn Definition>);

/// All that the stages may ask of an operator. An [`Error::Failed`] is a mistake in the definition.
pub trait Definition: Send + Sync {
    fn name(&self) -> &str;
    /// Those that a call may have.
    fn dtypes(&self) -> &[DType];
    fn attributes(&self) -> &[Attribute];
    fn fact_names(&self) -> Vec<String>;
    /// Each input or attribute by name, with what it takes.
    fn describe(&self) -> Vec<(String, String)>;
    /// An error if the attributes cannot even be written down as a call.
    fn call(
        self: Arc<Self>,
        attrs: &Attrs,
        inputs: &[Spec],
        outputs: Option<&[Spec]>,
    ) -> Result<Box<dyn AnyCall>, Error>;
    /// The attributes and packed inputs of a call that is valid by the generator's own reckoning.
    fn draw(&self, draw: &mut Draw) -> Result<(Attrs, Vec<Spec>), Error>;
    /// Breaks one of this operator's own rules in a valid case, and names it; `None` to be asked again.
    fn spoil(&self, draw: &mut Draw, case: &mut Case) -> Option<String>;
    /// The lengths by which a valid call can shrink.
    fn lengths(&self, attrs: &Attrs, inputs: &[Spec]) -> Vec<Length>;

    /// Finds the mistakes that show without a call.
    fn check(&self) -> Result<(), Error> {
        Ok(())
    }

    /// Whether it is one of the six that every backend has heard of, and that take formats.
    fn is_typed(&self) -> bool {
        false
    }

    /// Whether there are valid calls of this dtype in this one of the [`AnyCall::forms`].
    fn has_form(&self, _: DType, _form: &str) -> bool {
        true
    }

    /// The same operator with a named length held to these values; `None` if it has no signature.
    fn narrowed(&self, _length: &str, _values: &[usize]) -> Option<Operator> {
        None
    }

    fn input_name(&self, _input: usize) -> Option<&str> {
        None
    }

    /// Whether an input keeps its dtype, whatever the call's.
    fn has_own_dtype(&self, _input: usize) -> bool {
        false
    }

    /// Its tensors and lengths by name, if it has a signature.
    fn outline(&self) -> Option<Outline> {
        None
    }

    /// What must hold of a call beside its shapes, for people to read.
    fn rules(&self) -> Vec<&str> {
        Vec::new()
    }

    /// The value of an attribute in a call of this dtype that gives none, if the operator has a signature.
    fn default_of(&self, _attribute: &str, _: DType) -> Option<&Value> {
        None
    }

    /// How many inputs a call must have, if it may have more.
    fn required_inputs(&self) -> Option<usize> {
        None
    }

    /// Whether an input's values are made from the others'; see [`AnyCall::made_input`].
    fn is_made(&self, _input: usize) -> bool {
        false
    }

    /// Whether axis 1 of its tensors is their channels.
    fn has_channels(&self) -> bool {
        false
    }

    /// The inputs that a call must have after an edit, where their shapes or dtypes follow from the rest of it.
    fn fitted_inputs(&self, _: &Attrs, _inputs: &[Spec]) -> Option<Vec<Spec>> {
        None
    }

    /// Each attribute that is an axis, with the input that it is an axis of.
    fn axis_attributes(&self) -> Vec<(&str, usize)> {
        Vec::new()
    }

    /// The values of an attribute, if they are listed.
    fn choices(&self, _attribute: &str) -> &[Value] {
        &[]
    }
}

/// A length of a call, with the axes that shrink together when it does.
#[derive(Clone, Debug)]
pub struct Length {
    /// What stands before its value in a diagnosis, such as `d =` or `channels`.
    pub label: String,
    pub len: usize,
    pub axes: Vec<TiedAxis>,
    /// The shorter values that it may have, in order, if they are listed.
    pub shorter: Vec<usize>,
    /// The attribute that it also is.
    pub attribute: Option<String>,
}

#[derive(Clone, Copy, Debug)]
pub struct TiedAxis {
    pub input: usize,
    pub axis: usize,
    /// How much the axis grows when the length grows by one.
    pub step: i64,
}

impl Operator {
    pub(crate) fn of(definition: impl Definition + 'static) -> Self {
        Self(Arc::new(definition))
    }

    /// The name in case files and reports.
    pub fn name(&self) -> &str {
        self.0.name()
    }

    pub(crate) fn definition(&self) -> &dyn Definition {
        &*self.0
    }

    pub(crate) fn dtypes(&self) -> &[DType] {
        self.0.dtypes()
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Schema for Operator {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn attributes(&self) -> &[Attribute] {
        self.0.attributes()
    }

    fn fact_names(&self) -> Vec<String> {
        self.0.fact_names()
    }
}

impl fmt::Debug for Operator {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// An error of a definition as an error of the run, since no kernel is to blame for it.
pub fn mistake(error: Error) -> anyhow::Error {
    if let Error::Failed(message) = error { anyhow::anyhow!(message) } else { error.into() }
}
