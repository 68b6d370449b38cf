//! Products with the outputs in the lanes.

use base::memory::opaque;
use base::simd::{Level, inlined, joined, unrolled};
use fearless_simd::prelude::*;

use crate::factor::{Factor, factors, input_bytes};
use crate::rows::Rows;
use crate::stack::Stack;

/// The most factors that are multiplied in registers.
pub const BLOCK: usize = 8;
/// The bytes up to which a row is too little work for a call.
pub const NARROW: usize = 256;

/// Rows that each hold one factor of some outputs.
pub struct Columns<'a> {
    pub rows: Rows<'a>,
    /// There are so many sets of them, so far apart, whose outputs follow each other.
    pub places: (usize, isize),
    /// The number of the first output in its tile.
    pub output: usize,
    /// How far on to prefetch: along a row, and once that would be past its end.
    pub ahead: [isize; 2],
}

/// Multiplies each `N` rows, two vectors at a time.
#[inline(always)]
pub fn columns<S: Simd, F: Factor, const N: usize>(simd: S, level: Level, own: &Columns, to: &mut Stack) {
    let (&Columns { rows, places, output, ahead: [lead, onward] }, mut spare) = (own, Vec::new());
    let (row_bytes, step) = (rows.len * F::SIZE, 2 * input_bytes::<S, F>());
    for done in (0..if const { N == BLOCK } { rows.count / N } else { 1 }).map(|block| block * N) {
        let mut carry = to.carry(done, N);
        for place in 0..places.0 {
            let first = rows.start(done) + place as isize * places.1;
            for at in (0..row_bytes.div_ceil(step)).map(|done| (done * step) as isize) {
                let row = &rows.source.runs([opaque(first + at), rows.pitch], [N, step], &mut spare);
                if rows.source.is_far {
                    let later = if at + lead < row_bytes as isize { lead } else { onward };
                    unrolled!(N, |n| level.prefetcher.beside(row(n).as_ptr().wrapping_offset(later), step));
                }
                let vector = inlined!(|v: usize| inlined!(move |n: usize| factors::<S, F>(simd, row(n), v)));
                let own = [joined!(N, vector(0), F::times::<S>), joined!(N, vector(1), F::times::<S>)];
                carry.take::<S, F, 2>(simd, own, output + place * rows.len + at as usize / F::SIZE);
            }
        }
    }
}
