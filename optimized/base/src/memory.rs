//! Byte-level access to strided tensors. Offsets count from the element at index zero.
//!
//! Every access is checked against the tensor's extent.
#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64 as x86;
use std::marker::PhantomData;
use std::slice;

use bytemuck::NoUninit;
use fearless_simd::prelude::*;
use opdiff_contract::{Spec, View, ViewMut};

use crate::parallel::LINE;
use crate::simd::unrolled;

/// The most bytes of a [`Source::read`].
pub const MOST_READ: usize = 4 * LINE;

/// Whether a tensor's elements fill its extent, in whatever order. A kernel may read past the end
/// of a row of such a tensor, since what lies there is still the tensor's.
pub fn is_dense(spec: &Spec) -> bool {
    spec.is_disjoint() && spec.extent().len() == spec.len()
}

#[derive(Clone, Copy)]
struct Extent {
    lowest: *mut u8,
    len: usize,
    /// Where the element at index zero lies.
    origin: isize,
}

// SAFETY: an extent stands for the borrow held by its `Source` or `Sink`.
unsafe impl Send for Extent {}
// SAFETY: as above.
unsafe impl Sync for Extent {}

impl Extent {
    fn of(first: *mut u8, spec: &Spec) -> Self {
        let (extent, size) = (spec.extent(), spec.dtype.size());
        let origin = -extent.start * size as isize;
        Self { lowest: first.wrapping_offset(-origin), len: extent.len() * size, origin }
    }

    #[inline(always)]
    fn holds(self, at: isize, len: usize) -> bool {
        ((self.origin + at) as usize) < (self.len + 1).saturating_sub(len)
    }

    #[inline(always)]
    fn address(self, at: isize, len: usize) -> *mut u8 {
        assert!(self.holds(at, len), "access outside a tensor");
        self.lowest.wrapping_offset(self.origin + at)
    }
}

/// A tensor or buffer to read.
#[derive(Clone, Copy)]
pub struct Source<'a>(Extent, PhantomData<&'a [u8]>);

impl<'a> Source<'a> {
    /// # Safety
    /// What is read must be the view's own elements, never the gaps between them.
    pub unsafe fn of(view: &'a View) -> Self {
        Self(Extent::of(view.as_ptr().cast_mut(), view.spec()), PhantomData)
    }

    pub fn buffer(bytes: &'a [u8]) -> Self {
        Self(Extent { lowest: bytes.as_ptr().cast_mut(), len: bytes.len(), origin: 0 }, PhantomData)
    }

    /// The address of `at`, once the `len` bytes from there are known to be inside the extent.
    #[inline(always)]
    pub fn address(self, at: isize, len: usize) -> *const u8 {
        self.0.address(at, len)
    }

    #[inline(always)]
    pub fn run(self, at: isize, len: usize) -> &'a [u8] {
        // SAFETY: the run is inside the extent, and made of borrowed elements.
        unsafe { slice::from_raw_parts(self.address(at, len), len) }
    }

    #[inline(always)]
    pub fn holds(self, at: isize, len: usize) -> bool {
        self.0.holds(at, len)
    }

    /// For a dense tensor or a buffer: fills `into` from `at` on. Bytes outside the extent read as zero.
    #[inline(always)]
    pub fn read(self, at: isize, into: &mut [u8]) {
        if self.holds(at, into.len()) {
            copy_bytes(self.run(at, into.len()), into);
        } else {
            copy_bytes(
                &read_edge(self.run(-self.0.origin, self.0.len), self.0.origin + at)[..into.len()],
                into,
            );
        }
    }

    /// The address of `at`, which may lie anywhere, and so is only for a prefetch.
    #[inline(always)]
    pub fn hint(self, at: isize) -> *const u8 {
        self.0.lowest.wrapping_offset(self.0.origin.wrapping_add(at))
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

/// Copies `from` to `to`, whole cache lines past the caches. Other threads see them once this one has
/// passed the fence that ends every share of a job.
#[inline(always)]
pub fn stream<S: Simd>(simd: S, from: &[u8], to: &mut [u8]) {
    let (head, to) = to.split_at_mut((to.as_ptr().addr().wrapping_neg() % LINE).min(to.len()));
    let ((lines, tail), (own_head, from)) = (to.as_chunks_mut::<LINE>(), from.split_at(head.len()));
    let (own_lines, own_tail) = from.as_chunks::<LINE>();
    assert_eq!(own_lines.len(), lines.len());
    for (line, own) in lines.iter_mut().zip(own_lines) {
        for (to, own) in line.chunks_exact_mut(S::u8s::LEN).zip(own.chunks_exact(S::u8s::LEN)) {
            stream_vector::<S>(S::u8s::from_slice(simd, own), to);
        }
    }
    for (part, own) in [(head, own_head), (tail, own_tail)] {
        if !own.is_empty() {
            part.copy_from_slice(own);
        }
    }
}

/// As [`stream`], for one vector. Unless `to` is aligned, this is an ordinary store.
#[inline(always)]
pub fn stream_vector<S: Simd>(vector: S::u8s, to: &mut [u8]) {
    #[cfg(target_arch = "x86_64")]
    if to.len() == S::u8s::LEN && to.as_ptr().addr().is_multiple_of(to.len()) {
        let (from, to) = (vector.as_slice(), to.as_mut_ptr());
        // SAFETY: `to` is aligned, the vector shows that the instructions are there, and a fence ends the share.
        return unsafe {
            match from.len() {
                64 => {
                    x86::_mm512_stream_si512(to.cast(), from.as_ptr().cast::<x86::__m512i>().read_unaligned())
                }
                32 => {
                    x86::_mm256_stream_si256(to.cast(), from.as_ptr().cast::<x86::__m256i>().read_unaligned())
                }
                _ => x86::_mm_stream_si128(to.cast(), from.as_ptr().cast::<x86::__m128i>().read_unaligned()),
            }
        };
    }
    vector.store_slice(to);
}

/// Orders this thread's [`stream`]s before all that it does next.
pub(crate) fn finish_streaming() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the fence.
    unsafe {
        x86::_mm_sfence();
    }
}

#[cold]
#[inline(never)]
fn read_edge(bytes: &[u8], start: isize) -> [u8; MOST_READ] {
    let mut line = [0; MOST_READ];
    let (from, to) = (start.max(0), (start + line.len() as isize).min(bytes.len() as isize));
    if from < to {
        line[(from - start) as usize..(to - start) as usize]
            .copy_from_slice(&bytes[from as usize..to as usize]);
    }
    line
}

/// `N` offsets, repeated at equal steps, whose bounds can be checked all at once.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct OffsetGrid<const N: usize> {
    offsets: [isize; N],
    step: isize,
    count: usize,
    /// The least of them all, and how far above it the greatest lies.
    least: isize,
    span: usize,
}

// SAFETY: all fields are words, so there is no padding.
unsafe impl<const N: usize> NoUninit for OffsetGrid<N> {}

impl<const N: usize> OffsetGrid<N> {
    #[inline(always)]
    pub fn new(offsets: [isize; N], step: isize, count: usize) -> Self {
        let [low, high] = [offsets.into_iter().min(), offsets.into_iter().max()].map(|end| end.unwrap_or(0));
        let travel = count.saturating_sub(1).saturating_mul(step.unsigned_abs());
        let least = if step < 0 { low.wrapping_sub_unsigned(travel) } else { low };
        Self { offsets, step, count, least, span: high.abs_diff(low).saturating_add(travel) }
    }

    #[inline(always)]
    pub fn steps(&self) -> usize {
        self.count
    }

    #[inline(always)]
    pub fn offset(&self, steps: usize, n: usize) -> isize {
        self.offsets[n] + steps as isize * self.step
    }

    /// For each step, the `len` bytes at each offset from `at`; `None` unless all are inside the extent.
    #[inline(always)]
    pub fn runs<'a>(
        &self,
        source: Source<'a>,
        at: isize,
        len: usize,
    ) -> Option<impl Iterator<Item = [&'a [u8]; N]> + use<'a, N>> {
        let first = source.0.lowest.wrapping_offset(opaque(source.0.origin + at));
        let (mut starts, step, mut next) = ([first; N], self.step, 0);
        unrolled!(N, |n| starts[n] = first.wrapping_offset(self.offsets[n]));
        let is_inside = source.holds(at + self.least, self.span.saturating_add(len));
        (is_inside || self.count == 0).then_some((0..self.count).map(
            #[inline(always)]
            move |_| {
                let mut runs = [&[][..]; N];
                // SAFETY: each run lies within the span, which is inside the extent.
                unrolled!(N, |n| runs[n] =
                    unsafe { slice::from_raw_parts(starts[n].wrapping_offset(next), len) });
                // SAFETY: a slice is never null. Unless it is told, the compiler tests that for the `Option`.
                unrolled!(N, |n| unsafe { std::hint::assert_unchecked(runs[n].as_ptr().addr() != 0) });
                next = opaque(next + step);
                runs
            },
        ))
    }
}

/// Keeps `items` at the front of `room`, which must be aligned for them and have space for all.
pub fn collect_into<T: NoUninit>(room: &mut [u8], items: impl Iterator<Item = T>) -> &[T] {
    assert!(room.as_ptr().cast::<T>().is_aligned());
    let mut count = 0;
    for item in items {
        room[count * size_of::<T>()..][..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&item));
        count += 1;
    }
    // SAFETY: the room is aligned, and starts with the bytes of `count` items.
    unsafe { slice::from_raw_parts(room.as_ptr().cast(), count) }
}

/// A tensor or buffer to write. It gives out one run at a time:
/// ```compile_fail,E0499
/// fn twice(mut sink: opdiff_optimized_base::memory::Sink) { drop((sink.run(0, 1), sink.run(0, 1))) }
/// ```
pub struct Sink<'a>(Extent, PhantomData<&'a mut [u8]>);

impl<'a> Sink<'a> {
    /// # Safety
    /// What is written must be the view's own elements, never the gaps between them.
    pub unsafe fn of(view: &'a mut ViewMut) -> Self {
        Self(Extent::of(view.as_mut_ptr(), view.spec()), PhantomData)
    }

    pub fn buffer(bytes: &'a mut [u8]) -> Self {
        Self(Extent { lowest: bytes.as_mut_ptr(), len: bytes.len(), origin: 0 }, PhantomData)
    }

    /// # Safety
    /// No byte may be used through two aliases.
    pub unsafe fn alias(&self) -> Sink<'_> {
        Sink(self.0, PhantomData)
    }

    /// A sink for a shorter time, during which this one rests.
    #[inline(always)]
    pub fn lend(&mut self) -> Sink<'_> {
        Sink(self.0, PhantomData)
    }

    /// The address of `at`, once the `len` bytes from there are known to be inside the extent.
    #[inline(always)]
    pub fn address(self, at: isize, len: usize) -> *mut u8 {
        self.0.address(at, len)
    }

    #[inline(always)]
    pub fn run(&mut self, at: isize, len: usize) -> &mut [u8] {
        // SAFETY: the run is inside the extent, and the sink stays borrowed for as long as it lives.
        unsafe { slice::from_raw_parts_mut(self.0.address(at, len), len) }
    }

    /// `count` runs of `len` bytes, `pitch` apart.
    pub fn runs(self, at: isize, len: usize, pitch: isize, count: usize) -> Runs<'a> {
        assert!(count <= 1 || pitch.unsigned_abs() >= len, "runs overlap");
        Runs { sink: self, at, len, pitch, count }
    }
}

/// Runs of a sink that do not overlap.
pub struct Runs<'a> {
    sink: Sink<'a>,
    at: isize,
    len: usize,
    pitch: isize,
    count: usize,
}

impl<'a> Iterator for Runs<'a> {
    type Item = &'a mut [u8];

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        self.count = self.count.checked_sub(1)?;
        let start = self.sink.0.address(self.at, self.len);
        self.at = self.at.wrapping_add(self.pitch);
        // SAFETY: the run is inside the extent, and beyond all the earlier ones.
        Some(unsafe { slice::from_raw_parts_mut(start, self.len) })
    }
}
