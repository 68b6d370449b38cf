//! Kernels for attention, rotary embedding, group norm and cross entropy.

use std::f64::consts::LOG2_E;

use super::handmade::{Number, Work, pairwise};

/// What a kernel does wrong.
#[derive(Clone, Copy, PartialEq)]
enum Mistake {
    None,
    /// The running output keeps the old maximum's scale.
    NoRescaling,
    /// Heads of q take turns at those of k, instead of sharing them in runs.
    HeadsInTurn,
    /// A first block that is all masked makes `exp(-inf + inf)`.
    MaskedBlock,
    /// The causal mask ends at the last key.
    CausalFromTheEnd,
}

/// Flash attention: blocks of keys, a running maximum, base 2, and weights that are rounded before they are divided.
fn attention(work: &mut Work, mistake: Mistake) {
    let ([q, k, v], call, zero) = ([0, 1, 2].map(|n| work.input(n)), work.call, work.number(0.0));
    let [b, h, g, l, s, d, e] = ["b", "h", "g", "l", "s", "d", "e"].map(|name| call.length(name));
    let scale = if call.has("scale") { call.float("scale") } else { 1.0 / (d as f64).sqrt() };
    let mask = call.has("mask").then(|| work.broadcast(3, &[b, h * g, l, s]));
    let mut y = Vec::new();
    for row in 0..b * h * g * l {
        let (sample, head) = (row / l / (h * g), row / l % (h * g));
        let first = (sample * h + if mistake == Mistake::HeadsInTurn { head % h } else { head / g }) * s;
        let ahead = if mistake == Mistake::CausalFromTheEnd { s.saturating_sub(l) } else { 0 };
        let keys: Vec<_> = (0..if call.flag("causal") { s.min(row % l + 1 + ahead) } else { s }).collect();
        let score = |&key: &usize| {
            let dot = (0..d).fold(zero, |sum, at| q[row * d + at].fused(k[(first + key) * d + at], sum));
            dot.fused(zero.like(scale), mask.as_ref().map_or(zero, |mask| mask[row * s + key]))
        };
        let (mut max, mut sum, mut out) = (zero.like(f64::NEG_INFINITY), zero, vec![zero; e]);
        for block in keys.chunks(16) {
            let scores: Vec<_> = block.iter().map(score).collect();
            let new = scores.iter().copied().fold(max, Number::max);
            let shift =
                if new.value == f64::NEG_INFINITY && mistake != Mistake::MaskedBlock { zero } else { new };
            let power = |score: Number| ((score - shift) * LOG2_E).exp2();
            let carry = if mistake == Mistake::NoRescaling { zero.like(1.0) } else { power(max) };
            out.iter_mut().for_each(|out| *out = *out * carry);
            sum = sum * power(max);
            for (key, weight) in block.iter().zip(scores.into_iter().map(power)) {
                let (values, narrow) = (&v[(first + key) * e..], weight.to(call.dtype()));
                out.iter_mut().zip(values).for_each(|(out, &value)| *out = narrow.fused(value, *out));
                sum = sum + weight;
            }
            max = new;
        }
        y.extend(out.into_iter().map(|out| if sum.value == 0.0 { zero } else { out * sum.recip() }));
    }
    work.give(y);
}

/// `table_row` gives the row of cos and sin from the sample, the position and the number of positions.
fn rotary(work: &mut Work, table_row: fn([usize; 3]) -> usize) {
    let (x, [b, h, s, half]) = (work.input(0), ["b", "h", "s", "half"].map(|name| work.call.length(name)));
    let ([cos, sin], is_interleaved) =
        ([1, 2].map(|n| work.broadcast(n, &[b, s, half])), work.call.flag("interleaved"));
    let element = |flat: usize| {
        let (row, at) = (flat / (2 * half), flat % (2 * half));
        let (pair, is_second, apart) =
            if is_interleaved { (at / 2, at % 2 == 1, 1) } else { (at % half, at >= half, half) };
        let angle = table_row([row / (h * s), row % s, s]) * half + pair;
        let turned = if is_second { x[flat - apart] } else { -x[flat + apart] };
        x[flat].fused(cos[angle], turned * sin[angle])
    };
    work.give((0..x.len()).map(element).collect());
}

/// Folds the mean and the variance into one scale and one shift for each channel, as PyTorch does.
fn group_norm(work: &mut Work, variance: fn(&[Number], Number) -> Number) {
    let ([x, weight, bias], size) = ([0, 1, 2].map(|n| work.input(n)), work.call.lengths("size"));
    let (size, mut y) = (size.iter().product::<usize>(), Vec::new());
    for group in x.chunks(work.call.length("c") * size) {
        let mean = pairwise(group) / group.len() as f64;
        let inverse = (variance(group, mean) + work.call.float("eps")).sqrt().recip();
        for channel in group.chunks(size) {
            let own = y.len() / size % weight.len();
            let scale = inverse * weight[own];
            y.extend(channel.iter().map(|&x| x * scale + (bias[own] - mean * scale)));
        }
    }
    work.give(y);
}

fn mean_square(terms: impl Iterator<Item = Number>) -> Number {
    let squares: Vec<_> = terms.map(|term| term * term).collect();
    pairwise(&squares) / squares.len() as f64
}

/// `loss` is that of one logit, given its row's maximum and the logarithm of its sum.
fn cross_entropy(work: &mut Work, counts_ignored: bool, loss: fn([Number; 3]) -> Number) {
    let ([logits, targets], zero) = ([0, 1].map(|n| work.input(n)), work.number(0.0));
    let smoothing = work.call.float("label_smoothing");
    let of_row = |(row, target): (&[Number], &Number)| {
        let max = row.iter().copied().fold(row[0], Number::max);
        let log = pairwise(&row.iter().map(|&x| (x - max).exp()).collect::<Vec<_>>()).ln();
        let all: Vec<_> = row.iter().map(|&x| loss([x, max, log])).collect();
        let spread = if smoothing == 0.0 { zero } else { pairwise(&all) * (smoothing / all.len() as f64) };
        if target.value < 0.0 { zero } else { all[target.value as usize] * (1.0 - smoothing) + spread }
    };
    let losses: Vec<_> = logits.chunks(work.call.length("classes")).zip(&targets).map(of_row).collect();
    let count = targets.iter().filter(|target| counts_ignored || target.value >= 0.0).count();
    work.give(match work.call.word("reduction") {
        "none" => losses,
        "sum" => vec![pairwise(&losses)],
        _ => vec![pairwise(&losses) / count as f64],
    });
}

family! {
    lawful {
        "flash" for "attention" => |w| attention(w, Mistake::None);
        "fused" for "rotary_embedding" => |w| rotary(w, |[sample, position, s]| sample * s + position);
        "folded" for "group_norm" => |w| group_norm(w, |group, mean| mean_square(group.iter().map(|&x| x - mean)));
        "by-log-sum-exp" for "cross_entropy" => |w| cross_entropy(w, false, |[x, max, log]| max + log - x);
    }
    faulty {
        "output-not-rescaled" (1) for "attention" => |w| attention(w, Mistake::NoRescaling);
        "heads-in-turn" (2) for "attention" => |w| attention(w, Mistake::HeadsInTurn);
        "nan-from-a-masked-block" (2) for "attention" => |w| attention(w, Mistake::MaskedBlock);
        "causal-from-the-end" (2) for "attention" => |w| attention(w, Mistake::CausalFromTheEnd);
        "angles-of-the-first-sample" (2) for "rotary_embedding" => |w| rotary(w, |[_, position, _]| position);
        "one-pass" (1) for "group_norm" => |w| group_norm(w, |group, mean| mean_square(group.iter().copied()) - mean * mean);
        "mean-counts-ignored-rows" (2) for "cross_entropy" => |w| cross_entropy(w, true, |[x, max, log]| max - x + log);
    }
}
