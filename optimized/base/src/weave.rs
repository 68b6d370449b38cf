//! Copies across an axis that is too short for a vector. Each vector of the sink is swizzled together from a few of the
//! source, which repeats elements, takes every so many, or interleaves rows.

use fearless_simd::prelude::*;

use crate::Config;
use crate::copy::NO_AXIS;
use crate::memory::Source;
use crate::simd::lanes::{bytes, get, store};
use crate::simd::unrolled;
use crate::tiles::Axis;

pub struct Weave {
    /// Where each of those vectors starts, and which of its bytes go where.
    strands: Vec<(isize, [u8; 64])>,
    outer: Axis<2>,
    /// Along it, in one vector of the sink.
    positions: usize,
}

impl Weave {
    /// For the last one or two `axes`, if they are a run of the sink and single elements would be slower. The other
    /// axes and the bytes of a run come with it.
    pub fn new(axes: &[Axis<2>], size: usize, config: Config) -> Option<(Self, &[Axis<2>], usize)> {
        let (&last, others) = axes.split_last().filter(|own| own.0.strides[1] == size as isize)?;
        let (len, vector) = (last.len * size, config.level.vector_bytes());
        let joined = others.split_last().filter(|own| own.0.strides[1] == len as isize && 2 * len <= vector);
        let (others, outer, inner) = joined.map_or((others, last, NO_AXIS), |own| (own.1, *own.0, last));
        let stride =
            usize::try_from(outer.strides[0]).ok().filter(|&stride| stride > 0 && config.is_dense)?;
        let positions = Some(vector / (inner.len * size)).filter(|&positions| positions > 1)?;
        let rows = if inner.strides[0] == 0 { 1 } else { inner.len };
        let each = ((positions - 1) * stride + size).div_ceil(vector);
        // A swizzle costs as much as three elements do, and starting a run as 32.
        let swizzles = rows * each * outer.len.div_ceil(positions).next_multiple_of(4);
        let (run, runs) = (outer.len * inner.len, others.iter().map(|axis| axis.len).product::<usize>());
        (3 * swizzles + 32 <= run && run * runs >= config.tile_bytes / 32).then(|| {
            let start = |n: usize| (n / each) as isize * inner.strides[0] + (n % each * vector) as isize;
            let mut strands: Vec<_> = (0..rows * each).map(|n| (start(n), [u8::MAX; 64])).collect();
            for (row, n) in (0..inner.len).flat_map(|row| (0..positions).map(move |n| (row, n))) {
                for (lane, at) in ((n * inner.len + row) * size..).zip(n * stride..).take(size) {
                    strands[row % rows * each + (at >> vector.ilog2())].1[lane] = (at & (vector - 1)) as u8;
                }
            }
            (Self { strands, outer, positions }, others, run * size)
        })
    }

    /// Fills a run of the sink, four vectors at a time, the last four overlapping those before.
    /// It reads whole vectors, so the source must be dense.
    #[inline(always)]
    pub fn fill<S: Simd>(&self, simd: S, source: Source, first: isize, run: &mut [u8]) {
        let (Axis { len, strides: [read, written] }, each, mut spare) =
            (self.outer, self.positions, Vec::new());
        for at in (0..len).step_by(4 * each).map(|at| at.min(len.saturating_sub(4 * each))) {
            let (from, mut woven) = (first + at as isize * read, [S::u8s::splat(simd, 0); 4]);
            for (start, picks) in &self.strands {
                let own = source.runs([from + start, each as isize * read], [4, bytes::<S>()], &mut spare);
                unrolled!(4, |n| woven[n] |= get(simd, own(n), 0).swizzle_dyn_precise(get(simd, picks, 0)));
            }
            unrolled!(4, |n| store::<S>(woven[n], bytes::<S>(), run, (at + n * each) * written as usize));
        }
    }
}
