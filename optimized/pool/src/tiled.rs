//! Cuts a call into tiles, and has each thread pool its share of them.

use base::Config;
use base::job::{Job, Share, Work};
use base::parallel::{LINE, Team};
use base::tiles::Tiles;

use crate::access::Tap;
use crate::kernel::{Kernel, kernel};
use crate::results::Form;
use crate::tiling::Tiling;
use crate::windows::Run;
use crate::worker::Worker;
use crate::{C, D, H, N, PATHS, Pooling, W};

/// The order in which tiles are taken, and where each axis stands in it.
const ORDER: [usize; 5] = [N, C, H, W, D];
const IN_ORDER: [usize; 5] = [0, 1, 4, 2, 3];

pub struct Tiled {
    pub pooling: Pooling,
    pub tiling: Tiling,
    pub config: Config,
    pub kernel: Kernel,
    pub form: Form,
    /// The bytes of a worker's.
    pub buffers: [usize; 5],
    pub tables: [usize; 5],
    tiles: Tiles,
}

/// A tile's outputs and inputs, as N, C, D, H, W.
pub struct Tile {
    pub start: [usize; 5],
    pub lens: [usize; 5],
    pub corner: [usize; 5],
    pub spans: [usize; 5],
    /// Along D, H and W, these are the same for tiles whose windows lie alike.
    pub keys: [[usize; 2]; 3],
    /// As [`Tiling::boxes`].
    pub boxes: [[usize; 5]; 2],
}

impl Tile {
    /// The planes at its front that are an earlier tile's too, if it only lies further along D.
    pub fn planes_shared_with(&self, earlier: &Self) -> usize {
        let follows = [N, C, H, W].iter().all(|&axis| self.start[axis] == earlier.start[axis]);
        usize::from(follows) * (earlier.corner[D] + earlier.spans[D]).saturating_sub(self.corner[D])
    }
}

impl Tiled {
    pub fn plan(pooling: Pooling, tiling: Tiling, config: Config, threads: usize) -> Work {
        let [lens, shape] = [pooling.lens, tiling.shape].map(|lens| ORDER.map(|axis| lens[axis]));
        let tiles = Tiles::new(&lens, &shape);
        let (writes_in_place, buffers) = (tiling.writes_in_place(&pooling), tiling.buffers(&pooling, config));
        let [depths, heights, widths] = [D, H, W].map(|axis| tiling.shape[axis] * size_of::<Run>());
        let table = 4 * (tiling.table_lanes(&pooling) + LINE);
        let taps = tiling.sweep_taps(&pooling, config) * size_of::<Tap>();
        let tables = [depths, heights, widths, table, taps];
        let outputs = pooling.lens.iter().product::<usize>();
        // Indices are seldom read soon, and 2 MB of them would empty a level-2 cache. Squaring lets tiny tiles stream.
        let fills_lines =
            [pooling.lens[C], tiling.shape[C]].iter().all(|len| len.is_multiple_of(tiling.lanes.max(8)));
        let streams =
            outputs >= config.tile_bytes * config.tile_bytes / 1024 && writes_in_place && fills_lines;
        let team = Team::new(threads, tiles.count(), &[&buffers[..], &tables].concat());
        let job = Self {
            kernel: kernel(&pooling),
            form: match pooling.index_size {
                8 if streams && config.streams_indices => Form::StreamedIndices,
                8 => Form::LongIndices,
                _ => Form::Outputs,
            },
            buffers,
            tables,
            pooling,
            tiling,
            config,
            tiles,
        };
        let path = 2 * tiling.intake as usize + usize::from(tiling.is_staged());
        Work(Box::new(job), team, if path == 1 && tiling.staged[0] { "columns" } else { PATHS[path] })
    }

    fn tile(&self, number: usize) -> Tile {
        let (Self { pooling, tiling, .. }, own) = (self, self.tiles.get(number));
        let [start, lens] = [own.start, own.lens].map(|own| IN_ORDER.map(|n| own[n]));
        let (mut corner, mut spans, mut keys) = (start, lens, [[0; 2]; 3]);
        for axis in [D, H, W] {
            let (span, key) = pooling.axes[axis - D].span(start[axis]..start[axis] + lens[axis]);
            (corner[axis], spans[axis], keys[axis - D]) = (span.start, span.len(), key);
        }
        if tiling.has_whole_rows(pooling) {
            spans[W] = pooling.axes[2].input - corner[W];
        }
        let spans = pooling.stacked(spans);
        Tile { start, lens, corner, spans, keys, boxes: tiling.boxes(pooling, lens, spans) }
    }
}

#[allow(unsafe_code)]
// SAFETY: only an input without gaps is read in place, and a task writes just the elements of its own tile.
unsafe impl Job for Tiled {
    fn run(&self, Share { tasks, inputs, outputs, slot, .. }: Share) {
        let (mut worker, mut before) = (Worker::new(self, inputs[0], slot), None);
        let mut tiles = (tasks.start..self.tiles.count()).map(|number| self.tile(number)).peekable();
        for _ in tasks {
            let tile = tiles.next().expect("a task is a tile");
            worker.look_ahead(&tile, tiles.peek(), outputs);
            worker.pool(&tile, before.as_ref(), outputs);
            before = Some(tile);
        }
    }
}
