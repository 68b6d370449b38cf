//! Divides each row by the root of its mean square, and then scales it.

use super::door::{Attr, DType, Operator, Real};

pub fn operator() -> Operator {
    let eps =
        Attr::from([1e-5, 1e-6, 1e-3]).default(f64::from(f32::EPSILON)).default_in(DType::F64, f64::EPSILON);
    Operator::new("rms_norm")
        .input("x", "... d")
        .input("weight", "d")
        .attr("eps", eps)
        .output_like("x")
        .reference(|call| {
            let mut y = call.input("x").clone();
            for mut row in y.rows_mut() {
                let mean_square = Real::mean(row.iter().map(|x| x * x));
                row *= (mean_square + call.float("eps")).rsqrt();
            }
            y * call.input("weight")
        })
}
