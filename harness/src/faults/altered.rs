//! The correct kernel that faults are planted in, with handles on each of its steps.

use std::sync::Mutex;

use opdiff_contract::{DType, Error, Format, Spec};
use serde_json::Value;

use crate::backend::{self, Region};
use crate::case::{Tensor, for_each_offset, unravel};
use crate::operator::Case;

use crate::operator::Request;
use crate::scalar::{self, Bits};
use std::ops::Range;

/// What a kernel keeps from one call to the next.
#[derive(Default)]
pub struct Memory {
    pub specs: Vec<Spec>,
    pub numbers: Vec<Bits>,
}

/// One run. The right answer is in `outputs` at the start, and whatever is there at the end gets stored.
pub struct AlteredRun<'a, 'b> {
    pub case: Case,
    pub request: &'a Request,
    pub outputs: Vec<Tensor>,
    /// The strides that the outputs are stored with.
    pub output_strides: Vec<Vec<isize>>,
    /// How many bytes of element `flat` of output `n` are stored.
    pub stored: Box<dyn Fn(usize, usize) -> usize>,
    pub refusal: Option<Error>,
    pub memory: &'a Mutex<Memory>,
    /// The inputs, then the outputs, each with its guard zones, into which a fault may stray.
    regions: &'a mut [Region<'b>],
    /// Where in each the element at index zero lies.
    first_bytes: Vec<usize>,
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

impl AlteredRun<'_, '_> {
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
        !self.address(0).is_multiple_of(16)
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
        if condition {
            self.redo_all(&mut change);
        }
    }

    /// Not generic, so that it is compiled once.
    fn redo_all(&mut self, change: &mut dyn FnMut(&mut Element)) {
        let Ok(call) = self.request.valid() else { return };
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
        for (output, other) in self.outputs.iter_mut().zip(changed.reference_outputs().unwrap_or_default()) {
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

    /// The buffer that tensor `n` lies in.
    pub fn storage(&self, n: usize) -> &[u8] {
        self.regions[self.regions[n].places.host.unwrap_or(n)].bytes
    }

    /// The address of its element at index zero.
    pub fn address(&self, n: usize) -> usize {
        self.storage(n).as_ptr().addr() + self.first_bytes[n]
    }

    fn spec_of(&self, n: usize) -> &Spec {
        self.request.inputs.get(n).unwrap_or_else(|| &self.request.outputs[n - self.request.inputs.len()])
    }

    /// The bytes of the element of tensor `n` at this offset, which may be in a gap or just past either end.
    fn bytes_at(&self, n: usize, at: isize) -> Option<Range<usize>> {
        let (extent, size) = (&self.regions[n].places.tensor, self.spec_of(n).dtype.size());
        let start = self.first_bytes[n].checked_add_signed(at * size as isize)?;
        (start + size >= extent.start && start <= extent.end && start + size <= self.storage(n).len())
            .then(|| start..start + size)
    }

    /// The element of input `n` at this offset; zero if that is far outside.
    pub fn peek(&self, n: usize, at: isize) -> Bits {
        self.bytes_at(n, at).map_or(0, |bytes| scalar::get(&self.storage(n)[bytes], self.spec_of(n).dtype, 0))
    }

    /// Writes the first `len` bytes of an element of output `n`, or with `None` of input 0, at this offset.
    pub fn poke(&mut self, n: Option<usize>, at: isize, bits: Bits, len: usize) {
        let n = n.map_or(0, |n| self.request.inputs.len() + n);
        if let Some(bytes) = self.bytes_at(n, at) {
            self.regions[n].bytes[bytes]
                .iter_mut()
                .zip(bits.to_le_bytes())
                .take(len)
                .for_each(|(byte, new)| *byte = new);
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

/// Carries out a valid call: works out the right answer, lets `change` at it, and stores the result.
pub fn run(
    request: &Request,
    regions: &mut [Region],
    memory: &Mutex<Memory>,
    change: fn(&mut AlteredRun),
) -> Result<(), Error> {
    let specs = request.inputs.iter().chain(&request.outputs);
    let first_byte = |(spec, region): (&Spec, &Region)| {
        region.places.tensor.start + spec.extent().start.unsigned_abs() * spec.dtype.size()
    };
    let case = Case::new(request.op.clone(), request.attrs(), backend::inputs(request, regions));
    let mut run = AlteredRun {
        outputs: case.reference_outputs().map_err(|error| Error::Failed(error.to_string()))?,
        output_strides: request.outputs.iter().map(|spec| spec.strides.clone()).collect(),
        stored: Box::new(|_, _| usize::MAX),
        refusal: None,
        first_bytes: specs.zip(&*regions).map(first_byte).collect(),
        case,
        request,
        memory,
        regions,
    };
    change(&mut run);
    run.store()
}
