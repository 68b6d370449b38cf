//! Times backends side by side. They take turns in short rounds, so that a noisy machine treats them
//! alike, and each round also times two yardsticks: streaming the same bytes, and some arithmetic.

mod report;
mod workload;

use std::convert::Infallible;
use std::hint::black_box;
use std::path::PathBuf;

use anyhow::{Result, ensure};
pub use report::BenchReport;
pub use workload::Workload;

use self::report::{Row, Timed};
use crate::backend::timing::{EVICT_BYTES, Timing};
use crate::backend::{Backend, Outcome};
use crate::check::{Allowance, Checker};
use crate::run::is_interrupted;

pub const DEFAULT_SLOWDOWN: f64 = 0.2;
/// With seven rounds, the true median lies between the fastest and the slowest 98 times in 100.
const ROUNDS: usize = 7;
const ROUND_NS: u64 = 20_000_000;
/// How many more times a suspect must be as slow before it is a regression.
const RECHECKS: usize = 4;

/// What the first backend must keep up with, and the slowdown that is too much.
pub enum Gate {
    None,
    Baseline(Box<BenchReport>, f64),
    Peers(f64),
}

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

/// Times a loop that stays in the level-1 cache and keeps the core's units busy, as a good kernel does.
fn time_arithmetic() -> Vec<u64> {
    let mut words = [1u32; 1024];
    let Ok(times) = Timing { ns: ROUND_NS / 4, evict_bytes: 0 }.measure::<Infallible>(|| {
        for _ in 0..100 {
            black_box(&mut words).iter_mut().for_each(|word| *word = word.wrapping_add(*word >> 3) ^ 5);
        }
        Ok(())
    });
    times
}

impl Bench {
    pub fn run(&self, paths: &[PathBuf], only: &[String]) -> Result<BenchReport> {
        let mut report = BenchReport::new(self);
        let mut checkers: Vec<_> = self.backends.iter().map(|backend| Checker::new(&**backend)).collect();
        checkers.iter_mut().for_each(|checker| checker.allow.extend(&self.allow));
        let workloads = || {
            Workload::all(paths, |name| only.is_empty() || only.iter().any(|prefix| name.starts_with(prefix)))
                .take_while(|_| !is_interrupted())
        };
        let progress = indicatif::ProgressBar::new_spinner();
        for workload in workloads() {
            let rows = workload.and_then(|mut workload| {
                progress.set_message(workload.name.clone());
                ensure!(
                    report.rows.iter().all(|row| row.name != workload.name),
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
                Ok(rows) => report.rows.extend(rows),
                Err(error) => report.errors.extend((!is_interrupted()).then(|| format!("{error:#}"))),
            }
        }

        // A suspect is measured again later, in fresh memory, since noise comes in spells.
        for _ in 0..RECHECKS {
            let suspects: Vec<_> =
                report.rows.iter().filter(|row| row.regressed).map(|row| row.name.clone()).collect();
            if suspects.is_empty() {
                break;
            }
            for mut workload in Workload::all(paths, |name| suspects.iter().any(|suspect| suspect == name))
                .flatten()
                .take_while(|_| !is_interrupted())
            {
                progress.set_message(format!("{} again", workload.name));
                let first = report.rows.iter().take_while(|row| row.name != workload.name).count();
                let old = &mut report.rows[first..first + checkers.len()];
                let new = self.measure(&mut checkers, &mut workload, old.to_vec())?;
                if new[0].slowdown < old[0].slowdown {
                    old.clone_from_slice(&new);
                }
            }
        }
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
        mut rows: Vec<Row>,
    ) -> Result<Vec<Row>> {
        let timing = Timing { ns: ROUND_NS, evict_bytes: if self.cold { EVICT_BYTES } else { 0 } };
        let of_round = |times: Vec<u64>| median(times.into_iter().map(|ns| ns.max(1) as f64).collect());
        let (mut streams, mut arithmetic, mut rounds) =
            (Vec::new(), Vec::new(), vec![Vec::new(); rows.len()]);
        for _ in 0..ROUNDS {
            streams.push(of_round(workload.stream(self.threads, timing)));
            arithmetic.push(of_round(time_arithmetic()));
            for ((checker, row), rounds) in
                checkers.iter_mut().zip(&mut rows).zip(&mut rounds).filter(|((_, row), _)| row.note.is_none())
            {
                match workload.time(&mut *checker.session, checker.about.variants.len() - 1, timing)? {
                    Outcome::Done { times_ns, .. } => rounds.push(of_round(times_ns)),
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
                ratio: has_own.then(|| ratio(own, &rounds[0])),
            });
        }
        let (slowdown, most) = match &self.gate {
            Gate::None => return Ok(rows),
            Gate::Baseline(old, most) => {
                let old = old
                    .rows
                    .iter()
                    .find(|row| row.name == workload.name && row.bytes == workload.bytes())
                    .and_then(|row| row.timed.as_ref());
                (
                    // A neighbour slows either the memory or the core, and so one yardstick; a regression shows against both.
                    old.zip(rows[0].timed.as_ref()).map(|(old, new)| {
                        (old.share_of_limit / new.share_of_limit)
                            .min(new.over_arithmetic / old.over_arithmetic)
                            - 1.0
                    }),
                    most,
                )
            }
            Gate::Peers(most) => (
                rows[1..]
                    .iter()
                    .filter_map(|row| row.timed.as_ref()?.ratio)
                    .reduce(f64::min)
                    .map(|ratio| 1.0 / ratio - 1.0),
                most,
            ),
        };
        (rows[0].slowdown, rows[0].regressed) = (slowdown, slowdown.is_some_and(|slowdown| slowdown > *most));
        Ok(rows)
    }
}
