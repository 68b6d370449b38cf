//! Reads a signature, and finds the mistakes in it that show without a call.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use opdiff_contract::DType;

use super::attr::Takes;
use super::input::Holds;
use super::shape::{Expression, Lengths, Shape, Slack, is_name};
use super::{Attr, Declaration, Input, Signature, is_real};
use crate::case::Form;
use crate::sorting::map_of;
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
    /// With what says its dtype.
    Own(Shape, Input),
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

    /// The inputs that every call has.
    pub(super) fn required_inputs(&self) -> &[(String, Input)] {
        &self.inputs[..self.inputs.iter().take_while(|input| !input.1.is_optional).count()]
    }

    /// Whether `input` takes its dtype from an attribute that is one, if from any.
    fn check_dtype_attr(&self, input: &Input) -> Result<()> {
        let Some(name) = &input.dtype_attr else { return Ok(()) };
        let is_dtype = self.attrs.iter().any(|attr| attr.0 == *name && attr.1.form() == Form::DType);
        ensure!(is_dtype, "there is no attribute {name:?} that is a dtype");
        Ok(())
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
            self.required_inputs().iter().any(|input| !input.1.has_own_dtype()),
            "it needs an input that has the call's dtype"
        );
        ensure!(!self.dtypes.is_empty(), "it takes no dtype");
        for dtype in self.inputs.iter().filter_map(|input| input.1.dtype).chain(self.dtypes.iter().copied()) {
            ensure!(is_real(dtype), "an input cannot be {dtype}: a reference computes with real numbers");
        }
        let required = self.required_inputs().len();
        for (n, (name, input)) in self.inputs.iter().enumerate() {
            ensure!(
                input.is_optional || n < required,
                "input {name} follows an optional one, so it must be one too"
            );
            self.check_dtype_attr(input).with_context(|| format!("input {name}"))?;
            ensure!(
                input.no_position.is_none_or(|none| none < 0 && matches!(input.holds, Holds::IndexBelow(_))),
                "input {name}: `or_none` takes a negative number, and follows `index_below`"
            );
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
                Holds::Anything | Holds::AnyMagnitude | Holds::Positive | Holds::Mask => {}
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
                Takes::DTypes(dtypes) => {
                    !dtypes.is_empty() && dtypes.iter().filter_map(super::arguments::as_dtype).all(is_real)
                }
                Takes::Quantization => true,
                Takes::Lists(counts, range) => !counts.is_empty() && !range.is_empty(),
                Takes::AxisOf(input) | Takes::AxesOf(input) => {
                    let n = self.position(input).with_context(|| format!("attribute {name}"))?;
                    ensure!(n < required, "attribute {name}: the input {input} is optional");
                    true
                }
            };
            let mut earlier = self.attrs.iter().take_while(|own| own.0 != *name);
            ensure!(
                attr.twin
                    .as_ref()
                    .is_none_or(|twin| attr.span.is_some() && earlier.any(|own| own.0 == *twin)),
                "attribute {name}: `often_like` follows `drawn`, and takes an earlier attribute"
            );
            ensure!(
                attr.span.is_none() || matches!(attr.takes, Takes::Integers(_) | Takes::Lists(..)),
                "attribute {name}: `drawn` is for a range of integers or a list"
            );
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

        // An attribute that is drawn after the lengths cannot be part of one.
        let integers = self.attrs.iter().filter(|attr| attr.1.form() == Form::Int);
        for (name, _) in integers.clone().filter(|attr| attr.1.span.is_some()) {
            let mut names = shapes.inputs.iter().flat_map(Shape::expressions).flat_map(|each| each.0.names());
            ensure!(
                names.all(|own| own != name),
                "attribute {name} is part of a shape; use `usually`, not `drawn`"
            );
        }
        let required = &shapes.inputs[..self.required_inputs().len()];
        let mut known: Lengths = map_of(integers.map(|attr| (attr.0.clone(), 1)));
        let expressions = || shapes.inputs.iter().flat_map(Shape::expressions);
        let mut names = Vec::new();
        while let Some(name) = required
            .iter()
            .flat_map(Shape::expressions)
            .filter(|each| each.1 != Slack::Shorter)
            .find_map(|each| each.0.sole_unknown(&known))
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
        let listed_lengths = self.lengths.iter().map(|own| (&own.0, own.1.len()));
        for (name, count) in listed_lengths.chain(self.usual.iter().map(|own| (&own.0, own.1.len()))) {
            check(name)?;
            ensure!(count > 0, "the length {name} is left with no value");
        }
        for (n, output) in self.outputs.iter().enumerate() {
            let output = match output {
                Declaration::Own(output) => output,
                Declaration::Like(input) => {
                    let like = self.position(input).with_context(|| format!("output {n}"))?;
                    ensure!(like < required.len(), "output {n}: the input {input} is optional");
                    shapes.outputs.push(OutputShape::LikeInput(like));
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
                let is_known = required.iter().flat_map(Shape::groups).any(|own| own.0 == group)
                    || self.computed.iter().any(|own| own.0 == *group);
                ensure!(is_known, "output {n}: no input has the group {group}");
            }
            self.check_dtype_attr(output).with_context(|| format!("output {n}"))?;
            shapes.outputs.push(OutputShape::Own(shape, output.clone()));
        }
        Ok(Shapes { names, ..shapes })
    }
}
