//! One call of an operator that has a signature: its outputs, and its reference's answer.

use std::sync::Arc;

use opdiff_contract::ndarray::ArrayD;
use opdiff_contract::profile::Facts;
use opdiff_contract::{DType, Error, Spec, check_outputs};

use super::bind::Binding;
use super::declared::{Declared, Formula, Reference};
use super::input::Holds;
use super::read::OutputShape;

use super::{Arguments, Attributes, Output};
use crate::case::{Allowance, Attrs, Tensor};
use crate::operator::real::{Model, Real};
use crate::operator::{Answer, AnyCall, Arithmetic, Domain, Situations};
use crate::text::listed;
use crate::{limits, panics, scalar};

/// The most that the lengths of a call may multiply to, if its reference must run just to show its outputs.
const MOST_WORK: u64 = 1 << 26;
/// How many calls' outputs are remembered.
const MOST_SEEN: usize = 512;

pub struct DeclaredCall {
    declared: Arc<Declared>,
    attrs: Attrs,
    inputs: Vec<Spec>,
    outputs: Vec<Spec>,
    /// With the outputs that the call must have.
    binding: Result<(Binding, Vec<Spec>), Error>,
}

impl DeclaredCall {
    pub(super) fn new(
        declared: Arc<Declared>,
        given: &Attrs,
        inputs: &[Spec],
        supplied: Option<&[Spec]>,
    ) -> Self {
        let binding = declared.bind(given, inputs).and_then(|binding| {
            let outputs = declared.outputs(&binding, inputs)?;
            outputs.iter().try_for_each(Spec::check)?;
            Ok((binding, outputs))
        });
        // An invalid call has no outputs to infer. Stand-ins keep a kernel from refusing it for their absence.
        let stand_ins = || {
            let count = declared.output_count.get().copied().unwrap_or(declared.shapes.outputs.len().max(1));
            vec![Spec::new(inputs.first().map_or(DType::F32, |input| input.dtype), []); count]
        };
        let inferred = || binding.as_ref().map_or_else(|_| stand_ins(), |bound| bound.1.clone());
        let outputs = supplied.map_or_else(inferred, <[Spec]>::to_vec);
        Self {
            attrs: declared.with_defaults(given, inputs),
            inputs: inputs.into(),
            outputs,
            binding,
            declared,
        }
    }

    /// What a kernel is told of the call, if it is valid.
    pub fn attributes(&self) -> Result<&Attributes, Error> {
        self.check()?;
        Ok(&self.bound().attributes)
    }

    fn bound(&self) -> &Binding {
        &self.binding.as_ref().expect("only a valid call is asked for more than its outputs").0
    }

    fn arguments(&self, inputs: &[Tensor], allow: &[Allowance]) -> Arguments<'_> {
        let attributes = &self.bound().attributes;
        let model = Model::new(attributes.dtype, allow);
        let reals = |input: &Tensor| {
            let values = input.elements().map(|bits| Real::stored(input.dtype(), bits, model)).collect();
            ArrayD::from_shape_vec(&input.spec.shape[..], values)
                .expect("an input has a value for each element")
        };
        self.declared.arguments(attributes, inputs.iter().map(reals))
    }
}

impl Declared {
    fn arguments<'a>(
        &'a self,
        attributes: &'a Attributes,
        inputs: impl Iterator<Item = ArrayD<Real>>,
    ) -> Arguments<'a> {
        Arguments {
            attributes,
            inputs: self.signature.inputs.iter().map(|input| &input.0).zip(inputs).collect(),
        }
    }

    fn domain(&self, binding: &Binding, n: usize) -> Domain {
        match self.signature.inputs[n].1.holds {
            Holds::Anything => Domain::Anything,
            Holds::AnyMagnitude => Domain::AnyMagnitude,
            Holds::Positive => Domain::Positive,
            Holds::Between(low, high) => Domain::Between(low, high),
            Holds::Mask => Domain::Mask,
            Holds::IndexBelow(_) => {
                let limit = self.shapes.index_limits[n]
                    .as_ref()
                    .map_or(0, |limit| limit.value(&binding.attributes.lengths));
                Domain::IndexBelow(limit.max(0) as usize, self.signature.inputs[n].1.no_position)
            }
        }
    }

    /// Runs the reference, whose every failure is the definition's.
    fn run(&self, formula: &Formula, arguments: &Arguments, model: Model) -> Result<Vec<Output>, Error> {
        let mistake = |what: &dyn std::fmt::Display| {
            let shapes = arguments.inputs.iter().map(|(name, values)| format!("{name} {:?}", values.shape()));
            let attrs = serde_json::Value::Object(arguments.values.clone());
            self.mistake(format_args!("for {} and {attrs}, its reference {what}", listed(shapes)))
        };
        let outputs =
            model.apply_to(|| panics::catch(|| formula(arguments).0)).map_err(|panic| mistake(&panic))?;
        let (count, usual) = (outputs.len(), *self.output_count.get_or_init(|| outputs.len()));
        match outputs.iter().find(|output| !output.is_possible(arguments.dtype)) {
            _ if count == 0 => Err(mistake(&"gives no output")),
            _ if count != usual => {
                Err(mistake(&format_args!("changes the number of its outputs from {usual} to {count}")))
            }
            Some(output) => {
                Err(mistake(&format_args!("gives real numbers as {}", output.spec(arguments.dtype))))
            }
            None => Ok(outputs),
        }
    }

    /// About how many steps the reference takes: one for each combination of the lengths, unless every output is
    /// declared to be like an input. An empty tensor may still have any number of empty lanes.
    fn work(&self, binding: &Binding, inputs: &[Spec]) -> u64 {
        if let Some(steps) = &self.signature.steps {
            return panics::catch(|| steps(&binding.attributes) as u64).unwrap_or(u64::MAX);
        }
        let product = |lens: &mut dyn Iterator<Item = u64>| {
            lens.fold(1u64, |product, len| product.saturating_mul(len.max(1)))
        };
        let Attributes { lengths, values, .. } = &binding.attributes;
        let largest = inputs
            .iter()
            .map(|input| product(&mut input.shape.iter().map(|&len| len as u64)))
            .max()
            .unwrap_or(1);
        let outputs = &self.shapes.outputs;
        if !outputs.is_empty() && outputs.iter().all(|output| matches!(output, OutputShape::LikeInput(_))) {
            return largest;
        }
        largest.max(product(
            &mut lengths
                .iter()
                .filter(|length| !values.contains_key(length.0) && !self.is_computed(length.0))
                .map(|length| *length.1 as u64),
        ))
    }

    /// The outputs of a call: as declared, or else as the reference gives them for plain values.
    pub(super) fn outputs(&self, binding: &Binding, inputs: &[Spec]) -> Result<Vec<Spec>, Error> {
        let Attributes { dtype, lengths, values, ranks, .. } = &binding.attributes;
        if !self.shapes.outputs.is_empty() {
            let declared = self.shapes.outputs.iter().map(|output| match output {
                OutputShape::LikeInput(n) => Ok(Spec::new(*dtype, inputs[*n].shape.clone())),
                OutputShape::Own(shape, own) => {
                    let lens = shape.axes(|group| ranks[group]).into_iter().map(|(expression, _)| {
                        usize::try_from(expression.value(lengths))
                            .map_err(|_| Error::invalid("shape", format!("{expression} is negative")))
                    });
                    Ok(Spec::new(own.dtype_in(*dtype, values), lens.collect::<Result<Vec<_>, Error>>()?))
                }
            });
            return declared.collect();
        }
        let key =
            format!("{dtype} {values:?} {:?}", inputs.iter().map(|input| &input.shape).collect::<Vec<_>>());
        if let Some(seen) = self.seen_outputs.lock().ok().and_then(|seen| seen.get(&key).cloned()) {
            return Ok(seen);
        }
        let specs = self.given_outputs(binding, inputs)?;
        if let Ok(mut seen) = self.seen_outputs.lock() {
            if seen.len() >= MOST_SEEN {
                seen.clear();
            }
            seen.insert(key, specs.clone());
        }
        Ok(specs)
    }

    /// Runs the reference on plain values, to see its outputs.
    fn given_outputs(&self, binding: &Binding, inputs: &[Spec]) -> Result<Vec<Spec>, Error> {
        let Attributes { dtype, values, .. } = &binding.attributes;
        let plain = inputs.iter().enumerate().map(|(n, input)| {
            (input, self.domain(binding, n).nearest(input.dtype, scalar::nearest(input.dtype, 1.0)))
        });
        let formula = match &self.reference {
            Reference::Reals(formula) => formula,
            Reference::Foreign(foreign) => {
                let tensors = plain.map(|(input, bits)| {
                    let size = limits::tensor_bytes(&input.packed()).and_then(limits::memory);
                    size.map_err(|error| Error::Failed(error.to_string()))?;
                    Ok(Tensor::new(
                        input.packed(),
                        bits.to_le_bytes()[..input.dtype.size()].repeat(input.len()),
                    ))
                });
                return foreign.outputs(values, &tensors.collect::<Result<Vec<_>, Error>>()?);
            }
        };
        let work = self.work(binding, inputs);
        if work > MOST_WORK {
            let name = &self.signature.name;
            return Err(Error::Failed(format!(
                "the lengths of this call multiply past {MOST_WORK}; declare the outputs of {name} to lift that limit"
            )));
        }
        limits::memory(work as usize * size_of::<Real>())
            .map_err(|error| Error::Failed(error.to_string()))?;
        let model = Model::new(*dtype, &[]);
        let plain = plain
            .map(|(input, bits)| ArrayD::from_elem(&input.shape[..], Real::stored(input.dtype, bits, model)));
        let outputs = self.run(&**formula, &self.arguments(&binding.attributes, plain), model)?;
        Ok(outputs.iter().map(|output| output.spec(*dtype)).collect())
    }
}

impl AnyCall for DeclaredCall {
    fn check(&self) -> Result<(), Error> {
        let (_, inferred) = self.binding.as_ref().map_err(Clone::clone)?;
        check_outputs(&self.declared.signature.name, &self.outputs, inferred)
    }

    fn attrs(&self) -> Attrs {
        self.attrs.clone()
    }

    fn outputs(&self) -> &[Spec] {
        &self.outputs
    }

    fn facts(&self) -> Facts {
        self.declared.facts(self.bound(), &self.inputs, &self.outputs)
    }

    fn answers(&self, inputs: &[Tensor], allow: &[Allowance]) -> Result<Vec<Answer>, Error> {
        let Attributes { dtype, values, .. } = &self.bound().attributes;
        let answers: Vec<_> = match &self.declared.reference {
            Reference::Foreign(foreign) => foreign.answers(values, inputs, allow)?,
            Reference::Reals(formula) => {
                let arguments = self.arguments(inputs, allow);
                let outputs = self.declared.run(&**formula, &arguments, Model::new(*dtype, allow))?;
                let input_size = Real::typical_size(arguments.inputs[0].1.iter());
                outputs.into_iter().map(|output| output.answer(*dtype, input_size)).collect()
            }
        };
        let given: Vec<_> = answers.iter().map(|answer| answer.exact.spec.clone()).collect();
        let wanted: Vec<_> = self.outputs.iter().map(Spec::packed).collect();
        if given != wanted {
            let source = if self.declared.shapes.outputs.is_empty() {
                "for other values it gave"
            } else {
                "its signature has"
            };
            return Err(self.declared.mistake(format_args!(
                "its reference gives {} where {source} {}",
                listed(given),
                listed(wanted)
            )));
        }
        Ok(answers)
    }

    fn work(&self) -> Option<u64> {
        Some(self.declared.work(self.bound(), &self.inputs))
    }

    fn arithmetic(&self) -> Arithmetic {
        Arithmetic::Derived
    }

    fn domain(&self, n: usize) -> Domain {
        self.declared.domain(self.bound(), n)
    }

    fn made_input(&self, n: usize, inputs: &[Tensor]) -> Result<Tensor, Error> {
        let ((name, input), old) = (&self.declared.signature.inputs[n], &inputs[n]);
        let Some(source) = &input.source else { return Ok(old.clone()) };
        let made = self.declared.ask("source of", name, || source.0(&self.arguments(inputs, &[])))?;
        if made.shape() != old.spec.shape {
            let (made, right) = (made.shape(), &old.spec.shape);
            return Err(self
                .declared
                .mistake(format_args!("the source of {name} gives {made:?}, not {right:?}")));
        }
        let mut values = made.iter().map(|value| scalar::nearest(old.dtype(), value.value()));
        Ok(old.filled(|_| values.next().unwrap_or_default()))
    }

    fn explain(&self, inputs: &[Tensor], output: usize, index: &[usize]) -> Result<Option<String>, Error> {
        let Some(line) = &self.declared.signature.explanation else { return Ok(None) };
        let line = panics::catch(|| line(&self.arguments(inputs, &[]), output, index));
        line.map(Some).map_err(|panic| self.declared.mistake(format_args!("its explanation {panic}")))
    }

    fn situations(&self) -> Situations {
        self.declared.situations(self.bound(), &self.inputs)
    }
}
