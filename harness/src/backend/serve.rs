//! The worker's side of the protocol.

use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use opdiff_contract::Status;

use super::buffer::Places;
use super::pages::{Guarded, exit_with, take_streams};
use super::protocol::{Answer, Hello, MAGIC, Order, Reply, VERSION, receive, send};
use super::{Backend, Job, Kernels, Outcome, Region};
use crate::case::Kind;
use crate::operator::Request;
use crate::sorting::map_of;

/// Makes this process a worker for `opdiff --backend cmd:PROGRAM`, which gives the kernels guard pages and
/// survives their crashes and hangs. It returns when the harness is done.
///
/// ```no_run
/// # use opdiff::{Kernels, Reference as MyKernel, ops::LessEqual};
/// fn main() -> std::process::ExitCode {
///     opdiff::serve(Kernels::new().with::<LessEqual>(MyKernel))
/// }
/// ```
pub fn serve(kernels: Kernels) -> ExitCode {
    serve_backend(|| Ok(Box::new(kernels.backend())))
}

/// The backend is opened only once the streams are private, since a library may print as it loads.
pub fn serve_backend(open: impl FnOnce() -> Result<Box<dyn Backend>>) -> ExitCode {
    let attempt = || {
        let [input, output] = take_streams()?;
        exit_with(input.try_clone()?);
        let (mut input, mut output) = (BufReader::new(input), BufWriter::with_capacity(1 << 16, output));
        let backend = open();
        output.write_all(MAGIC)?;
        send(&mut output, &hello(&backend))?;
        output.flush()?;
        answer_orders(&*backend?, &mut input, &mut output)
    };
    attempt().map_or_else(
        |error| {
            eprintln!("opdiff worker: {error:#}");
            ExitCode::from(2)
        },
        |()| ExitCode::SUCCESS,
    )
}

fn texts(items: &[impl ToString]) -> Vec<String> {
    items.iter().map(ToString::to_string).collect()
}

fn hello(backend: &Result<Box<dyn Backend>>) -> Hello {
    let about = match backend {
        Ok(backend) => backend.about().clone(),
        Err(error) => {
            return Hello { protocol: VERSION, error: Some(format!("{error:#}")), ..Hello::default() };
        }
    };
    Hello {
        protocol: VERSION,
        error: None,
        version: about.version,
        device: about.device,
        ops: map_of(about.ops.into_iter().map(|(op, dtypes)| (op, texts(&dtypes)))),
        allow: texts(&about.allow),
        variants: about.variants,
        guard_pages: !about.is_outside,
        runs_again: true,
        forward_only: about.is_forward_only,
        layout: about.layouts.map(|layouts| layouts.to_string()),
        accepts: about.accepts,
        takes_turns: false,
        compiles: about.is_outside,
        memory_checks: about.memory_checks,
        on_request: about.on_request,
        allow_for: map_of(about.allow_for.into_iter().map(|(op, allow)| (op, texts(&allow)))),
        other_functions: about.other_functions,
        warnings: about.doubts,
        abilities: about.abilities,
    }
}

/// An order that has been read in full.
struct Received {
    order: Order,
    request: Request,
    buffers: Vec<(Guarded, Places)>,
}

impl Received {
    fn read(backend: &dyn Backend, input: &mut impl Read) -> Result<Self> {
        let order: Order = receive(input)?;
        ensure!(order.variant < backend.about().variants.len(), "there is no variant {}", order.variant);
        let mut buffers = Vec::new();
        for slot in order.slots() {
            let (places, mut buffer) = (order.places(slot)?, Guarded::new(slot.bytes, order.guard)?);
            places
                .pieces
                .iter()
                .try_for_each(|piece| input.read_exact(&mut buffer.bytes()[piece.clone()]))?;
            buffers.push((buffer, places));
        }
        Ok(Self { request: order.request(&backend.about().operators)?, order, buffers })
    }

    fn job(&mut self) -> Job<'_> {
        let regions =
            self.buffers.iter_mut().map(|(buffer, places)| Region { bytes: buffer.bytes(), places });
        let Order { plan_only, time, again, .. } = self.order;
        Job {
            request: &self.request,
            regions: (!plan_only).then(|| regions.collect()),
            timing: time,
            again,
            gate: None,
        }
    }

    fn answer(mut self, outcome: Outcome, output: &mut impl Write) -> Result<()> {
        let reply = reply(outcome, self.order.time.is_none() || self.order.again);
        send(output, &reply)?;
        for (buffer, places) in self.buffers.iter_mut().filter(|_| reply.buffers) {
            places.pieces.iter().try_for_each(|piece| output.write_all(&buffer.bytes()[piece.clone()]))?;
        }
        Ok(())
    }
}

fn answer_orders(backend: &dyn Backend, input: &mut impl BufRead, output: &mut impl Write) -> Result<()> {
    let (mut session, mut waiting) = (backend.session(), Vec::new());
    while !input.fill_buf()?.is_empty() {
        let received = Received::read(backend, input)?;
        let Order { with_next, variant, .. } = received.order;
        waiting.push(received);
        if with_next {
            continue;
        }
        let mut outcomes = match &mut waiting.iter_mut().map(Received::job).collect::<Vec<_>>()[..] {
            [job] => vec![session.run(variant, job)?],
            jobs => session.run_together(variant, jobs)?,
        };
        outcomes.resize_with(waiting.len(), || Outcome::Unsupported("the call beside it failed".into()));
        waiting
            .drain(..)
            .zip(outcomes)
            .try_for_each(|(received, outcome)| received.answer(outcome, output))?;
        output.flush()?;
    }
    Ok(())
}

fn reply(outcome: Outcome, buffers: bool) -> Reply {
    let (status, message) = match outcome {
        Outcome::Done { path, times_ns, converted } => {
            return Reply {
                status: Answer::Ok,
                message: String::new(),
                buffers,
                path,
                times_ns,
                converted,
                restart: false,
            };
        }
        Outcome::Refused(Status::ParamNullptr, message) => (Answer::ParamNullptr, message),
        Outcome::Refused(_, message) => (Answer::ParamInvalid, message),
        Outcome::Unsupported(message) => (Answer::Unsupported, message),
        Outcome::OutOfMemory(message) => (Answer::OutOfMemory, message),
        Outcome::Fault(Kind::WrongOutput, message) => (Answer::WrongOutput, message),
        Outcome::Fault(Kind::StrayWrite, message) => (Answer::StrayWrite, message),
        Outcome::Fault(Kind::Panic, message) => (Answer::Panic, message),
        Outcome::Fault(_, message) => (Answer::Failed, message),
    };
    let buffers = buffers && matches!(status, Answer::ParamNullptr | Answer::ParamInvalid);
    Reply {
        status,
        message: format!("{message:.4000}"),
        buffers,
        path: None,
        times_ns: Vec::new(),
        converted: None,
        restart: false,
    }
}
