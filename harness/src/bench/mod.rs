//! Times backends side by side. They take turns in short rounds, so that a noisy machine treats them
//! alike, and each round also times the yardsticks: streaming the same bytes, arithmetic and the clock.

pub mod draw;
mod gate;
mod list;
mod progress;
mod render;
mod report;
mod workload;
mod yardstick;

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
pub use gate::{DEFAULT_SLOWDOWN, Gate};
pub use list::{BUILT_IN, List};
pub use report::BenchReport;
pub use workload::Workload;

use self::gate::{MOST_MEASUREMENTS, Measurement, is_disturbed, verdict};
use self::list::Entry;
use self::progress::Progress;
use self::report::{Row, Timed};
use crate::backend::timing::{EVICT_BYTES, Timing};
use crate::backend::{Backend, Outcome};
use crate::case::Allowance;
use crate::check::{Checker, Worth};
use crate::interrupt::is_interrupted;
use crate::statistics::{mean, median, median_interval, median_ns};

/// How the time for a workload is spent.
struct Pace {
    turn_ns: u64,
    rounds: usize,
}

/// A cache that neighbours share takes tens of milliseconds to become warm.
const STEADY: Pace = Pace { turn_ns: 40_000_000, rounds: LEAST_ROUNDS };
/// For a gate within one run. The times come out longer, but their ratios are several times as exact.
const BRISK: Pace = Pace { turn_ns: 4_000_000, rounds: 35 };
/// Slow backends get no more rounds than these, once a workload has taken `ENOUGH`.
const LEAST_ROUNDS: usize = 7;
const ENOUGH: Duration = Duration::from_secs(3);

/// A workload whose verdict is open is measured again. Noise comes in spells, so each pass waits this much
/// longer than the one before: half a minute in all.
const PAUSE: Duration = Duration::from_millis(250);
/// The first passes take a disturbed measurement again, and each one that is meant for a baseline.
const RETAKES: u32 = 2;

pub struct Bench {
    /// The one under test, then its peers.
    pub backends: Vec<Box<dyn Backend>>,
    pub threads: usize,
    pub cold: bool,
    pub allow: Vec<Allowance>,
    pub gate: Gate,
    /// Whether the report is written as JSON, and so can serve as a baseline.
    pub is_kept: bool,
}

/// A workload's measurements so far.
struct Record<'a> {
    entry: &'a Entry,
    measurements: Vec<Measurement>,
    /// When the next may be taken.
    due: Instant,
}

/// The workloads to measure again in this pass.
fn unsettled<'a, 'b>(records: &'a mut [Record<'b>], pass: u32, is_baseline: bool) -> Vec<&'a mut Record<'b>> {
    let own = |record: &Record| verdict(&record.measurements).swap_remove(0);
    let calmest =
        records.iter().filter_map(|record| own(record).arithmetic_ns()).fold(f64::INFINITY, f64::min);
    let is_retaken = |row: &Row| row.note.is_none() && (is_baseline || is_disturbed(row, calmest));
    let is_open = |row: Row| row.inconclusive || (pass <= RETAKES && is_retaken(&row));
    records.iter_mut().filter(|record| is_open(own(record))).collect()
}

/// An interrupt cuts it short.
fn wait_until(end: Instant) {
    while Instant::now() < end && !is_interrupted() {
        sleep(Duration::from_millis(50));
    }
}

impl Bench {
    pub fn run(&self, list: &List) -> BenchReport {
        let mut report = BenchReport::new(self);
        let mut checkers: Vec<_> = self.backends.iter().map(|backend| Checker::new(&**backend)).collect();
        for checker in &mut checkers {
            checker.allow.extend(&self.allow);
            checker.timing = Some(Timing { ns: STEADY.turn_ns, evict_bytes: 0 });
        }
        report.errors.clone_from(&list.errors);
        let mut progress = Progress::new();
        let mut complain = |error| report.errors.extend((!is_interrupted()).then(|| format!("{error:#}")));

        let mut records: Vec<Record> = Vec::new();
        for (done, entry) in list.entries.iter().enumerate().take_while(|_| !is_interrupted()) {
            progress.show("timing", (done, list.entries.len()), &entry.name);
            let record = self.first_record(&mut checkers, list, entry).with_context(|| entry.name.clone());
            record.map_or_else(&mut complain, |record| records.push(record));
        }

        let is_baseline = self.is_kept && self.backends.len() == 1 && matches!(self.gate, Gate::None);
        'passes: for pass in 1..MOST_MEASUREMENTS as u32 {
            let open = unsettled(&mut records, pass, is_baseline);
            if open.is_empty() || is_interrupted() {
                break;
            }
            wait_until(Instant::now() + PAUSE * pass);
            let count = open.len();
            for (done, record) in open.into_iter().enumerate().take_while(|_| !is_interrupted()) {
                progress.show("timing again", (done, count), &record.entry.name);
                if let Err(error) = self.measure_again(&mut checkers, list, record) {
                    complain(error);
                    break 'passes;
                }
            }
        }
        report.rows = records.iter().flat_map(|record| verdict(&record.measurements)).collect();
        report.interrupted = is_interrupted();
        report.errors.extend(self.gate.gaps(&report, list));
        report
    }

    fn first_record<'a>(
        &self,
        checkers: &mut [Checker],
        list: &List,
        entry: &'a Entry,
    ) -> Result<Record<'a>> {
        let mut workload = list.load(entry)?;
        let mut rows: Vec<_> =
            checkers.iter_mut().map(|checker| self.checked_row(checker, &workload)).collect::<Result<_>>()?;
        rows[0].call = Some(entry.call.clone());
        let rows = self.measure(checkers, &mut workload, rows)?;
        Ok(Record { entry, due: Instant::now() + self.gate.interval(&rows[0]), measurements: vec![rows] })
    }

    fn measure_again(&self, checkers: &mut [Checker], list: &List, record: &mut Record) -> Result<()> {
        wait_until(record.due);
        let mut workload = list.load(record.entry)?;
        let rows = record.measurements[record.measurements.len() - 1].clone();
        let rows = self.measure(checkers, &mut workload, rows)?;
        record.due = Instant::now() + self.gate.interval(&rows[0]);
        record.measurements.push(rows);
        Ok(())
    }

    /// A row without a time yet; it has a note if it is to get none.
    fn checked_row(&self, checker: &mut Checker, workload: &Workload) -> Result<Row> {
        let verdict = checker.check(&workload.case, Some(checker.about.variants.len() - 1))?;
        let unchecked = verdict.worth() == Worth::Unbounded;
        let wrong = verdict.failure.map(|failure| match failure.difference {
            Some(at) => format!(
                "wrong: {}: at {:?}, expected {}, got {}",
                failure.message, at.at, at.expected, at.actual
            ),
            None => format!("wrong: {}", failure.message),
        });
        Ok(Row {
            name: workload.name.clone(),
            backend: checker.about.name.clone(),
            threads: self.threads,
            bytes: workload.bytes(),
            wrong: wrong.is_some(),
            unchecked,
            note: wrong
                .or(verdict.unsupported.map(|reason| format!("unsupported: {reason}")))
                .or(verdict.is_out_of_memory.then(|| "unchecked: out of memory".into()))
                .or(unchecked.then(|| "unchecked: most of its elements have no bound".into())),
            ..Row::default()
        })
    }

    fn measure(
        &self,
        checkers: &mut [Checker],
        workload: &mut Workload,
        mut rows: Measurement,
    ) -> Result<Measurement> {
        let pace = if matches!(self.gate, Gate::Peers(_)) { BRISK } else { STEADY };
        let timing = Timing { ns: pace.turn_ns, evict_bytes: if self.cold { EVICT_BYTES } else { 0 } };
        if rows.iter().all(|row| row.note.is_some()) {
            return Ok(rows);
        }
        let [mut streams, mut arithmetic, mut clock] = [const { Vec::new() }; 3];
        let mut rounds = vec![Vec::new(); rows.len()];
        let start = Instant::now();
        for round in (0..pace.rounds).take_while(|&round| round < LEAST_ROUNDS || start.elapsed() < ENOUGH) {
            arithmetic.push(yardstick::arithmetic(timing.ns / 4));
            clock.push(yardstick::clock(timing.ns / 20));
            streams.push(workload.stream(self.threads, timing));
            // Each inherits the caches of the one before, so the order rotates.
            for turn in (round..).take(rows.len()).map(|turn| turn % self.backends.len()) {
                let (checker, row) = (&mut checkers[turn], &mut rows[turn]);
                if row.note.is_some() {
                    continue;
                }
                match workload.time(&mut *checker.session, checker.about.variants.len() - 1, timing)? {
                    Outcome::Done { times_ns, converted, .. } => {
                        rounds[turn].push(median_ns(times_ns));
                        row.converted = converted;
                    }
                    Outcome::Unsupported(reason) => row.note = Some(format!("unsupported: {reason}")),
                    Outcome::OutOfMemory(reason) => row.note = Some(format!("out of memory: {reason}")),
                    Outcome::Refused(_, message) | Outcome::Fault(_, message) => {
                        (row.wrong, row.note) = (true, Some(format!("wrong: {message}")))
                    }
                }
            }
        }

        let ratio = |a: &[f64], b: &[f64]| median(a.iter().zip(b).map(|(a, b)| a / b).collect());
        let has_own = rows[0].note.is_none();
        for (row, own) in rows.iter_mut().zip(&rounds) {
            row.median_ns = row.note.is_none().then(|| median(own.clone()));
            row.timed = row.median_ns.map(|median_ns| Timed {
                interval_ns: median_interval(own.clone()),
                gb_per_s: row.bytes as f64 / median_ns,
                share_of_limit: ratio(&streams, own),
                over_arithmetic: median_ns / mean(&arithmetic),
                over_clock: ratio(own, &clock),
                ratio: has_own.then(|| ratio(own, &rounds[0])),
            });
        }
        self.gate.judge(&mut rows);
        Ok(rows)
    }
}
