//! Picks the kernel and the tiles, by estimating the cycles that each way takes for one output.

use opdiff_contract::DType;

use super::fold::{CodeMax, CodeMean, Fold, Max, Mean};
use super::scan::{self, Scan};
use super::tiled::{CHANNELS_FIRST, CHANNELS_LAST, Kernel, Tiled, Tiling};
use super::volumes::Volumes;
use super::{C, D, N, Pooling, Reduction, W, channels, rows};
use crate::job::Job;
use crate::parallel::LINE;
use crate::simd::float::{BF16, F16, F32, Float};
use crate::simd::{Level, dispatch};
use crate::tiles::is_run;
use crate::{Optimized, copy};

pub fn plan(pooling: Pooling, config: Optimized) -> Box<dyn Job> {
    let outputs: usize = pooling.lens.iter().product();
    let taps: f64 = pooling.axes.iter().map(|axis| axis.usual_taps()).product();
    let threads = config
        .threads_for((outputs as f64 * (taps * pooling.size() as f64 + pooling.index_size as f64)) as usize);
    if let Some(volumes) = Volumes::new(&pooling, config, threads) {
        return Box::new(volumes);
    }
    let router = Router { pooling: &pooling, config, threads, lanes: config.level.vector_bytes() / 4, taps };
    let cheapest =
        router.tilings().map(|tiling| (router.cost(&tiling), tiling)).min_by(|a, b| a.0.total_cmp(&b.0));
    match cheapest.filter(|(cost, _)| *cost < router.scan_cost()) {
        Some((_, tiling)) => {
            let kernel = kernel(&pooling, tiling.group.is_some(), config.level);
            Box::new(Tiled::new(pooling, tiling, kernel, threads))
        }
        None => Box::new(Scan::new(pooling, config, threads)),
    }
}

struct Router<'a> {
    pooling: &'a Pooling,
    config: Optimized,
    threads: usize,
    lanes: usize,
    taps: f64,
}

impl Router<'_> {
    fn tilings(&self) -> impl Iterator<Item = Tiling> {
        let Pooling { axes, lens, strides: [from, ..], dense, .. } = self.pooling;
        // Lanes hold indices, and sums of codes, in 32 bits.
        let volume: usize = axes.iter().map(|axis| axis.input).product();
        let kernel = axes.iter().fold(1usize, |taps, axis| taps.saturating_mul(axis.kernel()));
        let fits_lanes = u32::try_from(volume).is_ok() && kernel <= 1 << 23;

        let size = self.pooling.size();
        let suits = |along: &[usize]| {
            let input_len = |axis: usize| if axis == W { axes[2].input } else { lens[axis] };
            let (lens, strides): (Vec<_>, Vec<_>) =
                along.iter().map(|&axis| (input_len(axis), from[axis])).unzip();
            *dense && is_run(&lens, &strides, size)
        };
        let tiling = move |order, channels, packs, group| Tiling {
            order,
            shape: [1, channels, 1, 1, 1],
            packs,
            group,
        };
        let across = tiling(CHANNELS_LAST, lens[C].min(4 * self.lanes), !suits(&[C]), None);
        let along = self.group(1).map(|group| tiling(CHANNELS_FIRST, 1, !suits(&[W]), Some(group)));
        let interleaved = self
            .group(lens[C])
            .filter(|_| lens[C] > 1)
            .map(|group| tiling(CHANNELS_LAST, lens[C], !suits(&[W, C]), Some(group)));
        [Some(across), along, interleaved]
            .into_iter()
            .flatten()
            .filter(move |_| fits_lanes)
            .filter_map(|tiling| self.grown(tiling))
    }

    /// The most positions along W whose outputs fit one vector while each of their taps fits two.
    fn group(&self, channels: usize) -> Option<usize> {
        let width = &self.pooling.axes[2];
        let fits = |&positions: &usize| {
            width.advance(positions - 1).saturating_add(1).saturating_mul(channels) <= 2 * self.lanes
        };
        let short =
            width.kernel().saturating_mul(width.step()) <= 1 << 16 && width.step() < width.input.max(2);
        (1..=self.lanes / channels).rev().find(fits).filter(|_| short)
    }

    /// Grows a tile from one window, innermost axis first, for as long as it fits its buffers.
    fn grown(&self, mut tiling: Tiling) -> Option<Tiling> {
        let (pooling, tile_bytes, size) = (self.pooling, self.config.tile_bytes, self.pooling.size());
        let input_bytes = |tiling: &Tiling| {
            tiling.input_shape(pooling).iter().fold(size, |bytes, &len| bytes.saturating_mul(len))
        };
        let row_bytes = |tiling: &Tiling| {
            tiling.input_shape(pooling)[W]
                * if tiling.order == CHANNELS_LAST { 4 * tiling.shape[C] } else { 4 }
        };
        let most_input = match (tiling.packs, self.threads) {
            (true, _) => 16 * tile_bytes,
            (false, 1) => usize::MAX,
            // Small enough for the threads to get several tiles each.
            (false, threads) => (input_bytes(&Tiling { shape: pooling.lens, ..tiling }) / (4 * threads))
                .max(2 * input_bytes(&tiling)),
        };
        let fits = |tiling: &Tiling| {
            let positions = tile_bytes / 16;
            input_bytes(tiling) <= most_input
                && tiling.shape.iter().product::<usize>() <= tile_bytes
                && tiling.shape[D..].iter().all(|&len| len <= positions)
                && tiling.group.is_none_or(|group| {
                    tiling.shape[W] <= group * positions / 8 && row_bytes(tiling) <= 8 * tile_bytes
                })
        };
        while !fits(&tiling) {
            if tiling.group.is_some() || tiling.shape[C] == 1 {
                return None;
            }
            tiling.shape[C] /= 2;
        }
        // Where channels have to be transposed into the lanes, a few vectors of them are enough until the
        // tile holds whole volumes. A channels-first kernel takes one batch at a time.
        let transposes = tiling.packs && pooling.strides[0][C] != size as isize;
        let growth: &[usize] = match tiling.order {
            CHANNELS_FIRST => &[W, D + 1, D, C],
            _ if transposes => &[W, D + 1, D],
            _ => &[C, W, D + 1, D, N],
        };
        for &axis in growth {
            let mut too_long = pooling.lens[axis] + 1;
            let mut trial = tiling;
            trial.shape[axis] = pooling.lens[axis];
            while tiling.shape[axis] + 1 < too_long {
                if fits(&trial) {
                    tiling = trial
                } else {
                    too_long = trial.shape[axis]
                }
                trial.shape[axis] = tiling.shape[axis].midpoint(too_long);
            }
            let (len, whole) = (tiling.shape[axis], pooling.lens[axis]);
            if len < whole {
                // Tiles of equal length, in whole vectors where that matters.
                let unit = match (axis, tiling.group) {
                    (C, None) => LINE / size,
                    (W, Some(group)) => group,
                    _ => 1,
                };
                let even = whole.div_ceil(whole.div_ceil(len)).next_multiple_of(unit);
                tiling.shape[axis] = if even <= len {
                    even
                } else if len >= unit {
                    len - len % unit
                } else {
                    len
                };
                break;
            }
        }
        Some(tiling)
    }

    fn cost(&self, tiling: &Tiling) -> f64 {
        let pooling = self.pooling;
        let (input, outputs) = (tiling.input_shape(pooling), tiling.shape.iter().product::<usize>() as f64);
        let mut moves = 600.0 / outputs;
        if tiling.packs {
            let each =
                copy::cost(&tiling.ordered(input), &tiling.ordered(pooling.strides[0]), pooling.size());
            moves += each * input.iter().product::<usize>() as f64 / outputs;
        }
        for (strides, size) in
            [(pooling.strides[1], pooling.size()), (pooling.strides[2], pooling.index_size)]
        {
            let (lens, strides) = (tiling.ordered(tiling.shape), tiling.ordered(strides));
            if size > 0 && !is_run(&lens, &strides, size) {
                moves += copy::cost(&lens, &strides, size);
            }
        }

        let channels = if tiling.order == CHANNELS_LAST { tiling.shape[C] } else { 1 };
        let Some(group) = tiling.group else {
            let lanes =
                if matches!(pooling.reduction, Reduction::CodeMax(_)) { 4 * self.lanes } else { self.lanes };
            let each_tap = if channels >= 4 * lanes { 2.0 } else { 4.0 };
            return moves + (each_tap * self.taps + 12.0) * channels.div_ceil(lanes) as f64 / channels as f64;
        };
        let along = pooling.axes[2].usual_taps();
        let (rows, groups) = (self.taps / along, tiling.shape[W].div_ceil(group) as f64);
        let line = match pooling.reduction {
            Reduction::Max => {
                (2.5 * rows + 4.0) * (input[W] * channels).div_ceil(self.lanes) as f64
                    + (8.0 * along + 10.0) * groups
            }
            _ => (3.5 * self.taps + 20.0) * groups,
        };
        moves + (line + 25.0) / (tiling.shape[W] * channels) as f64
    }

    fn scan_cost(&self) -> f64 {
        scan::cost(self.pooling, self.lanes)
    }
}

fn kernel(pooling: &Pooling, along_rows: bool, level: Level) -> Kernel {
    fn across(fold: impl Fold, level: Level) -> Kernel {
        Box::new(
            move |block, results, _| dispatch!(level, simd => channels::pool(simd, fold, &{ *block }, results)),
        )
    }
    fn along(fold: impl Fold, level: Level) -> Kernel {
        Box::new(
            move |block, results, _| dispatch!(level, simd => rows::pool(simd, fold, &{ *block }, results)),
        )
    }
    fn of<F: Float, const SIGNED: bool>(pooling: &Pooling, along_rows: bool, level: Level) -> Kernel {
        match (pooling.reduction, along_rows) {
            (Reduction::Max, true) => Box::new(
                move |block, results, scratch| dispatch!(level, simd => rows::maxima::<_, F>(simd, &{ *block }, results, scratch)),
            ),
            (Reduction::Max, false) if pooling.index_size > 0 => across(Max::<F, true>::default(), level),
            (Reduction::Max, false) => across(Max::<F, false>::default(), level),
            (Reduction::Mean, true) => along(Mean::<F, false>::default(), level),
            (Reduction::Mean, false) => across(Mean::<F, false>::default(), level),
            (Reduction::RootMeanSquare, true) => along(Mean::<F, true>::default(), level),
            (Reduction::RootMeanSquare, false) => across(Mean::<F, true>::default(), level),
            (Reduction::CodeMax(quant), true) => along(CodeMax::<SIGNED, 4>(quant), level),
            (Reduction::CodeMax(quant), false) => across(CodeMax::<SIGNED, 1>(quant), level),
            (Reduction::CodeMean(quant), true) => along(CodeMean::<SIGNED>(quant), level),
            (Reduction::CodeMean(quant), false) => across(CodeMean::<SIGNED>(quant), level),
        }
    }
    match pooling.dtype {
        DType::F16 => of::<F16, false>(pooling, along_rows, level),
        DType::BF16 => of::<BF16, false>(pooling, along_rows, level),
        DType::I8 => of::<F32, true>(pooling, along_rows, level),
        _ => of::<F32, false>(pooling, along_rows, level),
    }
}
