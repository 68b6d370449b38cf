//! Fixed stretches of work, whose times tell how fast the core is just now.
//!
//! Stored baselines hold ratios to these times, so different work needs a new field of the report.

use std::convert::Infallible;
use std::hint::black_box;

use super::median_ns;
use crate::backend::timing::Timing;

fn time(ms: u64, mut work: impl FnMut()) -> Vec<u64> {
    let Ok(times) = Timing { ns: ms * 1_000_000, evict_bytes: 0 }.measure::<Infallible>(|| {
        work();
        Ok(())
    });
    times
}

/// The most that a kernel feels. This loop keeps the units busy, so it loses whatever another thread on
/// the core takes; and the mean counts the turns of other processes, as the time of a long call does.
pub fn arithmetic() -> f64 {
    let mut words = [1u32; 1024];
    let times = time(10, || {
        for _ in 0..100 {
            black_box(&mut words).iter_mut().for_each(|word| *word = word.wrapping_add(*word >> 3) ^ 5);
        }
    });
    times.iter().sum::<u64>() as f64 / times.len() as f64
}

/// The least that a kernel feels. Each step waits for the one before, so only the clock's rate matters.
pub fn clock() -> f64 {
    median_ns(time(2, || _ = black_box((0..5000).fold(black_box(3u64), |x, _| x.wrapping_mul(x) ^ 1))))
}
