//! The parts of a call that follow from the rest of it: computed groups of axes, and dtypes that attributes name.

use opdiff_contract::{Error, Spec};

use super::Attributes;
use super::bind::require;
use super::declared::Declared;
use super::shape::{Axes, member};
use crate::case::Attrs;
use crate::panics;

impl Declared {
    /// Whether this group, or this axis of a group, is computed.
    pub fn is_computed(&self, name: &str) -> bool {
        self.signature.computed.iter().any(|own| name.split('[').next() == Some(&own.0))
    }

    /// Asks one of the definition's functions about a call.
    pub fn ask<T>(&self, what: &str, name: &str, function: impl FnOnce() -> T) -> Result<T, Error> {
        panics::catch(function).map_err(|panic| self.mistake(format_args!("the {what} {name:?} {panic}")))
    }

    /// Adds the computed groups to a call. If it `must_agree`, the inputs that have one must have it right.
    pub fn compute(&self, call: &mut Attributes, must_agree: bool) -> Result<(), Error> {
        for (group, lengths) in &self.signature.computed {
            let right = self.ask("group", group, || lengths(call))?;
            if must_agree && call.ranks.contains_key(group) {
                let given = call.lengths(group);
                require(given == right, "shape", || format!("*{group} must be {right:?}, got {given:?}"))?;
            }
            call.ranks.insert(group.clone(), right.len());
            for (at, &len) in right.iter().rev().enumerate() {
                call.lengths.insert(member(group, at), len.try_into().unwrap_or(i64::MAX));
            }
        }
        Ok(())
    }

    /// What `inputs` must be for the rest of the call. Those that would change are packed.
    pub fn fitted(&self, attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<Spec>, Error> {
        let declared = || self.signature.inputs.iter().map(|input| &input.1).zip(&self.shapes.inputs);
        let mut inputs = inputs.to_vec();
        if let Some(dtype) = self.call_input(&inputs).map(|input| input.dtype) {
            let values = self.with_defaults(attrs, &inputs);
            for (spec, (input, _)) in
                inputs.iter_mut().zip(declared()).filter(|each| each.1.0.dtype_attr.is_some())
            {
                spec.dtype = input.dtype_in(dtype, &values);
            }
        }
        let is_computed = |part: &(Axes, _)| matches!(&part.0, Axes::Group(group) if self.is_computed(group));
        if !declared().any(|(_, shape)| shape.parts.iter().any(is_computed)) {
            return Ok(inputs);
        }
        let mut binding = self.bind_shapes(attrs, &inputs)?;
        self.check_rules(&binding, &inputs)?;
        self.compute(&mut binding.attributes, false)?;
        let Attributes { lengths, ranks, .. } = &binding.attributes;
        for (spec, (_, shape)) in inputs.iter_mut().zip(declared()) {
            if shape.parts.iter().any(is_computed) {
                let axes = shape.axes(|group| ranks[group]);
                let lens: Vec<_> = axes.iter().map(|axis| axis.0.value(lengths) as usize).collect();
                if lens != spec.shape {
                    *spec = Spec::new(spec.dtype, lens);
                }
            }
        }
        Ok(inputs)
    }
}
