use opdiff_contract::ops::AdaptiveMaxPool3d;
use opdiff_contract::{Call, DType, Spec};
use serde_json::{Value, json};

use super::pooling::{self, Windows, size};
use super::{Arithmetic, Formula, Hooks, Situations};
use crate::operator::Case;
use crate::operator::Draw;

impl Hooks for AdaptiveMaxPool3d {
    const OUTPUTS: usize = 2;

    fn draw(draw: &mut Draw) -> (Value, Vec<Spec>) {
        let mut lens = pooling::draw_lengths(draw);
        let head = Windows::draw_head(draw, &mut lens);
        let [batch, channels, lens @ ..] = lens;
        let mut lens = [0, 1, 2].map(|axis| pooling::draw_len(draw, axis, lens[axis], 1));
        let (list, outputs) =
            pooling::draw_list(draw, "output_size", &[0, 1, 1, 3, 3, 3, 3, 3, 3, 3], lens, |draw, axis| {
                if let Some(outputs) = head.and_then(|head| head.outputs(axis)) {
                    return outputs;
                }
                let len = lens[axis];
                match draw.weighted(&[3, 6, 3, 2, 2]) {
                    0 => 1,
                    1 => draw.range(1..=len),
                    2 => (len / draw.range(2..=5)).max(1),
                    3 => (len - draw.range(0..=1)).max(1),
                    _ => len + draw.range(1..=len + 2),
                }
            });
        if draw.flag("divides_evenly", 20) {
            lens = [0, 1, 2].map(|axis| (lens[axis] / outputs[axis]).max(1) * outputs[axis]);
        }
        let dtype = draw.dtype();
        let input = pooling::draw_input(draw, dtype, [batch, channels], lens);
        (json!({"output_size": list, "index_dtype": pooling::draw_index_dtype(draw)}), vec![input])
    }

    fn spoil(draw: &mut Draw, case: &mut Case) -> Option<&'static str> {
        match draw.range(0..=2) {
            0 => pooling::spoil_input(draw, case),
            1 => pooling::spoil_list(draw, case, "output_size", 1, true),
            _ => pooling::spoil_index_dtype(draw, case),
        }
    }

    fn arithmetic(&self) -> Arithmetic {
        Arithmetic::Maximum
    }

    fn formula(call: &Call<Self>, index: &[usize]) -> Formula {
        let (inputs, outputs) = (size(&call.inputs[0]), size(&call.outputs[0]));
        Formula::of(pooling::terms(&call.inputs[0], index, |axis, o| {
            (o * inputs[axis] / outputs[axis]..=((o + 1) * inputs[axis] - 1) / outputs[axis]).collect()
        }))
    }

    fn axis_name(input: &Spec, axis: usize) -> Option<&'static str> {
        pooling::axis_name(input, axis)
    }

    fn forms(&self) -> Situations {
        let count = self.output_size.len();
        vec![
            ("no output size", count == 0),
            ("one output size", count == 1),
            ("three output sizes", count == 3),
        ]
    }

    fn situations(call: &Call<Self>) -> Situations {
        let axes = || size(&call.inputs[0]).into_iter().zip(size(&call.outputs[0]));
        let mut met = pooling::situations(&call.inputs[0], &call.outputs[0]);
        met.extend([
            ("even windows", axes().all(|(input, output)| input % output == 0)),
            ("uneven windows", axes().any(|(input, output)| input % output != 0)),
            ("more outputs than inputs", axes().any(|(input, output)| output > input)),
            ("window bounds past 2^24", axes().any(|(input, output)| input * output > 1 << 24)),
            ("i32 indices", call.attrs.index_dtype == DType::I32),
            ("i64 indices", call.attrs.index_dtype == DType::I64),
        ]);
        met
    }
}
