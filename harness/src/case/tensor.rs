//! A tensor that owns its values.

use std::sync::Arc;

use opdiff_contract::{DType, Spec};

use crate::scalar::{self, Bits, by_size};
use crate::sparse;

/// A tensor with its place in memory, and perhaps its values.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    /// Its dtype, shape and strides.
    pub spec: Spec,
    /// How many elements past a multiple of 64 bytes its lowest address lies.
    pub offset: usize,
    /// Little-endian elements in row-major order of the shape, whatever the strides.
    pub data: Option<Arc<Vec<u8>>>,
}

impl Tensor {
    /// One without values.
    pub fn blank(spec: Spec) -> Self {
        Self { spec, offset: 0, data: None }
    }

    /// What stands for an output that a recorded answer leaves out.
    pub fn unrecorded() -> Self {
        Self::blank(Spec::new(DType::U8, []))
    }

    /// One that is aligned, with these packed elements.
    pub fn new(spec: Spec, data: Vec<u8>) -> Self {
        Self { spec, offset: 0, data: Some(Arc::new(data)) }
    }

    /// That of its elements.
    pub fn dtype(&self) -> DType {
        self.spec.dtype
    }

    /// Its packed elements; none if it has no values.
    pub fn bytes(&self) -> &[u8] {
        self.data.as_deref().map_or(&[], Vec::as_slice)
    }

    /// Element number `flat`, in row-major order.
    #[inline]
    pub fn get(&self, flat: usize) -> Bits {
        scalar::get(self.bytes(), self.dtype(), flat)
    }

    /// All of them, in that order.
    pub fn elements(&self) -> impl Iterator<Item = Bits> {
        (0..self.bytes().len() / self.dtype().size()).map(|flat| self.get(flat))
    }

    /// The same tensor with element number `flat` set to `value(flat)`. Elements that share an address
    /// all take the last of their values.
    pub fn filled(&self, mut value: impl FnMut(usize) -> Bits) -> Self {
        self.filled_by(&mut value)
    }

    /// Not generic, so that it is compiled once.
    fn filled_by(&self, value: &mut dyn FnMut(usize) -> Bits) -> Self {
        let mut data = vec![0; self.spec.len() * self.dtype().size()];
        (0..self.spec.len()).for_each(|flat| scalar::set(&mut data, self.dtype(), flat, value(flat)));
        Self { data: Some(Arc::new(data)), ..self.clone() }.consistent()
    }

    /// The tensor as a kernel would read it: the same, unless elements that share an address differ.
    pub fn consistent(self) -> Self {
        if self.spec.is_disjoint() || self.data.is_none() {
            return self;
        }
        let closed = Self { spec: sparse::closed_up(&self.spec), ..self.clone() };
        let mut memory = vec![0; closed.spec.extent().len() * self.dtype().size()];
        closed.scatter(&mut memory);
        Self { data: Self::gather(closed.spec, &memory).data, ..self }
    }

    /// Places the values in `memory`, which starts at the tensor's lowest address.
    pub fn scatter(&self, memory: &mut [u8]) {
        match self.dtype().size() {
            _ if self.spec.is_packed() => memory[..self.bytes().len()].copy_from_slice(self.bytes()),
            size => by_size!(size, |SIZE| {
                let (memory, mut values) =
                    (memory.as_chunks_mut::<SIZE>().0, self.bytes().as_chunks::<SIZE>().0.iter());
                for_each_element(&self.spec, |at| {
                    memory[at] = *values.next().expect("a value for each element")
                });
            }),
        }
    }

    /// The reverse of [`Tensor::scatter`].
    pub fn gather(spec: Spec, memory: &[u8]) -> Self {
        let data = match spec.dtype.size() {
            size if spec.is_packed() => memory[..spec.len() * size].to_vec(),
            size => by_size!(size, |SIZE| {
                let (memory, mut values) = (memory.as_chunks::<SIZE>().0, Vec::with_capacity(spec.len()));
                for_each_element(&spec, |at| values.push(memory[at]));
                values.into_flattened()
            }),
        };
        Self::new(spec, data)
    }
}

/// Visits a tensor's elements in row-major order, by their offsets from its lowest address.
fn for_each_element(spec: &Spec, mut visit: impl FnMut(usize)) {
    // The fewer the axes, the longer the innermost loop.
    let (mut shape, mut strides) = (Vec::<usize>::new(), Vec::<isize>::new());
    for (len, stride) in spec.axes().filter(|axis| axis.0 != 1) {
        match (shape.last_mut(), strides.last_mut()) {
            (Some(outer), Some(step)) if stride.checked_mul(len as isize) == Some(*step) => {
                (*outer, *step) = (outer.saturating_mul(len), stride)
            }
            _ => (shape.push(len), strides.push(stride)).0,
        }
    }
    for_each_offset(&shape, &strides, -spec.extent().start, &mut visit);
}

/// Visits the offset of each element of a box in row-major order, the first being `start`.
pub fn for_each_offset(shape: &[usize], strides: &[isize], start: isize, visit: &mut impl FnMut(usize)) {
    match shape {
        _ if shape.contains(&0) => {}
        [] => visit(start as usize),
        &[len] => (0..len as isize).for_each(|at| visit((start + at * strides[0]) as usize)),
        [len, inner @ ..] => (0..*len as isize)
            .for_each(|at| for_each_offset(inner, &strides[1..], start + at * strides[0], visit)),
    }
}

/// The index of element number `flat`, counted in row-major order.
pub fn unravel(mut flat: usize, shape: &[usize]) -> Vec<usize> {
    let mut index = vec![0; shape.len()];
    for (at, &len) in index.iter_mut().zip(shape).rev() {
        (*at, flat) = (flat % len, flat / len);
    }
    index
}
