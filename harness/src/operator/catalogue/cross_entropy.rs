//! For each row of logits, minus the log-softmax at its target. A target of -100 is ignored: its loss is zero, and the
//! mean does not count it. `label_smoothing` spreads that share of the target over all classes.

use super::door::{Attr, Input, Operator, Real};
use super::flat::{array, elements};

pub fn operator() -> Operator {
    Operator::new("cross_entropy")
        .input("logits", "n classes")
        .input("target", Input::new("n").index_below("classes").or_none(-100))
        .attr("reduction", Attr::from(["none", "none", "mean", "sum"]).default("mean"))
        .attr("label_smoothing", Attr::from([0.0, 0.0, 0.0, 0.1]).default(0.0))
        .only_if("there is a class, and label_smoothing is from 0 to 1", |call| {
            call.length("classes") > 0 && (0.0..=1.0).contains(&call.float("label_smoothing"))
        })
        .computed(
            "out",
            |call| if call.word("reduction") == "none" { vec![call.length("n")] } else { vec![] },
        )
        .output("*out")
        .reference(|call| {
            let (targets, smoothing) = (elements(call.input("target")), call.float("label_smoothing"));
            let loss = |(row, target): (&[Real], &Real)| {
                if target.value() < 0.0 {
                    return Real::default();
                }
                let max = Real::maximum(row);
                let log = row.iter().map(|x| (x - max).exp()).sum::<Real>().ln();
                // Fused kernels add the maximum first, and PyTorch rounds the log-softmax to the call's dtype.
                let loss_of = |x: &Real| (max + log - x).to(call.dtype());
                let own = loss_of(&row[target.value() as usize]);
                if smoothing == 0.0 {
                    own
                } else {
                    (1.0 - smoothing) * own + smoothing * Real::mean(row.iter().map(loss_of))
                }
            };
            let losses = elements(call.input("logits")).chunks(call.length("classes")).zip(targets).map(loss);
            let counted = targets.iter().filter(|target| target.value() >= 0.0).count();
            let y = match call.word("reduction") {
                "none" => losses.collect(),
                "sum" => vec![losses.sum()],
                _ => vec![losses.sum::<Real>() / counted as f64],
            };
            array(&call.lengths("out"), y)
        })
}
