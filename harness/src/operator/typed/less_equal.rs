use opdiff_contract::ops::LessEqual;
use opdiff_contract::{Call, Op, Spec};
use serde_json::{Value, json};

use super::{Arithmetic, Formula, Hooks, Situations, Term, ravel};
use crate::case::Tensor;
use crate::operator::Case;
use crate::operator::Draw;

impl Hooks for LessEqual {
    fn draw(draw: &mut Draw) -> (Value, Vec<Spec>) {
        let rank: usize = draw.choose("rank", Draw::RANKS);
        let mut shape = draw.shape(rank);
        if rank > 0 && draw.flag("empty", 3) {
            shape[draw.range(0..=rank - 1)] = 0;
        }
        let mut shapes = [shape.clone(), shape];
        if draw.flag("broadcasts", 70) {
            for axis in 0..rank {
                if let Some(stretched) = shapes.get_mut(draw.range(0..=3)) {
                    stretched[axis] = 1;
                }
            }
            if draw.chance(50) {
                shapes[draw.range(0..=1)].drain(..draw.range(0..=rank));
            }
        }
        let [a, b] = shapes;
        let a = draw.any_format(a);
        let b = Spec::new(a.dtype, b).with_format(a.format);
        (json!({}), vec![a, b])
    }

    fn spoil(draw: &mut Draw, case: &mut Case) -> Option<&'static str> {
        let (dtype, side) = (case.inputs[0].dtype(), draw.range(0..=1));
        if draw.chance(50) {
            let other = Some(draw.pick(Self::DTYPES)).filter(|&other| other != dtype)?;
            case.inputs[side] = Tensor::blank(Spec::new(other, case.inputs[side].spec.shape.clone()));
            return Some("dtype");
        }
        let len = *case.inputs[side].spec.shape.last().filter(|&&len| len > 1)?;
        case.inputs[1 - side] = Tensor::blank(Spec::new(dtype, [draw.pick(&[0, len + 1, 2 * len])]));
        Some("shape")
    }

    fn arithmetic(&self) -> Arithmetic {
        Arithmetic::Comparison
    }

    fn formula(call: &Call<Self>, index: &[usize]) -> Formula {
        let term = |(input, spec): (usize, &Spec)| {
            let own = index[index.len() - spec.rank()..].iter().zip(&spec.shape).map(|(at, len)| at % len);
            Term::at(input, ravel(own, &spec.shape))
        };
        Formula::of(call.inputs.iter().enumerate().map(term).collect())
    }

    fn forms(&self) -> Situations {
        vec![("no attributes", true)]
    }

    fn situations(call: &Call<Self>) -> Situations {
        let (a, b, len) = (&call.inputs[0], &call.inputs[1], call.outputs[0].len());
        vec![
            ("equal shapes", a.shape == b.shape),
            ("lower rank on the left", a.rank() < b.rank()),
            ("lower rank on the right", b.rank() < a.rank()),
            ("both stretched", a.len() < len && b.len() < len),
        ]
    }
}
