//! One engine for the three pooling operators.
//!
//! What goes into a vector's lanes depends on the shape, and `route` estimates which is cheapest:
//! `channels`, neighbouring outputs of one of the `rows`, neighbouring `columns` of the input, or the
//! taps of one long window (`scan`). The first three work on tiles (`tiled`), which are packed when the
//! layout does not suit them. Within a tile, sums of floats keep their order (`means`), and all else is
//! `separable`. `large` windows of many channels, and global maxima of many small `volumes`, have
//! loops of their own.

mod block;
mod channels;
mod codes;
mod columns;
mod fold;
mod kernel;
mod large;
mod means;
mod results;
mod route;
mod rows;
mod scan;
mod scanner;
mod separable;
mod tiled;
mod tiling;
mod volumes;
mod windows;

use std::array;

use base::Config;
use base::job::Job;
use base::memory::is_dense;
use base::tiles::byte_strides;
use opdiff_contract::ops::{AdaptiveMaxPool3d, MaxPool3dWithArgmax, Pool3d, PoolKind};
use opdiff_contract::{Call, DType, Format, Spec};

use crate::codes::Requantize;
use crate::windows::{Axis, Slide};

/// The paths that a plan can take.
pub const PATHS: &[&str] = &[
    "channels",
    "channels-packed",
    "rows",
    "rows-packed",
    "columns",
    "columns-packed",
    "large",
    "scan",
    "volumes",
];

#[derive(Clone, Copy)]
enum Reduction {
    Max,
    Mean,
    RootMeanSquare,
    CodeMax(Requantize),
    CodeMean(Requantize),
}

/// Axis numbers of a tensor arranged as N, C, D, H, W.
const N: usize = 0;
const C: usize = 1;
const D: usize = 2;
const W: usize = 4;

/// A call with its tensors arranged as N, C, D, H, W.
#[derive(Clone)]
struct Pooling {
    dtype: DType,
    reduction: Reduction,
    axes: [Axis; 3],
    /// The output's lengths.
    lens: [usize; 5],
    /// Of the input, the values and the indices.
    strides: [[isize; 5]; 3],
    /// The bytes of an index; 0 if there are none.
    index_size: usize,
    dense: bool,
}

/// Plans a valid, non-empty call, as the next two do.
pub fn adaptive(call: &Call<AdaptiveMaxPool3d>, config: Config) -> Box<dyn Job> {
    route::plan(Pooling::new(call, Reduction::Max, |_, input, output| Axis::adaptive(input, output)), config)
}

/// Plans a maximum with its indices.
pub fn with_argmax(call: &Call<MaxPool3dWithArgmax>, config: Config) -> Box<dyn Job> {
    let op = &call.attrs;
    let axis = |axis, input, output| {
        let (kernel, padding) = (nth(&op.kernel, axis, 1), nth(&op.padding, axis, 0));
        let (stride, dilation) = (nth(&op.stride, axis, kernel), nth(&op.dilation, axis, 1));
        Axis::sliding(input, output, Slide { kernel, stride, dilation, before: padding, counted_after: None })
    };
    route::plan(Pooling::new(call, Reduction::Max, axis), config)
}

/// Plans a maximum, a mean or a root mean square.
pub fn pool3d(call: &Call<Pool3d>, config: Config) -> Box<dyn Job> {
    let (op, dtype) = (&call.attrs, call.inputs[0].dtype);
    let reduction = match (op.kind, dtype.is_float()) {
        (PoolKind::Max, true) => Reduction::Max,
        (PoolKind::Max, false) => Reduction::CodeMax(Requantize::new(op.quants(), dtype)),
        (PoolKind::Avg, true) => Reduction::Mean,
        (PoolKind::Avg, false) => Reduction::CodeMean(Requantize::new(op.quants(), dtype)),
        (PoolKind::L2, _) => Reduction::RootMeanSquare,
        (kind, _) => unreachable!("{kind:?} pooling has no kernel, and must get one with its rules"),
    };
    let axis = |axis, input, output| {
        let kernel = nth(&op.kernel, axis, input);
        let (stride, before) = (nth(&op.stride, axis, kernel), nth(&op.pad_before, axis, 0));
        let counted_after =
            (op.kind != PoolKind::Max && !op.exclude_padding).then(|| nth(&op.pad_after, axis, 0));
        Axis::sliding(input, output, Slide { kernel, stride, dilation: 1, before, counted_after })
    };
    route::plan(Pooling::new(call, reduction, axis), config)
}

fn nth(list: &[i64], axis: usize, if_empty: usize) -> usize {
    if list.is_empty() { if_empty } else { list[axis % list.len()] as usize }
}

/// Lengths and byte strides as N, C, D, H, W.
fn arranged(spec: &Spec) -> [(usize, isize); 5] {
    let (strides, missing) = (byte_strides(spec), 5 - spec.rank());
    let order: [usize; 5] = if spec.format == Format::NDHWC { [0, 4, 1, 2, 3] } else { [0, 1, 2, 3, 4] };
    order.map(|axis| axis.checked_sub(missing).map_or((1, 0), |axis| (spec.shape[axis], strides[axis])))
}

impl Pooling {
    fn new<O>(call: &Call<O>, reduction: Reduction, axis: impl Fn(usize, usize, usize) -> Axis) -> Self {
        let (input, values) = (arranged(&call.inputs[0]), arranged(&call.outputs[0]));
        let indices = call.outputs.get(1).map_or([(1, 0); 5], arranged);
        // Axes of one position go outermost, so that pooling along D or H alone is pooling along rows.
        // That changes neither the scan order nor any index.
        let mut order = [0, 1, 2, 3, 4];
        order[D..].sort_by_key(|&at| (input[at].0, values[at].0) != (1, 1));
        let mut lens = order.map(|at| values[at].0);
        let mut strides = [input, values, indices].map(|tensor| order.map(|at| tensor[at].1));
        // The batch is more channels wherever the strides allow.
        if lens[C] == 1 {
            lens.swap(N, C);
            strides.iter_mut().for_each(|tensor| tensor.swap(N, C));
        } else if strides.iter().all(|tensor| tensor[N] == tensor[C].wrapping_mul(lens[C] as isize)) {
            (lens[N], lens[C]) = (1, lens[N] * lens[C]);
        }
        Self {
            dtype: call.inputs[0].dtype,
            reduction,
            axes: array::from_fn(|n| order[D + n]).map(|at| axis(at - D, input[at].0, values[at].0)),
            lens,
            strides,
            index_size: call.outputs.get(1).map_or(0, |indices| indices.dtype.size()),
            dense: is_dense(&call.inputs[0]),
        }
    }

    fn size(&self) -> usize {
        self.dtype.size()
    }

    /// Whether the taps must be taken one by one, as those of a sum of floats must.
    fn keeps_order(&self) -> bool {
        matches!(self.reduction, Reduction::Mean | Reduction::RootMeanSquare)
    }

    /// At least the taps of a window, those in the padding included.
    fn kernel(&self) -> usize {
        self.axes.iter().fold(1, |taps, axis| taps.saturating_mul(axis.kernel()))
    }

    /// How far the index moves for a step along D, H and W.
    fn index_strides(&self) -> [usize; 3] {
        [self.axes[1].input * self.axes[2].input, self.axes[2].input, 1]
    }
}
