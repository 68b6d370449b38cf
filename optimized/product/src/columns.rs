//! Products with the outputs in the lanes.

use base::memory::opaque;
use base::prefetch::prefetch;
use base::simd::{inlined, joined, unrolled};
use fearless_simd::prelude::*;

use crate::factor::{Factor, factors, input_bytes, lanes_of};
use crate::rows::Rows;
use crate::stack::Carry;

/// The most factors that are multiplied in registers.
pub const BLOCK: usize = 8;

/// Rows that each hold one factor of some outputs.
pub struct Columns<'a> {
    pub rows: Rows<'a>,
    /// The number of the first output in its tile.
    pub output: usize,
    /// How far on to prefetch: along a row, and once that would be past its end.
    pub ahead: [isize; 2],
}

/// Multiplies `N` rows, `V` vectors at a time. Inlined into the loop over blocks, it would run out of registers.
#[inline(always)]
pub fn columns<S: Simd, F: Factor, const N: usize, const V: usize>(simd: S, own: &Columns, mut carry: Carry) {
    let (&Columns { rows, output, ahead: [lead, onward] }, mut spare) = (own, Vec::new());
    let (row_bytes, step) = (rows.len * F::SIZE, V * input_bytes::<S, F>());
    let row = rows.source.runs([rows.first, rows.pitch], [N, row_bytes.next_multiple_of(step)], &mut spare);
    for (done, at) in (0..row(0).len() / step).map(|done| (done, done * step)) {
        let later = opaque(at as isize + if at as isize + lead < row_bytes as isize { lead } else { onward });
        if rows.source.is_far() {
            unrolled!(N, |n| prefetch(row(n).as_ptr().wrapping_offset(later)));
        }
        let (mut products, part) = ([F::one(simd); V], inlined!(|n: usize| &row(n)[at..][..step]));
        unrolled!(V, |v| {
            products[v] = joined!(N, inlined!(|n: usize| factors::<S, F>(simd, part(n), v)), F::times::<S>)
        });
        carry.take::<S, F, V>(simd, products, output + done * V * lanes_of::<S, F>());
    }
}
