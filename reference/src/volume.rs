//! How pooling sees a tensor: as volumes of D × H × W, one for each (n, c).

use std::iter::successors;

use opdiff_contract::ndarray::{ArrayBase, ArrayView5, Axis, Ix5, IxDyn, RawData};
use opdiff_contract::{Format, Spec};

/// Arranges any pooling tensor as N, C, D, H, W.
pub fn ncdhw<S: RawData>(array: ArrayBase<S, IxDyn>, format: Format) -> ArrayBase<S, Ix5> {
    let batched = if array.ndim() == 4 { array.insert_axis(Axis(0)) } else { array };
    let batched = batched.into_dimensionality::<Ix5>().expect("pooling takes rank 4 or 5");
    if format == Format::NDHWC { batched.permuted_axes([0, 4, 1, 2, 3]) } else { batched }
}

/// The lengths of D, H and W.
pub fn size(spec: &Spec) -> [i128; 3] {
    let end = if spec.format == Format::NDHWC { spec.rank() - 1 } else { spec.rank() };
    [end - 3, end - 2, end - 1].map(|axis| spec.shape[axis] as i128)
}

/// The value that a list of "1 or 3" has for `axis`; none if the list is empty.
pub fn along(list: &[i64], axis: usize) -> Option<i128> {
    list.get(axis).or(list.first()).map(|&value| value.into())
}

/// The positions `start`, `start + step`, … below `end`, all inside the input.
#[derive(Clone, Copy)]
pub struct Taps {
    pub start: i128,
    pub end: i128,
    pub step: i128,
}

impl Taps {
    fn positions(&self) -> impl Iterator<Item = usize> {
        let [start, end, step] = [self.start as usize, self.end as usize, self.step as usize];
        successors(Some(start), move |at| at.checked_add(step)).take_while(move |&at| at < end)
    }
}

/// Visits each element of an `output` that is arranged as N, C, D, H, W. With it goes `along(axis, o)` for D, H and W.
pub fn for_each_output<T>(
    output: &[usize],
    along: impl Fn(usize, i128) -> T,
    mut visit: impl FnMut([usize; 5], [&T; 3]),
) {
    // The other axes of an empty output may be of any length.
    if output.contains(&0) {
        return;
    }
    for d in 0..output[2] {
        let along_d = along(0, d as i128);
        for h in 0..output[3] {
            let along_h = along(1, h as i128);
            for w in 0..output[4] {
                let along_w = along(2, w as i128);
                for n in 0..output[0] {
                    for c in 0..output[1] {
                        visit([n, c, d, h, w], [&along_d, &along_h, &along_w]);
                    }
                }
            }
        }
    }
}

/// The taps of one output, in volume (n, c) of an input.
pub struct Window<'a, T> {
    pub input: &'a ArrayView5<'a, T>,
    pub volume: [usize; 2],
    pub taps: [&'a Taps; 3],
}

impl<T: Copy> Window<'_, T> {
    /// Goes through its elements, D outermost and W innermost, each with its index.
    pub fn for_each(&self, mut visit: impl FnMut(T, usize)) {
        let ((_, _, _, height, width), [n, c]) = (self.input.dim(), self.volume);
        for d in self.taps[0].positions() {
            for h in self.taps[1].positions() {
                for w in self.taps[2].positions() {
                    visit(self.input[[n, c, d, h, w]], (d * height + h) * width + w);
                }
            }
        }
    }

    /// Its values, joined in that order.
    pub fn fold<A: Copy>(&self, mut so_far: A, step: impl Fn(A, T) -> A) -> A {
        self.for_each(|value, _| so_far = step(so_far, value));
        so_far
    }
}
