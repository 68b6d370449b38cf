//! The softmax of inexact scores. Step by step, a score's error would count in its own weight, in the maximum and in
//! the sum, though these largely cancel. But a weight rises with its own score and falls with every other, so its range
//! is known exactly.

use super::{Ball, Real};

/// `ln(exp(a) + exp(b))`
fn joined(a: f64, b: f64) -> f64 {
    if a.min(b) == f64::NEG_INFINITY { a.max(b) } else { a.max(b) + (-(a - b).abs()).exp().ln_1p() }
}

/// For each score, all the others [`joined`].
fn others(scores: &[f64]) -> Vec<f64> {
    let (mut others, mut before, mut after) =
        (Vec::with_capacity(scores.len()), f64::NEG_INFINITY, f64::NEG_INFINITY);
    for &score in scores {
        others.push(before);
        before = joined(before, score);
    }
    for (others, &score) in others.iter_mut().zip(scores).rev() {
        (*others, after) = (joined(*others, after), joined(after, score));
    }
    others
}

#[doc(hidden)]
impl Real {
    /// The softmax of a lane, or with `is_log` its logarithm.
    pub fn softmax(scores: &[Self], is_log: bool) -> Vec<Self> {
        let balls: Vec<Ball> = scores.iter().map(|score| score.ball(score.model)).collect();
        if balls.iter().all(|ball| ball.is_exact()) || balls.iter().any(|ball| ball.is_unbounded()) {
            return Self::stepwise_softmax(scores, is_log);
        }
        let centres: Vec<_> =
            scores.iter().map(|score| Self::forced(score.centre, true, score.model)).collect();
        let [lows, highs] =
            [0, 1].map(|end| balls.iter().map(|ball| ball.ends(1.0)[end]).collect::<Vec<_>>());
        let (least_others, most_others) = (others(&lows), others(&highs));
        let widened = |(at, own): (usize, Self)| {
            if !own.centre.is_finite() || !scores[at].centre.is_finite() {
                return own;
            }
            let logs =
                [most_others[at] - lows[at], least_others[at] - highs[at]].map(|lead| -joined(0.0, lead));
            let reach = logs.map(|log| (if is_log { log } else { log.exp() } - own.centre).abs());
            // At an end of the range the steps round as they do at its centre, but in proportion to that end.
            let growth = 1.0 + 2.0 * scores.len() as f64 * own.model.precision().roundoff + 1.0 / 1024.0;
            Self::settled(own.centre, own.radius() + growth * reach[0].max(reach[1]), own.model)
        };
        Self::stepwise_softmax(&centres, is_log).into_iter().enumerate().map(widened).collect()
    }

    fn stepwise_softmax(scores: &[Self], is_log: bool) -> Vec<Self> {
        let most = Self::maximum(scores);
        // Without the rounding, `x - (max + log)` would pass, which loses the logarithm beside a large maximum.
        let shifted: Vec<_> =
            scores.iter().map(|score| if is_log { (score - most).rounded() } else { score - most }).collect();
        let powers: Vec<_> = shifted.iter().map(|score| score.exp()).collect();
        let sum: Self = powers.iter().sum();
        if is_log {
            let log = sum.ln();
            return shifted.iter().map(|score| score - log).collect();
        }
        powers.iter().map(|power| power / sum).collect()
    }
}
