//! Byte-level access to strided tensors. Offsets count from the element at index zero.
//!
//! Every access is checked against the tensor's extent. Two further rules cannot be checked cheaply, and
//! are kept by this crate's drivers, which is why these types stay private: a run holds only the tensor's
//! own elements, never gaps; and the tiles that threads write never overlap.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::slice;

use arrayvec::ArrayVec;
use opdiff_contract::{Spec, View, ViewMut};

/// How far ahead of a sequential read to prefetch, in bytes. The processor's own prefetcher stops at each page.
pub const AHEAD: isize = 4096;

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

// SAFETY: an extent stands for the borrow held by its `Source` or `Sink`; see the rules above.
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
    pub fn of(view: &'a View) -> Self {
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

    /// `count` runs of `len` bytes, `step` apart, for the price of checking the first and the last.
    #[inline(always)]
    pub fn runs(self, at: isize, step: isize, count: usize, len: usize) -> impl Iterator<Item = &'a [u8]> {
        let mut next = self.address(at, len);
        self.address(at + (count as isize - 1) * step, len);
        (0..count).map(
            #[inline(always)]
            move |_| {
                // SAFETY: the run lies between two that are inside the extent.
                let run = unsafe { slice::from_raw_parts(next, len) };
                next = next.wrapping_offset(step);
                run
            },
        )
    }

    /// For a dense tensor or a buffer: fills `into` from `at` on. Bytes outside the extent read as zero.
    #[inline(always)]
    pub fn read(self, at: isize, into: &mut [u8]) {
        if self.holds(at, into.len()) {
            into.copy_from_slice(self.run(at, into.len()));
        } else {
            into.copy_from_slice(
                &read_edge(self.run(-self.0.origin, self.0.len), self.0.origin + at)[..into.len()],
            );
        }
    }

    /// Starts loading the cache line at `at`, which may lie anywhere.
    #[inline(always)]
    pub fn prefetch(self, at: isize) {
        prefetch(self.0.lowest.wrapping_offset(self.0.origin.wrapping_add(at)));
    }
}

/// Starts loading the cache line at `address` into the level-2 cache.
#[inline(always)]
pub fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults and changes nothing that a program can see.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    let _ = address;
}

#[cold]
#[inline(never)]
fn read_edge(bytes: &[u8], start: isize) -> [u8; 64] {
    let mut line = [0; 64];
    let (from, to) = (start.max(0), (start + 64).min(bytes.len() as isize));
    if from < to {
        line[(from - start) as usize..(to - start) as usize]
            .copy_from_slice(&bytes[from as usize..to as usize]);
    }
    line
}

/// A fixed pattern of offsets, each with a label, whose bounds can be checked all at once.
pub struct Stencil<T, const MOST: usize> {
    points: ArrayVec<(isize, T), MOST>,
    /// The least and the greatest offset, or zero.
    reach: [isize; 2],
}

impl<T: Copy, const MOST: usize> Stencil<T, MOST> {
    pub fn new() -> Self {
        Self { points: ArrayVec::new(), reach: [0; 2] }
    }

    pub fn clear(&mut self) {
        self.points.clear();
        self.reach = [0; 2];
    }

    pub fn push(&mut self, offset: isize, label: T) {
        self.points.push((offset, label));
        self.reach = [self.reach[0].min(offset), self.reach[1].max(offset)];
    }

    /// The `len` bytes at each offset from `at`, with its label; `None` unless all are inside the extent.
    #[inline(always)]
    pub fn runs<'a>(
        &self,
        source: Source<'a>,
        at: isize,
        len: usize,
    ) -> Option<impl Iterator<Item = (&'a [u8], T)>> {
        let origin = source.0.lowest.wrapping_offset(source.0.origin + at);
        (source.holds(at + self.reach[0], len) && source.holds(at + self.reach[1], len)).then_some(
            self.points.iter().map(
                #[inline(always)]
                move |&(offset, label)| {
                    // SAFETY: the run lies between two that are inside the extent.
                    (unsafe { slice::from_raw_parts(origin.wrapping_offset(offset), len) }, label)
                },
            ),
        )
    }
}

/// A tensor or buffer to write.
#[derive(Clone, Copy)]
pub struct Sink<'a>(Extent, PhantomData<&'a mut [u8]>);

impl<'a> Sink<'a> {
    pub fn of(view: &'a mut ViewMut) -> Self {
        Self(Extent::of(view.as_mut_ptr(), view.spec()), PhantomData)
    }

    pub fn buffer(bytes: &'a mut [u8]) -> Self {
        Self(Extent { lowest: bytes.as_mut_ptr(), len: bytes.len(), origin: 0 }, PhantomData)
    }

    /// The address of `at`, once the `len` bytes from there are known to be inside the extent.
    #[inline(always)]
    pub fn address(self, at: isize, len: usize) -> *mut u8 {
        self.0.address(at, len)
    }

    #[inline(always)]
    pub fn run(self, at: isize, len: usize) -> &'a mut [u8] {
        // SAFETY: the run is inside the extent, and made of elements of the caller's own tile.
        unsafe { slice::from_raw_parts_mut(self.address(at, len), len) }
    }
}
