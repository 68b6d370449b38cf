//! Kernels for matrix products, running sums and gathering: lawful ones, then faulty ones.

use opdiff_contract::DType::{self, F32};
use opdiff_contract::ndarray::{ArrayD, Axis, Zip};

use super::handmade::{Number, Work, cut, kept_in, pairwise};
use super::{Fault, faulty_kernel, lawful_kernel};
use crate::case::Allowance::{Tf32, Truncating};
use crate::case::{Tensor, unravel};
use crate::scalar::{self, Bits, Class};

const MATMUL: &str = "matmul";
const CUMSUM: &str = "cumsum";
const GATHER: &str = "gather";

/// The pairs of factors of one output element.
type Factors = [(Number, Number)];

fn matmul(work: &mut Work, dot: &dyn Fn(&Factors) -> Number) {
    let (a, mut b) = (work.inputs[0].view(), work.inputs[1].view());
    let (a_row, b_row) = (a.ndim() - 2, b.ndim() - 2);
    b.swap_axes(b_row, b_row + 1);
    let (a, b, shape) = (
        a.insert_axis(Axis(a_row + 1)),
        b.insert_axis(Axis(b_row)),
        [work.output.shape(), &[work.call.length("k")]].concat(),
    );
    let ([a, b], mut pairs) =
        ([&a, &b].map(|lanes| lanes.broadcast(&shape[..]).expect("the call is valid")), Vec::new());
    Zip::from(&mut work.output).and(a.rows()).and(b.rows()).for_each(|y, row, column| {
        pairs.clear();
        pairs.extend(row.iter().copied().zip(column.iter().copied()));
        *y = dot(&pairs);
    });
}

fn products(pairs: &Factors) -> Vec<Number> {
    pairs.iter().map(|&(a, b)| a * b).collect()
}

fn plain(pairs: &Factors) -> Number {
    pairs.iter().map(|&(a, b)| a * b).sum()
}

fn in_tf32(work: &mut Work, least_k: usize) {
    let is_cut = work.call.dtype() == F32 && work.call.length("k") >= least_k;
    matmul(work, &|pairs| {
        if is_cut { pairs.iter().map(|&(a, b)| a.cut(10) * b.cut(10)).sum() } else { plain(pairs) }
    });
}

/// Scans blocks alone, and adds to each what `carry` makes of the blocks before it and the last of them.
fn cumsum(work: &mut Work, block: usize, keep: DType, carry: fn(Number, Number) -> Number) {
    work.lanes(Some("axis"), &|lane| {
        let (mut sums, mut before) = (Vec::new(), lane[0].like(0.0));
        for block in lane.chunks(block) {
            let mut sum = lane[0].like(0.0);
            for &x in block {
                sum = sum + x;
                sums.push(before + sum);
            }
            before = carry(before, sum).to(keep);
        }
        sums
    });
}

fn true_carry(before: Number, last: Number) -> Number {
    before + last
}

/// `source` gets an output's index with the position put in, and the lengths of both inputs.
fn gather(work: &mut Work, source: impl Fn(Vec<usize>, [&[usize]; 2]) -> usize, copy: impl Fn(Bits) -> Bits) {
    let (x, index, axis) = (&work.tensors[0], &work.tensors[1], work.call.axis("axis"));
    let element = |flat| {
        let mut at = unravel(flat, &index.spec.shape);
        at[axis] = index.get(flat) as usize;
        copy(x.get(source(at, [&x.spec.shape, &index.spec.shape]) % x.spec.len()))
    };
    work.moved = Some((0..index.spec.len()).map(element).collect());
}

fn ravel(at: Vec<usize>, [shape, _]: [&[usize]; 2]) -> usize {
    at.into_iter().zip(shape).fold(0, |flat, (at, len)| flat * len + at)
}

pub const KERNELS: &[Fault] = &[
    lawful_kernel("lawful-matmul-fused", MATMUL, &[], |w| {
        matmul(w, &|pairs| pairs.iter().rev().fold(pairwise(&[]), |sum, &(a, b)| a.fused(b, sum)));
    }),
    lawful_kernel("lawful-matmul-split-k", MATMUL, &[], |w| {
        matmul(w, &|pairs| pairwise(&pairs.chunks(8).map(plain).collect::<Vec<_>>()))
    }),
    lawful_kernel("lawful-matmul-tf32", MATMUL, &[Tf32], |w| in_tf32(w, 1)),
    lawful_kernel("lawful-matmul-truncating", MATMUL, &[Truncating], |w| {
        let bits = if w.call.dtype() == DType::F64 { 52 } else { 23 };
        matmul(w, &|pairs| {
            pairs.iter().fold(pairwise(&[]), |sum, (a, b)| a.like(cut(sum.value + a.value * b.value, bits)))
        });
    }),
    lawful_kernel("lawful-cumsum-in-blocks", CUMSUM, &[], |w| cumsum(w, 16, DType::F64, true_carry)),
    lawful_kernel("lawful-cumsum-by-doubling", CUMSUM, &[], |w| {
        w.lanes(Some("axis"), &|lane| {
            let mut sums = lane.to_vec();
            for apart in (0..usize::BITS).map(|bit| 1 << bit).take_while(|&apart| apart < lane.len()) {
                (apart..lane.len()).rev().for_each(|at| sums[at] = sums[at] + sums[at - apart]);
            }
            sums
        });
    }),
    lawful_kernel("lawful-gather-by-index", GATHER, &[], |w| gather(w, ravel, |bits| bits)),
    lawful_kernel("lawful-gather-by-lanes", GATHER, &[], |w| {
        let (axis, [x, index]) = (Axis(w.call.axis("axis")), [0, 1].map(|n| &w.tensors[n]));
        let array = |tensor: &Tensor| {
            ArrayD::from_shape_vec(&tensor.spec.shape[..], tensor.elements().collect()).expect("one for each")
        };
        let (x, mut picked) = (array(x), array(index));
        let x = x.slice_each_axis(|own| {
            if own.axis == axis { (..).into() } else { (..index.spec.shape[own.axis.0]).into() }
        });
        Zip::from(picked.lanes_mut(axis))
            .and(x.lanes(axis))
            .for_each(|mut lane, source| lane.mapv_inplace(|at| source[at as usize]));
        w.moved = Some(picked.into_iter().collect());
    }),
    faulty_kernel("matmul-silent-tf32", MATMUL, 1, |w| in_tf32(w, 1)),
    faulty_kernel("matmul-silent-tf32-from-k-256", MATMUL, 2, |w| in_tf32(w, 256)),
    faulty_kernel("matmul-silent-tf32-on-whole-tiles", MATMUL, 3, |w| {
        let [m, n, k] = ["m", "n", "k"].map(|name| w.call.length(name));
        if m >= 128 && n >= 128 && k >= 32 && (m | n | k) % 16 == 0 {
            in_tf32(w, 1)
        } else {
            matmul(w, &plain)
        }
    }),
    faulty_kernel("matmul-sums-in-16-bits", MATMUL, 1, |w| {
        let dtype = w.call.dtype();
        matmul(w, &|pairs| kept_in(&products(pairs), dtype));
    }),
    faulty_kernel("matmul-split-k-partials-in-16-bits", MATMUL, 2, |w| {
        let dtype = w.call.dtype();
        matmul(w, &|pairs| {
            if pairs.len() > 128 {
                pairs.chunks(128).map(|part| plain(part).to(dtype)).sum()
            } else {
                plain(pairs)
            }
        });
    }),
    faulty_kernel("matmul-last-of-k-lost-past-2048", MATMUL, 2, |w| {
        matmul(w, &|pairs| {
            plain(&pairs[..pairs.len() - usize::from(pairs.len() > 2048 && pairs.len() % 2 == 1)])
        });
    }),
    faulty_kernel("matmul-corner-tile-starts-from-its-neighbour", MATMUL, 3, |w| {
        matmul(w, &plain);
        let ([m, n], y) =
            (["m", "n"].map(|name| w.call.length(name)), w.output.as_slice_mut().unwrap_or_default());
        if let ([.., neighbour, corner], true) = (y, m > 16 && n > 32 && m % 16 != 0 && n % 32 != 0) {
            *corner = *corner + *neighbour;
        }
    }),
    faulty_kernel("matmul-skips-zero-factors", MATMUL, 2, |w| {
        matmul(w, &|pairs| pairs.iter().filter(|pair| pair.0.value != 0.0).map(|&(a, b)| a * b).sum());
    }),
    faulty_kernel("matmul-truncated", MATMUL, 1, |w| {
        matmul(w, &plain);
        w.truncate();
    }),
    faulty_kernel("cumsum-carry-in-16-bits", CUMSUM, 2, |w| cumsum(w, 256, w.call.dtype(), true_carry)),
    faulty_kernel("cumsum-carries-only-the-last-block", CUMSUM, 2, |w| {
        cumsum(w, 1024, DType::F64, |_, last| last)
    }),
    faulty_kernel("cumsum-as-total-less-the-rest", CUMSUM, 1, |w| {
        w.lanes(Some("axis"), &|lane| {
            let rests = lane
                .iter()
                .rev()
                .scan(lane[0].like(0.0), |rest, &x| Some(std::mem::replace(rest, *rest + x)));
            let total = pairwise(lane);
            rests.map(|rest| total - rest).collect::<Vec<_>>().into_iter().rev().collect()
        });
    }),
    faulty_kernel("gather-position-in-16-bits", GATHER, 1, |w| {
        gather(w, |at, shapes| ravel(at.into_iter().map(|at| at % (1 << 16)).collect(), shapes), |bits| bits);
    }),
    faulty_kernel("gather-takes-the-lengths-of-index", GATHER, 2, |w| {
        let axis = w.call.axis("axis");
        gather(
            w,
            |at, [x, index]| ravel(at, [&[&x[..=axis], &index[axis + 1..]].concat(), index]),
            |bits| bits,
        );
    }),
    faulty_kernel("gather-flushes-subnormals", GATHER, 1, |w| {
        let dtype = w.call.dtype();
        gather(w, ravel, |bits| scalar::replace(dtype, bits, Class::Subnormal, |_| 0));
    }),
];
