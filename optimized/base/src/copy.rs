//! Copies a box of elements between any two layouts. This is how every awkward layout gets onto a fast path.
#![allow(unsafe_code)]

use std::ptr;
use std::slice::{from_raw_parts, from_raw_parts_mut};

use crate::Config;
use crate::feed::{COPYING, Feed};
use crate::memory::{Sink, Source, copy_run};
use crate::simd::dispatch;
use crate::stream::stream;
use crate::tiles::{Axis, Dims, Odometer, merged, packed_strides, sort_falling};
use crate::weave::Weave;

/// Where a box lies in a tensor: the offset of its first element, and its strides.
pub type Place<'a, T> = (T, isize, &'a [isize]);

/// The addresses of an element in the source and in the sink.
pub(crate) type Ends = (*const u8, *mut u8);

pub(crate) const NO_AXIS: Axis<2> = Axis { len: 1, strides: [0; 2] };

pub struct Copier {
    pub config: Config,
    /// It is stepped along while boxes are copied.
    pub feed: Feed,
    /// Whether long runs are written past the caches.
    pub streams: bool,
    /// Whether the present source and sink are worth prefetching.
    pub(crate) are_far: [bool; 2],
}

/// Roughly the cycles that packing or unpacking takes for each element of such a box.
pub fn cost(lens: &[usize], strides: &[isize], size: usize) -> f64 {
    let packed = packed_strides(lens, size);
    let axes = merged((0..lens.len()).map(|n| Axis { len: lens[n], strides: [strides[n], packed[n]] }));
    let read = axes.iter().find(|axis| axis.strides[0] == size as isize).map_or(0, |axis| axis.len * size);
    match axes.last() {
        Some(inner) if inner.strides[0] == size as isize => size as f64 / 8.0 + 12.0 / inner.len as f64,
        Some(inner) if read.min(inner.len * size) >= 16 => 0.1 + size as f64 / 8.0,
        Some(inner) if read >= 64 => 0.1 + (inner.len * size) as f64 / 32.0,
        _ => 2.0,
    }
}

/// In bytes, for transposing in squares that read on past the row. A weave is quicker for fewer elements.
pub fn shortest_row(size: usize) -> usize {
    16.min(4 * size + 2)
}

impl Copier {
    pub fn new(config: Config) -> Self {
        Self { config, feed: Feed::default(), streams: false, are_far: [false; 2] }
    }

    /// Copies a box into the front of `buffer`, in row-major order.
    pub fn pack(&mut self, from: Place<Source>, lens: &[usize], size: usize, buffer: &mut [u8]) {
        self.copy(from, (Sink::buffer(buffer), 0, &packed_strides(lens, size)), lens, size);
    }

    /// The reverse of [`Copier::pack`].
    pub fn unpack(&mut self, buffer: &[u8], lens: &[usize], size: usize, to: Place<Sink>) {
        self.copy((Source::buffer(buffer), 0, &packed_strides(lens, size)), to, lens, size);
    }

    /// Copies a non-empty box of elements of `size` bytes.
    pub fn copy(&mut self, from: Place<Source>, to: Place<Sink>, lens: &[usize], size: usize) {
        let ((source, first, from_strides), (sink, to, to_strides)) = (from, to);
        let reach = |strides: &[isize]| {
            let spans = lens.iter().zip(strides).map(|(&len, &stride)| (len as isize - 1) * stride);
            spans.fold((0, size), |(low, len), span| (low + span.min(0), len + span.unsigned_abs()))
        };
        let ((from_low, from_len), (to_low, to_len)) = (reach(from_strides), reach(to_strides));
        let mut from = source.address(first + from_low, from_len).wrapping_offset(-from_low);
        self.are_far = [source.is_far, sink.watch().is_far].map(|is_far| is_far && self.feed.is_idle());

        // Write in ascending address order.
        let mut axes = Dims::new();
        for ((&len, &read), &written) in lens.iter().zip(from_strides).zip(to_strides) {
            from = from.wrapping_offset(if written < 0 { (len as isize - 1) * read } else { 0 });
            axes.push(Axis { len, strides: [if written < 0 { -read } else { read }, written.abs()] });
        }
        sort_falling(&mut axes, |axis| axis.strides[1] as usize);
        let (axes, ends) = (&mut merged(axes.iter().copied()), (from, sink.address(to + to_low, to_len)));
        // Elements that follow each other on both sides move as one.
        let is_run = axes.last().is_some_and(|inner| inner.strides == [size as isize; 2]);
        let size = size * if is_run { axes.pop().map_or(1, |inner| inner.len) } else { 1 };
        let inner = *axes.last().unwrap_or(&NO_AXIS);
        let run =
            |own: &Axis<2>, side: usize| usize::from(own.strides[side] == size as isize) * own.len * size;
        let has_squares = matches!(size, 1 | 2 | 4 | 8) && run(&inner, 1) >= 16 && inner.strides[0] != 0;
        let may_overrun = self.config.is_dense && source.holds(first + from_low, from_len + 16);
        let least = if may_overrun { shortest_row(size) } else { 16 };
        // SAFETY: both boxes and any overrun were checked against their extents, and a source never overlaps a sink.
        // A plane, or a weave's run, is made of a box's own elements.
        unsafe {
            if let Some(at) = axes.iter().position(|axis| has_squares && run(axis, 0) >= least) {
                let (read, _) = (axes.remove(at), axes.pop());
                let planes = ([inner, read, axes.pop().unwrap_or(NO_AXIS)], &[][..]);
                return self.for_each(ends, axes, 0, |own, ends| own.transpose(ends, planes));
            } else if let Some((weave, others, len)) = Weave::new(axes, size, self.config) {
                return self.for_each(ends, others, len, |own, (from, to)| {
                    let (first, run) = (from.offset_from(source.hint(0)), from_raw_parts_mut(to, len));
                    dispatch!(own.config.level, simd => weave.fill(simd, source, first, run))
                });
            }
            match size {
                1 => self.elements::<1>(ends, axes),
                2 => self.elements::<2>(ends, axes),
                4 => self.elements::<4>(ends, axes),
                8 => self.elements::<8>(ends, axes),
                16 => self.elements::<16>(ends, axes),
                _ if self.streams => self.for_each(ends, axes, size, |own, (from, to)| {
                    stream(own.config.level, from_raw_parts(from, size), from_raw_parts_mut(to, size))
                }),
                _ => self.for_each(ends, axes, size, |_, (from, to)| {
                    copy_run(from_raw_parts(from, size), from_raw_parts_mut(to, size))
                }),
            }
        }
    }

    /// Calls `visit` for each element of the box, which has so many `bytes`.
    #[inline(always)]
    fn for_each(&mut self, ends: Ends, axes: &[Axis<2>], bytes: usize, visit: impl Fn(&mut Self, Ends)) {
        let (&inner, axes) = axes.split_last().unwrap_or((&NO_AXIS, &[]));
        let side = |side: usize| axes.iter().map(move |axis| (axis.len, axis.strides[side]));
        let (mut reads, mut writes) = (Odometer::new(side(0)), Odometer::new(side(1)));
        let rows = axes.iter().map(|axis| axis.len).product::<usize>();
        let pace = self.feed.pace(COPYING * bytes * inner.len * rows, rows);
        for _ in 0..rows {
            self.feed.step(pace);
            let mut at = (ends.0.wrapping_offset(reads.advance()), ends.1.wrapping_offset(writes.advance()));
            for _ in 0..inner.len {
                visit(self, at);
                at = (at.0.wrapping_offset(inner.strides[0]), at.1.wrapping_offset(inner.strides[1]));
            }
        }
    }

    /// # Safety
    /// Each element of the box must be `SIZE` bytes that can be read at the one end and written at the other.
    unsafe fn elements<const SIZE: usize>(&mut self, ends: Ends, axes: &mut Dims<Axis<2>>) {
        let inner = axes.pop().unwrap_or(NO_AXIS);
        if inner.strides == [0, SIZE as isize] && inner.len * SIZE >= 16 {
            // SAFETY: `inner` is a run of the sink, and `from` an element of the source.
            return self.for_each(ends, axes, SIZE * inner.len, |_, (from, to)| unsafe {
                from_raw_parts_mut(to.cast(), inner.len).fill(from.cast::<[u8; SIZE]>().read());
            });
        }
        // The innermost loop should not be a very short one.
        let goes_outside = inner.len < 8 && axes.last().is_some_and(|axis| axis.len > inner.len);
        axes.insert(axes.len() - usize::from(goes_outside), inner);
        // SAFETY: the caller's promise.
        self.for_each(ends, axes, SIZE, |_, (from, to)| unsafe { ptr::copy_nonoverlapping(from, to, SIZE) });
    }
}
