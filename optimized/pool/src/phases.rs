//! Lays out rows so that, at any stride, each tap of neighbouring windows lies side by side.
//!
//! A padded row is dealt out into as many phases as the stride is long: position `p` goes to place `p / stride`
//! of phase `p % stride`. The padding holds an element that changes no result.

use base::copy::{Copier, Place};
use base::feed::{COPYING, Feed};
use base::memory::{Sink, Source};
use base::simd::{dispatch, inlined};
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
        copier: &mut Copier,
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
            let rows = Rows { source, first, strides, lens, pitch, places: [place(0), place(1)] };
            return dispatch!(copier.level, simd => match unit {
                1 => rows.deal::<_, u8x16<_>>(simd, &mut copier.feed, out),
                2 => rows.deal::<_, u16x8<_>>(simd, &mut copier.feed, out),
                4 => rows.deal::<_, u32x4<_>>(simd, &mut copier.feed, out),
                _ => rows.deal::<_, u64x2<_>>(simd, &mut copier.feed, out),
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
                copier.copy(source, sink, &[planes, rows, count, channels], size);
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
    /// Of the rows that they are dealt into, and where in those the even and the odd lanes go.
    pitch: usize,
    places: [usize; 2],
}

impl Rows<'_> {
    /// Wider vectors would gain nothing: their shuffles are slower, and they fit fewer rows.
    #[inline(always)]
    fn deal<S: Simd, V: SimdBase<S, ByteVector = u8x16<S>>>(&self, simd: S, feed: &mut Feed, out: &mut [u8]) {
        let ([planes, rows, bytes], unit) = (self.lens, size_of::<V::Element>());
        let (half, [even, odd]) = (bytes / (2 * unit) * unit, self.places);
        let pace = feed.pace(COPYING * planes * rows * bytes, planes * rows);
        let deal = inlined!(|pair: &[u8; 32]| {
            let (a, b) = (u8x16::from_slice(simd, &pair[..16]), u8x16::from_slice(simd, &pair[16..]));
            let (evens, odds) = V::from_bytes(a).deinterleave(V::from_bytes(b));
            (*evens.to_bytes(), *odds.to_bytes())
        });
        for (plane, out) in (0..planes as isize).zip(out.chunks_mut(rows * self.pitch)) {
            for (row, out) in (0..).zip(out.chunks_exact_mut(self.pitch)) {
                feed.step(pace);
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
