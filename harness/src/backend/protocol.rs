//! The messages between the harness and a worker; `docs/protocol.md` describes them.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use opdiff_contract::profile::Row;
use opdiff_contract::{DType, Format, Spec};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::buffer::Places;
use super::timing::Timing;
use crate::case::{Abilities, Attrs, Names};
use crate::limits;
use crate::names::named;
use crate::operator::{Registry, Request};

/// What a worker writes before its [`Hello`]. Anything earlier, such as a login banner, is skipped.
pub const MAGIC: &[u8; 8] = b"\0opdiff\n";
pub const VERSION: u32 = 1;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Hello {
    pub protocol: u32,
    /// Why the worker cannot start.
    pub error: Option<String>,
    pub version: Option<String>,
    pub device: Option<String>,
    pub ops: BTreeMap<String, Vec<String>>,
    /// Operators that it runs only when they are asked for by name.
    pub on_request: Vec<String>,
    pub allow: Vec<String>,
    /// Further allowances, by operator.
    pub allow_for: BTreeMap<String, Vec<String>>,
    /// The names of its functions that are no operator's.
    pub other_functions: Vec<String>,
    /// What else its user may have meant otherwise.
    pub warnings: Vec<String>,
    pub variants: Vec<String>,
    pub forward_only: bool,
    /// The strides that its kernels take, if not any.
    pub layout: Option<String>,
    /// By operator, conditions as in a profile, if it takes only some calls.
    pub accepts: BTreeMap<String, Row>,
    /// Whether a drawn case is to be run in one of the variants, and not in all.
    pub takes_turns: bool,
    /// Whether its first call may need time to compile.
    pub compiles: bool,
    pub guard_pages: bool,
    /// Whether it honours [`Order::again`].
    pub runs_again: bool,
    pub memory_checks: Vec<String>,
    #[serde(flatten)]
    pub abilities: Abilities,
}

named! {
    /// The end of each buffer that is to touch an inaccessible page.
    pub enum Side as "side" {
        After = "after",
        Before = "before",
    }
}

/// A tensor, and the buffer that holds it.
#[derive(Serialize, Deserialize)]
pub struct Slot {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub strides: Vec<isize>,
    pub format: Format,
    /// The length of the buffer.
    pub bytes: usize,
    /// Where in the buffer the element at index zero lies.
    pub first: usize,
    /// The input in whose buffer `first` is counted, if this one has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shares: Option<usize>,
    /// The start and end of each part of the buffer that travels, if not all of it does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pieces: Option<Vec<[usize; 2]>>,
}

impl Slot {
    #[cfg(feature = "cli")]
    pub fn without_buffer(spec: &Spec) -> Self {
        let Spec { dtype, shape, strides, format, .. } = spec.clone();
        Self { dtype, shape, strides, format, bytes: 0, first: 0, shares: None, pieces: None }
    }

    fn spec(&self) -> Spec {
        Spec::new(self.dtype, self.shape.clone()).with_strides(self.strides.clone()).with_format(self.format)
    }

    /// The parts of the buffer that travel.
    pub fn pieces(&self) -> Vec<Range<usize>> {
        self.pieces.as_deref().unwrap_or(&[[0, self.bytes]]).iter().map(|&[start, end]| start..end).collect()
    }
}

/// One call. The buffers of the inputs and then of the outputs follow, unless it is `plan_only`.
#[derive(Serialize, Deserialize)]
pub struct Order {
    pub op: String,
    pub attrs: Attrs,
    pub inputs: Vec<Slot>,
    pub outputs: Vec<Slot>,
    pub variant: usize,
    pub guard: Option<Side>,
    pub plan_only: bool,
    /// Whether an input, an output or a required attribute is missing.
    pub incomplete: bool,
    /// Whether it is the supplied outputs that break a rule.
    pub invalid_outputs: bool,
    pub time: Option<Timing>,
    /// See [`Job::again`](super::Job::again).
    #[serde(default)]
    pub again: bool,
    /// See [`Request::in_place`].
    #[serde(default)]
    pub in_place: bool,
    /// Whether the next order is to be carried out at the same time.
    #[serde(default)]
    pub with_next: bool,
}

impl Order {
    pub fn request(&self, operators: &Registry) -> Result<Request> {
        let specs = |slots: &[Slot]| slots.iter().map(Slot::spec).collect();
        let op = operators.named(&self.op)?;
        let mut request = Request::new(&op, &self.attrs, specs(&self.inputs), Some(specs(&self.outputs)));
        request.in_place = self.in_place && request.valid().is_ok() && request.fits_in_place();
        Ok(request)
    }

    /// The slots whose buffers follow.
    pub fn slots(&self) -> impl Iterator<Item = &Slot> {
        self.inputs.iter().chain(&self.outputs).filter(|_| !self.plan_only)
    }

    /// What lies where in the buffer of one of those.
    pub fn places(&self, slot: &Slot) -> Result<Places> {
        let (spec, size) = (slot.spec(), slot.dtype.size());
        let host = slot.shares.map_or(Some(slot), |host| self.inputs.get(host)).context("no such input")?;
        let misfit = || format!("a buffer does not fit {spec}");
        limits::tensor_bytes(&spec)?;
        let start = slot.first.checked_sub(spec.extent().start.unsigned_abs() * size).with_context(misfit)?;
        let (tensor, pieces) = (start..start.saturating_add(spec.extent().len() * size), slot.pieces());
        let is_inside = |range: &Range<usize>, bytes| range.start <= range.end && range.end <= bytes;
        ensure!(
            is_inside(&tensor, host.bytes) && pieces.iter().all(|piece| is_inside(piece, slot.bytes)),
            misfit()
        );
        // Views may lie well apart in one storage, so only its size is limited.
        limits::tensor_bytes(&Spec::new(
            DType::U8,
            [pieces.iter().map(Range::len).max().unwrap_or(0).saturating_sub(4096)],
        ))?;
        Ok(Places { tensor, pieces, host: slot.shares })
    }
}

named! {
    pub enum Answer as "status" {
        Ok = "ok",
        ParamNullptr = "param_nullptr",
        ParamInvalid = "param_invalid",
        Unsupported = "unsupported",
        WrongOutput = "wrong_output",
        StrayWrite = "stray_write",
        Crash = "crash",
        OutOfMemory = "out_of_memory",
        Panic = "panic",
        Failed = "failed",
    }
}

#[derive(Serialize, Deserialize)]
pub struct Reply {
    pub status: Answer,
    #[serde(default)]
    pub message: String,
    /// Whether every buffer of the order follows, as the kernel left it.
    #[serde(default)]
    pub buffers: bool,
    #[serde(default)]
    pub path: Option<String>,
    #[serde(default)]
    pub times_ns: Vec<u64>,
    /// What the times include besides the kernel, such as a cast.
    #[serde(default)]
    pub converted: Option<String>,
    /// Whether the worker can make no further call.
    #[serde(default)]
    pub restart: bool,
}

/// Writes a header, without flushing: its length as four little-endian bytes, then its JSON.
pub fn send(stream: &mut impl Write, header: &impl Serialize) -> std::io::Result<()> {
    let text = serde_json::to_vec(header)?;
    stream.write_all(&(text.len() as u32).to_le_bytes())?;
    stream.write_all(&text)
}

pub fn receive<T: DeserializeOwned>(stream: &mut impl Read) -> Result<T> {
    let mut len = [0; 4];
    stream.read_exact(&mut len)?;
    let len = u32::from_le_bytes(len) as usize;
    ensure!(len <= limits::HEADER, "a header of {len} bytes is over the limit of {}", limits::HEADER);
    let mut text = vec![0; len];
    stream.read_exact(&mut text)?;
    let mut fields: Attrs = serde_json::from_slice(&text)?;
    // Many languages write a field that has no value as null.
    fields.retain(|_, value| !value.is_null());
    Ok(T::deserialize(fields)?)
}
