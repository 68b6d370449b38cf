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
use crate::operator::{AnyCall, Case, Definition, Draw, Length, Operator};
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
        let own = self.attributes.iter().map(|attribute| &attribute.name).chain(&self.shapes.names).cloned();
        Facts::COMMON
            .map(String::from)
            .into_iter()
            .chain(own)
            .chain(self.axis_attributes().into_iter().map(|axis| last_axis_fact(axis.0)))
            .collect()
    }

    fn describe(&self) -> Vec<(String, String)> {
        let inputs = self.signature.inputs.iter().map(|(name, input)| {
            let holds = match &input.holds {
                Holds::Anything => String::new(),
                Holds::Positive => ", positive".into(),
                Holds::Between(low, high) => format!(", from {low} to {high}"),
                Holds::IndexBelow(limit) => format!(", positions below {limit}"),
                Holds::Mask => ", may hold -inf".into(),
            };
            (
                name.clone(),
                format!("an input {}[{}]{holds}", input.dtype.map_or("", DType::name), input.shape),
            )
        });
        let attrs = self.signature.attrs.iter().map(|(name, attr)| {
            let default =
                attr.default_for(None).map_or("required".into(), |value| format!("{value} by default"));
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
        self.signature.inputs.get(n).is_some_and(|input| input.1.dtype.is_some())
    }

    fn axis_attributes(&self) -> Vec<(&str, usize)> {
        let input = |attr: &Attr| match &attr.takes {
            Takes::AxisOf(name) => self.signature.position(name).ok(),
            Takes::Choices(_) | Takes::Integers(_) | Takes::Reals(_) => None,
        };
        self.signature.attrs.iter().filter_map(|(name, attr)| Some((name.as_str(), input(attr)?))).collect()
    }

    fn choices(&self, attribute: &str) -> &[serde_json::Value] {
        match self.signature.attrs.iter().find(|attr| attr.0 == attribute).map(|attr| &attr.1.takes) {
            Some(Takes::Choices(choices)) => choices,
            _ => &[],
        }
    }
}

/// The name of the fact that says whether the axis `attribute` is the last, however it is counted.
pub fn last_axis_fact(attribute: &str) -> String {
    format!("last_{attribute}")
}
