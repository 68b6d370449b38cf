//! An operator of your own, a fused add and RMSNorm with two outputs, and a kernel checked against it.
//!
//! ```sh
//! cargo test --example own_operator
//! ```

use opdiff::{Attributes, DType, Error, Operands, Operator, Real};

fn add_rms_norm() -> Operator {
    let signature = Operator::new("add_rms_norm").dtypes([DType::F32]).attr("eps", [1e-5, 1e-6]);
    signature.input("x", "... d").input("residual", "... d").input("weight", "d").reference(|call| {
        let sum = call.input("x") + call.input("residual");
        let mut y = sum.clone();
        for mut row in y.rows_mut() {
            row *= (Real::mean(row.iter().map(|x| x * x)) + call.float("eps")).rsqrt();
        }
        (y * call.input("weight"), sum)
    })
}

fn kernel(call: &Attributes, mut operands: Operands) -> Result<(), Error> {
    let [x, residual, weight] = [0, 1, 2].map(|n| operands.inputs[n].array::<f32>());
    let mut y = &x? + &residual?;
    operands.outputs[1].array::<f32>()?.assign(&y);
    for mut row in y.rows_mut() {
        row /= (row.dot(&row) / row.len() as f32 + call.float("eps") as f32).sqrt();
    }
    operands.outputs[0].array::<f32>()?.assign(&(y * weight?));
    Ok(())
}

#[cfg_attr(test, test)]
fn main() {
    add_rms_norm().check(kernel);
}
