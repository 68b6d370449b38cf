//! Copies a box of elements between any two layouts. This is how every awkward layout gets onto a fast path.
#![allow(unsafe_code)]

use std::{ptr, slice};

use crate::memory::{Sink, Source, copy_run};
use crate::simd::Level;
use crate::tiles::{Axis, Dims, Odometer, merged, packed_strides, sort_falling};
use crate::transpose::{Plane, transpose};

/// Where a box lies in a tensor: the offset of its first element, and its strides.
pub type Place<'a, T> = (T, isize, &'a [isize]);

/// Copies a box into the front of `buffer`, in row-major order.
pub fn pack(level: Level, from: Place<Source>, lens: &[usize], size: usize, buffer: &mut [u8]) {
    copy(level, from, (Sink::buffer(buffer), 0, &packed_strides(lens, size)), lens, size);
}

/// The reverse of [`pack`].
pub fn unpack(level: Level, buffer: &[u8], lens: &[usize], size: usize, to: Place<Sink>) {
    copy(level, (Source::buffer(buffer), 0, &packed_strides(lens, size)), to, lens, size);
}

/// Roughly the cycles that [`pack`] or [`unpack`] takes for each element of such a box.
pub fn cost(lens: &[usize], strides: &[isize], size: usize) -> f64 {
    let packed = packed_strides(lens, size);
    let axes = merged(
        lens.iter().zip(strides).zip(packed).map(|((&len, &from), to)| Axis { len, strides: [from, to] }),
    );
    let read = axes.iter().find(|axis| axis.strides[0] == size as isize);
    match (axes.last(), read) {
        (Some(inner), _) if inner.strides[0] == size as isize => size as f64 / 16.0 + 12.0 / inner.len as f64,
        (Some(inner), Some(read)) if inner.len.min(read.len) * size >= 16 => 0.1 + size as f64 / 8.0,
        _ => 2.0,
    }
}

/// Copies a non-empty box of elements of `size` bytes.
pub fn copy(
    level: Level,
    (source, from, from_strides): Place<Source>,
    (sink, to, to_strides): Place<Sink>,
    lens: &[usize],
    size: usize,
) {
    let reach = |strides: &[isize]| {
        let spans = lens.iter().zip(strides).map(|(&len, &stride)| (len as isize - 1) * stride);
        spans.fold((0, size), |(low, len), span| (low + span.min(0), len + span.unsigned_abs()))
    };
    let ((from_low, from_len), (to_low, to_len)) = (reach(from_strides), reach(to_strides));
    let mut from = source.address(from + from_low, from_len).wrapping_offset(-from_low);
    let (how, to) = ((level, [source.is_far(), sink.is_far()]), sink.address(to + to_low, to_len));

    // Write in ascending address order.
    let mut axes = Dims::new();
    for ((&len, &from_stride), &to_stride) in lens.iter().zip(from_strides).zip(to_strides) {
        if to_stride < 0 {
            from = from.wrapping_offset((len as isize - 1) * from_stride);
        }
        let from_stride = if to_stride < 0 { -from_stride } else { from_stride };
        axes.push(Axis { len, strides: [from_stride, to_stride.abs()] });
    }
    sort_falling(&mut axes, |axis| axis.strides[1] as usize);
    let mut axes = merged(axes);
    // Elements that follow each other on both sides move as one.
    let unit = axes
        .last()
        .filter(|inner| inner.strides == [size as isize; 2])
        .map_or(size, |inner| inner.len * size);
    if unit != size {
        axes.pop();
    }
    // SAFETY: both boxes were checked against their extents above, and a source never overlaps a sink.
    unsafe {
        match unit {
            1 => elements::<1>(how, from, to, axes),
            2 => elements::<2>(how, from, to, axes),
            4 => elements::<4>(how, from, to, axes),
            8 => elements::<8>(how, from, to, axes),
            16 => elements::<16>(how, from, to, axes),
            _ => for_each(from, to, axes, |from, to| {
                copy_run(slice::from_raw_parts(from, unit), slice::from_raw_parts_mut(to, unit))
            }),
        }
    }
}

/// The level, and whether each side is far from the processor.
type How = (Level, [bool; 2]);

const NO_AXIS: Axis<2> = Axis { len: 1, strides: [0; 2] };

/// Calls `visit` with the addresses of each element of the box.
#[inline(always)]
fn for_each(
    from: *const u8,
    to: *mut u8,
    mut axes: Dims<Axis<2>>,
    mut visit: impl FnMut(*const u8, *mut u8),
) {
    let inner = axes.pop().unwrap_or(NO_AXIS);
    let lens: Dims<_> = axes.iter().map(|axis| axis.len).collect();
    let strides = [0, 1].map(|side| axes.iter().map(|axis| axis.strides[side]).collect::<Dims<_>>());
    let [mut reads, mut writes] = strides.each_ref().map(|strides| Odometer::new(&lens, strides, 0, 0));
    for _ in 0..lens.iter().product() {
        let (from, to) = (from.wrapping_offset(reads.advance()), to.wrapping_offset(writes.advance()));
        for at in 0..inner.len as isize {
            visit(from.wrapping_offset(at * inner.strides[0]), to.wrapping_offset(at * inner.strides[1]));
        }
    }
}

/// # Safety
/// Each element of the box must be `SIZE` bytes that can be read at `from` and written at `to`.
unsafe fn elements<const SIZE: usize>(how: How, from: *const u8, to: *mut u8, mut axes: Dims<Axis<2>>) {
    let inner = axes.pop().unwrap_or(NO_AXIS);
    let fills_vectors =
        |axis: &Axis<2>, side: usize| axis.strides[side] == SIZE as isize && axis.len * SIZE >= 16;
    if fills_vectors(&inner, 1) && inner.strides[0] == 0 {
        // SAFETY: `inner` is a run of the sink, and `from` an element of the source.
        return for_each(from, to, axes, |from, to| unsafe {
            slice::from_raw_parts_mut(to.cast(), inner.len).fill(from.cast::<[u8; SIZE]>().read());
        });
    }
    if SIZE < 16
        && fills_vectors(&inner, 1)
        && let Some(across) = axes.iter().position(|axis| fills_vectors(axis, 0))
    {
        let plane = &Plane { written: inner, read: axes.remove(across), are_far: how.1 };
        // SAFETY: the two axes span a plane of the box.
        return for_each(from, to, axes, |from, to| unsafe { transpose::<SIZE>(how.0, from, to, plane) });
    }
    // The innermost loop should not be a very short one.
    let goes_outside = inner.len < 8 && axes.last().is_some_and(|axis| axis.len > inner.len);
    axes.insert(axes.len() - usize::from(goes_outside), inner);
    // SAFETY: the caller's promise.
    for_each(from, to, axes, |from, to| unsafe { ptr::copy_nonoverlapping(from, to, SIZE) });
}
