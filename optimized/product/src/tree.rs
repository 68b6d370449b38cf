//! The pairwise order, in vectors.
//!
//! Multiplying neighbours, then neighbouring pairs and so on is the same as counting in binary: keep one
//! partial product for each set bit of the number of blocks seen, and multiply on each carry. Blocks are
//! a power of two long, but for the last.

use std::marker::PhantomData;

use base::memory::{OffsetGrid, Source};
use base::parallel::LINE;
use base::prefetch::{Prefetcher, prefetch};
use base::simd::lanes::{bytes, front, get, load, put, store};
use base::simd::{Level, dispatch, inlined};
use base::tiles::Odometer;
use fearless_simd::prelude::*;

use crate::factor::Factor;

/// The vectors that are multiplied in registers.
pub const BLOCK: usize = 8;

/// The partial products of a tile of outputs: row `n` stands for 2^n blocks.
pub struct Stack<'a> {
    pub rows: &'a mut [u8],
    /// The bytes of a row: a whole number of vectors.
    pub pitch: usize,
    pub outputs: usize,
    pub blocks: usize,
}

impl Stack<'_> {
    /// Where the next block's products go, before [`Multiply::carry`].
    #[inline(always)]
    pub fn next_row(&mut self) -> &mut [u8] {
        &mut self.rows[self.blocks.trailing_ones() as usize * self.pitch..][..self.pitch]
    }
}

/// The vector code for one dtype.
pub trait Multiply: Send + Sync {
    /// The bytes of a partial product.
    fn wide(&self) -> usize;
    /// Pushes `count` factors of each output. At each offset of `factors` lies one for every output.
    fn columns(&self, source: Source, factors: Odometer, count: usize, stack: &mut Stack);
    /// Pushes one block. At each offset of `outputs` lie `count` factors of that output.
    fn rows(&self, source: Source, outputs: Odometer, count: usize, stack: &mut Stack);
    /// Pushes one block. From `first` on lie `count` factors, a power of two, of each output in turn.
    fn short_rows(&self, source: Source, first: isize, count: usize, stack: &mut Stack);
    /// Takes in the block at [`Stack::next_row`].
    fn carry(&self, stack: &mut Stack);
    /// Multiplies out the stack into `out`, as elements if `round`, else as partial products.
    fn finish(&self, stack: &Stack, round: bool, out: &mut [u8]);
}

pub struct Tree<F>(pub Level, pub PhantomData<fn(F)>);

impl<F: Factor> Multiply for Tree<F> {
    fn wide(&self) -> usize {
        F::WIDE
    }

    fn columns(&self, source: Source, factors: Odometer, count: usize, stack: &mut Stack) {
        dispatch!(self.0, simd => columns::<_, F>(simd, self.0.prefetcher, source, factors, count, stack));
    }

    fn rows(&self, source: Source, outputs: Odometer, count: usize, stack: &mut Stack) {
        assert!(F::IS_REAL);
        dispatch!(self.0, simd => rows::<_, F>(simd, self.0.prefetcher, source, outputs, count, stack));
        self.carry(stack);
    }

    fn short_rows(&self, source: Source, first: isize, count: usize, stack: &mut Stack) {
        assert!(F::IS_REAL);
        dispatch!(self.0, simd => short_rows::<_, F>(simd, self.0.prefetcher, source, first, count, stack));
        self.carry(stack);
    }

    fn carry(&self, stack: &mut Stack) {
        dispatch!(self.0, simd => carry::<_, F>(simd, stack));
    }

    fn finish(&self, stack: &Stack, round: bool, out: &mut [u8]) {
        dispatch!(self.0, simd => finish::<_, F>(simd, stack, round, out));
    }
}

/// The bytes of input that fill a vector's lanes.
const fn input_bytes<S: Simd, F: Factor>() -> usize {
    bytes::<S>() / F::WIDE * F::SIZE
}

#[inline(always)]
fn factors_at<S: Simd, F: Factor>(simd: S, source: Source, at: isize) -> S::u8s {
    F::widen(simd, load(simd, source, at, input_bytes::<S, F>()))
}

#[inline(always)]
fn carry<S: Simd, F: Factor>(simd: S, stack: &mut Stack) {
    let top = stack.blocks.trailing_ones() as usize;
    let (earlier, latest) = stack.rows.split_at_mut(top * stack.pitch);
    for row in 0..top {
        for at in (0..stack.outputs * F::WIDE).step_by(bytes::<S>()) {
            let product = F::times::<S>(get(simd, earlier, row * stack.pitch + at), get(simd, latest, at));
            put::<S>(product, latest, at);
        }
    }
    stack.blocks += 1;
}

#[inline(always)]
fn finish<S: Simd, F: Factor>(simd: S, stack: &Stack, round: bool, out: &mut [u8]) {
    for vector in 0..(stack.outputs * F::WIDE).div_ceil(bytes::<S>()) {
        let (mut product, mut left) = (F::one(simd), stack.blocks);
        while left != 0 {
            let earlier =
                get(simd, stack.rows, left.trailing_zeros() as usize * stack.pitch + vector * bytes::<S>());
            product = if left == stack.blocks { earlier } else { F::times::<S>(earlier, product) };
            left &= left - 1;
        }
        if round {
            // The next tile's outputs mostly follow.
            prefetch(out.as_ptr().wrapping_add(out.len() + vector * input_bytes::<S, F>()));
            store::<S>(F::round(simd, product), input_bytes::<S, F>(), out, vector * input_bytes::<S, F>());
        } else {
            store::<S>(product, bytes::<S>(), out, vector * bytes::<S>());
        }
    }
}

#[inline(always)]
fn columns<S: Simd, F: Factor>(
    simd: S,
    prefetcher: Prefetcher,
    source: Source,
    mut factors: Odometer,
    count: usize,
    stack: &mut Stack,
) {
    let step = input_bytes::<S, F>();
    let (whole, row_bytes) = (stack.outputs * F::SIZE / step, (stack.outputs * F::SIZE) as isize);
    let ahead = row_bytes.min(prefetcher.lead(BLOCK as isize));
    let mut next = factors.advance();
    for done in (0..count).step_by(BLOCK) {
        let (mut starts, len) = ([next; BLOCK], BLOCK.min(count - done));
        starts[1..len].iter_mut().for_each(|start| *start = factors.advance());
        next = factors.advance();
        let (pitch, top) = (stack.pitch, stack.blocks.trailing_ones() as usize);
        let (earlier, latest) = stack.rows.split_at_mut(top * pitch);
        let mut push = inlined!(|vector: usize, own: [S::u8s; BLOCK]| {
            let two =
                inlined!(|n: usize| if n + 1 < len { F::times::<S>(own[n], own[n + 1]) } else { own[n] });
            let four =
                inlined!(|n: usize| if n + 2 < len { F::times::<S>(two(n), two(n + 2)) } else { two(n) });
            // Carrying here, rather than in a pass of its own, keeps the reads going.
            let mut product = if 4 < len { F::times::<S>(four(0), four(4)) } else { four(0) };
            for row in 0..top {
                product = F::times::<S>(get(simd, earlier, row * pitch + vector * bytes::<S>()), product);
            }
            put::<S>(product, latest, vector * bytes::<S>());
        });
        let mut own = [F::one(simd); BLOCK];
        let runs = OffsetGrid::new(starts, step as isize, whole).runs(source, 0, step);
        for (vector, runs) in runs.expect("whole vectors lie inside their rows").enumerate() {
            let along = (vector * step) as isize;
            if along % LINE as isize == 0 {
                // Near the end of the rows, look into the next block's.
                let jump = if along + ahead < row_bytes || done + len == count {
                    0
                } else {
                    next - starts[0] - row_bytes
                };
                runs.iter().for_each(|run| prefetch(run.as_ptr().wrapping_offset(ahead + jump)));
            }
            for (own, run) in own.iter_mut().zip(runs) {
                *own = F::widen(simd, front(simd, run));
            }
            push(vector, own);
        }
        if whole * step < row_bytes as usize {
            for (own, start) in own.iter_mut().zip(starts) {
                prefetch(source.hint(start + (whole * step) as isize + next - starts[0]));
                *own = factors_at::<S, F>(simd, source, start + (whole * step) as isize);
            }
            push(whole, own);
        }
        stack.blocks += 1;
    }
}

/// The products of neighbouring lanes of `a` followed by `b`, in order.
#[inline(always)]
fn pairs<S: Simd, F: Factor>(a: S::u8s, b: S::u8s) -> S::u8s {
    let (even, odd) = F::deinterleave::<S>(a, b);
    F::times::<S>(even, odd)
}

/// Joins [`BLOCK`] vectors into one, pairwise.
#[inline(always)]
fn block<V>(join: impl Fn(V, V) -> V, vector: impl Fn(usize) -> V) -> V {
    let first = join(join(vector(0), vector(1)), join(vector(2), vector(3)));
    join(first, join(join(vector(4), vector(5)), join(vector(6), vector(7))))
}

/// As [`pairs`], for two vectors of one row. An exact product can do without the shuffles.
#[inline(always)]
fn along_row<S: Simd, F: Factor>(a: S::u8s, b: S::u8s) -> S::u8s {
    if F::IS_EXACT { F::times::<S>(a, b) } else { pairs::<S, F>(a, b) }
}

/// Takes in the product of block number `done`. `partial` holds one for each set bit of the count.
#[inline(always)]
fn count_block<S: Simd, F: Factor>(mut latest: S::u8s, done: usize, partial: &mut [S::u8s]) {
    let top = done.trailing_ones() as usize;
    for &earlier in &partial[..top] {
        latest = pairs::<S, F>(earlier, latest);
    }
    partial[top] = latest;
}

/// Each round of [`pairs`] halves every row at once.
#[inline(always)]
fn short_rows<S: Simd, F: Factor>(
    simd: S,
    prefetcher: Prefetcher,
    source: Source,
    first: isize,
    count: usize,
    stack: &mut Stack,
) {
    let (step, vectors) = (input_bytes::<S, F>(), (stack.outputs * F::WIDE).div_ceil(bytes::<S>()));
    let out = stack.next_row();
    let mut partial = [F::one(simd); usize::BITS as usize];
    for done in 0..vectors {
        let at = first + (done * count * step) as isize;
        let vector = inlined!(|n: usize| factors_at::<S, F>(simd, source, at + (n * step) as isize));
        prefetcher.onward(source.hint(at), count.min(BLOCK) * step);
        let products = match count {
            2 => pairs::<S, F>(vector(0), vector(1)),
            4 => pairs::<S, F>(pairs::<S, F>(vector(0), vector(1)), pairs::<S, F>(vector(2), vector(3))),
            _ => {
                for number in 0..count / BLOCK {
                    if number > 0 {
                        prefetcher.onward(source.hint(at + (number * BLOCK * step) as isize), BLOCK * step);
                    }
                    let latest =
                        block(inlined!(|a, b| pairs::<S, F>(a, b)), inlined!(|n| vector(number * BLOCK + n)));
                    count_block::<S, F>(latest, number, &mut partial);
                }
                partial[(count / BLOCK).ilog2() as usize]
            }
        };
        put::<S>(products, out, done * bytes::<S>());
    }
}

/// Along a row the counting is done on whole vectors, whose lanes hold partial products in order. The row
/// is filled up with ones to a power of two.
#[inline(always)]
fn rows<S: Simd, F: Factor>(
    simd: S,
    prefetcher: Prefetcher,
    source: Source,
    mut outputs: Odometer,
    count: usize,
    stack: &mut Stack,
) {
    let (lanes, step, one) = (bytes::<S>() / F::WIDE, input_bytes::<S, F>(), F::one(simd));
    let lane_of_byte = S::u8s::from_fn(simd, inlined!(|byte| (byte / F::WIDE) as u8));
    let (whole, rest) = (count / (BLOCK * lanes), count % (BLOCK * lanes));
    let mut partial = [one; usize::BITS as usize];
    // Reducing one vector to a number is slow, so a vector's worth of rows is finished together.
    let mut products = [one; LINE];
    for first in (0..stack.outputs).step_by(lanes) {
        for product in &mut products[..lanes.min(stack.outputs - first)] {
            let mut at = outputs.advance();
            for done in 0..whole {
                let run = source.run(at, BLOCK * step);
                prefetcher.onward(source.hint(at), BLOCK * step);
                let latest = block(
                    inlined!(|a, b| along_row::<S, F>(a, b)),
                    inlined!(|n| F::widen(simd, front(simd, &run[n * step..][..step]))),
                );
                count_block::<S, F>(latest, done, &mut partial);
                at += (BLOCK * step) as isize;
            }
            prefetcher.onward(source.hint(at), rest * F::SIZE);
            let factors = inlined!(|at| factors_at::<S, F>(simd, source, at));
            let last = inlined!(|n: usize| match rest.saturating_sub(n * lanes) {
                0 => one,
                left if left >= lanes => factors(at + (n * step) as isize),
                left => lane_of_byte.simd_lt(left as u8).select(factors(at + (n * step) as isize), one),
            });
            // A row of less than a block is filled up no further than it must be.
            *product = match rest.div_ceil(lanes) {
                0 => one,
                1 if whole == 0 => last(0),
                2 if whole == 0 => pairs::<S, F>(last(0), last(1)),
                3 | 4 if whole == 0 => {
                    pairs::<S, F>(pairs::<S, F>(last(0), last(1)), pairs::<S, F>(last(2), last(3)))
                }
                _ => block(inlined!(|a, b| along_row::<S, F>(a, b)), last),
            };
            for (bit, &earlier) in
                partial[..(usize::BITS - whole.leading_zeros()) as usize].iter().enumerate()
            {
                *product = if whole >> bit & 1 == 1 {
                    pairs::<S, F>(earlier, *product)
                } else {
                    pairs::<S, F>(*product, one)
                };
            }
        }
        let mut left = lanes.min(stack.outputs - first);
        for _ in 0..lanes.ilog2() {
            left = left.div_ceil(2);
            for n in 0..left {
                products[n] = pairs::<S, F>(products[2 * n], products[2 * n + 1]);
            }
        }
        put::<S>(products[0], stack.next_row(), first * F::WIDE);
    }
}
