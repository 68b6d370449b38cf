//! Copies a plane whose first axis is contiguous in the sink, and its second in the source, square
//! by square. The last square along each axis overlaps the one before.
#![allow(unsafe_code)]

use std::slice;

use fearless_simd::prelude::*;

use crate::copy::{Copier, Ends};
use crate::feed::COPYING;
use crate::parallel::LINE;
use crate::prefetch::{AHEAD, prefetch_rows};
use crate::simd::blocks::{of_blocks, zip};
use crate::simd::lanes::{bytes, put};
use crate::simd::{baseline, inlined, unrolled};
use crate::tiles::Axis;

impl Copier {
    /// # Safety
    /// Each element of the plane must be `SIZE` bytes that can be read at the one end and written at the other, and
    /// both axes must be at least 16 bytes long.
    pub(crate) unsafe fn transpose<const SIZE: usize>(&mut self, ends: Ends, plane: [Axis<2>; 2]) {
        #[cfg(target_arch = "x86_64")]
        if plane[0].len * SIZE >= 32
            && let Some(simd) = crate::dispatch!(self.level, simd => simd.level().as_avx2())
        {
            // SAFETY: the caller's promise, and the written axis is a vector long.
            return crate::dispatch!(simd => unsafe { self.by_squares::<_, SIZE>(simd, ends, plane) });
        }
        // SAFETY: the caller's promise.
        unsafe { self.by_squares::<_, SIZE>(baseline(), ends, plane) };
    }

    /// In squares of 16 bytes a side, one for each block of a vector.
    ///
    /// # Safety
    /// As for [`Copier::transpose`]; the written axis must be at least a vector long.
    #[inline(always)]
    unsafe fn by_squares<S: Simd, const SIZE: usize>(&mut self, simd: S, ends: Ends, plane: [Axis<2>; 2]) {
        if const { SIZE > 8 } {
            unreachable!("an element of 16 bytes is a square by itself");
        }
        let ([written, read], side, tall, line) = (plane, 16 / SIZE, bytes::<S>() / SIZE, LINE / SIZE);
        let (pitch, to_pitch, are_far) = (written.strides[0], read.strides[1], self.are_far);
        // It goes by patches of so many rows and columns. Lines at a round pitch share a set of the level-1 cache,
        // so there few of the sink's are begun at a time.
        let (strip, group) = match are_far {
            [false, false] if to_pitch.trailing_zeros() > pitch.trailing_zeros().max(9) => (4 * line, side),
            [false, false] => (4 * line, line),
            _ => (line, line),
        };
        // It looks along a long row of the source, and else into a later one.
        let later = (strip as isize * pitch.abs()).max(AHEAD) * pitch.signum();
        let ahead = if read.len * SIZE >= 8 * LINE { 4 * LINE as isize } else { later };
        let corners = inlined!(|row: usize, column: usize| (
            ends.0.wrapping_offset(row as isize * pitch).wrapping_add(column * SIZE),
            ends.1.wrapping_offset(column as isize * to_pitch).wrapping_add(row * SIZE)
        ));
        for rows in (0..written.len).step_by(strip).map(|first| first..written.len.min(first + strip)) {
            let pace = self.feed.pace(COPYING * SIZE * rows.len() * read.len, read.len.div_ceil(group));
            for columns in (0..read.len).step_by(group).map(|first| first..read.len.min(first + group)) {
                self.feed.step(pace);
                let (from, to) = corners(rows.start, columns.start);
                prefetch_rows(from.wrapping_offset(ahead), pitch, usize::from(are_far[0]) * rows.len());
                prefetch_rows(to.wrapping_add(2 * LINE), to_pitch, usize::from(are_far[1]) * columns.len());
                for row in rows.clone().step_by(tall).map(|row| row.min(written.len - tall)) {
                    for column in columns.clone().step_by(side).map(|column| column.min(read.len - side)) {
                        // SAFETY: the squares lie inside the plane.
                        unsafe { squares::<S, SIZE>(simd, [pitch, to_pitch], corners(row, column)) };
                    }
                }
            }
        }
    }
}

/// # Safety
/// There must be a vector's worth of lines of 16 bytes at `from`, and 16 bytes' worth of vectors at `to`.
#[inline(always)]
unsafe fn squares<S: Simd, const SIZE: usize>(simd: S, pitches: [isize; 2], (from, to): Ends) {
    let (side, tall) = (16 / SIZE, bytes::<S>() / SIZE);
    let mut lines = [S::u8s::splat(simd, 0); 16];
    for (n, line) in lines[..side].iter_mut().enumerate() {
        // SAFETY: the caller's promise.
        let load = inlined!(|row: usize| unsafe {
            from.offset(row as isize * pitches[0]).cast::<[u8; 16]>().read()
        });
        *line = of_blocks(simd, load(n), load(n + tall - side));
    }
    // Interleaving the first half of the lines with the second, log2(side) times, transposes a square.
    unrolled!((16 / SIZE).ilog2() as usize, |_round| {
        let before = lines;
        for n in 0..side / 2 {
            (lines[2 * n], lines[2 * n + 1]) = zip::<S, SIZE>(before[n], before[n + side / 2]);
        }
    });
    for (n, &line) in lines[..side].iter().enumerate() {
        // SAFETY: the caller's promise.
        let room = unsafe { slice::from_raw_parts_mut(to.offset(n as isize * pitches[1]), bytes::<S>()) };
        put::<S>(line, room, 0);
    }
}
