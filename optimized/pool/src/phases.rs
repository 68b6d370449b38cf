//! Lays out rows so that, at any stride, each tap of neighbouring windows lies side by side.
//!
//! A padded row is dealt out into as many phases as the stride is long: position `p` goes to place `p / stride`
//! of phase `p % stride`. The padding holds an element that changes no result.

use base::copy::{Place, copy};
use base::memory::{Sink, Source};
use base::simd::{Level, dispatch, inlined};
use base::tiles::is_run;
use fearless_simd::prelude::*;
use fearless_simd::{u8x16, u16x8, u32x4, u64x2};

#[derive(Clone, Copy)]
pub struct Phases {
    pub stride: usize,
    /// Those that some tap reads.
    pub count: usize,
    /// The positions of each.
    pub len: usize,
}

impl Phases {
    /// Whether rows of positions of `unit` bytes are dealt out in vectors.
    pub fn are_quick(self, positions: usize, unit: usize) -> bool {
        (self.stride, self.count) == (2, 2) && matches!(unit, 1 | 2 | 4 | 8) && positions / 2 * unit >= 16
    }

    /// Deals out a box of planes, rows, positions and channels, whose rows have `lead` positions of padding before them.
    pub fn deal(
        self,
        level: Level,
        (source, first, strides): Place<Source>,
        [planes, rows, positions, channels]: [usize; 4],
        (size, lead): (usize, usize),
        out: &mut [u8],
    ) {
        let unit = channels * size;
        let pitch = self.count * self.len * unit;
        // Where the box's position `at` goes.
        let place = |at: usize| ((lead + at) % self.stride * self.len + (lead + at) / self.stride) * unit;
        if self.are_quick(positions, unit) && is_run(&[positions, channels], &strides[2..], size) {
            let (strides, lens) = ([strides[0], strides[1]], [planes, rows, positions * unit]);
            let rows = Rows { source, first, strides, lens, pitch };
            let places = [place(0), place(1)];
            return dispatch!(level, simd => match unit {
                1 => rows.deal_two::<_, u8x16<_>>(simd, places, out),
                2 => rows.deal_two::<_, u16x8<_>>(simd, places, out),
                4 => rows.deal_two::<_, u32x4<_>>(simd, places, out),
                _ => rows.deal_two::<_, u64x2<_>>(simd, places, out),
            });
        }
        for phase in 0..self.count {
            let at = (phase + self.stride - lead % self.stride) % self.stride;
            let count = positions.saturating_sub(at).div_ceil(self.stride);
            if count > 0 {
                let from =
                    [strides[0], strides[1], strides[2].wrapping_mul(self.stride as isize), strides[3]];
                let to = [rows * pitch, pitch, unit, size].map(|bytes| bytes as isize);
                let source = (source, first + at as isize * strides[2], &from[..]);
                let sink = (Sink::buffer(out), place(at) as isize, &to[..]);
                copy(level, source, sink, &[planes, rows, count, channels], size);
            }
        }
    }
}

/// Planes of rows, each of which is one run of the source.
struct Rows<'a> {
    source: Source<'a>,
    first: isize,
    strides: [isize; 2],
    /// The last is in bytes.
    lens: [usize; 3],
    /// Of the rows that they are dealt into.
    pitch: usize,
}

impl Rows<'_> {
    /// Puts the even and the odd lanes of each row at their `places`. Wider vectors would gain nothing: their
    /// shuffles are slower, and they fit fewer rows.
    #[inline(always)]
    fn deal_two<S: Simd, V: SimdBase<S, ByteVector = u8x16<S>>>(
        &self,
        simd: S,
        [even, odd]: [usize; 2],
        out: &mut [u8],
    ) {
        let ([planes, rows, bytes], unit) = (self.lens, size_of::<V::Element>());
        let half = bytes / (2 * unit) * unit;
        let deal = inlined!(|pair: &[u8; 32]| {
            let (a, b) = (u8x16::from_slice(simd, &pair[..16]), u8x16::from_slice(simd, &pair[16..]));
            let (evens, odds) = V::from_bytes(a).deinterleave(V::from_bytes(b));
            (*evens.to_bytes(), *odds.to_bytes())
        });
        for (plane, out) in (0..planes as isize).zip(out.chunks_mut(rows * self.pitch)) {
            for (row, out) in (0..).zip(out.chunks_exact_mut(self.pitch)) {
                let row =
                    self.source.run(self.first + plane * self.strides[0] + row * self.strides[1], bytes);
                out[even + bytes - unit - half..][..unit].copy_from_slice(&row[bytes - unit..]);
                let [evens, odds] =
                    out.get_disjoint_mut([even..even + half, odd..odd + half]).expect("phases lie apart");
                let whole = evens.as_chunks_mut().0.iter_mut().zip(odds.as_chunks_mut().0);
                for ((evens, odds), pair) in whole.zip(row.as_chunks().0) {
                    (*evens, *odds) = deal(pair);
                }
                // The last vectors overlap the ones before.
                if let (Some(evens), Some(odds), Some(pair)) =
                    (evens.last_chunk_mut(), odds.last_chunk_mut(), row[..2 * half].last_chunk())
                {
                    (*evens, *odds) = deal(pair);
                }
            }
        }
    }
}
