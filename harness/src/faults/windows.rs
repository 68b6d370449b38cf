//! Kernels for pooling, convolution and padding in the catalogue, and for their gradients. They place their windows
//! by their own reckoning.

use std::ops::Range;

use super::handmade::{Number, Work, kept_in, pairwise};
use crate::case::unravel;

/// What a kernel does wrong.
#[derive(Clone, Copy, PartialEq)]
enum Mistake {
    None,
    /// An adaptive window ends at the floor, not the ceiling.
    FloorEnd,
    /// The divisor counts what ceil mode hangs over the padding.
    CountsOverhang,
    /// A window that starts in the padding starts at zero instead, whatever its dilation.
    ClampsStart,
    LastTie,
    /// The zero point is taken off the mean and not off each code, so padding counts as the code 0.
    KeepsZeroPoint,
    /// A gradient is stored, where it should be added.
    Overwrites,
    /// Every group reads the first group's channels.
    FirstGroup,
    /// The sum is kept in the call's dtype.
    Narrow,
}

fn list(work: &Work, name: &str, axis: usize) -> Option<i64> {
    let list = work.call.ints(name);
    list.get(axis).or(list.first()).copied()
}

/// Gives a window's positions along an axis, inside the input or not, and those that its divisor counts.
type Placing = fn(&Work, Mistake, [usize; 3]) -> (Vec<i64>, Range<i64>);

const ADAPTIVE: Placing = |work, mistake, [axis, o, outputs]| {
    let len = work.call.shape("x")[2 + axis];
    let (start, up) = (o * len / outputs, if mistake == Mistake::FloorEnd { 0 } else { outputs - 1 });
    ((start as i64..(((o + 1) * len + up) / outputs).max(start + 1) as i64).collect(), 0..i64::MAX)
};

const PADDED: Placing = |work, mistake, [axis, o, _]| {
    let len = work.call.shape("x")[2 + axis] as i64;
    let [before, after] = ["pad_before", "pad_after"].map(|name| list(work, name, axis).unwrap_or(0));
    let kernel = list(work, "kernel", axis).unwrap_or(len);
    let start = o as i64 * list(work, "stride", axis).unwrap_or(kernel) - before;
    let end = if mistake == Mistake::CountsOverhang { i64::MAX } else { len + after };
    ((start..start + kernel).collect(), if work.call.flag("exclude_padding") { 0..len } else { -before..end })
};

fn dilated(work: &Work, mistake: Mistake, [axis, o]: [usize; 2], kernel: i64) -> (Vec<i64>, Range<i64>) {
    let [padding, dilation] = ["padding", "dilation"].map(|name| list(work, name, axis).unwrap_or(0));
    let start = o as i64 * list(work, "stride", axis).unwrap_or(kernel) - padding;
    let start = if mistake == Mistake::ClampsStart { start.max(0) } else { start };
    ((0..kernel).map(|tap| start + tap * dilation).collect(), 0..i64::MAX)
}

const DILATED: Placing =
    |work, mistake, [axis, o, _]| dilated(work, mistake, [axis, o], list(work, "kernel", axis).unwrap_or(1));
const FILTER: Placing = |work, mistake, [axis, o, _]| {
    dilated(work, mistake, [axis, o], work.call.shape("weight")[2 + axis] as i64)
};

/// For each output of a volume: each tap's position, if it is inside, and the divisor.
fn windows(work: &Work, placing: Placing, mistake: Mistake) -> Vec<(Vec<Option<usize>>, f64)> {
    let (size, outputs) = (&work.call.shape("x")[2..], work.call.lengths("out"));
    let window = |flat| {
        let (mut taps, mut divisor) = (vec![Some(0)], 1);
        for (axis, o) in unravel(flat, &outputs).into_iter().enumerate() {
            let (along, counted) = placing(work, mistake, [axis, o, outputs[axis]]);
            let joined = |outer: Option<usize>, at: i64| {
                Some(outer? * size[axis] + usize::try_from(at).ok().filter(|&at| at < size[axis])?)
            };
            taps =
                taps.into_iter().flat_map(|outer| along.iter().map(move |&at| joined(outer, at))).collect();
            divisor *= along.iter().filter(|at| counted.contains(at)).count();
        }
        (taps, divisor as f64)
    };
    (0..outputs.iter().product()).map(window).collect()
}

fn volume(work: &Work) -> usize {
    work.call.shape("x")[2..].iter().product()
}

fn pool(work: &mut Work, kind: &str, placing: Placing, mistake: Mistake) {
    let (windows, mut y) = (windows(work, placing, mistake), Vec::new());
    let quantizations = work.call.dtype().is_integer().then(|| {
        let input = work.call.quantization("input_quant").unwrap_or((1.0, 0));
        [input, work.call.quantization("output_quant").unwrap_or(input)]
    });
    let zero_point =
        quantizations.filter(|_| mistake != Mistake::KeepsZeroPoint).map_or(0.0, |both| both[0].1 as f64);
    let x: Vec<_> = work.input(0).into_iter().map(|x| x - zero_point).collect();
    for x in x.chunks(volume(work)) {
        for (taps, divisor) in &windows {
            let inside = || taps.iter().flatten().copied();
            let wins = |at: usize, best: usize| {
                x[at].value > x[best].value
                    || x[at].value.is_nan()
                    || mistake == Mistake::LastTie && x[at].value == x[best].value
            };
            let best = inside().reduce(|best, at| if wins(at, best) { at } else { best }).unwrap_or(0);
            let mean = |term: fn(Number) -> Number| {
                inside().rev().map(|at| term(x[at])).sum::<Number>() * (1.0 / divisor)
            };
            y.push(match kind {
                "max" => x[best],
                "avg" => mean(|x| x),
                _ => mean(|x| x * x).sqrt(),
            });
            work.indices.push(best);
        }
    }
    if let Some([(scale, own), (new_scale, new)]) = quantizations {
        let late = own as f64 - zero_point;
        y.iter_mut().for_each(|y| {
            *y = y.like(((*y - late) * scale / new_scale).value.round_ties_even()) + new as f64
        });
    }
    work.give(y);
}

/// Adds each term to its element of the output.
fn accumulate(work: &mut Work, mistake: Mistake, terms: Vec<(usize, Number)>) {
    let mut y = vec![work.number(0.0); work.output.len()];
    for (at, term) in terms.into_iter().rev() {
        y[at] = if mistake == Mistake::Overwrites { term } else { y[at] + term };
    }
    work.give(y);
}

fn mean_backward(work: &mut Work, placing: Placing, mistake: Mistake) {
    let (windows, volume, mut terms) = (windows(work, placing, mistake), volume(work), Vec::new());
    for (flat, grad) in work.input(0).into_iter().enumerate() {
        let (first, (taps, divisor)) = (flat / windows.len() * volume, &windows[flat % windows.len()]);
        terms.extend(taps.iter().flatten().map(|at| (first + at, grad * (1.0 / divisor))));
    }
    accumulate(work, mistake, terms);
}

fn max_backward(work: &mut Work, mistake: Mistake) {
    let (outputs, volume, indices) =
        (work.call.lengths("out").iter().product::<usize>(), volume(work), work.input(2));
    let term = |(flat, grad): (usize, Number)| (flat / outputs * volume + indices[flat].value as usize, grad);
    accumulate(work, mistake, work.input(0).into_iter().enumerate().map(term).collect());
}

/// As a matrix product with the windows laid out in columns, so the padding is multiplied too.
fn convolve(work: &mut Work, mistake: Mistake) {
    let ([x, weight, bias], zero) = ([0, 1, 2].map(|n| work.input(n)), work.number(0.0));
    let (windows, volume) = (windows(work, FILTER, mistake), volume(work));
    let [c, m, groups] = ["c", "m", "groups"].map(|name| work.call.length(name));
    let element = |flat: usize| {
        let (taps, filter) = (&windows[flat % windows.len()].0, flat / windows.len() % (groups * m));
        let group = flat / windows.len() / (groups * m) * groups
            + if mistake == Mistake::FirstGroup { 0 } else { filter / m };
        let column = (0..c)
            .flat_map(|channel| taps.iter().map(move |at| at.map(|at| (group * c + channel) * volume + at)));
        let terms: Vec<_> = column
            .zip(&weight[filter * c * taps.len()..])
            .map(|(at, &weight)| at.map_or(zero, |at| x[at]) * weight)
            .collect();
        let sum =
            if mistake == Mistake::Narrow { kept_in(&terms, work.call.dtype()) } else { pairwise(&terms) };
        sum + bias.get(filter).copied().unwrap_or(zero)
    };
    work.give((0..work.output.len()).map(element).collect());
}

/// From a position that counts from the input's start, and the axis's length.
type Source = fn(i64, i64) -> Option<i64>;

const CONSTANT: Source = |at, len| (0..len).contains(&at).then_some(at);
const REFLECTED: Source = |at, len| Some(if at < len { at.abs() } else { 2 * (len - 1) - at });
const REPLICATED: Source = |at, len| Some(at.clamp(0, len - 1));
/// NumPy's `symmetric`, which repeats the edge.
const MIRRORED: Source = |at, len| Some(if at < 0 { -at - 1 } else { at.min(2 * len - 1 - at) });

/// Where each element of the padded tensor comes from. `before` is what the kernel makes of a leading pad.
fn sources(work: &Work, source: Source, before: fn(i64) -> i64) -> Vec<Option<usize>> {
    let (shape, outputs, pads) = (work.call.shape("x"), work.call.lengths("out"), work.call.ints("padding"));
    let of_element = |flat| {
        unravel(flat, &outputs).into_iter().enumerate().try_fold(0, |flat, (axis, at)| {
            let pad = pads.get(2 * (shape.len() - 1 - axis)).map_or(0, |&pad| before(pad));
            Some(flat * shape[axis] + source(at as i64 - pad, shape[axis] as i64)? as usize)
        })
    };
    (0..outputs.iter().product()).map(of_element).collect()
}

fn pad(work: &mut Work, source: Source, before: fn(i64) -> i64) {
    let value = || crate::scalar::nearest(work.call.dtype(), work.call.float("value"));
    let element = |at: Option<usize>| at.map_or_else(value, |at| work.tensors[0].get(at));
    work.moved = Some(sources(work, source, before).into_iter().map(element).collect());
}

fn pad_backward(work: &mut Work, source: Source, before: fn(i64) -> i64, mistake: Mistake) {
    let terms = sources(work, source, before).into_iter().zip(work.input(0));
    accumulate(work, mistake, terms.filter_map(|(at, grad)| Some((at?, grad))).collect());
}

family! {
    lawful {
        "backwards" for "pool2d" => |w| pool(w, w.call.word("kind"), PADDED, Mistake::None);
        "by-scanning" for "max_pool2d_with_argmax" => |w| pool(w, "max", DILATED, Mistake::None);
        "backwards" for "adaptive_avg_pool2d" => |w| pool(w, "avg", ADAPTIVE, Mistake::None);
        "by-reciprocal" for "avg_pool3d_backward" => |w| mean_backward(w, PADDED, Mistake::None);
        "backwards" for "max_pool2d_with_argmax_backward" => |w| max_backward(w, Mistake::None);
        "by-columns" for "conv2d" => |w| convolve(w, Mistake::None);
        "by-position" for "constant_pad" => |w| pad(w, CONSTANT, |pad| pad);
        "backwards" for "reflection_pad_backward" => |w| pad_backward(w, REFLECTED, |pad| pad, Mistake::None);
    }
    faulty {
        "counts-the-overhang" (3) for "pool1d" "pool2d" => |w| pool(w, w.call.word("kind"), PADDED, Mistake::CountsOverhang);
        "pads-with-the-code-zero" (3) for "pool2d" => |w| pool(w, w.call.word("kind"), PADDED, Mistake::KeepsZeroPoint);
        "clamps-the-start" (2) for "max_pool1d_with_argmax" "max_pool2d_with_argmax" => |w| {
            pool(w, "max", DILATED, Mistake::ClampsStart);
        };
        "takes-the-last-tie" (1) for "adaptive_max_pool1d" "adaptive_max_pool2d" => |w| pool(w, "max", ADAPTIVE, Mistake::LastTie);
        "ends-at-the-floor" (1) for "adaptive_avg_pool1d" "adaptive_avg_pool2d" "adaptive_avg_pool3d" => |w| {
            pool(w, "avg", ADAPTIVE, Mistake::FloorEnd);
        };
        "counts-the-overhang" (2) for "avg_pool1d_backward" "avg_pool2d_backward" "avg_pool3d_backward" => |w| {
            mean_backward(w, PADDED, Mistake::CountsOverhang);
        };
        "overwrites" (1) for "adaptive_avg_pool1d_backward" "adaptive_avg_pool2d_backward" "adaptive_avg_pool3d_backward" => |w| {
            mean_backward(w, ADAPTIVE, Mistake::Overwrites);
        };
        "overwrites" (1) for "max_pool1d_with_argmax_backward" "max_pool2d_with_argmax_backward" "max_pool3d_with_argmax_backward"
            "adaptive_max_pool1d_backward" "adaptive_max_pool2d_backward" "adaptive_max_pool3d_backward" => |w| {
            max_backward(w, Mistake::Overwrites);
        };
        "clamps-the-start" (1) for "conv1d" => |w| convolve(w, Mistake::ClampsStart);
        "reads-the-first-group" (1) for "conv2d" => |w| convolve(w, Mistake::FirstGroup);
        "sums-in-16-bits" (1) for "conv3d" => |w| convolve(w, Mistake::Narrow);
        "crops-only-the-back" (1) for "constant_pad" => |w| pad(w, CONSTANT, |pad| pad.max(0));
        "repeats-the-edge" (1) for "reflection_pad" => |w| pad(w, MIRRORED, |pad| pad);
        "crops-only-the-back" (1) for "constant_pad_backward" => |w| pad_backward(w, CONSTANT, |pad| pad.max(0), Mistake::None);
        "overwrites" (1) for "reflection_pad_backward" => |w| pad_backward(w, REFLECTED, |pad| pad, Mistake::Overwrites);
        "overwrites" (1) for "replication_pad_backward" => |w| pad_backward(w, REPLICATED, |pad| pad, Mistake::Overwrites);
    }
}
