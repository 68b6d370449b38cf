//! How pooling sees a tensor: as volumes of D × H × W, one for each (n, c).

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
    fn positions(self) -> impl Iterator<Item = usize> {
        (self.start as usize..self.end as usize).step_by(self.step as usize)
    }
}

/// The elements of a window of volume (n, c), D outermost and W innermost, each with its index.
pub fn scan<T: Copy>(
    input: &ArrayView5<T>,
    n: usize,
    c: usize,
    window: [Taps; 3],
) -> impl Iterator<Item = (T, usize)> {
    let (_, _, _, height, width) = input.dim();
    let rows = window[0].positions().flat_map(move |d| window[1].positions().map(move |h| (d, h)));
    rows.flat_map(move |(d, h)| {
        window[2].positions().map(move |w| (input[[n, c, d, h, w]], (d * height + h) * width + w))
    })
}
