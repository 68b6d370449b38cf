//! Times backends side by side. They take turns in short rounds, so that a noisy machine treats them
//! alike, and each round also times the yardsticks: streaming the same bytes, arithmetic and the clock.

mod gate;
mod report;
mod workload;
mod yardstick;

use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
pub use gate::{DEFAULT_SLOWDOWN, Gate};
pub use report::BenchReport;
pub use workload::Workload;

use self::gate::{MOST_MEASUREMENTS, Measurement, verdict};
use self::report::{Row, Timed};
use crate::backend::timing::{EVICT_BYTES, Timing};
use crate::backend::{Backend, Outcome};
use crate::check::{Allowance, Checker};
use crate::run::is_interrupted;

/// With seven rounds, the true median lies between the fastest and the slowest 98 times in 100.
const ROUNDS: usize = 7;
const ROUND_NS: u64 = 20_000_000;
/// A workload whose verdict is open is measured again. Noise comes in spells, so each pass waits this much
/// longer than the one before: half a minute in all.
const PAUSE: Duration = Duration::from_millis(250);
/// A measurement is disturbed if the arithmetic took this many times as long as at best in the run. It
/// would make a poor baseline, so the first passes take it again.
const DISTURBED: f64 = 1.5;
const RETAKES: u32 = 2;

pub struct Bench {
    /// The one under test, then its peers.
    pub backends: Vec<Box<dyn Backend>>,
    pub threads: usize,
    pub cold: bool,
    pub allow: Vec<Allowance>,
    pub gate: Gate,
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).map_or(f64::NAN, |&upper| upper.midpoint(values[(values.len() - 1) / 2]))
}

fn median_ns(times: Vec<u64>) -> f64 {
    median(times.into_iter().map(|ns| ns.max(1) as f64).collect())
}

/// The workloads to measure again in this pass.
fn unsettled(records: &[Vec<Measurement>], pass: u32) -> Vec<String> {
    let own = records.iter().map(|record| verdict(record).swap_remove(0));
    let calmest = own.clone().filter_map(|row| row.arithmetic_ns()).fold(f64::INFINITY, f64::min);
    let is_disturbed = |row: &Row| row.arithmetic_ns().is_some_and(|ns| ns > DISTURBED * calmest);
    own.filter(|row| row.inconclusive || (pass <= RETAKES && is_disturbed(row))).map(|row| row.name).collect()
}

impl Bench {
    pub fn run(&self, paths: &[PathBuf], only: &[String]) -> Result<BenchReport> {
        let mut report = BenchReport::new(self);
        let mut checkers: Vec<_> = self.backends.iter().map(|backend| Checker::new(&**backend)).collect();
        checkers.iter_mut().for_each(|checker| checker.allow.extend(&self.allow));
        let is_wanted = |name: &str| only.is_empty() || only.iter().any(|prefix| name.starts_with(prefix));
        let progress = indicatif::ProgressBar::new_spinner();
        let mut records: Vec<Vec<Measurement>> = Vec::new();
        for workload in Workload::all(paths, is_wanted).take_while(|_| !is_interrupted()) {
            let rows = workload.and_then(|mut workload| {
                progress.set_message(workload.name.clone());
                ensure!(
                    records.iter().all(|record| record[0][0].name != workload.name),
                    "two workloads are named {:?}",
                    workload.name
                );
                let rows = checkers
                    .iter_mut()
                    .map(|checker| self.checked_row(checker, &workload))
                    .collect::<Result<Vec<_>>>()?;
                self.measure(&mut checkers, &mut workload, rows)
            });
            match rows {
                Ok(rows) => records.push(vec![rows]),
                Err(error) => report.errors.extend((!is_interrupted()).then(|| format!("{error:#}"))),
            }
        }

        for pass in 1..MOST_MEASUREMENTS as u32 {
            let open = unsettled(&records, pass);
            if open.is_empty() || is_interrupted() {
                break;
            }
            sleep(PAUSE * pass);
            // Each is read again, so that it lies in fresh memory.
            let again = Workload::all(paths, |name| open.iter().any(|own| own == name));
            for mut workload in again.flatten().take_while(|_| !is_interrupted()) {
                progress.set_message(format!("{} again", workload.name));
                let Some(record) = records.iter_mut().find(|record| record[0][0].name == workload.name)
                else {
                    continue;
                };
                record.push(self.measure(&mut checkers, &mut workload, record[record.len() - 1].clone())?);
            }
        }
        report.rows = records.iter().flat_map(|record| verdict(record)).collect();
        progress.finish_and_clear();
        if !matches!(self.gate, Gate::None) && report.rows.iter().all(|row| row.slowdown.is_none()) {
            report.errors.push("no workload had a time to be compared with".into());
        }
        report.interrupted = is_interrupted();
        Ok(report)
    }

    /// A row without a time yet; it has a note if it is to get none.
    fn checked_row(&self, checker: &mut Checker, workload: &Workload) -> Result<Row> {
        let verdict = checker.check(&workload.case, Some(checker.about.variants.len() - 1))?;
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
            note: wrong.or(verdict.unsupported.map(|reason| format!("unsupported: {reason}"))),
            ..Row::default()
        })
    }

    fn measure(
        &self,
        checkers: &mut [Checker],
        workload: &mut Workload,
        mut rows: Measurement,
    ) -> Result<Measurement> {
        let timing = Timing { ns: ROUND_NS, evict_bytes: if self.cold { EVICT_BYTES } else { 0 } };
        let [mut streams, mut arithmetic, mut clock] = [const { Vec::new() }; 3];
        let mut rounds = vec![Vec::new(); rows.len()];
        for _ in 0..ROUNDS {
            streams.push(median_ns(workload.stream(self.threads, timing)));
            arithmetic.push(yardstick::arithmetic());
            clock.push(yardstick::clock());
            for ((checker, row), rounds) in
                checkers.iter_mut().zip(&mut rows).zip(&mut rounds).filter(|((_, row), _)| row.note.is_none())
            {
                match workload.time(&mut *checker.session, checker.about.variants.len() - 1, timing)? {
                    Outcome::Done { times_ns, .. } => rounds.push(median_ns(times_ns)),
                    Outcome::Unsupported(reason) => row.note = Some(format!("unsupported: {reason}")),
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
                interval_ns: [f64::min, f64::max].map(|pick| own.iter().copied().fold(median_ns, pick)),
                gb_per_s: row.bytes as f64 / median_ns,
                share_of_limit: ratio(&streams, own),
                over_arithmetic: ratio(own, &arithmetic),
                over_clock: ratio(own, &clock),
                ratio: has_own.then(|| ratio(own, &rounds[0])),
            });
        }
        self.gate.judge(&mut rows);
        Ok(rows)
    }
}
