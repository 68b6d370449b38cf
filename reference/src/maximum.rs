//! The maximum of a window, and pooling that reports where it was.

use opdiff_contract::half::{bf16, f16};
use opdiff_contract::ndarray::Dimension;
use opdiff_contract::{DType, Element, Error, Operands};

use crate::float::Float;
use crate::undefined;
use crate::volume::{Taps, Window, for_each_output, ncdhw};

/// A later tap replaces the best so far if it is greater or NaN. So the first of equal maxima wins,
/// and the last NaN. The value keeps its own bits.
pub fn maximum<T: Float>(window: &Window<T>) -> (T, usize) {
    let (mut best, mut greatest) = (None, f32::NAN);
    window.for_each(|value, index| {
        let later = value.widen();
        if best.is_none() || later > greatest || later.is_nan() {
            (best, greatest) = (Some((value, index)), later);
        }
    });
    best.expect("every window has a tap")
}

/// Writes the maximum of each window and its index. `window(axis, o)` gives the taps of output `o`.
pub fn pool_with_indices(operands: Operands, window: impl Fn(usize, i128) -> Taps) -> Result<(), Error> {
    match operands.inputs[0].spec().dtype {
        DType::F32 => pool::<f32>(operands, window),
        DType::F16 => pool::<f16>(operands, window),
        DType::BF16 => pool::<bf16>(operands, window),
        other => Err(undefined(other)),
    }
}

fn pool<T: Float>(operands: Operands, window: impl Fn(usize, i128) -> Taps) -> Result<(), Error> {
    if operands.outputs[1].spec().dtype == DType::I32 {
        pool_into::<T, _>(operands, window, |index| index as i32)
    } else {
        pool_into::<T, _>(operands, window, |index| index as i64)
    }
}

fn pool_into<T: Float, Index: Element>(
    mut operands: Operands,
    window: impl Fn(usize, i128) -> Taps,
    narrow: fn(usize) -> Index,
) -> Result<(), Error> {
    let format = operands.inputs[0].spec().format;
    let input = ncdhw(operands.inputs[0].array::<T>()?, format);
    let (values, indices) = operands.outputs.split_at_mut(1);
    let (mut values, mut indices) =
        (ncdhw(values[0].array::<T>()?, format), ncdhw(indices[0].array::<Index>()?, format));
    for_each_output(values.raw_dim().slice(), window, |at @ [n, c, ..], taps| {
        let (value, index) = maximum(&Window { input: &input, volume: [n, c], taps });
        (values[at], indices[at]) = (value, narrow(index));
    });
    Ok(())
}
