//! Products with one output's factors in the lanes. They go in passes: the first takes blocks of vectors from the
//! input to the scratch, and each later one thins what is there. The steps of a pass do not wait for each other.

use base::memory::Source;
use base::parallel::LINE;
use base::prefetch::Prefetcher;
use base::simd::blocks::{has_two_blocks, in_order, unzip, zip};
use base::simd::lanes::{bytes, front, get, put};
use base::simd::{inlined, unrolled};
use base::tiles::Odometer;
use fearless_simd::prelude::*;

use crate::factor::{Factor, input_bytes};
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

/// A pass of [`block`] or [`along_row`] over so many blocks of `vectors`.
#[inline(always)]
fn thin<S: Simd>(vectors: &mut [u8], blocks: usize, join: impl Fn(&[u8]) -> S::u8s) {
    for n in 0..blocks {
        put::<S>(
            join(&vectors[n * BLOCK * bytes::<S>()..][..BLOCK * bytes::<S>()]),
            vectors,
            n * bytes::<S>(),
        );
    }
}

/// Rounds of [`pairs`] over `count` vectors, a power of two, until one is left.
#[inline(always)]
fn halved<S: Simd, F: Factor>(simd: S, vectors: &mut [u8], mut count: usize) -> S::u8s {
    let nth = inlined!(|vectors: &[u8], n: usize| get(simd, vectors, n * bytes::<S>()));
    while count >= BLOCK {
        count /= BLOCK;
        thin::<S>(vectors, count, inlined!(|own: &[u8]| block::<S, F>(inlined!(|n| nth(own, n)))));
    }
    if count == 1 { nth(vectors, 0) } else { few::<S, F>(count, inlined!(|n| nth(vectors, n))) }
}

/// Rounds of [`pairs`] over two or four vectors.
#[inline(always)]
fn few<S: Simd, F: Factor>(count: usize, vector: impl Fn(usize) -> S::u8s) -> S::u8s {
    let first = pairs::<S, F>(vector(0), vector(1));
    if count == 2 { first } else { pairs::<S, F>(first, pairs::<S, F>(vector(2), vector(3))) }
}

/// Rows of `count` factors, a power of two, that follow each other in `all`. Each round halves every row at once.
/// It does only whole vectors of outputs, and says how many outputs that is.
#[inline(always)]
pub fn short_rows<S: Simd, F: Factor>(
    simd: S,
    prefetcher: Prefetcher,
    all: &[u8],
    count: usize,
    stack: &mut Stack,
) -> usize {
    // An exact product first takes all of a row's vectors together.
    let together = if F::IS_EXACT { (count * F::SIZE / bytes::<S>()).max(1) } else { 1 };
    let (count, step) = (count / together, input_bytes::<S, F>());
    let vector = inlined!(|run: &[u8], n: usize| {
        let part =
            inlined!(|part: usize| F::widen(simd, front(simd, &run[(n * together + part) * step..][..step])));
        let mut product = part(0);
        for n in 1..together {
            product = F::times::<S>(product, part(n));
        }
        product
    });
    let groups = all.chunks_exact(count * together * step);
    for (done, group) in groups.clone().enumerate() {
        let products = if count < BLOCK {
            prefetcher.onward(group.as_ptr(), group.len());
            few::<S, F>(count, inlined!(|n| vector(group, n)))
        } else {
            for (number, run) in group.chunks_exact(BLOCK * together * step).enumerate() {
                prefetcher.onward(run.as_ptr(), run.len());
                put::<S>(block::<S, F>(inlined!(|n| vector(run, n))), stack.scratch, number * bytes::<S>());
            }
            halved::<S, F>(simd, stack.scratch, count / BLOCK)
        };
        put::<S>(products, stack.next_row(), done * bytes::<S>());
    }
    groups.len() * bytes::<S>() / F::WIDE
}

/// The outputs from `first` on. Each row is filled up with ones to a power of two.
#[inline(always)]
pub fn rows<S: Simd, F: Factor>(
    simd: S,
    prefetcher: Prefetcher,
    source: Source,
    (first, mut starts): (usize, Odometer),
    count: usize,
    stack: &mut Stack,
) {
    let (lanes, step, one) = (bytes::<S>() / F::WIDE, input_bytes::<S, F>(), F::one(simd));
    let (whole, rest) = (count / (BLOCK * lanes), count % (BLOCK * lanes));
    let factors = inlined!(|run: &[u8], n: usize| F::widen(simd, front(simd, &run[n * step..][..step])));
    let mut is_inside = [0; BLOCK * LINE];
    is_inside[..rest * F::WIDE].fill(u8::MAX);
    // Reducing one vector to a number is slow, so a vector's worth of rows is finished together.
    for first in (first..stack.outputs).step_by(lanes) {
        let (products, scratch) = stack.scratch.split_at_mut(LINE * LINE);
        for (row, product) in products.chunks_exact_mut(bytes::<S>()).take(lanes).enumerate() {
            if first + row >= stack.outputs {
                put::<S>(one, product, 0);
                continue;
            }
            let (at, mut vectors) = (starts.advance(), whole + usize::from(rest > 0));
            let blocks = source.run(at, whole * BLOCK * step).chunks_exact(BLOCK * step);
            for (run, room) in blocks.zip(scratch.chunks_exact_mut(bytes::<S>())) {
                prefetcher.onward(run.as_ptr(), BLOCK * step);
                put::<S>(along_row::<S, F>(inlined!(|n| factors(run, n))), room, 0);
            }
            if rest > 0 {
                let (at, mut spare) = (at + (whole * BLOCK * step) as isize, None);
                let run = source.run_on::<{ BLOCK * LINE }>(at, BLOCK * step, &mut spare);
                prefetcher.onward(source.hint(at), rest * F::SIZE);
                let own =
                    inlined!(|n| one ^ (factors(run, n) ^ one) & get(simd, &is_inside, n * bytes::<S>()));
                let mut last = if F::IS_EXACT { own(0) } else { block::<S, F>(own) };
                for n in 1..if F::IS_EXACT { rest.div_ceil(lanes) } else { 0 } {
                    last = F::times::<S>(last, own(n));
                }
                put::<S>(last, scratch, whole * bytes::<S>());
            }
            while vectors > 1 {
                let after = &mut scratch[vectors * bytes::<S>()..][..BLOCK * bytes::<S>()];
                unrolled!(BLOCK - 1, |n| put::<S>(one, after, n * bytes::<S>()));
                vectors = vectors.div_ceil(BLOCK);
                let join =
                    inlined!(|own: &[u8]| along_row::<S, F>(inlined!(|n| get(simd, own, n * bytes::<S>()))));
                thin::<S>(scratch, vectors, join);
            }
            put::<S>(get(simd, scratch, 0), product, 0);
        }
        put::<S>(halved::<S, F>(simd, products, lanes), stack.next_row(), first * F::WIDE);
    }
}
