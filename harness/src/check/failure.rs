//! What a failed check has to say.

use serde::{Deserialize, Serialize};

use crate::case::{Allowance, Kind};
use crate::names::named;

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
    /// Which of several outputs that stand on their own is wrong.
    pub output: Option<usize>,
    /// The call at fault among the case's `earlier` ones, if it is one of those that ran at the same time.
    pub beside: Option<usize>,
    pub difference: Option<Difference>,
}

impl Failure {
    pub fn new(kind: Kind, message: impl Into<String>) -> Self {
        Self {
            kind,
            symptom: None,
            message: message.into(),
            variant: None,
            output: None,
            beside: None,
            difference: None,
        }
    }

    pub fn is_like(&self, other: &Self) -> bool {
        (self.kind, self.symptom, self.output, self.beside)
            == (other.kind, other.symptom, other.output, other.beside)
    }

    /// Whether this is a fault outright, where `other` might have been another order of evaluation.
    pub fn is_graver_than(&self, other: &Self) -> bool {
        other.symptom == Some(Symptom::Rounding)
            && (self.kind, self.output, self.beside) == (other.kind, other.output, other.beside)
            && self.difference.as_ref().is_some_and(|wrong| wrong.would_pass_with.is_empty())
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
    /// Which output it is in.
    #[serde(default)]
    pub output: usize,
    /// `None` if it should have had the reference's bits, or been NaN.
    #[serde(default)]
    pub bound: Option<Miss>,
}

/// The interval that an element is outside of.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Miss {
    pub low: String,
    pub high: String,
    /// How many times as far from the exact value it is as the interval's end; `None` if it is not finite.
    pub times: Option<f64>,
}
