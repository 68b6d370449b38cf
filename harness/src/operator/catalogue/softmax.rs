//! `exp(x) / Σ exp(x)` along one axis. The maximum is taken off first, so that nothing overflows.

use super::door::ndarray::Axis;
use super::door::{Attr, Input, Operator, Real};

pub fn operator() -> Operator {
    Operator::new("softmax")
        .input("x", Input::new("*outer n *inner").mask())
        .attr("axis", Attr::axis_of("x").default(-1))
        .output_like("x")
        .reference(|call| {
            let mut y = call.input("x").clone();
            for mut lane in y.lanes_mut(Axis(call.axis("axis"))) {
                let max = Real::maximum(&lane);
                lane.mapv_inplace(|x| (x - max).exp());
                lane /= lane.sum();
            }
            y
        })
}
