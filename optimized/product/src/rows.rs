//! Products with one output's factors in the lanes. They go in rounds: the first takes blocks of vectors from the
//! input to the scratch, and each later one halves what is there. The steps of a round do not wait for each other.

use base::memory::Source;
use base::parallel::LINE;
use base::prefetch::Prefetcher;
use base::simd::blocks::{has_two_blocks, in_order, unzip, zip};
use base::simd::inlined;
use base::simd::lanes::{bytes, front, get, put};
use base::tiles::Odometer;
use fearless_simd::prelude::*;

use crate::factor::{Factor, factors_at, input_bytes};
use crate::stack::{BLOCK, Stack};

/// The products of neighbouring lanes, in each block of `a` followed by that of `b`.
#[inline(always)]
fn pairs_in_blocks<S: Simd, F: Factor>(a: S::u8s, b: S::u8s) -> S::u8s {
    let [even, odd] = match F::WIDE {
        1 => unzip::<S, 1>(a, b),
        2 => unzip::<S, 2>(a, b),
        4 => unzip::<S, 4>(a, b),
        _ => unzip::<S, 8>(a, b),
    };
    F::times::<S>(even, odd)
}

/// The products of neighbouring lanes of `a` followed by `b`, in order.
#[inline(always)]
fn pairs<S: Simd, F: Factor>(a: S::u8s, b: S::u8s) -> S::u8s {
    in_order::<S>(pairs_in_blocks::<S, F>(a, b))
}

/// Joins [`BLOCK`] vectors into one, pairwise. `join` is also told the round.
#[inline(always)]
fn joined<V>(join: impl Fn(usize, V, V) -> V, vector: impl Fn(usize) -> V) -> V {
    let four =
        inlined!(|n| join(1, join(0, vector(n), vector(n + 1)), join(0, vector(n + 2), vector(n + 3))));
    join(2, four(0), four(4))
}

/// Three rounds of [`pairs`]. Once each block of a vector has come down to one lane, joining the blocks puts
/// the lanes in order, so the rounds before need not.
#[inline(always)]
fn block<S: Simd, F: Factor>(vector: impl Fn(usize) -> S::u8s) -> S::u8s {
    let in_blocks = if has_two_blocks::<S>() && F::WIDE >= 4 { 8 / F::WIDE } else { 0 };
    let join = inlined!(|round: usize, a, b| match round {
        _ if round < in_blocks => pairs_in_blocks::<S, F>(a, b),
        _ if round == in_blocks && round > 0 => {
            let [first, second] = zip::<S, 16>(a, b);
            F::times::<S>(first, second)
        }
        _ => pairs::<S, F>(a, b),
    });
    joined(join, vector)
}

/// As [`block`], for vectors of one row. An exact product can do without the shuffles.
#[inline(always)]
fn along_row<S: Simd, F: Factor>(vector: impl Fn(usize) -> S::u8s) -> S::u8s {
    if F::IS_EXACT { joined(inlined!(|_, a, b| F::times::<S>(a, b)), vector) } else { block::<S, F>(vector) }
}

/// A round of [`pairs`] over `count` vectors, filled up with ones. It gives the new count.
#[inline(always)]
fn halve<S: Simd, F: Factor>(simd: S, vectors: &mut [u8], count: usize) -> usize {
    for n in 0..count.div_ceil(2) {
        let second =
            if 2 * n + 1 < count { get(simd, vectors, (2 * n + 1) * bytes::<S>()) } else { F::one(simd) };
        put::<S>(pairs::<S, F>(get(simd, vectors, 2 * n * bytes::<S>()), second), vectors, n * bytes::<S>());
    }
    count.div_ceil(2)
}

/// Halves `count` vectors until one is left.
#[inline(always)]
fn reduced<S: Simd, F: Factor>(simd: S, vectors: &mut [u8], mut count: usize) -> S::u8s {
    while count > 1 {
        count = halve::<S, F>(simd, vectors, count);
    }
    get(simd, vectors, 0)
}

/// Each round halves every row at once.
#[inline(always)]
pub fn short_rows<S: Simd, F: Factor>(
    simd: S,
    prefetcher: Prefetcher,
    source: Source,
    first: isize,
    count: usize,
    stack: &mut Stack,
) {
    // An exact product first takes all of a row's vectors together.
    let together = if F::IS_EXACT { (count * F::SIZE / bytes::<S>()).max(1) } else { 1 };
    let (count, step) = (count / together, together * input_bytes::<S, F>());
    for done in 0..(stack.outputs * F::WIDE).div_ceil(bytes::<S>()) {
        let vector = inlined!(|n: usize| {
            let at = first + ((done * count + n) * step) as isize;
            let mut product = factors_at::<S, F>(simd, source, at);
            for part in 1..together {
                product = F::times::<S>(
                    product,
                    factors_at::<S, F>(simd, source, at + (part * bytes::<S>()) as isize),
                );
            }
            product
        });
        let prefetch = inlined!(
            |n, len| prefetcher.onward(source.hint(first + ((done * count + n) * step) as isize), len)
        );
        prefetch(0, count.min(BLOCK) * step);
        let products = match count {
            2 => pairs::<S, F>(vector(0), vector(1)),
            4 => pairs::<S, F>(pairs::<S, F>(vector(0), vector(1)), pairs::<S, F>(vector(2), vector(3))),
            _ => {
                for number in 0..count / BLOCK {
                    prefetch(number * BLOCK, if number > 0 { BLOCK * step } else { 0 });
                    let own = block::<S, F>(inlined!(|n| vector(number * BLOCK + n)));
                    put::<S>(own, stack.scratch, number * bytes::<S>());
                }
                reduced::<S, F>(simd, stack.scratch, count / BLOCK)
            }
        };
        put::<S>(products, stack.next_row(), done * bytes::<S>());
    }
}

/// Each row is filled up with ones to a power of two.
#[inline(always)]
pub fn rows<S: Simd, F: Factor>(
    simd: S,
    prefetcher: Prefetcher,
    source: Source,
    mut outputs: Odometer,
    count: usize,
    stack: &mut Stack,
) {
    let (lanes, step) = (bytes::<S>() / F::WIDE, input_bytes::<S, F>());
    let lane_of_byte = S::u8s::from_fn(simd, inlined!(|byte| (byte / F::WIDE) as u8));
    let (whole, rest) = (count / (BLOCK * lanes), count % (BLOCK * lanes));
    // Reducing one vector to a number is slow, so a vector's worth of rows is finished together.
    for first in (0..stack.outputs).step_by(lanes) {
        let ((products, scratch), mut left) =
            (stack.scratch.split_at_mut(LINE * LINE), lanes.min(stack.outputs - first));
        for row in 0..left {
            let at = outputs.advance();
            let blocks = source.run(at, whole * BLOCK * step).chunks_exact(BLOCK * step);
            for (number, run) in blocks.enumerate() {
                prefetcher.onward(run.as_ptr(), BLOCK * step);
                let factors = inlined!(|n| F::widen(simd, front(simd, &run[n * step..][..step])));
                put::<S>(along_row::<S, F>(factors), scratch, number * bytes::<S>());
            }
            let at = at + (whole * BLOCK * step) as isize;
            prefetcher.onward(source.hint(at), rest * F::SIZE);
            let (mut vectors, last) = (rest.div_ceil(lanes), &mut scratch[whole * bytes::<S>()..]);
            for n in 0..vectors {
                let is_inside = lane_of_byte.simd_lt((rest - n * lanes).min(lanes) as u8);
                let factors = factors_at::<S, F>(simd, source, at + (n * step) as isize);
                put::<S>(is_inside.select(factors, F::one(simd)), last, n * bytes::<S>());
            }
            // After whole blocks, the rest counts as one more.
            for _ in 0..if whole > 0 { BLOCK.ilog2() } else { 0 } {
                vectors = halve::<S, F>(simd, last, vectors);
            }
            put::<S>(reduced::<S, F>(simd, scratch, whole + vectors), products, row * bytes::<S>());
        }
        for _ in 0..lanes.ilog2() {
            left = halve::<S, F>(simd, products, left);
        }
        put::<S>(get(simd, products, 0), stack.next_row(), first * F::WIDE);
    }
}
