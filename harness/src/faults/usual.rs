//! The usual practice, as a baseline: small packed shapes, values uniform in [-1, 1], zeroed outputs, and
//! a tolerance of 1e-3. It gets opdiff's own draw of dtypes and attributes, which flatters it.

use anyhow::Result;

use super::Fault;
use crate::backend::memory::{Image, job};
use crate::backend::{Backend, Outcome};
use crate::case::Names;
use crate::case::Tensor;
use crate::check::gather;
use crate::generate::{Layouts, Scope};
use crate::noise::Noise;
use crate::operator::Case;
use crate::operator::Registry;
use crate::scalar::{self, Bits, Float};

const LONGEST_AXIS: usize = 32;
const TOLERANCE: f64 = 1e-3;

/// Whether `cases` such tests notice the fault.
pub fn catches(fault: Fault, seed: u64, cases: u64) -> Result<bool> {
    let (op, backend) = (Registry::built_in().named(fault.op)?, fault.backend());
    let (scope, mut session, mut noise) =
        (Scope { layouts: Layouts::Packed, ..Scope::default() }, backend.session(), Noise::new(seed));
    let is_small = |case: &Case| {
        case.inputs.iter().flat_map(|input| &input.spec.shape).all(|len| (1..=LONGEST_AXIS).contains(len))
    };
    for drawn in (0..)
        .map(|index| scope.case(seed, &op, index))
        .filter(|case| case.as_ref().map_or(true, is_small))
        .take(cases as usize)
    {
        let drawn = drawn?;
        let mut uniform = |(n, input): (usize, &Tensor)| {
            if op.definition().has_own_dtype(n) {
                return input.clone();
            }
            let (dtype, part) = (input.dtype(), input.dtype().part());
            // Integers run from -10 to 10.
            let scale = if part.is_float() { 1.0 } else { 10.0 };
            Tensor::blank(input.spec.clone())
                .filled(|_| scalar::from_parts(dtype, |_| scalar::nearest(part, scale * noise.signed_unit())))
        };
        let case =
            Case::new(op.clone(), drawn.attrs, drawn.inputs.iter().enumerate().map(&mut uniform).collect());
        let request = case.request();
        let outputs = request.outputs.iter().map(|spec| Tensor::blank(spec.clone()));
        let tensors = case.inputs.iter().cloned().chain(outputs);
        let mut buffers =
            tensors.map(|tensor| Image::new(&tensor, 0, 0)?.buffer()).collect::<Result<Vec<_>>>()?;
        let is_done = matches!(session.run(0, &mut job(&request, &mut buffers))?, Outcome::Done { .. });
        if !is_done
            || !case
                .reference_outputs()?
                .iter()
                .zip(gather(&request, &buffers))
                .all(|(right, actual)| is_close(right, &actual, !op.definition().is_typed()))
        {
            return Ok(true);
        }
    }
    Ok(false)
}

fn is_close(right: &Tensor, actual: &Tensor, is_derived: bool) -> bool {
    let (dtype, part) = (right.dtype(), right.dtype().part());
    // No honest kernel with a derived bound would pass 1e-3 in 16 bits, so there testers allow an ulp or two.
    let tolerance = if is_derived && part.is_float() {
        TOLERANCE.max(4.0 * Float::of(part).unit_roundoff())
    } else {
        TOLERANCE
    };
    let close = |(a, b): (Bits, Bits)| {
        a == b
            || part.is_float()
                && (scalar::real(part, a) - scalar::real(part, b)).abs()
                    <= tolerance * (1.0 + scalar::real(part, a).abs())
    };
    right
        .elements()
        .zip(actual.elements())
        .all(|(a, b)| scalar::parts(dtype, a).zip(scalar::parts(dtype, b)).all(close))
}
