//! Products. A task is a tile of outputs and a part of their factors. Lanes go across the outputs
//! ("columns") or along each one's factors ("rows"); a layout that suits neither is packed, a chunk at a time.

mod columns;
mod factor;
mod rows;
mod stack;
mod tree;

use std::cmp::Reverse;
use std::marker::PhantomData;
use std::ops::Range;

use base::Config;
use base::copy::{copy, unpack};
use base::job::{Job, Share};
use base::memory::{Sink, Source, is_dense};
use base::parallel::{LINE, Team, carve};
use base::simd::Level;
use base::simd::float::{BF16, F16, F32};
use base::tiles::{
    Axis, Dims, Odometer, Tile, Tiles, byte_strides, is_run, merged, offset, packed_strides, unravel,
};
use opdiff_contract::ops::ReduceProd;
use opdiff_contract::{Call, DType};

use crate::columns::Columns;
use crate::factor::{Complex, Factor, InF32};
use crate::stack::{BLOCK, Stack};
use crate::tree::{Multiply, Tree};

/// The paths that a plan can take. `regions` is the copy that stands for a product over no axes.
pub const PATHS: &[&str] = &["columns", "columns-packed", "rows", "rows-packed", "short-rows", "regions"];

#[derive(Clone, Copy, PartialEq)]
enum Lanes {
    Columns,
    Rows,
    /// Several whole rows to a vector.
    ShortRows,
}

struct Product {
    level: Level,
    multiply: Box<dyn Multiply>,
    size: usize,
    lanes: Lanes,
    packs: bool,
    /// The most factors that are taken at a time: a power of two.
    chunk: usize,
    tiles: Tiles,
    /// The strides of the kept axes in the input and in the output.
    kept: [Dims<isize>; 2],
    reduced_lens: Dims<usize>,
    reduced_strides: Dims<isize>,
    factors: usize,
    /// The factors of one task, a power of two, and how many such parts there are.
    part: usize,
    parts: usize,
    /// The bytes of a row of partial products.
    pitch: usize,
    /// The stack, the packed factors, the results and the scratch.
    buffers: [usize; 4],
    team: Team,
}

fn multiplier(dtype: DType, level: Level) -> Box<dyn Multiply> {
    fn of<F: Factor>(level: Level) -> Box<dyn Multiply> {
        Box::new(Tree::<F>(level, PhantomData))
    }
    match (dtype, dtype.size()) {
        (DType::F64, _) => of::<f64>(level),
        (DType::F32, _) => of::<InF32<F32>>(level),
        (DType::F16, _) => of::<InF32<F16>>(level),
        (DType::BF16, _) => of::<InF32<BF16>>(level),
        (DType::C64, _) => of::<Complex<InF32<F32>>>(level),
        (DType::C128, _) => of::<Complex<f64>>(level),
        (DType::Bool, _) => of::<bool>(level),
        (_, 1) => of::<u8>(level),
        (_, 2) => of::<u16>(level),
        (_, 4) => of::<u32>(level),
        _ => of::<u64>(level),
    }
}

/// The kept axes, in the input's memory order, and the reduced axes, in the order of their factors.
fn split_axes(call: &Call<ReduceProd>) -> (Dims<Axis<2>>, Dims<Axis<1>>) {
    let (op, input) = (&call.attrs, &call.inputs[0]);
    let mut is_reduced: Dims<_> = input.shape.iter().map(|_| op.axes.is_none()).collect();
    for &axis in op.axes.iter().flatten() {
        is_reduced[if axis < 0 { axis + input.rank() as i64 } else { axis } as usize] = true;
    }
    let mut output_strides = byte_strides(&call.outputs[0]).into_iter();
    let (mut kept, mut reduced) = (Dims::new(), Dims::new());
    for ((&len, from), is_reduced) in input.shape.iter().zip(byte_strides(input)).zip(is_reduced) {
        let to = if is_reduced && !op.keep_dims { None } else { output_strides.next() };
        match to {
            Some(to) if !is_reduced => kept.push(Axis { len, strides: [from, to] }),
            _ => reduced.push(Axis { len, strides: [from] }),
        }
    }
    kept.sort_by_key(|axis| Reverse(axis.strides[0].abs()));
    if !input.dtype.part().is_float() {
        // An exact product may be taken in any order.
        reduced.sort_by_key(|axis| Reverse(axis.strides[0].abs()));
    }
    let (mut kept, mut reduced) = (merged(kept), merged(reduced));
    kept.extend(kept.is_empty().then_some(Axis { len: 1, strides: [0; 2] }));
    reduced.extend(reduced.is_empty().then_some(Axis { len: 1, strides: [0] }));
    (kept, reduced)
}

/// Plans a valid, non-empty call that reduces at least one axis.
pub fn plan(call: &Call<ReduceProd>, config: Config) -> Box<dyn Job> {
    let (input, output) = (&call.inputs[0], &call.outputs[0]);
    let (kept, reduced) = split_axes(call);
    let (size, multiply) = (input.dtype.size(), multiplier(input.dtype, config.level));
    let lens: Dims<_> = kept.iter().map(|axis| axis.len).collect();
    let (outputs, factors) = (output.len(), input.len() / output.len());
    let (across, along) = (kept[kept.len() - 1], reduced[reduced.len() - 1]);
    let is_real = input.dtype.part() == input.dtype;
    let (row_outputs, packed_elements) =
        (config.tile_bytes / 2 / multiply.wide(), 2 * config.tile_bytes / size);

    let is_contiguous = |stride: isize| stride == size as isize && is_dense(input);
    let outputs_are_closer = across.strides[0].abs() < along.strides[0].abs();
    let is_row = is_real && is_contiguous(along.strides[0]) && along.len == factors;
    let is_short = factors.is_power_of_two() && (2..=BLOCK * outputs.min(32)).contains(&factors);
    let row_tiles = || Tiles::of_at_most(&lens, row_outputs.min(8 * packed_elements / factors));
    let in_input = merged(kept.iter().map(|axis| Axis { len: axis.len, strides: [axis.strides[0]] }));
    let run = in_input.last().map_or(1, |axis| axis.len);
    let (lanes, chunk, tiles) = if is_contiguous(across.strides[0]) && run * size >= 32 {
        // With few factors, a single row of outputs would be too little work for a task.
        let (has_few, mut most) = (factors <= 2 * BLOCK, lens.clone());
        // Outputs that are written across are transposed in squares.
        if has_few && across.strides[1].unsigned_abs() > size {
            most[kept.len() - 1] = across.len.min(row_outputs.div_ceil(16));
        }
        let shape = Tiles::of_at_most(&most, if has_few { row_outputs } else { run.min(row_outputs) }).shape;
        (Lanes::Columns, None, Tiles::new(&lens, &shape))
    } else if is_row && is_short && kept.len() == 1 && across.strides[0] == (factors * size) as isize {
        (Lanes::ShortRows, None, row_tiles())
    } else if is_row && factors > 3 * BLOCK {
        (Lanes::Rows, None, row_tiles())
    } else if !is_real || factors < 48 || (outputs >= 16 && outputs_are_closer) {
        let chunk =
            (packed_elements / outputs.min(row_outputs)).clamp(BLOCK, factors.max(BLOCK)).next_power_of_two();
        let chunk = if outputs_are_closer { chunk } else { chunk.max(64) };
        let together = packed_elements / factors.clamp(1, chunk);
        (Lanes::Columns, Some(chunk), Tiles::of_at_most(&lens, together.min(row_outputs)))
    } else {
        let together = if outputs_are_closer { outputs } else { packed_elements / factors };
        let tiles = Tiles::of_at_most(&lens, together.min(row_outputs));
        (Lanes::Rows, Some((packed_elements / tiles.elements()).next_power_of_two()), tiles)
    };

    // With too few tiles to keep the threads evenly busy, the factors are shared out as well.
    let threads = config.threads_for(input.len().saturating_mul(size));
    let wanted_parts =
        if threads == 1 || lanes == Lanes::ShortRows { 1 } else { (8 * threads).div_ceil(tiles.count()) };
    let part = factors.div_ceil(wanted_parts).max(BLOCK).next_power_of_two();
    let parts = factors.div_ceil(part).max(1);

    let pitch = (tiles.elements() * multiply.wide()).next_multiple_of(LINE) + LINE;
    let depth = factors.max(1).ilog2() as usize + 1;
    let packed = chunk.map_or(0, |chunk| chunk.min(factors) * tiles.elements() * size + LINE);
    let row_factors = BLOCK * config.tile_bytes / multiply.wide();
    // As `Stack::scratch` says; a chunk of a row has at most two tiles of blocks.
    let scratch = if lanes == Lanes::Columns { 0 } else { (LINE + BLOCK) * LINE + 2 * config.tile_bytes };
    let buffers = [depth * pitch, packed, pitch, scratch];
    Box::new(Product {
        level: config.level,
        team: Team::new(threads, tiles.count() * parts, &buffers),
        kept: [0, 1].map(|tensor| kept.iter().map(|axis| axis.strides[tensor]).collect()),
        reduced_lens: reduced.iter().map(|axis| axis.len).collect(),
        reduced_strides: reduced.iter().map(|axis| axis.strides[0]).collect(),
        multiply,
        size,
        lanes,
        packs: chunk.is_some(),
        chunk: chunk.unwrap_or(if lanes == Lanes::Rows { row_factors } else { part }),
        tiles,
        factors,
        part,
        parts,
        pitch,
        buffers,
    })
}

impl Product {
    /// Pushes `factors` of each output of `tile` onto `stack`.
    fn push(&self, input: Source, tile: &Tile, factors: Range<usize>, packed: &mut [u8], stack: &mut Stack) {
        let first = offset(&tile.start, &self.kept[0]);
        let is_row = |&axis: &usize| is_run(&tile.lens[axis..], &self.kept[0][axis..], self.size);
        let outer = (0..tile.lens.len()).find(is_row).unwrap_or(0);
        let len = tile.lens[outer..].iter().product();
        for start in factors.clone().step_by(self.chunk) {
            let count = self.chunk.min(factors.end - start);
            if self.packs {
                self.pack(input, tile, start..start + count, packed);
            }
            let (packed, outputs) = (Source::buffer(packed), stack.outputs);
            let (lens, pitches) = ([count, outputs], [outputs, count].map(|len| (len * self.size) as isize));
            let lines = |n: usize| Odometer::new(&lens[n..=n], &pitches[n..=n], 0, 0);
            match (self.lanes, self.packs) {
                (Lanes::Columns, false) => {
                    let rows = Odometer::new(&tile.lens[..outer], &self.kept[0][..outer], 0, 0);
                    let factors = Odometer::new(&self.reduced_lens, &self.reduced_strides, start, first);
                    self.multiply.columns(Columns { source: input, rows, len, factors }, count, stack);
                }
                (Lanes::Columns, true) => {
                    let (rows, factors) = (Odometer::new(&[], &[], 0, 0), lines(0));
                    self.multiply.columns(
                        Columns { source: packed, rows, len: outputs, factors },
                        count,
                        stack,
                    );
                }
                (_, true) => self.multiply.rows(packed, (0, lines(1)), count, stack),
                (lanes, false) => {
                    let done = match lanes == Lanes::ShortRows {
                        true => self.multiply.short_rows(
                            input.run(first, outputs * count * self.size),
                            count,
                            stack,
                        ),
                        false => 0,
                    };
                    let starts =
                        Odometer::new(&tile.lens, &self.kept[0], done, first + (start * self.size) as isize);
                    self.multiply.rows(input, (done, starts), count, stack);
                }
            }
        }
    }

    /// Packs a range of factors, which over several reduced axes is a series of boxes.
    fn pack(&self, input: Source, tile: &Tile, factors: Range<usize>, packed: &mut [u8]) {
        let (output_step, factor_step) = match self.lanes {
            Lanes::Columns => (self.size, self.size * tile.elements()),
            _ => (self.size * factors.len(), self.size),
        };
        let mut next = factors.start;
        while next < factors.end {
            let index = unravel(next, &self.reduced_lens);
            // Take in whole inner axes while they fit, then as much as fits of one more.
            let (mut axis, mut inner, left) = (index.len() - 1, 1, factors.end - next);
            while axis > 0 && index[axis] == 0 && inner * self.reduced_lens[axis] <= left {
                inner *= self.reduced_lens[axis];
                axis -= 1;
            }
            let mut factor_lens: Dims<_> = self.reduced_lens[axis..].iter().copied().collect();
            factor_lens[0] = (factor_lens[0] - index[axis]).min(left / inner);

            let (mut lens, mut from, mut to) = (Dims::new(), Dims::new(), Dims::new());
            let sides = [
                (&tile.lens, &self.kept[0][..], output_step),
                (&factor_lens, &self.reduced_strides[axis..], factor_step),
            ];
            for (side_lens, strides, step) in sides {
                for ((&len, &stride), packed) in
                    side_lens.iter().zip(strides).zip(packed_strides(side_lens, step))
                {
                    if len > 1 {
                        lens.push(len);
                        from.push(stride);
                        to.push(packed);
                    }
                }
            }
            let first = offset(&tile.start, &self.kept[0]) + offset(&index, &self.reduced_strides);
            let place = ((next - factors.start) * factor_step) as isize;
            copy(self.level, (input, first, &from), (Sink::buffer(packed), place, &to), &lens, self.size);
            next += factor_lens[0] * inner;
        }
    }

    fn write(&self, stack: &Stack, tile: &Tile, results: &mut [u8], mut output: Sink) {
        let first = offset(&tile.start, &self.kept[1]);
        if is_run(&tile.lens, &self.kept[1], self.size) {
            self.multiply.finish(stack, true, output.run(first, stack.outputs * self.size));
        } else {
            self.multiply.finish(stack, true, results);
            unpack(self.level, results, &tile.lens, self.size, (output, first, &self.kept[1]));
        }
    }
}

#[allow(unsafe_code)]
// SAFETY: only an input without gaps is read in place, and a task writes its own tile or its own partial result.
unsafe impl Job for Product {
    fn run(&self, Share { tasks, inputs, outputs, mut partials, mut slot }: Share) {
        let [rows, packed, results, scratch] = carve(&mut slot, self.buffers);
        for task in tasks {
            let (tile, start) = (self.tiles.get(task / self.parts), task % self.parts * self.part);
            let mut stack = Stack { rows, pitch: self.pitch, outputs: tile.elements(), blocks: 0, scratch };
            self.push(inputs[0], &tile, start..self.factors.min(start + self.part), packed, &mut stack);
            if self.parts == 1 {
                self.write(&stack, &tile, results, outputs[0].lend());
            } else {
                self.multiply.finish(&stack, false, partials.run((task * self.pitch) as isize, self.pitch));
            }
        }
    }

    fn partials_bytes(&self) -> usize {
        if self.parts == 1 { 0 } else { self.tiles.count() * self.parts * self.pitch }
    }

    fn finish(&self, partials: &[u8], outputs: &mut [Sink], mut slot: &mut [u8]) {
        let [rows, _, results, scratch] = carve(&mut slot, self.buffers);
        for (number, parts) in partials.chunks(self.parts * self.pitch).enumerate() {
            let tile = self.tiles.get(number);
            let mut stack = Stack { rows, pitch: self.pitch, outputs: tile.elements(), blocks: 0, scratch };
            for part in parts.chunks(self.pitch) {
                stack.next_row().copy_from_slice(part);
                self.multiply.carry(&mut stack);
            }
            self.write(&stack, &tile, results, outputs[0].lend());
        }
    }

    fn team(&self) -> Team {
        self.team
    }

    fn path(&self) -> &'static str {
        PATHS[2 * self.lanes as usize + usize::from(self.packs)]
    }
}
