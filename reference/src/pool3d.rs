//! Max, average and L2 pooling. Window o starts at `o*stride - pad_before`.

use opdiff_contract::half::{bf16, f16};
use opdiff_contract::ndarray::Dimension;
use opdiff_contract::ops::{Pool3d, PoolKind};
use opdiff_contract::{DType, Element, Error, Operands};

use crate::float::Float;
use crate::maximum::maximum;
use crate::undefined;
use crate::volume::{Taps, Window, along, for_each_output, ncdhw, size};

/// [`PoolKind`] may grow, so a match on it could not tell that a new kind has no definition yet.
#[derive(Clone, Copy)]
enum Kind {
    Max,
    Avg,
    L2,
}

fn kind(op: &Pool3d) -> Option<Kind> {
    let defined = [(PoolKind::Max, Kind::Max), (PoolKind::Avg, Kind::Avg), (PoolKind::L2, Kind::L2)];
    defined.into_iter().find(|each| each.0 == op.kind).map(|each| each.1)
}

pub fn run(op: &Pool3d, operands: Operands) -> Result<(), Error> {
    let kind = kind(op).ok_or_else(|| undefined(format_args!("{:?}", op.kind)))?;
    match operands.inputs[0].spec().dtype {
        DType::F32 => pool(op, operands, |taps, divisor| of_floats::<f32>(kind, taps, divisor)),
        DType::F16 => pool(op, operands, |taps, divisor| of_floats::<f16>(kind, taps, divisor)),
        DType::BF16 => pool(op, operands, |taps, divisor| of_floats::<bf16>(kind, taps, divisor)),
        // Casts from a float saturate.
        DType::U8 => pool(op, operands, |taps, divisor| of_codes::<u8>(op, kind, taps, divisor) as u8),
        DType::I8 => pool(op, operands, |taps, divisor| of_codes::<i8>(op, kind, taps, divisor) as i8),
        other => Err(undefined(other)),
    }
}

fn of_floats<T: Float>(kind: Kind, taps: &Window<T>, divisor: f32) -> T {
    let mean = |term: fn(f32) -> f32| taps.fold(0.0, |sum, x| sum + term(x.widen())) * (1.0 / divisor);
    match kind {
        Kind::Avg => T::round(mean(|x| x)),
        Kind::L2 => T::round(mean(|x| x * x).sqrt()),
        Kind::Max => maximum(taps).0,
    }
}

/// The output's code, before it saturates.
fn of_codes<T: Copy + Into<i64>>(op: &Pool3d, kind: Kind, taps: &Window<T>, divisor: f32) -> f32 {
    let [input, output] = op.quants();
    let ratio = input.scale / output.scale;
    let steps = |code: T| code.into() - input.zero_point;
    let scaled = match kind {
        Kind::Avg => taps.fold(0, |sum, code| sum + steps(code)) as f32 * (ratio / divisor),
        Kind::Max => {
            taps.fold(None, |most, code| most.max(Some(steps(code)))).expect("every window has a tap") as f32
                * ratio
        }
        Kind::L2 => unreachable!("the rules refuse L2 pooling of codes"),
    };
    scaled.round_ties_even() + output.zero_point as f32
}

fn pool<T: Element>(
    op: &Pool3d,
    mut operands: Operands,
    reduce: impl Fn(&Window<T>, f32) -> T,
) -> Result<(), Error> {
    let spec = operands.inputs[0].spec();
    let (format, size) = (spec.format, size(spec));
    let input = ncdhw(operands.inputs[0].array::<T>()?, format);
    let mut output = ncdhw(operands.outputs[0].array::<T>()?, format);
    let window = |axis, o| window(op, axis, size[axis], o);
    for_each_output(output.raw_dim().slice(), window, |at @ [n, c, ..], [d, h, w]| {
        let divisor: i128 = d.1 * h.1 * w.1;
        output[at] =
            reduce(&Window { input: &input, volume: [n, c], taps: [&d.0, &h.0, &w.0] }, divisor as f32);
    });
    Ok(())
}

/// The taps of window `o` on an axis of `len`, and how many count towards the divisor.
fn window(op: &Pool3d, axis: usize, len: i128, o: i128) -> (Taps, i128) {
    let kernel = along(&op.kernel, axis).unwrap_or(len);
    let stride = along(&op.stride, axis).unwrap_or(kernel);
    let [before, after] =
        [&op.pad_before, &op.pad_after].map(|list| along(list, axis).expect("1 or 3 values"));
    let first = o * stride - before;
    let taps = Taps { start: first.max(0), end: (first + kernel).min(len), step: 1 };
    // What ceil mode hangs over the padding never counts.
    let counted =
        if op.exclude_padding { taps.end - taps.start } else { (first + kernel).min(len + after) - first };
    (taps, counted)
}
