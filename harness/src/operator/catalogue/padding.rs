//! Pads the last axes with a constant or by reflection, and the gradients of those and of `replication_pad`.
//! `padding` has a pair (before, after) for each padded axis, the last axis first. A negative pad crops.

use super::door::{Attr, Attributes, Operator, Real, Signature};
use super::flat::{OUTSIDE, array, elements, positions};

/// The position that an output `at` takes its value from, on an axis of `len`. `at` counts from the input's start.
type Source = fn(at: i64, len: i64) -> usize;

const CONSTANT: Source = |at, len| if (0..len).contains(&at) { at as usize } else { OUTSIDE };
const REFLECTION: Source = |at, len| (len - 1 - (len - 1 - at.abs()).abs()) as usize;
const REPLICATION: Source = |at, len| at.clamp(0, len - 1) as usize;

pub fn operators() -> Vec<Operator> {
    let any = |start| padded(start, |len| len + 2);
    let reflected = |start| {
        padded(start, |len| len - 1).only_if("each pad is less than its axis, which is not empty", |call| {
            pads(call).iter().all(|&[len, before, after]| before.max(after).max(0) < len)
        })
    };
    let replicated =
        |start| any(start).only_if("no padded axis is empty", |call| pads(call).iter().all(|pad| pad[0] > 0));
    let gradient = |name| Operator::new(name).input("grad", "*out");
    let value = Attr::from([0.0, 1.5, 0.1, -1e4]).default(0.0);
    vec![
        forward(any(Operator::new("constant_pad")).attr("value", value), CONSTANT),
        forward(reflected(Operator::new("reflection_pad")), REFLECTION),
        backward(any(gradient("constant_pad_backward")), CONSTANT),
        backward(reflected(gradient("reflection_pad_backward")), REFLECTION),
        backward(replicated(gradient("replication_pad_backward")), REPLICATION),
    ]
}

/// `most` is the longest pad that is drawn for an axis of some length.
fn padded(start: Signature, most: fn(i64) -> i64) -> Signature {
    let padding =
        Attr::list([2, 2, 2, 2, 4, 4, 4, 4, 6, 6, 8, 10, 12, 14, 16], i64::MIN..).drawn(move |call, at| {
            let len = call.shape("x").iter().rev().nth(at / 2).map_or(1, |&len| len as i64);
            -len..=most(len).min(70)
        });
    start
        .input("x", "...")
        .attr("padding", padding)
        .only_if("x has an axis for each pair of pads", |call| {
            call.ints("padding").len() <= 2 * call.shape("x").len()
        })
        .only_if("no axis is cropped by more than its length", |call| {
            pads(call).iter().all(|&[len, before, after]| len.saturating_add(before + after) >= 0)
        })
        .computed("out", |call| sources_along(call, CONSTANT).map(|along| along.len()).collect())
        .steps(|call| {
            sources_along(call, CONSTANT).map(|along| along.len().max(1) as f64).product::<f64>() * 8.0
        })
        .fact("cropping", |call| call.ints("padding").iter().any(|&pad| pad < 0))
}

/// The length and the two pads of each padded axis, the last first.
fn pads(call: &Attributes) -> Vec<[i64; 3]> {
    let lens = call.shape("x").iter().rev();
    lens.zip(call.ints("padding").chunks(2)).map(|(&len, pair)| [len as i64, pair[0], pair[1]]).collect()
}

/// For each axis, the position in x of each position in the output.
fn sources_along(
    call: &Attributes,
    source: Source,
) -> impl Iterator<Item = impl ExactSizeIterator<Item = usize>> {
    let pads = pads(call);
    call.shape("x").iter().rev().enumerate().rev().map(move |(from_end, &len)| {
        let [len, before, after] = pads.get(from_end).copied().unwrap_or([len as i64, 0, 0]);
        (0..len.saturating_add(before + after) as usize).map(move |at| source(at as i64 - before, len))
    })
}

fn sources(call: &Attributes, source: Source) -> Vec<usize> {
    positions(&sources_along(call, source).map(Iterator::collect).collect::<Vec<_>>(), call.shape("x"))
}

fn forward(signature: Signature, source: Source) -> Operator {
    signature.output("*out").reference(move |call| {
        let x = elements(call.input("x"));
        let element = |at| x.get(at).copied().unwrap_or_else(|| call.float("value").into());
        array(&call.lengths("out"), sources(call, source).into_iter().map(element).collect())
    })
}

/// Each element of grad is added where its output came from. As in PyTorch, x only gives the shape.
fn backward(signature: Signature, source: Source) -> Operator {
    signature.output_like("x").reference(move |call| {
        let mut y = vec![Real::default(); call.input("x").len()];
        for (at, grad) in sources(call, source).into_iter().zip(elements(call.input("grad"))) {
            y.get_mut(at).into_iter().for_each(|y| *y += grad);
        }
        array(call.shape("x"), y)
    })
}
