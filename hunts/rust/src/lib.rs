//! What the adapters in `tests/` share: moving `f32` tensors between opdiff and a library that owns its memory.

use opdiff::{Attributes, Bool, DType, Element, Error, Fuzz, View, ViewMut};

/// An input's elements without gaps, but with its axes in the order that they have in memory. A library that gets
/// `values` in `shape` and then permutes them by `axes` has the input, with strides as a transposed view has them.
pub struct Dense<T> {
    pub values: Vec<T>,
    pub shape: Vec<usize>,
    pub axes: Vec<usize>,
}

impl<T: Element> Dense<T> {
    pub fn of(view: &View) -> Result<Self, Error> {
        let array = view.array::<T>()?;
        let mut order: Vec<_> = (0..array.ndim()).collect();
        order.sort_by_key(|&axis| -array.strides()[axis].abs());
        let axes =
            (0..order.len()).map(|axis| order.iter().take_while(|&&own| own != axis).count()).collect();
        let array = array.permuted_axes(order);
        Ok(Self { values: array.iter().copied().collect(), shape: array.shape().into(), axes })
    }
}

/// Writes a library's result, in row-major order. An `f64` holds each of its elements, whatever their dtype.
pub fn store(output: &mut ViewMut, shape: &[usize], values: Vec<f64>) -> Result<(), Error> {
    fn fill<T: Element>(output: &mut ViewMut, values: Vec<f64>, convert: fn(f64) -> T) -> Result<(), Error> {
        output.array::<T>()?.iter_mut().zip(values).for_each(|(element, value)| *element = convert(value));
        Ok(())
    }
    let long_axes = |shape: &[usize]| shape.iter().copied().filter(|&len| len != 1).collect::<Vec<_>>();
    if long_axes(shape) != long_axes(&output.spec().shape) {
        return Err(Error::Failed(format!("gave shape {shape:?}, not {:?}", output.spec().shape)));
    }
    match output.spec().dtype {
        DType::I64 => fill(output, values, |value| value as i64),
        DType::I32 => fill(output, values, |value| value as i32),
        DType::Bool => fill(output, values, |value| Bool::from(value != 0.0)),
        _ => fill(output, values, |value| value as f32),
    }
}

/// A list attribute, with a value for each of `N` axes.
pub fn each_axis<const N: usize>(call: &Attributes, name: &str, if_empty: &[usize]) -> [usize; N] {
    let list = call.ints(name);
    std::array::from_fn(|axis| {
        list.iter().cycle().nth(axis).map_or_else(|| if_empty[axis], |&value| value as usize)
    })
}

/// Declines a call that the library does not offer.
pub fn offered_if(holds: bool, otherwise: &str) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::Unsupported(otherwise.into())) }
}

/// A run in `f32` that accepts the faults in `known/LIBRARY.json`.
pub fn hunt(library: &str) -> Fuzz {
    let known = format!("{}/../../known/{library}.json", env!("CARGO_MANIFEST_DIR"));
    Fuzz::new().cases(10_000).dtypes([DType::F32]).known(known).expect("the list can be read")
}
