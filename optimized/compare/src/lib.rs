//! Comparison. Each operand of a tile is read in place if its rows are contiguous or constant, and
//! packed otherwise; a packed tile is kept for as long as broadcasting repeats it.

mod kernel;

use base::Config;
use base::copy::Copier;
use base::job::{Job, Share, Work};
use base::memory::{Sink, Source};
use base::parallel::{Team, carve};
use base::prefetch::AHEAD;
use base::tiles::{Axis, Dims, Tile, Tiles, byte_strides, is_run, merged, offset, sort_falling};
use opdiff_contract::Call;
use opdiff_contract::ops::LessEqual;

use crate::kernel::{BLOCK, Compare, Prefetch, Rows, kernel};

/// The paths that a plan can take.
pub const PATHS: &[&str] = &["rows", "transposed", "short-rows"];

struct Comparison {
    config: Config,
    compare: Compare,
    size: usize,
    /// Of a, b and the output.
    strides: [Dims<isize>; 3],
    tiles: Tiles,
    /// Whether rows or planes are so small that a tile is compared as one packed run.
    flat: bool,
    prefetch: [Prefetch; 2],
    streams: bool,
    buffers: [usize; 3],
}

/// Plans a valid, non-empty call.
pub fn plan(call: &Call<LessEqual>, config: Config) -> Work {
    let (output, size) = (&call.outputs[0], call.inputs[0].dtype.size());
    let strides = [&call.inputs[0], &call.inputs[1], output].map(byte_strides);
    let along = |axis: usize, own: &Dims<isize>| {
        (axis + own.len()).checked_sub(output.rank()).map_or(0, |axis| own[axis])
    };
    let axis = |(axis, &len)| Axis { len, strides: strides.each_ref().map(|own| along(axis, own)) };
    let mut axes: Dims<_> = output.shape.iter().enumerate().map(axis).collect();
    sort_falling(&mut axes, |axis| axis.strides[2].unsigned_abs());
    let mut axes = merged(axes);
    while axes.len() < 2 {
        axes.insert(0, Axis { len: 1, strides: [0; 3] });
    }

    let (last, elements) = (axes.len() - 1, config.tile_bytes / size);
    // An operand that is contiguous along another axis is read in squares.
    let is_apart = |side: usize| axes[last].strides[side].unsigned_abs() > size;
    let is_across = |axis: &Axis<3>| (0..2).any(|side| axis.strides[side] == size as isize && is_apart(side));
    let across = axes.iter().position(is_across);
    // Any other tile takes one plane, which must be worth setting up.
    let plane: usize = axes[across.unwrap_or(last - 1)..].iter().map(|axis| axis.len).product();
    let is_small = last > 1 && 4 * plane <= elements;
    // A row that repeats is packed only once, which pays for longer rows too.
    let repeats = axes[last - 1].strides.contains(&0) && !axes[last].strides.contains(&0);
    let flat = is_small || axes[last].len < BLOCK.max(usize::from(repeats) * 512 / size).min(elements);
    if let Some(across) = across.filter(|_| !is_small) {
        axes[across..last].rotate_left(1);
    }
    let lens: Dims<_> = axes.iter().map(|axis| axis.len).collect();
    let (path, tiles) = if flat {
        ("short-rows", Tiles::of_at_most(&lens, elements))
    } else {
        let is_scattered = |(&stride, size): (&isize, usize)| stride != 0 && stride != size as isize;
        let packs = axes[last].strides.iter().zip([size, size, 1]).any(is_scattered);
        let elements = if packs && across.is_none() { elements } else { 8 * elements };
        let mut shape: Dims<_> = lens.iter().map(|_| 1).collect();
        let side = elements.isqrt().next_power_of_two().max(elements / lens[last - 1]);
        shape[last] = lens[last].min(if across.is_some() { side } else { elements });
        shape[last - 1] = lens[last - 1].min(elements / shape[last]);
        (if across.is_some() { "transposed" } else { "rows" }, Tiles::new(&lens, &shape))
    };
    let buffers = [size, size, 1].map(|size| size * tiles.elements());
    let team = Team::new(config.threads_for(output.len().saturating_mul(size + 1)), tiles.count(), &buffers);
    let strides = [0, 1, 2].map(|tensor| axes.iter().map(|axis| axis.strides[tensor]).collect());
    let job = Comparison {
        config,
        compare: kernel(call.inputs[0].dtype),
        size,
        strides,
        tiles,
        flat,
        prefetch: [0, 1].map(|side| match [axes[last - 1], axes[last]] {
            [_, inner] if inner.strides[side] != size as isize => Prefetch::None,
            [outer, _] if outer.len > 1 && outer.strides[side] == 0 => Prefetch::None,
            [outer, _] if across.is_some() => Prefetch::At(outer.strides[side].saturating_mul(4)),
            _ if size >= 4 && config.is_past_caches() => Prefetch::Onward(config.level.prefetcher),
            _ => Prefetch::At(AHEAD),
        }),
        streams: across.is_none() && config.streams(config.moved),
        buffers,
    };
    Work(Box::new(job), team, path)
}

/// A buffer, and which box of its operand it holds.
struct Packed<'a> {
    buffer: &'a mut [u8],
    held: Option<(isize, Dims<usize>)>,
}

impl Comparison {
    /// Where the tile's rows of `len` lie in `memory`, if each is one run.
    fn in_place<T>(&self, memory: T, tensor: usize, tile: &Tile, len: usize) -> Option<Rows<T>> {
        let (strides, size) = (&self.strides[tensor], if tensor == 2 { 1 } else { self.size });
        let row = if self.flat { 0 } else { strides.len() - 1 };
        let bytes = if strides[row..].iter().all(|&stride| stride == 0) {
            size
        } else {
            is_run(&tile.lens[row..], &strides[row..], size).then_some(len * size)?
        };
        Some(Rows { memory, first: offset(&tile.start, strides), pitch: strides[strides.len() - 2], bytes })
    }

    fn operand<'a>(
        &self,
        source: Source<'a>,
        side: usize,
        tile: &Tile,
        len: usize,
        Packed { buffer, held }: &'a mut Packed,
    ) -> Rows<Source<'a>> {
        self.in_place(source, side, tile, len).unwrap_or_else(|| {
            let strides = &self.strides[side];
            let wanted = (offset(&tile.start, strides), tile.lens.clone());
            if held.as_ref() != Some(&wanted) {
                let from = (source, wanted.0, &strides[..]);
                Copier::new(self.config).pack(from, &tile.lens, self.size, buffer);
                *held = Some(wanted);
            }
            let bytes = len * self.size;
            Rows { memory: Source::buffer(buffer), first: 0, pitch: bytes as isize, bytes }
        })
    }
}

#[allow(unsafe_code)]
// SAFETY: tiles do not overlap, and a row is used in place only if it has no gaps.
unsafe impl Job for Comparison {
    fn run(&self, Share { tasks, inputs, outputs, mut slot, .. }: Share) {
        let [a, b, results] = carve(&mut slot, self.buffers);
        let [mut packed_a, mut packed_b] = [a, b].map(|buffer| Packed { buffer, held: None });
        let mut copier = Copier::new(self.config);
        copier.streams = self.streams;
        let prefetch = [0, 1].map(|n| if inputs[n].is_far { self.prefetch[n] } else { Prefetch::None });
        for tile in tasks.map(|number| self.tiles.get(number)) {
            let len = if self.flat { tile.elements() } else { tile.lens[tile.lens.len() - 1] };
            let a = self.operand(inputs[0], 0, &tile, len, &mut packed_a);
            let b = self.operand(inputs[1], 1, &tile, len, &mut packed_b);
            let compare_into = |out: Rows<Sink>| {
                (self.compare)(self.config.level, [&a, &b], prefetch, out, tile.elements() / len)
            };
            match self.in_place(outputs[0].lend(), 2, &tile, len) {
                Some(out) if !self.streams => compare_into(out),
                _ => {
                    let (memory, to) = (Sink::buffer(results), &self.strides[2]);
                    compare_into(Rows { memory, first: 0, pitch: len as isize, bytes: len });
                    copier.unpack(results, &tile.lens, 1, (outputs[0].lend(), offset(&tile.start, to), to));
                }
            }
        }
    }
}
