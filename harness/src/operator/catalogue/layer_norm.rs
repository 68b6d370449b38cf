//! Brings each row to a mean of 0 and a variance of 1, and then scales and shifts it.

use super::door::{Attr, Operator, Real};

pub fn operator() -> Operator {
    Operator::new("layer_norm")
        .input("x", "... d")
        .input("weight", "d")
        .input("bias", "d")
        .attr("eps", Attr::from([1e-5, 1e-6, 1e-3]).default(1e-5))
        .output_like("x")
        .reference(|call| {
            let mut y = call.input("x").clone();
            for mut row in y.rows_mut() {
                row -= Real::mean(&row);
                let variance = Real::mean(row.iter().map(|x| x * x));
                row *= (variance + call.float("eps")).rsqrt();
            }
            y * call.input("weight") + call.input("bias")
        })
}
