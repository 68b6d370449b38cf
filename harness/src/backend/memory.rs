//! Lays tensors out in memory so that stray reads and writes show.

use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use opdiff_contract::DType;

use super::{Job, Region};
use crate::case::Tensor;
use crate::operator::Request;
use crate::scalar::{self, Bits, Class};

/// The bytes of guard zone on each side: two of the widest vectors.
const GUARD: usize = 128;
/// What surrounds an output. Its elements start as the right answer with these bits flipped, so that
/// every byte differs from it, and a kernel cannot pass by leaving some alone.
pub const POISON: u8 = 0xa5;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Line([u8; 64]);

#[derive(Clone)]
pub struct Buffer {
    lines: Vec<Line>,
    tensor: Range<usize>,
}

/// What surrounds an input: a value that wins a maximum and spoils a sum or a product if it is read.
pub fn surrounding(input: &Tensor) -> Bits {
    let (dtype, part) = (input.dtype(), input.dtype().part());
    if !part.is_float() {
        return if dtype == DType::Bool { 0 } else { scalar::integer_range(dtype)[1] as Bits };
    }
    // Infinity beats every number, even in a kernel that drops NaN. It takes a NaN to beat infinity.
    let infinity = scalar::nearest(part, f64::INFINITY);
    let needs_nan =
        input.elements().take(1 << 20).any(|bits| bits == infinity || Class::Nan.is_in(dtype, bits));
    scalar::from_parts(dtype, |_| if needs_nan { scalar::nearest(part, f64::NAN) | 0x15 } else { infinity })
}

impl Buffer {
    /// The tensor, if it has values, amid copies of the element `filler`.
    pub fn new(tensor: &Tensor, filler: Bits) -> Self {
        let (dtype, mut line) = (tensor.dtype(), Line::zeroed());
        (0..64 / dtype.size()).for_each(|at| scalar::set(&mut line.0, dtype, at, filler));
        let start = GUARD + tensor.offset * dtype.size();
        let end = start + tensor.spec.extent().len() * dtype.size();
        let mut buffer = Self { lines: vec![line; (end + GUARD).div_ceil(64)], tensor: start..end };
        if tensor.data.is_some() {
            tensor.scatter(buffer.region().tensor());
        }
        buffer
    }

    pub fn input(tensor: &Tensor) -> Self {
        Self::new(tensor, surrounding(tensor))
    }

    pub fn output(tensor: &Tensor) -> Self {
        Self::new(tensor, Bits::from_le_bytes([POISON; 16]))
    }

    /// An output whose every byte is wrong, given the right values.
    pub fn poisoned(right: &Tensor, poison: u8) -> Self {
        let wrong = right.bytes().iter().map(|byte| byte ^ poison).collect();
        Self::output(&Tensor { offset: right.offset, ..Tensor::new(right.spec.clone(), wrong) })
    }

    pub fn region(&mut self) -> Region<'_> {
        Region { bytes: cast_slice_mut(&mut self.lines), tensor: self.tensor.clone() }
    }

    pub fn bytes(&self) -> &[u8] {
        cast_slice(&self.lines)
    }

    pub fn tensor(&self) -> &[u8] {
        &self.bytes()[self.tensor.clone()]
    }

    #[cfg(feature = "cli")]
    pub fn tensor_mut(&mut self) -> &mut [u8] {
        &mut cast_slice_mut(&mut self.lines)[self.tensor.clone()]
    }

    /// Where this first differs from `other`, in bytes from the tensor's lowest address.
    pub fn first_difference(&self, other: &Self) -> Option<isize> {
        if self.bytes() == other.bytes() {
            return None;
        }
        self.bytes()
            .iter()
            .zip(other.bytes())
            .position(|(a, b)| a != b)
            .map(|at| at as isize - self.tensor.start as isize)
    }
}

/// A job on `buffers`: the request's inputs, then its outputs.
pub fn job<'a>(request: &'a Request, buffers: &'a mut [Buffer]) -> Job<'a> {
    Job {
        request,
        regions: Some(buffers.iter_mut().map(Buffer::region).collect()),
        timing: None,
        again: false,
    }
}
