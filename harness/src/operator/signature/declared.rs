//! A signature with its reference, as the stages see it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use opdiff_contract::{DType, Error, Spec};

use super::attr::Takes;
use super::call::DeclaredCall;
use super::input::Holds;
use super::read::Shapes;
use super::{Arguments, Attr, Foreign, Outputs, Signature};
use crate::case::{Attribute, Attrs};
use crate::operator::{AnyCall, Case, Definition, Draw, Length, Operator, Outline};
use opdiff_contract::profile::Facts;

pub type Formula = dyn Fn(&Arguments) -> Outputs + Send + Sync;

#[derive(Clone)]
pub enum Reference {
    Reals(Arc<Formula>),
    Foreign(Arc<dyn Foreign>),
}

pub struct Declared {
    pub signature: Signature,
    pub reference: Reference,
    /// Empty if the signature has a `flaw`.
    pub shapes: Shapes,
    attributes: Vec<Attribute>,
    flaw: Option<String>,
    /// What a reference without declared outputs has given for recent calls, and how many it gave at first.
    pub seen_outputs: Mutex<HashMap<String, Vec<Spec>>>,
    pub output_count: OnceLock<usize>,
}

impl Declared {
    pub fn new(signature: Signature, reference: Reference) -> Self {
        let attribute = |(name, attr): &(String, Attr)| Attribute {
            name: name.clone(),
            form: attr.form(),
            required: attr.default_for(None).is_none(),
        };
        let shapes = signature.read();
        Self {
            attributes: signature.attrs.iter().map(attribute).collect(),
            flaw: shapes.as_ref().err().map(|flaw| format!("{flaw:#}")),
            shapes: shapes.unwrap_or_default(),
            signature,
            reference,
            seen_outputs: Mutex::default(),
            output_count: OnceLock::new(),
        }
    }

    /// An error of the definition, which says nothing about a kernel.
    pub fn mistake(&self, cause: impl std::fmt::Display) -> Error {
        Error::Failed(format!("the definition of {} is wrong: {cause}", self.signature.name))
    }
}

impl Definition for Declared {
    fn name(&self) -> &str {
        &self.signature.name
    }

    fn dtypes(&self) -> &[DType] {
        &self.signature.dtypes
    }

    fn attributes(&self) -> &[Attribute] {
        &self.attributes
    }

    fn fact_names(&self) -> Vec<String> {
        let mut names = Vec::from(Facts::COMMON.map(String::from));
        for (name, _) in self.own_facts() {
            names.extend((!names.contains(&name)).then_some(name));
        }
        names
    }

    fn describe(&self) -> Vec<(String, String)> {
        let inputs = self.signature.inputs.iter().map(|(name, input)| {
            let holds = match &input.holds {
                Holds::Anything | Holds::AnyMagnitude => String::new(),
                Holds::Positive => ", positive".into(),
                Holds::Between(low, high) => format!(", from {low} to {high}"),
                Holds::IndexBelow(limit) => format!(", positions below {limit}"),
                Holds::Mask => ", may hold -inf".into(),
            };
            let none = input.no_position.map(|none| format!(" or {none}")).unwrap_or_default();
            let optional = if input.is_optional { " optional" } else { "" };
            (name.clone(), format!("an{optional} input {}{holds}{none}", input.written()))
        });
        let attrs = self.signature.attrs.iter().map(|(name, attr)| {
            let default = match attr.default_for(None) {
                None => "required".into(),
                Some(serde_json::Value::Null) => "optional".into(),
                Some(value) => format!("{value} by default"),
            };
            (name.clone(), format!("{}; {default}", attr.describe()))
        });
        inputs.chain(attrs).collect()
    }

    fn check(&self) -> Result<(), Error> {
        self.flaw.as_ref().map_or(Ok(()), |flaw| Err(self.mistake(flaw)))
    }

    fn call(
        self: Arc<Self>,
        attrs: &Attrs,
        inputs: &[Spec],
        outputs: Option<&[Spec]>,
    ) -> Result<Box<dyn AnyCall>, Error> {
        self.check()?;
        Ok(Box::new(DeclaredCall::new(self, attrs, inputs, outputs)))
    }

    fn draw(&self, draw: &mut Draw) -> Result<(Attrs, Vec<Spec>), Error> {
        self.check()?;
        self.draw_call(draw)
    }

    fn spoil(&self, draw: &mut Draw, case: &mut Case) -> Option<String> {
        self.spoil_call(draw, case)
    }

    fn lengths(&self, attrs: &Attrs, inputs: &[Spec]) -> Vec<Length> {
        self.bind(attrs, inputs).map(|binding| self.ties(&binding)).unwrap_or_default()
    }

    fn narrowed(&self, length: &str, values: &[usize]) -> Option<Operator> {
        let mut signature = self.signature.clone();
        let earlier =
            signature.lengths.iter().position(|own| own.0 == length).map(|at| signature.lengths.remove(at).1);
        let values = values
            .iter()
            .copied()
            .filter(|value| earlier.as_ref().is_none_or(|earlier| earlier.contains(value)));
        Some(Operator::of(Self::new(signature.lengths(length, values), self.reference.clone())))
    }

    fn input_name(&self, n: usize) -> Option<&str> {
        self.signature.inputs.get(n).map(|input| input.0.as_str())
    }

    fn has_own_dtype(&self, n: usize) -> bool {
        self.signature.inputs.get(n).is_some_and(|input| input.1.has_own_dtype())
    }

    fn outline(&self) -> Option<Outline> {
        Some(self.as_outline())
    }

    fn rules(&self) -> Vec<&str> {
        self.signature.rules.iter().map(|rule| rule.0.as_str()).collect()
    }

    fn default_of(&self, attribute: &str, dtype: DType) -> Option<&serde_json::Value> {
        self.signature.attrs.iter().find(|attr| attr.0 == attribute)?.1.default_for(Some(dtype))
    }

    fn required_inputs(&self) -> Option<usize> {
        Some(self.signature.required_inputs().len())
    }

    fn is_made(&self, n: usize) -> bool {
        self.signature.inputs.get(n).is_some_and(|input| input.1.source.is_some())
    }

    fn has_channels(&self) -> bool {
        self.signature.has_channels
    }

    fn fitted_inputs(&self, attrs: &Attrs, inputs: &[Spec]) -> Option<Vec<Spec>> {
        self.fitted(attrs, inputs).ok()
    }

    fn axis_attributes(&self) -> Vec<(&str, usize)> {
        let input = |attr: &Attr| match &attr.takes {
            Takes::AxisOf(name) => self.signature.position(name).ok(),
            Takes::Choices(_)
            | Takes::Integers(_)
            | Takes::Reals(_)
            | Takes::AxesOf(_)
            | Takes::DTypes(_)
            | Takes::Quantization
            | Takes::Lists(..) => None,
        };
        self.signature.attrs.iter().filter_map(|(name, attr)| Some((name.as_str(), input(attr)?))).collect()
    }

    fn choices(&self, attribute: &str) -> &[serde_json::Value] {
        match self.signature.attrs.iter().find(|attr| attr.0 == attribute).map(|attr| &attr.1.takes) {
            Some(Takes::Choices(choices) | Takes::DTypes(choices)) => choices,
            _ => &[],
        }
    }
}
