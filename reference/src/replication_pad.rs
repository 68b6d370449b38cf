//! `out[o] = in[clamp(o - before, 0, I-1)]` on each padded axis. Bits are only moved.

use opdiff_contract::ndarray::{ArrayViewD, ArrayViewMutD, Axis, Ix2};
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
        pad_axes(input, operands.outputs[0].bits()?, &before);
    }
    Ok(())
}

/// The input, of so many, that output `o` is a copy of.
fn source(o: usize, before: i64, inputs: usize) -> usize {
    (o as i64).saturating_sub(before).clamp(0, inputs as i64 - 1) as usize
}

fn pad_axes<T: Copy>(input: ArrayViewD<T>, mut output: ArrayViewMutD<T>, before: &[i64]) {
    if let [left] = *before {
        pad_axes(input.insert_axis(Axis(0)), output.insert_axis(Axis(0)), &[0, left]);
    } else if let [top, left] = *before {
        let input = input.into_dimensionality::<Ix2>().expect("two axes are left");
        let mut output = output.into_dimensionality::<Ix2>().expect("two axes are left");
        for (y, mut row) in output.outer_iter_mut().enumerate() {
            let from = input.row(source(y, top, input.nrows()));
            row.iter_mut().enumerate().for_each(|(x, element)| *element = from[source(x, left, from.len())]);
        }
    } else {
        for (o, part) in output.outer_iter_mut().enumerate() {
            pad_axes(
                input.index_axis(Axis(0), source(o, before[0], input.len_of(Axis(0)))),
                part,
                &before[1..],
            );
        }
    }
}
