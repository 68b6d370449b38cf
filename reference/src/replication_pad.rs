//! `out[o] = in[clamp(o - before, 0, I-1)]` on each padded axis. Bits are only moved.

use opdiff_contract::ndarray::{IxDyn, iter::IterMut};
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

#[derive(Clone, Copy)]
struct Axis {
    inputs: usize,
    outputs: usize,
    before: i64,
}

impl Axis {
    /// For each output, the input that it is a copy of.
    fn sources(self) -> impl Iterator<Item = usize> {
        (0..self.outputs as i64)
            .map(move |o| o.saturating_sub(self.before).clamp(0, self.inputs as i64 - 1) as usize)
    }
}

fn pad<const BYTES: usize>(op: &ReplicationPad, mut operands: Operands) -> Result<(), Error> {
    // The other axes of an empty output may be of any length.
    if operands.outputs[0].spec().is_empty() {
        return Ok(());
    }
    let (input, output) = (operands.inputs[0].bits::<[u8; BYTES]>()?, operands.outputs[0].bits()?);
    // The pairs start at the last axis.
    let before = |axis| op.padding.get(2 * (input.ndim() - 1 - axis)).copied().unwrap_or(0);
    let axis =
        |axis| Axis { inputs: input.shape()[axis], outputs: output.shape()[axis], before: before(axis) };
    let (axes, input): (Vec<_>, _) = ((0..input.ndim()).map(axis).collect(), input.as_standard_layout());
    copy(input.as_slice().expect("it is packed"), &axes, &mut output.into_iter());
    Ok(())
}

/// Pads a packed `input` into the next elements of `output`.
fn copy<T: Copy>(input: &[T], axes: &[Axis], output: &mut IterMut<T, IxDyn>) {
    match axes {
        [last] => last.sources().zip(output).for_each(|(source, element)| *element = input[source]),
        [first, inner @ ..] => {
            let size = input.len() / first.inputs;
            first.sources().for_each(|source| copy(&input[source * size..][..size], inner, output));
        }
        [] => unreachable!("the rules ask for an axis"),
    }
}
