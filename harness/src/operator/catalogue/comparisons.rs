//! IEEE comparisons of two inputs that broadcast: the zeros are equal, and NaN is unequal to everything.

use super::door::DType::*;
use super::door::{Input, Operator, Output, Real};
use super::flat::zip;

pub fn operators() -> Vec<Operator> {
    vec![
        comparison("less", f64::lt),
        comparison("greater", f64::gt),
        comparison("greater_equal", f64::ge),
        comparison("equal", f64::eq),
        comparison("not_equal", f64::ne),
    ]
}

fn comparison(name: &str, holds: fn(&f64, &f64) -> bool) -> Operator {
    Operator::new(name)
        // A `Real` does not hold every integer of 64 bits.
        .dtypes([F64, F32, F16, BF16, I8, I16, I32, U8, Bool])
        .input("a", "*#shape")
        .input("b", "*#shape")
        .output(Input::new("*shape").dtype(Bool))
        .reference(move |call| {
            let compare = |a: Real, b: Real| {
                // Only a subnormal has a radius here, and only if a kernel may read it as zero.
                let is_sure = !call.dtype().is_float() || a.radius() + b.radius() == 0.0;
                if is_sure { f64::from(holds(&a.value(), &b.value())).into() } else { Real::UNCHECKED }
            };
            Output::new(zip([call.input("a"), call.input("b")], &call.lengths("shape"), &compare), Bool)
        })
}
