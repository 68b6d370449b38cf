//! Maxima of windows that are long along W. They are taken down the columns first, which needs no
//! permutations, and then along the one row that is left. That is not scan order, so the second step
//! settles ties and NaNs by their indices.

use base::memory::{MOST_READ, Source};
use base::parallel::LINE;
use base::simd::float::{F32, Float};
use base::simd::lanes::front;
use base::simd::{inlined, unrolled};
use fearless_simd::prelude::*;

use crate::block::{Ahead, Block, Line};
use crate::fold::{Counts, Fold, Max, State, lanes_of, merged};
use crate::results::{Lanes, Results};
use crate::rows::{self, STRIP, two_vectors};
use crate::separable::{Memo, Strip};

/// Later than any index in a volume that the lanes can take.
const PAST_ALL: u32 = 1 << 31;

/// The scratch that [`maxima`] needs for rows of this many elements.
pub fn scratch_bytes(elements: usize) -> usize {
    2 * (4 * elements + 6 * LINE).next_multiple_of(LINE)
}

/// Neighbouring columns, each a window of one tap.
#[derive(Clone, Copy)]
struct Columns<S> {
    simd: S,
    first: usize,
    lanes: usize,
}

impl<S: Simd, const V: usize> Strip<S, V> for Columns<S> {
    const IS_TUNED: bool = false;

    #[inline(always)]
    fn for_each_tap<F: Fold, const PLAIN: bool>(
        &self,
        fold: F,
        source: Source,
        row: isize,
        ahead: Option<&Ahead>,
        mut visit: impl FnMut(usize, [S::u8s; V]),
    ) {
        let (simd, bytes, at) =
            (self.simd, lanes_of::<S, F>() * F::SIZE, row + (self.first * F::SIZE) as isize);
        if let Some(ahead) = ahead {
            ahead.prefetcher.later(source.hint(at + ahead.bytes), V * bytes);
        }
        let mut raw = [0; MOST_READ];
        source.read(at, &mut raw[..V * bytes]);
        let mut terms = [S::u8s::splat(simd, 0); V];
        unrolled!(V, |n| terms[n] = fold.term(simd, front(simd, &raw[n * bytes..][..bytes])));
        visit(0, terms);
    }

    #[inline(always)]
    fn lanes(&self, _: usize, line: &Line) -> Lanes<S> {
        let columns = S::u32s::splat(self.simd, 0);
        Lanes {
            outputs: self.lanes as u8,
            counts: Counts::unused(self.simd),
            columns,
            least_index: line.index,
        }
    }
}

/// `down` takes the maxima of the columns, with their indices, in lanes of any width.
#[inline(always)]
pub fn maxima<'a, S: Simd, F: Float, Down: Fold, const V: usize>(
    simd: S,
    down: Down,
    block: &Block<'a>,
    mut memo: Memo,
    scratch: &mut [u8],
    results: Results<'a>,
) {
    let (across, wide) = (Max::<F, true>::default(), lanes_of::<S, Down>());
    let (values, indices) = scratch.split_at_mut(scratch.len() / 2);
    let columns = (0..block.row_elements.div_ceil(V * wide)).map(move |strip| Columns {
        simd,
        first: strip * V * wide,
        lanes: wide,
    });
    let strips = rows::strips(simd, block);
    block.for_each_line(
        results,
        #[inline(always)]
        |line, results| {
            let mut row = Results::new([values, indices], 4);
            memo.line::<S, Down, _, V>(simd, down, block, line, columns.clone(), &mut row);
            let (values, indices) = (Source::buffer(values), Source::buffer(indices));
            for strip in strips.clone() {
                let identities = [across.identity(simd).bitcast(), S::u32s::splat(simd, PAST_ALL)];
                let mut best = [State::<S> { value: identities[0].to_bytes(), index: identities[1] }; STRIP];
                // Indices are loaded as if they were floats, which leaves their bits alone.
                let both = inlined!(|element: usize| {
                    [
                        two_vectors(simd, across, values, (element * F::SIZE) as isize),
                        two_vectors(simd, Max::<F32, true>::default(), indices, 4 * element as isize),
                    ]
                });
                strip.for_each_pick::<2, false>(
                    identities,
                    inlined!(|[first, second]: [usize; 2]| [both(first), both(second)]),
                    #[inline(always)]
                    |tap, picked| {
                        for (best, [value, index]) in best.iter_mut().zip(picked) {
                            let own = State {
                                value: value.to_bytes(),
                                index: index + tap as u32 * block.tap_indices[2],
                            };
                            *best = if tap == 0 { own } else { merged(*best, own) };
                        }
                    },
                );
                results.push_strip(simd, across, best, (strip, line));
            }
        },
    );
}
