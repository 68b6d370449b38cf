//! Takes a tile through its steps: copying its input, staging it, folding its windows, and copying the outputs.
//!
//! Where tiles are one window deep, copied and staged planes wait in a ring for the next tiles that share them.

use std::ops::Range;

use base::copy::Copier;
use base::memory::{Sink, Source};
use base::parallel::carve;
use base::tiles::offset;
use bytemuck::{cast_slice, cast_slice_mut};

use crate::pass::{Pass, Planes, Sweeper};
use crate::results::Form;
use crate::table::Table;
use crate::tiled::{Tile, Tiled};
use crate::tiling::Intake;
use crate::windows::Run;
use crate::{C, D, H, N, W, channels_last};

/// One thread's buffers, and what they hold.
pub struct Worker<'a> {
    pub input: Source<'a>,
    pub sweeper: Sweeper<'a>,
    copied: &'a mut [u8],
    staged: &'a mut [u8],
    outputs: [&'a mut [u8]; 2],
    /// Along D, H and W, and how many of each are in use.
    runs: [(&'a mut [Run], usize); 3],
    /// The positions of padding at the start of the tile's rows.
    lead: usize,
    /// Where the staged labels start.
    labels_apart: usize,
}

/// The strides along N, D, H and W of a packed box, whose volumes lie so many `planes` apart.
fn packed(planes: usize, [_, channels, _, rows, positions]: [usize; 5], size: usize) -> [isize; 4] {
    [planes * rows * positions, rows * positions, positions, 1].map(|len| (len * channels * size) as isize)
}

impl<'a> Worker<'a> {
    pub fn new(job: &'a Tiled, input: Source<'a>, mut slot: &'a mut [u8]) -> Self {
        let [copied, staged, values, indices, carried] = carve(&mut slot, job.buffers);
        let [depths, heights, widths, table, taps] = carve(&mut slot, job.tables);
        let (copier, table) = (Copier::new(job.config), Table::new(&job.pooling, table));
        let sweeper = Sweeper { job, copier, table, taps: cast_slice_mut(taps), carried };
        let runs = [depths, heights, widths].map(|runs| (cast_slice_mut(runs), 0));
        let labels_apart = staged.len() >> usize::from(job.pooling.index_size > 0);
        Self { input, sweeper, copied, staged, outputs: [values, indices], runs, lead: 0, labels_apart }
    }

    pub fn pool(&mut self, tile: &Tile, before: Option<&Tile>, outputs: &mut [Sink]) {
        self.prepare(tile, before);
        let Tiled { pooling, tiling, .. } = self.sweeper.job;
        let (mut ring, mut planes) = ((0, usize::MAX), 0..tile.spans[D]);
        if tiling.has_ring(pooling) {
            let slots = pooling.axes[0].longest_span(1);
            ring = (tile.corner[D] % slots, slots);
            planes.start = before.map_or(0, |before| tile.planes_shared_with(before));
        }
        while !planes.is_empty() {
            let slot = (ring.0 + planes.start) % ring.1;
            let count = planes.len().min(ring.1 - slot);
            self.take_in(tile, planes.start..planes.start + count, slot);
            planes.start += count;
        }
        self.fold(tile, ring, outputs);
    }

    /// Brings the tables up to date. They are mostly as in the tile `before`.
    fn prepare(&mut self, tile: &Tile, before: Option<&Tile>) {
        let Tiled { pooling, tiling, .. } = self.sweeper.job;
        let outputs = |axis: usize| tile.start[axis]..tile.start[axis] + tile.lens[axis];
        let differs = |n: usize| before.is_none_or(|before| before.keys[n] != tile.keys[n]);
        for (n, (runs, used)) in self.runs.iter_mut().enumerate().filter(|&(n, _)| differs(n)) {
            *used = pooling.axes[n].fill_runs(outputs(D + n), tile.corner[D + n], runs);
        }
        if !differs(2) && before.is_some_and(|before| before.lens[C] == tile.lens[C]) {
            return;
        }
        let (axis, has_phases) = (&pooling.axes[2], tiling.intake == Intake::Phases);
        self.lead = axis.window(tile.start[W]).skipped;
        let is_ragged = axis.is_ragged();
        if is_ragged && tiling.phases(pooling, 1).is_some_and(|phases| phases.padding.is_none()) {
            self.copied.as_chunks_mut().0.fill(pooling.neutral().to_ne_bytes());
        }
        let columns = outputs(W).map(|output| match has_phases || !is_ragged {
            true => axis.advance(output - tile.start[W]) as i32 - self.lead as i32,
            false => (axis.window(output).start - tile.corner[W]) as i32,
        });
        let widths = &self.runs[2].0[..self.runs[2].1];
        self.sweeper.table.start(widths, tile.lens[C], (pooling.index_size > 0).then_some(columns));
    }

    /// Copies and stages some of the tile's planes, as far as its tiling does either, into the slots from `slot` on.
    fn take_in(&mut self, tile: &Tile, planes: Range<usize>, slot: usize) {
        let job @ Tiled { pooling, tiling, .. } = self.sweeper.job;
        let ([taken, kept], [_, channels, _, rows, span]) = (tile.boxes, tile.spans);
        let (size, from, is_staged) = (pooling.size, &pooling.strides[0], tiling.is_staged());
        if matches!(tiling.intake, Intake::Packed | Intake::Phases) {
            let first = offset(&tile.corner, from) + planes.start as isize * from[D];
            let place = (self.input, first, &[from[D], from[H], from[W], from[C]][..]);
            let (lens, at) =
                ([planes.len(), rows, span, channels], slot * packed(0, taken, size)[1] as usize);
            let room = &mut self.copied[if is_staged { 0 } else { at }..];
            match tiling.phases(pooling, tile.lens[W]) {
                Some(phases) => phases.deal(&mut self.sweeper.copier, place, lens, (size, self.lead), room),
                None => self.sweeper.copier.pack(place, &lens, size, room),
            }
        }
        if !is_staged {
            return;
        }
        let each = [planes.len(), rows, span].map(|count| [Run::dense(count, 1)]);
        let mut runs = self.runs.each_ref().map(|(runs, used)| &runs[..*used]);
        let in_phases = [Run::dense(tile.lens[W], pooling.axes[2].kernel())];
        runs[2] = if tiling.intake == Intake::Phases { &in_phases } else { runs[2] };
        let runs = [0, 1, 2].map(|n| if tiling.staged[n] { runs[n] } else { &each[n] });
        let planes = elements(job, [self.input, Source::buffer(self.copied)], tile, planes.start);
        let ([volumes, channels, ..], to, folded) = (kept, packed(kept[D], kept, 1), [false; 3]);
        let pass = Pass { planes, volumes, runs, folded, channels, index: 0, to, form: Form::States };
        let (values, labels) = self.staged.split_at_mut(self.labels_apart);
        let at = (slot * tiling.lane_bytes) as isize * to[1];
        self.sweeper.fold(&pass, &[], &mut [values, labels].map(|own| Sink::buffer(own).counted_from(at)));
        if tiling.intake == Intake::Turned {
            let (lane, apart) = (tiling.lane_bytes, self.labels_apart);
            for (own, room) in self.staged.chunks(apart).zip(self.copied.chunks_mut(apart)) {
                let place = (Source::buffer(own), 0, &[lane as isize, to[0] * lane as isize][..]);
                self.sweeper.copier.pack(place, &[to[0] as usize, volumes], lane, room);
            }
        }
    }

    fn fold(&mut self, tile: &Tile, ring: (usize, usize), outputs: &mut [Sink]) {
        let job @ Tiled { pooling, tiling, .. } = self.sweeper.job;
        let ([_, kept], [volumes, channels, depth, _, width]) = (tile.boxes, tile.lens);
        let mut planes = elements(job, [self.input, Source::buffer(self.copied)], tile, 0);
        planes.ring = ring;
        if tiling.is_staged() {
            let states = if tiling.intake == Intake::Turned { &*self.copied } else { &*self.staged };
            let each = if tiling.staged[0] { depth } else { pooling.axes[0].input };
            (planes.source, planes.first, planes.size) = (Source::buffer(states), 0, tiling.lane_bytes);
            planes.strides = packed(each, [1, channels, 1, kept[H], kept[W]], tiling.lane_bytes);
            planes.labels_apart = Some(self.labels_apart);
        }
        let mut sinks = self.outputs.each_mut().map(|buffer| Sink::buffer(buffer));
        let (mut to, writes_in_place) = (packed(depth, tile.lens, 1), tiling.writes_in_place(pooling));
        if writes_in_place {
            for ((own, sink), strides) in sinks.iter_mut().zip(&mut *outputs).zip(&pooling.strides[1..]) {
                *own = sink.lend().counted_from(offset(&tile.start, strides));
            }
            to = [N, D, H, W].map(|axis| pooling.strides[1][axis] >> pooling.size.ilog2());
        }
        let dense = [Run::dense(width, pooling.axes[2].kernel())];
        let [depths, heights, widths] = self.runs.each_ref().map(|(runs, used)| &runs[..*used]);
        let is_dense = tiling.staged[2] || tiling.intake == Intake::Phases;
        let runs = [depths, heights, if is_dense { &dense } else { widths }];
        let index = offset(&tile.corner[D..], cast_slice(&pooling.index_strides)) as usize;
        let pass = Pass { planes, volumes, runs, folded: tiling.staged, channels, index, to, form: job.form };
        self.sweeper.fold(&pass, widths, &mut sinks);

        for (n, sink) in outputs.iter_mut().enumerate().filter(|_| !writes_in_place) {
            let (to, size) = (pooling.strides[1 + n], [pooling.size, pooling.index_size][n]);
            let place = (sink.lend(), offset(&tile.start, &to), &channels_last(to)[..]);
            self.sweeper.copier.unpack(self.outputs[n], &channels_last(tile.lens), size, place);
        }
    }
}

/// A tile's planes from number `start` on, as a sweep reads their elements: in the input, or in their copy.
fn elements<'a>(job: &Tiled, sources: [Source<'a>; 2], tile: &Tile, start: usize) -> Planes<'a> {
    let (Tiled { pooling, tiling, .. }, [input, copy]) = (job, sources);
    let (size, from, [taken, _]) = (pooling.size, pooling.strides[0], tile.boxes);
    let first = offset(&tile.corner, &from) + start as isize * from[D];
    let (source, first, strides) = match tiling.intake {
        Intake::InPlace => (input, first, [N, D, H, W].map(|axis| from[axis])),
        Intake::Turned => (input, first, [C, D, H, W].map(|axis| from[axis])),
        _ => (copy, 0, packed(pooling.axes[0].input, taken, size)),
    };
    let phases = tiling.phases(pooling, tile.lens[W]);
    Planes { source, first, strides, size, labels_apart: None, ring: (0, usize::MAX), phases }
}
