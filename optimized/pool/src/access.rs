//! A sweep's loads and stores. They are checked against their tensors for a whole nest or block at once, because
//! a check for each would cost more than the arithmetic.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::slice;

use base::memory::{Sink, Source, opaque};
use base::simd::{inlined, unrolled};
use bytemuck::{Pod, Zeroable};

use crate::nest::{BLOCK, Nest, Place};

/// An element of a window: its offset from the first, and how much greater its index is.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Tap {
    pub offset: isize,
    pub label: usize,
}

/// The runs that a block's vectors read at each of some taps.
pub struct Loads<'a> {
    source: Source<'a>,
    /// Of each vector, in a block at offset 0.
    starts: [*const u8; BLOCK],
    taps: &'a [Tap],
    /// The least offset of them all, and how far above it the greatest lies.
    least: isize,
    span: usize,
}

impl<'a> Loads<'a> {
    #[inline(always)]
    pub fn new(source: Source<'a>, nest: &Nest, taps: &'a [Tap]) -> Self {
        let widened = |(low, high): (isize, isize), tap: &Tap| (low.min(tap.offset), high.max(tap.offset));
        let ((low, high), last) =
            (taps.iter().fold((isize::MAX, isize::MIN), widened), nest.cells()[BLOCK - 1].from);
        let starts = nest.cells().each_ref().map(|cell| source.hint(cell.from));
        let (least, span) = (low + last.min(0), high.abs_diff(low) + last.unsigned_abs());
        Self { source, starts, taps, least, span }
    }

    /// For each tap of the block at `at`, its label and its runs of `len` bytes; `None` unless all are inside the source.
    #[inline(always)]
    pub fn of_block(
        &self,
        at: isize,
        len: usize,
    ) -> Option<impl DoubleEndedIterator<Item = (u32, [&'a [u8]; BLOCK])> + Clone> {
        let starts = self.starts;
        self.source.holds(at + self.least, self.span + len).then_some(self.taps.iter().map(inlined!(
            move |tap: &Tap| {
                let (mut runs, at) = ([&[][..]; BLOCK], opaque(at + tap.offset));
                // SAFETY: each run lies within the span, which is inside the source.
                unrolled!(BLOCK, |n| runs[n] =
                    unsafe { slice::from_raw_parts(starts[n].wrapping_offset(at), len) });
                // SAFETY: a slice is never null. Unless it is told, the compiler tests that for the `Option`.
                unrolled!(BLOCK, |n| unsafe { std::hint::assert_unchecked(runs[n].as_ptr().addr() != 0) });
                (tap.label as u32, runs)
            }
        )))
    }
}

/// Where each of a nest's vectors has its elements in a sink.
pub struct Rooms<'a> {
    /// Of each vector, in a block at place 0.
    starts: [*mut u8; BLOCK],
    borrow: PhantomData<&'a mut [u8]>,
}

impl<'a> Rooms<'a> {
    /// For vectors of `len` elements of `size` bytes, at that `field` of their places.
    #[inline(always)]
    pub fn new(sink: Sink<'a>, nest: &Nest, field: fn(&Place) -> isize, len: usize, size: usize) -> Self {
        let ((least, span), bytes) = (nest.reach(field), size as isize);
        let origin = sink.address(least * bytes, (span + len) * size).wrapping_offset(-least * bytes);
        let starts = nest.cells().each_ref().map(|cell| origin.wrapping_offset(field(cell) * bytes));
        Self { starts, borrow: PhantomData }
    }

    /// For what a sweep does not write.
    pub const NONE: Self = Self { starts: [std::ptr::null_mut(); BLOCK], borrow: PhantomData };

    /// # Safety
    /// `at` must be the field of one of the nest's blocks, and `len` and `size` at most those that were given.
    #[inline(always)]
    pub unsafe fn of_vector(&mut self, at: isize, n: usize, len: usize, size: usize) -> &mut [u8] {
        // SAFETY: the nest's whole reach is inside the sink.
        unsafe { slice::from_raw_parts_mut(self.starts[n].wrapping_offset(at * size as isize), len * size) }
    }
}
