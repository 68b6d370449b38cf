//! Copies a plane whose `written` axis is contiguous in the sink, and `read` axis in the source, square
//! by square. The last square along each axis overlaps the one before.
#![allow(unsafe_code)]

use std::slice;

use fearless_simd::prelude::*;
use fearless_simd::{u8x16, u16x8, u32x4, u64x2};

use crate::parallel::LINE;
use crate::prefetch::{AHEAD, prefetch_far};
use crate::simd::lanes::{bytes, get, put};
use crate::simd::{Level, baseline, dispatch, inlined};
use crate::tiles::Axis;

/// Whether a plane whose shorter axis has `len` elements is copied in squares of whole cache lines. Only
/// AVX-512 has the registers for those, and shuffles that cross a vector in one step.
pub fn is_wide(level: Level, size: usize, len: usize) -> bool {
    level.vector_bytes() == LINE && size > 1 && len * size >= LINE
}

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
    if is_wide(level, SIZE, written.len.min(read.len)) {
        // SAFETY: the caller's promise, and both axes are a vector long.
        dispatch!(level, simd => unsafe { wide::<_, SIZE>(simd, from, to, written, read) });
    } else {
        // SAFETY: the caller's promise.
        unsafe { narrow::<SIZE>(from, to, written, read) };
    }
}

/// # Safety
/// As for [`transpose`]; both axes must be at least a vector long.
#[inline(always)]
unsafe fn wide<S: Simd, const SIZE: usize>(
    simd: S,
    from: *const u8,
    to: *mut u8,
    written: Axis<2>,
    read: Axis<2>,
) {
    if const { bytes::<S>() != LINE || !matches!(SIZE, 2 | 4 | 8) } {
        unreachable!("only wide planes come here");
    }
    let side = LINE / SIZE;
    // Lanes have at least four bytes, so the even and the odd columns of 16-bit elements are two squares.
    let (lines, squares) = (side.min(16), side.div_ceil(16));
    let ahead = (side as isize * written.strides[0].abs()).max(AHEAD) * written.strides[0].signum();
    for row in (0..written.len).step_by(side).map(|row| row.min(written.len - side)) {
        for column in (0..read.len).step_by(side).map(|column| column.min(read.len - side)) {
            let from = from.wrapping_offset(row as isize * written.strides[0]).wrapping_add(column * SIZE);
            let to = to.wrapping_offset(column as isize * read.strides[1]).wrapping_add(row * SIZE);
            for odd in 0..squares {
                let load = inlined!(|line: usize| {
                    let address = from.wrapping_offset(line as isize * written.strides[0]);
                    if odd == 0 {
                        prefetch_far(address.wrapping_offset(ahead));
                    }
                    // SAFETY: this is a line of a square inside the plane.
                    S::u32s::from_bytes(get(simd, unsafe { slice::from_raw_parts(address, LINE) }, 0))
                });
                let mut square = [S::u32s::splat(simd, 0); 16];
                for (n, line) in square[..lines].iter_mut().enumerate() {
                    *line = match (SIZE, odd) {
                        (2, 0) => (load(2 * n) & 0xffff) | (load(2 * n + 1) << 16),
                        (2, _) => (load(2 * n) >> 16) | (load(2 * n + 1) & 0xffff_0000),
                        _ => load(n),
                    };
                }
                let shuffled = inlined!(|before: [S::u32s; 16]| {
                    let mut after = before;
                    for n in 0..lines / 2 {
                        let (a, b) = (before[n], before[n + lines / 2]);
                        (after[2 * n], after[2 * n + 1]) = if SIZE == 8 {
                            let (low, high) = a.bitcast::<S::u64s>().interleave(b.bitcast::<S::u64s>());
                            (low.bitcast(), high.bitcast())
                        } else {
                            a.interleave(b)
                        };
                    }
                    after
                });
                square = shuffled(shuffled(shuffled(square)));
                if lines == 16 {
                    square = shuffled(square);
                }
                for (n, line) in square[..lines].iter().enumerate() {
                    let address = to.wrapping_offset((squares * n + odd) as isize * read.strides[1]);
                    prefetch_far(address.wrapping_add(2 * LINE));
                    // SAFETY: this is a line of a square inside the plane.
                    put::<S>(line.to_bytes(), unsafe { slice::from_raw_parts_mut(address, LINE) }, 0);
                }
            }
        }
    }
}

/// In squares of 16 bytes a side.
///
/// # Safety
/// As for [`transpose`].
unsafe fn narrow<const SIZE: usize>(from: *const u8, to: *mut u8, written: Axis<2>, read: Axis<2>) {
    let side = 16 / SIZE;
    // Four squares at a time fill whole cache lines of the sink.
    let ahead = (4 * side as isize * written.strides[0].abs()).max(AHEAD) * written.strides[0].signum();
    for rows in (0..written.len).step_by(4 * side) {
        for column in (0..read.len).step_by(side) {
            let starts_line = (column * SIZE).is_multiple_of(LINE);
            let column = column.min(read.len - side) as isize;
            for row in (0..4).map(|square| (rows + square * side).min(written.len - side) as isize) {
                let mut square = [[0; 16]; 16];
                for (line, at) in square[..side].iter_mut().zip(row..) {
                    let address = from.wrapping_offset(at * written.strides[0] + column * SIZE as isize);
                    if starts_line && (at == row || written.strides[0].unsigned_abs() * side > LINE) {
                        prefetch_far(address.wrapping_offset(ahead));
                    }
                    // SAFETY: `side` elements from (at, column) are inside the plane.
                    *line = unsafe { address.cast::<[u8; 16]>().read() };
                }
                for (line, at) in transposed::<_, SIZE>(baseline(), square)[..side].iter().zip(column..) {
                    // SAFETY: `side` elements from (row, at) are inside the plane.
                    unsafe {
                        to.offset(at * read.strides[1] + row * SIZE as isize).cast::<[u8; 16]>().write(*line)
                    };
                }
                if row as usize + side == written.len {
                    break;
                }
            }
        }
    }
}

/// Interleaving the first half of the lines with the second, log2(side) times, transposes a square.
#[inline(always)]
fn transposed<S: Simd, const SIZE: usize>(simd: S, mut square: [[u8; 16]; 16]) -> [[u8; 16]; 16] {
    #[inline(always)]
    fn interleave<S: Simd, V: SimdBase<S, ByteVector = u8x16<S>>>(a: u8x16<S>, b: u8x16<S>) -> [[u8; 16]; 2] {
        let (low, high) = V::from_bytes(a).interleave(V::from_bytes(b));
        [*low.to_bytes(), *high.to_bytes()]
    }
    let side = 16 / SIZE;
    for _ in 0..side.ilog2() {
        let before = square;
        for line in 0..side / 2 {
            let (a, b) = (before[line].simd_into(simd), before[line + side / 2].simd_into(simd));
            [square[2 * line], square[2 * line + 1]] = match SIZE {
                1 => interleave::<S, u8x16<S>>(a, b),
                2 => interleave::<S, u16x8<S>>(a, b),
                4 => interleave::<S, u32x4<S>>(a, b),
                _ => interleave::<S, u64x2<S>>(a, b),
            };
        }
    }
    square
}
