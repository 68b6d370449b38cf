//! Numbers of about 106 bits, as the sum of two `f64`: exact enough to judge `f64` results by.

use std::ops::{Add, Mul, Neg};

#[derive(Clone, Copy, Debug)]
pub struct Wide {
    high: f64,
    low: f64,
}

impl Wide {
    /// `a + b`, exactly.
    fn sum(a: f64, b: f64) -> Self {
        let high = a + b;
        let from_b = high - a;
        Self { high, low: (a - (high - from_b)) + (b - from_b) }
    }

    pub fn rounded(self) -> f64 {
        self.high
    }
}

impl From<f64> for Wide {
    fn from(high: f64) -> Self {
        Self { high, low: 0.0 }
    }
}

impl Neg for Wide {
    type Output = Self;

    fn neg(self) -> Self {
        Self { high: -self.high, low: -self.low }
    }
}

impl Add for Wide {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let sum = Self::sum(self.high, other.high);
        Self::sum(sum.high, sum.low + self.low + other.low)
    }
}

impl Mul for Wide {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        let high = self.high * other.high;
        Self::sum(high, self.high.mul_add(other.high, -high) + self.high * other.low + self.low * other.high)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wide(n: i128) -> Wide {
        Wide { high: n as f64, low: (n - n as f64 as i128) as f64 }
    }

    /// Integers that need both halves, with results of less than 106 bits.
    #[test]
    fn arithmetic_is_exact() {
        let (long, longer, short) = (3i128.pow(40), -7i128.pow(24), 5i128.pow(13));
        let results = [
            (wide(long) + wide(longer), long + longer),
            (wide(longer) + wide(long), long + longer),
            (wide(short) + wide(long), short + long),
            (-wide(long), -long),
            (wide(long) * wide(short), long * short),
            (wide(short) * wide(longer), short * longer),
        ];
        for (result, exact) in results {
            assert_eq!((result.rounded(), result.high as i128 + result.low as i128), (exact as f64, exact));
        }
    }
}
