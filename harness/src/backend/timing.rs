//! Times one call repeatedly, wherever it runs.

use std::hint::black_box;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Timing {
    /// How long to go on for, after one call to warm up.
    pub ns: u64,
    /// How many other bytes to read before each call, to empty the caches; 0 leaves them warm.
    pub evict_bytes: usize,
}

/// More than the last-level cache that one core can use, on most processors.
pub const EVICT_BYTES: usize = 256 << 20;
/// A reply must fit a message's header.
const MOST_SAMPLES: usize = 1000;

impl Timing {
    /// The nanoseconds of each call; there is at least one.
    pub fn measure<E>(self, mut call: impl FnMut() -> Result<(), E>) -> Result<Vec<u64>, E> {
        self.measure_on(&mut (), |()| Ok(()), |()| call())
    }

    /// As [`Timing::measure`], for a call that must first be prepared, outside the timing.
    pub fn measure_on<T, E>(
        self,
        state: &mut T,
        mut prepare: impl FnMut(&mut T) -> Result<(), E>,
        mut call: impl FnMut(&mut T) -> Result<(), E>,
    ) -> Result<Vec<u64>, E> {
        static OTHER_DATA: LazyLock<Vec<u8>> = LazyLock::new(|| vec![1; EVICT_BYTES]);
        prepare(state)?;
        call(state)?;
        let (start, mut times) = (Instant::now(), Vec::new());
        while times.is_empty()
            || (start.elapsed() < Duration::from_nanos(self.ns) && times.len() < MOST_SAMPLES)
        {
            prepare(state)?;
            if self.evict_bytes > 0 {
                black_box(
                    OTHER_DATA.iter().take(self.evict_bytes).step_by(64).fold(0, |all, byte| all ^ byte),
                );
            }
            let before = Instant::now();
            call(state)?;
            times.push(before.elapsed().as_nanos() as u64);
        }
        Ok(times)
    }
}
