use opdiff_contract::ops::MaxPool3dWithArgmax;
use opdiff_contract::{Call, DType, Spec};
use serde_json::{Value, json};

use super::pooling::{self, Windows, draw_list, nth, size};
use super::{Arithmetic, Formula, Hooks, Situations};
use crate::operator::Case;
use crate::operator::Draw;

impl Hooks for MaxPool3dWithArgmax {
    const OUTPUTS: usize = 2;

    fn draw(draw: &mut Draw) -> (Value, Vec<Spec>) {
        let mut lens = pooling::draw_lengths(draw);
        let windows = Windows::draw(draw, &mut lens);
        let [batch, channels, lens @ ..] = lens;
        let (kernel, k) = draw_list(draw, "kernel", &[1, 3, 3, 3], lens, |draw, axis| {
            windows.kernel(draw, axis, lens[axis])
        });
        let (stride, s) = draw_list(draw, "stride", &[0, 1, 3, 3, 3], k, |draw, axis| {
            windows.stride(draw, k[axis], lens[axis])
        });
        let (is_padded, is_dilated) =
            (draw.chance(65), draw.chance(35) && !matches!(windows, Windows::Head { .. }));
        let (padding, p) = draw_list(draw, "padding", &[1, 3, 3], k, |draw, axis| {
            draw.range(0..=(k[axis] / 2).min(8)) * i64::from(is_padded)
        });
        let (dilation, d) = draw_list(draw, "dilation", &[1, 3, 3], k, |draw, axis| {
            if is_dilated { draw.range(1..=(lens[axis] / k[axis] + 1).clamp(2, 5)) } else { 1 }
        });
        let ceil_mode = draw.flag("ceil_mode", 40);
        let lens = [0, 1, 2].map(|axis| {
            // The first window must fit, but for ceil mode's overhang, and one of its taps must land.
            let fits = d[axis] * (k[axis] - 1) + 1 - 2 * p[axis] - if ceil_mode { s[axis] - 1 } else { 0 };
            pooling::draw_len(draw, axis, lens[axis], fits.max((-p[axis]).rem_euclid(d[axis]) + 1))
        });
        let (dtype, index_dtype) = (draw.dtype(), pooling::draw_index_dtype(draw));
        let attrs = json!({
            "kernel": kernel, "stride": stride, "padding": padding, "dilation": dilation, "ceil_mode": ceil_mode, "index_dtype": index_dtype,
        });
        (attrs, vec![pooling::draw_input(draw, dtype, [batch, channels], lens)])
    }

    fn spoil(draw: &mut Draw, case: &mut Case) -> Option<&'static str> {
        match draw.range(0..=8) {
            0 => pooling::spoil_input(draw, case),
            1 => pooling::spoil_list(draw, case, "kernel", 1, false),
            2 => pooling::spoil_list(draw, case, "stride", 1, true),
            3 => pooling::spoil_list(draw, case, "padding", 0, false),
            4 => pooling::spoil_list(draw, case, "dilation", 1, false),
            5 => pooling::spoil_index_dtype(draw, case),
            6 => pooling::spoil_fit(draw, case),
            7 => {
                let (axis, mut padding) = (draw.range(0..=2), [0; 3]);
                let kernel = size(&case.inputs[0].spec);
                padding[axis] = kernel[axis] / 2 + 1;
                case.attrs = json!({"kernel": kernel, "padding": padding}).as_object()?.clone();
                Some("padding")
            }
            _ => {
                // Two taps, one in the padding on each side.
                let dilation = size(&case.inputs[0].spec).map(|len| len + 1);
                case.attrs =
                    json!({"kernel": [2], "padding": [1], "dilation": dilation}).as_object()?.clone();
                Some("dilation")
            }
        }
    }

    fn arithmetic(&self) -> Arithmetic {
        Arithmetic::Maximum
    }

    fn formula(call: &Call<Self>, index: &[usize]) -> Formula {
        let (op, lens) = (&call.attrs, size(&call.inputs[0]));
        Formula::of(pooling::terms(&call.inputs[0], index, |axis, o| {
            let (kernel, dilation) = (nth(&op.kernel, axis, 1), nth(&op.dilation, axis, 1));
            let first = o * nth(&op.stride, axis, kernel) - nth(&op.padding, axis, 0);
            (first.max(0)..lens[axis].min(first + kernel * dilation))
                .filter(|at| (at - first) % dilation == 0)
                .collect()
        }))
    }

    fn axis_name(input: &Spec, axis: usize) -> Option<&'static str> {
        pooling::axis_name(input, axis)
    }

    fn forms(&self) -> Situations {
        let count = self.stride.len();
        vec![("no stride", count == 0), ("one stride", count == 1), ("three strides", count == 3)]
    }

    fn situations(call: &Call<Self>) -> Situations {
        let (op, inputs, outputs) = (&call.attrs, size(&call.inputs[0]), size(&call.outputs[0]));
        let overhangs = |axis: usize| {
            let kernel = nth(&op.kernel, axis, 1);
            let reach = (outputs[axis] - 1) * nth(&op.stride, axis, kernel)
                + (kernel - 1) * nth(&op.dilation, axis, 1);
            reach >= inputs[axis] + 2 * nth(&op.padding, axis, 0)
        };
        let (padded, dilated) =
            (op.padding.iter().any(|&pad| pad > 0), op.dilation.iter().any(|&step| step > 1));
        let mut met = pooling::situations(&call.inputs[0], &call.outputs[0]);
        met.extend([
            ("a clipped window", padded),
            ("dilation", dilated),
            ("dilation with padding", padded && dilated),
            ("an overhanging window", (0..3).any(overhangs)),
            ("i32 indices", op.index_dtype == DType::I32),
            ("i64 indices", op.index_dtype == DType::I64),
        ]);
        met
    }
}
