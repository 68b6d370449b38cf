//! What checking one case came to.

use std::collections::BTreeSet;

use super::compare::Tally;
use super::{Failure, Widths};

#[derive(Default)]
pub struct Verdict {
    pub failure: Option<Failure>,
    /// How the case's recorded answer is wrong. The backend is judged all the same.
    pub recorded: Option<Failure>,
    /// Why the backend does not offer the call.
    pub unsupported: Option<String>,
    /// Of the variant that proved least; `None` if no output was judged.
    pub(super) tally: Option<Tally>,
    pub widths: Widths,
    pub is_out_of_memory: bool,
    /// Whether a call beside the case's own was carried out and judged.
    pub has_raced: bool,
    /// Which known findings were met.
    pub known: BTreeSet<usize>,
    /// The code path that each variant took.
    pub paths: Vec<(usize, String)>,
}

/// What a case says about a kernel's results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Worth {
    /// It failed, or most elements of each output were held to bits or bounds that could have failed them.
    Evidence,
    /// It has no elements, or is a refusal.
    Empty,
    /// Most elements of some output have no bound.
    Unbounded,
    /// It went wrong in a known way.
    Excused,
    Unsupported,
}

impl Verdict {
    pub(super) fn unsupported(reason: String) -> Self {
        Self { unsupported: Some(reason), ..Self::default() }
    }

    pub(super) fn count(&mut self, more: Tally) {
        self.tally = Some(self.tally.filter(|own| own.passed <= more.passed).unwrap_or(more));
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some() || self.recorded.is_some()
    }

    /// The elements that were judged.
    pub fn elements(&self) -> u64 {
        self.tally.map_or(0, |tally| tally.passed + tally.unchecked)
    }

    /// The elements that have no bound.
    pub fn unchecked(&self) -> u64 {
        self.tally.map_or(0, |tally| tally.unchecked)
    }

    pub fn worth(&self) -> Worth {
        match self.tally.unwrap_or_default() {
            _ if self.has_failed() => Worth::Evidence,
            _ if self.unsupported.is_some() => Worth::Unsupported,
            Tally { excused: 1.., .. } => Worth::Excused,
            Tally { has_blind_output: true, .. } => Worth::Unbounded,
            Tally { passed: 1.., .. } => Worth::Evidence,
            Tally { .. } => Worth::Empty,
        }
    }
}
