//! Kernels that reduce, rank and scatter.

use opdiff_contract::DType;

use super::handmade::{Number, Work, in_lanes, kept_in, pairwise};
use crate::case::unravel;
use crate::sorting;

/// The elements of input `n` that differ only along `axes`, for each position along the other axes.
fn groups(work: &Work, n: usize, axes: &[usize]) -> Vec<Vec<(usize, Number)>> {
    let shape = work.inputs[n].shape();
    let kept = || (0..shape.len()).filter(|axis| !axes.contains(axis));
    let mut groups = vec![Vec::new(); kept().map(|axis| shape[axis]).product()];
    for (flat, x) in work.input(n).into_iter().enumerate() {
        let at = unravel(flat, shape);
        groups[kept().fold(0, |group, axis| group * shape[axis] + at[axis])].push((flat, x));
    }
    groups
}

fn reduce(work: &mut Work, axes: &[usize], fold: &dyn Fn(&[Number]) -> Number) {
    let fold = |group: &Vec<(usize, Number)>| fold(&group.iter().map(|term| term.1).collect::<Vec<_>>());
    work.give(groups(work, 0, axes).iter().map(fold).collect());
}

fn over_axes(work: &mut Work, fold: &dyn Fn(&[Number]) -> Number) {
    reduce(work, work.call.axes("axes"), fold);
}

/// A later element takes over wherever `wins(later, best)`, and a NaN once.
fn argmax(work: &mut Work, wins: fn(f64, f64) -> bool) {
    reduce(work, &[work.call.axis("axis")], &|lane| {
        let beats = |at: usize, best: usize| {
            wins(lane[at].value, lane[best].value) || lane[at].value.is_nan() && !lane[best].value.is_nan()
        };
        lane[0].like((1..lane.len()).fold(0, |best, at| if beats(at, best) { at } else { best }) as f64)
    });
}

/// `position` gets the sorted lane, as values with their places, and a rank.
fn top_k(work: &mut Work, position: fn(&[(usize, f64)], usize) -> usize) {
    let (axis, k, inner) = (work.call.axis("axis"), work.call.length("k"), work.call.lengths("inner"));
    let (inner, mut values) = (inner.iter().product::<usize>(), vec![work.number(0.0); work.output.len()]);
    work.indices = vec![0; values.len()];
    for (n, lane) in groups(work, 0, &[axis]).into_iter().enumerate() {
        // Adding zero makes the zeros alike.
        let key = |x: Number| if x.value.is_nan() { f64::NAN } else { x.value + 0.0 };
        let mut sorted: Vec<_> = lane.iter().map(|term| key(term.1)).enumerate().collect();
        let is_largest = work.call.flag("largest");
        sorting::sort_by(
            &mut sorted,
            |a, b| if is_largest { b.1.total_cmp(&a.1) } else { a.1.total_cmp(&b.1) },
        );
        for rank in 0..k {
            let at = (n / inner * k + rank) * inner + n % inner;
            (values[at], work.indices[at]) = (lane[sorted[rank].0].1, position(&sorted, rank));
        }
    }
    work.give(values);
}

/// `store` gets x's element, the sum so far and the term.
fn scatter(work: &mut Work, store: fn([Number; 3]) -> Number) {
    let (axes, x, index) = ([work.call.axis("axis")], work.input(0), work.input(1));
    let mut y = x.clone();
    for (to, from) in groups(work, 0, &axes).into_iter().zip(groups(work, 2, &axes)) {
        for (flat, term) in from.into_iter().rev() {
            let at = to[index[flat].value as usize].0;
            y[at] = store([x[at], y[at], term]);
        }
    }
    work.give(y);
}

family! {
    lawful {
        "in-lanes" for "reduce_sum" => |w| over_axes(w, &|terms| in_lanes(terms, 16));
        "by-reciprocal" for "reduce_mean" => |w| over_axes(w, &|terms| pairwise(terms) * (1.0 / terms.len() as f64));
        "by-scanning" for "argmax" => |w| argmax(w, |later, best| later > best);
        "by-sorting" for "top_k" => |w| top_k(w, |sorted, rank| sorted[rank].0);
        "backwards" for "scatter_add" => |w| scatter(w, |[_, sum, term]| sum + term);
    }
    faulty {
        "widens-only-the-result" (2) for "reduce_sum" => |w| {
            let keeps = if w.call.has("out_dtype") { w.call.dtype() } else { DType::F64 };
            over_axes(w, &|terms| kept_in(terms, keeps));
        };
        "of-the-means-of-blocks" (2) for "reduce_mean" => |w| {
            let mean = |terms: &[Number]| pairwise(terms) / terms.len() as f64;
            over_axes(w, &|terms| mean(&terms.chunks(256).map(mean).collect::<Vec<_>>()));
        };
        "starts-at-zero" (1) for "reduce_max" => |w| {
            over_axes(w, &|terms| terms.iter().fold(terms[0].like(0.0), |most, &x| if x.value <= most.value || most.value.is_nan() { most } else { x }));
        };
        "drops-nan" (1) for "reduce_min" => |w| over_axes(w, &|terms| -terms.iter().fold(-terms[0], |most, &x| most.max(-x)));
        "takes-the-last-tie" (1) for "argmax" => |w| argmax(w, |later, best| later >= best);
        "repeats-the-index-of-a-tie" (1) for "top_k" => |w| {
            top_k(w, |sorted, rank| sorted.iter().find(|other| other.1 == sorted[rank].1).unwrap_or(&sorted[rank]).0);
        };
        "loses-a-repeated-index" (1) for "scatter_add" => |w| scatter(w, |[x, _, term]| x + term);
    }
}
