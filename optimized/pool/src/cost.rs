//! Estimates the cycles that a tiling takes. The figures were measured at AVX2 and AVX-512, and only their ratios matter.

use base::copy;

use crate::nest::{BLOCK, fewest_blocks};
use crate::tiling::{Intake, Tiling};
use crate::{C, D, H, Pooling, Reduction, W, channels_last};

/// For each tile.
const SETTING_UP: f64 = 1200.0;

/// Along an axis: the windows, the runs that they make, and the taps of each.
type Windows = (usize, usize, f64);

/// For one output.
pub fn cycles(pooling: &Pooling, tiling: &Tiling) -> f64 {
    let ([volumes, channels, depth, height, width], [.., planes, rows, span]) =
        (tiling.shape, tiling.spans(pooling));
    let (size, from, axes) = (pooling.size, pooling.strides[0], &pooling.axes);
    let planes = if tiling.has_ring(pooling) { axes[0].input.div_ceil(axes[0].output) } else { planes };
    let phases = tiling.phases(pooling, width);
    let copying = |lens: [usize; 5], strides: [isize; 5], size| {
        let each = copy::cost(&lens, &channels_last(strides), size);
        200.0 + each * lens.iter().product::<usize>() as f64
    };
    let mut cycles = match (tiling.intake, phases) {
        (Intake::InPlace, _) => 0.0,
        (Intake::Turned, _) => {
            let (len, lane) = (depth * height * span, tiling.lane_bytes as isize);
            let each = copying([1, 1, 1, len, channels], [0, len as isize * lane, 0, 0, lane], lane as usize);
            each * if pooling.index_size > 0 { 3.0 } else { 1.5 }
        }
        (_, None) => copying([1, planes, rows, span, channels], from, size),
        (_, Some(own)) if own.padding.is_some() => {
            let (vector, unit) = (tiling.vector_bytes(), channels * size);
            let each = if vector < 64 && matches!(unit, 1 | 2 | 4 | 8) { 4 } else { 6 };
            (planes * (40 + rows * own.count * own.len / (vector / unit) * each)) as f64
        }
        (_, Some(own)) => {
            let strides = [0, from[C], from[D], from[H], from[W].wrapping_mul(own.stride as isize)];
            own.count as f64 * copying([1, planes, rows, own.len, channels], strides, size)
        }
    };
    for (size, to) in [size, pooling.index_size].into_iter().zip(&pooling.strides[1..]) {
        if size > 0 && !tiling.writes_in_place(pooling) {
            cycles += copying(channels_last(tiling.shape), *to, size);
        }
    }

    let own = |n: usize, count| (count, axes[n].usual_runs(count), axes[n].usual_taps());
    let widths = if phases.is_some() { (width, 1, axes[2].kernel() as f64) } else { own(2, width) };
    let (mut last, staged) =
        ([(volumes, 1, 1.0), own(0, depth), own(1, height), widths, (channels, 1, 1.0)], tiling.staged);
    let are_joined = phases.is_some() || axes[2].plain_stride() == Some(1);
    if tiling.is_staged() {
        let [_, kept] = tiling.boxes(pooling, tiling.shape, [1, channels, planes, rows, span]);
        let mut first = channels_last(kept).map(|count| (count, 1, 1.0));
        for n in (1..4).filter(|n| staged[n - 1]) {
            (first[n], last[n]) = (last[n], (last[n].0, if n < 3 { last[n].1 } else { 1 }, 1.0));
        }
        cycles += pass(pooling, tiling, first, are_joined || !staged[2], true);
    }
    cycles += pass(pooling, tiling, last, are_joined || staged[2], !tiling.is_staged());
    (cycles + SETTING_UP) / tiling.elements() as f64
}

/// Over elements or states, along N, D, H, W and C. Windows `are_joined` if they follow each other in memory.
fn pass(pooling: &Pooling, tiling: &Tiling, own: [Windows; 5], are_joined: bool, is_raw: bool) -> f64 {
    let (is_indexed, [outer @ .., widths, (channels, ..)]) = (pooling.index_size > 0, own);
    let each_tap = match (pooling.reduction, pooling.size, is_raw) {
        (Reduction::Max, _, false) if is_indexed => 4.5,
        (Reduction::Max, size, _) if is_indexed => 2.4 * (tiling.lane_bytes / size) as f64,
        (Reduction::Max, 2, _) | (Reduction::RootMeanSquare, 2, true) => 1.45,
        (Reduction::CodeMean(_), _, true) => 1.45,
        (Reduction::Max, ..) | (Reduction::Mean, 2, true) => 1.25,
        _ => 0.9,
    };
    let ([volumes, planes, lines], taps) =
        (outer.map(|own| own.0.div_ceil(own.1)), outer[1].2 * outer[2].2 * widths.2);
    // Taps that lie whole pages apart crowd each other out of the level-1 cache.
    let is_in_place = is_raw && tiling.intake == Intake::InPlace && !tiling.has_pieces(pooling);
    let crowds = is_in_place && pooling.strides[0][W] % 4096 == 0 && taps > 16.0;
    let listed = if outer[1].2 * outer[2].2 == 1.0 { taps.min(64.0) } else { taps };
    let (is_wide, parts) = (tiling.vector_bytes() == 64, 1 + pooling.index_size / tiling.lane_bytes);
    let sweep = |windows: usize, len: usize| {
        // Without masks, each part of a short vector is stored by a call.
        let calls = if is_wide || len >= tiling.lanes { 0 } else { parts };
        let writing = if is_indexed { 7.0 } else { 4.0 } + 16.0 * calls as f64;
        // Vectors of a single element mostly wait for memory.
        let folding = taps * each_tap * if len == 1 { 1.5 } else { 1.0 } * if crowds { 2.0 } else { 1.0 };
        let vectors = BLOCK * fewest_blocks([volumes, planes, lines, windows, len.div_ceil(tiling.lanes)]).0;
        250.0 + 10.0 * listed + vectors as f64 * (writing + folding) * if is_wide { 1.25 } else { 1.0 }
    };
    let line = match (widths, are_joined) {
        ((count, runs, _), true) => sweep(1, count * channels) + (runs - 1) as f64 * sweep(2, channels),
        ((count, runs, _), false) => runs as f64 * sweep(count.div_ceil(runs), channels),
    };
    (outer[1].1 * outer[2].1) as f64 * line
}
