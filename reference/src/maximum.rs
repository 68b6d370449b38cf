//! The maximum of a window, and pooling that reports where it was.

use opdiff_contract::half::{bf16, f16};
use opdiff_contract::{DType, Element, Error, Operands};

use crate::float::Float;
use crate::undefined;
use crate::volume::{Taps, ncdhw, scan};

/// A later tap replaces the best so far if it is greater or NaN. So the first of equal maxima wins,
/// and the last NaN. The value keeps its own bits.
pub fn maximum<T: Float>(taps: impl Iterator<Item = (T, usize)>) -> (T, usize) {
    let wins = |later: f32, best: f32| later > best || later.is_nan();
    taps.reduce(|best, tap| if wins(tap.0.widen(), best.0.widen()) { tap } else { best })
        .expect("every window has a tap")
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
    let (mut values, indices) =
        (ncdhw(values[0].array::<T>()?, format), ncdhw(indices[0].array::<Index>()?, format));
    for (((n, c, d, h, w), value), index) in values.indexed_iter_mut().zip(indices) {
        let best =
            maximum(scan(&input, n, c, [window(0, d as i128), window(1, h as i128), window(2, w as i128)]));
        (*value, *index) = (best.0, narrow(best.1));
    }
    Ok(())
}
