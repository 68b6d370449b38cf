//! Offers work to rayon's threads. A scope would wait for one that is asleep, which takes longer than a small call.
#![allow(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex, RwLock};
use std::time::{Duration, Instant};

type Work<'a> = &'a (dyn Fn(usize) + Sync);

// Counts the offers that no thread has taken up yet, which in a busy pool would pile up.
thread_local!(static OFFERS: Arc<()> = Arc::new(()));

/// Calls `work(0)`, and `work` with each other number below `threads` for which a thread turns up meanwhile.
pub fn with_helpers(threads: usize, work: Work) {
    // SAFETY: a helper uses the work only while it holds the lock, and the work is taken back under that lock below.
    // Panics are caught until then.
    let lent = unsafe { std::mem::transmute::<Work, Work<'static>>(work) };
    let shared = Arc::new((RwLock::new(Some(lent)), Mutex::new(Vec::new())));
    let attempt = |panics: &Mutex<Vec<_>>, work: &dyn Fn()| {
        let outcome = catch_unwind(AssertUnwindSafe(work));
        panics.lock().unwrap().extend(outcome.err());
    };
    attempt(&shared.1, &|| {
        for thread in (1..threads).take_while(|_| OFFERS.with(Arc::strong_count) < 4 * threads) {
            let (shared, offer) = (shared.clone(), OFFERS.with(Arc::clone));
            rayon_core::spawn(move || {
                drop(offer);
                shared.0.read().unwrap().iter().for_each(|work| attempt(&shared.1, &|| work(thread)))
            });
        }
        work(0);
    });
    // The helpers are on their last run, which is shorter than this thread's sleep would be.
    let start = Instant::now();
    while shared.0.try_write().is_err() && start.elapsed() < Duration::from_micros(300) {
        std::hint::spin_loop();
    }
    *shared.0.write().unwrap() = None;
    if let Some(panic) = shared.1.lock().unwrap().pop() {
        resume_unwind(panic);
    }
}
