//! `a <= b` with NumPy's broadcasting: false with any NaN, and zeros of either sign are equal.

use opdiff_contract::half::{bf16, f16};
use opdiff_contract::ndarray::Zip;
use opdiff_contract::ops::LessEqual;
use opdiff_contract::{Bool, DType, Element, Error, Operands};

use crate::undefined;

pub fn run(_: &LessEqual, operands: Operands) -> Result<(), Error> {
    match operands.inputs[0].spec().dtype {
        DType::F64 => compare::<f64>(operands),
        DType::F32 => compare::<f32>(operands),
        DType::F16 => compare::<f16>(operands),
        DType::BF16 => compare::<bf16>(operands),
        DType::I8 => compare::<i8>(operands),
        DType::I16 => compare::<i16>(operands),
        DType::I32 => compare::<i32>(operands),
        DType::I64 => compare::<i64>(operands),
        DType::U8 => compare::<u8>(operands),
        DType::U16 => compare::<u16>(operands),
        DType::U32 => compare::<u32>(operands),
        DType::U64 => compare::<u64>(operands),
        DType::Bool => compare::<Bool>(operands),
        other => Err(undefined(other)),
    }
}

fn compare<T: Element + PartialOrd>(mut operands: Operands) -> Result<(), Error> {
    Zip::from(operands.outputs[0].array::<Bool>()?)
        .and_broadcast(operands.inputs[0].array::<T>()?)
        .and_broadcast(operands.inputs[1].array::<T>()?)
        .for_each(|output, a, b| *output = Bool::from(a <= b));
    Ok(())
}
