//! The harness's side of the protocol, however its messages travel: jobs become orders, and replies outcomes.

use std::ops::Range;

use anyhow::{Result, bail, ensure};
use opdiff_contract::{Error, Status};

use super::buffer::{LINE, Places};
use super::protocol::{Answer, Hello, Order, Reply, Side, Slot};
use super::{About, Job, Outcome};
use crate::case::{Abilities, Allowance, Kind, Layouts, Names};
use crate::names;
use crate::operator::{Operator, Registry, Request};
use crate::sorting::map_of;

/// The variants in which a plan is run twice.
const AGAIN: Option<Side> = Some(Side::Before);

/// An order, and the bytes that travel with it and come back with its reply.
pub struct Parcel<'a> {
    pub order: Order,
    pub pieces: Vec<&'a mut [u8]>,
}

/// Whoever has said hello.
pub struct Partner {
    pub about: About,
    /// For each variant, the partner's own variant and the side of the guard page.
    settings: Vec<(usize, Option<Side>)>,
    runs_again: bool,
}

impl Partner {
    pub fn new(name: &str, mut hello: Hello, operators: &Registry) -> Result<Self> {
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
            let op = operators.named(op).ok()?;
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
        let granted = |(op, names): (&String, &Vec<String>)| {
            Ok((operators.named(op)?.name().into(), allowances(names)?))
        };
        let about = About {
            name: name.into(),
            variants: settings.iter().map(describe).collect(),
            ops: map_of(hello.ops.iter().filter_map(declared).collect::<Result<Vec<_>>>()?),
            on_request: hello.on_request,
            other_functions: hello.other_functions,
            doubts: hello.warnings,
            accepts: hello.accepts,
            allow: allowances(&hello.allow)?,
            allow_for: map_of(hello.allow_for.iter().map(granted).collect::<Result<Vec<_>>>()?),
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
            layouts: hello.layout.as_deref().map(Layouts::parse).transpose()?,
            takes_turns: hello.takes_turns,
            abilities: Abilities {
                in_place: hello
                    .abilities
                    .in_place
                    .iter()
                    .map(|op| Ok(operators.named(op)?.name().into()))
                    .collect::<Result<_>>()?,
                ..hello.abilities
            },
            operators: operators.clone(),
            ..About::default()
        };
        ensure!(
            !about.ops.is_empty() || !about.on_request.is_empty(),
            "it implements none of {}{}",
            crate::text::listed(about.operators.iter().map(Operator::name)),
            about.warnings().iter().map(|warning| format!("; {warning}")).collect::<String>()
        );
        Ok(Self { about, settings, runs_again: hello.runs_again })
    }

    /// Makes the job one that this variant can carry out.
    pub fn adapt(&self, variant: usize, job: &mut Job) {
        // An older worker sends no buffers back from a timed call.
        job.timing = job.timing.filter(|_| self.runs_again || !job.again);
        job.again = self.runs_again && (job.again || self.settings[variant].1 == AGAIN);
    }

    /// The order for a job that has been [adapted](Partner::adapt).
    pub fn parcel<'a>(&self, variant: usize, job: &'a mut Job) -> Parcel<'a> {
        let (variant, guard) = self.settings[variant];
        let specs = job.request.inputs.iter().chain(&job.request.outputs);
        let (mut slots, mut pieces): (Vec<_>, _) =
            (specs.clone().map(Slot::without_buffer).collect(), Vec::new());
        let places: Vec<_> = job.regions.iter().flatten().map(|region| region.places).collect();
        // A guard page takes the place of the guard zone on its side, but for what keeps a tensor aligned.
        let unit = if self.about.abilities.aligned { LINE } else { 1 };
        let sent = |n: usize| {
            let members = places.iter().enumerate().filter(|(own, places)| places.host.unwrap_or(*own) == n);
            let whole = 0..places[n].pieces.last().map_or(0, |last| last.end);
            match guard {
                Some(Side::After) => {
                    0..members.map(|(_, places)| places.tensor.end.next_multiple_of(unit)).max().unwrap_or(0)
                }
                Some(Side::Before) => {
                    members.map(|(_, places)| places.tensor.start).min().unwrap_or(0)..whole.end
                }
                None => whole,
            }
        };
        for (n, ((region, slot), spec)) in
            job.regions.iter_mut().flatten().zip(&mut slots).zip(specs).enumerate()
        {
            let (Places { tensor, host, pieces: used }, own) = (places[n], sent(n));
            slot.first = tensor.start - sent(host.unwrap_or(n)).start
                + spec.extent().start.unsigned_abs() * spec.dtype.size();
            (slot.bytes, slot.shares) = (own.len(), *host);
            let inside = |piece: &Range<usize>| {
                [piece.start.max(own.start) - own.start, piece.end.min(own.end) - own.start]
            };
            slot.pieces =
                (used.len() > 1 && self.about.abilities.sparse).then(|| used.iter().map(inside).collect());
            let (mut rest, mut done) = (&mut region.bytes[own], 0);
            for Range { start, end } in slot.pieces() {
                let (piece, after) = rest[start - done..].split_at_mut(end - start);
                pieces.push(piece);
                (rest, done) = (after, end);
            }
        }
        let order = Order {
            op: job.request.op.name().into(),
            attrs: job.request.attrs(),
            outputs: slots.split_off(job.request.inputs.len()),
            inputs: slots,
            plan_only: places.is_empty(),
            in_place: job.request.in_place,
            with_next: false,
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
        Parcel { order, pieces }
    }
}

pub fn outcome(order: &Order, reply: Reply) -> Result<Outcome> {
    let Reply { status, message, buffers: are_back, path, times_ns, converted, .. } = reply;
    Ok(match status {
        Answer::Ok if order.time.is_some() && times_ns.is_empty() => {
            bail!("no times_ns in the reply to a timed call")
        }
        Answer::Ok if (order.time.is_none() || order.again) && !order.plan_only && !are_back => {
            bail!("no buffers after an ok")
        }
        Answer::Ok => Outcome::Done { path, times_ns, converted },
        Answer::ParamNullptr => Outcome::Refused(Status::ParamNullptr, message),
        Answer::ParamInvalid => Outcome::Refused(Status::ParamInvalid, message),
        Answer::Unsupported => Outcome::Unsupported(message),
        Answer::WrongOutput => Outcome::Fault(Kind::WrongOutput, message),
        Answer::StrayWrite => Outcome::Fault(Kind::StrayWrite, message),
        Answer::OutOfMemory => Outcome::OutOfMemory(message),
        Answer::Crash => Outcome::Fault(Kind::Crash, message),
        Answer::Panic => Outcome::Fault(Kind::Panic, message),
        Answer::Failed => Outcome::Fault(Kind::Failed, message),
    })
}
