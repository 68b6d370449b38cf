//! Turns each pair of a row's elements by an angle that is given as its cosine and sine. Element i is paired with
//! i + half, as in Llama, or if `interleaved` with its neighbour, as in GPT-J.

use super::door::{Attr, Operator};
use super::flat::{array, batches, broadcast, elements};

pub fn operator() -> Operator {
    Operator::new("rotary_embedding")
        .input("x", "b h s 2*half")
        .input("cos", "#b s half")
        .input("sin", "#b s half")
        .attr("interleaved", Attr::from([false, true]).default(false))
        .only_if("cos and sin have one shape", |call| call.shape("cos") == call.shape("sin"))
        .output_like("x")
        .usually("b", batches())
        .reference(|call| {
            let [b, h, s, half] = ["b", "h", "s", "half"].map(|name| call.length(name));
            let [cos, sin] = ["cos", "sin"].map(|name| broadcast(call.input(name), &[b, s, half]));
            let (dtype, is_interleaved) = (call.dtype(), call.flag("interleaved"));
            let mut y = elements(call.input("x")).to_vec();
            for (n, row) in y.chunks_mut((2 * half).max(1)).enumerate() {
                for pair in 0..half {
                    let (i, j) = if is_interleaved { (2 * pair, 2 * pair + 1) } else { (pair, pair + half) };
                    let angle = (n / s / h * s + n % s) * half + pair;
                    // A kernel may round each product, as PyTorch's separate steps do.
                    let [cos_i, cos_j, sin_i, sin_j] = [(&cos, i), (&cos, j), (&sin, i), (&sin, j)]
                        .map(|(factors, at)| (factors[angle] * row[at]).to(dtype));
                    (row[i], row[j]) = (cos_i - sin_j, sin_i + cos_j);
                }
            }
            array(call.shape("x"), y)
        })
}
