//! Byte-level access to strided tensors. Offsets count from the element at index zero.
//!
//! Every access is checked against the tensor's extent.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;
use std::slice;

use opdiff_contract::{Spec, View, ViewMut};

use crate::parallel::LINE;
use crate::prefetch::is_cached;
use crate::simd::{inlined, unrolled};

/// A tensor or buffer to read.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    /// The extent: its first byte and its length.
    lowest: *const u8,
    len: usize,
    /// Where the element at index zero lies.
    origin: isize,
    /// Whether it is worth prefetching.
    pub is_far: bool,
    borrow: PhantomData<&'a [u8]>,
}

// SAFETY: it stands for a borrow of bytes.
unsafe impl Send for Source<'_> {}
// SAFETY: as above.
unsafe impl Sync for Source<'_> {}

impl<'a> Source<'a> {
    /// # Safety
    /// What is read must be the view's own elements, never the gaps between them. One of a `doubtful` size has none.
    pub unsafe fn of(view: &'a View, doubtful: &Range<usize>) -> Self {
        Self::tensor(view.as_ptr(), view.spec(), doubtful)
    }

    /// A tensor of a `doubtful` size is probed. A smaller one is taken to be near, and a larger one far.
    fn tensor(first: *const u8, spec: &Spec, doubtful: &Range<usize>) -> Self {
        let own = Self::new(first, spec.extent(), spec.dtype.size());
        let is_near = doubtful.contains(&own.len) && is_cached(own.whole());
        Self { is_far: own.len >= doubtful.start && !is_near, ..own }
    }

    pub fn buffer(bytes: &'a [u8]) -> Self {
        Self::new(bytes.as_ptr(), 0..bytes.len() as isize, 1)
    }

    /// The `extent` counts elements of `size` bytes from the `first`.
    #[inline(always)]
    fn new(first: *const u8, extent: Range<isize>, size: usize) -> Self {
        let (len, origin) = (extent.end.abs_diff(extent.start) * size, -extent.start * size as isize);
        Self { lowest: first.wrapping_offset(-origin), len, origin, is_far: false, borrow: PhantomData }
    }

    /// The address of `at`, once the `len` bytes from there are known to be inside the extent.
    #[inline(always)]
    pub fn address(self, at: isize, len: usize) -> *const u8 {
        assert!(self.holds(at, len), "access outside a tensor");
        self.hint(at)
    }

    #[inline(always)]
    pub fn run(self, at: isize, len: usize) -> &'a [u8] {
        // SAFETY: the run is inside the extent, and made of borrowed elements.
        unsafe { slice::from_raw_parts(self.address(at, len), len) }
    }

    #[inline(always)]
    pub fn holds(self, at: isize, len: usize) -> bool {
        ((self.origin + at) as usize) < (self.len + 1).saturating_sub(len)
    }

    /// For a dense tensor or a buffer: a line of bytes, with zeros for what lies outside the extent.
    #[inline(always)]
    pub fn edge(self, at: isize) -> [u8; LINE] {
        read_edge(self.whole(), self.origin + at)
    }

    #[inline(always)]
    fn whole(self) -> &'a [u8] {
        self.run(-self.origin, self.len)
    }

    /// Gives each of `count` runs of a dense source by its number, and the last for any greater one. They have `len`
    /// bytes and lie `pitch` apart. If one leaves the extent, all are copied to `spare` as by [`Source::edge`].
    #[inline(always)]
    pub fn runs(
        self,
        [at, pitch]: [isize; 2],
        [count, len]: [usize; 2],
        spare: &'a mut Vec<u8>,
    ) -> impl Fn(usize) -> &'a [u8] {
        assert!(count.wrapping_sub(1) < LINE && len < 1 << 48 && pitch.unsigned_abs() < 1 << 56);
        let (span, mut first, mut step) = ((count - 1) as isize * pitch, self.hint(at), pitch);
        if !self.holds(at + span.min(0), span.unsigned_abs() + len) {
            *spare = read_edges(self.whole(), [self.origin + at, pitch], [count, len]);
            (first, step) = (spare.as_ptr(), len.next_multiple_of(LINE) as isize);
        }
        // SAFETY: each run is inside the extent, or in the spare.
        let run = inlined!(move |n: isize| unsafe { slice::from_raw_parts(first.offset(n * step), len) });
        inlined!(move |n: usize| run(n.min(count - 1) as isize))
    }

    /// The address of `at`, which may lie anywhere, and so is only for a prefetch.
    #[inline(always)]
    pub fn hint(self, at: isize) -> *const u8 {
        self.lowest.wrapping_offset(self.origin.wrapping_add(at))
    }
}

/// As `copy_from_slice`, which is inlined too late for a kernel's vectors to leave memory early. That makes
/// the kernels slow to compile.
#[inline(always)]
pub fn copy_bytes(from: &[u8], to: &mut [u8]) {
    assert!(from.len() == to.len());
    // SAFETY: the lengths agree, and a shared slice never overlaps a unique one.
    unsafe { std::ptr::copy_nonoverlapping(from.as_ptr(), to.as_mut_ptr(), from.len()) }
}

/// As [`copy_bytes`], for a length that is not a constant. A short run is two moves that overlap, where a call to
/// memcpy would cost several times as much.
#[inline(always)]
pub fn copy_run(from: &[u8], to: &mut [u8]) {
    let len = to.len();
    let mut in_two_moves = inlined!(|each: usize| {
        unrolled!(2, |n| copy_bytes(&from[n * (len - each)..][..each], &mut to[n * (len - each)..][..each]))
    });
    match len {
        64..=128 => in_two_moves(64),
        32..64 => in_two_moves(32),
        16..32 => in_two_moves(16),
        8..16 => in_two_moves(8),
        4..8 => in_two_moves(4),
        2..4 => in_two_moves(2),
        _ => copy_bytes(from, to),
    }
}

/// `offset`, but of unknown origin to the compiler. In unrolled loops it would otherwise keep a running
/// pointer for each load, which is more than there are registers.
#[inline(always)]
pub fn opaque(mut offset: isize) -> isize {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: there are no instructions.
    unsafe {
        std::arch::asm!("/* {} */", inout(reg) offset, options(pure, nomem, nostack, preserves_flags));
    }
    offset
}

/// Were it to take the source, that would stay in memory on the usual path too.
#[cold]
#[inline(never)]
fn read_edge(bytes: &[u8], start: isize) -> [u8; LINE] {
    let (mut line, from) = ([0; LINE], start.clamp(0, bytes.len() as isize));
    let (to, from) = (&mut line[from.abs_diff(start).min(LINE)..], &bytes[from as usize..]);
    let len = to.len().min(from.len());
    copy_run(&from[..len], &mut to[..len]);
    line
}

#[cold]
#[inline(never)]
fn read_edges(bytes: &[u8], [at, pitch]: [isize; 2], [count, len]: [usize; 2]) -> Vec<u8> {
    let mut all = Vec::with_capacity(count * len.next_multiple_of(LINE));
    for start in (0..count as isize).map(|n| at + n * pitch) {
        for past in (0..len as isize).step_by(LINE) {
            all.extend_from_slice(&read_edge(bytes, start + past));
        }
    }
    all
}

/// A tensor or buffer to write. It gives out one run at a time:
/// ```compile_fail,E0499
/// fn twice(mut sink: opdiff_optimized_base::memory::Sink) { drop((sink.run(0, 1), sink.run(0, 1))) }
/// ```
pub struct Sink<'a>(Source<'a>);

impl<'a> Sink<'a> {
    /// # Safety
    /// As for [`Source::of`], with what is written too.
    pub unsafe fn of(view: &'a mut ViewMut, doubtful: &Range<usize>) -> Self {
        Self(Source::tensor(view.as_mut_ptr(), view.spec(), doubtful))
    }

    pub fn buffer(bytes: &'a mut [u8]) -> Self {
        Self(Source::new(bytes.as_mut_ptr(), 0..bytes.len() as isize, 1))
    }

    /// # Safety
    /// No byte may be used through two aliases.
    pub unsafe fn alias(&self) -> Sink<'_> {
        Sink(self.0)
    }

    /// A sink for a shorter time, during which this one rests.
    #[inline(always)]
    pub fn lend(&mut self) -> Sink<'_> {
        Sink(self.0)
    }

    /// A source for a shorter time, during which nothing is written.
    pub fn watch(&self) -> Source<'_> {
        self.0
    }

    /// The same sink, with offsets that count from `at`.
    #[inline(always)]
    pub fn counted_from(self, at: isize) -> Self {
        Self(Source { origin: self.0.origin + at, ..self.0 })
    }

    /// The address of `at`, once the `len` bytes from there are known to be inside the extent.
    #[inline(always)]
    pub fn address(self, at: isize, len: usize) -> *mut u8 {
        self.0.address(at, len).cast_mut()
    }

    #[inline(always)]
    pub fn run(&mut self, at: isize, len: usize) -> &mut [u8] {
        // SAFETY: the run is inside the extent, and the sink stays borrowed for as long as it lives.
        unsafe { slice::from_raw_parts_mut(self.0.address(at, len).cast_mut(), len) }
    }
}
