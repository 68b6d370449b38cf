//! Between numbers and 8-bit codes: `code = round(x / scale) + zero_point`, with ties to even and saturation, and back.
//! There is a scale and a zero point for each position along one axis, or one of each for the whole tensor.

use super::door::DType::{self, BF16, F16, F32, I8, U8};
use super::door::{Arguments, Attr, Input, Operator, Output, Real, Signature};
use super::flat::{array, elements};

pub fn operators() -> Vec<Operator> {
    let zero_point = Input::new("#n");
    let quantize = scaled(
        "quantize",
        Input::new("*outer n *inner").any_magnitude(),
        zero_point.clone().dtype_from("out_dtype"),
    )
    .dtypes([F32, F16, BF16])
    .attr("out_dtype", Attr::dtype_among([I8, U8]).default("i8"))
    .reference(|call| {
        let dtype = call.dtype_of("out_dtype");
        each(call, &|x, scale, zero_point| code(quotient(x, scale), zero_point, dtype))
    });
    let dequantize = scaled("dequantize", Input::new("*outer n *inner"), zero_point)
        .dtypes([I8, U8])
        .attr("out_dtype", Attr::dtype_among([F32, F16, BF16]).default("f32"))
        .reference(|call| each(call, &|code, scale, zero_point| (code - zero_point) * scale));
    vec![quantize, dequantize]
}

fn scaled(name: &str, x: Input, zero_point: Input) -> Signature {
    Operator::new(name)
        .input("x", x)
        .input("scale", Input::new("#n").dtype(F32).positive())
        .input("zero_point", zero_point)
        .attr("axis", Attr::axis_of("x").default(-1))
        .only_if("there are as many zero points as scales", |call| {
            call.shape("scale") == call.shape("zero_point")
        })
        .output(Input::new("*outer n *inner").dtype_from("out_dtype"))
}

/// The code of `dtype` that is this many `steps` from the zero point.
pub fn code(steps: Real, zero_point: Real, dtype: DType) -> Real {
    // Near a tie either neighbour is lawful. Rounding last keeps it to those two.
    let code =
        if steps.round().radius() == 0.0 { steps.round() + zero_point } else { (steps + zero_point).round() };
    if dtype == I8 { code.clamp(-128.0, 127.0) } else { code.clamp(0.0, 255.0) }
}

/// To divide by a power of two is exact, even by way of its reciprocal. Only there can a tie be told from a near one.
fn quotient(x: Real, scale: Real) -> Real {
    let (inexact, is_power_of_two) = (x / scale, scale.value().to_bits().trailing_zeros() >= 52);
    if is_power_of_two && x.radius() == 0.0 && inexact.radius().is_finite() {
        inexact.value().into()
    } else {
        inexact
    }
}

/// `function` of each element of x, with its scale and zero point.
fn each(call: &Arguments, function: &dyn Fn(Real, Real, Real) -> Real) -> Output {
    let [x, scale, zero_point] = ["x", "scale", "zero_point"].map(|name| elements(call.input(name)));
    let inner = call.lengths("inner").iter().product::<usize>();
    let element =
        |at: usize| function(x[at], scale[at / inner % scale.len()], zero_point[at / inner % scale.len()]);
    Output::new(array(call.shape("x"), (0..x.len()).map(element).collect()), call.dtype_of("out_dtype"))
}
