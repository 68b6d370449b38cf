//! Loads what later work needs into the level-2 cache, a few lines for each step of the present work.
//!
//! A kernel reads many rows side by side, and nothing new while it works on a buffer. The processor's own prefetcher
//! follows neither, so memory and arithmetic would take turns. A feed goes in address order, and at an even pace,
//! because prefetches that come faster than memory answers are dropped or wait.

use std::collections::VecDeque;
use std::ops::Range;

use crate::parallel::LINE;
use crate::prefetch::Prefetcher;
use crate::tiles::{Dims, Odometer, sort_falling};

/// The prefetches of one turn.
const TURN: usize = 4;
/// Work is counted in bytes that are read from a cache. A byte that is copied counts as this many.
pub const COPYING: usize = 4;

#[derive(Default)]
pub struct Feed {
    prefetcher: Prefetcher,
    /// Evenly spaced runs: the address of the next, their length, their number and their pitch.
    queue: VecDeque<(isize, isize, usize, isize)>,
    /// What is left of the run that is being loaded.
    run: Range<isize>,
    bytes: usize,
    /// The work that those bytes are spread over, and how much has been done.
    work: usize,
    done: usize,
}

/// The turns of one step, and their stride of up to a line. Were their number to vary from step to step, the
/// kernel's own loops would be mispredicted.
#[derive(Clone, Copy, Default)]
pub struct Pace(usize, isize);

impl Feed {
    /// Empties it. What is added next is spread over as much work as has been done since the last time.
    pub fn renew(&mut self) {
        self.queue.clear();
        (self.run, self.bytes, self.work, self.done) = (0..0, 0, self.done, 0);
    }

    pub fn is_idle(&self) -> bool {
        self.bytes == 0
    }

    /// Queues a non-empty box of elements of `len` bytes, unless it is too scattered or too large to list.
    pub fn add(&mut self, first: *const u8, lens: &[usize], strides: &[isize], mut len: usize) {
        let mut axes: Dims<_> = lens.iter().zip(strides).map(|(&len, &stride)| (len, stride)).collect();
        axes.retain(|axis| axis.0 > 1);
        sort_falling(&mut axes, |axis| axis.1.unsigned_abs());
        let mut first = first.addr() as isize;
        // A gap of less than a line saves nothing.
        while let Some(&(count, stride)) = axes.last().filter(|axis| axis.1.unsigned_abs() < len + LINE) {
            let span = (count as isize - 1) * stride;
            (first, len) = (first + span.min(0), len + span.unsigned_abs());
            axes.pop();
        }
        let (runs, pitch) = axes.pop().unwrap_or((1, 0));
        let (count, mut starts) = (axes.iter().map(|axis| axis.0).product(), Odometer::new(axes.into_iter()));
        if len >= 2 * LINE && count <= 1024 {
            self.queue.extend((0..count).map(|_| (first + starts.advance(), len as isize, runs, pitch)));
            self.bytes += count * runs * (len + TURN * LINE / 2);
        }
    }

    /// For so many `steps`, which do this much `work` in all.
    #[inline]
    pub fn pace(&mut self, work: usize, steps: usize) -> Pace {
        self.done += work;
        if self.is_idle() {
            return Pace::default();
        }
        let rate = if self.work == 0 { 1.0 } else { self.bytes as f32 / self.work as f32 };
        let each = (rate * work as f32) as usize / (TURN * steps);
        Pace(each / LINE + 1, each.div_ceil(each / LINE + 1) as isize)
    }

    #[inline(always)]
    pub fn step(&mut self, Pace(turns, stride): Pace) {
        for _ in 0..turns {
            if self.run.is_empty() {
                let Some((start, len, runs, pitch)) = self.queue.front_mut() else { return };
                self.run = *start & -(LINE as isize)..*start + *len;
                (*start, *runs) = (*start + *pitch, *runs - 1);
                self.queue.pop_front_if(|left| left.2 == 0);
            }
            self.prefetcher.rows(self.run.start as *const u8, stride, TURN);
            self.run.start += TURN as isize * stride;
        }
    }
}
