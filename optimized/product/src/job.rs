//! Takes a tile of outputs through its factors.

use std::ops::Range;

use base::Config;
use base::copy::Copier;
use base::job::{Job, Share};
use base::memory::{Sink, Source};
use base::parallel::carve;
use base::prefetch::AHEAD;
use base::tiles::{Dims, Odometer, Tile, Tiles, is_run, offset, packed_strides, unravel};

use crate::columns::{BLOCK, Columns, NARROW};
use crate::kernels::Kernels;
use crate::rows::{Rows, THIN};
use crate::stack::Stack;

#[derive(Clone, Copy, PartialEq)]
pub enum Lanes {
    Columns,
    Rows,
    /// Several whole rows to a vector.
    ShortRows,
}

pub struct Product {
    pub config: Config,
    /// For the elements, and for partial products.
    pub kernels: [Kernels; 2],
    pub size: usize,
    pub lanes: Lanes,
    pub packs: bool,
    /// The most factors that are packed, or taken as a row: a power of two.
    pub chunk: usize,
    pub tiles: Tiles,
    /// The strides of the kept axes in the input and in the output.
    pub kept: [Dims<isize>; 2],
    pub reduced_lens: Dims<usize>,
    pub reduced_strides: Dims<isize>,
    pub factors: usize,
    /// The factors of one task, a power of two, and how many such parts there are.
    pub part: usize,
    pub parts: usize,
    /// The bytes of a row of partial products.
    pub pitch: usize,
    /// The stack, the packed factors, the products of rows, the thinned rows and the results.
    pub buffers: [usize; 5],
}

impl Product {
    /// Pushes each output's factors from `start` on, with the outputs in the lanes.
    fn push_columns(&self, input: Source, tile: &Tile, start: usize, packed: &mut [u8], stack: &mut Stack) {
        let (lens, strides) = (&tile.lens, &self.kept[0]);
        let is_row = |&axis: &usize| self.packs || is_run(&lens[axis..], &strides[axis..], self.size);
        let (outer, inner) = lens.split_at((0..lens.len()).find(is_row).unwrap_or(0));
        let (len, last) = (inner.iter().product::<usize>(), self.reduced_lens.len() - 1);
        let mut outer = outer.iter().copied().zip(strides.iter().copied());
        let places = if len * self.size <= NARROW { outer.next_back() } else { None }.unwrap_or((1, 0));
        let mut starts = Odometer::new(outer);
        while stack.done < stack.total {
            let (next, left) = (start + stack.done, stack.total - stack.done);
            let rows = if self.packs {
                self.pack(input, tile, next..next + left.min(self.chunk), packed);
                Rows::packed(packed, left.min(self.chunk), len, self.size)
            } else {
                let index = unravel(next, &self.reduced_lens);
                let first = offset(&tile.start, &self.kept[0]) + offset(&index, &self.reduced_strides);
                let count = left.min(self.reduced_lens[last] - index[last]);
                Rows { source: input, first, pitch: self.reduced_strides[last], count, len }
            };
            self.push_blocks(rows, &mut starts, places, stack);
        }
    }

    /// Each of the `rows` has one factor of some outputs, at each of the `places` from each of the `starts`.
    fn push_blocks(&self, mut rows: Rows, starts: &mut Odometer, places: (usize, isize), stack: &mut Stack) {
        let (outputs, len, row_bytes) = (stack.outputs, rows.len, (rows.len * self.size) as isize);
        let lead = self.config.level.prefetcher.lead(BLOCK as isize).min(row_bytes);
        let (is_narrow, is_one_call) = (len * self.size <= NARROW, len * places.0 == outputs);
        while rows.count > 0 {
            let count = match 1 << (stack.done | BLOCK).trailing_zeros() {
                4.. if rows.count == 3 && stack.done + 3 == stack.total => 3,
                BLOCK if rows.count > BLOCK && is_narrow && is_one_call => rows.count / BLOCK * BLOCK,
                most => (1 << rows.count.ilog2()).min(most),
            };
            let ahead = match places {
                (count @ 2.., pitch) => [count as isize * pitch; 2],
                _ if is_narrow => [rows.pitch * (AHEAD / rows.pitch.abs().max(1)).max(BLOCK as isize); 2],
                _ if len < outputs || stack.done + count == stack.total => [lead; 2],
                _ => [lead, lead + count as isize * rows.pitch - row_bytes],
            };
            for output in (0..outputs).step_by(len * places.0) {
                let rows = Rows { first: rows.first + starts.advance(), count, ..rows };
                (self.kernels[0].columns)(self.config.level, &Columns { rows, places, output, ahead }, stack);
            }
            (rows.first, rows.count) = (rows.start(count), rows.count - count);
            stack.done += count;
        }
    }

    /// The same with the factors in the lanes. On the stack, a chunk of them counts as one.
    fn push_rows(&self, input: Source, tile: &Tile, start: usize, rooms: [&mut [u8]; 3], stack: &mut Stack) {
        let ([packed, products, thinned], [own, _], count) = (rooms, &self.kernels, stack.outputs);
        let (end, pitch) = (start + stack.total, self.kept[0][self.kept[0].len() - 1]);
        stack.total = stack.total.div_ceil(self.chunk);
        for start in (start..end).step_by(self.chunk) {
            let (len, is_short) = (self.chunk.min(end - start), self.lanes == Lanes::ShortRows);
            let first = offset(&tile.start, &self.kept[0]) + (start * self.size) as isize;
            let mut rows = Rows { source: input, first, pitch, count, len };
            if self.packs {
                self.pack(input, tile, start..start + len, packed);
                rows = Rows::packed(packed, count, len, self.size);
            }
            let done = if is_short { (own.short)(self.config.level, rows, products) } else { 0 };
            if done < count {
                let rest = Rows { first: rows.start(done), count: count - done, ..rows };
                self.multiply_rows(rest, thinned, &mut products[done * own.wide..]);
            }
            (own.push_partials)(self.config.level, products, stack);
        }
    }

    /// Long rows are thinned in passes. What a pass leaves over at a row's end is multiplied out first, and then
    /// counts as one more factor after the thinned ones.
    fn multiply_rows<'a>(&self, mut rows: Rows<'a>, mut room: &'a mut [u8], out: &mut [u8]) {
        let (mut own, mut goes_on) = (&self.kernels[0], false);
        let run = THIN * self.config.level.vector_bytes() / own.wide;
        while let Some(thin) = own.thin.filter(|_| rows.len >= run) {
            let (len, left) = (rows.len / run * run / THIN, rows.len % run);
            let thinned = room.split_off_mut(..rows.count * len * own.wide).expect("every pass has room");
            thin(self.config.level, rows, thinned);
            if left > 0 {
                let first = rows.first + (len * THIN * own.size) as isize;
                (own.rows)(self.config.level, Rows { first, len: left, ..rows }, goes_on, out);
            }
            rows = Rows::packed(thinned, rows.count, len, own.wide);
            (own, goes_on) = (&self.kernels[1], goes_on || left > 0);
        }
        (own.rows)(self.config.level, rows, goes_on, out);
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
                let axes = side_lens.iter().zip(strides).zip(packed_strides(side_lens, step));
                for ((&len, &stride), packed) in axes.filter(|((len, _), _)| **len > 1) {
                    lens.push(len);
                    from.push(stride);
                    to.push(packed);
                }
            }
            let first = offset(&tile.start, &self.kept[0]) + offset(&index, &self.reduced_strides);
            let (sink, place) = (Sink::buffer(packed), ((next - factors.start) * factor_step) as isize);
            Copier::new(self.config).copy((input, first, &from), (sink, place, &to), &lens, self.size);
            next += factor_lens[0] * inner;
        }
    }

    /// Writes a tile's outputs, as `multiply` leaves them in the room that it is given.
    fn write(&self, tile: &Tile, results: &mut [u8], output: &mut Sink, multiply: &mut dyn FnMut(&mut [u8])) {
        let first = offset(&tile.start, &self.kept[1]);
        if is_run(&tile.lens, &self.kept[1], self.size) {
            return multiply(output.run(first, tile.elements() * self.size));
        }
        multiply(results);
        let to = (output.lend(), first, &self.kept[1][..]);
        Copier::new(self.config).unpack(results, &tile.lens, self.size, to);
    }
}

#[allow(unsafe_code)]
// SAFETY: only an input without gaps is read in place, and a task writes its own tile or its own partial result.
unsafe impl Job for Product {
    fn run(&self, Share { tasks, inputs, outputs, mut partials, mut slot }: Share) {
        let [rows, packed, products, thinned, results] = carve(&mut slot, self.buffers);
        for task in tasks {
            let (tile, start) = (&self.tiles.get(task / self.parts), task % self.parts * self.part);
            let (total, pitch, rounds) = (self.part.min(self.factors - start), self.pitch, self.parts == 1);
            let mut multiply = |out: &mut [u8]| {
                let stack = &mut Stack { rows, pitch, outputs: tile.elements(), done: 0, total, out, rounds };
                match self.lanes {
                    _ if total == 0 => (self.kernels[0].push_partials)(self.config.level, &[], stack),
                    Lanes::Columns => self.push_columns(inputs[0], tile, start, packed, stack),
                    _ => self.push_rows(inputs[0], tile, start, [packed, products, thinned], stack),
                }
            };
            match rounds {
                true => self.write(tile, results, &mut outputs[0], &mut multiply),
                false => multiply(partials.run((task * pitch) as isize, pitch)),
            }
        }
    }

    fn partials_bytes(&self) -> usize {
        if self.parts == 1 { 0 } else { self.tiles.count() * self.parts * self.pitch }
    }

    fn finish(&self, partials: &[u8], outputs: &mut [Sink], mut slot: &mut [u8]) {
        let ([rows, .., results], pitch, total) = (carve(&mut slot, self.buffers), self.pitch, self.parts);
        let push = |part, stack: &mut Stack| (self.kernels[0].push_partials)(self.config.level, part, stack);
        for (parts, tile) in partials.chunks(total * pitch).zip((0..).map(|number| self.tiles.get(number))) {
            self.write(&tile, results, &mut outputs[0], &mut |out| {
                let mut stack =
                    Stack { rows, pitch, outputs: tile.elements(), done: 0, total, out, rounds: true };
                parts.chunks(pitch).for_each(|part| push(part, &mut stack));
            });
        }
    }
}
