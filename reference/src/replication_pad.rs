//! `out[o] = in[clamp(o - before, 0, I-1)]` on each padded axis. Bits are only moved.

use opdiff_contract::ndarray::Dimension;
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
    for (mut index, output) in operands.outputs[0].bits::<[u8; BYTES]>()?.indexed_iter_mut() {
        for (axis, pair) in (0..index.ndim()).rev().zip(op.padding.chunks(2)) {
            let (before, len) = (i128::from(pair[0]), input.shape()[axis] as i128);
            index[axis] = (index[axis] as i128 - before).clamp(0, len - 1) as usize;
        }
        *output = input[index];
    }
    Ok(())
}
