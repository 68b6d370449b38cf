//! Kernels for softmax and its logarithm: lawful ones, then faulty ones.

use std::f64::consts::LOG2_E;

use super::handmade::{Number, Work, in_lanes, kept_in, pairwise};
use super::{Fault, faulty_kernel, lawful_kernel};
use crate::case::Allowance::{FastMath, NarrowAccumulator};
use opdiff_contract::DType::F16;

const SOFTMAX: &str = "softmax";
const LOG: &str = "log_softmax";

fn maximum(lane: &[Number], start: f64) -> Number {
    lane.iter().fold(lane[0].like(start), |max, &x| max.max(x))
}

/// Three passes: for the `max`, for the `sum` of the exponentials, and to divide.
fn softmax(
    work: &mut Work,
    max: fn(&[Number]) -> Number,
    exp: fn(Number) -> Number,
    sum: impl Fn(&[Number]) -> Number,
) {
    work.lanes(Some("axis"), &|lane| {
        let max = max(lane);
        let terms: Vec<_> = lane.iter().map(|&x| exp(x - max)).collect();
        let scale = sum(&terms).recip();
        terms.into_iter().map(|term| term * scale).collect()
    });
}

fn true_max(lane: &[Number]) -> Number {
    maximum(lane, f64::NEG_INFINITY)
}

fn summed_by(work: &mut Work, sum: impl Fn(&[Number]) -> Number) {
    softmax(work, true_max, Number::exp, sum);
}

/// What to take off before the exponential: a block that is all masked has no maximum yet.
fn guarded(max: Number) -> Number {
    if max.value == f64::NEG_INFINITY { max.like(0.0) } else { max }
}

/// The maximum and the sum in one pass over blocks, in which `rescale` brings the sum so far to a new maximum.
fn online(
    lane: &[Number],
    block: usize,
    guard: fn(Number) -> Number,
    exp: fn(Number) -> Number,
    rescale: fn(Number) -> Number,
) -> [Number; 2] {
    lane.chunks(block).fold([lane[0].like(f64::NEG_INFINITY), lane[0].like(0.0)], |[max, sum], block| {
        let new = maximum(block, max.value);
        [new, sum * rescale(max - guard(new)) + block.iter().map(|&x| exp(x - guard(new))).sum::<Number>()]
    })
}

fn online_softmax(work: &mut Work, block: usize, guard: fn(Number) -> Number, rescale: fn(Number) -> Number) {
    work.lanes(Some("axis"), &|lane| {
        let [max, sum] = online(lane, block, guard, Number::exp, rescale);
        lane.iter().map(|&x| (x - max).exp() / sum).collect()
    });
}

/// `finish` gets an element, the maximum, and the logarithm of the sum.
fn log_softmax(
    work: &mut Work,
    sum: impl Fn(&[Number]) -> Number,
    finish: fn(Number, Number, Number) -> Number,
) {
    work.lanes(Some("axis"), &|lane| {
        let max = true_max(lane);
        let log = sum(&lane.iter().map(|&x| (x - max).exp()).collect::<Vec<_>>()).ln();
        lane.iter().map(|&x| finish(x, max, log)).collect()
    });
}

fn shifted(x: Number, max: Number, log: Number) -> Number {
    x - max - log
}

pub const KERNELS: &[Fault] = &[
    lawful_kernel("lawful-softmax-reciprocal", SOFTMAX, &[], |w| summed_by(w, |terms| in_lanes(terms, 8))),
    lawful_kernel("lawful-softmax-online", SOFTMAX, &[], |w| online_softmax(w, 1, guarded, Number::exp)),
    lawful_kernel("lawful-softmax-online-in-base-2", SOFTMAX, &[], |w| {
        w.lanes(Some("axis"), &|lane| {
            let scaled: Vec<_> = lane.iter().map(|&x| x * LOG2_E).collect();
            let [max, sum] = online(&scaled, 32, guarded, Number::exp2, Number::exp2);
            scaled.iter().map(|&x| (x - max).exp2() * sum.recip()).collect()
        });
    }),
    lawful_kernel("lawful-softmax-fused-in-base-2", SOFTMAX, &[], |w| {
        w.lanes(Some("axis"), &|lane| {
            let scaled_max = true_max(lane) * LOG2_E;
            let terms: Vec<_> = lane.iter().map(|x| x.fused(x.like(LOG2_E), -scaled_max).exp2()).collect();
            let sum = pairwise(&terms);
            terms.into_iter().map(|term| term / sum).collect()
        });
    }),
    lawful_kernel("lawful-softmax-fast-exp", SOFTMAX, &[FastMath], |w| {
        if w.call.dtype().size() == 8 {
            summed_by(w, pairwise)
        } else {
            softmax(w, true_max, |x| x.exp().cut(11), pairwise)
        }
    }),
    lawful_kernel("lawful-softmax-sums-in-16-bits", SOFTMAX, &[NarrowAccumulator], |w| {
        let dtype = w.call.dtype();
        summed_by(w, |terms| kept_in(terms, dtype));
    }),
    lawful_kernel("lawful-log-softmax-pairwise", LOG, &[], |w| log_softmax(w, pairwise, shifted)),
    lawful_kernel("lawful-log-softmax-online-in-base-2", LOG, &[], |w| {
        w.lanes(Some("axis"), &|lane| {
            let [max, sum] = online(lane, 4, guarded, |x| (x * LOG2_E).exp2(), |x| (x * LOG2_E).exp2());
            lane.iter().map(|&x| shifted(x, max, sum.ln())).collect()
        });
    }),
    faulty_kernel("softmax-without-maximum", SOFTMAX, 1, |w| {
        softmax(w, |lane| lane[0].like(0.0), Number::exp, pairwise)
    }),
    faulty_kernel("softmax-maximum-starts-at-zero", SOFTMAX, 1, |w| {
        softmax(w, |lane| maximum(lane, 0.0), Number::exp, pairwise)
    }),
    faulty_kernel("softmax-maximum-starts-at-minus-1e4", SOFTMAX, 2, |w| {
        softmax(w, |lane| maximum(lane, -1e4), Number::exp, pairwise)
    }),
    faulty_kernel("softmax-maximum-skips-tail", SOFTMAX, 2, |w| {
        softmax(
            w,
            |lane| true_max(&lane[..if lane.len() < 16 { lane.len() } else { lane.len() / 16 * 16 }]),
            Number::exp,
            pairwise,
        );
    }),
    faulty_kernel("softmax-sum-skips-last-past-1024", SOFTMAX, 2, |w| {
        summed_by(w, |terms| pairwise(&terms[..terms.len() - usize::from(terms.len() > 1024)]));
    }),
    faulty_kernel("softmax-sums-in-16-bits-past-64", SOFTMAX, 2, |w| {
        let dtype = w.call.dtype();
        summed_by(w, |terms| if terms.len() > 64 { kept_in(terms, dtype) } else { pairwise(terms) });
    }),
    faulty_kernel("softmax-sum-stored-in-f16-past-4096", SOFTMAX, 2, |w| {
        summed_by(w, |terms| if terms.len() > 4096 { pairwise(terms).to(F16) } else { pairwise(terms) });
    }),
    faulty_kernel("softmax-epsilon-in-the-sum", SOFTMAX, 1, |w| summed_by(w, |terms| pairwise(terms) + 1e-5)),
    faulty_kernel("softmax-exponent-clamped-at-minus-20", SOFTMAX, 1, |w| {
        softmax(w, true_max, |x| if x.value < -20.0 { x.like(-20.0) } else { x }.exp(), pairwise);
    }),
    faulty_kernel("softmax-online-never-rescales", SOFTMAX, 2, |w| {
        online_softmax(w, 128, guarded, |x| x.like(1.0))
    }),
    faulty_kernel("softmax-online-masked-first-block", SOFTMAX, 2, |w| {
        online_softmax(w, 32, |max| max, Number::exp)
    }),
    faulty_kernel("softmax-truncated", SOFTMAX, 1, |w| {
        summed_by(w, pairwise);
        w.truncate();
    }),
    faulty_kernel("log-softmax-as-log-of-softmax", LOG, 1, |w| {
        summed_by(w, pairwise);
        w.output.mapv_inplace(Number::ln);
    }),
    faulty_kernel("log-softmax-adds-log-to-maximum", LOG, 1, |w| {
        log_softmax(w, pairwise, |x, max, log| x - (max + log))
    }),
    faulty_kernel("log-softmax-sum-stored-in-16-bits", LOG, 1, |w| {
        let dtype = w.call.dtype();
        log_softmax(w, |terms| pairwise(terms).to(dtype), shifted);
    }),
];
