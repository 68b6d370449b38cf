//! An operator together with its gradients. A call takes the operator's inputs and then a gradient for each of its
//! floating-point outputs. It gives those outputs, and then the gradients of the chosen inputs.

use std::sync::Arc;

use opdiff_contract::profile::Facts;
use opdiff_contract::{DType, Error, Spec, check_outputs};
use serde_json::Value;

use crate::case::{Allowance, Attribute, Attrs, Tensor};
use crate::operator::{
    Answer, AnyCall, Arithmetic, Case, Definition, Domain, Draw, Foreign, Length, Operator, Request,
    Situations, TiedAxis,
};

struct Backward {
    forward: Operator,
    /// How many inputs `forward` has, and which of them get a gradient.
    inputs: usize,
    chosen: Vec<usize>,
    /// The names of the further inputs.
    gradients: Vec<String>,
    reference: Arc<dyn Foreign>,
}

/// `reference` answers the whole call. `gradients` names the inputs that follow those of `forward`.
pub fn with_gradients(
    forward: &Operator,
    chosen: Vec<usize>,
    gradients: Vec<String>,
    reference: Arc<dyn Foreign>,
) -> Operator {
    let inputs = super::input_names(forward).count();
    Operator::of(Backward { forward: forward.clone(), inputs, chosen, gradients, reference })
}

impl Backward {
    fn forward(&self, attrs: &Attrs, inputs: &[Spec]) -> Request {
        Request::new(&self.forward, attrs, inputs.iter().take(self.inputs).cloned().collect(), None)
    }

    /// Ties the gradients' axes to `length`, by seeing which outputs' axes follow when it changes.
    fn tie(&self, length: &mut Length, attrs: &Attrs, inputs: &[Spec]) {
        let len = length.len as i64;
        let others =
            [Some(len + 1), length.shorter.last().map(|&less| less as i64), Some(len - 1), Some(2 * len)];
        let changed = others.into_iter().flatten().filter(|&other| other != len).find_map(|other| {
            let mut shapes: Vec<_> = inputs.iter().map(|input| input.shape.clone()).collect();
            for &TiedAxis { input, axis, step } in &length.axes {
                shapes[input][axis] =
                    shapes[input][axis].checked_add_signed((step * (other - len)) as isize)?;
            }
            let specs: Vec<_> =
                inputs.iter().zip(shapes).map(|(input, shape)| Spec::new(input.dtype, shape)).collect();
            let request = self.forward(attrs, &specs);
            request.valid().is_ok().then(|| (other - len, gradients(&request)))
        });
        let Some((change, changed)) = changed else { return };
        for ((input, before), after) in inputs.iter().enumerate().skip(self.inputs).zip(changed) {
            let steps = before
                .shape
                .iter()
                .zip(after.shape)
                .map(|(&before, after)| (after as i64 - before as i64) / change);
            length.axes.extend(steps.enumerate().filter(|each| each.1 != 0).map(|(axis, step)| TiedAxis {
                input,
                axis,
                step,
            }));
        }
    }
}

/// The gradients that go with the outputs of a forward call.
fn gradients(forward: &Request) -> Vec<Spec> {
    forward.outputs.iter().filter(|output| output.dtype.is_float()).map(Spec::packed).collect()
}

impl Definition for Backward {
    fn name(&self) -> &str {
        self.forward.name()
    }

    fn dtypes(&self) -> &[DType] {
        self.forward.dtypes()
    }

    fn attributes(&self) -> &[Attribute] {
        self.forward.definition().attributes()
    }

    fn fact_names(&self) -> Vec<String> {
        self.forward.definition().fact_names()
    }

    fn describe(&self) -> Vec<(String, String)> {
        self.forward.definition().describe()
    }

    fn call(
        self: Arc<Self>,
        attrs: &Attrs,
        inputs: &[Spec],
        supplied: Option<&[Spec]>,
    ) -> Result<Box<dyn AnyCall>, Error> {
        let forward = self.forward(attrs, inputs);
        forward.valid()?;
        if !inputs.iter().skip(self.inputs).map(Spec::packed).eq(gradients(&forward)) {
            return Err(Error::invalid(
                "shape",
                "each floating-point output needs a gradient of its dtype and shape",
            ));
        }
        let inferred: Vec<_> =
            forward.outputs.iter().cloned().chain(self.chosen.iter().map(|&n| inputs[n].packed())).collect();
        let outputs = supplied.map_or_else(|| inferred.clone(), Into::into);
        check_outputs(self.name(), &outputs, &inferred)?;
        Ok(Box::new(BackwardCall { backward: self, forward, outputs }))
    }

    fn draw(&self, draw: &mut Draw) -> Result<(Attrs, Vec<Spec>), Error> {
        let (attrs, mut inputs) = self.forward.definition().draw(draw)?;
        inputs.extend(gradients(&self.forward(&attrs, &inputs)));
        Ok((attrs, inputs))
    }

    fn spoil(&self, _: &mut Draw, _: &mut Case) -> Option<String> {
        None
    }

    fn lengths(&self, attrs: &Attrs, inputs: &[Spec]) -> Vec<Length> {
        let mut lengths = self.forward.definition().lengths(attrs, &inputs[..self.inputs.min(inputs.len())]);
        lengths.iter_mut().for_each(|length| self.tie(length, attrs, inputs));
        lengths
    }

    fn input_name(&self, n: usize) -> Option<&str> {
        match n.checked_sub(self.inputs) {
            Some(gradient) => self.gradients.get(gradient).map(String::as_str),
            None => self.forward.definition().input_name(n),
        }
    }

    fn has_own_dtype(&self, n: usize) -> bool {
        self.forward.definition().has_own_dtype(n)
    }

    fn axis_attributes(&self) -> Vec<(&str, usize)> {
        self.forward.definition().axis_attributes()
    }

    fn choices(&self, attribute: &str) -> &[Value] {
        self.forward.definition().choices(attribute)
    }
}

struct BackwardCall {
    backward: Arc<Backward>,
    forward: Request,
    outputs: Vec<Spec>,
}

impl BackwardCall {
    fn forward(&self) -> &dyn AnyCall {
        self.forward.valid().expect("only a valid call is made")
    }
}

impl AnyCall for BackwardCall {
    fn check(&self) -> Result<(), Error> {
        Ok(())
    }

    fn attrs(&self) -> Attrs {
        self.forward().attrs()
    }

    fn outputs(&self) -> &[Spec] {
        &self.outputs
    }

    fn facts(&self) -> Facts {
        self.forward().facts()
    }

    fn answers(&self, inputs: &[Tensor], allow: &[Allowance]) -> Result<Vec<Answer>, Error> {
        let answers = self.backward.reference.answers(&self.attrs(), inputs, allow)?;
        if !answers.iter().map(|answer| answer.exact.spec.clone()).eq(self.outputs.iter().map(Spec::packed)) {
            let name = self.backward.name();
            return Err(Error::Failed(format!(
                "the shapes of the outputs of {name} depend on its inputs' values"
            )));
        }
        Ok(answers)
    }

    fn arithmetic(&self) -> Arithmetic {
        Arithmetic::Derived
    }

    fn situations(&self) -> Situations {
        self.forward().situations()
    }

    fn work(&self) -> Option<u64> {
        self.forward().work()
    }

    fn domain(&self, n: usize) -> Domain {
        if n < self.backward.inputs { self.forward().domain(n) } else { Domain::Anything }
    }

    fn explain(&self, _: &[Tensor], output: usize, _: &[usize]) -> Result<Option<String>, Error> {
        let input = output.checked_sub(self.forward.outputs.len()).map(|n| self.backward.chosen[n]);
        let name = input.and_then(|n| self.backward.input_name(n));
        Ok(name.map(|name| format!("output {output} is the gradient of {name}")))
    }
}
