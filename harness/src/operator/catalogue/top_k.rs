//! The k largest or smallest elements along one axis, in order, and their positions. NaN is the largest of all, and of
//! equal elements the first comes first.

use super::door::{Attr, DType, Input, Operator, Output, Real};
use super::flat::{array, elements, lanes, take};

pub fn operator() -> Operator {
    Operator::new("top_k")
        .input("x", Input::new("*outer n *inner").mask())
        .attr("k", Attr::from(1..).drawn(|call, _| 1..=call.length("n") as i64))
        .attr("axis", Attr::axis_of("x").default(-1))
        .attr("largest", Attr::from([true, true, false]).default(true))
        .only_if("k is at most n", |call| call.length("k") <= call.length("n"))
        .output("*outer k *inner")
        .output(Input::new("*outer k *inner").dtype(DType::I64))
        .steps(|call| call.shape("x").iter().map(|&len| len.max(1) as f64).product())
        .reference(|call| {
            let (axis, mut shape) = (call.axis("axis"), call.shape("x").to_vec());
            shape[axis] = call.length("k");
            let mut values = vec![Real::default(); shape.iter().product()];
            let mut indices = values.clone();
            for (from, to) in lanes(call.shape("x"), axis).iter().zip(lanes(&shape, axis)) {
                let lane = take(elements(call.input("x")), from);
                for (at, index) in to.into_iter().zip(order(&lane, call.flag("largest"))) {
                    // The maximum with itself stands for any equal element: either zero, or any NaN.
                    let value = lane[index.value() as usize];
                    (values[at], indices[at]) = (value.max(value), index);
                }
            }
            (array(&shape, values), Output::new(array(&shape, indices), DType::I64))
        })
}

fn order(lane: &[Real], is_largest_first: bool) -> Vec<Real> {
    if is_largest_first {
        return Real::ranking(lane);
    }
    let mut order = Real::ranking(&lane.iter().map(|&x| -x).collect::<Vec<_>>());
    order.rotate_left(lane.iter().filter(|x| x.value().is_nan()).count());
    order
}
