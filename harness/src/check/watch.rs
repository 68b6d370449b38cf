//! Names a case that a kernel in this process is stuck on. Nothing can end such a call, so whoever ends the
//! process should at least know what it was.

use std::collections::HashMap;
use std::io::Write;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use crate::case::write;
use crate::operator::Case;
use crate::text::printable;

const PATIENCE: Duration = Duration::from_secs(5);
/// The most input elements of a case that is printed whole.
const MOST_PRINTED: usize = 256;

type Running = HashMap<ThreadId, (Instant, Case)>;

fn running() -> MutexGuard<'static, Running> {
    static RUNNING: LazyLock<Mutex<Running>> = LazyLock::new(|| {
        thread::spawn(keep_watch);
        Mutex::default()
    });
    RUNNING.lock().unwrap_or_else(PoisonError::into_inner)
}

fn keep_watch() {
    loop {
        thread::sleep(PATIENCE / 10);
        let stuck: Vec<_> = running().extract_if(|_, (start, _)| start.elapsed() > PATIENCE).collect();
        for (_, (_, case)) in stuck {
            let name = case.name.clone().unwrap_or("a case".into());
            let call = if case.input_elements() <= MOST_PRINTED {
                write::inline(&case).to_string()
            } else {
                case.summary()
            };
            // `eprintln!` would be held back until the test ends, and it may never.
            let _ = writeln!(
                std::io::stderr(),
                "opdiff: still running after {PATIENCE:?}: {}",
                printable(&format!("{name}: {call}"))
            );
        }
    }
}

/// Watches this thread for as long as it lives.
pub struct Watch(());

impl Watch {
    pub fn over(case: &Case) -> Self {
        // A large case may take a microsecond for each element.
        let start = Instant::now() + Duration::from_micros(case.input_elements().min(1 << 32) as u64);
        running().insert(thread::current().id(), (start, case.clone()));
        Self(())
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        running().remove(&thread::current().id());
    }
}
