//! The maximum, the mean or the root of the mean square of each window, and the gradient of the mean.

use super::door::{Attr, Attributes, Operator, Real, Signature};
use super::flat::{array, elements, take};
use super::window::{ADAPTIVE, Placing, Slide, Window, along, per_axis, size};

pub fn operators() -> Vec<Operator> {
    let mut all = Vec::new();
    for axes in 1..=3 {
        // `pool3d` is a typed operator.
        if axes < 3 {
            let pool =
                PADDED.signature(&format!("pool{axes}d"), axes, false).attr("kind", ["max", "avg", "l2"]);
            all.push(forward(pool, PADDED, |call| call.word("kind")));
        }
        let adaptive =
            |is_backward| ADAPTIVE.signature(&format!("adaptive_avg_pool{axes}d"), axes, is_backward);
        all.extend([
            backward(PADDED.signature(&format!("avg_pool{axes}d"), axes, true), PADDED),
            forward(adaptive(false), ADAPTIVE, |_| "avg"),
            backward(adaptive(true), ADAPTIVE),
        ]);
    }
    all
}

fn forward(signature: Signature, placing: Placing, kind: fn(&Attributes) -> &str) -> Operator {
    signature.output("n c *out").reference(move |call| {
        let (windows, kind, mut y) = (placing.volume(call), kind(call), Vec::new());
        for volume in elements(call.input("x")).chunks(size(call).iter().product()) {
            y.extend(windows.iter().map(|Window { taps, divisor }| match (kind, take(volume, taps)) {
                ("max", window) => Real::maximum(&window),
                ("avg", window) => window.iter().sum::<Real>() / *divisor,
                (_, window) => (window.iter().map(|x| x * x).sum::<Real>() / *divisor).sqrt(),
            }));
        }
        array(&[&call.shape("x")[..2], &call.lengths("out")].concat(), y)
    })
}

/// Each element of grad is shared out over its window. As in PyTorch, x only gives the shape.
fn backward(signature: Signature, placing: Placing) -> Operator {
    signature.output_like("x").reference(move |call| {
        let (windows, mut y) = (placing.volume(call), vec![Real::default(); call.input("x").len()]);
        let grads = elements(call.input("grad")).chunks(windows.len());
        for (volume, grads) in y.chunks_mut(size(call).iter().product()).zip(grads) {
            for (Window { taps, divisor }, grad) in windows.iter().zip(grads) {
                let share = grad / *divisor;
                taps.iter().for_each(|&at| volume[at] += share);
            }
        }
        array(call.shape("x"), y)
    })
}

fn slide(call: &Attributes, axis: usize) -> Slide {
    let len = size(call)[axis] as i128;
    let kernel = along(call, "kernel", axis).unwrap_or(len);
    let padding = ["pad_before", "pad_after"].map(|name| along(call, name, axis).unwrap_or(0));
    let stride = along(call, "stride", axis).unwrap_or(kernel);
    Slide { len, kernel, stride, dilation: 1, padding, ceil_mode: call.flag("ceil_mode") }
}

fn any_slide(call: &Attributes, holds: fn(&Slide) -> bool) -> bool {
    (0..size(call).len()).any(|axis| holds(&slide(call, axis)))
}

const PADDED: Placing = Placing {
    declare: |signature, axes| {
        let padding = || per_axis(axes, false, 0, |call, axis| slide(call, axis).kernel - 1).default(0);
        signature
            .attr("kernel", per_axis(axes, true, 1, |call, axis| size(call)[axis] as i128 + 1))
            .attr("stride", per_axis(axes, true, 1, |call, axis| slide(call, axis).kernel + 2).optional())
            .attr("pad_before", padding())
            .attr("pad_after", padding().often_like("pad_before"))
            .attr("ceil_mode", Attr::from([false, true]).default(false))
            .attr("exclude_padding", Attr::from([false, true]).default(false))
            .only_if("padding is less than the kernel", |call| {
                !any_slide(call, |slide| slide.padding[0].max(slide.padding[1]) >= slide.kernel)
            })
            .fact("uneven_padding", |call| any_slide(call, |slide| slide.padding[0] != slide.padding[1]))
            .fact("an_overhanging_window", |call| {
                any_slide(call, |slide| {
                    slide.start(slide.outputs() - 1) + slide.kernel > slide.len + slide.padding[1]
                })
            })
    },
    extent: |call, axis| {
        [slide(call, axis).outputs(), size(call)[axis].min(slide(call, axis).kernel as usize)]
    },
    windows: |call, axis| {
        let (slide, excludes) = (slide(call, axis), call.flag("exclude_padding"));
        let window = |o| {
            // What ceil mode hangs over the padding never counts.
            let (taps, padded) =
                (slide.taps(o), slide.kernel.min(slide.len + slide.padding[1] - slide.start(o)));
            Window { divisor: if excludes { taps.len() as f64 } else { padded as f64 }, taps }
        };
        (0..slide.outputs()).map(window).collect()
    },
};
