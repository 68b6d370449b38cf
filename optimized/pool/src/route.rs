//! Picks the kernel and the tiles, by estimating the cycles that each way takes for one output.

use base::job::Job;
use base::parallel::LINE;
use base::tiles::is_run;
use base::{Config, copy};

use crate::rows::Grouping;
use crate::scan::{self, Scan};
use crate::tiled::Tiled;
use crate::tiling::{Across, CHANNELS_FIRST, CHANNELS_LAST, Tiling};
use crate::volumes::Volumes;
use crate::{C, D, N, Pooling, Reduction, W};

pub fn plan(pooling: Pooling, config: Config) -> Box<dyn Job> {
    let outputs: usize = pooling.lens.iter().product();
    let taps: f64 = pooling.axes.iter().map(|axis| axis.usual_taps()).product();
    let threads = config
        .threads_for((outputs as f64 * (taps * pooling.size() as f64 + pooling.index_size as f64)) as usize);
    if let Some(volumes) = Volumes::new(&pooling, config, threads) {
        return Box::new(volumes);
    }
    let router = Router { pooling: &pooling, config, threads, lanes: config.level.vector_bytes() / 4 };
    let cheapest =
        router.tilings().map(|tiling| (router.cost(&tiling), tiling)).min_by(|a, b| a.0.total_cmp(&b.0));
    match cheapest.filter(|(cost, _)| *cost < scan::cost(&pooling, config.level)) {
        Some((_, tiling)) => Box::new(Tiled::new(pooling, tiling, config, threads)),
        None => Box::new(Scan::new(pooling, config, threads)),
    }
}

struct Router<'a> {
    pooling: &'a Pooling,
    config: Config,
    threads: usize,
    lanes: usize,
}

impl Router<'_> {
    fn tilings(&self) -> impl Iterator<Item = Tiling> {
        let Pooling { axes, lens, strides: [from, ..], dense, reduction, .. } = self.pooling;
        // Lanes hold indices, and sums of codes, in 31 bits.
        let volume: usize = axes.iter().map(|axis| axis.input).product();
        let fits_lanes = i32::try_from(volume).is_ok() && self.pooling.kernel() <= 1 << 23;

        let tiling = |across, order, channels, run: &[usize]| {
            let input_len = |axis: usize| if axis == W { axes[2].input } else { lens[axis] };
            let (lens, strides): (Vec<_>, Vec<_>) =
                run.iter().map(|&axis| (input_len(axis), from[axis])).unzip();
            let packs = !(*dense && is_run(&lens, &strides, self.pooling.size()));
            Tiling { across, order, shape: [1, channels, 1, 1, 1], packs, vector_bytes: 4 * self.lanes }
        };
        let mut tilings = vec![tiling(Across::Channels, CHANNELS_LAST, lens[C].min(4 * self.lanes), &[C])];
        let interleaved = (lens[C] > 1).then_some((CHANNELS_LAST, lens[C], &[W, C][..]));
        for (order, channels, run) in [(CHANNELS_FIRST, 1, &[W][..])].into_iter().chain(interleaved) {
            for grouping in [false, true]
                .into_iter()
                .filter_map(|reloads| Grouping::new(&axes[2], channels, self.lanes, reloads))
            {
                tilings.push(tiling(Across::Rows(grouping), order, channels, run));
                if matches!(reduction, Reduction::Max) {
                    tilings.push(tiling(Across::Columns(grouping), order, channels, run));
                }
            }
        }
        let grown = tilings.into_iter().filter(move |_| fits_lanes).filter_map(|tiling| self.grown(tiling));
        grown.map(|tiling| self.twinned(tiling).unwrap_or(tiling))
    }

    /// The tiling with [`Grouping::twins`], if that helps and every tile can have an even number of volumes.
    fn twinned(&self, mut tiling: Tiling) -> Option<Tiling> {
        let Across::Rows(grouping) = &mut tiling.across else { return None };
        grouping.twins = tiling.shape[W].div_ceil(grouping.positions) % 2 == 1;
        tiling.shape[C] -= tiling.shape[C] % 2;
        let has_halves = tiling.order == CHANNELS_FIRST
            && tiling.shape[C] > 0
            && self.pooling.lens[C].is_multiple_of(2)
            && self.pooling.strides[0][C] > 0;
        (grouping.twins && has_halves && self.fits(&tiling)).then_some(tiling)
    }

    /// Whether a tile's buffers are small enough, and what it reads twice is still in the level-2 cache.
    fn fits(&self, tiling: &Tiling) -> bool {
        let (pooling, tile_bytes) = (self.pooling, self.config.tile_bytes);
        if tiling.shape[D..].iter().any(|&len| len > tile_bytes / 16) || tiling.interleaved() > tile_bytes {
            return false;
        }
        let (buffers, depth) = (tiling.buffers(pooling), &pooling.axes[0]);
        let band = [tiling.row_elements(pooling), tiling.input_shape(pooling)[D + 1], depth.most_taps()];
        let band_bytes = band.iter().fold(pooling.size(), |bytes, &len| bytes.saturating_mul(len));
        let is_buffered = !(0..2).all(|output| tiling.writes_in_place(pooling, output));
        buffers.packed <= 16 * tile_bytes
            && (!is_buffered || tiling.elements() <= tile_bytes)
            && (depth.overlap() == 0
                || depth.output == 1
                || tiling.shape[D + 1] == 1
                || band_bytes <= 40 * tile_bytes)
            && buffers.memo.iter().all(|&bytes| bytes <= 48 * tile_bytes)
            && [buffers.groups + buffers.picks, buffers.scratch].iter().all(|&bytes| bytes <= 16 * tile_bytes)
    }

    /// Grows a tile from one window, innermost axis first, for as long as it fits.
    fn grown(&self, mut tiling: Tiling) -> Option<Tiling> {
        let (pooling, size) = (self.pooling, self.pooling.size());
        while !self.fits(&tiling) {
            if tiling.across.grouping().is_some() || tiling.shape[C] == 1 {
                return None;
            }
            tiling.shape[C] /= 2;
        }
        // Each thread should get several tiles; but where windows overlap, each cut repeats some work.
        let overlaps = pooling.axes[..2].iter().any(|axis| axis.overlap() > 0);
        let tiles = if self.threads == 1 { 1 } else { self.threads * if overlaps { 2 } else { 4 } };
        let most_elements = (pooling.lens.iter().product::<usize>() / tiles).max(tiling.elements());
        let fits = |tiling: &Tiling| tiling.elements() <= most_elements && self.fits(tiling);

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
                let unit = match (axis, tiling.across.grouping()) {
                    (C, None) => LINE / size,
                    (W, Some(grouping)) => grouping.strip_positions(),
                    _ => 1,
                };
                let even = whole.div_ceil(whole.div_ceil(len)).next_multiple_of(unit);
                let in_units = if len >= unit { len - len % unit } else { len };
                tiling.shape[axis] = if even <= len { even } else { in_units };
            }
            // A band of rows goes on along D, so that overlapping planes are read once.
            if len < whole && (axis != D + 1 || pooling.axes[0].overlap() == 0) {
                break;
            }
        }
        Some(tiling)
    }

    fn cost(&self, tiling: &Tiling) -> f64 {
        let pooling = self.pooling;
        let (input, outputs) = (tiling.input_shape(pooling), tiling.elements() as f64);
        let copying = |lens, tensor: usize, size| {
            let strides = tiling.ordered(pooling.strides[tensor]);
            copy::cost(self.config.level, &tiling.ordered(lens), &strides, size)
        };
        let mut moves = 600.0 / outputs;
        if tiling.packs {
            moves += copying(input, 0, pooling.size()) * input.iter().product::<usize>() as f64 / outputs;
        }
        for (output, size) in [pooling.size(), pooling.index_size].into_iter().enumerate() {
            if !tiling.writes_in_place(pooling, output) {
                // Scattered writes cost about twice as much as scattered reads.
                moves += 2.0 * copying(tiling.shape, 1 + output, size);
            }
        }
        let line_outputs = (tiling.shape[W] * tiling.interleaved()) << u32::from(tiling.across.has_twins());
        moves + (25.0 + self.line_cost(tiling)) / line_outputs as f64
    }

    fn line_cost(&self, tiling: &Tiling) -> f64 {
        let pooling = self.pooling;
        let [depth, height, width] = pooling.axes.map(|axis| axis.usual_taps());
        let lanes = tiling.vector_bytes / tiling.across.lane_bytes(pooling);
        let vectors = tiling.shape[W] * tiling.shape[C].div_ceil(lanes);
        let reloads = f64::from(tiling.across.grouping().is_some_and(|grouping| grouping.reloads));
        if pooling.keeps_order() {
            let (strips, each_tap) = match tiling.across {
                Across::Channels => (vectors.div_ceil(tiling.across.strip(pooling)), 4.0),
                Across::Rows(_) | Across::Columns(_) => (tiling.strips(pooling), 3.5 + 3.0 * reloads),
            };
            return (depth * height * (5.0 + width * each_tap) + 40.0) * strips as f64;
        }

        let strip = tiling.across.strip(pooling);
        let step = strip as f64 * if pooling.size() == 2 && lanes > self.lanes { 4.0 } else { 2.0 };
        let widening = if pooling.size() < 4 && lanes == self.lanes { 2.5 * strip as f64 } else { 0.0 };
        // Of the planes and rows of a window, those that the one before it has not folded.
        let [new_planes, new_rows] = [0, 1].map(|n| {
            let (axis, outputs) = (&pooling.axes[n], tiling.shape[D + n]);
            axis.usual_taps().min(axis.longest_span(outputs) as f64 / outputs as f64)
        });
        let separable =
            |row: f64| 30.0 + (depth + new_planes * height) * (step + 2.0) + new_planes * new_rows * row;
        let strips = tiling.strips(pooling) as f64;
        match tiling.across {
            Across::Channels => {
                separable(2.0 + width * (step + widening + 1.0)) * vectors.div_ceil(strip) as f64
            }
            Across::Rows(_) => {
                separable(4.0 + 2.0 * widening + width * (step + 2.0 + (4.0 + 2.0 * widening) * reloads))
                    * strips
            }
            Across::Columns(grouping) => {
                let pairs = tiling.shape[W].div_ceil(grouping.strip_positions()) as f64;
                separable(widening) * strips + (40.0 + width * (12.0 + 8.0 * reloads)) * pairs
            }
        }
    }
}
