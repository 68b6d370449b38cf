//! Draws where a case's tensors lie in memory.

use opdiff_contract::Spec;

use super::Scope;
use crate::case::Tensor;
use crate::case::layout::{Layout, Layouts};
use crate::operator::Case;
use crate::operator::Draw;
use crate::sparse::is_sparse;

/// Places the inputs of a case, which have no values yet, and supplies its `outputs`.
pub fn place(draw: &mut Draw, case: &mut Case, outputs: &[Spec], scope: &Scope) {
    let op = case.op.definition();
    let layouts = match draw.layouts {
        // A kernel's paths for networks need all tensors dense and alike, which single draws seldom are.
        Layouts::Any if op.has_channels() => {
            draw.pick(&[Layouts::Any, Layouts::Any, Layouts::Packed, Layouts::ChannelsLast])
        }
        asked => asked,
    };
    let mut order = None;
    for (n, input) in case.inputs.iter_mut().enumerate() {
        // Values that follow from others need an address each.
        let layout = draw_layout(draw, input.spec.rank(), layouts, !op.is_made(n));
        *input = placed(draw, &input.spec, &layout, layouts);
        order = Some(layout);
    }
    // Outputs often follow their input's order of axes, as PyTorch's do.
    let following = order.filter(|_| draw.chance(50)).map(|mut order| {
        order.0.iter_mut().for_each(|place| (place.gap, place.direction) = (0, 1));
        order
    });
    let supplied = outputs.iter().map(|spec| {
        let layout = following
            .clone()
            .filter(|order| order.0.len() == spec.rank())
            .unwrap_or_else(|| draw_layout(draw, spec.rank(), layouts, false));
        placed(draw, spec, &layout, layouts)
    });
    case.outputs = Some(supplied.collect());
    for stride in case.tensors_mut().filter(|_| !scope.reverses).flat_map(|tensor| &mut tensor.spec.strides) {
        *stride = stride.abs();
    }
    case.tensors_mut().filter(|_| scope.abilities.aligned).for_each(|tensor| tensor.offset = 0);
}

fn draw_layout(draw: &mut Draw, rank: usize, layouts: Layouts, may_overlap: bool) -> Layout {
    if layouts == Layouts::ChannelsLast {
        return Layout::channels_last(rank);
    }
    let mut layout = Layout::packed(rank);
    if rank == 0 || layouts == Layouts::Packed || draw.chance(if layouts == Layouts::Any { 40 } else { 15 }) {
        return layout;
    }
    if layouts == Layouts::Pitched {
        for _ in 0..rank.min(3) - 1 {
            layout.0[draw.range(1..=rank - 1)].gap = draw.pick(&[1, 2, 3, 8, 15]);
        }
        return layout;
    }
    // Each trait is drawn by itself, so that rare ones meet.
    let (anywhere, channels) = (|draw: &mut Draw| draw.range(0..=rank - 1), rank.min(4) - 1);
    match draw.weighted(&[8, 5, 2, 5]) {
        0 => {}
        1 => layout.0[..=channels].rotate_right(1),
        2 => layout.0[..=channels].rotate_left(1),
        _ => layout.0 = draw.shuffled(layout.0),
    }
    for _ in 0..draw.pick(&[0, 0, 0, 1, 1, 2]) {
        let at = anywhere(draw);
        layout.0[at].gap = draw.pick(if at == 0 { &[1, 1, 2] } else { &[1, 3, 16] });
    }
    for _ in 0..draw.pick(&[0, 0, 0, 0, 1, 3]) {
        layout.0[anywhere(draw)].direction = -1;
    }
    if may_overlap && draw.chance(12) {
        layout.0[anywhere(draw)].direction = 0;
    }
    if may_overlap && draw.chance(4) {
        layout.0[anywhere(draw)].gap = -draw.range(1..=4isize);
    }
    layout
}

/// `spec` in `layout`, but with the last step of its outermost axis at this offset or just past it, if that axis is short.
fn reaching(mut layout: Layout, spec: &Spec, offset: usize, layouts: Layouts) -> Spec {
    let near = layout.apply(spec);
    let places = layout.0.iter_mut().skip(usize::from(layouts == Layouts::Pitched));
    if let Some(outer) = places.rev().find(|place| spec.shape[place.axis] > 1 && place.direction != 0) {
        outer.gap += offset.div_ceil(spec.shape[outer.axis] - 1) as isize - near.strides[outer.axis].abs();
    }
    Some(layout.apply(spec)).filter(is_sparse).unwrap_or(near)
}

fn placed(draw: &mut Draw, spec: &Spec, layout: &Layout, layouts: Layouts) -> Tensor {
    let has_gaps = matches!(layouts, Layouts::Pitched | Layouts::Any);
    let mut spec = match draw.offsets_past.filter(|_| has_gaps && draw.chance(60)) {
        Some(limit) => reaching(layout.clone(), spec, limit + draw.pick(&[0, 0, 1, 64, 1 << 20]), layouts),
        None => layout.apply(spec),
    };
    if layouts == Layouts::Any && draw.chance(12) {
        // The stride of a one-long axis means nothing.
        for axis in (0..spec.rank()).filter(|&axis| spec.shape[axis] == 1) {
            spec.strides[axis] = draw.pick(&[0, 1, -1, 7, 1000]);
        }
    }
    let offset = if draw.chance(50) { 0 } else { draw.range(1..=64 / spec.dtype.size() - 1) };
    Tensor { spec, offset, data: None }
}
