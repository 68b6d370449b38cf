//! Makes calls from several threads at the same moment.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{hint, thread};

use super::{Job, Outcome};

/// How long a thread spins at the gate before it lets others have its core.
const SPINS: usize = 1 << 10;

pub type Runner<'a> = dyn Fn(&mut Job) -> Outcome + Sync + 'a;

/// One thread's place at the start. A small kernel is over sooner than a sleeping thread wakes, so they spin.
pub struct Gate(Arc<AtomicUsize>);

impl Gate {
    pub fn wait(self) {
        let missing = Arc::clone(&self.0);
        drop(self);
        for spin in (0..).take_while(|_| missing.load(Ordering::Acquire) > 0) {
            if spin < SPINS { hint::spin_loop() } else { thread::yield_now() }
        }
    }
}

/// A call that is refused never comes to the gate, and must not keep the others there.
impl Drop for Gate {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Release);
    }
}

/// How many races are on in this process.
static RACES: AtomicUsize = AtomicUsize::new(0);

/// Lets a racer have this core, if one may be waiting for it. Otherwise its rivals would wait at the gate for the
/// scheduler's next tick.
pub fn give_way() {
    if RACES.load(Ordering::Relaxed) > 0 {
        thread::yield_now();
    }
}

/// Runs each job on a thread of its own. `run` must not panic.
pub fn at_once(jobs: &mut [Job], run: &Runner) -> Vec<Outcome> {
    let missing = Arc::new(AtomicUsize::new(jobs.len()));
    let race = &|job: &mut Job| {
        job.gate = Some(Gate(Arc::clone(&missing)));
        (run(job), job.gate.take()).0
    };
    let (last, others) = jobs.split_last_mut().expect("a case has its own call");
    RACES.fetch_add(1, Ordering::Relaxed);
    let outcomes = thread::scope(|scope| {
        let others: Vec<_> = others.iter_mut().map(|job| scope.spawn(move || race(job))).collect();
        let own = race(last);
        others.into_iter().flat_map(thread::ScopedJoinHandle::join).chain([own]).collect()
    });
    RACES.fetch_sub(1, Ordering::Relaxed);
    outcomes
}
