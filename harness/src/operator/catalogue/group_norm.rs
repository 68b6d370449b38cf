//! Brings each group of `c` channels of a sample to a mean of 0 and a variance of 1, and then scales and shifts each
//! channel.

use super::door::{Attr, Operator, Real};
use super::flat::{array, batches, elements};

pub fn operator() -> Operator {
    Operator::new("group_norm")
        .input("x", "n groups*c *size")
        .input("weight", "groups*c")
        .input("bias", "groups*c")
        .attr("groups", 1..)
        .attr("eps", Attr::from([1e-5, 1e-6, 1e-3]).default(1e-5))
        .only_if("no group is empty", |call| !call.shape("x")[1..].contains(&0))
        .output_like("x")
        .usually("n", batches())
        .usually("groups", [1, 1, 2, 2, 3, 4, 8, 32])
        .with_channels()
        .reference(|call| {
            let [x, weight, bias] = ["x", "weight", "bias"].map(|name| elements(call.input(name)));
            let (size, mut y) = (call.lengths("size").iter().product::<usize>(), Vec::new());
            for group in x.chunks(call.length("c") * size) {
                let mean = Real::mean(group);
                let scale =
                    (Real::mean(group.iter().map(|x| (x - mean).powi(2))) + call.float("eps")).rsqrt();
                for x in group {
                    let channel = y.len() / size % weight.len();
                    y.push((x - mean) * scale * weight[channel] + bias[channel]);
                }
            }
            array(call.shape("x"), y)
        })
}
