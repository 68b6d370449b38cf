//! Spreads numbered tasks over threads, each with its own slot of the workspace.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use crate::Config;

const MOST_SPIN: Duration = Duration::from_micros(300);

/// The bytes of a cache line, which is also the widest vector.
pub const LINE: usize = 64;

/// How a call's tasks are shared out.
#[derive(Clone, Copy)]
pub struct Team {
    threads: usize,
    tasks: usize,
    slot_bytes: usize,
}

impl Config {
    /// How many threads are worth waking for a call that moves `bytes`.
    pub fn threads_for(&self, bytes: usize) -> usize {
        // Waking one costs about as much as streaming half a megabyte, which is 32 tiles. Squaring
        // lets tiny tiles split almost any call.
        let grain = self.tile_bytes * self.tile_bytes / 512;
        self.threads.min(bytes / grain).max(1)
    }
}

impl Team {
    /// Each thread's slot can be cut into `buffers` by [`carve`].
    pub fn new(threads: usize, tasks: usize, buffers: &[usize]) -> Self {
        let slot_bytes = buffers.iter().map(|bytes| bytes.next_multiple_of(LINE)).sum();
        Self { threads: threads.min(tasks), tasks, slot_bytes }
    }

    pub fn workspace_bytes(&self) -> usize {
        self.threads * self.slot_bytes
    }

    /// Calls `work` with runs of consecutive tasks until each has been done once. If `is_acted`, this thread acts all
    /// the others in turn.
    pub fn run(
        &self,
        mut workspace: &mut [u8],
        is_acted: bool,
        work: &(dyn Fn(Range<usize>, &mut [u8]) + Sync),
    ) {
        if self.threads == 1 {
            return work(0..self.tasks, workspace);
        }
        // Runs get shorter towards the end, so that a thread that wakes late or is interrupted
        // holds the others up very little.
        let next = AtomicUsize::new(0);
        let run_from = |start: usize| start..start + (self.tasks - start).div_ceil(2 * self.threads);
        if is_acted {
            let runs = std::iter::successors(Some(run_from(0)), |run| {
                (run.end < self.tasks).then(|| run_from(run.end))
            });
            let slots = (0..self.threads).map(|thread| thread * self.slot_bytes).cycle();
            return runs
                .zip(slots)
                .for_each(|(run, slot)| work(run, &mut workspace[slot..][..self.slot_bytes]));
        }
        let claim_runs = &|slot: &mut [u8]| {
            let mut start = next.load(Ordering::Relaxed);
            while start < self.tasks {
                match next.compare_exchange(start, run_from(start).end, Ordering::Relaxed, Ordering::Relaxed)
                {
                    Ok(_) => work(run_from(start), slot),
                    Err(later) => start = later,
                }
            }
        };
        let busy = &AtomicUsize::new(0);
        rayon::in_place_scope(|scope| {
            for _ in 1..self.threads {
                let [slot] = carve(&mut workspace, [self.slot_bytes]);
                scope.spawn(move |_| {
                    busy.fetch_add(1, Ordering::Relaxed);
                    claim_runs(slot);
                    busy.fetch_sub(1, Ordering::Relaxed);
                });
            }
            claim_runs(workspace);
            // The others are on their last run. Leaving the scope now would put this thread to sleep, and
            // waking it takes longer than such a run.
            let start = Instant::now();
            while busy.load(Ordering::Relaxed) > 0 && start.elapsed() < MOST_SPIN {
                std::hint::spin_loop();
            }
        });
    }
}

/// Cuts buffers of these sizes, each starting on a cache line, off the front of `space`.
pub fn carve<'a, const N: usize>(space: &mut &'a mut [u8], sizes: [usize; N]) -> [&'a mut [u8]; N] {
    sizes.map(|bytes| {
        let (buffer, rest) = std::mem::take(space).split_at_mut(bytes.next_multiple_of(LINE));
        *space = rest;
        &mut buffer[..bytes]
    })
}
