//! Spreads numbered tasks over threads, each with its own slot of the workspace.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::Config;
use crate::helpers::with_helpers;

/// The bytes of a cache line, which is also the widest vector.
pub const LINE: usize = 64;

type DoTasks<'a> = &'a (dyn Fn(Range<usize>, &mut [u8]) + Sync);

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
        // Asking one costs about as much as streaming 256 KB, which is 16 tiles. Squaring lets tiny tiles split
        // almost any call.
        let grain = self.tile_bytes * self.tile_bytes / 1024;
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
    pub fn run(&self, mut workspace: &mut [u8], is_acted: bool, work: DoTasks) {
        if self.threads == 1 {
            return work(0..self.tasks, workspace);
        }
        // Each thread starts on a share of its own, which its cache may hold from the last call, and then helps with
        // the others. Runs get shorter towards a share's end, so that a thread that is interrupted holds up very little.
        let start_of = |thread: usize| thread * self.tasks / self.threads;
        let mut slot = || carve(&mut workspace, [self.slot_bytes]).map(Mutex::new);
        let shares: Vec<_> =
            (0..self.threads).map(|thread| (AtomicUsize::new(start_of(thread)), slot())).collect();
        let do_a_run = |thread: usize| {
            let run = (thread..self.threads).chain(0..thread).find_map(|owner| {
                let end = start_of(owner + 1);
                let halfway = |start: usize| (start < end).then(|| (start + end).div_ceil(2));
                let start = shares[owner].0.fetch_update(Relaxed, Relaxed, halfway).ok()?;
                Some(start..halfway(start)?)
            });
            run.map(|run| work(run, &mut shares[thread].1[0].lock().expect("a slot has one user"))).is_some()
        };
        match is_acted {
            true => while (0..self.threads).all(do_a_run) {},
            false => with_helpers(self.threads, &|thread| while do_a_run(thread) {}),
        }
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
