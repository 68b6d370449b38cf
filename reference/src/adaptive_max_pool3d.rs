//! On an axis of length I with O outputs, window o is `[floor(o*I/O), ceil((o+1)*I/O))`.

use opdiff_contract::ops::AdaptiveMaxPool3d;
use opdiff_contract::{Error, Operands};

use crate::maximum::pool_with_indices;
use crate::volume::{Taps, along, size};

pub fn run(op: &AdaptiveMaxPool3d, operands: Operands) -> Result<(), Error> {
    let size = size(operands.inputs[0].spec());
    pool_with_indices(operands, |axis, o| {
        let inputs = size[axis];
        let outputs = along(&op.output_size, axis).unwrap_or(inputs);
        Taps { start: o * inputs / outputs, end: ((o + 1) * inputs + outputs - 1) / outputs, step: 1 }
    })
}
