//! What a failed check has to say.

use serde::{Deserialize, Serialize};

use super::Allowance;
use crate::names::named;

named! {
    /// Which check failed.
    pub enum Kind as "kind of finding" {
        Value = "value",
        Index = "index",
        Unwritten = "unwritten",
        StrayWrite = "stray-write",
        InputChanged = "input-changed",
        WrongOutput = "wrong-output",
        RefusedValid = "refused-valid",
        AcceptedInvalid = "accepted-invalid",
        WrongStatus = "wrong-status",
        Failed = "failed",
        Panic = "panic",
        Crash = "crash",
        Hang = "hang",
        Garbled = "garbled",
        MissingDump = "missing-dump",
        /// The reference differs from an answer recorded elsewhere.
        Recorded = "recorded",
        /// The operator's rules, or the profile's, disagree with the case about whether it is valid.
        Rules = "rules",
    }
}

named! {
    /// What a wrong element looks like.
    pub enum Symptom as "symptom" {
        NanPayload = "nan-payload",
        Tie = "tie",
        Rounding = "rounding",
        Subnormal = "subnormal",
        NarrowAccumulator = "narrow-accumulator",
        NanLost = "nan-lost",
        StrayRead = "stray-read",
        Other = "other",
    }
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub kind: Kind,
    pub symptom: Option<Symptom>,
    pub message: String,
    /// The backend's variant that failed; `None` if the backend is not at fault.
    pub variant: Option<usize>,
    pub difference: Option<Difference>,
}

impl Failure {
    pub fn new(kind: Kind, message: impl Into<String>) -> Self {
        Self { kind, symptom: None, message: message.into(), variant: None, difference: None }
    }

    pub fn is_like(&self, other: &Self) -> bool {
        (self.kind, self.symptom) == (other.kind, other.symptom)
    }
}

/// An element for people to read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shown {
    pub value: String,
    pub bits: String,
    /// A term's position, or the index output.
    pub index: Option<i64>,
}

/// The first wrong element of a call.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Difference {
    pub at: Vec<usize>,
    pub expected: Shown,
    pub actual: Shown,
    /// The inputs that go into it, or the first of them, and how many there are.
    pub window: Vec<Shown>,
    pub window_len: usize,
    /// How many elements differ from the reference's, and of how many.
    pub differing: usize,
    pub elements: usize,
    /// The output as rows of `.` where it is the reference's and `X` where it differs, near `at`.
    pub map: Vec<String>,
    /// The allowances under which this element would pass.
    pub would_pass_with: Vec<Allowance>,
}
