//! The logarithm of softmax, which stays exact where softmax itself is too small to hold.

use super::door::ndarray::Axis;
use super::door::{Attr, Input, Operator, Real};

pub fn operator() -> Operator {
    Operator::new("log_softmax")
        .input("x", Input::new("*outer n *inner").mask())
        .attr("axis", Attr::axis_of("x").default(-1))
        .output_like("x")
        .reference(|call| {
            let mut y = call.input("x").clone();
            for mut lane in y.lanes_mut(Axis(call.axis("axis"))) {
                let max = Real::maximum(&lane);
                // The subtraction comes first: adding the logarithm to a large maximum would round it away.
                lane.mapv_inplace(|x| (x - max).rounded());
                lane -= lane.iter().map(|x| x.exp()).sum::<Real>().ln();
            }
            y
        })
}
