//! Copies a plane whose first axis is contiguous in the sink, and its second in the source, square
//! by square. The last square along each axis overlaps the one before.
#![allow(unsafe_code)]

use std::{array, slice};

use fearless_simd::prelude::*;

use crate::copy::{Copier, Ends, NO_AXIS, Place};
use crate::feed::COPYING;
use crate::memory::{Sink, Source};
use crate::parallel::LINE;
use crate::prefetch::AHEAD;
use crate::simd::blocks::{of_blocks, zip};
use crate::simd::lanes::{bytes, put};
use crate::simd::{baseline, dispatch, inlined, unrolled};
use crate::tiles::Axis;

/// Its two axes, and a third that stacks such planes; and the offsets of the source's rows if they are listed. Their
/// stride then only guides prefetches.
type Plane<'a> = ([Axis<2>; 3], &'a [isize]);

impl Copier {
    /// In place of strides, `from` lists where each row starts. The rows lie along `read`, and become columns at `to`.
    pub fn transpose_rows(&mut self, from: Place<Source>, read: Axis<2>, sink: Sink, to: isize) {
        let ((source, first, starts), rows) = (from, from.2.len());
        let [size, pitch] = read.strides.map(|stride| stride as usize);
        assert!(matches!(size, 1 | 2 | 4 | 8) && read.len.min(rows) * size >= 16 && read.strides[1] > 0);
        let (level, widened) = (self.config.level, |own: [isize; 2], &at| [own[0].min(at), own[1].max(at)]);
        let [low, high] = dispatch!(level, _simd => starts.iter().fold([starts[0]; 2], widened));
        let from = source.address(first + low, high.abs_diff(low) + read.len * size).wrapping_offset(-low);
        self.are_far = [source.is_far, sink.watch().is_far];
        let written = Axis { len: rows, strides: [starts[rows / 2] - starts[rows / 2 - 1], size as isize] };
        let ends = (from, sink.address(to, (read.len - 1) * pitch + rows * size));
        // SAFETY: the rows on both sides were checked against their extents, and are long enough.
        unsafe { self.transpose(ends, ([written, read, NO_AXIS], starts)) };
    }

    /// # Safety
    /// Each element of the plane must be 1, 2, 4 or 8 bytes that can be read at the one end and written at the other,
    /// and the first axis must be at least 16 bytes long. So must the second, unless the elements have 1 or 2 bytes
    /// and 16 bytes can be read from the start of each row.
    pub(crate) unsafe fn transpose(&mut self, ends: Ends, plane @ ([written, ..], _): Plane) {
        macro_rules! with {
            ($simd:ident, $($size:literal)*) => {match written.strides[1] {
                // SAFETY: the caller's promise, and the written axis is a vector long.
                $($size => dispatch!($simd => unsafe { self.by_squares::<_, $size>($simd, ends, plane) }),)*
                _ => unreachable!(),
            }};
        }
        #[cfg(target_arch = "x86_64")]
        if written.len as isize * written.strides[1] >= 32
            && let Some(simd) = dispatch!(self.config.level, simd => simd.level().as_avx2())
        {
            return with!(simd, 1 2 4 8);
        }
        let simd = baseline();
        with!(simd, 1 2 4 8)
    }

    /// In squares of 16 bytes a side, one for each block of a vector.
    ///
    /// # Safety
    /// As for [`Copier::transpose`]; the written axis must be at least a vector long.
    #[inline(always)]
    unsafe fn by_squares<S: Simd, const SIZE: usize>(&mut self, simd: S, ends: Ends, plane: Plane) {
        let (([written, read, stack], starts), prefetcher) = (plane, self.config.level.prefetcher);
        let (side, tall, line) = (16 / SIZE, bytes::<S>() / SIZE, LINE / SIZE);
        let (pitch, to_pitch, are_far) = (written.strides[0], read.strides[1], self.are_far);
        let step = if starts.is_empty() { pitch } else { 0 };
        let evenly: [isize; 32] = array::from_fn(|row| if row < tall { row as isize * pitch } else { 0 });
        // It goes by patches of so many rows and columns. Lines at a round pitch, or one that padding has left nearly
        // round, share a set of the level-1 cache, so there few of the sink's are begun at a time.
        let (strip, group) = match are_far {
            _ if SIZE < 4 && to_pitch > 1024 && matches!(to_pitch % 1024, 1..32) => (4 * line, side),
            [false, _] if to_pitch.trailing_zeros() > pitch.trailing_zeros().max(9) => (4 * line, side),
            [false, false] if read.len > written.len => (line, 4 * line),
            [false, false] => (4 * line, line),
            _ => (line, line),
        };
        // It looks along a long row of the source, and else into a later one.
        let later = (strip as isize * pitch.abs()).max(AHEAD) * pitch.signum();
        let ahead = if read.len * SIZE >= 8 * LINE { 4 * LINE as isize } else { later };
        let strips = |n| (0..written.len).step_by(strip).map(move |at| (n, at..written.len.min(at + strip)));
        for (n, rows) in (0..stack.len as isize).flat_map(strips) {
            let corners = inlined!(|row: usize, column: usize| (
                ends.0
                    .wrapping_offset(n * stack.strides[0] + row as isize * step)
                    .wrapping_add(column * SIZE),
                ends.1
                    .wrapping_offset(n * stack.strides[1] + column as isize * to_pitch)
                    .wrapping_add(row * SIZE)
            ));
            let pace = self.feed.pace(COPYING * SIZE * rows.len() * read.len, read.len.div_ceil(group));
            for columns in (0..read.len).step_by(group).map(|first| first..read.len.min(first + group)) {
                self.feed.step(pace);
                let (from, to) = corners(rows.start, columns.start);
                let from = from.wrapping_offset(ahead + starts.get(rows.start).unwrap_or(&0));
                prefetcher.rows(from, pitch, usize::from(are_far[0]) * rows.len());
                prefetcher.rows(to.wrapping_add(2 * LINE), to_pitch, usize::from(are_far[1]) * columns.len());
                for row in rows.clone().step_by(tall).map(|row| row.min(written.len - tall)) {
                    let starts = &starts.get(row..row + tall).unwrap_or(&evenly)[..tall];
                    // SAFETY: the squares lie inside the plane, but for what the caller has promised.
                    let copy = inlined!(|column: usize, len: usize| unsafe {
                        squares::<S, SIZE>(simd, corners(row, column), starts, Axis { len, ..read })
                    });
                    for column in columns.clone().step_by(side) {
                        let is_short = const { SIZE <= 2 } && read.len < side;
                        if is_short { copy(0, read.len) } else { copy(column.min(read.len - side), side) }
                    }
                }
            }
        }
    }
}

/// # Safety
/// There must be a vector's worth of lines of 16 bytes at the `starts`, and a vector at `to` for each step along `read`.
#[inline(always)]
unsafe fn squares<S: Simd, const SIZE: usize>(simd: S, (from, to): Ends, starts: &[isize], read: Axis<2>) {
    let (side, tall, pitch) = (16 / SIZE, bytes::<S>() / SIZE, read.strides[1]);
    let mut lines = [S::u8s::splat(simd, 0); 16];
    for (n, line) in lines[..side].iter_mut().enumerate() {
        // SAFETY: the caller's promise.
        let load = inlined!(|n: usize| unsafe { *from.wrapping_offset(starts[n]).cast::<[u8; 16]>() });
        *line = of_blocks(simd, load(n), load(n + tall - side));
    }
    // Interleaving the first half of the lines with the second, log2(side) times, transposes a square.
    unrolled!((16 / SIZE).ilog2() as usize, |_round| {
        let before = lines;
        for n in 0..side / 2 {
            [lines[2 * n], lines[2 * n + 1]] = zip::<S, SIZE>(before[n], before[n + side / 2]);
        }
    });
    for (n, &line) in lines[..side].iter().enumerate().filter(|own| own.0 < read.len) {
        // SAFETY: the caller's promise.
        let room = unsafe { slice::from_raw_parts_mut(to.offset(n as isize * pitch), bytes::<S>()) };
        put::<S>(line, room, 0);
    }
}
