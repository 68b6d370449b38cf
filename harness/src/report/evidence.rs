//! The one rule for a pass: everything that it vouches for has evidence.
//!
//! Evidence is a case with elements, most of which were held to bits or bounds that could have failed them
//! ([`Worth::Evidence`]). A claim needs some, and no less of it than of cases that were unbounded or excused.

use serde::{Deserialize, Serialize};

use super::Report;
use crate::check::{Verdict, Worth};

/// A kernel that declines this many calls must have been checked on one that is not this tiny.
const MANY: u64 = 100;
const TINY: u64 = 8;

/// Counts of valid calls.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Cell {
    pub checked: u64,
    pub unsupported: u64,
    pub failed: u64,
    /// Of the checked ones, those that are no evidence: by having no elements, few bounds, or a known fault.
    #[serde(default)]
    pub empty: u64,
    #[serde(default)]
    pub unbounded: u64,
    #[serde(default)]
    pub excused: u64,
    /// The most input elements of a case that is evidence.
    #[serde(default)]
    pub largest: u64,
}

impl Cell {
    pub fn of(verdict: &Verdict, input_elements: usize) -> Self {
        let checked = Self { checked: 1, ..Self::default() };
        match verdict.worth() {
            Worth::Evidence => {
                Self { failed: verdict.has_failed().into(), largest: input_elements as u64, ..checked }
            }
            Worth::Empty => Self { empty: 1, ..checked },
            Worth::Unbounded => Self { unbounded: 1, ..checked },
            Worth::Excused => Self { excused: 1, ..checked },
            Worth::Unsupported => Self { unsupported: 1, ..Self::default() },
        }
    }

    pub fn add(&mut self, more: Self) {
        self.checked += more.checked;
        self.unsupported += more.unsupported;
        self.failed += more.failed;
        self.empty += more.empty;
        self.unbounded += more.unbounded;
        self.excused += more.excused;
        self.largest = self.largest.max(more.largest);
    }

    pub fn evidence(self) -> u64 {
        self.checked.saturating_sub(self.empty).saturating_sub(self.unbounded).saturating_sub(self.excused)
    }

    /// Whether some call could have given evidence, and did not.
    fn was_tried(self) -> bool {
        self.unsupported > 0 || self.unbounded > 0 || self.excused > 0
    }

    /// Why these calls are too little to pass on, if they are.
    pub fn shortfall(self) -> Option<String> {
        let Self { checked, unbounded, excused, .. } = self;
        match self.evidence() {
            evidence if evidence < unbounded.saturating_add(excused) => Some(if unbounded >= excused {
                format!("most elements of {unbounded} of its {checked} cases have no bound")
            } else {
                format!("{excused} of its {checked} cases are known findings")
            }),
            0 if self.unsupported > 0 => Some("it was unsupported every time that it had elements".into()),
            0 => Some("no case with elements was drawn".into()),
            _ if self.unsupported >= MANY && (1..TINY).contains(&self.largest) => Some(format!(
                "it was unsupported {} times, and checked on no more than {} input elements",
                self.unsupported, self.largest
            )),
            _ => None,
        }
    }
}

/// Calls that a pass vouches for: those of an operator, of a dtype, or of both.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub op: Option<String>,
    pub dtype: Option<String>,
    /// Whether the user named it. What a backend merely offers need not come up in a short run.
    pub is_asked_for: bool,
}

impl Claim {
    fn name(&self) -> String {
        [&self.op, &self.dtype].into_iter().flatten().map(String::as_str).collect::<Vec<_>>().join(" in ")
    }
}

impl Report {
    /// The calls of `op` and `dtype` together, where `None` is any.
    pub(super) fn total(&self, op: Option<&str>, dtype: Option<&str>) -> Cell {
        let rows = self.matrix.iter().filter(|row| op.is_none_or(|op| op == row.0));
        let mut total = Cell::default();
        rows.flat_map(|row| row.1)
            .filter(|cell| dtype.is_none_or(|dtype| dtype == cell.0))
            .for_each(|cell| total.add(*cell.1));
        total
    }

    /// Lists the claims that fall short. One that a wider claim's failure accounts for is left out.
    pub(super) fn weigh_claims(&mut self) {
        // A report from before there were claims keeps its own verdict.
        if self.claims.is_empty() {
            return;
        }
        let (mut never_supported, mut shortfalls, mut fallen) =
            (Vec::new(), Vec::new(), Vec::<&Claim>::new());
        for claim in &self.claims {
            let total = self.total(claim.op.as_deref(), claim.dtype.as_deref());
            let is_within = |wide: &&Claim| {
                (wide.op.is_none() || wide.op == claim.op)
                    && (wide.dtype.is_none() || wide.dtype == claim.dtype)
            };
            let is_due = (claim.is_asked_for || total.was_tried()) && !fallen.iter().any(is_within);
            let Some(why) = total.shortfall().filter(|_| is_due) else { continue };
            fallen.push(claim);
            if total.checked == 0 && total.unsupported > 0 {
                never_supported.push(claim.name());
            } else {
                shortfalls.push(format!("{} has too little evidence to pass: {why}", claim.name()));
            }
        }
        // The cases of a file were chosen, so a large one without bounds is not made up for by small ones.
        if self.command == "replay" && shortfalls.is_empty() && self.unchecked_elements > self.elements / 2 {
            shortfalls
                .push(format!("{} of the {} elements have no bound", self.unchecked_elements, self.elements));
        }
        (self.never_supported, self.shortfalls) = (never_supported, shortfalls);
    }

    /// Why the run as a whole has shown nothing, if it has not. A file of empty or invalid calls asks for no more.
    pub(super) fn want_of_evidence(&self) -> Option<&'static str> {
        let total = self.total(None, None);
        let is_due = self.command == "fuzz" || total.was_tried();
        match self.checked {
            0 => Some("no case was checked"),
            _ => (is_due && total.evidence() == 0 && self.findings.is_empty())
                .then_some("no case was checked on elements that could have failed"),
        }
    }
}
