//! Windows over the axes after the batch and the channels: what pooling and convolution share.

use super::door::{Attr, Attributes, Operator, Signature};
use super::flat;

/// The names of the last `axes` of D, H and W, each after a `prefix`.
pub fn names(axes: usize, prefix: &str) -> Vec<String> {
    ["d", "h", "w"][3 - axes..].iter().map(|name| format!("{prefix}{name}")).collect()
}

/// The lengths of D, H and W, or of those that x has.
pub fn size(call: &Attributes) -> &[usize] {
    &call.shape("x")[2..]
}

/// A list with one value for all axes or one for each, drawn up to `most(call, axis)`.
pub fn per_axis(axes: usize, may_be_empty: bool, least: i64, most: fn(&Attributes, usize) -> i128) -> Attr {
    let counts = [1, 1, axes, axes, axes].into_iter().chain(may_be_empty.then_some(0));
    Attr::list(counts, least..).drawn(move |call, axis| least..=most(call, axis) as i64)
}

/// The value of such a list for `axis`.
pub fn along(call: &Attributes, name: &str, axis: usize) -> Option<i128> {
    call.ints(name).into_iter().cycle().nth(axis).map(i128::from)
}

/// How windows slide along one axis.
pub struct Slide {
    pub len: i128,
    pub kernel: i128,
    pub stride: i128,
    pub dilation: i128,
    pub padding: [i128; 2],
    pub ceil_mode: bool,
}

impl Slide {
    /// In ceil mode the last window may hang over the padding, but must start before it.
    pub fn outputs(&self) -> usize {
        let Self { len, kernel, stride, dilation, padding: [before, after], ceil_mode } = *self;
        let span = len + before + after - dilation * (kernel - 1) - 1;
        let last = (span + if ceil_mode { stride - 1 } else { 0 }).div_euclid(stride);
        (last + i128::from(!ceil_mode || last * stride < len + before)).clamp(0, i64::MAX.into()) as usize
    }

    pub fn start(&self, output: usize) -> i128 {
        output as i128 * self.stride - self.padding[0]
    }

    /// The taps of a window that lie inside the input.
    pub fn taps(&self, output: usize) -> Vec<usize> {
        let (start, step) = (self.start(output), self.dilation);
        let (first, end) = (start.max(start.rem_euclid(step)), (start + self.kernel * step).min(self.len));
        (first as usize..end.max(0) as usize).step_by(step as usize).collect()
    }
}

/// The positions that go into one output, along one axis or in a whole volume, and what their sum is divided by.
#[derive(Clone)]
pub struct Window {
    pub taps: Vec<usize>,
    pub divisor: f64,
}

/// A way to place windows.
#[derive(Clone, Copy)]
pub struct Placing {
    /// Adds its attributes and rules, for this many axes.
    pub declare: fn(Signature, usize) -> Signature,
    /// Along an axis: the number of windows, and the most taps of one. A plain kernel visits those outside the input too.
    pub extent: fn(&Attributes, usize) -> [usize; 2],
    pub windows: fn(&Attributes, usize) -> Vec<Window>,
}

impl Placing {
    /// The signature of a pooling of `x` to `n c *out`, or of its gradient, which takes that of the output first.
    pub fn signature(self, name: &str, axes: usize, is_backward: bool) -> Signature {
        let extents =
            move |call: &Attributes| (0..axes).map(|axis| (self.extent)(call, axis)).collect::<Vec<_>>();
        let start = match is_backward {
            true => Operator::new(&format!("{name}_backward")).input("grad", "n c *out"),
            false => Operator::new(name),
        };
        let start = start
            .input("x", &*format!("n c {}", names(axes, "").join(" ")))
            .only_if("no pooled axis is empty", |call| !size(call).contains(&0));
        (self.declare)(start, axes)
            .only_if("a window fits the padded input", move |call| {
                extents(call).iter().all(|each| each[0] > 0)
            })
            .computed("out", move |call| extents(call).iter().map(|each| each[0]).collect())
            .steps(move |call| {
                let factors = extents(call).into_iter().flatten().chain(call.shape("x")[..2].to_vec());
                factors.map(|factor| factor.max(1) as f64).product()
            })
            .usually("n", flat::batches())
            .with_channels()
    }

    /// The windows of one volume, in the order of its outputs. Each has its taps with W innermost.
    pub fn volume(self, call: &Attributes) -> Vec<Window> {
        let mut windows = vec![Window { taps: vec![0], divisor: 1.0 }];
        for (axis, &len) in size(call).iter().enumerate() {
            let inner = (self.windows)(call, axis);
            let joined = |outer: &Window, inner: &Window| Window {
                taps: flat::positions(&[outer.taps.clone(), inner.taps.clone()], &[1, len]),
                divisor: outer.divisor * inner.divisor,
            };
            windows =
                windows.iter().flat_map(|outer| inner.iter().map(|inner| joined(outer, inner))).collect();
        }
        windows
    }
}

/// Window `o` of O on an axis of length I is `[floor(o·I/O), ceil((o+1)·I/O))`.
pub const ADAPTIVE: Placing = Placing {
    declare: |signature, axes| {
        signature
            .attr("output_size", per_axis(axes, true, 1, |call, axis| size(call)[axis] as i128 + 2))
            .fact("divides_evenly", |call| {
                (0..size(call).len())
                    .all(|axis| size(call)[axis].is_multiple_of(adaptive_outputs(call, axis)))
            })
    },
    extent: |call, axis| {
        [adaptive_outputs(call, axis), size(call)[axis].div_ceil(adaptive_outputs(call, axis)) + 1]
    },
    windows: |call, axis| {
        let (len, outputs) = (size(call)[axis], adaptive_outputs(call, axis));
        let ranges = (0..outputs).map(|o| o * len / outputs..((o + 1) * len).div_ceil(outputs));
        ranges.map(|range| Window { divisor: range.len() as f64, taps: range.collect() }).collect()
    },
};

fn adaptive_outputs(call: &Attributes, axis: usize) -> usize {
    along(call, "output_size", axis).map_or(size(call)[axis], |outputs| outputs as usize)
}
