//! Products with the outputs in the lanes.

use base::memory::{Source, opaque};
use base::parallel::LINE;
use base::prefetch::{Prefetcher, prefetch};
use base::simd::lanes::{bytes, front, get, put};
use base::simd::{inlined, unrolled};
use base::tiles::Odometer;
use fearless_simd::prelude::*;

use crate::factor::{Factor, factors_at, input_bytes};
use crate::stack::{BLOCK, Stack};

/// From each offset of `factors`, at each offset of `rows`, lies a factor for each of `len` outputs.
pub struct Columns<'a> {
    pub source: Source<'a>,
    pub rows: Odometer<'a>,
    pub len: usize,
    pub factors: Odometer<'a>,
}

#[inline(always)]
pub fn columns<S: Simd, F: Factor>(
    simd: S,
    prefetcher: Prefetcher,
    own: Columns,
    count: usize,
    stack: &mut Stack,
) {
    let Columns { source, mut rows, len, mut factors } = own;
    let lead = prefetcher.lead(BLOCK as isize);
    let mut next = factors.advance();
    for done in (0..count).step_by(BLOCK) {
        let (first, later) = (next, factors.advance_by::<BLOCK>());
        let mut starts = [first; BLOCK];
        unrolled!(BLOCK - 1, |n| starts[n + 1] = if done + n + 1 < count { later[n] } else { first });
        next = later[BLOCK - 1];
        let mut output = 0;
        while output < stack.outputs {
            let goes_along = len < stack.outputs || done + BLOCK >= count;
            let onward = if goes_along { (len * F::SIZE) as isize } else { next - first };
            let row = Row { source, at: rows.advance(), output, len, lead, onward };
            // Few processors stop at SSE, too few to repay the time that this copy takes to compile.
            match count - done {
                left @ ..=4 if const { !cfg!(target_arch = "x86_64") || bytes::<S>() > 16 } => {
                    row.push::<S, F, 4>(simd, [starts[0], starts[1], starts[2], starts[3]], left, stack)
                }
                left => row.push::<S, F, BLOCK>(simd, starts, left, stack),
            }
            output += len;
        }
        stack.blocks += 1;
    }
}

/// Outputs whose factors lie side by side.
struct Row<'a> {
    source: Source<'a>,
    at: isize,
    /// The number of the first in its tile, and how many there are.
    output: usize,
    len: usize,
    /// How far to prefetch, and how far on the next factors to be read start.
    lead: isize,
    onward: isize,
}

impl Row<'_> {
    /// Takes in a block of `N` factors, or of `count` if that is less.
    #[inline(always)]
    fn push<S: Simd, F: Factor, const N: usize>(
        &self,
        simd: S,
        starts: [isize; N],
        count: usize,
        stack: &mut Stack,
    ) {
        let (step, row_bytes) = (input_bytes::<S, F>(), self.len * F::SIZE);
        let (pitch, top) = (stack.pitch, stack.blocks.trailing_ones() as usize);
        let (earlier, latest) = stack.rows[self.output * F::WIDE..].split_at_mut(top * pitch);
        let mut push = inlined!(|vector: usize, mut own: [S::u8s; N]| {
            unrolled!(N.ilog2() as usize, |round| unrolled!(N / 2, |pair| {
                let (first, second) = ((2 * pair) << round, (2 * pair + 1) << round);
                if second < N && second < count {
                    own[first % N] = F::times::<S>(own[first % N], own[second % N]);
                }
            }));
            // Carrying here, rather than in a pass of its own, keeps the reads going.
            for row in 0..top {
                own[0] = F::times::<S>(get(simd, earlier, row * pitch + vector * bytes::<S>()), own[0]);
            }
            put::<S>(own[0], latest, vector * bytes::<S>());
        });
        let (mut own, whole, ahead) =
            ([F::one(simd); N], row_bytes / step, self.lead.min(row_bytes as isize));
        let mut runs = [&[][..]; N];
        unrolled!(N, |n| runs[n] = self.source.run(self.at + starts[n], row_bytes));
        for vector in 0..whole {
            let at = opaque(vector as isize) as usize * step;
            if at.is_multiple_of(LINE) {
                // Near the end of the rows, look into the next ones.
                let jump =
                    if at + (ahead as usize) < row_bytes { 0 } else { self.onward - row_bytes as isize };
                unrolled!(N, |n| prefetch(runs[n].as_ptr().wrapping_offset(at as isize + ahead + jump)));
            }
            unrolled!(N, |n| own[n] = F::widen(simd, front(simd, &runs[n][at..at + step])));
            push(vector, own);
        }
        if whole * step < row_bytes {
            unrolled!(N, |n| own[n] =
                factors_at::<S, F>(simd, self.source, self.at + starts[n] + (whole * step) as isize));
            push(whole, own);
        }
    }
}
