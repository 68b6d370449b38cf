//! The command line.

mod args;
mod bench;
mod inspect;
mod launch;
mod open;
mod optimized;
mod python;
mod reports;
mod stubs;
mod tensors;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Parser;
use indicatif::{ProgressBar, ProgressStyle};
use signal_hook::consts::{SIGINT, SIGTERM};

pub use self::args::ReportArgs;
use self::args::{BackendArgs, Cli, Command, DrawArgs, JudgeArgs};
pub use self::bench::gate;
pub use self::launch::{Definer, Launch};
use self::open::Opening;
pub use self::open::with_threads;
pub use self::reports::read as read_report;
use crate::backend::serve::serve_backend;
use crate::case::profile;
use crate::check::Known;
use crate::generate::Scope;
use crate::interrupt::{INTERRUPTED, is_interrupted};
use crate::operator::Registry;
use crate::run::{Fuzz, Replay, Settings};
use crate::terminal::{complain, say};
use crate::text::{listed, quoted};
use crate::{disk, faults, limits};
use std::ffi::OsString;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

/// How long `fuzz` runs unless told otherwise.
const DEFAULT_TIME: Duration = Duration::from_secs(10);

/// Signals this close together count as one.
const SAME_SIGNAL: Duration = Duration::from_millis(400);

/// Runs the `opdiff` binary.
pub fn main() -> ExitCode {
    let program = std::env::current_exe().unwrap_or_else(|_| "opdiff".into());
    ExitCode::from(run(std::env::args_os().skip(1).collect(), Launch::new(vec![program.into()], None), None))
}

/// Runs the command with these arguments, and gives its exit status. Only Python has a `definer`.
pub fn run(arguments: Vec<OsString>, launch: Launch, definer: Option<&Definer>) -> u8 {
    let attempt = || {
        let launch = launch.remember(&arguments)?;
        let define = || launch.define(&arguments, definer);
        // A worker's definitions may print, so they wait until its streams are private.
        let is_worker = arguments.first().is_some_and(|command| command == "worker");
        if !is_worker || definer.is_none() {
            define()?;
        }
        let cli = Cli::parse_from(["opdiff".into()].iter().chain(&arguments));
        limits::set_tensor_bytes(cli.max_tensor_bytes);
        if let Command::Worker { backend } = &cli.command {
            let threads = std::env::var("OPDIFF_THREADS").ok().and_then(|threads| threads.parse().ok());
            let opening = Opening { threads, is_worker: true, ..backend.opening() };
            let open =
                || if is_worker { define() } else { Ok(()) }.and_then(|()| opening.open(&backend.backend));
            return Ok(if serve_backend(open) == ExitCode::SUCCESS { 0 } else { 2 });
        }
        catch_signals().and_then(|()| execute(cli.command))
    };
    attempt().unwrap_or_else(|error| {
        complain(format_args!("{error:#}"));
        2
    })
}

/// The first signal ends the run in good order, and a later one at once. Two that come together are one: GNU
/// `timeout` signals both its child and the child's group.
fn catch_signals() -> Result<()> {
    let is_impatient = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, Arc::clone(&is_impatient))?;
        signal_hook::flag::register(signal, Arc::clone(&INTERRUPTED))?;
    }
    thread::spawn(move || {
        while !is_interrupted() {
            thread::sleep(SAME_SIGNAL / 4);
        }
        thread::sleep(SAME_SIGNAL);
        is_impatient.store(true, Ordering::Relaxed);
    });
    Ok(())
}

fn execute(command: Command) -> Result<u8> {
    match command {
        Command::Fuzz { backend, draw, time, jobs, judge, reports } => {
            reports.check_paths(
                judge
                    .known
                    .iter()
                    .chain(&draw.profile.as_ref().map(PathBuf::from).filter(|path| path.exists())),
            )?;
            let mut fuzz = Fuzz {
                jobs: jobs.map(usize::from),
                settings: judge.settings(&backend, draw.invalid)?,
                ..draw.fuzz()?
            };
            fuzz.time = time.or(fuzz.cases.is_none().then_some(DEFAULT_TIME));
            let backend = backend.open()?;
            // The seed comes first, in case the run does not come to an end.
            let _ = writeln!(std::io::stderr(), "fuzzing {} from seed {}", backend.about().name, fuzz.seed);
            let bar = progress_bar(&fuzz)?;
            let report = fuzz.run_on(&*backend, &|started| bar.set_position(started));
            bar.finish_and_clear();
            reports.publish(&report?)
        }
        Command::Replay { paths, backend, shrink, seed, invalid, judge, reports } => {
            reports.check_paths(paths.iter().chain(&judge.known))?;
            let replay = Replay {
                seed,
                shrink,
                recorded_suffices: backend.backend == "optimized",
                settings: judge.settings(&backend, invalid)?,
            };
            reports.publish(&replay.run(&paths, &*backend.open()?)?)
        }
        Command::Export { out, draw } => tensors::export(&draw, &out),
        Command::Run(args) => tensors::run(&args),
        Command::Judge(args) => tensors::judge(&args),
        Command::Plan { paths, profile } => inspect::plan(&paths, profile.as_deref()),
        Command::Bench(args) => bench::run(&args),
        Command::Selftest(args) => faults::selftest::run(&args.options()),
        Command::Report { paths, reports } => reports.merge(&paths),
        Command::List { op: None, .. } => Ok(inspect::list()),
        Command::List { op: Some(op), stub } => inspect::describe(&op, stub),
        Command::Header => {
            say(inspect::header());
            Ok(0)
        }
        Command::Worker { .. } => unreachable!("a worker leaves signals alone, and has been started already"),
    }
}

/// It shows only on a terminal.
fn progress_bar(fuzz: &Fuzz) -> Result<ProgressBar> {
    let own_cases = fuzz.cases.map(|cases| cases.div_ceil(fuzz.shard.map_or(1, |shard| shard.count)));
    let style = match fuzz.time {
        Some(time) => {
            format!("{{spinner}} {{elapsed}} of {}, {{human_pos}} cases", humantime::format_duration(time))
        }
        None => "{wide_bar} {human_pos} of {human_len} cases, {eta} left".into(),
    };
    Ok(ProgressBar::new(own_cases.unwrap_or(u64::MAX)).with_style(ProgressStyle::with_template(&style)?))
}

impl BackendArgs {
    fn opening(&self) -> Opening {
        Opening { timeout: self.timeout, threads: None, is_worker: false }
    }

    fn open(&self) -> Result<Box<dyn crate::backend::Backend>> {
        self.opening().open(&self.backend)
    }
}

impl DrawArgs {
    fn fuzz(&self) -> Result<Fuzz> {
        ensure!(
            self.shard.is_none() || self.seed.is_some(),
            "--shard needs --seed: shards of different seeds overlap and leave gaps"
        );
        let scope = Scope {
            dtypes: self.dtype.clone(),
            formats: self.format.clone(),
            layouts: self.layout,
            values: self.values,
            most_elements: self.max_elements,
            profile: self
                .profile
                .as_deref()
                .map(|name| profile::find(name, Path::new(""), Registry::in_use()))
                .transpose()?,
            invalid: self.invalid,
            ..Scope::default()
        };
        // Small enough for any JSON reader to keep whole.
        let fresh = || std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ()) >> 24;
        Ok(Fuzz {
            seed: self.seed.unwrap_or_else(fresh),
            cases: self.cases,
            ops: self.op.clone(),
            shard: self.shard,
            scope,
            ..Fuzz::new()
        })
    }
}

impl JudgeArgs {
    fn settings(&self, backend: &BackendArgs, invalid: bool) -> Result<Settings> {
        self.save.iter().try_for_each(|folder| disk::check_writable(&folder.join("case.json")))?;
        let repeat_flags = [
            (!self.allow.is_empty()).then(|| format!("--allow {}", listed(&self.allow).replace(' ', ""))),
            Some(Launch::current().flags().iter().map(|flag| quoted(flag)).collect::<Vec<_>>().join(" "))
                .filter(|flags| !flags.is_empty()),
            self.exact.then(|| "--exact".into()),
            invalid.then(|| "--invalid".into()),
            self.known.as_ref().map(|path| format!("--known {}", quoted(&path.to_string_lossy()))),
            (backend.timeout != args::DEFAULT_TIMEOUT)
                .then(|| format!("--timeout {}ms", backend.timeout.as_millis())),
        ];
        Ok(Settings {
            allow: self.allow.clone(),
            exact: self.exact,
            invalid,
            known: Arc::new(self.known.as_deref().map(Known::read_all).transpose()?.unwrap_or_default()),
            shrink_time: self.shrink_time,
            save: self.save.clone(),
            repeat_flags: repeat_flags.into_iter().flatten().collect(),
            hands_over_cases: false,
        })
    }
}
