//! Each element as the nearest number of another float, with ties to even. What is too large becomes infinite, but in
//! `f8e4m3fn`, which has no infinity, it becomes 448.

use super::door::DType::{BF16, F8E4M3FN, F8E5M2, F16, F32, F64};
use super::door::{Attr, Input, Operator, Output};
use super::flat::map;

pub fn operator() -> Operator {
    let floats = [F64, F32, F16, BF16, F8E5M2, F8E4M3FN];
    Operator::new("cast")
        .dtypes(floats)
        .input("x", Input::new("...").any_magnitude())
        .attr("out_dtype", Attr::dtype_among(floats))
        .output(Input::new("...").dtype_from("out_dtype"))
        // The output does the rounding. `rounded` changes no number here, and lets a NaN be any NaN.
        .reference(|call| Output::new(map(call.input("x"), &|x| x.rounded()), call.dtype_of("out_dtype")))
}
