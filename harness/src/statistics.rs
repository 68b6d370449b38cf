//! Summaries of repeated measurements.

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).map_or(f64::NAN, |&upper| upper.midpoint(values[(values.len() - 1) / 2]))
}

pub fn median_ns(times: Vec<u64>) -> f64 {
    median(times.into_iter().map(|ns| ns.max(1) as f64).collect())
}

/// Holds the true median at least 95 times in 100, if the values are independent and there are six or more.
pub fn median_interval(mut values: Vec<f64>) -> [f64; 2] {
    values.sort_by(f64::total_cmp);
    // How many fall below the true median is binomial, and close to normal.
    let count = values.len() as f64;
    let outside = ((count - 1.0) / 2.0 - 0.99 * count.sqrt()) as usize;
    [values[outside], values[values.len() - 1 - outside]]
}

#[test]
fn the_interval_holds_the_median_95_times_in_100() {
    for count in 6..=50u64 {
        let [outside, _] = median_interval((0..count).map(|n| n as f64).collect());
        let ways = |below: u64| (0..below).fold(1, |ways, n| ways * (count - n) / (n + 1));
        let missed = 2.0 * (0..=outside as u64).map(ways).sum::<u64>() as f64 / (1u64 << count) as f64;
        assert!((0.005..=0.05).contains(&missed), "{count} values: {missed}");
    }
}
