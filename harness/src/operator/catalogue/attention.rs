//! `softmax(q·kᵀ · scale + mask) · v`, where `g` heads of q share each of the `h` heads of k and v. With `causal`,
//! query i sees keys 0 to i. A query that sees no key gives zeros.

use super::door::{Attr, DType, Input, Operator, Real};
use super::flat::{array, batches, broadcast, elements};

pub fn operator() -> Operator {
    Operator::new("attention")
        .input("q", "b h*g l d")
        .input("k", "b h s d")
        .input("v", "b h s e")
        .input("mask", Input::new("#b #h*g #l s").mask().optional())
        .attr("scale", Attr::from([1.0, 0.125, 0.03]).optional())
        .attr("causal", Attr::from([false, true]).default(false))
        .only_if("a causal call has no mask", |call| !(call.flag("causal") && call.has("mask")))
        .output("b h*g l e")
        .steps(|call| {
            let [b, h, g, l, s, d, e] =
                ["b", "h", "g", "l", "s", "d", "e"].map(|name| call.length(name) as f64);
            b * h * g * l * s * (d + e + 8.0)
        })
        .usually("b", batches())
        .usually("h", [1, 1, 1, 2, 3])
        .usually("g", [1, 1, 1, 2, 4])
        .fact("grouped_heads", |call| call.length("g") > 1 && call.length("h") > 1)
        .reference(|call| {
            let [q, k, v] = ["q", "k", "v"].map(|name| elements(call.input(name)));
            let [b, h, g, l, s, d, e] = ["b", "h", "g", "l", "s", "d", "e"].map(|name| call.length(name));
            let scale = if call.has("scale") { call.float("scale") } else { (d as f64).sqrt().recip() };
            let mask = call.has("mask").then(|| broadcast(call.input("mask"), &[b, h * g, l, s]));
            let (is_causal, mut y) = (call.flag("causal"), Vec::new());
            for row in 0..b * h * g * l {
                let (query, first_key) = (&q[row * d..][..d], row / l / g * s);
                let score = |key: usize| {
                    let score =
                        query.iter().zip(&k[(first_key + key) * d..]).map(|(q, k)| q * k).sum::<Real>()
                            * scale;
                    let unmasked =
                        if is_causal && key > row % l { Real::NEG_INFINITY } else { Real::default() };
                    (score, mask.as_ref().map_or(unmasked, |mask| mask[row * s + key]))
                };
                let weights = weights(&(0..s).map(score).collect::<Vec<_>>(), call.dtype());
                for column in 0..e {
                    let term = |(key, weight): (usize, &Option<Real>)| {
                        let value = v[(first_key + key) * e + column];
                        weight.map_or_else(|| hidden(value), |weight| weight * value)
                    };
                    y.push(weights.iter().enumerate().map(term).sum());
                }
            }
            array(&[b, h * g, l, e], y)
        })
}

/// What something that a query does not see adds to a sum. A kernel may skip it, or multiply it by zero.
fn hidden(value: Real) -> Real {
    if value.value().is_finite() && value.radius().is_finite() { Real::default() } else { Real::UNCHECKED }
}

/// The softmax of scores plus masks; `None` for a key that is not seen. Kernels round it to `dtype` for their second
/// matrix product.
fn weights(scores: &[(Real, Real)], dtype: DType) -> Vec<Option<Real>> {
    let seen = |&(score, mask): &(Real, Real)| (mask.value() != f64::NEG_INFINITY).then(|| score + mask);
    let max = Real::maximum(scores.iter().filter_map(seen));
    let powers: Vec<_> = scores.iter().map(|key| Some((seen(key)? - max).exp())).collect();
    let sum: Real =
        powers.iter().zip(scores).map(|(power, key)| power.unwrap_or_else(|| hidden(key.0))).sum();
    // Scores that are all -inf by themselves look to a kernel just like a row that is masked.
    if max.value() == f64::NEG_INFINITY && powers.iter().any(Option::is_some) {
        return vec![Some(Real::UNCHECKED); scores.len()];
    }
    let unseen = sum.radius().is_infinite().then_some(Real::UNCHECKED);
    powers.into_iter().map(|power| power.map(|power| (power / sum).to(dtype)).or(unseen)).collect()
}
