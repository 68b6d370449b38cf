//! The windows along one axis.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

#[derive(Clone, Copy)]
pub struct Slide {
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub before: usize,
    /// The padding at the end, if padding counts towards the divisor.
    pub counted_after: Option<usize>,
}

#[derive(Clone, Copy)]
pub struct Axis {
    pub input: usize,
    pub output: usize,
    /// `None` for adaptive windows of uneven size.
    slide: Option<Slide>,
}

#[derive(Clone, Copy)]
pub struct Window {
    /// The position of the first tap inside the input.
    pub start: usize,
    /// The taps inside the input.
    pub taps: usize,
    /// The taps in the padding before those.
    pub skipped: usize,
    /// This axis's factor of the divisor.
    pub counted: usize,
}

/// Windows of a tile that are alike, and evenly spaced.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Run {
    pub count: usize,
    /// The number of the first, and how far the numbers are apart.
    pub first: usize,
    pub apart: usize,
    /// The same for the positions where they start.
    pub start: usize,
    pub advance: usize,
    pub taps: usize,
    pub counted: usize,
}

impl Run {
    /// Windows that start at each position in turn.
    pub fn dense(count: usize, taps: usize) -> Self {
        Self { count, first: 0, apart: 1, start: 0, advance: 1, taps, counted: taps }
    }

    /// Takes in one more window, if it goes on as the others do.
    fn extend(&mut self, next: Self) -> bool {
        if (self.taps, self.counted) != (next.taps, next.counted) || next.start < self.start {
            return false;
        }
        let steps = [next.first - self.first, next.start - self.start];
        if self.count == 1 {
            [self.apart, self.advance] = steps;
        }
        let follows = steps == [self.count * self.apart, self.count * self.advance];
        self.count += usize::from(follows);
        follows
    }
}

impl Axis {
    pub fn adaptive(input: usize, output: usize) -> Self {
        let kernel = input / output;
        let even = Slide { kernel, stride: kernel, dilation: 1, before: 0, counted_after: None };
        Self { input, output, slide: input.is_multiple_of(output).then_some(even) }
    }

    pub fn sliding(input: usize, output: usize, slide: Slide) -> Self {
        let dilation = if slide.kernel == 1 { 1 } else { slide.dilation };
        Self { input, output, slide: Some(Slide { dilation, ..slide }) }
    }

    /// Each position is a window of its own.
    pub fn is_identity(&self) -> bool {
        self.input == self.output && self.kernel() == 1 && self.advance(1) == 1
    }

    /// It is all one window, without padding.
    pub fn is_whole(&self) -> bool {
        self.output == 1 && self.kernel() == self.input && self.window(0).taps == self.input
    }

    /// The stride, if the windows are alike but for the padding, and not dilated.
    pub fn plain_stride(&self) -> Option<usize> {
        self.slide.filter(|slide| slide.dilation == 1).map(|slide| slide.stride)
    }

    /// The distance between a window's taps, never more than the axis.
    pub fn step(&self) -> usize {
        self.slide.map_or(1, |slide| slide.dilation.min(self.input))
    }

    /// At least the taps of any window, those in the padding included.
    pub fn kernel(&self) -> usize {
        self.slide.map_or_else(|| self.input.div_ceil(self.output) + 1, |slide| slide.kernel)
    }

    /// At least the taps that a window has inside the input.
    pub fn most_taps(&self) -> usize {
        self.kernel().min(self.input.div_ceil(self.step()))
    }

    /// Whether the windows may differ in length.
    pub fn is_ragged(&self) -> bool {
        self.slide.is_none() || [0, self.output - 1].iter().any(|&end| self.window(end).taps < self.kernel())
    }

    /// At least the taps that neighbouring windows share. Dilated windows count as sharing none.
    pub fn overlap(&self) -> usize {
        match self.slide {
            Some(Slide { kernel, stride, dilation: 1, .. }) => kernel.saturating_sub(stride).min(self.input),
            Some(_) => 0,
            None => 1 + usize::from(self.output > self.input),
        }
    }

    /// The taps inside the input that the first few windows have on average.
    pub fn usual_taps(&self) -> f64 {
        let count = self.output.min(16);
        (0..count).map(|output| self.window(output).taps as f64).sum::<f64>() / count as f64
    }

    /// At least the distance between the unclipped starts of windows that are `outputs` apart.
    pub fn advance(&self, outputs: usize) -> usize {
        match self.slide {
            Some(slide) => outputs.saturating_mul(slide.stride),
            None => (outputs as u128 * self.input as u128).div_ceil(self.output as u128) as usize,
        }
    }

    /// At least the length of the [`Axis::span`] of any `outputs` windows in a row.
    pub fn longest_span(&self, outputs: usize) -> usize {
        self.advance(outputs - 1)
            .saturating_add((self.kernel() - 1).saturating_mul(self.step()) + 1)
            .min(self.input)
    }

    /// The input positions that these windows cover, and a key that is the same for any two ranges
    /// whose windows lie alike within their spans.
    pub fn span(&self, outputs: Range<usize>) -> (Range<usize>, [usize; 2]) {
        let (first, last) = (self.window(outputs.start), self.window(outputs.end - 1));
        let clipped = first.taps.min(last.taps) < self.kernel() || self.slide.is_none();
        // A clipped window starts on its own dilation grid, possibly after its neighbour does.
        let start = if first.skipped > 0 && outputs.len() > 1 { 0 } else { first.start };
        let cut_short = last.skipped + last.taps < self.kernel() && self.slide.is_some();
        let past_last = last.start + (last.taps - 1) * self.step() + 1;
        let end = if cut_short && outputs.len() > 1 { self.input } else { past_last };
        (start..end, [if clipped { outputs.start } else { usize::MAX }, outputs.len()])
    }

    pub fn window(&self, output: usize) -> Window {
        let Some(Slide { kernel, stride, dilation, before, counted_after }) = self.slide else {
            let [input, outputs] = [self.input, self.output].map(|len| len as u128);
            let start = (output as u128 * input / outputs) as usize;
            let taps = ((output as u128 + 1) * input).div_ceil(outputs) as usize - start;
            return Window { start, taps, skipped: 0, counted: taps };
        };
        let taps_in = |len: usize| if dilation == 1 { len } else { len.div_ceil(dilation) };
        // Positions here count from the start of the padding.
        let origin = output * stride;
        let skipped = taps_in(before.saturating_sub(origin));
        let start = origin + skipped * dilation - before;
        let taps = taps_in(self.input - start).min(kernel - skipped);
        let counted = counted_after
            .map_or(taps, |after| kernel.min((self.input + before - origin).saturating_add(after)));
        Window { start, taps, skipped, counted }
    }

    /// Sorts these windows into runs, with positions counted from `corner`, and gives the number of runs.
    pub fn fill_runs(&self, outputs: Range<usize>, corner: usize, runs: &mut [Run]) -> usize {
        let (mut used, mut first) = (0_usize, 0);
        while first < outputs.len() {
            let Window { start, taps, counted, .. } = self.window(outputs.start + first);
            let mut own = Run { first, start: start - corner, counted, ..Run::dense(1, taps) };
            // After a whole window, all that fit the input are whole too.
            if let Some(stride) = self.plain_stride().filter(|_| taps == self.kernel()) {
                own.count = (outputs.len() - first).min((self.input - start - taps) / stride + 1);
                own.advance = stride.min(self.input);
            }
            let earlier = &mut runs[used.saturating_sub(4)..used];
            if own.count > 1 || !earlier.iter_mut().rev().any(|run| run.extend(own)) {
                (runs[used], used) = (own, used + 1);
            }
            first += own.count;
        }
        used
    }

    /// Roughly the runs among so many windows in a row.
    pub fn usual_runs(&self, outputs: usize) -> usize {
        match self.slide {
            _ if !self.is_ragged() => 1,
            Some(slide) => outputs.min(1 + slide.before.div_ceil(slide.stride).max(1)),
            None => outputs.min(2 + outputs / 6),
        }
    }
}
