//! What a profile or a known finding may ask about a call of a declared operator.

use opdiff_contract::Spec;
use opdiff_contract::profile::Facts;
use serde_json::Value;

use super::bind::Binding;
use super::declared::Declared;
use super::shape::{Shape, is_name};
use crate::case::Form;
use crate::operator::Definition;
use crate::panics;

/// Whether the optional input is there.
pub fn given_fact(input: &str) -> String {
    format!("has_{input}")
}

/// How many values the list has.
pub fn count_fact(attribute: &str) -> String {
    format!("{attribute}_count")
}

/// The name of the fact of a group of axes: the product of their lengths.
pub fn group_fact(group: &str) -> &str {
    if is_name(group) { group } else { "rows" }
}

type Getter<'a> = Box<dyn Fn(&Binding, &[Spec]) -> Value + 'a>;

impl Declared {
    /// Beside the [`Facts::COMMON`] ones. Of two with one name, the later counts.
    pub fn own_facts(&self) -> Vec<(String, Getter<'_>)> {
        let mut facts: Vec<(String, Getter)> = vec![
            ("inputs_packed".into(), Box::new(|_, inputs| inputs.iter().all(Spec::is_packed).into())),
            ("inputs_overlap".into(), Box::new(|_, inputs| (!inputs.iter().all(Spec::is_disjoint)).into())),
            ("broadcasts".into(), Box::new(|binding, _| binding.has_short_axis().into())),
        ];
        if self.signature.has_channels {
            let is_innermost = |_: &Binding, inputs: &[Spec]| {
                inputs.iter().any(|input| input.rank() > 2 && input.strides[1] == 1).into()
            };
            facts.push(("channels_innermost".into(), Box::new(is_innermost)));
        }
        for (group, _) in
            self.shapes.inputs.iter().take(self.signature.required_inputs().len()).flat_map(Shape::groups)
        {
            let product = |binding: &Binding, _: &[Spec]| {
                binding.attributes.lengths(group).into_iter().fold(1, usize::saturating_mul).into()
            };
            facts.push((group_fact(group).into(), Box::new(product)));
        }
        for name in &self.shapes.names {
            facts.push((name.clone(), Box::new(|binding, _| binding.attributes.length(name).into())));
        }
        for (name, _) in self.signature.inputs.iter().filter(|input| input.1.is_optional) {
            facts.push((given_fact(name), Box::new(|binding, _| binding.attributes.has(name).into())));
        }
        for (name, n) in self.axis_attributes() {
            let is_last = move |binding: &Binding, inputs: &[Spec]| {
                (binding.attributes.axis(name) + 1 == inputs[n].rank()).into()
            };
            facts.push((format!("last_{name}"), Box::new(is_last)));
        }
        for (name, holds) in &self.signature.facts {
            let holds =
                |binding: &Binding, _: &[Spec]| panics::catch(|| holds(&binding.attributes)).ok().into();
            facts.push((name.clone(), Box::new(holds)));
        }
        for (name, attr) in &self.signature.attrs {
            facts.push((name.clone(), Box::new(move |binding, _| binding.attributes.values[name].clone())));
            if attr.form() == Form::Ints {
                let count = move |binding: &Binding, _: &[Spec]| {
                    binding.attributes.values[name].as_array().map(Vec::len).into()
                };
                facts.push((count_fact(name), Box::new(count)));
            }
        }
        facts
    }

    pub fn facts(&self, binding: &Binding, inputs: &[Spec], outputs: &[Spec]) -> Facts {
        let common = Facts::of_tensors(inputs, outputs).with("dtype", binding.attributes.dtype);
        self.own_facts().iter().fold(common, |facts, (name, get)| facts.with(name, get(binding, inputs)))
    }
}
