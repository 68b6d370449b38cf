//! Kernels for layer norm and RMS norm: lawful ones, then faulty ones.

use super::handmade::{Number, Work, in_lanes, kept_in, pairwise};
use super::{Fault, faulty_kernel, lawful_kernel};

const LAYER: &str = "layer_norm";
const RMS: &str = "rms_norm";

fn mean_by(row: &[Number], term: impl Fn(Number) -> Number, sum: impl Fn(&[Number]) -> Number) -> Number {
    sum(&row.iter().map(|&x| term(x)).collect::<Vec<_>>()) / row.len() as f64
}

fn two_passes(row: &[Number]) -> [Number; 2] {
    let mean = mean_by(row, |x| x, pairwise);
    [mean, mean_by(row, |x| (x - mean) * (x - mean), pairwise)]
}

/// The variance as the mean of the squares less the square of the mean.
fn one_pass(row: &[Number]) -> [Number; 2] {
    let mean = mean_by(row, |x| x, pairwise);
    let variance = mean_by(row, |x| x * x, pairwise) - mean * mean;
    [mean, if variance.value < 0.0 { variance.like(0.0) } else { variance }]
}

/// The mean and the sum of squared distances from it, in one pass.
fn welford(row: &[Number]) -> [Number; 2] {
    row.iter().zip(1..).fold([row[0].like(0.0); 2], |[mean, squares], (&x, count)| {
        let new = mean + (x - mean) / f64::from(count);
        [new, squares + (x - mean) * (x - new)]
    })
}

/// Welford's method on blocks, whose results are merged; `weight` is what the distance of their means adds.
fn split_welford(row: &[Number], weight: fn(f64, f64) -> f64) -> [Number; 2] {
    let blocks = row.chunks(64).map(|block| (welford(block), block.len() as f64));
    let merged = blocks.reduce(|([mean, squares], count), ([other, more], len)| {
        let apart = other - mean;
        (
            [mean + apart * (len / (count + len)), squares + more + apart * apart * weight(count, len)],
            count + len,
        )
    });
    merged.map_or([row[0]; 2], |([mean, squares], count)| [mean, squares / count])
}

fn inverse_root(variance: Number, eps: f64) -> Number {
    (variance + eps).sqrt().recip()
}

/// `moments` gives a row's mean and variance, `scale` what to multiply by, and `centred` applies both.
fn layer_norm(
    work: &mut Work,
    moments: impl Fn(&[Number]) -> [Number; 2],
    scale: fn(Number, f64) -> Number,
    centred: fn([Number; 3]) -> Number,
) {
    let (weight, bias, eps) = (work.inputs[1].clone(), work.inputs[2].clone(), work.call.float("eps"));
    work.lanes(None, &|row| {
        let [mean, variance] = moments(row);
        let scale = scale(variance, eps);
        row.iter()
            .zip(&weight)
            .zip(&bias)
            .map(|((&x, &weight), &bias)| centred([x, mean, scale]).fused(weight, bias))
            .collect()
    });
}

fn subtracted([x, mean, scale]: [Number; 3]) -> Number {
    (x - mean) * scale
}

fn with_moments(work: &mut Work, moments: impl Fn(&[Number]) -> [Number; 2]) {
    layer_norm(work, moments, inverse_root, subtracted);
}

/// `apply` gets an element, its weight, and what `scale` made of the row and `eps`.
fn rms_norm(
    work: &mut Work,
    scale: impl Fn(&[Number], f64) -> Number,
    apply: impl Fn([Number; 3]) -> Number,
) {
    let (weight, eps) = (work.inputs[1].clone(), work.call.float("eps"));
    work.lanes(None, &|row| {
        let scale = scale(row, eps);
        row.iter().zip(&weight).map(|(&x, &weight)| apply([x, weight, scale])).collect()
    });
}

fn scaled_by(work: &mut Work, scale: impl Fn(&[Number], f64) -> Number) {
    rms_norm(work, scale, |[x, weight, scale]| x * scale * weight);
}

fn mean_square(row: &[Number]) -> Number {
    mean_by(row, |x| x * x, |terms| in_lanes(terms, 16))
}

fn true_scale(row: &[Number], eps: f64) -> Number {
    inverse_root(mean_square(row), eps)
}

pub const KERNELS: &[Fault] = &[
    lawful_kernel("lawful-layer-norm-two-passes", LAYER, &[], |w| with_moments(w, two_passes)),
    lawful_kernel("lawful-layer-norm-welford", LAYER, &[], |w| {
        with_moments(w, |row| {
            let [mean, squares] = welford(row);
            [mean, squares / row.len() as f64]
        });
    }),
    lawful_kernel("lawful-layer-norm-split-and-folded", LAYER, &[], |w| {
        layer_norm(
            w,
            |row| split_welford(row, |a, b| a * b / (a + b)),
            inverse_root,
            |[x, mean, scale]| x * scale - mean * scale,
        );
    }),
    lawful_kernel("lawful-rms-norm-reciprocal", RMS, &[], |w| scaled_by(w, true_scale)),
    lawful_kernel("lawful-rms-norm-weighted-first", RMS, &[], |w| {
        let root = |row: &[Number], eps: f64| {
            (row.iter().fold(row[0].like(0.0), |sum, &x| x.fused(x, sum)) * (1.0 / row.len() as f64) + eps)
                .sqrt()
        };
        rms_norm(w, root, |[x, weight, root]| x * weight / root);
    }),
    faulty_kernel("layer-norm-mean-of-squares-less-square-of-mean", LAYER, 1, |w| with_moments(w, one_pass)),
    faulty_kernel("layer-norm-one-pass-from-1024", LAYER, 2, |w| {
        with_moments(w, |row| if row.len() < 1024 { two_passes(row) } else { one_pass(row) })
    }),
    faulty_kernel("layer-norm-unbiased-past-512", LAYER, 2, |w| {
        with_moments(w, |row| {
            let ([mean, variance], len) = (two_passes(row), row.len() as f64);
            [mean, if len > 512.0 { variance * (len / (len - 1.0)) } else { variance }]
        });
    }),
    faulty_kernel("layer-norm-epsilon-outside-the-root", LAYER, 1, |w| {
        layer_norm(w, two_passes, |variance, eps| (variance.sqrt() + eps).recip(), subtracted);
    }),
    faulty_kernel("layer-norm-epsilon-is-always-1e-5", LAYER, 2, |w| {
        layer_norm(w, two_passes, |variance, _| inverse_root(variance, 1e-5), subtracted);
    }),
    faulty_kernel("layer-norm-mean-stored-in-16-bits", LAYER, 1, |w| {
        let dtype = w.call.dtype();
        with_moments(w, |row| two_passes(row).map(|moment| moment.to(dtype)));
    }),
    faulty_kernel("layer-norm-masked-lanes-join-the-variance", LAYER, 2, |w| {
        with_moments(w, |row| {
            let ([mean, variance], idle) = (two_passes(row), row.len().next_multiple_of(8) - row.len());
            [mean, variance + mean * mean * (idle as f64 / row.len() as f64)]
        });
    }),
    faulty_kernel("layer-norm-blocks-merged-as-equals", LAYER, 2, |w| {
        with_moments(w, |row| split_welford(row, |a, _| a * 64.0 / (a + 64.0)))
    }),
    faulty_kernel("rms-norm-squares-in-16-bits", RMS, 1, |w| {
        let dtype = w.call.dtype();
        scaled_by(w, |row, eps| inverse_root(mean_by(row, |x| (x * x).to(dtype), pairwise), eps));
    }),
    faulty_kernel("rms-norm-sums-in-16-bits", RMS, 1, |w| {
        let dtype = w.call.dtype();
        scaled_by(w, |row, eps| inverse_root(mean_by(row, |x| x * x, |terms| kept_in(terms, dtype)), eps));
    }),
    faulty_kernel("rms-norm-epsilon-added-to-the-sum", RMS, 1, |w| {
        scaled_by(w, |row, eps| inverse_root(mean_square(row), eps / row.len() as f64));
    }),
    faulty_kernel("rms-norm-epsilon-as-a-floor", RMS, 1, |w| {
        scaled_by(w, |row, eps| inverse_root(mean_square(row), (eps - mean_square(row).value).max(0.0)));
    }),
    faulty_kernel("rms-norm-tail-lost-past-4096", RMS, 2, |w| {
        scaled_by(w, |row, eps| {
            let kept = &row[..if row.len() > 4096 { row.len() / 8 * 8 } else { row.len() }];
            inverse_root(mean_square(kept) * (kept.len() as f64 / row.len() as f64), eps)
        });
    }),
    faulty_kernel("rms-norm-eighth-long-row-unscaled", RMS, 2, |w| {
        scaled_by(w, true_scale);
        let is_long = w.call.length("d") >= 4096;
        w.output
            .rows_mut()
            .into_iter()
            .zip(w.inputs[0].rows())
            .filter(|_| is_long)
            .nth(7)
            .into_iter()
            .for_each(|(mut y, x)| y.assign(&x));
    }),
    faulty_kernel("rms-norm-root-to-twelve-bits", RMS, 1, |w| {
        scaled_by(w, |row, eps| true_scale(row, eps).cut(12))
    }),
    faulty_kernel("rms-norm-truncated", RMS, 1, |w| {
        scaled_by(w, true_scale);
        w.truncate();
    }),
];
