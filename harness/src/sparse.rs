//! Small tensors whose strides reach across gigabytes. Only the pieces that hold elements are ever given memory.

use std::ops::Range;

use opdiff_contract::Spec;

use crate::sorting;

/// A tensor that spans fewer elements than this is one piece.
const FAR: usize = 1 << 30;
/// The narrowest gap between two pieces, in elements.
const GAP: usize = 1 << 16;
pub const MOST_PIECES: usize = 64;

/// The axes that step from one piece to another, the outermost first, and the elements that a piece spans.
fn far_axes(spec: &Spec) -> (Vec<usize>, usize) {
    let (mut far, mut span, mut pieces) = (Vec::new(), spec.extent().len(), 1);
    if span >= FAR {
        let mut axes: Vec<_> = (0..spec.rank()).filter(|&axis| spec.shape[axis] > 1).collect();
        sorting::sort_by_key(&mut axes, |&axis| spec.strides[axis].unsigned_abs());
        for axis in axes.into_iter().rev() {
            let (len, stride) = (spec.shape[axis], spec.strides[axis].unsigned_abs());
            let inner = span - (len - 1) * stride;
            if stride < inner + GAP || len > MOST_PIECES / pieces {
                break;
            }
            far.push(axis);
            (span, pieces) = (inner, pieces * len);
        }
    }
    (far, span)
}

pub fn is_sparse(spec: &Spec) -> bool {
    spec.check().is_ok() && !far_axes(spec).0.is_empty()
}

/// Where the elements lie, in order, counted from the lowest address.
pub fn pieces(spec: &Spec) -> Vec<Range<usize>> {
    let (far, span) = far_axes(spec);
    let starts = far.into_iter().fold(vec![0], |starts, axis| {
        let along =
            |start| (0..spec.shape[axis]).map(move |at| start + at * spec.strides[axis].unsigned_abs());
        starts.into_iter().flat_map(along).collect()
    });
    starts.into_iter().map(|start| start..start + span).collect()
}

/// The same tensor with its pieces side by side.
pub fn closed_up(spec: &Spec) -> Spec {
    let ((far, mut span), mut closed) = (far_axes(spec), spec.clone());
    for axis in far.into_iter().rev() {
        closed.strides[axis] = span as isize;
        span *= spec.shape[axis];
    }
    closed
}

#[cfg(test)]
mod tests {
    use opdiff_contract::DType;

    use super::*;

    #[test]
    fn only_wide_gaps_part_a_tensor() {
        let spec =
            |shape: [usize; 2], strides: [isize; 2]| Spec::new(DType::F32, shape).with_strides(strides);
        let rows = spec([5, 3], [2, -(1 << 30)]);
        assert_eq!(pieces(&rows), [0, 1 << 30, 1 << 31].map(|start| start..start + 9));
        assert_eq!(closed_up(&rows).strides, [2, 9]);
        for whole in
            [spec([2, 5], [1 << 20, 1]), spec([2, 1 << 30], [1 << 30, 1]), spec([65, 1], [1 << 30, 1])]
        {
            assert!(!is_sparse(&whole) && closed_up(&whole) == whole);
        }
    }
}
