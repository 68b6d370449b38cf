//! Picks the layout and the tiles.

use base::Config;
use base::job::Work;
use base::parallel::LINE;

use crate::nest::BLOCK;
use crate::scan::{self, Scan};
use crate::tiled::Tiled;
use crate::tiling::{Intake, Tiling};
use crate::volumes::Volumes;
use crate::{C, D, H, N, Pooling, W, cost};

pub fn plan(given: Pooling, config: Config) -> Work {
    let pooling = given.clone().joined().joined();
    let outputs: usize = pooling.lens.iter().product();
    let taps: f64 = pooling.axes.iter().map(|axis| axis.usual_taps()).product();
    let bytes = outputs as f64 * (taps * pooling.size as f64 + pooling.index_size as f64);
    let threads = config.threads_for(bytes as usize);
    if let Some(volumes) = Volumes::plan(&pooling, config, threads) {
        return volumes;
    }
    // Lanes hold indices, and sums of codes, in 31 bits.
    let fits_lanes = i32::try_from(pooling.volume()).is_ok() && pooling.kernel() <= 1 << 23;
    // A tile may have a single channel, unless they lie side by side. Then rows can be staged, if they are not joined.
    let lie_apart = pooling.lens[C] > 1 && pooling.has_channels_apart();
    let has_rows = !pooling.keeps_order() && pooling.axes[2].is_whole();
    let other = if lie_apart { (pooling.clone().batched(C), 1) } else { (given, pooling.lens[C]) };
    let choices = [(pooling.clone(), pooling.lens[C]), other];
    let choices = &choices[..usize::from(fits_lanes) * (1 + usize::from(lie_apart || has_rows))];
    let (mut least, mut best) = ((true, scan::cost(&pooling, config.level)), None);
    // Few channels would leave the widest vectors mostly empty.
    for config in config.level.and_narrower().map(|level| Config { level, ..config }) {
        for (pooling, channels) in choices {
            for tiling in layouts(pooling, *channels, config).filter_map(|own| cut(pooling, own, config)) {
                // The estimate knows only the arithmetic, which matters less than reading in one pass.
                let cost = (!tiling.is_one_pass(pooling, config), cost::cycles(pooling, &tiling));
                if cost < least {
                    (least, best) = (cost, Some((pooling, tiling, config)));
                }
            }
        }
    }
    let Some((pooling, tiling, config)) = best else { return Scan::plan(pooling, config, threads) };
    // A cycle of arithmetic takes as long as streaming about four bytes.
    let threads = threads.max(config.threads_for((4.0 * least.1 * outputs as f64) as usize));
    Tiled::plan(pooling.clone(), shared(pooling, tiling, threads), config, threads)
}

/// Gives each thread several tiles, or at least one.
fn shared(pooling: &Pooling, mut tiling: Tiling, threads: usize) -> Tiling {
    let (each, lanes) = (pooling.lens.iter().product::<usize>() / threads, tiling.lanes);
    let channels = lanes.max(2 * LINE / pooling.size);
    let mild = [
        (N, (BLOCK * lanes).div_ceil(tiling.elements() / tiling.shape[N])),
        (D, (BLOCK * lanes).div_ceil(tiling.elements() / tiling.shape[D])),
        (H, 1 + pooling.axes[1].overlap()),
        (C, if pooling.has_channels_apart() { channels } else { usize::MAX }),
        (W, BLOCK * lanes),
    ];
    halve(&mut tiling, &mild, |tiling| threads == 1 || 4 * tiling.elements() <= each);
    halve(&mut tiling, &[(N, 1), (D, 1), (C, channels)], |tiling| tiling.elements() <= each);
    tiling
}

/// The ways to pool whole planes of so many channels.
fn layouts(pooling: &Pooling, channels: usize, config: Config) -> impl Iterator<Item = Tiling> {
    let Pooling { axes: [depth, height, width], lens, strides: [from, ..], dense, .. } = pooling;
    let (size, lane_bytes) = (pooling.size as isize, pooling.lane_bytes());
    let is_run = if channels > 1 { from[C] == size } else { from[W] == size || width.input == 1 };
    let gains_by_phases =
        width.plain_stride().is_some_and(|stride| stride > 1 || width.is_ragged()) && lens[W] > 1;
    let intakes = [
        (if is_run && *dense { Intake::InPlace } else { Intake::Packed }, true),
        (Intake::Phases, gains_by_phases && (is_run || channels == 1)),
        (Intake::Turned, !is_run && *dense && from[W] == size),
    ];
    // A sum of floats cannot be staged. Staging along W, or W and H, keeps the scan order for ties and NaNs. Along
    // D and H it does not, so floats need labels; but a whole row then fills the lanes, whatever its channels.
    let has_rows = !pooling.keeps_order() && width.kernel() > 1 && pooling.kernel() > width.kernel();
    let stages = [
        ([false; 3], true),
        ([false, false, true], has_rows),
        ([false, true, true], !pooling.keeps_order() && height.kernel() > 1 && depth.kernel() > 1),
        ([true, true, false], has_rows && (pooling.index_size > 0 || size == 1)),
    ];
    let (shape, lanes) = ([1, channels, 1, lens[H], lens[W]], config.level.vector_bytes() / lane_bytes);
    let stages = stages.into_iter().filter_map(|(staged, suits)| suits.then_some(staged));
    intakes.into_iter().filter(|own| own.1).flat_map(move |(intake, _)| {
        let suits = move |own: &[bool; 3]| intake == Intake::InPlace || own[0] == (intake == Intake::Turned);
        stages.clone().filter(suits).map(move |staged| Tiling { intake, staged, shape, lanes, lane_bytes })
    })
}

/// Whether a tile's buffers are small enough; and if `snugly`, whether all that it reads again is still in
/// the level-2 cache.
fn fits(pooling: &Pooling, tiling: &Tiling, config: Config, snugly: bool) -> bool {
    let (tile, [volumes, _, depth, height, width]) = (config.tile_bytes, tiling.shape);
    if depth.max(height).max(width / 2) > tile / 16 || tiling.table_lanes(pooling) > tile / 2 {
        return false;
    }
    let [copied, staged, values, indices, carried] = tiling.buffers(pooling, config);
    let input = tiling.spans(pooling).into_iter().fold(pooling.size, usize::saturating_mul);
    // Whole volumes are best read one after another, unless it takes several to fill a few blocks.
    let is_read_once = copied == 0
        && pooling.axes.iter().all(|axis| axis.output == 1 || axis.is_identity())
        && (volumes * depth == 1 || tiling.elements() < 4 * BLOCK * tiling.lanes);
    let is_shared = pooling.axes.iter().any(|axis| axis.overlap() > 0);
    values + indices <= 8 * tile
        && carried <= 16 * tile
        && copied.saturating_add(staged) <= if snugly { 16 * tile - values - indices } else { 32 * tile }
        && (!snugly || is_read_once || input <= if is_shared { 32 * tile } else { 16 * tile })
}

/// Cuts a plane of outputs down to a tile, first where that does the least harm, and then lets it grow along D and N.
fn cut(pooling: &Pooling, mut tiling: Tiling, config: Config) -> Option<Tiling> {
    let (lanes, lens, lie_apart) = (tiling.lanes, pooling.lens, pooling.has_channels_apart());
    let fits = |tiling: &Tiling, snugly| fits(pooling, tiling, config, snugly);
    let (overlaps, line) = (pooling.axes.map(|axis| axis.overlap()), LINE / pooling.size);
    let one_window = Tiling { shape: [1, tiling.shape[C], 1, 1, 1], ..tiling };
    if one_window.is_one_pass(pooling, config) && fits(&one_window, false) {
        return Some(one_window);
    }
    // Small planes that share nothing go several to a tile, so that each channel is read and written in long runs.
    if lie_apart && tiling.shape[C] > 1 && overlaps[0] == 0 {
        tiling.shape[D] = (config.tile_bytes / 32 / (lens[H] * lens[W])).clamp(1, lens[D]);
    }
    // Outputs that are transposed are written in runs along W, which should take a few cache lines.
    let run = if lie_apart || pooling.strides[1][C] == pooling.size as isize { 0 } else { 64 };
    // Where windows overlap, each cut repeats some work. Cutting channels that lie together breaks up the reads.
    let mild = [
        (C, if lie_apart { lanes * BLOCK.div_ceil(tiling.shape[D] * lens[H] * lens[W]) } else { usize::MAX }),
        (D, 1),
        (H, 1 + 3 * overlaps[1]),
        (W, (8 * BLOCK * lanes).div_ceil(tiling.shape[C]).max(4 + 4 * overlaps[2]).max(run)),
        (C, if overlaps == [0; 3] { usize::MAX } else { 8 * line }),
    ];
    // What a window shares with the next should still be in the level-1 cache.
    let window = |own: &Tiling| own.taps(pooling)[1].saturating_mul(own.shape[C] * own.lane_bytes);
    halve(&mut tiling, &[(C, BLOCK * lanes)], |own| overlaps[2] == 0 || window(own) <= 2 * config.tile_bytes);
    halve(&mut tiling, &mild, |tiling| fits(tiling, true));
    let harsh = [(C, BLOCK * lanes), (H, 1), (W, BLOCK), (C, lanes), (W, 1), (C, 1)];
    halve(&mut tiling, &harsh, |tiling| fits(tiling, false));

    // The rows of a transposed copy would crowd each other out of the level-1 cache at a round pitch.
    tiling.shape[C] -= usize::from(lie_apart && tiling.shape[C].is_multiple_of(16 * line)) * BLOCK * lanes;
    double(&mut tiling, H, lens[H], |tiling| fits(tiling, true));
    let flat = tiling;
    double(&mut tiling, D, lens[D], |tiling| fits(tiling, true));
    // More volumes only share what it takes to set up a tile and its sweeps.
    if tiling.shape[D] == lens[D] && pooling.is_stack() && tiling.intake != Intake::Turned {
        let enough = (config.tile_bytes / 16 * lanes).div_ceil(tiling.elements()).next_power_of_two();
        double(&mut tiling, N, lens[N].min(enough), |tiling| fits(tiling, true));
    }
    // Where planes are shared, a ring may repeat less work than tiles a few windows deep do.
    let keeps_ring = flat.has_ring(pooling) && cost::cycles(pooling, &flat) < cost::cycles(pooling, &tiling);
    Some(if keeps_ring { flat } else { tiling }).filter(|tiling| fits(tiling, false))
}

/// Doubles an axis, up to the `most`, for as long as the tile `will_do`.
fn double(tiling: &mut Tiling, axis: usize, most: usize, will_do: impl Fn(&Tiling) -> bool) {
    let mut larger = *tiling;
    larger.shape[axis] = most.min(2 * tiling.shape[axis]);
    if larger.shape != tiling.shape && will_do(&larger) {
        *tiling = larger;
        double(tiling, axis, most, will_do);
    }
}

/// Halves each axis in turn, to no less than the length that goes with it, until the tile `will_do`.
fn halve(tiling: &mut Tiling, axes: &[(usize, usize)], will_do: impl Fn(&Tiling) -> bool) {
    for &(axis, least) in axes {
        loop {
            let (len, lanes) = (tiling.shape[axis], tiling.lanes);
            let is_in_vectors = axis == C && least >= lanes || axis == W && len >= 16 * lanes;
            let half = len.div_ceil(2).next_multiple_of(if is_in_vectors { lanes } else { 1 });
            if !(least..len).contains(&half) {
                break;
            } else if will_do(tiling) {
                return;
            }
            tiling.shape[axis] = half;
        }
    }
}
