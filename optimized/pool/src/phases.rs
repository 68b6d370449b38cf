//! Lays out rows so that, at any stride, each tap of neighbouring windows lies side by side.
//!
//! A padded row is dealt out into as many phases as the stride is long: position `p` goes to place `p / stride`
//! of phase `p % stride`. The padding holds an element that changes no result.

use base::copy::{Copier, Place};
use base::feed::{COPYING, Feed};
use base::memory::{Sink, Source};
use base::prefetch::{AHEAD, prefetch};
use base::simd::blocks::{in_order, unzip};
use base::simd::lanes::{below, bytes, get, put};
use base::simd::{dispatch, inlined, tabled, unrolled};
use fearless_simd::prelude::*;

#[derive(Clone, Copy)]
pub struct Phases {
    pub stride: usize,
    /// Those that some tap reads.
    pub count: usize,
    /// The positions of each.
    pub len: usize,
    /// If they are dealt in whole vectors, padding and all: four bytes of the padding.
    pub padding: Option<u32>,
}

impl Phases {
    /// Deals out a box of planes, rows, positions and channels, whose rows have `lead` positions of padding before them.
    pub fn deal(
        self,
        copier: &mut Copier,
        (source, first, strides): Place<Source>,
        [planes, rows, positions, channels]: [usize; 4],
        (size, lead): (usize, usize),
        out: &mut [u8],
    ) {
        let (Self { stride, count, len, .. }, unit) = (self, channels * size);
        let pitch = count * len * unit;
        if let Some(padding) = self.padding {
            let (first, inside) = (first - (lead * unit) as isize, [lead * unit, (lead + positions) * unit]);
            let own = Rows { from: (source, first, strides), planes, rows, inside, unit, pitch, padding };
            return if stride == 2 { own.deal::<2>(copier, out) } else { own.deal::<4>(copier, out) };
        }
        for phase in 0..count {
            let at = (phase + stride - lead % stride) % stride;
            if at < positions {
                let from = [strides[0], strides[1], strides[2].wrapping_mul(stride as isize), strides[3]];
                let to = [rows * pitch, pitch, unit, size].map(|bytes| bytes as isize);
                let source = (source, first + at as isize * strides[2], &from[..]);
                let sink =
                    (Sink::buffer(out), (phase * len + (lead + at) / stride) as isize * to[2], &to[..]);
                copier.copy(source, sink, &[planes, rows, (positions - at).div_ceil(stride), channels], size);
            }
        }
    }
}

/// The rows that are dealt out together, since they have their padding in the same lanes.
const GROUP: usize = 16;

/// Planes of padded rows, each of which is one run of a dense source.
struct Rows<'a> {
    from: Place<'a, Source<'a>>,
    planes: usize,
    rows: usize,
    /// The bytes of a row that are not padding.
    inside: [usize; 2],
    /// The bytes of a position, and of a row that is dealt out.
    unit: usize,
    pitch: usize,
    padding: u32,
}

impl Rows<'_> {
    fn deal<const STRIDE: usize>(&self, Copier { config, feed, .. }: &mut Copier, out: &mut [u8]) {
        dispatch!(config.level, simd => match self.unit {
            1 => self.by::<_, STRIDE, 1>(simd, feed, out),
            2 => self.by::<_, STRIDE, 2>(simd, feed, out),
            4 => self.by::<_, STRIDE, 4>(simd, feed, out),
            8 => self.by::<_, STRIDE, 8>(simd, feed, out),
            _ => self.by::<_, STRIDE, 0>(simd, feed, out),
        })
    }

    /// A vector takes as many whole positions as fit. They have `UNIT` bytes, or any number if that is 0.
    #[inline(always)]
    fn by<S: Simd, const STRIDE: usize, const UNIT: usize>(&self, simd: S, feed: &mut Feed, out: &mut [u8]) {
        let Self { from: (source, first, strides), planes, rows, inside, unit, pitch, padding } = *self;
        let (vector, padding) = (bytes::<S>(), S::u32s::splat(simd, padding).to_bytes());
        let (step, phase) = (if UNIT == 0 { vector / unit * unit } else { vector }, pitch / STRIDE);
        // The bytes of the even positions and of the odd ones, in two vectors that each end with a gap.
        let evens = get(simd, &tabled!(32, |less, at| at + at / (less + 1) * (less + 1))[unit - 1], 0);
        let picks = inlined!(|at: S::u8s| at.simd_lt(step as u8).select(at, at + (vector - step) as u8));
        let parted = inlined!(|[a, b]: [S::u8s; 2], is_odd: usize| match UNIT {
            0 => a.concat_swizzle_dyn(b, picks(evens + (is_odd * unit) as u8)),
            _ => in_order::<S>(unzip::<S, UNIT>(a, b)[is_odd]),
        });
        let before = inlined!(|end: usize, start: usize| below(simd, end.saturating_sub(start)));
        let is_inside = inlined!(|start: usize| before(inside[1], start) & !before(inside[0], start));
        let (steps, mut spare) = ((phase - vector) / step + 1, Vec::new());
        let pace = feed.pace(COPYING * planes * rows * pitch, planes * rows.div_ceil(GROUP) * steps);
        for (plane, out) in (0..planes as isize).zip(out.chunks_mut(rows * pitch)) {
            for (row, out) in (0..).step_by(GROUP).zip(out.chunks_mut(GROUP * pitch)) {
                let first = first + plane * strides[0] + row * strides[1];
                let row = source.runs([first, strides[1]], [out.len() / pitch, pitch], &mut spare);
                for (from, to) in (0..steps).map(|done| (STRIDE * done * step, done * step)) {
                    let mut kept = [padding; STRIDE];
                    unrolled!(STRIDE, |n| kept[n] = is_inside(from + n * step));
                    feed.step(pace);
                    for (number, out) in out.chunks_exact_mut(pitch).enumerate() {
                        let (mut own, run) = (kept, &row(number)[from..]);
                        // Going down the rows defeats the processor's own prefetcher.
                        prefetch(run.as_ptr().wrapping_offset(2 * AHEAD), STRIDE * vector);
                        // Until the store, bytes are held as their difference from the padding.
                        unrolled!(STRIDE, |n| own[n] &= get(simd, run, n * step) ^ padding);
                        unrolled!(STRIDE.ilog2() as usize, |_round| {
                            let (old, half) = (own, STRIDE / 2);
                            unrolled!(STRIDE, |n| own[n] = parted(old.as_chunks().0[n % half], n / half));
                        });
                        unrolled!(STRIDE, |n| put::<S>(own[n] ^ padding, out, n * phase + to));
                    }
                }
            }
        }
    }
}
