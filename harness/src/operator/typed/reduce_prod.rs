use opdiff_contract::ops::ReduceProd;
use opdiff_contract::{Call, Spec};
use serde_json::{Value, json};

use super::{Arithmetic, Formula, Hooks, Situations, Term};
use crate::case::for_each_offset;
use crate::operator::Case;
use crate::operator::Draw;

fn reduced(call: &Call<ReduceProd>) -> Vec<bool> {
    let rank = call.inputs[0].rank() as i64;
    (0..rank)
        .map(|axis| {
            call.attrs.axes.as_ref().is_none_or(|axes| axes.contains(&axis) || axes.contains(&(axis - rank)))
        })
        .collect()
}

impl Hooks for ReduceProd {
    fn draw(draw: &mut Draw) -> (Value, Vec<Spec>) {
        let rank: usize = draw.choose("rank", Draw::RANKS);
        let mut shape = draw.shape(rank);
        if rank > 0 && draw.flag("empty", 4) {
            shape[draw.range(0..=rank - 1)] = 0;
        }
        let mut attrs = json!({"keep_dims": draw.flag("keep_dims", 40)});
        let (axes, some) = (rank.max(1), draw.range(1..=rank.max(1)));
        let counts = [&[Some(0)][..], &[None; 2], &[Some(1); 5], &[Some(some); 4]].concat();
        if let Some(count) = draw.choose("axes_count", &counts) {
            let chosen = draw.shuffled((0..axes as i64).collect()).into_iter().take(count);
            attrs["axes"] =
                chosen.map(|axis| if draw.chance(30) { axis - axes as i64 } else { axis }).collect();
        }
        (attrs, vec![draw.any_format(shape)])
    }

    fn spoil(draw: &mut Draw, case: &mut Case) -> Option<&'static str> {
        let rank = case.inputs[0].spec.rank().max(1) as i64;
        let axis = draw.range(0..=rank - 1);
        let axes =
            [vec![rank], vec![-rank - 1], vec![axis, i64::MIN], vec![axis, axis], vec![axis, axis - rank]];
        case.attrs.insert("axes".into(), json!(draw.pick(&axes)));
        Some("axes")
    }

    fn arithmetic(&self) -> Arithmetic {
        if self.axes.as_ref().is_some_and(Vec::is_empty) { Arithmetic::Move } else { Arithmetic::Product }
    }

    fn formula(call: &Call<Self>, index: &[usize]) -> Formula {
        let (packed, mut index) = (call.inputs[0].packed(), index.iter());
        let (mut first, mut lens) = (0, Vec::new());
        for ((len, stride), is_reduced) in packed.axes().zip(reduced(call)) {
            let at = if is_reduced && !call.attrs.keep_dims { None } else { index.next() };
            first += at.map_or(0, |&at| at as isize * stride);
            lens.push(if is_reduced { len } else { 1 });
        }
        let mut terms = Vec::new();
        for_each_offset(&lens, &packed.strides, first, &mut |flat| terms.push(Term::at(0, flat)));
        Formula::of(terms)
    }

    fn forms(&self) -> Situations {
        let count = self.axes.as_ref().map(Vec::len);
        vec![("all axes", count.is_none()), ("no axes", count == Some(0)), ("listed axes", count > Some(0))]
    }

    fn situations(call: &Call<Self>) -> Situations {
        let reduced = reduced(call);
        vec![
            ("rank 0", reduced.is_empty()),
            ("keep_dims", call.attrs.keep_dims),
            ("a negative axis", call.attrs.axes.iter().flatten().any(|&axis| axis < 0)),
            ("no factors", call.inputs[0].is_empty() && !call.outputs[0].is_empty()),
            ("reduced axes apart", reduced.chunk_by(|a, b| a == b).filter(|run| run[0]).count() > 1),
        ]
    }
}
