//! Whether the user has asked the run to stop.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

/// Set by Ctrl-C and SIGTERM. Runs then stop, and report what they have done.
pub static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

pub fn is_interrupted() -> bool {
    INTERRUPTED.load(Ordering::Relaxed)
}

pub fn check_interrupt() -> anyhow::Result<()> {
    anyhow::ensure!(!is_interrupted(), "interrupted");
    Ok(())
}

/// An interrupt cuts a step short, but what was found before it is kept.
pub fn unless_interrupted<T: Default>(error: anyhow::Error) -> anyhow::Result<T> {
    if is_interrupted() { Ok(T::default()) } else { Err(error) }
}
