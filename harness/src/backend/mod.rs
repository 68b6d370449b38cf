//! Backends: anything that can be asked to carry out a call.

pub mod buffer;
#[cfg(feature = "cli")]
pub mod exec;
pub mod folder;
pub mod in_process;
mod kernels;
#[cfg(feature = "cli")]
pub mod library;
pub mod memory;
#[cfg(feature = "cli")]
pub mod onednn;
mod pages;
#[cfg(feature = "cli")]
pub mod partner;
#[cfg(feature = "cli")]
mod pipe;
#[cfg(feature = "cli")]
pub mod plain;
#[cfg(feature = "cli")]
mod process;
pub mod protocol;
pub mod race;
#[cfg(feature = "cli")]
pub mod reference;
pub mod serve;
pub mod timing;
#[cfg(feature = "cli")]
pub mod worker;

use std::collections::BTreeMap;

use anyhow::Result;
pub use in_process::InProcess;
pub use kernels::Kernels;
use opdiff_contract::profile::Row;
use opdiff_contract::{DType, Error, Status};

use self::buffer::Places;
use self::race::Gate;
use self::timing::Timing;
use crate::case::{Abilities, Allowance, Kind, Layouts};

use crate::names;
use crate::operator::{Case, Operator, Registry, Request};

/// What a backend says of itself.
#[derive(Clone, Default)]
pub struct About {
    /// As `--backend` would name it; empty for kernels given to the library.
    pub name: String,
    /// Versions of the libraries behind it.
    pub version: Option<String>,
    /// The accelerator that it runs on.
    pub device: Option<String>,
    /// The ways to run each call, such as SIMD levels; at least one. Timing uses the last.
    pub variants: Vec<String>,
    /// The operators it implements, each with the dtypes it declares, if any.
    pub ops: BTreeMap<String, Vec<DType>>,
    /// False for a backend that cannot say which operators it implements.
    pub lists_ops: bool,
    /// Further operators that it can run, but only gets when they are asked for by name.
    pub on_request: Vec<String>,
    /// The operators that it may be asked about: the built-in ones, and those that its user defined.
    pub operators: Registry,
    pub allow: Vec<Allowance>,
    /// Further allowances, by operator.
    pub allow_for: BTreeMap<String, Vec<Allowance>>,
    /// The names of its functions that are no operator's, in case one was meant to be.
    pub other_functions: Vec<String>,
    /// What else its user may have meant otherwise.
    pub doubts: Vec<String>,
    /// Which stray reads and writes can be seen.
    pub memory_checks: Vec<String>,
    /// Whether it runs outside the harness, and so gets invalid calls only when asked.
    pub is_outside: bool,
    /// Whether it sees values only, never strides.
    pub is_packed: bool,
    /// Whether its tensors cannot have negative strides.
    pub is_forward_only: bool,
    /// The strides that it declares, which are drawn unless fewer are asked for.
    pub layouts: Option<Layouts>,
    /// By operator, the conditions that a call must meet for it to take it. Only such calls are drawn.
    pub accepts: BTreeMap<String, Row>,
    /// Whether its calls are too slow to make each in every variant, so that drawn cases take turns at them.
    pub takes_turns: bool,
    pub abilities: Abilities,
    /// By operator, the code paths that a thorough run should reach.
    pub paths: BTreeMap<String, Vec<String>>,
}

impl About {
    /// Whether a run draws `op` without being told to. A backend that cannot list its operators gets the six.
    pub fn offers(&self, op: &Operator) -> bool {
        if self.lists_ops { self.ops.contains_key(op.name()) } else { op.definition().is_typed() }
    }

    /// Its doubts, and a line for each function whose name is nearly that of an operator which it lacks.
    pub fn warnings(&self) -> Vec<String> {
        let lacking = self.operators.iter().map(Operator::name).filter(|&op| !self.ops.contains_key(op));
        let warning = |function: &String| {
            let op = names::near_miss(function.strip_prefix("opdiff_").unwrap_or(function), lacking.clone())?;
            Some(format!("{function} is no operator and is not checked; was {op} meant?"))
        };
        self.other_functions.iter().filter_map(warning).chain(self.doubts.clone()).collect()
    }

    /// Whether `op` may be sent at all: a backend that has never heard of an operator could not even decline it.
    pub fn has_heard_of(&self, op: &Operator, is_asked_for: bool) -> bool {
        op.definition().is_typed()
            || !self.lists_ops
            || self.offers(op)
            || is_asked_for && self.on_request.iter().any(|name| name == op.name())
    }
}

pub trait Backend: Sync {
    fn about(&self) -> &About;
    /// Each thread has a session of its own.
    fn session(&self) -> Box<dyn Session + '_>;
}

/// A series of calls that may share state. An `Err` ends the run; a kernel's failure is an [`Outcome`].
pub trait Session {
    fn run(&mut self, variant: usize, job: &mut Job) -> Result<Outcome>;

    /// Makes the calls at the same time if it can. The outcomes are as those of [`Session::run_in_turn`].
    fn run_together(&mut self, variant: usize, jobs: &mut [Job]) -> Result<Vec<Outcome>> {
        self.run_in_turn(variant, jobs)
    }

    /// Gives the outcome of each call, but may end at one that fails outright.
    fn run_in_turn(&mut self, variant: usize, jobs: &mut [Job]) -> Result<Vec<Outcome>> {
        let mut outcomes = Vec::new();
        for job in jobs {
            outcomes.push(self.run(variant, job)?);
            if matches!(outcomes[..], [.., Outcome::Fault(..)]) {
                break;
            }
        }
        Ok(outcomes)
    }

    /// Is told of each case before its calls are made.
    fn announce(&mut self, _case: &Case) {}

    /// Whether it can make no further call, and cannot be reset either.
    fn is_spent(&self) -> bool {
        false
    }

    /// Forgets the earlier calls, as far as that is possible.
    fn reset(&mut self) {}

    /// Whether [`Session::reset`] is cheap enough to do before every call.
    fn resets_quickly(&self) -> bool {
        true
    }
}

/// One tensor's memory, with the guard zones on either side.
pub struct Region<'a> {
    pub bytes: &'a mut [u8],
    pub places: &'a Places,
}

impl Region<'_> {
    /// The bytes of an output, from its lowest address on.
    pub fn output(&mut self) -> &mut [u8] {
        &mut self.bytes[self.places.tensor.clone()]
    }
}

/// The same for input `n` of `regions`, which may lie in another's.
pub fn input<'a>(regions: &'a [Region], n: usize) -> &'a [u8] {
    let Places { tensor, host, .. } = regions[n].places;
    &regions[host.unwrap_or(n)].bytes[tensor.clone()]
}

/// The values that a kernel is to read.
#[cfg(feature = "cli")]
pub fn inputs(request: &Request, regions: &[Region]) -> Vec<crate::case::Tensor> {
    let region = |n| if request.in_place && n == 0 { request.inputs.len() } else { n };
    let read = |(n, spec): (usize, &opdiff_contract::Spec)| {
        crate::case::Tensor::gather(spec.clone(), input(regions, region(n)))
    };
    request.inputs.iter().enumerate().map(read).collect()
}

pub struct Job<'a> {
    pub request: &'a Request,
    /// The inputs, then the outputs; `None` if the call is only to be planned.
    pub regions: Option<Vec<Region<'a>>>,
    pub timing: Option<Timing>,
    /// Whether the buffers are to hold what a plan gives when it has been run before: once, or as often as
    /// `timing` takes. A plan may go wrong from its second run on, and the first run's results would hide that.
    pub again: bool,
    /// Where to wait for the calls of other threads, just before the kernel starts.
    pub gate: Option<Gate>,
}

#[derive(Debug)]
pub enum Outcome {
    Done {
        path: Option<String>,
        times_ns: Vec<u64>,
        /// What the times include besides the kernel.
        converted: Option<String>,
    },
    Refused(Status, String),
    Unsupported(String),
    /// It says nothing about the kernel, so the elements are unchecked.
    OutOfMemory(String),
    Fault(Kind, String),
}

impl Outcome {
    pub fn done() -> Self {
        Self::Done { path: None, times_ns: Vec::new(), converted: None }
    }
}

/// The status that a C kernel or a program gives for a call it does not offer.
pub const UNSUPPORTED: i64 = 169_999;

/// The error that a numeric status stands for.
pub fn status_error(code: i64, message: &str) -> Result<(), Error> {
    match code {
        0 => Ok(()),
        UNSUPPORTED => Err(Error::Unsupported(message.into())),
        _ if code == i64::from(Status::ParamNullptr.code()) => Err(Error::missing("kernel", message)),
        _ if code == i64::from(Status::ParamInvalid.code()) => Err(Error::invalid("kernel", message)),
        _ => Err(Error::Failed(format!("status {code}: {message}"))),
    }
}

impl From<Error> for Outcome {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused { status, rule, reason, .. } => Self::Refused(status, format!("{rule}: {reason}")),
            Error::Unsupported(reason) => Self::Unsupported(reason),
            other => Self::Fault(Kind::Failed, other.to_string()),
        }
    }
}
