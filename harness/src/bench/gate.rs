//! Decides whether a workload has slowed, on a machine whose speed drifts.
//!
//! A neighbour slows the memory, the core or both, and nobody knows how much a given kernel feels of
//! either. So a measurement gives only a range for the slowdown. One that straddles the limit neither
//! convicts nor acquits: the workload is measured again later, when the machine may be calm.

use std::time::Duration;

use super::List;
use super::report::{BenchReport, Row, fastest_peer};

pub const DEFAULT_SLOWDOWN: f64 = 0.2;
/// The most measurements of one workload.
pub const MOST_MEASUREMENTS: usize = 16;
/// How many must show a regression, while none shows that there is none; and how many will do in the end.
const CONFIRMATIONS: usize = 7;
const LEAST_CONFIRMATIONS: usize = 2;
/// A neighbour can slow one kernel for many seconds, and by up to this much, without slowing any yardstick.
const SPELL: Duration = Duration::from_secs(10);
const UNSEEN_SLOWDOWN: f64 = 1.0;

/// What the first backend must keep up with, and the slowdown that is too much.
pub enum Gate {
    None,
    Baseline(Box<BenchReport>, f64),
    Peers(f64),
}

/// The rows of one workload, that of the backend under test first.
pub type Measurement = Vec<Row>;

impl Gate {
    /// Marks a measurement with what it shows by itself.
    pub fn judge(&self, rows: &mut Measurement) {
        let (old, range, limit) = match self {
            Self::None => return,
            Self::Baseline(baseline, limit) => {
                let old = baseline.own_row(&rows[0].name).filter(|old| change(old, &rows[0]).is_none());
                (old, old.and_then(|old| over_baseline(old, &rows[0])), limit)
            }
            Self::Peers(limit) => {
                let fastest = fastest_peer(rows);
                (fastest, fastest.and_then(Row::ratio).map(|ratio| [1.0 / ratio; 2]), limit)
            }
        };
        let old_ns = old.and_then(|old| old.median_ns);
        let own = &mut rows[0];
        own.old_ns = old_ns;
        own.slowdown = range.map(|[least, _]| least - 1.0);
        own.regressed = own.slowdown.is_some_and(|least| least > *limit);
        own.inconclusive = !own.regressed && range.is_some_and(|[_, most]| most - 1.0 > *limit);
    }

    /// The least time from a judged measurement to the next, so that one spell of noise does not confirm itself.
    /// Peers take turns within a measurement, and so share any spell.
    pub fn interval(&self, own: &Row) -> Duration {
        let may_be_noise = own.regressed && own.slowdown < Some(UNSEEN_SLOWDOWN);
        if may_be_noise && matches!(self, Self::Baseline(..)) { SPELL } else { Duration::ZERO }
    }

    /// The workloads that the gate should have compared and could not. A pass would vouch for them too.
    pub fn gaps(&self, report: &BenchReport, list: &List) -> Vec<String> {
        if matches!(self, Self::None) {
            return Vec::new();
        }
        let (judged, unjudged): (Vec<_>, Vec<_>) =
            report.workloads().partition(|rows| rows[0].slowdown.is_some() || rows[0].wrong);
        let unjudged = unjudged.into_iter().filter_map(|rows| Some((&rows[0].name, self.gap(rows)?)));
        let baseline = if let Self::Baseline(baseline, _) = self { Some(baseline) } else { None };
        let missing = baseline
            .into_iter()
            .flat_map(|baseline| baseline.own_rows())
            .filter(|old| old.median_ns.is_some() && list.wants(&old.name))
            .filter(|old| list.entries.iter().all(|entry| entry.name != old.name))
            .map(|old| (&old.name, "it is in the baseline, but missing from this run".into()));
        let gaps = unjudged.chain(missing).map(|(name, why)| format!("{name} was not compared: {why}"));
        let is_idle = judged.is_empty() && !report.interrupted;
        gaps.chain(is_idle.then(|| "no workload had a time to be compared with".into())).collect()
    }

    /// Why a workload has no verdict, unless neither side can run it.
    fn gap(&self, rows: &[Row]) -> Option<String> {
        let own = &rows[0];
        let (had_time, other) = match self {
            Self::None => return None,
            Self::Baseline(baseline, _) => {
                let old = baseline.own_row(&own.name).filter(|old| old.median_ns.is_some());
                if let Some(change) = old.and_then(|old| change(old, own)) {
                    return Some(change);
                }
                (old.is_some(), "the baseline")
            }
            Self::Peers(_) => (rows[1..].iter().any(|row| row.median_ns.is_some()), "--against"),
        };
        match &own.note {
            Some(note) => had_time.then(|| format!("{other} has a time for it, but it is now {note}")),
            None => Some(format!("{other} has no time for it")),
        }
    }
}

/// How a workload differs from that of its name in the baseline. Older reports give only its bytes.
fn change(old: &Row, new: &Row) -> Option<String> {
    match old.call.as_ref().zip(new.call.as_ref()) {
        Some((old, new)) => (old != new).then(|| format!("it has changed from {old:#} to {new:#}")),
        None => (old.bytes != new.bytes)
            .then(|| format!("it has changed from {} to {} bytes", old.bytes, new.bytes)),
    }
}

/// The least and the most that the new time may be of the old, had the machine been the same.
fn over_baseline(old: &Row, new: &Row) -> Option<[f64; 2]> {
    let (old_ns, new_ns) = (old.median_ns?, new.median_ns?);
    let (old, new) = (old.timed.as_ref()?, new.timed.as_ref()?);
    // The slowdown against each yardstick.
    let memory = old.share_of_limit / new.share_of_limit;
    let core = new.over_arithmetic / old.over_arithmetic;
    let clock = new.over_clock / old.over_clock;
    // A new neighbour on the core slows the streaming loop too, and that much is no sign of slower memory.
    let surely = (memory * clock / core).min(clock).max(memory);
    // One that has gone may have slowed all of the old kernel's arithmetic.
    let busy = clock.max(core);
    // A kernel feels the memory for its share of the limit, and the core for the rest. But one that prefetches can
    // hide slower memory behind its arithmetic, until streaming takes as long as it does.
    let share = old.share_of_limit.min(1.0);
    let (in_turn, hidden) = ((share / surely + (1.0 - share) / busy).recip(), busy.min(surely / share));
    // It may also feel a neighbour that no yardstick does, but seldom in its quickest round.
    let to_quickest = (new.interval_ns[0] / new_ns) / (old.interval_ns[0] / old_ns);
    let (least, most) = (memory.min(core).min(clock), in_turn.max(hidden));
    Some([least.min(clock * to_quickest), most.max(most.min(clock) * to_quickest)])
}

/// Whether the arithmetic took half as long again as when it was `calmest`.
pub fn is_disturbed(row: &Row, calmest: f64) -> bool {
    row.arithmetic_ns().is_some_and(|ns| ns > 1.5 * calmest)
}

/// What a workload's judged measurements come to: the one that speaks for them all.
pub fn verdict(measurements: &[Measurement]) -> Measurement {
    let least = |is_wanted: fn(&Row) -> bool, key: fn(&Row) -> Option<f64>| {
        let keyed = measurements
            .iter()
            .filter(|rows| is_wanted(&rows[0]))
            .filter_map(|rows| Some((key(&rows[0])?, rows)));
        keyed.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, rows)| rows.clone())
    };
    // A kernel that fails or declines is not timed again, so that measurement is the last.
    let last = measurements.last().expect("a workload has been measured");
    if last[0].note.is_some() {
        return last.clone();
    }
    let Some(mut calmest) = least(|own| own.slowdown.is_some(), Row::arithmetic_ns) else {
        // Noise only adds time, and a slow baseline would hide regressions for good. But beside peers, picking by a
        // backend's own time would flatter it.
        let time = if last.len() == 1 { |own: &Row| own.median_ns } else { Row::arithmetic_ns };
        return least(|_| true, time).unwrap_or_else(|| measurements[0].clone());
    };
    (calmest[0].regressed, calmest[0].inconclusive) = (false, true);
    let needed = if measurements.len() < MOST_MEASUREMENTS { CONFIRMATIONS } else { LEAST_CONFIRMATIONS };
    let is_confirmed = measurements.iter().filter(|rows| rows[0].regressed).count() >= needed;
    least(|own| own.slowdown.is_some() && !own.regressed && !own.inconclusive, Row::arithmetic_ns)
        .or_else(|| least(|own| own.regressed, |own| own.slowdown).filter(|_| is_confirmed))
        .unwrap_or(calmest)
}

#[cfg(test)]
mod tests {
    use super::super::report::Timed;
    use super::*;

    /// The times of a kernel, of streaming, of arithmetic and of the clock.
    type Times = [u32; 4];

    fn row(times: Times) -> Row {
        let [kernel, stream, arithmetic, clock] = times.map(f64::from);
        let timed = Timed {
            interval_ns: [kernel; 2],
            gb_per_s: 1.0,
            share_of_limit: stream / kernel,
            over_arithmetic: kernel / arithmetic,
            over_clock: kernel / clock,
            ratio: None,
        };
        Row { median_ns: Some(kernel), timed: Some(timed), ..Row::default() }
    }

    fn against(old: Times) -> Gate {
        let mut baseline: BenchReport =
            serde_json::from_str(include_str!("../../tests/stored/bench-1.json")).unwrap();
        baseline.rows = vec![row(old)];
        Gate::Baseline(Box::new(baseline), DEFAULT_SLOWDOWN)
    }

    fn judged(old: Times, new: &[Times]) -> &'static str {
        let gate = against(old);
        let mut measurements: Vec<_> = new.iter().map(|&times| vec![row(times)]).collect();
        measurements.iter_mut().for_each(|rows| gate.judge(rows));
        match &verdict(&measurements)[0] {
            Row { regressed: true, inconclusive: false, .. } => "regressed",
            Row { regressed: false, inconclusive: true, .. } => "inconclusive",
            Row { regressed: false, inconclusive: false, .. } => "fine",
            _ => "both",
        }
    }

    const COMPUTES: Times = [100, 10, 10, 10];
    const STREAMS: Times = [100, 95, 10, 10];

    #[test]
    fn drift_is_no_regression_and_hides_none() {
        for (old, new, expected) in [
            (COMPUTES, [110, 10, 10, 10], "fine"),
            (COMPUTES, [133, 10, 10, 10], "regressed"),
            // The whole machine is slower or faster.
            (COMPUTES, [150, 15, 15, 15], "fine"),
            (COMPUTES, [200, 15, 15, 15], "regressed"),
            (COMPUTES, [50, 5, 5, 5], "fine"),
            (COMPUTES, [67, 5, 5, 5], "regressed"),
            // Only the memory is.
            (STREAMS, [150, 142, 10, 10], "fine"),
            (STREAMS, [200, 142, 10, 10], "regressed"),
            (STREAMS, [100, 70, 10, 10], "inconclusive"),
            (COMPUTES, [100, 6, 10, 10], "fine"),
            // The kernel may have hidden that behind its arithmetic.
            (COMPUTES, [133, 30, 10, 10], "inconclusive"),
            (COMPUTES, [110, 30, 10, 10], "fine"),
            // A neighbour on the core has come, or gone.
            (COMPUTES, [133, 13, 23, 10], "inconclusive"),
            (COMPUTES, [100, 13, 23, 10], "fine"),
            (STREAMS, [150, 160, 17, 10], "inconclusive"),
            (COMPUTES, [45, 7, 4, 10], "fine"),
            (COMPUTES, [100, 7, 4, 10], "inconclusive"),
            (COMPUTES, [133, 7, 4, 10], "regressed"),
        ] {
            assert_eq!(judged(old, &[new; CONFIRMATIONS]), expected, "{old:?}, then {new:?}");
        }
    }

    #[test]
    fn only_a_clear_measurement_counts() {
        let (slow, unclear) = ([133, 10, 10, 10], [133, 10, 23, 10]);
        let mut mixed = [slow; CONFIRMATIONS + 1];
        mixed[1] = unclear;
        assert_eq!(judged(COMPUTES, &mixed[..CONFIRMATIONS]), "inconclusive");
        assert_eq!(judged(COMPUTES, &mixed), "regressed");
        assert_eq!(judged(COMPUTES, &[slow, unclear, slow, COMPUTES]), "fine");
        let mut all = [unclear; MOST_MEASUREMENTS];
        all[3] = slow;
        assert_eq!(judged(COMPUTES, &all), "inconclusive");
        all[9] = slow;
        assert_eq!(judged(COMPUTES, &all), "regressed");
    }

    #[test]
    fn the_quickest_rounds_must_agree_with_the_medians() {
        let with_best = |median: u32, best: f64| {
            let mut own = row([median, 10, 10, 10]);
            own.timed.as_mut().unwrap().interval_ns[0] = best;
            own
        };
        let percents = |old, new| over_baseline(&old, &new).unwrap().map(|end| (100.0 * end).round());
        assert_eq!(percents(with_best(100, 100.0), with_best(150, 110.0)), [110.0, 150.0]);
        assert_eq!(percents(with_best(140, 100.0), with_best(140, 133.0)), [100.0, 133.0]);
    }

    #[test]
    fn only_a_slowdown_that_may_be_noise_waits_to_be_confirmed() {
        for (kernel, expected) in [(110, Duration::ZERO), (133, SPELL), (430, Duration::ZERO)] {
            let (gate, mut rows) = (against(COMPUTES), vec![row([kernel, 10, 10, 10])]);
            gate.judge(&mut rows);
            assert_eq!(gate.interval(&rows[0]), expected, "{kernel}");
            assert_eq!(Gate::Peers(DEFAULT_SLOWDOWN).interval(&rows[0]), Duration::ZERO);
        }
    }

    #[test]
    fn without_a_gate_the_quickest_measurement_counts_but_beside_peers_the_calmest() {
        let all = [[160, 10, 10, 10], [80, 10, 11, 10], [100, 10, 12, 10]];
        let time = |backends| verdict(&all.map(|times| vec![row(times); backends]))[0].median_ns;
        assert_eq!([time(1), time(2)], [Some(80.0), Some(160.0)]);
    }

    #[test]
    fn a_later_failure_acquits_nobody() {
        let suspect = vec![Row { slowdown: Some(0.3), regressed: true, ..row(COMPUTES) }];
        let without_its_peer = vec![row(COMPUTES)];
        assert!(verdict(&[suspect.clone(), without_its_peer])[0].inconclusive);
        assert!(
            verdict(&[suspect, vec![Row { wrong: true, note: Some("wrong".into()), ..Row::default() }]])[0]
                .wrong
        );
    }
}
