//! Fixed stretches of work, whose times tell how fast the machine is just now.
//!
//! Stored baselines hold ratios to these times, so different work needs a new field of the report.

use std::convert::Infallible;
use std::hint::black_box;
use std::thread;

use crate::backend::timing::Timing;
use crate::statistics::median_ns;

fn warm(ns: u64) -> Timing {
    Timing { ns, evict_bytes: 0 }
}

fn time(timing: Timing, mut work: impl FnMut()) -> Vec<u64> {
    let Ok(times) = timing.measure::<Infallible>(|| {
        work();
        Ok(())
    });
    times
}

/// One thread's part of a call's bytes.
#[derive(Default)]
pub struct Share<'a> {
    pub inputs: Vec<&'a [u8]>,
    pub outputs: Vec<&'a mut [u8]>,
}

/// The time of the slowest share, with all of them streamed at once.
pub fn stream(mut shares: Vec<Share>, timing: Timing) -> f64 {
    let stream = |mut share: Share| {
        median_ns(time(timing, || {
            for bytes in &share.inputs {
                black_box(bytes.iter().step_by(64).fold(0, |all, byte| all ^ byte));
            }
            share.outputs.iter_mut().for_each(|bytes| black_box(bytes).fill(1));
        }))
    };
    thread::scope(|scope| {
        let own = shares.pop().unwrap_or_default();
        let others: Vec<_> = shares.into_iter().map(|share| scope.spawn(move || stream(share))).collect();
        let own = stream(own);
        others.into_iter().map(|other| other.join().expect("streaming cannot panic")).fold(own, f64::max)
    })
}

/// The most that a kernel feels. This loop keeps the units busy, so it loses whatever another thread on
/// the core takes; and the mean counts the turns of other processes, as the time of a long call does.
pub fn arithmetic(ns: u64) -> f64 {
    let mut words = [1u32; 1024];
    let times = time(warm(ns), || {
        for _ in 0..100 {
            black_box(&mut words).iter_mut().for_each(|word| *word = word.wrapping_add(*word >> 3) ^ 5);
        }
    });
    times.iter().sum::<u64>() as f64 / times.len() as f64
}

/// The least that a kernel feels. Each step waits for the one before, so only the clock's rate matters.
pub fn clock(ns: u64) -> f64 {
    median_ns(time(warm(ns), || _ = black_box((0..5000).fold(black_box(3u64), |x, _| x.wrapping_mul(x) ^ 1))))
}
