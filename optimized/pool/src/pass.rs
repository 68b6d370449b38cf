//! Folds a box of windows, as a sweep for each kind of window in it.

use std::ops::Range;

use base::copy::Copier;
use base::memory::{Sink, Source};

use crate::access::Tap;
use crate::nest::{Nest, Place};
use crate::phases::Phases;
use crate::results::{Form, Results};
use crate::sweep::Sweep;
use crate::table::Table;
use crate::tiled::Tiled;
use crate::windows::Run;

/// Volumes of planes of rows of positions of channels. The channels lie side by side.
#[derive(Clone, Copy)]
pub struct Planes<'a> {
    pub source: Source<'a>,
    pub first: isize,
    /// Along N, D, H and W.
    pub strides: [isize; 4],
    /// The bytes of an element, or of a state's value.
    pub size: usize,
    /// If they hold states: as [`Sweep::labels_apart`].
    pub labels_apart: Option<usize>,
    /// The slot of the first plane, and how many a ring has. The slot after the last is the first.
    pub ring: (usize, usize),
    pub phases: Option<Phases>,
}

/// The windows to fold.
pub struct Pass<'a> {
    pub planes: Planes<'a>,
    pub volumes: usize,
    /// Along D, H and W.
    pub runs: [&'a [Run]; 3],
    /// Whether an earlier pass has folded along each, so that each window there has one position of its own.
    pub folded: [bool; 3],
    pub channels: usize,
    /// The index of the planes' corner.
    pub index: usize,
    /// The results' strides along N, D, H and W, in elements.
    pub to: [isize; 4],
    pub form: Form,
}

/// What one thread's passes share.
pub struct Sweeper<'a> {
    /// Its level and its feed are the sweeps' too.
    pub copier: Copier,
    pub job: &'a Tiled,
    pub table: Table<'a>,
    /// Room for the most taps of one sweep.
    pub taps: &'a mut [Tap],
    pub carried: &'a mut [u8],
}

impl Sweeper<'_> {
    /// `widths` are the windows along W as the call has them.
    pub fn fold(&mut self, pass: &Pass, widths: &[Run], sinks: &mut [Sink; 2]) {
        for depth in pass.runs[0] {
            for height in pass.runs[1] {
                if pass.form != Form::States {
                    self.table.scale(depth.counted * height.counted, widths, pass.channels);
                }
                for width in pass.runs[2] {
                    self.fold_runs(pass, [depth, height, width], sinks);
                }
            }
        }
    }

    fn nest(&self, pass: &Pass, runs: [&Run; 3]) -> Nest {
        let Pass { planes: Planes { first, strides, size, .. }, volumes, channels, to, .. } = *pass;
        let ([from_volume, strides @ ..], [to_volume, to @ ..]) = (strides, to);
        let (lane, width) = (isize::from(self.table.lanes_differ), runs[2]);
        let place = |axis: usize, start: usize, number: usize| Place {
            from: if pass.folded[axis] { number } else { start } as isize * strides[axis],
            to: number as isize * to[axis],
            lane: if axis == 2 { (number * channels) as isize * lane } else { 0 },
            index: if axis == 2 { 0 } else { (start * self.job.pooling.index_strides[axis]) as isize },
        };
        // The taps count from the ring's first slot.
        let from = first - runs[0].start as isize * strides[0];
        let corner = Place { from, index: pass.index as isize, ..Place::default() };
        let corner = (0..3)
            .fold(corner, |corner, axis| corner.moved(1, place(axis, runs[axis].start, runs[axis].first)));
        let along = |axis: usize| (runs[axis].count, place(axis, runs[axis].advance, runs[axis].apart));
        let next = along(2).1;
        // Windows that follow each other on both sides are as one with more channels.
        let are_joined =
            width.apart == 1 && [next.from, next.to] == [(channels * size) as isize, channels as isize];
        let (windows, len) = if are_joined { (1, width.count * channels) } else { (width.count, channels) };
        let element = Place { from: size as isize, to: 1, lane, index: 0 };
        let volume = (volumes, Place { from: from_volume, to: to_volume, lane: 0, index: 0 });
        let axes = [volume, along(0), along(1), (windows, next), (len, element)];
        Nest::new(corner, axes, self.job.tiling.lanes)
    }

    fn fold_runs(&mut self, pass: &Pass, runs: [&Run; 3], sinks: &mut [Sink; 2]) {
        let (nest, &Pass { planes, volumes, channels, .. }) = (&self.nest(pass, runs), pass);
        let [depth, height, width] = [0, 1, 2].map(|n| if pass.folded[n] { 1 } else { runs[n].taps });
        let Planes { source, strides: [_, strides @ ..], size, labels_apart, ring, phases, .. } = planes;
        let Tiled { kernel, pooling, tiling, .. } = self.job;
        let mut results = Results { sinks, form: pass.form, table: self.table.numbers };
        let mut resumes = false;
        let bytes = runs.iter().fold(volumes * channels * size, |all, run| all * run.count);
        let mut sweep = |taps: &[Tap], is_last: bool, rounds: Range<usize>, leap: Tap| {
            let work = bytes * (rounds.len() * taps.len() + 4 * usize::from(is_last));
            let pace = self.copier.feed.pace(work, rounds.len() * nest.blocks);
            let own = Sweep { nest, source, taps, labels_apart, resumes, is_last, rounds, leap, pace };
            kernel(&mut self.copier, &own, self.carried, &mut results);
            resumes = true;
        };

        // A label is repeated to fill 32 bits.
        let unit = usize::from(pooling.index_size > 0) * if tiling.lane_bytes == 2 { 0x1_0001 } else { 1 };
        let steps = pooling.axes.each_ref().map(|axis| axis.step());
        let labels = [0, 1, 2].map(|axis| steps[axis] * pooling.index_strides[axis] * unit);
        let (phases, phase_bytes) = phases.map_or((1, 0), |own| (own.stride, own.len as isize * strides[2]));
        let [row_step, step] = [1, 2].map(|axis| steps[axis] as isize * strides[axis]);
        let along_row = |w: usize| match phases {
            1 => w as isize * step,
            _ => (w / phases) as isize * step + (w % phases) as isize * phase_bytes,
        };
        // Of one long row, only the last piece is listed. The first is short, and takes the end of that list.
        let (mut listed, piece, none) = (0, self.taps.len(), Tap { offset: 0, label: 0 });
        let is_one_row = depth * height * phases == 1;
        let skipped = if is_one_row { width.saturating_sub(piece) } else { 0 };
        for d in 0..depth {
            let slot = ring.0 + runs[0].start + d * steps[0];
            let plane = (if slot < ring.1 { slot } else { slot - ring.1 }) as isize * strides[0];
            for h in 0..height {
                let (start, label) = (plane + h as isize * row_step, d * labels[0] + h * labels[1]);
                let mut left = skipped..width;
                while !left.is_empty() {
                    if listed == self.taps.len() {
                        sweep(self.taps, false, 0..1, none);
                        listed = 0;
                    }
                    let own = left.start..left.end.min(left.start + self.taps.len() - listed);
                    for (tap, w) in self.taps[listed..].iter_mut().zip(own.clone()) {
                        *tap = Tap { offset: start + along_row(w), label: label + w * labels[2] };
                    }
                    (listed, left.start) = (listed + own.len(), own.end);
                }
            }
        }
        let (rounds, rest) = if skipped > 0 { (width / piece, skipped % piece) } else { (1, 0) };
        let leap = Tap { offset: step.wrapping_mul(piece as isize), label: piece * labels[2] };
        if rest > 0 {
            sweep(&self.taps[piece - rest..], false, rounds..rounds + 1, leap);
        }
        sweep(&self.taps[..listed], true, 0..rounds, leap);
    }
}
