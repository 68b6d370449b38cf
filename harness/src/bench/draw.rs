//! Draws workloads like those of real models, to find the shapes that nobody tuned for.

use std::ops::RangeInclusive;

use opdiff_contract::{DType, Spec};
use serde_json::{Value, json};

use crate::noise::Noise;

/// The elements of a workload's largest input: from what fits a level-1 cache to what leaves most last levels.
const ELEMENTS: RangeInclusive<usize> = 1 << 13..=1 << 23;

const BATCHES: &[usize] = &[1, 1, 2, 3, 4, 8, 16];
const CHANNELS: &[usize] = &[
    1, 3, 4, 6, 8, 12, 16, 17, 20, 24, 32, 35, 48, 54, 64, 96, 108, 128, 192, 256, 320, 480, 512, 832, 1024,
    2048,
];
const DEPTHS: &[usize] = &[1, 2, 4, 5, 8, 9, 13, 16, 17, 32, 64];
const SIDES: &[usize] =
    &[5, 7, 8, 10, 13, 14, 16, 17, 20, 27, 28, 32, 35, 40, 55, 56, 64, 73, 96, 112, 128, 224];
const LENGTHS: &[usize] =
    &[2, 3, 4, 7, 8, 12, 16, 32, 49, 64, 77, 100, 128, 197, 256, 512, 768, 1000, 1024, 2048, 4096, 50257];

/// Kernel, stride and padding, along D, H and W.
const WINDOWS: &[[[usize; 3]; 3]] = &[
    [[2, 2, 2], [2, 2, 2], [0, 0, 0]],
    [[3, 3, 3], [2, 2, 2], [1, 1, 1]],
    [[3, 3, 3], [1, 1, 1], [1, 1, 1]],
    [[3, 3, 3], [2, 2, 2], [0, 0, 0]],
    [[1, 2, 2], [1, 2, 2], [0, 0, 0]],
    [[1, 3, 3], [1, 2, 2], [0, 1, 1]],
    [[1, 3, 3], [1, 1, 1], [0, 1, 1]],
    [[1, 5, 5], [1, 1, 1], [0, 2, 2]],
    [[2, 1, 1], [2, 1, 1], [0, 0, 0]],
    [[3, 1, 1], [2, 1, 1], [1, 0, 0]],
    [[2, 3, 3], [2, 2, 2], [0, 1, 1]],
    [[4, 4, 4], [4, 4, 4], [0, 0, 0]],
    [[2, 7, 7], [1, 1, 1], [0, 0, 0]],
];

const FLOATS: &[DType] = &[DType::F32, DType::F32, DType::F16, DType::BF16];

/// An operator's attributes, and the inputs.
type Call = (Value, Vec<Value>);
type Draw = fn(&mut Noise) -> Call;

/// Each family's name, its operator, and how it is drawn.
const FAMILIES: [(&str, &str, Draw); 6] = [
    ("adaptive", "adaptive_max_pool3d", adaptive),
    ("argmax", "max_pool3d_with_argmax", argmax),
    ("pool3d", "pool3d", pool3d),
    ("pad", "replication_pad", pad),
    ("prod", "reduce_prod", product),
    ("le", "less_equal", comparison),
];

/// A case file of `count` workloads, one a line. The families take turns, and a larger count only adds lines.
pub fn workloads(seed: u64, count: usize) -> String {
    let line = |(number, (family, op, draw)): (usize, &(&str, &str, Draw))| {
        let (attrs, inputs) = draw(&mut Noise::new(seed).fork(number as u64));
        let name = format!("{family}/{number:03}-{}", inputs[0]["dtype"].as_str().unwrap_or_default());
        format!("{}\n", json!({"version": 1, "name": name, "op": op, "attrs": attrs, "inputs": inputs}))
    };
    (0..count).zip(FAMILIES.iter().cycle()).map(line).collect()
}

fn adaptive(noise: &mut Noise) -> Call {
    let shape = volume(noise, [1; 3]);
    let side = noise.pick(&[1, 1, 2, 3, 4, 6, 7, 12, 14]).min(shape[3]);
    let depth = if side == 1 { 1 } else { noise.pick(&[1, 2, 4, 5, 8]).min(shape[2]) };
    (json!({"output_size": [depth, side, side]}), vec![pooled(noise.pick(FLOATS), shape, noise)])
}

fn argmax(noise: &mut Noise) -> Call {
    let [kernel, stride, padding] = noise.pick(WINDOWS);
    let input = pooled(noise.pick(FLOATS), volume(noise, kernel), noise);
    (
        json!({"kernel": kernel, "stride": stride, "padding": padding, "ceil_mode": noise.one_in(5)}),
        vec![input],
    )
}

fn pool3d(noise: &mut Noise) -> Call {
    let [kernel, stride, padding] = noise.pick(WINDOWS);
    let kind = noise.pick(&["max", "max", "avg", "avg", "avg", "l2"]);
    let mut attrs = if noise.one_in(8) {
        json!({"kind": kind, "kernel": []})
    } else {
        json!({"kind": kind, "kernel": kernel, "stride": stride, "pad_before": padding, "pad_after": padding})
    };
    attrs["exclude_padding"] = json!(kind == "max" || noise.one_in(2));
    let is_quantized = kind != "l2" && noise.one_in(3);
    if is_quantized {
        attrs["input_quant"] = json!({"scale": 0.05, "zero_point": 3});
    }
    let dtype = noise.pick(if is_quantized { &[DType::U8, DType::I8] } else { FLOATS });
    (attrs, vec![pooled(dtype, volume(noise, kernel), noise)])
}

fn pad(noise: &mut Noise) -> Call {
    let (axes, side) = (1 + noise.below(3), noise.pick(&[1, 1, 1, 2, 3, 4, 8]));
    let mut padding = vec![side; 2 * axes];
    // A causal convolution pads only the start of its outermost axis.
    if noise.one_in(3) {
        padding[2 * axes - 2..].copy_from_slice(&[2 * side, 0]);
    }
    let shape = match axes {
        1 => shape(noise, &[BATCHES, CHANNELS, LENGTHS]),
        2 => shape(noise, &[BATCHES, CHANNELS, SIDES, SIDES]),
        _ => volume(noise, [1; 3]),
    };
    let spec = Spec::new(dtype(noise, |_| true), shape);
    (json!({"padding": padding}), vec![tensor(if noise.one_in(4) { channels_last(spec) } else { spec })])
}

fn product(noise: &mut Noise) -> Call {
    let shape = matrices(noise);
    let axes = match noise.below(6) {
        0 => Value::Null,
        1 | 2 => json!([-1]),
        _ => json!([noise.below(shape.len())]),
    };
    let spec = Spec::new(dtype(noise, |dtype| is_ordered(dtype.part())), shape);
    (json!({"axes": axes}), vec![tensor(if noise.one_in(6) { transposed(spec) } else { spec })])
}

fn comparison(noise: &mut Noise) -> Call {
    let whole = Spec::new(dtype(noise, is_ordered), matrices(noise));
    let (&last, outer) = whole.shape.split_last().expect("a matrix has axes");
    let [row, column, scalar] =
        [vec![last], [outer, &[1]].concat(), vec![]].map(|shape| Spec::new(whole.dtype, shape));
    let pair = match noise.below(6) {
        0 => [whole.clone(), whole],
        1 => [whole.clone(), transposed(whole)],
        2 => [whole, scalar],
        3 => [whole, row],
        4 => [whole, column],
        _ => [column, row],
    };
    (json!({}), pair.map(tensor).into())
}

fn is_ordered(dtype: DType) -> bool {
    dtype.is_float() || dtype.is_integer() || dtype == DType::Bool
}

/// Half of the time a float that models use, and otherwise any dtype that the operator takes.
fn dtype(noise: &mut Noise, is_taken: fn(DType) -> bool) -> DType {
    let taken: Vec<_> = DType::ALL.iter().copied().filter(|&dtype| is_taken(dtype)).collect();
    if noise.one_in(2) { noise.pick(FLOATS) } else { noise.pick(&taken) }
}

/// A length from each list. Most planes are square.
fn shape(noise: &mut Noise, lists: &[&[usize]]) -> Vec<usize> {
    loop {
        let mut shape: Vec<_> = lists.iter().map(|list| noise.pick(list)).collect();
        if let [.., height, width] = &mut shape[..]
            && lists.ends_with(&[SIDES, SIDES])
            && !noise.one_in(4)
        {
            *width = *height;
        }
        if ELEMENTS.contains(&shape.iter().product()) {
            return shape;
        }
    }
}

fn matrices(noise: &mut Noise) -> Vec<usize> {
    let rank = 2 + noise.below(2);
    shape(noise, &[LENGTHS; 3][..rank])
}

/// N, C, D, H and W, with room for the `kernel`.
fn volume(noise: &mut Noise, kernel: [usize; 3]) -> Vec<usize> {
    loop {
        let shape = shape(noise, &[BATCHES, CHANNELS, DEPTHS, SIDES, SIDES]);
        if shape[2..].iter().zip(kernel).all(|(&len, taps)| len >= taps) {
            return shape;
        }
    }
}

/// A pooling input: channels first, or last by its strides or by its format.
fn pooled(dtype: DType, mut shape: Vec<usize>, noise: &mut Noise) -> Value {
    match noise.below(5) {
        0 | 1 => tensor(Spec::new(dtype, shape)),
        2 => tensor(channels_last(Spec::new(dtype, shape))),
        _ => {
            shape[1..].rotate_left(1);
            json!({"dtype": dtype, "shape": shape, "format": "NDHWC"})
        }
    }
}

fn channels_last(spec: Spec) -> Spec {
    innermost(spec, 1)
}

fn transposed(spec: Spec) -> Spec {
    let rows = spec.rank() - 2;
    innermost(spec, rows)
}

/// The same tensor with `axis` moved to the inside of its memory.
fn innermost(spec: Spec, axis: usize) -> Spec {
    let mut in_memory = spec.shape.clone();
    in_memory[axis..].rotate_left(1);
    let mut strides = Spec::new(spec.dtype, in_memory).strides;
    strides[axis..].rotate_right(1);
    spec.with_strides(strides)
}

fn tensor(spec: Spec) -> Value {
    let mut json = json!({"dtype": spec.dtype, "shape": spec.shape});
    if !spec.is_packed() {
        json["strides"] = json!(spec.strides);
    }
    json
}

#[test]
fn drawn_workloads_are_valid_and_reach_every_dtype() {
    let text = workloads(7, 3000);
    assert!(text.starts_with(&workloads(7, 10)) && !text.starts_with(&workloads(8, 10)));
    let list = super::List::of_text(&text, &[]);
    assert_eq!((list.entries.len(), &list.errors[..]), (3000, &[][..]));
    for dtype in DType::ALL {
        assert!(text.contains(&format!("{:?}", dtype.name())), "{dtype}");
    }
}
