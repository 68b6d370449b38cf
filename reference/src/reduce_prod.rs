//! Products over a set of axes, with the factors taken pairwise in the input's row-major order.

use std::convert::identity;

use opdiff_contract::half::{bf16, f16};
use opdiff_contract::num_complex::Complex;
use opdiff_contract::ops::ReduceProd;
use opdiff_contract::{Bool, DType, Element, Error, Operands};

use crate::float::{Float, canonical_f32, canonical_f64};
use crate::undefined;

pub fn run(op: &ReduceProd, operands: Operands) -> Result<(), Error> {
    macro_rules! wrapping {
        ($type:ty) => {
            reduce(op, operands, 1, identity, <$type>::wrapping_mul, identity)
        };
    }
    macro_rules! complex {
        ($part:ty, $canonical:ident) => {{
            let times = |x: Complex<$part>, y: Complex<$part>| {
                Complex::new(x.re * y.re - x.im * y.im, x.re * y.im + x.im * y.re)
            };
            let canonical = |z: Complex<$part>| Complex::new($canonical(z.re), $canonical(z.im));
            reduce(op, operands, Complex::new(1.0, 0.0), identity, times, canonical)
        }};
    }
    match operands.inputs[0].spec().dtype {
        DType::F64 => reduce(op, operands, 1.0, identity, |x, y| x * y, canonical_f64),
        DType::F32 => in_f32::<f32>(op, operands),
        DType::F16 => in_f32::<f16>(op, operands),
        DType::BF16 => in_f32::<bf16>(op, operands),
        DType::I8 => wrapping!(i8),
        DType::I16 => wrapping!(i16),
        DType::I32 => wrapping!(i32),
        DType::I64 => wrapping!(i64),
        DType::U8 => wrapping!(u8),
        DType::U16 => wrapping!(u16),
        DType::U32 => wrapping!(u32),
        DType::U64 => wrapping!(u64),
        DType::Bool => reduce(op, operands, true, bool::from, |x, y| x && y, Bool::from),
        DType::C64 => complex!(f32, canonical_f32),
        DType::C128 => complex!(f64, canonical_f64),
        other => Err(undefined(other)),
    }
}

fn in_f32<T: Float>(op: &ReduceProd, operands: Operands) -> Result<(), Error> {
    reduce(op, operands, 1.0, T::widen, |x, y| x * y, T::round)
}

fn reduce<T: Element, Wide>(
    op: &ReduceProd,
    mut operands: Operands,
    one: Wide,
    widen: fn(T) -> Wide,
    times: fn(Wide, Wide) -> Wide,
    round: fn(Wide) -> T,
) -> Result<(), Error>
where
    Wide: Copy,
{
    let input = operands.inputs[0].array::<T>()?;
    let mut output = operands.outputs[0].array::<T>()?;
    let rank = input.ndim();
    let is_reduced = |axis: &usize| {
        op.axes
            .as_ref()
            .is_none_or(|axes| axes.iter().any(|listed| listed.rem_euclid(rank as i64) == *axis as i64))
    };
    let (reduced, kept): (Vec<_>, Vec<_>) = (0..rank).partition(is_reduced);
    if reduced.is_empty() {
        output.iter_mut().zip(&input).for_each(|(copy, &x)| *copy = x);
        return Ok(());
    }

    // With the reduced axes last, each output's factors follow one another.
    let count = reduced.iter().map(|&axis| input.shape()[axis]).product();
    let mut factors = input.permuted_axes([kept, reduced].concat()).into_iter().map(|&x| widen(x));
    for product in &mut output {
        *product = round(if count == 0 { one } else { pairwise(&mut factors, count, times) });
    }
    Ok(())
}

/// One factor is itself. More are the product of the first m times the product of the rest, m being
/// the largest power of two below their number.
fn pairwise<T>(factors: &mut dyn Iterator<Item = T>, count: usize, times: fn(T, T) -> T) -> T {
    if count == 1 {
        return factors.next().expect("the input has `count` factors for each output");
    }
    let first = count.next_power_of_two() / 2;
    times(pairwise(factors, first, times), pairwise(factors, count - first, times))
}
