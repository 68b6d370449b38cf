//! The correct kernel that faults are planted in, with handles on each of its steps.
#![allow(unsafe_code)]

use std::sync::{Arc, Mutex};

use opdiff_contract::{DType, Error, Format, Operands, Plan, Spec, Status};
use serde_json::Value;

use super::Fault;
use crate::case::{Attrs, Case, Tensor, for_each_offset, unravel};
use crate::check::reference_outputs;
use crate::operators::{Operator, Request};
use crate::scalar::{self, Bits};

/// What a kernel keeps from one call to the next.
#[derive(Default)]
pub struct Memory {
    pub specs: Vec<Spec>,
    pub numbers: Vec<Bits>,
}

/// One run. The right answer is in `outputs` at the start, and whatever is there at the end gets stored.
pub struct Slip<'a, 'b> {
    pub case: Case,
    pub request: &'a Request,
    pub outputs: Vec<Tensor>,
    /// The strides that the outputs are stored with.
    pub output_strides: Vec<Vec<isize>>,
    /// How many bytes of element `flat` of output `n` are stored.
    pub stored: Box<dyn Fn(usize, usize) -> usize>,
    pub refusal: Option<Error>,
    pub memory: &'a Mutex<Memory>,
    operands: Operands<'b>,
}

/// One output element, with what goes into it.
pub struct Element {
    pub dtype: DType,
    /// Its index in the output, and its number in row-major order.
    pub at: Vec<usize>,
    pub flat: usize,
    /// The bits and position of each term.
    pub terms: Vec<(Bits, usize)>,
    pub divisor: f64,
    pub value: Bits,
    pub index: usize,
}

impl Element {
    pub fn reals(&self) -> Vec<f64> {
        self.terms.iter().map(|term| scalar::real(self.dtype, term.0)).collect()
    }

    pub fn set(&mut self, value: f64) {
        self.value = scalar::nearest(self.dtype, value);
    }

    /// Takes the maximum again, with a later term replacing the best wherever `wins(later, best)`.
    pub fn scan(&mut self, wins: impl Fn(f64, f64) -> bool) {
        let real = |term: (Bits, usize)| scalar::real(self.dtype, term.0);
        let best = self
            .terms
            .iter()
            .copied()
            .reduce(|best, term| if wins(real(term), real(best)) { term } else { best });
        (self.value, self.index) = best.unwrap_or_default();
    }
}

impl Slip<'_, '_> {
    pub fn spec(&self) -> Spec {
        self.case.inputs[0].spec.clone()
    }

    pub fn dtype(&self) -> DType {
        self.case.inputs[0].dtype()
    }

    pub fn is_channels_last(&self) -> bool {
        self.case.inputs[0].spec.format == Format::NDHWC
    }

    pub fn is_unaligned(&self) -> bool {
        !self.operands.inputs[0].as_ptr().addr().is_multiple_of(16)
    }

    /// An attribute or another of the call's facts.
    pub fn fact(&self, name: &str) -> Value {
        self.request.valid().map(|call| call.facts().get(name).clone()).unwrap_or_default()
    }

    /// A list attribute, for D, H and W.
    pub fn triple(&self, name: &str) -> [usize; 3] {
        let list = self.fact(name);
        [0, 1, 2].map(|axis| list.get(axis).or(list.get(0)).and_then(Value::as_u64).unwrap_or(0) as usize)
    }

    /// Goes over the output elements again, if `condition`.
    pub fn redo(&mut self, condition: bool, mut change: impl FnMut(&mut Element)) {
        let (Ok(call), true) = (self.request.valid(), condition) else { return };
        let mut results = Vec::new();
        for flat in 0..self.outputs[0].spec.len() {
            let at = unravel(flat, &self.outputs[0].spec.shape);
            let formula = call.formula(&at);
            let terms = formula
                .terms
                .iter()
                .map(|term| (self.case.inputs[term.input].get(term.flat), term.position))
                .collect();
            let index = self.outputs.get(1).map_or(0, |indices| indices.get(flat) as usize);
            let mut element = Element {
                dtype: self.dtype(),
                at,
                flat,
                terms,
                divisor: formula.divisor,
                value: self.outputs[0].get(flat),
                index,
            };
            change(&mut element);
            results.push([element.value, element.index as Bits]);
        }
        for (n, output) in self.outputs.iter_mut().enumerate() {
            *output = output.filled(|flat| results[flat][n]);
        }
    }

    /// Computes the outputs again for a changed call, if `condition`, and if they keep their size.
    pub fn rerun(&mut self, condition: bool, change: impl FnOnce(&mut Case)) {
        let mut changed = self.case.clone();
        let Some(()) = condition.then(|| change(&mut changed)).filter(|()| changed.request().valid().is_ok())
        else {
            return;
        };
        for (output, other) in self.outputs.iter_mut().zip(reference_outputs(&changed).unwrap_or_default()) {
            if output.bytes().len() == other.bytes().len() {
                output.data = other.data;
            }
        }
    }

    /// Computes the outputs again with input `n` read through other strides, if `condition`. Reads that
    /// would leave the buffer give zero.
    pub fn misread(&mut self, condition: bool, n: usize, strides: &[isize]) {
        let (spec, mut values) = (self.case.inputs[n].spec.clone(), Vec::new());
        if condition {
            for_each_offset(&spec.shape, strides, 0, &mut |at| values.push(self.peek(n, at as isize)));
        }
        self.rerun(condition, |case| {
            case.inputs[n] = Tensor::blank(spec.packed()).filled(|flat| values[flat])
        });
    }

    /// The element of input `n` at this offset, which may be in a gap or just past either end.
    pub fn peek(&self, n: usize, at: isize) -> Bits {
        let (view, mut bytes) = (&self.operands.inputs[n], [0; 16]);
        let (extent, size) = (view.spec().extent(), view.spec().dtype.size());
        if (extent.start - 1..=extent.end).contains(&at) {
            // SAFETY: as far as it goes, for a planted fault: the harness puts a guard zone round every
            // tensor, and a worker's guard page is there to catch this.
            unsafe {
                std::ptr::copy_nonoverlapping(
                    view.as_ptr().offset(at * size as isize),
                    bytes.as_mut_ptr(),
                    size,
                )
            };
        }
        Bits::from_le_bytes(bytes)
    }

    /// Writes the first `len` bytes of an element of output `n`, or with `None` of input 0, at this offset.
    pub fn poke(&mut self, n: Option<usize>, at: isize, bits: Bits, len: usize) {
        let (first, spec) = match n {
            Some(n) => (self.operands.outputs[n].as_mut_ptr(), self.operands.outputs[n].spec()),
            None => (self.operands.inputs[0].as_ptr().cast_mut(), self.operands.inputs[0].spec()),
        };
        let (extent, size) = (spec.extent(), spec.dtype.size());
        if (extent.start - 1..=extent.end).contains(&at) {
            // SAFETY: as in `peek`; every buffer of the harness is writable.
            unsafe {
                std::ptr::copy_nonoverlapping(
                    bits.to_le_bytes().as_ptr(),
                    first.offset(at * size as isize),
                    len.min(size),
                )
            };
        }
    }

    fn store(mut self) -> Result<(), Error> {
        self.refusal.take().map_or(Ok(()), Err)?;
        for (n, output) in std::mem::take(&mut self.outputs).iter().enumerate() {
            let (strides, mut flat) = (self.output_strides[n].clone(), 0);
            for_each_offset(&output.spec.shape, &strides, 0, &mut |at| {
                self.poke(Some(n), at as isize, output.get(flat), (self.stored)(n, flat));
                flat += 1;
            });
        }
        Ok(())
    }
}

pub struct SlipPlan {
    fault: Fault,
    op: Operator,
    attrs: Attrs,
    request: Request,
    memory: Arc<Mutex<Memory>>,
}

impl SlipPlan {
    pub fn plan(fault: Fault, given: &Request, memory: &Arc<Mutex<Memory>>) -> Result<Box<dyn Plan>, Error> {
        match given.valid() {
            Err(Error::Refused { rule, .. }) if fault.skips_rule == Some(&rule) => {}
            Err(Error::Refused { status: Status::ParamNullptr, rule, reason, .. })
                if fault.skips_rule == Some("nullptr") =>
            {
                return Err(Error::invalid(rule, reason));
            }
            other => drop(other?),
        }
        let (op, attrs) = (given.op, given.attrs());
        let request = Request::new(op, &attrs, given.inputs.clone(), Some(given.outputs.clone()));
        Ok(Box::new(Self { fault, op, attrs, request, memory: Arc::clone(memory) }))
    }
}

impl Plan for SlipPlan {
    fn run(&self, operands: Operands) -> Result<(), Error> {
        let mut slip = Slip {
            case: Case::new(self.op, self.attrs.clone(), Vec::new()),
            request: &self.request,
            outputs: Vec::new(),
            output_strides: self.request.outputs.iter().map(|spec| spec.strides.clone()).collect(),
            stored: Box::new(|_, _| usize::MAX),
            refusal: None,
            memory: &self.memory,
            operands,
        };
        for (n, spec) in self.request.inputs.iter().enumerate() {
            let mut data = Vec::new();
            for_each_offset(&spec.shape, &spec.strides, 0, &mut |at| {
                data.extend(&slip.peek(n, at as isize).to_le_bytes()[..spec.dtype.size()])
            });
            slip.case.inputs.push(Tensor::new(spec.clone(), data));
        }
        slip.outputs = reference_outputs(&slip.case).map_err(|error| Error::Failed(error.to_string()))?;
        (self.fault.change)(&mut slip);
        slip.store()
    }
}
