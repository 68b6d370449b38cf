//! One window at a time, in pieces, with the lanes along the window. This takes windows of any size,
//! and can share a single one among threads. Sums of floats must keep their order, so there the lanes
//! hold a few channels instead.

use std::ops::Range;

use base::Config;
use base::copy::Copier;
use base::job::{Job, Share, Work};
use base::memory::{Sink, Source};
use base::parallel::Team;
use base::simd::Level;
use base::tiles::{Axis, Dims, merged, offset, unravel};
use bytemuck::{Zeroable, bytes_of, cast_slice};

use crate::scanner::{Partial, Piece, Scanner, scanner};
use crate::windows::Window;
use crate::{C, D, Pooling};

/// A window's taps as rows, each as long as the layout allows. Strides are in bytes and in indices.
struct Taps {
    corner: [isize; 2],
    axes: [Axis<2>; 3],
    count: usize,
    divisor: f32,
}

impl Taps {
    fn new(pooling: &Pooling, outputs: &[usize]) -> Self {
        let windows: [Window; 3] = std::array::from_fn(|n| pooling.axes[n].window(outputs[n]));
        let strides = [0, 1, 2].map(|n| [pooling.strides[0][D + n], pooling.index_strides[n] as isize]);
        let own = merged((0..3).map(|n| Axis {
            len: windows[n].taps,
            strides: strides[n].map(|s| s.wrapping_mul(pooling.axes[n].step() as isize)),
        }));
        let mut axes = [Axis { len: 1, strides: [0; 2] }; 3];
        axes[3 - own.len()..].copy_from_slice(&own);
        Self {
            corner: [0, 1].map(|side| (0..3).map(|n| windows[n].start as isize * strides[n][side]).sum()),
            axes,
            count: windows.iter().map(|window| window.taps).product(),
            divisor: windows.iter().map(|window| window.counted).product::<usize>() as f32,
        }
    }
}

/// The windows of some channels at one place.
struct Spot {
    /// The index of the first channel's output.
    output: Dims<usize>,
    channels: usize,
    taps: Taps,
}

/// The channels that are scanned together.
fn channels(pooling: &Pooling, lanes: usize) -> usize {
    if pooling.keeps_order() { lanes.min(pooling.lens[C]) } else { 1 }
}

/// Whether a row of taps can be read where it lies. A sum of floats loads a whole vector at each.
fn is_in_place(pooling: &Pooling, row: Axis<2>, channels: usize) -> bool {
    let is_summed = pooling.keeps_order() && pooling.dense && row.strides[0] > 0;
    is_summed && !pooling.has_channels_apart() || channels == 1 && row.strides[0] == pooling.size as isize
}

/// Roughly the cycles for one output.
pub fn cost(pooling: &Pooling, level: Level) -> f64 {
    let lanes = level.vector_bytes() / 4;
    let taps = Taps::new(pooling, &pooling.axes.map(|axis| axis.output / 2));
    let (row, channels) = (taps.axes[2], channels(pooling, lanes));
    let in_place = is_in_place(pooling, row, channels);
    let (lens, strides) = ([row.len, channels], [row.strides[0], pooling.strides[0][C]]);
    let packing = base::copy::cost(&lens, &strides, pooling.size);
    let channels = pooling.lens[C] as f64 / pooling.lens[C].div_ceil(channels) as f64;
    let each_tap = if pooling.keeps_order() { 4.0 / channels } else { 2.0 / lanes as f64 }
        + if in_place { 0.0 } else { packing };
    let each_row = if in_place { 60.0 } else { 200.0 } + if row.len < lanes { 40.0 } else { 0.0 };
    let each_window = if pooling.axes.iter().all(|axis| axis.output == 1) { 30.0 } else { 200.0 };
    each_tap * taps.count as f64 + (each_row * (taps.count / row.len) as f64 + each_window) / channels
}

pub struct Scan {
    pooling: Pooling,
    scanner: Box<dyn Scanner>,
    config: Config,
    channels: usize,
    /// The output's lengths, with C in blocks of `channels`.
    lens: [usize; 5],
    /// The tasks that share each window.
    parts: usize,
    /// The most taps in a piece.
    piece: usize,
}

impl Scan {
    pub fn plan(pooling: Pooling, config: Config, threads: usize) -> Work {
        let channels = channels(&pooling, config.level.vector_bytes() / 4);
        let mut lens = pooling.lens;
        lens[C] = lens[C].div_ceil(channels);
        let windows: usize = lens.iter().product();
        let parts = if threads == 1 || pooling.keeps_order() { 1 } else { (8 * threads).div_ceil(windows) };
        let piece = config.tile_bytes / (channels * pooling.size);
        let job = Self { scanner: scanner(&pooling), pooling, config, channels, lens, parts, piece };
        Work(Box::new(job), Team::new(threads, windows * parts, &[config.tile_bytes]), "scan")
    }

    fn for_each_spot(&self, numbers: Range<usize>, mut visit: impl FnMut(&Spot)) {
        let mut output = unravel(numbers.start, &self.lens);
        output[C] *= self.channels;
        let mut spot = Spot { taps: Taps::new(&self.pooling, &output[D..]), output, channels: 0 };
        let is_global = self.lens[D..] == [1; 3];
        for _ in numbers {
            spot.channels = self.channels.min(self.pooling.lens[C] - spot.output[C]);
            visit(&spot);
            for (axis, at) in spot.output.iter_mut().enumerate().rev() {
                *at += if axis == C { self.channels } else { 1 };
                if *at < self.pooling.lens[axis] {
                    break;
                }
                *at = 0;
            }
            if !is_global {
                spot.taps = Taps::new(&self.pooling, &spot.output[D..]);
            }
        }
    }

    fn scan(&self, input: Source, spot: &Spot, share: Range<usize>, buffer: &mut [u8]) -> Partial {
        let &Spot { ref output, channels, ref taps } = spot;
        let (size, from, row) = (self.pooling.size, &self.pooling.strides[0], taps.axes[2]);
        let (volume, mut partial, mut next) = (offset(&output[..D], from), Partial::zeroed(), share.start);
        while next < share.end {
            let at = unravel(next, &taps.axes.map(|axis| axis.len));
            let len = self.piece.min(row.len - at[2]).min(share.end - next);
            let place =
                |side: usize| taps.corner[side] + offset(&at, &taps.axes.map(|axis| axis.strides[side]));
            let (first, index) = (volume + place(0), place(1));
            let (bytes, pitch) = if is_in_place(&self.pooling, row, channels) {
                let pitch = row.strides[0] as usize;
                (input.run(first, (len - 1) * pitch + channels * size), pitch)
            } else {
                let place = (input, first, &[row.strides[0], from[C]][..]);
                Copier::new(self.config).pack(place, &[len, channels], size, buffer);
                (&buffer[..len * channels * size], channels * size)
            };
            let piece = Piece { bytes, pitch, index: index as usize, index_step: row.strides[1] as usize };
            self.scanner.feed(self.config.level, &mut partial, piece);
            next += len;
        }
        partial
    }

    fn write(&self, outputs: &mut [Sink], spot: &Spot, mut partial: Partial) {
        let &Spot { ref output, channels, ref taps } = spot;
        let Pooling { strides, index_size, .. } = &self.pooling;
        self.scanner.finish(self.config.level, &mut partial, taps.count, taps.divisor);
        let first = offset(output, &strides[1]);
        for (channel, value) in partial.bytes.chunks(self.pooling.size).take(channels).enumerate() {
            outputs[0].run(first + channel as isize * strides[1][C], value.len()).copy_from_slice(value);
        }
        if let Some(indices) = outputs.get_mut(1) {
            let room = indices.run(offset(output, &strides[2]), *index_size);
            room.copy_from_slice(&partial.number.to_le_bytes()[..*index_size]);
        }
    }
}

#[allow(unsafe_code)]
// SAFETY: only rows without gaps are read in place, and a task writes its own outputs or its own partial result.
unsafe impl Job for Scan {
    fn run(&self, Share { tasks, inputs, outputs, mut partials, slot }: Share) {
        if self.parts == 1 {
            return self.for_each_spot(tasks, |spot| {
                self.write(outputs, spot, self.scan(inputs[0], spot, 0..spot.taps.count, slot));
            });
        }
        for (number, task) in tasks.map(|task| (task / self.parts, task)) {
            self.for_each_spot(number..number + 1, |spot| {
                let each = spot.taps.count.div_ceil(self.parts);
                let (start, size) = (task % self.parts * each, size_of::<Partial>());
                let own = self.scan(inputs[0], spot, start..spot.taps.count.min(start + each), slot);
                partials.run((task * size) as isize, size).copy_from_slice(bytes_of(&own));
            });
        }
    }

    fn partials_bytes(&self) -> usize {
        let windows: usize = self.lens.iter().product();
        if self.parts == 1 { 0 } else { windows * self.parts * size_of::<Partial>() }
    }

    fn finish(&self, partials: &[u8], outputs: &mut [Sink], _: &mut [u8]) {
        let mut partials = cast_slice::<u8, Partial>(partials).chunks(self.parts);
        self.for_each_spot(0..partials.len(), |spot| {
            let used = spot.taps.count.div_ceil(spot.taps.count.div_ceil(self.parts));
            let parts = &partials.next().expect("one chunk for each window")[..used];
            let mut whole = parts[0];
            parts[1..].iter().for_each(|later| self.scanner.merge(&mut whole, later));
            self.write(outputs, spot, whole);
        });
    }
}
