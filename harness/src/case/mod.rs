//! A case: one call with its values and its place in memory, and the files that hold cases.

mod allowance;
pub mod element;
pub mod files;
pub mod find;
pub mod json;
mod kind;
pub mod layout;
pub mod profile;
pub mod read;
mod schema;
mod sharing;
mod tensor;
pub mod write;

use std::path::PathBuf;
use std::sync::Arc;

use opdiff_contract::profile::Profile;
use opdiff_contract::{Spec, Status};
use serde_json::{Map, Value};
pub use tensor::{Tensor, for_each_offset, unravel};

pub use allowance::Allowance;
pub use kind::Kind;
pub use layout::Layouts;
pub use schema::{Attribute, Form, Names, Schema};
pub use sharing::{Abilities, Share};

/// The version of the case, profile and known-findings formats.
pub const VERSION: i128 = 1;

/// Attributes by name.
pub type Attrs = Map<String, Value>;

/// A call of an operator of type `O`.
#[derive(Clone, Debug)]
pub struct Case<O> {
    pub name: Option<String>,
    pub op: O,
    /// As given: defaults are not filled in.
    pub attrs: Attrs,
    pub inputs: Vec<Tensor>,
    /// What the caller supplies, without values; `None` for inferred and packed.
    pub outputs: Option<Vec<Tensor>>,
    /// The inputs that lie in another's storage.
    pub shares: Vec<Share>,
    /// Whether the first output is the first input.
    pub in_place: bool,
    pub profile: Option<Arc<Profile>>,
    /// An answer recorded elsewhere, in which an output without values is one that was not recorded; and how it may lawfully differ from the reference's.
    pub expect: Option<Vec<Tensor>>,
    pub allow: Vec<Allowance>,
    pub expect_error: Option<Status>,
    /// The rule under which the call must be refused.
    pub breaks: Option<String>,
    /// Calls to make just before this one, or at the same time from other threads if `concurrent`.
    pub earlier: Vec<Self>,
    pub concurrent: bool,
    /// The folder in which a device has left its outputs, to be judged instead of a backend's.
    pub dumps: Option<PathBuf>,
}

impl<O: Schema> Case<O> {
    pub fn new(op: O, attrs: Attrs, inputs: Vec<Tensor>) -> Self {
        Self {
            name: None,
            op,
            attrs,
            inputs,
            outputs: None,
            shares: Vec::new(),
            in_place: false,
            profile: None,
            expect: None,
            allow: Vec::new(),
            expect_error: None,
            breaks: None,
            earlier: Vec::new(),
            concurrent: false,
            dumps: None,
        }
    }

    pub fn input_specs(&self) -> Vec<Spec> {
        self.inputs.iter().map(|input| input.spec.clone()).collect()
    }

    /// The size by which findings are compared.
    pub fn input_elements(&self) -> usize {
        self.inputs.iter().fold(0, |sum, input| sum.saturating_add(input.spec.len()))
    }

    /// Inputs, then supplied outputs.
    pub fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        self.inputs.iter().chain(self.outputs.iter().flatten())
    }

    pub fn tensors_mut(&mut self) -> impl Iterator<Item = &mut Tensor> {
        self.inputs.iter_mut().chain(self.outputs.iter_mut().flatten())
    }

    /// The call in one line, without values.
    pub fn summary(&self) -> String {
        let inputs = crate::text::listed(self.inputs.iter().map(|input| &input.spec));
        format!("{}({inputs}) {}{}", self.op.name(), Value::Object(self.attrs.clone()), self.sharing())
    }

    /// The same calls at the same time, with one of the `earlier` ones as the case's own.
    pub fn led_by(mut self, other: usize) -> Self {
        let (mut earlier, name) = (std::mem::take(&mut self.earlier), self.name.take());
        let lead = std::mem::replace(&mut earlier[other], Self { concurrent: false, ..self });
        Self { earlier, name, concurrent: true, ..lead }
    }
}
