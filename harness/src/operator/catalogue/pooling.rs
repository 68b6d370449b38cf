//! The maximum, the mean or the root of the mean square of each window, and the gradient of the mean.

use super::door::DType::{BF16, F16, F32, F64, I8, U8};
use super::door::{Attr, Attributes, Operator, Real, Signature};
use super::flat::{array, elements, take};
use super::quantization::code;
use super::window::{ADAPTIVE, Placing, Slide, Window, along, per_axis, size};

pub fn operators() -> Vec<Operator> {
    let mut all = Vec::new();
    for axes in 1..=3 {
        // `pool3d` is a typed operator.
        all.extend((axes < 3).then(|| pool(axes)));
        let adaptive =
            |is_backward| ADAPTIVE.signature(&format!("adaptive_avg_pool{axes}d"), axes, is_backward);
        all.extend([
            backward(PADDED.signature(&format!("avg_pool{axes}d"), axes, true), PADDED),
            forward(adaptive(false), ADAPTIVE, mean),
            backward(adaptive(true), ADAPTIVE),
        ]);
    }
    all
}

fn pool(axes: usize) -> Operator {
    let signature = PADDED
        .signature(&format!("pool{axes}d"), axes, false)
        .dtypes([F64, F32, F16, BF16, U8, I8])
        .attr("kind", ["max", "avg", "l2"])
        .attr("input_quant", Attr::quantization())
        .attr("output_quant", Attr::quantization())
        .only_if("l2 has floats", |call| call.dtype().is_float() || call.word("kind") != "l2")
        .fact("a_huge_rescaling", |call| quantizations(call)[0].0 / quantizations(call)[1].0 > 8e6);
    forward(signature, PADDED, |call, window, divisor| {
        let of_numbers = |window: &[Real]| match call.word("kind") {
            "max" => Real::maximum(window),
            "avg" => mean(call, window, divisor),
            _ => (window.iter().map(|x| x * x).sum::<Real>() / divisor).sqrt(),
        };
        if call.dtype().is_float() {
            return of_numbers(window);
        }
        let [(scale, zero_point), (new_scale, new_zero_point)] = quantizations(call);
        let steps: Vec<_> = window.iter().map(|code| Real::from(code.value() - zero_point as f64)).collect();
        code(of_numbers(&steps) * (scale / new_scale), (new_zero_point as f64).into(), call.dtype())
    })
}

/// That of the input is a scale of 1 and a zero point of 0 by default, and that of the output is the input's.
fn quantizations(call: &Attributes) -> [(f64, i64); 2] {
    let input = call.quantization("input_quant").unwrap_or((1.0, 0));
    [input, call.quantization("output_quant").unwrap_or(input)]
}

fn mean(_: &Attributes, window: &[Real], divisor: f64) -> Real {
    window.iter().sum::<Real>() / divisor
}

fn forward(signature: Signature, placing: Placing, pool: fn(&Attributes, &[Real], f64) -> Real) -> Operator {
    signature.output("n c *out").reference(move |call| {
        let (windows, mut y) = (placing.volume(call), Vec::new());
        for volume in elements(call.input("x")).chunks(size(call).iter().product()) {
            y.extend(
                windows.iter().map(|Window { taps, divisor }| pool(call, &take(volume, taps), *divisor)),
            );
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
    extent: |call, axis| [slide(call, axis).outputs(), slide(call, axis).kernel as usize],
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
