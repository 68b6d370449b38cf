//! Along one axis, the sum of each element and all before it.

use super::door::ndarray::Axis;
use super::door::{Attr, Operator, Real};

pub fn operator() -> Operator {
    Operator::new("cumsum")
        .input("x", "*outer n *inner")
        .attr("axis", Attr::axis_of("x").default(-1))
        .output_like("x")
        .reference(|call| {
            let mut y = call.input("x").clone();
            for lane in y.lanes_mut(Axis(call.axis("axis"))) {
                let mut sum = Real::default();
                for x in lane {
                    sum += *x;
                    *x = sum;
                }
            }
            y
        })
}
