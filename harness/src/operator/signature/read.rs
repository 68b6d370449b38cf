//! Reads a signature, and finds the mistakes in it that show without a call.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use opdiff_contract::DType;

use super::attr::Takes;
use super::input::Holds;
use super::shape::{Expression, Lengths, Shape, Slack, is_name};
use super::{Attr, Declaration, Signature, is_real};
use crate::case::Form;
use crate::text::listed;
use opdiff_contract::profile::Facts;

#[derive(Default)]
pub struct Shapes {
    pub inputs: Vec<Shape>,
    pub outputs: Vec<OutputShape>,
    /// For each input that holds positions, what they stay below.
    pub index_limits: Vec<Option<Expression>>,
    /// The lengths outside groups, in order of appearance.
    pub names: Vec<String>,
}

pub enum OutputShape {
    /// With its dtype, if that is not the call's.
    Own(Shape, Option<DType>),
    LikeInput(usize),
}

impl Signature {
    /// The shapes of a signature that is sound.
    pub(super) fn read(&self) -> Result<Shapes> {
        self.check_names()?;
        self.shapes()
    }

    /// The attribute that is an axis of input `n`, if one is.
    pub(super) fn axis_of(&self, n: usize) -> Option<&String> {
        let is_own = |attr: &Attr| matches!(&attr.takes, Takes::AxisOf(input) if *input == self.inputs[n].0);
        self.attrs.iter().find(|attr| is_own(&attr.1)).map(|attr| &attr.0)
    }

    /// The number of the input of this name.
    pub(super) fn position(&self, input: &str) -> Result<usize> {
        let names = || self.inputs.iter().map(|own| &own.0);
        names()
            .position(|own| own == input)
            .with_context(|| format!("there is no input {input:?}; the signature has [{}]", listed(names())))
    }

    /// Checks all but the shapes.
    fn check_names(&self) -> Result<()> {
        let (inputs, mut seen) = (self.inputs.iter().map(|input| &input.0), BTreeSet::new());
        ensure!(is_name(&self.name), "its name must be made of letters, digits and underscores");
        for name in inputs.clone().chain(self.attrs.iter().map(|attr| &attr.0)) {
            ensure!(is_name(name), "{name:?} must be made of letters, digits and underscores");
            ensure!(seen.insert(name), "{name:?} is declared twice");
        }
        ensure!(
            self.inputs.iter().any(|input| input.1.dtype.is_none()),
            "it needs an input that has the call's dtype"
        );
        ensure!(!self.dtypes.is_empty(), "it takes no dtype");
        for dtype in self.inputs.iter().filter_map(|input| input.1.dtype).chain(self.dtypes.iter().copied()) {
            ensure!(is_real(dtype), "an input cannot be {dtype}: a reference computes with real numbers");
        }
        for (name, input) in &self.inputs {
            match input.holds {
                Holds::Between(low, high) => {
                    ensure!(
                        low <= high && (high - low).is_finite(),
                        "input {name}: {low} to {high} is no finite range"
                    )
                }
                Holds::IndexBelow(_) => ensure!(
                    input.dtype.is_some_and(DType::is_integer),
                    "input {name}: positions are integers"
                ),
                Holds::Anything | Holds::Positive | Holds::Mask => {}
            }
        }
        for (name, attr) in &self.attrs {
            ensure!(
                !Facts::COMMON.contains(&name.as_str()) && name != "out",
                "an attribute cannot be called {name:?}"
            );
            let has_values = match &attr.takes {
                Takes::Choices(choices) => {
                    !choices.is_empty() && choices.iter().all(|choice| attr.admits(choice))
                }
                Takes::Integers(range) => !range.is_empty(),
                Takes::Reals(range) => !range.is_empty() && (range.end() - range.start()).is_finite(),
                Takes::AxisOf(input) => {
                    self.position(input).map(|_| true).with_context(|| format!("attribute {name}"))?
                }
            };
            ensure!(has_values, "attribute {name} needs at least one value, and only finite ones");
            for (_, default) in &attr.defaults {
                ensure!(
                    attr.admits(default),
                    "attribute {name}: the default {default} is not {}",
                    attr.describe()
                );
            }
        }
        Ok(())
    }

    /// Reads the shapes, and checks that every name in them follows from the inputs of a call.
    fn shapes(&self) -> Result<Shapes> {
        let (mut shapes, mut ranked) = (Shapes::default(), BTreeSet::new());
        for (n, (name, input)) in self.inputs.iter().enumerate() {
            let shape = Shape::parse(&input.shape, name).with_context(|| format!("input {name}"))?;
            let open = shape
                .groups()
                .filter(|(group, slack)| *slack == Slack::Broadcast || !ranked.contains(*group))
                .count();
            ensure!(
                open <= 1 + usize::from(self.axis_of(n).is_some()),
                "input {name}: nothing says where one group of {:?} ends; add an attribute that is an axis of it",
                shape.text
            );
            ranked.extend(
                shape.groups().filter(|group| group.1 != Slack::Broadcast).map(|group| group.0.clone()),
            );
            shapes.inputs.push(shape);
        }

        let integers = self.attrs.iter().filter(|attr| attr.1.form() == Form::Int);
        let mut known: Lengths = integers.map(|attr| (attr.0.clone(), 1)).collect();
        let expressions = || shapes.inputs.iter().flat_map(Shape::expressions);
        let mut names = Vec::new();
        while let Some(name) =
            expressions().filter(|each| each.1 != Slack::Shorter).find_map(|each| each.0.sole_unknown(&known))
        {
            ensure!(!Facts::COMMON.contains(&name.as_str()), "a length cannot be called {name:?}");
            ensure!(
                self.attrs.iter().all(|attr| attr.0 != *name),
                "the length {name} is an attribute, but no integer"
            );
            known.insert(name.clone(), 1);
            names.push(name.clone());
        }
        if let Some((expression, _)) =
            expressions().find(|each| each.0.names().any(|name| !known.contains_key(name)))
        {
            bail!(
                "the lengths in {expression} do not follow from the inputs' shapes; give each an axis or an attribute"
            );
        }
        let check = |name: &String| {
            ensure!(
                known.contains_key(name),
                "there is no length {name:?}; the inputs have [{}]",
                listed(&names)
            );
            Ok(())
        };

        for (name, input) in &self.inputs {
            let limit = if let Holds::IndexBelow(limit) = &input.holds {
                Some(Expression::parse(limit)?)
            } else {
                None
            };
            limit
                .iter()
                .flat_map(Expression::names)
                .try_for_each(check)
                .with_context(|| format!("input {name}"))?;
            shapes.index_limits.push(limit);
        }
        for (name, values) in &self.lengths {
            check(name)?;
            ensure!(!values.is_empty(), "the length {name} is left with no value");
        }
        for (n, output) in self.outputs.iter().enumerate() {
            let output = match output {
                Declaration::Own(output) => output,
                Declaration::Like(input) => {
                    shapes.outputs.push(OutputShape::LikeInput(
                        self.position(input).with_context(|| format!("output {n}"))?,
                    ));
                    continue;
                }
            };
            let shape = Shape::parse(&output.shape, "").with_context(|| format!("output {n}"))?;
            shape
                .expressions()
                .flat_map(|each| each.0.names())
                .try_for_each(check)
                .with_context(|| format!("output {n}"))?;
            for (group, _) in shape.groups() {
                let is_known = shapes.inputs.iter().flat_map(Shape::groups).any(|own| own.0 == group);
                ensure!(is_known, "output {n}: no input has the group {group}");
            }
            shapes.outputs.push(OutputShape::Own(shape, output.dtype));
        }
        Ok(Shapes { names, ..shapes })
    }
}
