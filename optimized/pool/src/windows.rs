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

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Window {
    /// The position of the first tap inside the input.
    pub start: usize,
    /// The taps inside the input.
    pub taps: usize,
    /// The taps in the padding before those.
    skipped: usize,
    /// This axis's factor of the divisor.
    pub counted: usize,
    /// The first taps, which the window before it in the tile has too.
    pub known: usize,
    /// The tap from which on the next window in the tile has them too.
    pub needed_from: usize,
    /// Which of [`USUAL`], counted from 1, can stand for it; 0 if none.
    pub usual: usize,
}

/// The counts of a [`Window`] that shape a kernel's loops.
#[derive(Clone, Copy)]
pub struct Span {
    pub taps: usize,
    pub known: usize,
    pub needed_from: usize,
}

/// Two taps at stride 2, and three at strides 2 and 1.
pub const USUAL: [Span; 3] = [
    Span { taps: 2, known: 0, needed_from: 2 },
    Span { taps: 3, known: 1, needed_from: 2 },
    Span { taps: 3, known: 2, needed_from: 1 },
];

impl Window {
    #[inline(always)]
    pub fn span(&self) -> Span {
        Span { taps: self.taps, known: self.known, needed_from: self.needed_from }
    }

    /// Remembering taps that no window needs does no harm.
    fn is_like(&self, usual: &Span) -> bool {
        (self.taps, self.known) == (usual.taps, usual.known)
            && (self.needed_from >= self.taps || self.needed_from == usual.needed_from)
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

    /// Roughly the taps of a window that lie inside the input.
    pub fn usual_taps(&self) -> f64 {
        self.slide
            .map_or(self.input as f64 / self.output as f64 + 1.0, |slide| slide.kernel as f64)
            .min(self.input as f64)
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
        let end = if cut_short && outputs.len() > 1 {
            self.input
        } else {
            last.start + (last.taps - 1) * self.step() + 1
        };
        (start..end, [if clipped { outputs.start } else { usize::MAX }, outputs.len()])
    }

    pub fn window(&self, output: usize) -> Window {
        let mut window = [Window::default()];
        self.fill(output, &mut window);
        window[0]
    }

    /// A tile's windows, from number `first` on, with positions counted from `corner`.
    pub fn fill_tile(&self, first: usize, corner: usize, windows: &mut [Window]) {
        self.fill(first, windows);
        windows.iter_mut().for_each(|window| window.start -= corner);
        for next in (1..windows.len()).filter(|_| self.overlap() > 0) {
            let apart = windows[next].start - windows[next - 1].start;
            windows[next].known = windows[next - 1].taps.saturating_sub(apart);
            windows[next - 1].needed_from = apart;
        }
        for window in windows {
            window.usual = USUAL.iter().position(|usual| window.is_like(usual)).map_or(0, |at| at + 1);
        }
    }

    fn fill(&self, first: usize, windows: &mut [Window]) {
        let Some(Slide { kernel, stride, dilation, before, counted_after }) = self.slide else {
            // Window o runs from o*I/O to (o+1)*I/O; keep quotient and remainder instead of dividing.
            let product = first as u128 * self.input as u128;
            let mut start = (product / self.output as u128) as usize;
            let mut remainder = (product - start as u128 * self.output as u128) as usize;
            let (whole, part) = (self.input / self.output, self.input % self.output);
            for window in windows {
                let carries = remainder + part >= self.output;
                remainder = remainder + part - if carries { self.output } else { 0 };
                let taps = whole + usize::from(carries) + usize::from(remainder > 0);
                *window =
                    Window { start, taps, skipped: 0, counted: taps, needed_from: taps, ..Window::default() };
                start += whole + usize::from(carries);
            }
            return;
        };
        let taps_in = |len: usize| if dilation == 1 { len } else { len.div_ceil(dilation) };
        for (output, window) in (first..).zip(windows) {
            // Positions here count from the start of the padding.
            let origin = output * stride;
            let skipped = taps_in(before.saturating_sub(origin));
            let start = origin + skipped * dilation - before;
            let taps = taps_in(self.input - start).min(kernel - skipped);
            let counted = counted_after
                .map_or(taps, |after| kernel.min((self.input + before - origin).saturating_add(after)));
            *window = Window { start, taps, skipped, counted, needed_from: taps, ..Window::default() };
        }
    }
}
