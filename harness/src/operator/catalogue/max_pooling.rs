//! The maximum of each window with its position in the volume, and the gradient of that. The first of equal maxima
//! wins, and the last NaN.

use super::door::ndarray::ArrayD;
use super::door::{Arguments, Attr, Attributes, DType, Input, Operator, Output, Real, Signature};
use super::flat::{array, elements, take};
use super::window::{ADAPTIVE, Placing, Slide, Window, along, names, per_axis, size};

pub fn operators() -> Vec<Operator> {
    let mut all = Vec::new();
    for axes in 1..=3 {
        for (name, placing) in [
            (format!("max_pool{axes}d_with_argmax"), DILATED),
            (format!("adaptive_max_pool{axes}d"), ADAPTIVE),
        ] {
            // In three dimensions the forward operators are typed ones.
            all.extend((axes < 3).then(|| forward(placing.signature(&name, axes, false), placing)));
            all.push(backward(placing.signature(&name, axes, true), placing, axes));
        }
    }
    all
}

fn with_indices(signature: Signature) -> Signature {
    signature
        .attr("index_dtype", Attr::dtype_among([DType::I64, DType::I32]).default("i64"))
        .only_if("index_dtype holds every position", |call| {
            call.dtype_of("index_dtype") == DType::I64 || size(call).iter().product::<usize>() < 1 << 31
        })
}

fn forward(signature: Signature, placing: Placing) -> Operator {
    with_indices(signature)
        .output("n c *out")
        .output(Input::new("n c *out").dtype_from("index_dtype"))
        .reference(move |call| {
            let [values, indices] = maxima(call, placing);
            (values, Output::new(indices, call.dtype_of("index_dtype")))
        })
}

/// Each element of grad is added at its index. As in PyTorch, x only gives the shape.
fn backward(signature: Signature, placing: Placing, axes: usize) -> Operator {
    let indices = Input::new("n c *out").index_below(&names(axes, "").join("*")).dtype_from("index_dtype");
    let indices = indices.made_by(move |call| maxima(call, placing)[1].clone());
    with_indices(signature).input("indices", indices).output_like("x").reference(|call| {
        let [inputs, outputs] = [size(call), &call.lengths("out")].map(|size| size.iter().product::<usize>());
        let mut y = vec![Real::default(); call.input("x").len()];
        for (at, (grad, index)) in
            elements(call.input("grad")).iter().zip(elements(call.input("indices"))).enumerate()
        {
            y[at / outputs * inputs + index.value() as usize] += grad;
        }
        array(call.shape("x"), y)
    })
}

fn maxima(call: &Arguments, placing: Placing) -> [ArrayD<Real>; 2] {
    let (windows, mut values, mut indices) = (placing.volume(call), Vec::new(), Vec::new());
    for volume in elements(call.input("x")).chunks(size(call).iter().product()) {
        for Window { taps, .. } in &windows {
            let mut taps = taps.clone();
            // `argmax` takes the first NaN.
            if taps.iter().any(|&at| volume[at].value().is_nan()) {
                taps.reverse();
            }
            let window = take(volume, &taps);
            let best = Real::argmax(&window);
            values.push(Real::maximum(&window));
            indices.push(if best.radius() == 0.0 {
                (taps[best.value() as usize] as f64).into()
            } else {
                best
            });
        }
    }
    [values, indices].map(|output| array(&[&call.shape("x")[..2], &call.lengths("out")].concat(), output))
}

fn slide(call: &Attributes, axis: usize) -> Slide {
    let [kernel, padding, dilation] =
        ["kernel", "padding", "dilation"].map(|name| along(call, name, axis).unwrap_or(1));
    let (len, stride) = (size(call)[axis] as i128, along(call, "stride", axis).unwrap_or(kernel));
    Slide { len, kernel, stride, dilation, padding: [padding; 2], ceil_mode: call.flag("ceil_mode") }
}

fn all_slides(call: &Attributes, holds: fn(&Slide) -> bool) -> bool {
    (0..size(call).len()).all(|axis| holds(&slide(call, axis)))
}

const DILATED: Placing = Placing {
    declare: |signature, axes| {
        signature
            .attr("kernel", per_axis(axes, false, 1, |call, axis| size(call)[axis] as i128 + 1))
            .attr("stride", per_axis(axes, true, 1, |call, axis| slide(call, axis).kernel + 2).optional())
            .attr("padding", per_axis(axes, false, 0, |call, axis| slide(call, axis).kernel / 2).default(0))
            .attr("dilation", per_axis(axes, false, 1, |_, _| 3).default(1))
            .attr("ceil_mode", Attr::from([false, true]).default(false))
            .only_if("padding is at most half the kernel", |call| {
                all_slides(call, |slide| slide.padding[0] <= slide.kernel / 2)
            })
            .only_if("every window has a tap inside the input", |call| {
                all_slides(call, |slide| {
                    slide.dilation <= slide.len || (0..slide.outputs()).all(|o| !slide.taps(o).is_empty())
                })
            })
    },
    extent: |call, axis| [slide(call, axis).outputs(), slide(call, axis).kernel as usize],
    windows: |call, axis| {
        let slide = slide(call, axis);
        (0..slide.outputs()).map(|o| Window { taps: slide.taps(o), divisor: 1.0 }).collect()
    },
};
