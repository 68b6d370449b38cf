//! Each output is a window of x, padded with zeros, times a filter, plus its bias. A filter sees the `c` channels of
//! its own group, and is not flipped.

use super::door::{Attr, Attributes, Input, Operator, Real};
use super::flat::{OUTSIDE, array, batches, elements, positions};
use super::window::{Slide, along, names, per_axis, size};

pub fn operators() -> Vec<Operator> {
    (1..=3).map(convolution).collect()
}

fn convolution(axes: usize) -> Operator {
    let signature = Operator::new(&format!("conv{axes}d"))
        .input("x", &*format!("n groups*c {}", names(axes, "").join(" ")))
        .input("weight", &*format!("groups*m c {}", names(axes, "k").join(" ")))
        .input("bias", Input::new("groups*m").optional())
        .attr("stride", per_axis(axes, false, 1, |call, axis| slide(call, axis).kernel + 1).default(1))
        .attr("padding", per_axis(axes, false, 0, |call, axis| slide(call, axis).kernel).default(0))
        .attr("dilation", per_axis(axes, false, 1, |_, _| 3).default(1))
        .attr("groups", Attr::from(1..).default(1))
        .only_if("the filter is not empty, and fits the padded input", |call| {
            !call.shape("weight")[2..].contains(&0) && !outputs(call).contains(&0)
        })
        .computed("out", outputs)
        .output("n groups*m *out")
        .steps(|call| {
            let factors = [call.shape("weight"), &outputs(call), &[call.length("n")]].concat();
            factors.into_iter().map(|factor| factor.max(1) as f64).product()
        })
        .usually("n", batches())
        .usually("groups", [1, 1, 1, 1, 1, 1, 2, 2, 3, 4, 8, 17])
        .with_channels()
        .fact("depthwise", |call| call.length("c") == 1 && call.int("groups") > 1);
    let kernels = [1, 1, 1, 2, 3, 3, 3, 3, 3, 4, 5, 7];
    names(axes, "k").iter().fold(signature, |signature, name| signature.usually(name, kernels)).reference(
        |call| {
            let (x, weight) = (elements(call.input("x")), elements(call.input("weight")));
            let ([n, c, m, groups], windows) =
                (["n", "c", "m", "groups"].map(|name| call.length(name)), windows(call));
            let (volume, taps, mut y) = (size(call).iter().product::<usize>(), windows[0].len(), Vec::new());
            for (sample, filter) in
                (0..n).flat_map(|sample| (0..groups * m).map(move |filter| (sample, filter)))
            {
                let bias =
                    if call.has("bias") { elements(call.input("bias"))[filter] } else { Real::default() };
                for window in &windows {
                    let mut sum = Real::default() + bias;
                    for channel in 0..c {
                        let x = &x[((sample * groups + filter / m) * c + channel) * volume..][..volume];
                        for (&at, weight) in window.iter().zip(&weight[(filter * c + channel) * taps..]) {
                            match x.get(at) {
                                Some(x) => sum += x * weight,
                                // A kernel may skip the padding, or multiply by it.
                                None if !weight.value().is_finite() => sum += Real::UNCHECKED,
                                None => {}
                            }
                        }
                    }
                    y.push(sum);
                }
            }
            array(&[&[n, groups * m], &*outputs(call)].concat(), y)
        },
    )
}

fn slide(call: &Attributes, axis: usize) -> Slide {
    let [stride, padding, dilation] =
        ["stride", "padding", "dilation"].map(|name| along(call, name, axis).unwrap_or(1));
    let [len, kernel] = ["x", "weight"].map(|input| call.shape(input)[2 + axis] as i128);
    Slide { len, kernel, stride, dilation, padding: [padding; 2], ceil_mode: false }
}

fn outputs(call: &Attributes) -> Vec<usize> {
    (0..size(call).len()).map(|axis| slide(call, axis).outputs()).collect()
}

/// For each output of a volume, the position that each weight of a filter's channel meets.
fn windows(call: &Attributes) -> Vec<Vec<usize>> {
    let mut windows = vec![vec![0]];
    for (axis, &len) in size(call).iter().enumerate() {
        let slide = slide(call, axis);
        let inside = |at: i128| if (0..slide.len).contains(&at) { at as usize } else { OUTSIDE };
        let taps = |o| (0..slide.kernel).map(|tap| inside(slide.start(o) + tap * slide.dilation)).collect();
        let joined = |outer: &Vec<usize>, o| positions(&[outer.clone(), taps(o)], &[1, len]);
        windows = windows.iter().flat_map(|outer| (0..slide.outputs()).map(|o| joined(outer, o))).collect();
    }
    windows
}
