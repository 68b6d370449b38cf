use opdiff_contract::ops::ReplicationPad;
use opdiff_contract::{Call, Spec};
use serde_json::{Value, json};

use super::{Arithmetic, Formula, Hooks, Situations, Term, ravel};
use crate::case::Tensor;
use crate::operator::Case;
use crate::operator::Draw;

impl Hooks for ReplicationPad {
    fn draw(draw: &mut Draw) -> (Value, Vec<Spec>) {
        // Few cases aim at a grid, so those keep to the ranks that GPU libraries have.
        let [pads, axes]: [&[usize]; 2] = match draw.is_grid {
            true => [&[2, 2, 4, 6], &[1, 2, 2]],
            false => [&[2, 2, 2, 4, 4, 4, 6, 6, 8, 10, 16], &[0, 1, 1, 2, 2, 2, 3, 5]],
        };
        let (padded, unpadded) = (draw.count("padding", pads) / 2, draw.choose("unpadded_axes", axes));
        let mut shape = draw.shape((padded + unpadded).min(8));
        let crops = draw.chance(30);
        let mut padding = Vec::new();
        // Each padded axis multiplies the output, so only a few get pads of any size.
        let mut room = 24;
        for &len in shape.iter().rev().take(padded) {
            let len = len as i64;
            let most = (len * (room - 1) / 2).min(70);
            let mut position = padding.len();
            let mut pad = |least: i64| {
                position += 1;
                draw.int_at("padding", position - 1, |draw| {
                    match draw.weighted(&[3, 10, 2, if crops { 8 } else { 0 }]) {
                        0 => 0,
                        1 => draw.range(0..=most.min(3)),
                        2 => draw.range(0..=most),
                        _ => -draw.pick(&[1, 1, 2, len / 2, len, len + 1]),
                    }
                })
                .max(least)
            };
            let before = pad(i64::MIN);
            let after = pad(-len - before);
            room = (room * len / (len + before + after).max(len)).max(1);
            padding.extend([before, after]);
        }
        if shape.len() > padded && draw.flag("empty", 3) {
            let axis = draw.range(0..=shape.len() - padded - 1);
            shape[axis] = 0;
        }
        (json!({"padding": padding}), vec![draw.any_format(shape)])
    }

    fn spoil(draw: &mut Draw, case: &mut Case) -> Option<&'static str> {
        let mut spec = case.inputs[0].spec.clone();
        let (rank, last) = (spec.rank(), *spec.shape.last()? as i64);
        let (rule, padding) = match draw.range(0..=4) {
            0 => ("padding", vec![0; draw.pick(&[0, 1, 2 * rank - 1, 2 * rank + 2])]),
            1 => ("padding", vec![-last, -1]),
            2 => ("padding", vec![1, -last - 2]),
            3 => ("size", vec![i64::MAX, draw.pick(&[0, 1, i64::MAX])]),
            _ => {
                spec.shape[rank - 1] = 0;
                case.inputs[0] = Tensor::blank(spec.packed());
                ("shape", vec![1, 1])
            }
        };
        case.attrs.insert("padding".into(), json!(padding));
        Some(rule)
    }

    fn arithmetic(&self) -> Arithmetic {
        Arithmetic::Move
    }

    fn formula(call: &Call<Self>, index: &[usize]) -> Formula {
        let shape = &call.inputs[0].shape;
        let source = index.iter().enumerate().map(|(axis, &at)| {
            let before =
                call.attrs.padding.get(2 * (shape.len() - 1 - axis)).map_or(0, |&pad| i128::from(pad));
            (at as i128 - before).clamp(0, shape[axis] as i128 - 1) as usize
        });
        Formula::of(vec![Term::at(0, ravel(source, shape))])
    }

    fn forms(&self) -> Situations {
        let axes = self.padding.len() / 2;
        vec![("one axis", axes == 1), ("two axes", axes == 2), ("three or more axes", axes > 2)]
    }

    fn situations(call: &Call<Self>) -> Situations {
        let lens = call.inputs[0].shape.iter().rev().flat_map(|&len| [len as i64; 2]);
        let any = |test: fn(i64, i64) -> bool| {
            call.attrs.padding.iter().zip(lens.clone()).any(|(&pad, len)| test(pad, len))
        };
        vec![
            ("cropping", any(|pad, _| pad < 0)),
            ("a crop past the axis", any(|pad, len| pad < -len)),
            ("a pad longer than the axis", any(|pad, len| pad > len)),
        ]
    }
}
