//! A kernel in another process, which is restarted when it dies.

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::process::{ChildStdin, ChildStdout, Command};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::partner::{Parcel, Partner, outcome};
use super::pipe::Pipe;
use super::process::Process;
use super::protocol::{Hello, MAGIC, Reply, VERSION, receive, send};
use super::{About, Backend, Job, Outcome, Session};
use crate::case::Kind;
use crate::interrupt::check_interrupt;
use crate::limits;
use crate::operator::Registry;

/// How long a worker may take to start, if `--timeout` is shorter. Importing PyTorch is slow.
const START_TIME: Duration = Duration::from_secs(120);

/// How many times the timeout the first call of a worker that compiles its kernels may take besides.
const COMPILING: u32 = 10;

/// A call gets the timeout once for each so many elements of its largest tensor.
const ELEMENTS_IN_TIME: usize = 1 << 22;

pub struct Workers {
    partner: Partner,
    command: Box<dyn Fn() -> Command + Sync>,
    timeout: Duration,
    starts_quickly: bool,
    compiles: bool,
    /// The worker that said hello, until a session takes it.
    first: Mutex<Option<Connection>>,
    /// How long the first call of all took; nothing if it never ended.
    first_call: OnceLock<Duration>,
}

struct Connection {
    input: BufWriter<Pipe<ChildStdin>>,
    output: BufReader<Pipe<ChildStdout>>,
    process: Process,
    /// Whether it has yet to carry out a call.
    is_fresh: bool,
}

impl Connection {
    fn start(command: Command, timeout: Duration) -> Result<(Self, Hello)> {
        let program = command.get_program().display().to_string();
        let (process, input, output) =
            Process::spawn(command).with_context(|| format!("cannot run {program}"))?;
        let mut worker = Self {
            input: BufWriter::with_capacity(1 << 16, input),
            output: BufReader::with_capacity(1 << 16, output),
            process,
            is_fresh: true,
        };
        worker.process.allow(Some(timeout.max(START_TIME)));
        let hello = worker
            .greeting()
            .map_err(|error| anyhow!("{}", worker.last_words(&error).1))
            .context("the worker did not say hello")?;
        worker.process.allow(None);
        if let Some(error) = hello.error {
            bail!("{error}");
        }
        ensure!(
            hello.protocol == VERSION,
            "the worker speaks protocol {}, and this opdiff {VERSION}",
            hello.protocol
        );
        Ok((worker, hello))
    }

    fn greeting(&mut self) -> Result<Hello> {
        let mut seen = Vec::new();
        while !seen.ends_with(MAGIC) {
            ensure!(seen.len() < limits::HEADER, "{} bytes without the protocol's first word", seen.len());
            let mut byte = [0];
            self.output.read_exact(&mut byte)?;
            seen.extend(byte);
        }
        receive(&mut self.output)
    }

    /// Ends the worker, and says what `error` in talking to it came from.
    fn last_words(&mut self, error: &anyhow::Error) -> (Kind, String) {
        if !error.is::<io::Error>() {
            return (
                Kind::Garbled,
                format!("sent a garbled message: {error:#}{}", self.process.finish(Duration::ZERO).printed),
            );
        }
        let ending = self.process.finish(Duration::from_secs(2));
        (if ending.status.is_some() { Kind::Crash } else { Kind::Hang }, ending.describe())
    }

    /// Sends all the orders before it reads any reply.
    fn exchange(&mut self, parcels: &mut [Parcel]) -> Result<(Vec<Outcome>, bool)> {
        for Parcel { order, pieces } in parcels.iter() {
            send(&mut self.input, order)?;
            pieces.iter().try_for_each(|bytes| self.input.write_all(bytes))?;
        }
        self.input.flush()?;
        let (mut outcomes, mut is_spent) = (Vec::new(), false);
        for Parcel { order, pieces } in parcels {
            let reply: Reply = receive(&mut self.output)?;
            pieces
                .iter_mut()
                .filter(|_| reply.buffers)
                .try_for_each(|bytes| self.output.read_exact(bytes))?;
            is_spent |= reply.restart;
            outcomes.push(outcome(order, reply)?);
        }
        Ok((outcomes, is_spent))
    }
}

impl Workers {
    pub fn start(
        name: &str,
        operators: &Registry,
        timeout: Duration,
        command: impl Fn() -> Command + Sync + 'static,
    ) -> Result<Self> {
        let start = Instant::now();
        let (first, hello) = Connection::start(command(), timeout)?;
        let starts_quickly = start.elapsed() < Duration::from_millis(30);

        Ok(Self {
            compiles: hello.compiles,
            partner: Partner::new(name, hello, operators)?,
            command: Box::new(command),
            timeout,
            starts_quickly,
            first: Mutex::new(Some(first)),
            first_call: OnceLock::new(),
        })
    }

    /// How long a worker may take over `job`.
    fn patience(&self, job: &Job, is_first_call: bool) -> Duration {
        // Timing makes at least two calls.
        let usual = job.timing.map_or(self.timeout.saturating_mul(1 + u32::from(job.again)), |timing| {
            self.timeout.saturating_mul(4).saturating_add(Duration::from_nanos(timing.ns))
        });
        // The timeout is for a call of the usual sizes.
        let usual = usual.saturating_mul((job.request.largest() / ELEMENTS_IN_TIME).clamp(1, 1000) as u32);
        // A restarted worker compiles no more than the first did, and shrinking a hang restarts many.
        let compiling =
            self.first_call.get().map_or(self.timeout.saturating_mul(COMPILING), |took| *took * 2);
        if self.compiles && is_first_call { usual.saturating_add(compiling) } else { usual }
    }
}

impl Backend for Workers {
    fn about(&self) -> &About {
        &self.partner.about
    }

    fn session(&self) -> Box<dyn Session + '_> {
        Box::new(WorkerSession {
            workers: self,
            connection: self.first.lock().ok().and_then(|mut first| first.take()),
        })
    }
}

struct WorkerSession<'a> {
    workers: &'a Workers,
    connection: Option<Connection>,
}

/// A worker that is slow to start is kept for the next session.
impl Drop for WorkerSession<'_> {
    fn drop(&mut self) {
        if let Ok(mut first) = self.workers.first.lock()
            && first.is_none()
            && !self.workers.starts_quickly
        {
            *first = self.connection.take();
        }
    }
}

impl WorkerSession<'_> {
    /// Has the worker make the calls at the same time.
    fn call(&mut self, variant: usize, jobs: &mut [Job]) -> Result<Vec<Outcome>> {
        let Workers { partner, command, timeout, first_call, .. } = self.workers;
        jobs.iter_mut().for_each(|job| partner.adapt(variant, job));
        let mut worker = match self.connection.take() {
            Some(worker) => worker,
            None => Connection::start(command(), *timeout).context("restarting the worker")?.0,
        };
        worker.process.forget_printed();
        let patience = jobs.iter().map(|job| self.workers.patience(job, worker.is_fresh));
        worker.process.allow(patience.reduce(Duration::saturating_add));
        let mut parcels: Vec<_> = jobs.iter_mut().map(|job| partner.parcel(variant, job)).collect();
        parcels.iter_mut().rev().skip(1).for_each(|parcel| parcel.order.with_next = true);
        let start = Instant::now();
        let answered = worker.exchange(&mut parcels);
        worker.process.allow(None);
        check_interrupt()?;
        Ok(match answered {
            Ok((outcomes, is_spent)) => {
                if let [.., Outcome::Done { .. }] = outcomes[..] {
                    worker.is_fresh = false;
                    first_call.get_or_init(|| start.elapsed());
                }
                // A worker that outlives its kernel has started another process for it, which must compile again.
                worker.is_fresh |=
                    matches!(outcomes[..], [.., Outcome::Fault(Kind::Crash | Kind::Failed, _)]);
                self.connection = (!is_spent).then_some(worker);
                outcomes
            }
            Err(error) => {
                let (kind, message) = worker.last_words(&error);
                if kind == Kind::Hang {
                    first_call.get_or_init(Duration::default);
                }
                vec![Outcome::Fault(kind, message)]
            }
        })
    }
}

impl Session for WorkerSession<'_> {
    fn run(&mut self, variant: usize, job: &mut Job) -> Result<Outcome> {
        Ok(self.call(variant, std::slice::from_mut(job))?.remove(0))
    }

    fn run_together(&mut self, variant: usize, jobs: &mut [Job]) -> Result<Vec<Outcome>> {
        if self.workers.about().abilities.concurrent {
            self.call(variant, jobs)
        } else {
            self.run_in_turn(variant, jobs)
        }
    }

    fn reset(&mut self) {
        self.connection = None;
    }

    fn resets_quickly(&self) -> bool {
        self.workers.starts_quickly
    }
}
