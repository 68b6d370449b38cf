//! A signature's [`Outline`].

use super::Input;
use super::declared::Declared;
use super::facts::{given_fact, group_fact};
use super::read::OutputShape;
use super::shape::Axes;
use crate::operator::{Extent, Outline, Port, PortType};

fn port(name: &str, input: &Input) -> Port {
    let fixed = input.dtype.map_or(PortType::OfCall, PortType::Fixed);
    Port {
        name: name.into(),
        dtype: input.dtype_attr.clone().map_or(fixed, PortType::OfAttribute),
        written: input.written(),
        given_fact: input.is_optional.then(|| given_fact(name)),
    }
}

impl Declared {
    pub fn as_outline(&self) -> Outline {
        let inputs = &self.signature.inputs;
        let output = |(n, output): (usize, &OutputShape)| {
            let name = if self.shapes.outputs.len() == 1 { "out".into() } else { format!("out{n}") };
            match output {
                OutputShape::Own(_, own) => port(&name, own),
                OutputShape::LikeInput(like) => port(&name, &Input::new(&inputs[*like].1.shape)),
            }
        };
        let mut extents = Vec::<Extent>::new();
        for (input, shape) in
            self.shapes.inputs.iter().enumerate().take(self.signature.required_inputs().len())
        {
            for (axes, _) in &shape.parts {
                let (names, is_group) = match axes {
                    Axes::Group(group) if self.is_computed(group) => continue,
                    Axes::Group(group) => (vec![group_fact(group)], true),
                    Axes::One(expression) => (
                        expression
                            .names()
                            .filter(|name| self.shapes.names.contains(name))
                            .map(String::as_str)
                            .collect(),
                        false,
                    ),
                };
                for name in names {
                    if extents.iter().all(|own| own.name != name) {
                        extents.push(Extent { name: name.into(), is_group, input });
                    }
                }
            }
        }
        Outline {
            inputs: inputs.iter().map(|(name, input)| port(name, input)).collect(),
            outputs: self.shapes.outputs.iter().enumerate().map(output).collect(),
            extents,
        }
    }
}
