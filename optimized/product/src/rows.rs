//! Products whose factors lie along the lanes. Reducing one vector to a number is slow, so a vector's worth of
//! rows is always reduced together.

use base::memory::Source;
use base::parallel::LINE;
use base::prefetch::{AHEAD, prefetch};
use base::simd::blocks::{in_order, unzip, unzip_blocks, unzip_inside};
use base::simd::lanes::{below, bytes, get, load, put};
use base::simd::{Level, inlined, joined, unrolled};
use fearless_simd::prelude::*;

use crate::factor::{Factor, factors, input_bytes, lanes_of};

/// The vectors that [`thin`] makes into one.
pub const THIN: usize = 16;
/// The longest row for [`short`]: of a pairwise product, and of an exact one.
pub const SHORT: [usize; 2] = [4, 32];

/// `count` rows of `len` elements. The source is dense, so a row may be read past its end.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub source: Source<'a>,
    pub first: isize,
    pub pitch: isize,
    pub count: usize,
    pub len: usize,
}

impl<'a> Rows<'a> {
    pub fn packed(buffer: &'a [u8], count: usize, len: usize, size: usize) -> Self {
        Self { source: Source::buffer(buffer), first: 0, pitch: (len * size) as isize, count, len }
    }

    #[inline(always)]
    pub fn start(&self, row: usize) -> isize {
        self.first + row as isize * self.pitch
    }

    #[inline(always)]
    fn onward(&self, level: Level, start: *const u8, len: usize) {
        if self.source.is_far {
            level.prefetcher.onward(start, len);
        }
    }
}

/// A round of [`pairs`] that is not part of a tree.
const ALONE: usize = 4;

/// What `times` makes of the even and the odd lanes of `a` followed by `b`. A tree keeps inside the blocks, which is
/// quickest, until each has come down to one lane. Pairing the blocks then leaves the lanes in order.
#[inline(always)]
fn pairs<S: Simd, F: Factor, const ROUND: usize>(
    [a, b]: [S::u8s; 2],
    times: impl Fn(S::u8s, S::u8s) -> S::u8s,
) -> S::u8s {
    let [even, odd] = match F::WIDE {
        _ if const { F::WIDE == 16 || F::WIDE << ROUND >= 16 && ROUND != ALONE } => unzip_blocks::<S>(a, b),
        4 if const { ROUND != ALONE } => unzip_inside::<S, 4>(a, b),
        8 if const { ROUND != ALONE } => unzip_inside::<S, 8>(a, b),
        1 => unzip::<S, 1>(a, b),
        2 => unzip::<S, 2>(a, b),
        4 => unzip::<S, 4>(a, b),
        _ => unzip::<S, 8>(a, b),
    };
    if const { ROUND == ALONE && F::WIDE < 16 } { in_order::<S>(times(even, odd)) } else { times(even, odd) }
}

#[inline(always)]
fn multiplied<S: Simd, F: Factor, const ROUND: usize>(a: S::u8s, b: S::u8s) -> S::u8s {
    pairs::<S, F, ROUND>([a, b], inlined!(|even: S::u8s, odd: S::u8s| F::times::<S>(even, odd)))
}

/// From a vector for each lane, the vector of their products.
#[inline(always)]
fn across<S: Simd, F: Factor>(vector: impl Fn(usize) -> S::u8s) -> S::u8s {
    joined!(lanes_of::<S, F>(), vector, |ROUND, a, b| multiplied::<S, F, ROUND>(a, b))
}

/// Multiplies neighbouring lanes of the `vectors`, a power of two, until one vector is left.
#[inline(always)]
fn halved<S: Simd, F: Factor>(vectors: &mut [S::u8s]) -> S::u8s {
    for round in 1..=vectors.len().ilog2() {
        for n in 0..vectors.len() >> round {
            vectors[n] = multiplied::<S, F, ALONE>(vectors[2 * n], vectors[2 * n + 1]);
        }
    }
    vectors[0]
}

/// Rows of a power of two that follow each other. It does only whole vectors of them, and says how many rows that is.
#[inline(always)]
pub fn short<S: Simd, F: Factor>(simd: S, level: Level, rows: Rows, out: &mut [u8]) -> usize {
    let (step, mut scratch) = (input_bytes::<S, F>(), [F::one(simd); SHORT[1] / 4]);
    let groups = rows.source.run(rows.first, rows.count * rows.len * F::SIZE).chunks_exact(rows.len * step);
    for (group, room) in groups.clone().zip(out.chunks_exact_mut(bytes::<S>())) {
        rows.onward(level, group.as_ptr(), group.len());
        let vector = inlined!(|n: usize| factors::<S, F>(simd, group, n));
        let two = inlined!(|n: usize| multiplied::<S, F, ALONE>(vector(n), vector(n + 1)));
        let four = inlined!(|n: usize| multiplied::<S, F, ALONE>(two(n), two(n + 2)));
        if const { F::IS_EXACT } && rows.len > SHORT[0] {
            for (n, product) in scratch[..rows.len / 4].iter_mut().enumerate() {
                *product = four(4 * n);
            }
            put::<S>(halved::<S, F>(&mut scratch[..rows.len / 4]), room, 0);
        } else {
            put::<S>(if rows.len == 2 { two(0) } else { four(0) }, room, 0);
        }
    }
    groups.len() * lanes_of::<S, F>()
}

/// Products that may be taken in any order: first of each row's vectors, and then of their lanes.
#[inline(always)]
pub fn exact<S: Simd, F: Factor>(simd: S, level: Level, rows: Rows, out: &mut [u8]) {
    let (lanes, vector, one) = (lanes_of::<S, F>(), bytes::<S>(), F::one(simd));
    let mut scratch = [one; LINE];
    let (whole, inside) = (rows.len / lanes * vector, below(simd, rows.len % lanes * F::WIDE));
    for first in (0..rows.count).step_by(lanes) {
        for (row, room) in (first..rows.count.min(first + lanes)).zip(&mut scratch) {
            // Four products do not wait for each other.
            let (start, mut products) = (rows.start(row), [one; 4]);
            let mut fours = rows.source.run(start, whole).chunks_exact(4 * vector);
            for run in &mut fours {
                rows.onward(level, run.as_ptr(), run.len());
                unrolled!(4, |n| products[n] = F::times::<S>(products[n], get(simd, run, n * vector)));
            }
            let all = inlined!(|| joined!(4, inlined!(|n: usize| products[n]), F::times::<S>));
            let mut product = if whole >= 4 * vector { all() } else { one };
            rows.onward(level, fours.remainder().as_ptr(), rows.len * F::SIZE % (4 * vector));
            for run in fours.remainder().chunks_exact(vector) {
                product = F::times::<S>(product, get(simd, run, 0));
            }
            if !rows.len.is_multiple_of(lanes) {
                let last = load(simd, rows.source, start + whole as isize, vector);
                product = F::times::<S>(product, one ^ (last ^ one) & inside);
            }
            *room = product;
        }
        put::<S>(halved::<S, F>(&mut scratch[..lanes]), out, first * F::WIDE);
    }
}

/// Makes each whole run of [`THIN`] vectors into one, of the products of as many neighbours. That fills `out`.
#[inline(always)]
pub fn thin<S: Simd, F: Factor>(simd: S, level: Level, rows: Rows, out: &mut [u8]) {
    let (len, pitch, each) =
        (THIN * input_bytes::<S, F>(), out.len() / rows.count, THIN / lanes_of::<S, F>());
    for (row, thinned) in out.chunks_exact_mut(pitch).enumerate() {
        let runs = rows.source.run(rows.start(row), rows.len * F::SIZE).chunks_exact(len);
        for (run, room) in runs.clone().zip(thinned.chunks_exact_mut(bytes::<S>())) {
            rows.onward(level, run.as_ptr(), len);
            // Each lane has a part of the run, as if that were a row.
            let vector = inlined!(|lane: usize, n: usize| factors::<S, F>(simd, run, lane * each + n));
            let leaf = inlined!(|n: usize| across::<S, F>(inlined!(|lane: usize| vector(lane, n))));
            put::<S>(joined!(THIN / lanes_of::<S, F>(), leaf, F::times::<S>), room, 0);
        }
        rows.onward(level, runs.remainder().as_ptr(), runs.remainder().len());
        // A later pass takes the rest. To skip it now would throw the processor's own prefetcher off.
        prefetch(runs.remainder().as_ptr(), if rows.source.is_far { runs.remainder().len() } else { 0 });
    }
}

/// The pairwise products of rows that are too short to [`thin`]. If `goes_on`, they are of whole vectors, and `out`
/// starts as the product of the few factors that follow.
#[inline(always)]
pub fn pairwise<S: Simd, F: Factor>(simd: S, level: Level, rows: Rows, goes_on: bool, out: &mut [u8]) {
    let (lanes, step, one) = (lanes_of::<S, F>(), input_bytes::<S, F>(), F::one(simd));
    let (whole, vectors, mut leaves) = (rows.len / lanes, rows.len.div_ceil(lanes), [one; THIN]);
    // A short vector cannot be filled up with ones, since `(inf, 0) * (1, 0)` has a NaN. So a lane whose
    // partner lies past the row's end sits that round out.
    let (mut has_partner, mut spare) = ([one; 4], Vec::new());
    let inside = &mut [below(simd, rows.len % lanes * F::WIDE); 2];
    macro_rules! find_partners {
        ($($round:literal)*) => {$(if const { 1 << $round < lanes_of::<S, F>() } {
            has_partner[$round] = pairs::<S, F, $round>(*inside, inlined!(|_: S::u8s, odd: S::u8s| odd));
            *inside = [pairs::<S, F, $round>(*inside, inlined!(|even: S::u8s, _: S::u8s| even)); 2];
        })*};
    }
    find_partners!(0 1 2 3);
    // The rows are read side by side, so what comes next is a whole set of them away.
    let (ahead, is_rest) = (AHEAD.max(lanes as isize * rows.pitch), rows.pitch > (vectors * step) as isize);
    let fetched = if rows.source.is_far && !is_rest { lanes * step } else { 0 };
    for first in (0..rows.count).step_by(lanes) {
        let (start, count) = (rows.start(first), lanes.min(rows.count - first));
        let row = rows.source.runs([start, rows.pitch], [count, vectors * step], &mut spare);
        let later = inlined!(|n: usize| rows.source.hint(start + ahead + (n * lanes * step) as isize));
        for (n, leaf) in leaves[..whole].iter_mut().enumerate() {
            level.prefetcher.beside(later(n), fetched);
            *leaf = across::<S, F>(inlined!(|lane: usize| factors::<S, F>(simd, row(lane), n)));
        }
        if whole < vectors {
            level.prefetcher.beside(later(whole), fetched);
            let last = inlined!(|lane: usize| factors::<S, F>(simd, row(lane), whole));
            leaves[whole] = joined!(lanes_of::<S, F>(), last, |ROUND, a, b| {
                let times =
                    inlined!(|x: S::u8s, y: S::u8s| x ^ (F::times::<S>(x, y) ^ x) & has_partner[ROUND]);
                pairs::<S, F, ROUND>([a, b], times)
            });
        } else if goes_on {
            leaves[whole] = get(simd, out, first * F::WIDE);
        }
        // The last leaf is multiplied by each tree before it, the smallest first.
        let before = vectors + usize::from(goes_on) - 1;
        let mut product = leaves[before];
        macro_rules! trees {
            ($($len:literal)*) => {$(if before & $len != 0 {
                let leaf = inlined!(|n: usize| leaves[(before & (THIN - 2 * $len)) + n]);
                product = F::times::<S>(joined!($len, leaf, F::times::<S>), product);
            })*};
        }
        trees!(1 2 4 8);
        put::<S>(product, out, first * F::WIDE);
    }
}
