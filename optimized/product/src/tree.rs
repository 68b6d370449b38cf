//! The compiled kernels for each dtype.

use std::marker::PhantomData;

use base::memory::Source;
use base::simd::{Level, dispatch};
use base::tiles::Odometer;

use crate::columns::{Columns, columns};
use crate::factor::Factor;
use crate::rows::{rows, short_rows};
use crate::stack::{Stack, carry, finish};

/// The vector code for one dtype.
pub trait Multiply: Send + Sync {
    /// The bytes of a partial product.
    fn wide(&self) -> usize;
    /// Pushes `count` factors of each output.
    fn columns(&self, columns: Columns, count: usize, stack: &mut Stack);
    /// Starts a block. In `all` lie `count` factors, a power of two, of each output in turn. It gives the first
    /// output that it leaves to [`Multiply::rows`].
    fn short_rows(&self, all: &[u8], count: usize, stack: &mut Stack) -> usize;
    /// Pushes one block. `outputs` are the first one to do, and the offset of each one's `count` factors.
    fn rows(&self, source: Source, outputs: (usize, Odometer), count: usize, stack: &mut Stack);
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

    fn columns(&self, own: Columns, count: usize, stack: &mut Stack) {
        dispatch!(self.0, simd => columns::<_, F>(simd, self.0.prefetcher, own, count, stack));
    }

    fn rows(&self, source: Source, outputs: (usize, Odometer), count: usize, stack: &mut Stack) {
        if const { !F::IS_REAL } {
            unreachable!("complex products are planned as columns");
        }
        dispatch!(self.0, simd => rows::<_, F>(simd, self.0.prefetcher, source, outputs, count, stack));
        self.carry(stack);
    }

    fn short_rows(&self, all: &[u8], count: usize, stack: &mut Stack) -> usize {
        if const { !F::IS_REAL } {
            unreachable!("complex products are planned as columns");
        }
        dispatch!(self.0, simd => short_rows::<_, F>(simd, self.0.prefetcher, all, count, stack))
    }

    fn carry(&self, stack: &mut Stack) {
        dispatch!(self.0, simd => carry::<_, F>(simd, stack));
    }

    fn finish(&self, stack: &Stack, round: bool, out: &mut [u8]) {
        dispatch!(self.0, simd => finish::<_, F>(simd, stack, round, out));
    }
}
