//! Asks an operator about a case.

use anyhow::{Result, bail};
use opdiff_contract::{DType, Error, Spec};

use super::{AnyCall, Case, Length, Operator, Real};
use crate::case::{Attrs, Tensor};
use crate::sorting;
use crate::{limits, scalar};

/// A call, valid or not, as a backend is asked to plan it.
pub struct Request {
    pub op: Operator,
    given: Attrs,
    pub inputs: Vec<Spec>,
    pub outputs: Vec<Spec>,
    /// An error if the attributes cannot even be written down as a call.
    pub call: Result<Box<dyn AnyCall>, Error>,
    verdict: Result<(), Error>,
    /// Whether the kernel is to be given its first output as its first input too.
    pub in_place: bool,
}

impl Request {
    pub fn new(op: &Operator, attrs: &Attrs, inputs: Vec<Spec>, outputs: Option<Vec<Spec>>) -> Self {
        let call = op.0.clone().call(attrs, &inputs, outputs.as_deref());
        let verdict = call.as_ref().map_err(Clone::clone).and_then(|call| call.check());
        let outputs =
            call.as_ref().map_or_else(|_| outputs.unwrap_or_default(), |call| call.outputs().to_vec());
        Self { op: op.clone(), given: attrs.clone(), inputs, outputs, call, verdict, in_place: false }
    }

    /// The call, if it obeys the operator's rules.
    pub fn valid(&self) -> Result<&dyn AnyCall, Error> {
        self.verdict.clone()?;
        self.call.as_deref().map_err(Clone::clone)
    }

    /// Every attribute, with the defaults filled in.
    pub fn attrs(&self) -> Attrs {
        let mut attrs = self.call.as_ref().map(|call| call.attrs()).unwrap_or_default();
        attrs.extend(self.given.clone());
        attrs
    }

    pub fn is_same(&self, other: &Self) -> bool {
        (self.op.name(), &self.given, &self.inputs, &self.outputs, self.in_place)
            == (other.op.name(), &other.given, &other.inputs, &other.outputs, other.in_place)
    }

    /// The elements of its largest tensor. An empty axis counts as one, since a kernel may still loop over the others.
    pub fn largest(&self) -> usize {
        let elements =
            |spec: &Spec| spec.shape.iter().fold(1usize, |count, &len| count.saturating_mul(len.max(1)));
        self.inputs.iter().chain(&self.outputs).map(elements).max().unwrap_or(0)
    }

    /// About how many terms go into all the outputs of a valid call. A formula lists its terms, so where billions of
    /// them would take more memory than the case, this is `usize::MAX`.
    pub fn terms(&self) -> usize {
        let (inputs, output) = (self.inputs.iter().map(Spec::len).sum::<usize>(), &self.outputs[0]);
        match inputs.saturating_mul(output.len()) {
            few @ ..=limits::DRAWN_TERMS => few,
            _ if inputs / output.len() >= 1 << 26 => usize::MAX,
            _ => {
                let middle = Vec::from_iter(output.shape.iter().map(|len| len / 2));
                self.valid().map_or(0, |call| call.formula(&middle).terms.len().saturating_mul(output.len()))
            }
        }
    }

    /// Whether the first output of a valid call could be its first input.
    pub fn fits_in_place(&self) -> bool {
        self.inputs[0].packed() == self.outputs[0].packed() && self.inputs[0].is_disjoint()
    }

    /// About how many bytes it takes to check a valid call; an error if some tensor is over the limit.
    pub fn memory(&self) -> Result<usize> {
        // The values, and the kernel's copy. Any but a packed tensor is also laid out, to be compared with that.
        let (mut bytes, is_derived) = (0usize, self.valid().is_ok_and(|call| call.work().is_some()));
        for (n, spec) in self.inputs.iter().chain(&self.outputs).enumerate() {
            let copies = if spec.is_packed() { 2 } else { 3 + usize::from(n >= self.inputs.len()) };
            // A reference over `Real` holds its inputs and outputs as such, and a copy or two while it works.
            let reals = if is_derived { spec.len().saturating_mul(2 * size_of::<Real>()) } else { 0 };
            bytes = bytes
                .saturating_add(limits::tensor_bytes(spec)?.saturating_mul(copies))
                .saturating_add(reals);
        }
        Ok(bytes)
    }
}

impl Case {
    pub fn request(&self) -> Request {
        let outputs =
            self.outputs.as_ref().map(|outputs| outputs.iter().map(|output| output.spec.clone()).collect());
        Request {
            in_place: self.in_place,
            ..Request::new(&self.op, &self.attrs, self.input_specs(), outputs)
        }
    }

    /// The outputs that the caller supplies, or else packed ones.
    pub fn placed_outputs(&self, request: &Request) -> Vec<Tensor> {
        self.outputs.clone().unwrap_or_else(|| request.outputs.iter().cloned().map(Tensor::blank).collect())
    }

    /// If the call is in place, lays its first output out as its first input. `None` if it cannot be that.
    pub fn follow_input(&mut self) -> Option<()> {
        if self.in_place {
            let request = self.request();
            (request.valid().is_ok() && request.fits_in_place()).then_some(())?;
            let mut outputs = self.placed_outputs(&request);
            outputs[0] = Tensor { data: None, ..self.inputs[0].clone() };
            self.outputs = Some(outputs);
        }
        Some(())
    }

    /// Applies the operator's rules, and then the profile's, to this case's `request`.
    pub fn admit(&self, request: &Request) -> Result<(), Error> {
        let call = request.valid()?;
        self.profile.as_ref().map_or(Ok(()), |profile| profile.admit(self.op.name(), &call.facts()))
    }

    /// The inputs that have the call's dtype.
    pub fn main_inputs(&self) -> impl Iterator<Item = &Tensor> + Clone {
        self.inputs.iter().enumerate().filter(|(n, _)| !self.op.0.has_own_dtype(*n)).map(|(_, input)| input)
    }

    /// The call's dtype; only an invalid call has none.
    pub fn dtype(&self) -> Option<DType> {
        self.main_inputs().next().map(Tensor::dtype)
    }

    /// What findings call input `n`.
    pub fn input_name(&self, n: usize) -> String {
        self.op.0.input_name(n).map_or_else(|| format!("input {n}"), Into::into)
    }

    /// The lengths by which a valid case can shrink, the longest first.
    pub fn lengths(&self) -> Vec<Length> {
        let mut lengths = self.op.0.lengths(&self.attrs, &self.input_specs());
        sorting::sort_by_key(&mut lengths, |length| std::cmp::Reverse(length.len));
        lengths
    }

    /// Refuses values for which the operator is not defined.
    pub fn check_values(&self, call: &dyn AnyCall) -> Result<()> {
        for (n, input) in self.inputs.iter().enumerate() {
            if let Some(flat) = call.domain(n).first_outside(input) {
                let value = scalar::show(input.dtype(), input.get(flat));
                bail!(
                    "inputs[{n}]: element {flat} of {} must be {}, but is {value}",
                    self.input_name(n),
                    call.domain(n)
                );
            }
        }
        Ok(())
    }

    /// Gives new values to those of the `inputs` that are made from the others, once those agree where they overlap.
    pub fn remake(
        &mut self,
        call: &dyn AnyCall,
        inputs: impl IntoIterator<Item = usize>,
    ) -> Result<(), Error> {
        self.settle();
        for n in inputs.into_iter().filter(|&n| self.op.0.is_made(n)) {
            self.inputs[n] = call.made_input(n, &self.inputs)?;
        }
        Ok(())
    }

    /// The reference's outputs for a valid case whose inputs have values.
    pub fn reference_outputs(&self) -> Result<Vec<Tensor>> {
        let request = Request::new(&self.op, &self.attrs, self.input_specs(), None);
        let answers =
            request.valid().and_then(|call| call.answers(&self.inputs, &[])).map_err(super::mistake)?;
        Ok(answers.into_iter().map(|answer| answer.exact).collect())
    }
}
