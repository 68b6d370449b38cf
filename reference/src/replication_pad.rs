//! `out[o] = in[clamp(o - before, 0, I-1)]` on each padded axis. Bits are only moved.

use opdiff_contract::ndarray::{ArrayViewD, ArrayViewMutD, Axis, Ix1};
use opdiff_contract::ops::ReplicationPad;
use opdiff_contract::{Error, Operands};

use crate::undefined;

pub fn run(op: &ReplicationPad, operands: Operands) -> Result<(), Error> {
    let dtype = operands.inputs[0].spec().dtype;
    match dtype.size() {
        1 => pad::<1>(op, operands),
        2 => pad::<2>(op, operands),
        4 => pad::<4>(op, operands),
        8 => pad::<8>(op, operands),
        16 => pad::<16>(op, operands),
        _ => Err(undefined(dtype)),
    }
}

fn pad<const BYTES: usize>(op: &ReplicationPad, mut operands: Operands) -> Result<(), Error> {
    let input = operands.inputs[0].bits::<[u8; BYTES]>()?;
    // The pairs start at the last axis.
    let before = |axis| op.padding.get(2 * (input.ndim() - 1 - axis)).copied().unwrap_or(0);
    let before: Vec<_> = (0..input.ndim()).map(before).collect();
    // The other axes of an empty output may be of any length.
    if !operands.outputs[0].spec().is_empty() {
        pad_axes(&input, operands.outputs[0].bits()?, &before);
    }
    Ok(())
}

fn pad_axes<T: Copy>(input: &ArrayViewD<T>, mut output: ArrayViewMutD<T>, before: &[i64]) {
    let last = input.len_of(Axis(0)) as i64 - 1;
    let source = |o: usize| (o as i64).saturating_sub(before[0]).clamp(0, last) as usize;
    if let Ok(row) = input.view().into_dimensionality::<Ix1>() {
        output.iter_mut().enumerate().for_each(|(o, element)| *element = row[source(o)]);
    } else {
        for (o, part) in output.outer_iter_mut().enumerate() {
            pad_axes(&input.index_axis(Axis(0), source(o)), part, &before[1..]);
        }
    }
}
