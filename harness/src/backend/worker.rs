//! The harness's side of the protocol: a kernel in another process, which is restarted when it dies.

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::process::{ChildStdin, ChildStdout, Command};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use opdiff_contract::{Error, Spec, Status};

use super::process::Process;
use super::protocol::{Answer, Hello, MAGIC, Order, Reply, Side, Slot, VERSION, receive, send};
use super::{About, Backend, Job, Outcome, Region, Session};
use crate::case::{Allowance, Kind};

use super::pipe::Pipe;
use crate::case::Names;
use crate::interrupt::check_interrupt;
use crate::operator::{Operator, Registry, Request};
use crate::{limits, names};

/// How long a worker may take to start, if `--timeout` is shorter. Importing PyTorch is slow.
const START_TIME: Duration = Duration::from_secs(120);

/// The variants in which a plan is run twice.
const AGAIN: Option<Side> = Some(Side::Before);

pub struct Workers {
    about: About,
    command: Box<dyn Fn() -> Command + Sync>,
    timeout: Duration,
    /// For each variant, the worker's own variant and the side of the guard page.
    settings: Vec<(usize, Option<Side>)>,
    starts_quickly: bool,
    runs_again: bool,
    /// The worker that said hello, until a session takes it.
    first: Mutex<Option<Connection>>,
}

struct Connection {
    input: BufWriter<Pipe<ChildStdin>>,
    output: BufReader<Pipe<ChildStdout>>,
    process: Process,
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

    fn call(&mut self, job: &mut Job, (variant, guard): (usize, Option<Side>)) -> Result<Outcome> {
        // A guard page takes the place of the guard zone on its side.
        let mut buffers: Vec<_> = job
            .regions
            .iter_mut()
            .flatten()
            .map(|Region { bytes, tensor }| match guard {
                Some(Side::After) => (&mut bytes[..tensor.end], tensor.start),
                Some(Side::Before) => (&mut bytes[tensor.start..], 0),
                None => (&mut bytes[..], tensor.start),
            })
            .collect();
        let mut places = buffers.iter().map(|(bytes, lowest)| (bytes.len(), *lowest));
        let mut slot = |spec: &Spec| {
            let place = places.next().map(|(bytes, lowest)| {
                (bytes, lowest + spec.extent().start.unsigned_abs() * spec.dtype.size())
            });
            let (bytes, first) = place.unwrap_or_default();
            Slot {
                dtype: spec.dtype,
                shape: spec.shape.clone(),
                strides: spec.strides.clone(),
                format: spec.format,
                bytes,
                first,
            }
        };
        let order = Order {
            op: job.request.op.name().into(),
            attrs: job.request.attrs(),
            inputs: job.request.inputs.iter().map(&mut slot).collect(),
            outputs: job.request.outputs.iter().map(&mut slot).collect(),
            plan_only: buffers.is_empty(),
            incomplete: matches!(
                job.request.valid(),
                Err(Error::Refused { status: Status::ParamNullptr, .. })
            ),
            invalid_outputs: job.request.valid().is_err()
                && Request::new(&job.request.op, &job.request.attrs(), job.request.inputs.clone(), None)
                    .valid()
                    .is_ok(),
            time: job.timing,
            again: job.again,
            variant,
            guard,
        };
        send(&mut self.input, &order)?;
        buffers.iter().try_for_each(|(bytes, _)| self.input.write_all(bytes))?;
        self.input.flush()?;

        let Reply { status, message, buffers: are_back, path, times_ns } = receive(&mut self.output)?;
        buffers.iter_mut().filter(|_| are_back).try_for_each(|(bytes, _)| self.output.read_exact(bytes))?;
        Ok(match status {
            Answer::Ok if order.time.is_some() && times_ns.is_empty() => {
                bail!("no times_ns in the reply to a timed call")
            }
            Answer::Ok if (order.time.is_none() || order.again) && !order.plan_only && !are_back => {
                bail!("no buffers after an ok")
            }
            Answer::Ok => Outcome::Done { path, times_ns },
            Answer::ParamNullptr => Outcome::Refused(Status::ParamNullptr, message),
            Answer::ParamInvalid => Outcome::Refused(Status::ParamInvalid, message),
            Answer::Unsupported => Outcome::Unsupported(message),
            Answer::WrongOutput => Outcome::Fault(Kind::WrongOutput, message),
            Answer::StrayWrite => Outcome::Fault(Kind::StrayWrite, message),
            Answer::Panic => Outcome::Fault(Kind::Panic, message),
            Answer::Failed => Outcome::Fault(Kind::Failed, message),
        })
    }
}

impl Workers {
    pub fn start(
        name: &str,
        timeout: Duration,
        command: impl Fn() -> Command + Sync + 'static,
    ) -> Result<Self> {
        let start = Instant::now();
        let (first, mut hello) = Connection::start(command(), timeout)?;
        let starts_quickly = start.elapsed() < Duration::from_millis(30);

        if hello.variants.is_empty() {
            hello.variants.push(String::new());
        }
        let sides: &[_] =
            if hello.guard_pages { &[Some(Side::After), Some(Side::Before), None] } else { &[None] };
        let settings: Vec<_> = (0..hello.variants.len())
            .flat_map(|variant| sides.iter().map(move |&side| (variant, side)))
            .collect();
        let describe = |&(variant, side): &(usize, Option<Side>)| {
            let own = Some(hello.variants[variant].clone()).filter(|own| !own.is_empty());
            crate::text::listed(
                own.into_iter().chain(side.map(|side| format!("guard page {side}"))).chain(
                    (hello.runs_again && side == AGAIN).then(|| "on the second run of its plan".into()),
                ),
            )
        };
        let declared = |(op, dtypes): (&String, &Vec<String>)| {
            // A newer worker may know operators that this opdiff does not.
            let op = Registry::in_use().named(op).ok()?;
            let dtypes = dtypes.iter().map(|dtype| names::dtype(dtype)).collect::<Result<Vec<_>>>();
            Some(dtypes.map(|dtypes| {
                (
                    op.name().to_owned(),
                    dtypes.into_iter().filter(|dtype| op.dtypes().contains(dtype)).collect(),
                )
            }))
        };
        let allowances =
            |names: &[String]| names.iter().map(|name| Allowance::parse(name)).collect::<Result<Vec<_>>>();
        let about = About {
            name: name.into(),
            variants: settings.iter().map(describe).collect(),
            ops: hello.ops.iter().filter_map(declared).collect::<Result<_>>()?,
            on_request: hello.on_request,
            other_functions: hello.other_functions,
            allow: allowances(&hello.allow)?,
            allow_for: hello
                .allow_for
                .iter()
                .map(|(op, names)| Ok((Registry::in_use().named(op)?.name().into(), allowances(names)?)))
                .collect::<Result<_>>()?,
            memory_checks: hello
                .memory_checks
                .into_iter()
                .chain(hello.guard_pages.then(|| "guard pages".into()))
                .collect(),
            version: hello.version,
            device: hello.device,
            is_outside: true,
            lists_ops: true,
            is_forward_only: hello.forward_only,
            ..About::default()
        };
        ensure!(
            !about.ops.is_empty() || !about.on_request.is_empty(),
            "it implements none of {}{}",
            crate::text::listed(about.operators.iter().map(Operator::name)),
            about.warnings().iter().map(|warning| format!("; {warning}")).collect::<String>()
        );
        Ok(Self {
            about,
            command: Box::new(command),
            timeout,
            settings,
            starts_quickly,
            runs_again: hello.runs_again,
            first: Mutex::new(Some(first)),
        })
    }
}

impl Backend for Workers {
    fn about(&self) -> &About {
        &self.about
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

impl Session for WorkerSession<'_> {
    fn run(&mut self, variant: usize, job: &mut Job) -> Result<Outcome> {
        let Workers { command, timeout, settings, runs_again, .. } = self.workers;
        // An older worker sends no buffers back from a timed call.
        job.timing = job.timing.filter(|_| *runs_again || !job.again);
        job.again = *runs_again && (job.again || settings[variant].1 == AGAIN);

        let mut worker = match self.connection.take() {
            Some(worker) => worker,
            None => Connection::start(command(), *timeout).context("restarting the worker")?.0,
        };
        worker.process.forget_printed();
        // Timing makes at least two calls.
        worker.process.allow(Some(
            job.timing.map_or(timeout.saturating_mul(1 + u32::from(job.again)), |timing| {
                timeout.saturating_mul(4).saturating_add(Duration::from_nanos(timing.ns))
            }),
        ));
        let outcome = worker.call(job, settings[variant]);
        worker.process.allow(None);
        check_interrupt()?;
        Ok(match outcome {
            Ok(outcome) => {
                self.connection = Some(worker);
                outcome
            }
            Err(error) => {
                let (kind, message) = worker.last_words(&error);
                Outcome::Fault(kind, message)
            }
        })
    }

    fn reset(&mut self) {
        self.connection = None;
    }

    fn resets_quickly(&self) -> bool {
        self.workers.starts_quickly
    }
}
