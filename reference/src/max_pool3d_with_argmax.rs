//! Tap t of window o is at `o*stride - padding + t*dilation`, if that is inside the input.

use opdiff_contract::ops::MaxPool3dWithArgmax;
use opdiff_contract::{Error, Operands};

use crate::maximum::pool_with_indices;
use crate::volume::{Taps, along, size};

pub fn run(op: &MaxPool3dWithArgmax, operands: Operands) -> Result<(), Error> {
    let size = size(operands.inputs[0].spec());
    pool_with_indices(operands, |axis, o| {
        let [kernel, padding, dilation] =
            [&op.kernel, &op.padding, &op.dilation].map(|list| along(list, axis).expect("1 or 3 values"));
        let stride = along(&op.stride, axis).unwrap_or(kernel);
        let first = o * stride - padding;
        let last = first + (kernel - 1) * dilation;
        // Skipping the taps in the padding stays on the dilation grid.
        let start = if first.is_negative() { first.rem_euclid(dilation) } else { first };
        Taps { start, end: (last + 1).min(size[axis]), step: dilation }
    })
}
