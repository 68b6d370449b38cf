//! The kinds of shape that a run of a declared operator should meet.

use opdiff_contract::Spec;

use super::bind::Binding;
use super::declared::Declared;
use super::shape::Slack;
use crate::operator::Situations;
use crate::panics;

type Kind = (&'static str, fn(i64) -> bool);

const KINDS: [Kind; 3] = [
    ("of 1", |len| len == 1),
    ("past 32 with a tail", |len| len > 32 && len % 8 != 0),
    ("past 1024", |len| len > 1024),
];

impl Declared {
    pub fn situations(&self, binding: &Binding, inputs: &[Spec]) -> Situations {
        let attributes = &binding.attributes;
        let names: Vec<_> = self
            .shapes
            .names
            .iter()
            .filter(|name| !name.starts_with('_') && self.usual(name).is_none())
            .collect();
        let mut met = Situations::new();
        for &name in &names {
            let allowed = self.signature.lengths.iter().find(|own| own.0 == *name);
            let is_possible =
                |kind: &&Kind| allowed.is_none_or(|own| own.1.iter().any(|&len| kind.1(len as i64)));
            let kinds = KINDS.iter().filter(is_possible);
            met.extend(
                kinds.map(|(kind, is)| (format!("{name} {kind}").into(), is(attributes.lengths[name]))),
            );
        }
        if !names.is_empty() && self.signature.lengths.is_empty() {
            let is_tiled =
                names.iter().map(|&name| attributes.lengths[name]).all(|len| len >= 32 && len % 16 == 0);
            met.push(("every named length in whole tiles".into(), is_tiled));
        }
        if self.shapes.inputs.iter().any(|shape| shape.parts.len() > 1) {
            let is_bulky = |input: &Spec| {
                input.len() >= 1 << 14 && input.shape.iter().all(|&len| len * 8 <= input.len())
            };
            met.push(("eight long rows or more".into(), inputs.iter().any(is_bulky)));
        }
        if self.shapes.inputs.iter().flat_map(|shape| &shape.parts).any(|part| part.1 != Slack::None) {
            met.push(("a broadcast or shorter axis".into(), binding.has_short_axis()));
        }
        for (name, _) in self.signature.inputs.iter().filter(|input| input.1.is_optional) {
            met.extend([true, false].map(|has| {
                (
                    format!("{} {name}", if has { "with" } else { "without" }).into(),
                    attributes.has(name) == has,
                )
            }));
        }
        for (name, holds) in &self.signature.facts {
            met.push((name.replace('_', " ").into(), panics::catch(|| holds(attributes)) == Ok(true)));
        }
        met
    }
}
