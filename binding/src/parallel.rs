//! Shares the work on a large tensor among the cores, and among the lanes of their vectors.

use std::ops::Range;
use std::thread;

/// Evaluates `$body` with AVX2 where there is that. The results are the same without.
macro_rules! vectorised {
    ($body:expr) => {
        'result: {
            #[cfg(target_arch = "x86_64")]
            if let Some(avx2) = fearless_simd::Level::new().as_avx2() {
                break 'result fearless_simd::Simd::vectorize(
                    avx2,
                    #[inline(always)]
                    || $body,
                );
            }
            $body
        }
    };
}
pub(crate) use vectorised;

/// About how many elements one thread takes at a time.
const SHARE: usize = 1 << 17;

/// What `work` gives for each part of `count` items that have `size` elements each, in order. A few parts are done
/// at a time, so that their results need not all be in memory.
pub fn in_parts<T: Send>(
    count: usize,
    size: usize,
    work: impl Fn(Range<usize>) -> T + Sync,
) -> impl Iterator<Item = T> {
    let share = (SHARE / size.max(1)).max(1);
    let cores = if count > share { thread::available_parallelism().map_or(1, usize::from) } else { 1 };
    (0..count).step_by(share * cores).flat_map(move |first| {
        let part = |start: usize| work(start..count.min(start + share));
        thread::scope(|scope| {
            let others: Vec<_> = (first..count)
                .step_by(share)
                .take(cores)
                .skip(1)
                .map(|start| scope.spawn(move || part(start)))
                .collect();
            let joined = others
                .into_iter()
                .map(|other| other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            [part(first)].into_iter().chain(joined).collect::<Vec<_>>()
        })
    })
}
