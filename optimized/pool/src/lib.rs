//! One engine for the three pooling operators.
//!
//! Most calls are cut into tiles, which `route` lays out so that each tap of a vector of outputs is a plain load.
//! A `worker` takes a tile through one `pass` or two, and each pass is some calls of the one kernel, the `sweep`.
//! Windows that no tile can hold take a `scan`, and global maxima of many small `volumes` have a loop of their own.

mod access;
mod ahead;
mod codes;
mod cost;
mod fold;
mod kernel;
mod maxima;
mod nest;
mod pass;
mod phases;
mod results;
mod route;
mod scan;
mod scanner;
mod sweep;
mod table;
mod tiled;
mod tiling;
mod volumes;
mod windows;
mod worker;

use std::array;

use base::Config;
use base::job::Work;
use base::tiles::{byte_strides, sort_falling};
use opdiff_contract::ops::{AdaptiveMaxPool3d, MaxPool3dWithArgmax, Pool3d, PoolKind};
use opdiff_contract::{Call, DType, Format, Spec};

use crate::codes::{Requantize, SHORT_SUM};
use crate::windows::{Axis, Slide};

/// The paths that a plan can take.
#[rustfmt::skip]
pub const PATHS: &[&str] = &[
    "in-place", "in-place-staged", "packed", "packed-staged", "phases", "phases-staged", "columns", "turned", "scan", "volumes",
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
const H: usize = 3;
const W: usize = 4;

fn channels_last<T>([batch, channels, depth, height, width]: [T; 5]) -> [T; 5] {
    [batch, depth, height, width, channels]
}

/// A call with its tensors arranged as N, C, D, H, W.
#[derive(Clone)]
struct Pooling {
    dtype: DType,
    size: usize,
    reduction: Reduction,
    axes: [Axis; 3],
    /// The output's lengths.
    lens: [usize; 5],
    /// Of the input, the values and the indices.
    strides: [[isize; 5]; 3],
    /// The bytes of an index; 0 if there are none.
    index_size: usize,
    /// How far the index moves for a step along D, H and W.
    index_strides: [usize; 3],
    dense: bool,
}

/// Plans a valid, non-empty call, as the next two do.
pub fn adaptive(call: &Call<AdaptiveMaxPool3d>, config: Config) -> Work {
    plan(call, config, Reduction::Max, &|[_, input, output]| Axis::adaptive(input, output))
}

/// Plans a maximum with its indices.
pub fn with_argmax(call: &Call<MaxPool3dWithArgmax>, config: Config) -> Work {
    let op = &call.attrs;
    let axis = |[axis, input, output]: [usize; 3]| {
        let (kernel, padding) = (nth(&op.kernel, axis, 1), nth(&op.padding, axis, 0));
        let (stride, dilation) = (nth(&op.stride, axis, kernel), nth(&op.dilation, axis, 1));
        Axis::sliding(input, output, Slide { kernel, stride, dilation, before: padding, counted_after: None })
    };
    plan(call, config, Reduction::Max, &axis)
}

/// Plans a maximum, a mean or a root mean square.
pub fn pool3d(call: &Call<Pool3d>, config: Config) -> Work {
    let (op, dtype) = (&call.attrs, call.inputs[0].dtype);
    let reduction = match (op.kind, dtype.is_float()) {
        (PoolKind::Max, true) => Reduction::Max,
        (PoolKind::Max, false) => Reduction::CodeMax(Requantize::new(op.quants(), dtype)),
        (PoolKind::Avg, true) => Reduction::Mean,
        (PoolKind::Avg, false) => Reduction::CodeMean(Requantize::new(op.quants(), dtype)),
        (PoolKind::L2, _) => Reduction::RootMeanSquare,
        (kind, _) => unreachable!("{kind:?} pooling has no kernel, and must get one with its rules"),
    };
    let axis = |[axis, input, output]: [usize; 3]| {
        let kernel = nth(&op.kernel, axis, input);
        let (stride, before) = (nth(&op.stride, axis, kernel), nth(&op.pad_before, axis, 0));
        let counted_after =
            (op.kind != PoolKind::Max && !op.exclude_padding).then(|| nth(&op.pad_after, axis, 0));
        Axis::sliding(input, output, Slide { kernel, stride, dilation: 1, before, counted_after })
    };
    plan(call, config, reduction, &axis)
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

/// `axis` makes the windows along D, H or W, from its number and its lengths.
fn plan<O>(call: &Call<O>, config: Config, reduction: Reduction, axis: &dyn Fn([usize; 3]) -> Axis) -> Work {
    let (input, values) = (arranged(&call.inputs[0]), arranged(&call.outputs[0]));
    let indices = call.outputs.get(1).map_or([(1, 0); 5], arranged);
    // Axes of one position go outermost, so that pooling along D or H alone is pooling along rows.
    // That changes neither the scan order nor any index.
    let mut order = [0, 1, 2, 3, 4];
    sort_falling(&mut order[D..], |&at| usize::from((input[at].0, values[at].0) == (1, 1)));
    let mut lens = order.map(|at| values[at].0);
    let strides = [input, values, indices].map(|tensor| order.map(|at| tensor[at].1));
    // The batch is more channels wherever the strides allow.
    let batch = if lens[C] == 1 { C } else { N };
    if lens[C] > 1 && strides.iter().all(|tensor| tensor[N] == tensor[C].wrapping_mul(lens[C] as isize)) {
        (lens[N], lens[C]) = (1, lens[N] * lens[C]);
    }
    let axes = array::from_fn(|n| order[D + n]).map(|at| axis([at - D, input[at].0, values[at].0]));
    let (dtype, size, dense) = (call.inputs[0].dtype, call.inputs[0].dtype.size(), config.is_dense);
    let index_size = call.outputs.get(1).map_or(0, |indices| indices.dtype.size());
    let index_strides = [axes[1].input * axes[2].input, axes[2].input, 1];
    let pooling = Pooling { dtype, size, reduction, axes, lens, strides, index_size, index_strides, dense };
    route::plan(pooling.batched(batch), config)
}

impl Pooling {
    /// The same call with one row for a plane that is not pooled at all, or is pooled whole.
    fn joined(mut self) -> Self {
        let [depth, height, width] = self.axes;
        let follows = |tensor: &[isize; 5]| tensor[H] == tensor[W].wrapping_mul(width.input as isize);
        if height.is_identity() && width.is_identity() && self.strides.iter().all(follows)
            || height.is_whole() && width.is_whole() && follows(&self.strides[0])
        {
            let row = Axis::adaptive(height.input * width.input, height.output * width.output);
            (self.axes, self.index_strides) = ([Axis::adaptive(1, 1), depth, row], [0, row.input, 1]);
            self.lens[D..].copy_from_slice(&[1, depth.output, row.output]);
            self.strides.iter_mut().for_each(|tensor| (tensor[D], tensor[H]) = (0, tensor[D]));
        }
        self.batched(N)
    }

    /// The same call with `axis` as its batch.
    fn batched(mut self, axis: usize) -> Self {
        self.lens.swap(N, axis);
        self.strides.iter_mut().for_each(|tensor| tensor.swap(N, axis));
        // The stride of a lone plane is free, and this one lets volumes stack.
        if self.axes[0].input == 1 {
            self.strides[0][D] = self.strides[0][N];
        }
        self
    }

    /// Whether the volumes of the input are one stack of planes, so that a tile can take several.
    fn is_stack(&self) -> bool {
        self.strides[0][N] == self.strides[0][D].wrapping_mul(self.axes[0].input as isize)
    }

    /// The spans of an input box, with all its volumes in one stack of planes.
    fn stacked(&self, [volumes, channels, planes, rows, positions]: [usize; 5]) -> [usize; 5] {
        [1, channels, (volumes - 1) * self.axes[0].input + planes, rows, positions]
    }

    /// The fewest bytes of a lane that will hold a window's sum, or its labels.
    fn lane_bytes(&self) -> usize {
        let reaches = self.axes.iter().map(|axis| axis.longest_span(1).max(axis.kernel()) - 1);
        let last_label = reaches.zip(self.index_strides).map(|(reach, stride)| reach.saturating_mul(stride));
        match self.reduction {
            Reduction::CodeMax(_) => 1,
            Reduction::CodeMean(_) if self.kernel() <= SHORT_SUM => 2,
            Reduction::Max if self.index_size == 0 || last_label.fold(0, usize::saturating_add) < 1 << 16 => {
                self.size
            }
            Reduction::CodeMean(_) | Reduction::Max | Reduction::Mean | Reduction::RootMeanSquare => 4,
        }
    }

    /// Four bytes of elements that change no result.
    fn neutral(&self) -> u32 {
        match (self.reduction, self.dtype) {
            (Reduction::Mean | Reduction::RootMeanSquare, _) => 0,
            (Reduction::CodeMean(quant), _) => quant.input_zero as u8 as u32 * 0x101_0101,
            (Reduction::CodeMax(quant), _) => quant.least as u8 as u32 * 0x101_0101,
            (Reduction::Max, DType::F16) => 0xfc00_fc00,
            (Reduction::Max, DType::BF16) => 0xff80_ff80,
            (Reduction::Max, _) => f32::NEG_INFINITY.to_bits(),
        }
    }

    fn volume(&self) -> usize {
        self.axes.iter().map(|axis| axis.input).product()
    }

    /// Whether the input's channels do not lie side by side.
    fn has_channels_apart(&self) -> bool {
        self.strides[0][C] != self.size as isize
    }

    /// Whether the taps must be taken one by one, as those of a sum of floats must.
    fn keeps_order(&self) -> bool {
        matches!(self.reduction, Reduction::Mean | Reduction::RootMeanSquare)
    }

    /// At least the taps of a window, those in the padding included.
    fn kernel(&self) -> usize {
        self.axes.iter().fold(1, |taps, axis| taps.saturating_mul(axis.kernel()))
    }
}
