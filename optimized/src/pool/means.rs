//! Sums of floats, which must take every tap in scan order.

use fearless_simd::prelude::*;

use super::block::{Block, Line};
use super::fold::{Fold, State};
use super::results::Results;
use super::separable::{STRIP, Strip, push};
use super::windows::Window;
use super::{channels, rows};
use crate::memory::{AHEAD, Stencil, prefetch_far};
use crate::parallel::LINE;
use crate::simd::lanes::{bytes, front, get, lanes, load, put};

/// Vectors of channels that are summed side by side, so that each addition's latency is hidden.
const UNROLL: usize = 4;
/// The most taps of a window that is listed. Nested loops of two or three turns cost more than the
/// arithmetic in them, and a list makes them one loop.
const MOST_LISTED: usize = 64;

#[inline(always)]
fn zero<S: Simd>(simd: S) -> State<S> {
    State { value: S::u8s::splat(simd, 0), index: S::u32s::splat(simd, 0) }
}

#[inline(always)]
fn add<S: Simd>(fold: impl Fold, sum: &mut State<S>, term: S::u8s) {
    *sum = fold.step(*sum, State { value: term, ..*sum });
}

/// With the outputs of a row in the lanes.
#[inline(always)]
pub fn along_rows<'a, S: Simd>(simd: S, fold: impl Fold, block: &Block<'a>, results: Results<'a>) {
    let strips = rows::strips(simd, block);
    block.for_each_line(
        results,
        #[inline(always)]
        |line, results| {
            for strip in strips.clone() {
                let mut sums = [zero(simd); STRIP];
                for d in 0..line.depth.taps {
                    for h in 0..line.height.taps {
                        strip.for_each_tap(
                            fold,
                            block.source,
                            block.row(line, d, h),
                            (d >= line.depth.known && h >= line.height.known).then_some(block.ahead),
                            #[inline(always)]
                            |_, [first, second]| {
                                add(fold, &mut sums[0], first);
                                add(fold, &mut sums[1], second);
                            },
                        );
                    }
                }
                push(simd, fold, strip, line, sums, results);
            }
        },
    );
}

/// The taps of a window of some shape, counted from its first, and whether no earlier window has read each.
struct Listed {
    /// The taps along each axis, and how many of them are known.
    shape: [[usize; 2]; 3],
    taps: Stencil<bool, MOST_LISTED>,
}

impl Listed {
    #[inline(never)]
    fn reshape(&mut self, strides: [isize; 3], shape: [[usize; 2]; 3]) {
        self.shape = shape;
        self.taps.clear();
        let [depth, height, width] = [0, 1, 2].map(|axis| {
            let [taps, known] = shape[axis];
            (0..taps).map(move |tap| (tap as isize * strides[axis], tap >= known))
        });
        for d in depth {
            for h in height.clone() {
                width.clone().for_each(|w| self.taps.push(d.0 + h.0 + w.0, d.1 && h.1 && w.1));
            }
        }
    }
}

/// The scratch that [`across_channels`] needs.
pub fn scratch_bytes(channels: usize) -> usize {
    (4 * channels).next_multiple_of(LINE)
}

/// With channels in the lanes.
#[inline(always)]
pub fn across_channels<'a, S: Simd, F: Fold>(
    simd: S,
    fold: F,
    block: &Block<'a>,
    sums: &mut [u8],
    results: Results<'a>,
) {
    let (lanes, vectors) = (lanes::<S>(), block.channels.div_ceil(lanes::<S>()));
    // A row has windows of a few shapes: mostly one inside, and others at its ends.
    let mut lists = [(); 4].map(|()| Listed { shape: [[0; 2]; 3], taps: Stencil::new() });
    block.for_each_line(
        results,
        #[inline(always)]
        |line, results| {
            for window in block.windows[2] {
                let (first, mut done) = (line.first + window.start as isize * block.strides[3], 0);
                let mut vector = channels::lanes(simd, line, window, lanes);
                macro_rules! finish {
                    ($sum:expr) => {{
                        vector.outputs = lanes.min(block.channels - done * lanes);
                        results.push(simd, fold, $sum, vector);
                        done += 1;
                    }};
                }
                if line.counts()[0] as usize * window.taps <= MOST_LISTED {
                    let shape = [&line.depth, &line.height, window].map(|window| [window.taps, window.known]);
                    let list = &mut lists[window.taps % 2 + 2 * usize::from(window.known == 0)];
                    if list.shape != shape {
                        list.reshape(block.tap_strides, shape);
                    }
                    while done + UNROLL <= vectors
                        && let Some([a, b, c, d]) =
                            listed::<S, F, UNROLL>(simd, fold, block, list, first, done)
                    {
                        finish!(a);
                        finish!(b);
                        finish!(c);
                        finish!(d);
                    }
                    while done < vectors
                        && let Some([sum]) = listed::<S, F, 1>(simd, fold, block, list, first, done)
                    {
                        finish!(sum);
                    }
                }
                if done < vectors {
                    row_by_row(simd, fold, block, line, window, &mut sums[..vectors * bytes::<S>()], done);
                    while done < vectors {
                        finish!(State { value: get(simd, sums, done * bytes::<S>()), ..zero(simd) });
                    }
                }
            }
        },
    );
}

/// The sums of `VECTORS` vectors from number `vector` on; `None` if the last runs on past the tensor.
#[inline(always)]
fn listed<S: Simd, F: Fold, const VECTORS: usize>(
    simd: S,
    fold: F,
    block: &Block,
    list: &Listed,
    first: isize,
    vector: usize,
) -> Option<[State<S>; VECTORS]> {
    let (bytes, mut sums) = (lanes::<S>() * F::SIZE, [zero(simd); VECTORS]);
    for (run, is_new) in list.taps.runs(block.source, first + (vector * bytes) as isize, VECTORS * bytes)? {
        for line in 0..if is_new { (VECTORS * bytes).div_ceil(LINE) } else { 0 } {
            prefetch_far(run.as_ptr().wrapping_add(line * LINE).wrapping_offset(block.ahead));
        }
        for (sum, raw) in sums.iter_mut().zip(run.chunks_exact(bytes)) {
            add(fold, sum, fold.term(simd, front(simd, raw)));
        }
    }
    Some(sums)
}

/// Leaves the sums of the vectors from number `done` on in `sums`. A large window is read one row at a
/// time, with all its channels, since that is how it lies in memory.
#[inline(always)]
fn row_by_row<S: Simd, F: Fold>(
    simd: S,
    fold: F,
    block: &Block,
    line: &Line,
    window: &Window,
    sums: &mut [u8],
    done: usize,
) {
    let (raw_bytes, step) = (lanes::<S>() * F::SIZE, block.tap_strides[2]);
    let ahead =
        if (AHEAD..32 * AHEAD).contains(&block.tap_strides[1]) { block.tap_strides[1] } else { AHEAD };
    let sums = &mut sums[done * bytes::<S>()..];
    sums.fill(0);
    for d in 0..line.depth.taps {
        for h in 0..line.height.taps {
            let mut first = block.row(line, d, h)
                + window.start as isize * block.strides[3]
                + (done * raw_bytes) as isize;
            macro_rules! add_row {
                ($own:expr, $vectors:expr) => {
                    let mut states = [zero(simd); $vectors];
                    for (vector, state) in states.iter_mut().enumerate() {
                        state.value = get(simd, $own, vector * bytes::<S>());
                    }
                    for tap in 0..window.taps as isize {
                        for (vector, state) in states.iter_mut().enumerate() {
                            let at = first + tap * step + (vector * raw_bytes) as isize;
                            if (vector * raw_bytes).is_multiple_of(LINE) {
                                block.source.prefetch_far(at + ahead);
                            }
                            add(fold, state, fold.term(simd, load(simd, block.source, at, raw_bytes)));
                        }
                    }
                    for (vector, state) in states.iter().enumerate() {
                        put::<S>(state.value, $own, vector * bytes::<S>());
                    }
                    first += ($vectors * raw_bytes) as isize;
                };
            }
            let mut chunks = sums.chunks_exact_mut(UNROLL * bytes::<S>());
            for own in &mut chunks {
                add_row!(own, UNROLL);
            }
            for own in chunks.into_remainder().chunks_exact_mut(bytes::<S>()) {
                add_row!(own, 1);
            }
        }
    }
}
