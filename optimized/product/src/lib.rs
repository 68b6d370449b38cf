//! Products. A task is a tile of outputs and a part of their factors. Lanes go across the outputs
//! ("columns") or along each one's factors ("rows"); a layout that suits neither is packed, a chunk at a time.

mod columns;
mod factor;
mod job;
mod kernels;
mod rows;
mod stack;

use base::Config;
use base::job::Work;
use base::parallel::{LINE, Team};
use base::tiles::{Axis, Dims, Tiles, byte_strides, merged, sort_falling};
use opdiff_contract::ops::ReduceProd;
use opdiff_contract::{Call, DType};

use crate::columns::{BLOCK, NARROW};
use crate::job::{Lanes, Product};
use crate::kernels::{Kernels, kernels};
use crate::rows::{SHORT, THIN};

/// The paths that a plan can take. `regions` is the copy that stands for a product over no axes.
pub const PATHS: &[&str] = &["columns", "columns-packed", "rows", "rows-packed", "short-rows", "regions"];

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
    sort_falling(&mut kept, |axis| axis.strides[0].unsigned_abs());
    if !input.dtype.part().is_float() {
        // An exact product may be taken in any order.
        sort_falling(&mut reduced, |axis| axis.strides[0].unsigned_abs());
    }
    let (mut kept, mut reduced) = (merged(kept), merged(reduced));
    kept.extend(kept.is_empty().then_some(Axis { len: 1, strides: [0; 2] }));
    reduced.extend(reduced.is_empty().then_some(Axis { len: 1, strides: [0] }));
    (kept, reduced)
}

/// Plans a valid, non-empty call that reduces at least one axis.
pub fn plan(call: &Call<ReduceProd>, config: Config) -> Work {
    let (input, output) = (&call.inputs[0], &call.outputs[0]);
    let (kept, reduced) = split_axes(call);
    let own @ Kernels { size, wide, .. } = kernels(input.dtype);
    let lens: Dims<_> = kept.iter().map(|axis| axis.len).collect();
    let (outputs, factors) = (output.len(), input.len() / output.len());
    let (across, along) = (kept[kept.len() - 1], reduced[reduced.len() - 1]);
    let (row_outputs, packed_elements) = (config.tile_bytes / 2 / wide, 2 * config.tile_bytes / size);

    let is_exact = own.thin.is_none();
    let is_contiguous = |stride: isize| stride == size as isize && config.is_dense;
    let outputs_are_closer = across.strides[0].abs() < along.strides[0].abs();
    let row_tiles = || Tiles::of_at_most(&lens, row_outputs.min(8 * packed_elements / factors));
    let in_input = merged(kept.iter().map(|axis| Axis { len: axis.len, strides: [axis.strides[0]] }));
    let run = in_input.last().map_or(1, |axis| axis.len);
    let is_row = is_contiguous(along.strides[0]) && along.len == factors && in_input.len() <= 1;
    let is_short = factors.is_power_of_two() && factors <= SHORT[usize::from(is_exact)];
    let (lanes, chunk, tiles) = if is_contiguous(across.strides[0]) && run * size >= 32 {
        // With few factors or a narrow row, a single row of outputs would be too little work for a task.
        let (has_few, mut most) = (factors <= 2 * BLOCK, lens.clone());
        let narrow = usize::from(run * size <= NARROW) * 8 * packed_elements / factors.max(1);
        // Outputs that are written across are transposed in squares.
        if has_few && across.strides[1].unsigned_abs() > size {
            most[kept.len() - 1] = across.len.min(row_outputs.div_ceil(16));
        }
        let together = (4 * row_outputs).min(if has_few { outputs } else { run.max(narrow) });
        (Lanes::Columns, None, Tiles::new(&lens, &Tiles::of_at_most(&most, together).shape))
    } else if is_row && is_short && across.strides[0] == (factors * size) as isize {
        (Lanes::ShortRows, None, row_tiles())
    } else if is_row && (factors > 3 * BLOCK || !is_exact && (factors != 3 || size > 4)) {
        // Three narrow factors would leave most of a vector empty, and are quickly packed as columns.
        (Lanes::Rows, None, row_tiles())
    } else if factors < 48 || (outputs >= 16 && outputs_are_closer) {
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

    let (packs, pitch) = (chunk.is_some(), (tiles.elements() * wide).next_multiple_of(LINE) + 2 * LINE);
    let chunk = chunk.unwrap_or(BLOCK * config.tile_bytes / wide);
    let (depth, taken) = (factors.max(1).ilog2() as usize + 1, chunk.min(factors) * tiles.elements());
    let thinned = if lanes == Lanes::Columns || is_exact { 0 } else { taken * wide / (THIN - 1) };
    let buffers = [depth * pitch, if packs { taken * size + LINE } else { 0 }, pitch, thinned, pitch];
    let team = Team::new(threads, tiles.count() * parts, &buffers);
    let job = Product {
        config,
        kept: [0, 1].map(|tensor| kept.iter().map(|axis| axis.strides[tensor]).collect()),
        reduced_lens: reduced.iter().map(|axis| axis.len).collect(),
        reduced_strides: reduced.iter().map(|axis| axis.strides[0]).collect(),
        kernels: [own, kernels(if wide == size { input.dtype } else { DType::F32 })],
        size,
        lanes,
        packs,
        chunk,
        tiles,
        factors,
        part,
        parts,
        pitch,
        buffers,
    };
    Work(Box::new(job), team, PATHS[2 * lanes as usize + usize::from(packs)])
}
