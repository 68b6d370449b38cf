//! `opdiff bench`. The comments on its flags are the `--help` text.

use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::args::{BackendArgs, ReportArgs};
use super::open::Opening;
use super::reports::read;
use crate::backend::Backend;
use crate::bench::{BUILT_IN, Bench, BenchReport, DEFAULT_SLOWDOWN, Gate, List, draw};
use crate::case::Allowance;
use crate::disk;

#[derive(Args)]
pub struct BenchArgs {
    /// Case files or folders [default: the built-in workloads]
    paths: Vec<PathBuf>,
    /// Times this many realistic workloads from a seed instead, and lists the worst first
    #[arg(long, value_name = "N", conflicts_with = "paths")]
    draw: Option<NonZeroU16>,
    /// The same seed draws the same workloads [default: that of --baseline, or a fresh one]
    #[arg(long, value_name = "N", requires = "draw")]
    seed: Option<u64>,
    /// Saves the drawn workloads as a case file, one a line
    #[arg(long, value_name = "FILE.jsonl", requires = "draw")]
    save: Option<PathBuf>,
    #[command(flatten)]
    backend: BackendArgs,
    /// Backends to time beside it
    #[arg(long, value_name = "B,..", value_delimiter = ',')]
    against: Vec<String>,
    /// Only workloads whose names start with one of these
    #[arg(long, value_name = "PREFIX,..", value_delimiter = ',')]
    only: Vec<String>,
    /// The threads that every backend gets
    #[arg(long, value_name = "N", default_value = "1")]
    threads: NonZeroU16,
    /// Empties the processor's caches before each call
    #[arg(long)]
    cold: bool,
    /// Grants allowances for the check that comes first
    #[arg(long, value_name = "A,..", value_delimiter = ',', value_parser = Allowance::parse)]
    allow: Vec<Allowance>,
    /// An earlier --json report from this hardware; a regression against it exits with 1, an unclear row does not
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// The slowdown that counts as a regression against --baseline [default: 20%], or else against --against
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    max_slowdown: Option<f64>,
    #[command(flatten)]
    reports: ReportArgs,
}

pub fn run(args: &BenchArgs) -> Result<u8> {
    args.reports.check_paths(args.paths.iter().chain(&args.baseline))?;
    let baseline: Option<BenchReport> = args.baseline.as_deref().map(read).transpose()?;
    ensure!(
        args.max_slowdown.is_none() || baseline.is_some() || !args.against.is_empty(),
        "--max-slowdown needs --baseline or --against"
    );
    // A fresh seed is small enough for any JSON reader to keep whole.
    let fresh = || RandomState::new().hash_one(()) >> 24;
    let seed =
        args.draw.map(|_| args.seed.or(baseline.as_ref().and_then(|old| old.seed)).unwrap_or_else(fresh));
    let list = args.list(seed)?;

    let threads = args.threads.get().into();
    let opening = Opening { threads: Some(threads), ..args.backend.opening() };
    let names = [&args.backend.backend].into_iter().chain(&args.against);
    let backends: Vec<_> = names.map(|name| opening.open(name)).collect::<Result<_>>()?;
    let gate =
        gate(args.baseline.as_deref().zip(baseline), args.max_slowdown, &*backends[0], threads, args.cold)?;
    let (allow, is_kept) = (args.allow.clone(), args.reports.json.is_some());
    let mut report = Bench { backends, threads, cold: args.cold, allow, gate, is_kept }.run(&list);
    report.seed = seed;
    args.reports.publish(&report)
}

/// The gate for `backend`: against a baseline from a file, or else against its peers.
pub fn gate(
    baseline: Option<(&Path, BenchReport)>,
    max_slowdown: Option<f64>,
    backend: &dyn Backend,
    threads: usize,
    cold: bool,
) -> Result<Gate> {
    let Some((path, old)) = baseline else { return Ok(max_slowdown.map_or(Gate::None, Gate::Peers)) };
    old.check_comparable(threads, cold, backend.about().device.as_deref())
        .with_context(|| path.display().to_string())?;
    Ok(Gate::Baseline(Box::new(old), max_slowdown.unwrap_or(DEFAULT_SLOWDOWN)))
}

impl BenchArgs {
    fn list(&self, seed: Option<u64>) -> Result<List> {
        Ok(match seed.zip(self.draw) {
            Some((seed, count)) => {
                let text = draw::workloads(seed, count.get().into());
                self.save.iter().try_for_each(|path| disk::write(path, &text))?;
                List::of_text(&text, &self.only)
            }
            None if self.paths.is_empty() => List::of_text(BUILT_IN, &self.only),
            None => List::of_files(&self.paths, &self.only),
        })
    }
}

/// Without its sign, 0.5 could mean a half or a two-hundredth.
fn percentage(text: &str) -> Result<f64> {
    let percent: f64 =
        text.strip_suffix('%').context("expected a percentage, such as 10%")?.trim().parse()?;
    ensure!(percent.is_finite() && percent >= 0.0, "expected a percentage of 0% or more");
    Ok(percent / 100.0)
}
