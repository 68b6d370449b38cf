//! Works out what each parameter of a prototype stands for, and so which calls the function can take.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use opdiff_contract::DType;
use opdiff_contract::profile::{Condition, Row};
use serde_json::{Value, json};

use super::prototype::{Declaration, Type, type_name};
use crate::case::json::Json;
use crate::case::{Attribute, Form, Schema, read};
use crate::names;
use crate::operator::{Operator, Outline, Port, PortType};
use crate::sorting::{self, map_of};
use crate::text::listed;

/// What is passed for a parameter.
#[derive(Clone, PartialEq)]
pub enum Source {
    /// The inputs are numbered first, and then the outputs.
    Tensor(usize),
    /// The length of this axis of a tensor.
    Axis(usize, usize),
    /// A length, a group's product or an attribute; or this value of a list.
    Fact(String, usize),
    /// An attribute that is an axis, counted from the front.
    AxisAttribute(String),
    /// The default stream.
    Null,
}

pub struct Matching<'a> {
    op: &'a Operator,
    outline: Outline,
    parameters: &'a [Declaration],
    pub sources: Vec<Option<Source>>,
    /// How many inputs the function gets.
    inputs: usize,
    /// The value of each fact in all calls that it takes.
    fixed: BTreeMap<String, Vec<Value>>,
}

impl<'a> Matching<'a> {
    /// `settings` give values to what the function has no parameter for.
    pub fn new(op: &'a Operator, parameters: &'a [Declaration], settings: &[(&str, &str)]) -> Result<Self> {
        let outline =
            op.definition().outline().filter(|outline| !outline.outputs.is_empty()).with_context(|| {
                format!("{} names no lengths and outputs, so its kernel needs opdiff.h", op.name())
            })?;
        let sources = vec![None; parameters.len()];
        let mut matching = Self { op, outline, parameters, sources, inputs: 0, fixed: BTreeMap::new() };
        for (name, value) in settings {
            matching.set(name, value).with_context(|| format!("{name}={value}"))?;
        }
        matching.match_tensors()?;
        matching.match_dtypes()?;
        matching.match_numbers()?;
        matching.fix_attributes()?;
        matching.fix_extents()?;
        Ok(matching)
    }

    pub fn dtype(&self) -> Result<DType> {
        let name = self.fixed.get("dtype").and_then(|values| values[0].as_str());
        names::dtype(name.context("the pointers do not tell the dtype; add one, such as dtype=bf16")?)
    }

    /// The conditions that a call must meet.
    pub fn row(&self) -> Row {
        map_of(self.fixed.iter().map(|(fact, values)| (fact.clone(), Condition::OneOf(values.clone()))))
    }

    /// What each parameter stands for, for people to read.
    pub fn describe(&self) -> String {
        let ports = self.ports();
        listed(self.parameters.iter().zip(self.sources.iter().flatten()).map(
            |(Declaration { name, .. }, source)| {
                let own = match source {
                    Source::Tensor(n) => &ports[*n].name,
                    Source::Fact(fact, _) if !name.starts_with(&format!("{fact}_")) => fact,
                    Source::Fact(..) | Source::Axis(..) | Source::AxisAttribute(_) | Source::Null => name,
                };
                if own == name { name.clone() } else { format!("{name} = {own}") }
            },
        ))
    }

    fn ports(&self) -> Vec<Port> {
        [&self.outline.inputs[..self.inputs], &self.outline.outputs].concat()
    }

    fn attribute(&self, name: &str) -> Option<&'a Attribute> {
        self.op.attributes().iter().find(|attribute| attribute.name == name)
    }

    fn fix(&mut self, fact: &str, value: Value) -> Result<()> {
        let fixed = &self.fixed.entry(fact.into()).or_insert_with(|| vec![value.clone()])[0];
        ensure!(*fixed == value, "{fact} cannot be both {fixed} and {value}");
        Ok(())
    }

    fn set(&mut self, name: &str, text: &str) -> Result<()> {
        let extents = self.outline.extents.iter().map(|extent| &*extent.name);
        let all: Vec<_> =
            self.op.attributes().iter().map(|own| &*own.name).chain(extents).chain(["dtype"]).collect();
        let name = names::word("setting", name, &all)?.to_owned();
        let value = match self.attribute(&name) {
            Some(Attribute { form: Form::Quant, .. }) => bail!("a quantization needs opdiff.h"),
            Some(_) => {
                let json = Json::parse(text).unwrap_or_else(|_| Json::Text(text.into()));
                read::attrs(self.op, &Json::Object(vec![(name.clone(), json)]))?
                    .remove(&name)
                    .unwrap_or_default()
            }
            None if name == "dtype" => json!(names::dtype(text)?),
            None => json!(text.parse::<u32>().context("a length is a whole number")?),
        };
        self.fix_attribute(&name, &value)
    }

    /// A list is fixed if all its values are one and the same.
    fn fix_attribute(&mut self, name: &str, value: &Value) -> Result<()> {
        match value.as_array().map(Vec::as_slice) {
            None => self.fix(name, value.clone()),
            Some([]) => self.fix(&format!("{name}_count"), json!(0)),
            Some([only]) => self.fix(name, only.clone()),
            Some(_) => bail!("give one value for all axes, or parameters {name}_0, {name}_1 and so on"),
        }
    }

    /// A pointer with a tensor's name is that tensor. The others are the inputs and the outputs in order.
    fn match_tensors(&mut self) -> Result<()> {
        let is_pointer = |at: &usize| matches!(self.parameters[*at].kind, Type::Pointer(_));
        let mut pointers: Vec<_> = (0..self.parameters.len()).filter(is_pointer).collect();
        let Outline { inputs, outputs, .. } = &self.outline;
        let required = inputs.iter().filter(|input| input.given_fact.is_none()).count();
        self.inputs = pointers.len().saturating_sub(outputs.len());
        ensure!(
            (required..=inputs.len()).contains(&self.inputs),
            "it has {} pointers, but the tensors of {} are {}",
            pointers.len(),
            self.op.name(),
            listed(inputs.iter().chain(outputs).map(|port| &port.name))
        );
        // What is const cannot be an output, wherever it stands.
        sorting::sort_by_key(&mut pointers, |&at| !self.parameters[at].is_const);
        let mut unnamed = Vec::new();
        for (n, port) in self.ports().iter().enumerate() {
            match pointers.iter().position(|&at| self.parameters[at].name == port.name) {
                Some(found) => self.sources[pointers.remove(found)] = Some(Source::Tensor(n)),
                None => unnamed.push(n),
            }
        }
        for (at, n) in pointers.into_iter().zip(unnamed) {
            self.sources[at] = Some(Source::Tensor(n));
        }
        for (n, input) in self.outline.inputs.clone().into_iter().enumerate() {
            input.given_fact.iter().try_for_each(|fact| self.fix(fact, json!(n < self.inputs)))?;
        }
        Ok(())
    }

    fn match_dtypes(&mut self) -> Result<()> {
        let ports = self.ports();
        let mut pointers = Vec::new();
        for (parameter, source) in self.parameters.iter().zip(&self.sources) {
            if let (Type::Pointer(Some(dtype)), Some(Source::Tensor(n))) = (parameter.kind, source) {
                pointers.push((&parameter.name, dtype, &ports[*n]));
            }
        }
        // `uint16_t` is also how C holds the bits of a 16-bit float, so it does not tell the dtype.
        for &(_, dtype, port) in pointers.iter().filter(|pointer| pointer.1 != DType::U16) {
            let fact = match &port.dtype {
                PortType::OfCall => "dtype",
                PortType::OfAttribute(name) => name,
                PortType::Fixed(_) => continue,
            };
            self.fixed.entry(fact.into()).or_insert_with(|| vec![json!(dtype)]);
        }
        let call = self.dtype()?;
        ensure!(
            self.op.dtypes().contains(&call),
            "{} takes {}, not {call}",
            self.op.name(),
            listed(self.op.dtypes())
        );
        for (name, given, port) in pointers {
            let right = match &port.dtype {
                PortType::OfCall => call,
                PortType::Fixed(dtype) => *dtype,
                PortType::OfAttribute(attribute) => {
                    let fixed = self.fixed.get(attribute).map(|values| &values[0]);
                    let name =
                        fixed.or(self.op.definition().default_of(attribute, call)).and_then(Value::as_str);
                    name.map_or(Ok(call), names::dtype)?
                }
            };
            let holds_bits = matches!(given, DType::U8 | DType::U16)
                && given.size() == right.size()
                && !right.is_integer();
            ensure!(
                given == right || holds_bits,
                "{name} points at {}, but {} is {right}",
                type_name(given),
                port.name
            );
        }
        Ok(())
    }

    fn named_source(&self, name: &str) -> Option<Source> {
        let is_axis = self.op.definition().axis_attributes().iter().any(|own| own.0 == name);
        let is_number =
            |own: &Attribute| matches!(own.form, Form::Int | Form::Real | Form::Flag | Form::Ints);
        if self.attribute(name).is_some_and(is_number) {
            return Some(if is_axis {
                Source::AxisAttribute(name.into())
            } else {
                Source::Fact(name.into(), 0)
            });
        }
        if let Some(extent) =
            self.outline.extents.iter().find(|extent| extent.name.eq_ignore_ascii_case(name))
        {
            return Some(Source::Fact(extent.name.clone(), 0));
        }
        let (stem, at) =
            name.rsplit_once('_').and_then(|(stem, at)| Some((stem, at.parse::<u8>().ok()?.into())))?;
        match self.attribute(stem) {
            Some(list) => (list.form == Form::Ints).then(|| Source::Fact(stem.into(), at)),
            None => self.ports().iter().position(|port| port.name == stem).map(|n| Source::Axis(n, at)),
        }
    }

    /// The highest place in a list, or 0 for any other fact, that is passed.
    fn passed(&self, fact: &str) -> Option<usize> {
        let place = |source: &Source| match source {
            Source::Fact(own, at) if own == fact => Some(*at),
            Source::AxisAttribute(own) if own == fact => Some(0),
            _ => None,
        };
        self.sources.iter().flatten().filter_map(place).max()
    }

    /// How many axes of an input are passed one by one.
    fn passed_axes(&self, input: usize) -> usize {
        self.sources.iter().filter(|source| matches!(source, Some(Source::Axis(n, _)) if *n == input)).count()
    }

    /// The extents that the function is not told, and that no setting fixes.
    fn open_extents(&self) -> Vec<(String, bool)> {
        let open = self.outline.extents.iter().filter(|extent| {
            self.passed(&extent.name).is_none()
                && !self.fixed.contains_key(&extent.name)
                && self.passed_axes(extent.input) == 0
        });
        open.map(|extent| (extent.name.clone(), extent.is_group)).collect()
    }

    /// An integer with a name of its own is the next length that no other parameter names.
    fn match_numbers(&mut self) -> Result<()> {
        for (at, Declaration { name, kind, .. }) in self.parameters.iter().enumerate() {
            match kind {
                Type::Pointer(_) => {}
                Type::Stream => self.sources[at] = Some(Source::Null),
                Type::Number(DType::F32 | DType::F64 | DType::Bool) => {
                    self.sources[at] = self.named_source(name)
                }
                Type::Number(dtype) if dtype.is_integer() => {
                    let is_real = self.attribute(name).is_some_and(|own| own.form == Form::Real);
                    ensure!(!is_real, "{name} is no integer; take it as a float or a double");
                    self.sources[at] = self.named_source(name);
                }
                Type::Number(_) | Type::Void => {
                    bail!("{name} must be a pointer, an integer, a float or a double")
                }
            }
        }
        let (mut open, unnamed) =
            (self.open_extents(), self.sources.iter().filter(|source| source.is_none()).count());
        // Groups give way to single lengths, the last first: `rows, cols` are `outer, n`, and `inner` is 1.
        while let Some(group) = open.iter().rposition(|extent| extent.1).filter(|_| open.len() > unnamed) {
            open.remove(group);
        }
        let mut open = open.into_iter();
        for (parameter, source) in
            self.parameters.iter().zip(&mut self.sources).filter(|each| each.1.is_none())
        {
            let is_integer = matches!(parameter.kind, Type::Number(dtype) if dtype.is_integer());
            let (name, _) = open.next().filter(|_| is_integer).with_context(|| {
                let extents = self.outline.extents.iter().map(|extent| &extent.name);
                let names = listed(extents.chain(self.op.attributes().iter().map(|own| &own.name)));
                format!("nothing is left for {} to stand for; {} has {names}", parameter.name, self.op.name())
            })?;
            *source = Some(Source::Fact(name, 0));
        }
        Ok(())
    }

    /// An attribute that is not passed has its default.
    fn fix_attributes(&mut self) -> Result<()> {
        let (definition, dtype) = (self.op.definition(), self.dtype()?);
        for Attribute { name, form, .. } in self.op.attributes() {
            let default = definition.default_of(name, dtype);
            match self.passed(name) {
                Some(last) if *form == Form::Ints => self.fix(&format!("{name}_count"), json!(last + 1))?,
                Some(_) if default == Some(&Value::Null) && !self.fixed.contains_key(name) => {
                    self.fixed.insert(name.clone(), definition.choices(name).into());
                }
                Some(_) => {}
                // The groups on either side of an axis say where it is.
                None if definition.axis_attributes().iter().any(|own| own.0 == name)
                    && self.outline.extents.iter().filter(|extent| extent.is_group).count() > 1 => {}
                None if self.fixed.contains_key(name)
                    || self.fixed.contains_key(&format!("{name}_count")) => {}
                None => {
                    let default = default
                        .with_context(|| format!("{name} has no default; pass it, or add {name}=VALUE"))?;
                    self.fix_attribute(name, default)?;
                }
            }
        }
        Ok(())
    }

    /// A function that gets no strides cannot broadcast, and one that is not told of a group cannot loop over it.
    fn fix_extents(&mut self) -> Result<()> {
        self.fix("broadcasts", json!(false))?;
        for (name, is_group) in self.open_extents() {
            ensure!(is_group, "it is not told the length {name}; pass it, or add {name}=VALUE");
            self.fix(&name, json!(1))?;
        }
        let first_group =
            self.outline.extents.iter().find(|extent| extent.is_group).map(|extent| extent.input);
        // A list counts axes, which the product of their lengths does not show.
        let counts_axes = self.op.attributes().iter().any(|own| own.form == Form::Ints);
        match first_group.map(|input| self.passed_axes(input)) {
            Some(0) if counts_axes => self.fix("rank", json!(1)),
            Some(rank @ 1..) => self.fix("rank", json!(rank)),
            _ => Ok(()),
        }
    }
}
