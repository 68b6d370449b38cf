//! What the three pooling operators share in the harness.

use std::array;

use opdiff_contract::{DType, Format, Spec};
use serde_json::{Value, json};

use super::{Situations, Term, ravel};
use crate::case::Tensor;
use crate::operator::Case;
use crate::operator::Draw;

/// The names of the facts for the lengths of D, H and W.
pub const LENGTHS: [&str; 3] = ["depth", "height", "width"];

pub fn depth_axis(spec: &Spec) -> usize {
    spec.rank() - if spec.format == Format::NDHWC { 4 } else { 3 }
}

pub fn axis_name(spec: &Spec, axis: usize) -> Option<&'static str> {
    let channels_last = spec.format == Format::NDHWC;
    let names = if channels_last {
        ["depth", "height", "width", "channels"]
    } else {
        ["channels", "depth", "height", "width"]
    };
    Some(names[(axis + 4).checked_sub(spec.rank())?])
}

pub fn size(spec: &Spec) -> [i128; 3] {
    array::from_fn(|axis| spec.shape[depth_axis(spec) + axis] as i128)
}

/// The value of a list of "1 or 3" for `axis`.
pub fn nth(list: &[i64], axis: usize, if_empty: i128) -> i128 {
    list.iter().cycle().nth(axis).map_or(if_empty, |&value| value.into())
}

/// The terms of the output at `index`, given `positions(axis, output)` of its taps inside the input.
pub fn terms(input: &Spec, index: &[usize], positions: impl Fn(usize, i128) -> Vec<i128>) -> Vec<Term> {
    let (depth, size) = (depth_axis(input), size(input));
    let [ds, hs, ws] = array::from_fn(|axis| positions(axis, index[depth + axis] as i128));
    let (mut at, mut terms) = (index.to_vec(), Vec::new());
    for &d in &ds {
        for &h in &hs {
            for &w in &ws {
                at[depth..depth + 3].copy_from_slice(&[d as usize, h as usize, w as usize]);
                let position = ((d * size[1] + h) * size[2] + w) as usize;
                terms.push(Term { input: 0, flat: ravel(at.iter().copied(), &input.shape), position });
            }
        }
    }
    terms
}

pub fn situations(input: &Spec, output: &Spec) -> Situations {
    vec![
        ("rank 4", input.rank() == 4),
        ("rank 5", input.rank() == 5),
        ("one window a volume", size(output) == [1; 3]),
    ]
}

/// The lengths of N, C, D, H and W that a drawn call should come close to.
pub fn draw_lengths(draw: &mut Draw) -> [i64; 5] {
    let mut lens: [usize; 5] = draw.shape(5).try_into().expect("five axes");
    if let [len] = draw.long_axes[..]
        && len > 1 << 20
        && draw.chance(80)
    {
        // Such cases are few. A length is too long for an `f32` only where positions are worked out from it.
        lens = [1, draw.budget / len, 1, 1, 1];
        lens[draw.pick(&[2, 3, 4, 4])] = len;
    }
    if !draw.chance(10) && lens[0] > 3 && !draw.is_grid {
        // Kernels seldom depend on the batch, and the elements are better spent on channels.
        lens.swap(0, 1);
        lens[0] = lens[0].min(3);
    }
    lens.map(|len| len as i64)
}

pub fn draw_input(draw: &mut Draw, dtype: DType, [batch, channels]: [i64; 2], size: [i64; 3]) -> Spec {
    let format = draw.format(&[Format::ND, Format::NCDHW, Format::NCHW, Format::NDHWC, Format::NDHWC]);
    let (channels, [d, h, w]) = (draw.near("channels", channels), size);
    let shape = if format == Format::NDHWC { [batch, d, h, w, channels] } else { [batch, channels, d, h, w] };
    let rank = draw.choose("rank", &[4, 5, 5]);
    let mut shape: Vec<_> = shape[5 - rank..].iter().map(|&len| len as usize).collect();
    if (rank == 5 || format != Format::NDHWC) && draw.flag("empty", 2) {
        shape[0] = 0;
    }
    Spec::new(dtype, shape).with_format(format)
}

/// A list attribute with as many values as one of `counts`, each from `value(draw, axis)`; and what it
/// means for each axis. One value must suit all three, so it is the least of them.
pub fn draw_list(
    draw: &mut Draw,
    name: &str,
    counts: &[usize],
    if_empty: [i64; 3],
    value: impl Fn(&mut Draw, usize) -> i64,
) -> (Value, [i64; 3]) {
    let count = draw.count(name, counts);
    let each: [i64; 3] = array::from_fn(|axis| draw.int_at(name, axis, |draw| value(draw, axis)));
    match count {
        0 => (json!([]), if_empty),
        1 => each.into_iter().min().map(|all| (json!([all]), [all; 3])).unwrap_or_default(),
        _ => (json!(each), each),
    }
}

/// Where a call's kernels and strides come from.
#[derive(Clone, Copy)]
pub enum Windows {
    Any,
    /// The small squares and cubes of real networks, for which kernels have paths of their own.
    Familiar {
        kernel: i64,
        stride: i64,
        is_flat: bool,
    },
    /// The head of a network: one or two large windows along W, over many channels.
    Head {
        windows: i64,
    },
}

impl Windows {
    /// Fits `lens`, of N, C, D, H and W, to them. Familiar ones get room for windows that touch no edge.
    pub fn draw(draw: &mut Draw, lens: &mut [i64; 5]) -> Self {
        if let Some(head) = Self::draw_head(draw, lens) {
            return head;
        }
        if lens[2..].iter().any(|&len| len > 70) || !draw.chance(12) {
            return Self::Any;
        }
        let (kernel, stride) = draw.pick(&[(2, 2), (3, 2), (3, 1), (3, 2), (3, 1), (2, 1), (3, 3), (5, 1)]);
        let is_flat = draw.chance(40);
        for len in &mut lens[2 + usize::from(is_flat)..] {
            *len = (*len).max(draw.range(kernel..=kernel + 2 * stride));
        }
        lens[1] = lens[1].min(1 + 6000 / (lens[0] * lens[2..].iter().product::<i64>()));
        if draw.chance(25) {
            // Whole vectors of channels, as real networks have.
            lens[1] = 16 * draw.range(1..=(1 + 400 / (lens[0] * lens[2..].iter().product::<i64>())).min(5));
        }
        Self::Familiar { kernel, stride, is_flat }
    }

    /// Now and then a [`Windows::Head`], with its `lens`.
    pub fn draw_head(draw: &mut Draw, lens: &mut [i64; 5]) -> Option<Self> {
        (lens.iter().all(|&len| len <= 70) && draw.chance(3)).then(|| {
            let channels = (1 << draw.pick(&[6, 6, 6, 7, 8])) + draw.range(-1..=17);
            let (depth, windows) = draw.pick(&[(1, 1), (2, 1), (1, 2)]);
            *lens = [1, channels, depth, draw.range(6..=7), 7 * windows];
            Self::Head { windows }
        })
    }

    /// The windows along `axis`, if this decides them.
    pub fn outputs(self, axis: usize) -> Option<i64> {
        let Self::Head { windows } = self else { return None };
        Some(if axis == 2 { windows } else { 1 })
    }

    /// A kernel for an axis of about `len`. A long axis gets short windows or a few long ones.
    pub fn kernel(self, draw: &mut Draw, axis: usize, len: i64) -> i64 {
        if let Some(outputs) = self.outputs(axis) {
            return len / outputs;
        }
        match (self, draw.weighted(&[12, 3, 3])) {
            (Self::Familiar { is_flat: true, .. }, _) if axis == 0 => 1,
            (Self::Familiar { kernel, .. }, _) => kernel,
            (_, 0) => draw.range(1..=(len + 1).min(4)),
            (_, 1) => draw.range(1..=len + 1),
            _ => (len - draw.range(0..=2)).max(1),
        }
    }

    /// A stride that keeps the number of taps along an axis of `len` within a few times that.
    pub fn stride(self, draw: &mut Draw, kernel: i64, len: i64) -> i64 {
        let stride = match (self, draw.weighted(&[10, 4, 2])) {
            (Self::Familiar { stride, .. }, _) => stride.min(kernel),
            (Self::Head { .. }, _) | (_, 1) => kernel,
            (_, 0) => draw.range(1..=3),
            _ => draw.range(1..=kernel + 3),
        };
        if len - kernel > 8 { stride.max(kernel / 4) } else { stride }
    }
}

/// A length near `len`, but at least `least`.
pub fn draw_len(draw: &mut Draw, axis: usize, len: i64, least: i64) -> i64 {
    draw.near(LENGTHS[axis], len.max(least)).max(least)
}

/// Breaks a rule about the input's shape.
pub fn spoil_input(draw: &mut Draw, case: &mut Case) -> Option<&'static str> {
    let spec = &case.inputs[0].spec;
    let mut shape = spec.shape.clone();
    let rule = if draw.chance(50) {
        shape.resize(draw.pick(&[0, 1, 2, 3, 3, 6, 6, 8]), 1);
        "rank"
    } else {
        // Only a leading batch or channel axis may be empty.
        let first = usize::from(depth_axis(spec) > 0);
        shape[draw.range(first..=spec.rank() - 1)] = 0;
        "shape"
    };
    case.inputs[0] = Tensor::blank(Spec::new(spec.dtype, shape).with_format(spec.format));
    Some(rule)
}

/// Gives the list `name` a wrong number of values, or one below `least`.
pub fn spoil_list(
    draw: &mut Draw,
    case: &mut Case,
    name: &'static str,
    least: i64,
    may_be_empty: bool,
) -> Option<&'static str> {
    let mut list = vec![least; draw.pick(if may_be_empty { &[1, 2, 3, 4] } else { &[0, 1, 2, 3, 4] })];
    if matches!(list.len(), 1 | 3) {
        let at = draw.range(0..=list.len() - 1);
        list[at] = draw.pick(&[least - 1, least - 1, least - 2, i64::MIN]);
    }
    case.attrs.insert(name.into(), json!(list));
    Some(name)
}

pub fn draw_index_dtype(draw: &mut Draw) -> DType {
    draw.choose("index_dtype", &[DType::I32, DType::I64])
}

pub fn spoil_index_dtype(draw: &mut Draw, case: &mut Case) -> Option<&'static str> {
    case.attrs
        .insert("index_dtype".into(), json!(draw.pick(&[DType::I16, DType::U32, DType::U64, DType::F32])));
    Some("index_dtype")
}

/// Replaces the attributes by an unpadded window that reaches one past the input along one axis.
pub fn spoil_fit(draw: &mut Draw, case: &mut Case) -> Option<&'static str> {
    let mut kernel = size(&case.inputs[0].spec);
    kernel[draw.range(0..=2)] += 1;
    case.attrs.retain(|name, _| ["kind", "index_dtype"].contains(&name.as_str()));
    case.attrs.insert("kernel".into(), json!(kernel));
    Some("kernel")
}
