//! How wide the bounds of a run were.

use serde::{Deserialize, Serialize};

use crate::operator::{Answer, Bound};
use crate::scalar::{self, Float};

/// Of a larger output, about this many elements stand for all.
const MOST_MEASURED: usize = 1 << 16;

/// Counts of elements: first those whose bound holds one number, then those whose ends are at most 1, 2, 4,
/// 8 and so on ulps apart.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Widths(Vec<u64>);

impl Widths {
    /// Of the floating-point elements that have an interval.
    pub fn of(answers: &[Answer]) -> Self {
        let mut widths = Self::default();
        for answer in answers.iter().filter(|answer| answer.exact.dtype().is_float()) {
            let dtype = answer.exact.dtype();
            let step = (answer.bounds.len() / MOST_MEASURED) | 1;
            for bound in (0..answer.bounds.len()).step_by(step).map(|flat| answer.bound(flat)) {
                let (Bound::Between(low, high) | Bound::Vague(low, high)) = bound else { continue };
                let ulps = if low == high {
                    0
                } else {
                    Float::of(dtype).ulps(scalar::nearest(dtype, low), scalar::nearest(dtype, high))
                };
                widths.count(
                    if ulps == 0 { 0 } else { ulps.next_power_of_two().ilog2() as usize + 1 },
                    step as u64,
                );
            }
        }
        widths
    }

    fn count(&mut self, class: usize, elements: u64) {
        self.0.resize(self.0.len().max(class + 1), 0);
        self.0[class] += elements;
    }

    pub fn add(&mut self, more: &Self) {
        more.0.iter().enumerate().for_each(|(class, &elements)| self.count(class, elements));
    }

    /// The median in ulps, rounded up to a power of two.
    pub fn median(&self) -> Option<u128> {
        let (all, mut below) = (self.0.iter().map(|&count| u128::from(count)).sum::<u128>(), 0);
        let class = self.0.iter().position(|&count| {
            below += u128::from(count);
            2 * below >= all
        })?;
        Some(1u128.checked_shl(class as u32)? / 2)
    }
}
