use opdiff_contract::ops::{Pool3d, PoolKind};
use opdiff_contract::{Call, DType, Spec};
use serde_json::{Value, json};

use super::pooling::{self, Windows, draw_list, nth, size};
use super::{Arithmetic, Formula, Hooks, Situations};
use crate::operator::Case;
use crate::operator::Draw;
use crate::scalar::integer_range;

/// Where window `o` starts along `axis`, where it would end, and where the padding ends.
fn bounds(call: &Call<Pool3d>, axis: usize, o: i128) -> [i128; 3] {
    let (op, len) = (&call.attrs, size(&call.inputs[0])[axis]);
    let kernel = nth(&op.kernel, axis, len);
    let start = o * nth(&op.stride, axis, kernel) - nth(&op.pad_before, axis, 0);
    [start, start + kernel, len + nth(&op.pad_after, axis, 0)]
}

impl Hooks for Pool3d {
    fn draw(draw: &mut Draw) -> (Value, Vec<Spec>) {
        let dtype = draw.dtype();
        let kind =
            draw.choose("kind", if dtype.is_float() { &["max", "avg", "l2"] } else { &["max", "avg"] });
        let mut lens = pooling::draw_lengths(draw);
        let windows = Windows::draw(draw, &mut lens);
        let [batch, channels, lens @ ..] = lens;
        let (kernel, k) = draw_list(draw, "kernel", &[0, 1, 1, 3, 3, 3, 3, 3], lens, |draw, axis| {
            windows.kernel(draw, axis, lens[axis])
        });
        let (stride, s) = draw_list(draw, "stride", &[0, 1, 3, 3, 3], k, |draw, axis| {
            windows.stride(draw, k[axis], lens[axis])
        });
        let is_padded = draw.chance(65);
        let pad = |draw: &mut Draw, axis: usize| draw.range(0..=(k[axis] - 1).min(6)) * i64::from(is_padded);
        let (pad_before, before) = draw_list(draw, "pad_before", &[1, 3, 3], k, pad);
        let (pad_after, after) = if draw.chance(35) {
            (pad_before.clone(), before)
        } else {
            draw_list(draw, "pad_after", &[1, 3, 3], k, pad)
        };
        let ceil_mode = draw.flag("ceil_mode", 40);
        let fitted = [0, 1, 2].map(|axis| {
            let fits = k[axis] - before[axis] - after[axis] - if ceil_mode { s[axis] - 1 } else { 0 };
            pooling::draw_len(draw, axis, lens[axis], fits.max(1))
        });
        let is_global = kernel == json!([]);
        let mut attrs = json!({
            "kind": kind, "kernel": kernel, "stride": stride, "pad_before": pad_before, "pad_after": pad_after,
            "ceil_mode": ceil_mode, "exclude_padding": draw.flag("exclude_padding", 50),
        });
        if !dtype.is_float() {
            if draw.chance(85) {
                attrs["input_quant"] = draw.quantization(dtype);
            }
            if draw.flag("requantizes", 60) {
                attrs["output_quant"] = draw.quantization(dtype);
            }
        }
        (
            attrs,
            vec![pooling::draw_input(draw, dtype, [batch, channels], if is_global { lens } else { fitted })],
        )
    }

    fn spoil(draw: &mut Draw, case: &mut Case) -> Option<&'static str> {
        let dtype = case.inputs[0].dtype();
        let (pad, quant) =
            (draw.pick(&["pad_before", "pad_after"]), draw.pick(&["input_quant", "output_quant"]));
        let (rule, value) = match draw.range(0..=9) {
            0 => return pooling::spoil_input(draw, case),
            1 => return pooling::spoil_list(draw, case, "kernel", 1, true),
            2 => return pooling::spoil_list(draw, case, "stride", 1, true),
            3 => return pooling::spoil_list(draw, case, pad, 0, false),
            4 => return pooling::spoil_fit(draw, case),
            5 => (pad, Some(case.attrs["kernel"].clone()).filter(|kernel| *kernel != json!([]))?),
            _ if dtype.is_float() => (quant, json!({"scale": 1, "zero_point": 0})),
            6 => ("kind", json!("l2")),
            7 => (quant, json!({"scale": draw.pick(&[0.0, -1.0, 1e-40, 1e39]), "zero_point": 0})),
            8 => {
                let [least, most] = integer_range(dtype);
                (quant, json!({"scale": 1, "zero_point": draw.pick(&[least - 1, most + 1])}))
            }
            _ => {
                case.attrs.insert("input_quant".into(), json!({"scale": 1e30, "zero_point": 0}));
                ("output_quant", json!({"scale": 1e-30, "zero_point": 0}))
            }
        };
        case.attrs.insert(rule.into(), value);
        Some(rule)
    }

    fn arithmetic(&self) -> Arithmetic {
        match self.kind {
            PoolKind::Avg => Arithmetic::Mean,
            PoolKind::L2 => Arithmetic::RootMeanSquare,
            _ => Arithmetic::Maximum,
        }
    }

    fn formula(call: &Call<Self>, index: &[usize]) -> Formula {
        let (input, outputs) = (&call.inputs[0], &index[pooling::depth_axis(&call.inputs[0])..]);
        let terms = pooling::terms(input, index, |axis, o| {
            let [start, end, _] = bounds(call, axis, o);
            (start.max(0)..end.min(size(input)[axis])).collect()
        });
        let padded = (0..3)
            .map(|axis| bounds(call, axis, outputs[axis] as i128))
            .map(|[start, end, limit]| end.min(limit) - start);
        Formula {
            divisor: if call.attrs.exclude_padding {
                terms.len() as f64
            } else {
                padded.product::<i128>() as f64
            },
            terms,
        }
    }

    fn axis_name(input: &Spec, axis: usize) -> Option<&'static str> {
        pooling::axis_name(input, axis)
    }

    fn forms(&self) -> Situations {
        vec![
            ("max", self.kind == PoolKind::Max),
            ("avg", self.kind == PoolKind::Avg),
            ("l2", self.kind == PoolKind::L2),
        ]
    }

    fn has_form(dtype: DType, form: &str) -> bool {
        dtype.is_float() || form != "l2"
    }

    fn situations(call: &Call<Self>) -> Situations {
        let (op, outputs) = (&call.attrs, size(&call.outputs[0]));
        let padded = op.pad_before.iter().chain(&op.pad_after).any(|&pad| pad > 0);
        let mut met = pooling::situations(&call.inputs[0], &call.outputs[0]);
        met.extend([
            ("global pooling", op.kernel.is_empty()),
            ("padding counted", padded && !op.exclude_padding),
            ("padding excluded", padded && op.exclude_padding),
            (
                "uneven padding",
                (0..3).any(|axis| nth(&op.pad_before, axis, 0) != nth(&op.pad_after, axis, 0)),
            ),
            (
                "an overhanging window",
                (0..3).map(|axis| bounds(call, axis, outputs[axis] - 1)).any(|[_, end, limit]| end > limit),
            ),
            ("requantization", op.quants()[0] != op.quants()[1]),
        ]);
        met
    }
}
