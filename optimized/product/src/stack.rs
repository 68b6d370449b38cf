//! The pairwise order, in vectors.
//!
//! Multiplying neighbours, then neighbouring pairs and so on is the same as counting in binary: keep one
//! partial product for each set bit of the number of factors seen, and multiply on each carry.

use base::memory::Source;
use base::prefetch::{AHEAD, prefetch};
use base::simd::lanes::{bytes, get, put, store};
use base::simd::unrolled;
use fearless_simd::prelude::*;

use crate::factor::{Factor, input_bytes, lanes_of};

/// The partial products of a tile of outputs: row `n` stands for 2^n factors.
pub struct Stack<'a> {
    pub rows: &'a mut [u8],
    /// The bytes of a row, with two cache lines to spare.
    pub pitch: usize,
    pub outputs: usize,
    /// The factors that are in, and that there are in all.
    pub done: usize,
    pub total: usize,
    /// Where the product of them all goes: as elements if `rounds`, and else as one more partial product.
    pub out: &'a mut [u8],
    pub rounds: bool,
}

impl Stack<'_> {
    /// For the product of `count` factors, so many `later` than those that are in. Unless they are the last, `count`
    /// is a power of two that divides the number before them.
    #[inline(always)]
    pub fn carry(&mut self, later: usize, count: usize) -> Carry<'_> {
        let (before, after, pitch) = (self.done + later, self.done + later + count, self.pitch);
        if after >= self.total {
            return Carry { earlier: self.rows, bits: before, pitch, to: self.out, rounds: self.rounds };
        }
        let (earlier, to) = self.rows.split_at_mut(after.trailing_zeros() as usize * pitch);
        Carry { earlier, bits: before & !after, pitch, to, rounds: false }
    }
}

/// The rows that a product is multiplied by, and where it then goes.
pub struct Carry<'a> {
    earlier: &'a [u8],
    bits: usize,
    pitch: usize,
    to: &'a mut [u8],
    rounds: bool,
}

impl Carry<'_> {
    /// Takes the vectors that start at output `first`. They must come in order, since each is written whole.
    #[inline(always)]
    pub fn take<S: Simd, F: Factor, const V: usize>(&mut self, simd: S, mut own: [S::u8s; V], first: usize) {
        let (mut left, at, vector, step) = (self.bits, first * F::WIDE, bytes::<S>(), input_bytes::<S, F>());
        while left != 0 {
            let row = left.trailing_zeros() as usize * self.pitch;
            let earlier = Source::buffer(self.earlier).run((row + at) as isize, V * vector);
            unrolled!(V, |v| own[v] = F::times::<S>(get(simd, earlier, v * vector), own[v]));
            left &= left - 1;
        }
        if self.rounds {
            prefetch(self.to.as_ptr().wrapping_add(first * F::SIZE + AHEAD as usize), V * step);
            unrolled!(V, |v| store::<S>(F::round(simd, own[v]), step, self.to, first * F::SIZE + v * step));
        } else {
            unrolled!(V, |v| put::<S>(own[v], self.to, at + v * vector));
        }
    }
}

/// Pushes a row of partial products as one factor. An empty row is of ones.
#[inline(always)]
pub fn push_partials<S: Simd, F: Factor>(simd: S, row: &[u8], stack: &mut Stack) {
    let (outputs, mut carry) = (stack.outputs, stack.carry(0, 1));
    for output in (0..outputs).step_by(lanes_of::<S, F>()) {
        let product = if row.is_empty() { F::one(simd) } else { get(simd, row, output * F::WIDE) };
        carry.take::<S, F, 1>(simd, [product], output);
    }
    stack.done += 1;
}
