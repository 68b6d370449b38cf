//! Copies a plane whose `written` axis is contiguous in the sink, and `read` axis in the source, square
//! by square. The last square along each axis overlaps the one before.
#![allow(unsafe_code)]

use std::slice;

use fearless_simd::prelude::*;

use crate::parallel::LINE;
use crate::prefetch::{AHEAD, prefetch_far};
use crate::simd::blocks::{of_blocks, zip};
use crate::simd::lanes::{bytes, put};
use crate::simd::{Level, baseline, inlined, unrolled};
use crate::tiles::Axis;

/// # Safety
/// Each element of the plane must be `SIZE` bytes that can be read at `from` and written at `to`, and both
/// axes must be at least 16 bytes long.
pub unsafe fn transpose<const SIZE: usize>(
    level: Level,
    from: *const u8,
    to: *mut u8,
    written: Axis<2>,
    read: Axis<2>,
) {
    #[cfg(target_arch = "x86_64")]
    if let Some(simd) = level.avx2().filter(|_| written.len * SIZE >= 32) {
        // SAFETY: the caller's promise, and the written axis is a vector long.
        return crate::dispatch!(simd => unsafe { by_squares::<_, SIZE>(simd, from, to, written, read) });
    }
    let _ = level;
    // SAFETY: the caller's promise.
    unsafe { by_squares::<_, SIZE>(baseline(), from, to, written, read) };
}

/// In squares of 16 bytes a side, one for each block of a vector.
///
/// # Safety
/// As for [`transpose`]; the written axis must be at least a vector long.
#[inline(always)]
unsafe fn by_squares<S: Simd, const SIZE: usize>(
    simd: S,
    from: *const u8,
    to: *mut u8,
    written: Axis<2>,
    read: Axis<2>,
) {
    if const { SIZE > 8 } {
        unreachable!("an element of 16 bytes is a square by itself");
    }
    let (side, tall, [pitch, _]) = (16 / SIZE, bytes::<S>() / SIZE, written.strides);
    // It goes by patches of a cache line a side.
    let patch = LINE / SIZE;
    // It looks along a long row of the source, and else into a later one.
    let later = (patch as isize * pitch.abs()).max(AHEAD) * pitch.signum();
    let ahead = if read.len * SIZE >= 8 * LINE { 4 * LINE as isize } else { later };
    let rows_per_line = LINE.div_ceil(pitch.unsigned_abs().max(1));
    for rows in (0..written.len).step_by(patch) {
        let end = written.len.min(rows + patch);
        for columns in (0..read.len).step_by(patch) {
            let mut row = rows;
            while row < end {
                prefetch_far(from.wrapping_offset(ahead + row as isize * pitch).wrapping_add(columns * SIZE));
                row += rows_per_line;
            }
            for row in (rows..end).step_by(tall).map(|row| row.min(written.len - tall)) {
                let (from, to) = (from.wrapping_offset(row as isize * pitch), to.wrapping_add(row * SIZE));
                for column in (columns..read.len.min(columns + patch)).step_by(side) {
                    let column = column.min(read.len - side);
                    let to = to.wrapping_offset(column as isize * read.strides[1]);
                    // SAFETY: the squares lie inside the plane.
                    unsafe {
                        squares::<S, SIZE>(simd, from.wrapping_add(column * SIZE), pitch, to, read.strides[1])
                    };
                }
            }
        }
    }
}

/// # Safety
/// There must be a vector's worth of lines of 16 bytes at `from`, and 16 bytes' worth of vectors at `to`.
#[inline(always)]
unsafe fn squares<S: Simd, const SIZE: usize>(
    simd: S,
    from: *const u8,
    from_pitch: isize,
    to: *mut u8,
    to_pitch: isize,
) {
    let (side, tall) = (16 / SIZE, bytes::<S>() / SIZE);
    let mut lines = [S::u8s::splat(simd, 0); 16];
    for (n, line) in lines[..side].iter_mut().enumerate() {
        // SAFETY: the caller's promise.
        let load = inlined!(|row: usize| unsafe {
            from.offset(row as isize * from_pitch).cast::<[u8; 16]>().read()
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
        put::<S>(
            line,
            unsafe { slice::from_raw_parts_mut(to.offset(n as isize * to_pitch), bytes::<S>()) },
            0,
        );
    }
}
