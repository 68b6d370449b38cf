//! The pairwise order, in vectors.
//!
//! Multiplying neighbours, then neighbouring pairs and so on is the same as counting in binary: keep one
//! partial product for each set bit of the number of blocks seen, and multiply on each carry. Blocks are
//! a power of two long, but for the last.

use base::simd::lanes::{bytes, get, put, put_front, store};
use fearless_simd::prelude::*;

use crate::factor::{Factor, input_bytes};

/// The vectors that are multiplied in registers.
pub const BLOCK: usize = 8;

/// The partial products of a tile of outputs: row `n` stands for 2^n blocks.
pub struct Stack<'a> {
    pub rows: &'a mut [u8],
    /// The bytes of a row: a whole number of vectors.
    pub pitch: usize,
    pub outputs: usize,
    pub blocks: usize,
    /// For rows: a vector for each lane, one for each block of a row, and a block of ones after those.
    pub scratch: &'a mut [u8],
}

impl Stack<'_> {
    /// Where the next block's products go, before [`carry`].
    #[inline(always)]
    pub fn next_row(&mut self) -> &mut [u8] {
        &mut self.rows[self.blocks.trailing_ones() as usize * self.pitch..][..self.pitch]
    }
}

#[inline(always)]
pub fn carry<S: Simd, F: Factor>(simd: S, stack: &mut Stack) {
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
pub fn finish<S: Simd, F: Factor>(simd: S, stack: &Stack, round: bool, out: &mut [u8]) {
    let (step, mut done) = (input_bytes::<S, F>(), 0);
    if round && stack.blocks.is_power_of_two() {
        // There is only one row, which is the usual case.
        let row = stack.rows[stack.blocks.ilog2() as usize * stack.pitch..].chunks_exact(bytes::<S>());
        done = stack.outputs * F::SIZE / step;
        for (own, room) in row.zip(out[..done * step].chunks_exact_mut(step)) {
            put_front::<S>(F::round(simd, get(simd, own, 0)), room);
        }
    }
    for vector in done..(stack.outputs * F::WIDE).div_ceil(bytes::<S>()) {
        let (mut product, mut left) = (F::one(simd), stack.blocks);
        while left != 0 {
            let earlier =
                get(simd, stack.rows, left.trailing_zeros() as usize * stack.pitch + vector * bytes::<S>());
            product = if left == stack.blocks { earlier } else { F::times::<S>(earlier, product) };
            left &= left - 1;
        }
        if round {
            store::<S>(F::round(simd, product), step, out, vector * step);
        } else {
            store::<S>(product, bytes::<S>(), out, vector * bytes::<S>());
        }
    }
}
