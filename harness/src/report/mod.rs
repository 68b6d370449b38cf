//! What a run of `fuzz` or `replay` came to. Serialised as it stands, it is the JSON report.

mod evidence;
mod finding;
#[cfg(feature = "cli")]
mod merge;
#[cfg(feature = "cli")]
pub mod render;
mod text;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use self::evidence::{Cell, Claim};
pub use self::finding::{Explanation, Finding};
use crate::backend::About;
use crate::case::Allowance;
use crate::check::{Verdict, Widths};
use crate::operator::Case;
use crate::sorting::map_of;

pub const VERSION: u32 = 1;
/// Ends the group of the findings that are listed apart, because they need such inputs.
pub const NON_FINITE: &str = "only on NaN or infinite inputs";
/// How many distinct reasons for "unsupported" are kept.
const MOST_REASONS: usize = 20;

/// The result of a run. It displays as the command's own summary, and serialises as its JSON report.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[must_use]
pub struct Report {
    pub(crate) version: u32,
    pub(crate) command: String,
    pub(crate) backend: String,
    pub(crate) backend_version: Option<String>,
    pub(crate) variants: Vec<String>,
    pub(crate) seed: u64,
    pub(crate) shards: Vec<Shard>,
    pub(crate) limits: Vec<String>,
    pub(crate) allow: Vec<Allowance>,
    pub(crate) memory_checks: Vec<String>,
    pub(crate) seconds: f64,
    pub(crate) interrupted: bool,
    pub(crate) checked: u64,
    pub(crate) unsupported: u64,
    /// Cases with elements for which the allowances give no bound, and those elements.
    pub(crate) unchecked: u64,
    pub(crate) unchecked_elements: u64,
    pub(crate) findings: Vec<Finding>,
    pub(crate) known: Vec<KnownCount>,
    pub(crate) never_supported: Vec<String>,
    /// Bad files, and whatever else kept cases from being checked.
    pub(crate) errors: Vec<String>,
    pub(crate) unsupported_reasons: BTreeMap<String, u64>,
    /// Valid calls, by operator and dtype.
    pub(crate) matrix: BTreeMap<String, BTreeMap<String, Cell>>,
    /// By operator and situation, how many cases met it.
    pub(crate) coverage: BTreeMap<String, BTreeMap<String, u64>>,
    /// The operators that the backend offered; empty if it cannot say.
    #[serde(default)]
    pub(crate) offered: Vec<String>,
    #[serde(default)]
    pub(crate) warnings: Vec<String>,
    /// Further allowances, by operator.
    #[serde(default)]
    pub(crate) allow_for: BTreeMap<String, Vec<Allowance>>,
    /// What else the shards of one run must agree in.
    #[serde(default)]
    pub(crate) terms: BTreeMap<String, String>,
    /// What a pass would vouch for.
    #[serde(default)]
    pub(crate) claims: Vec<Claim>,
    /// The claims that have too little evidence, besides `never_supported`.
    #[serde(default)]
    pub(crate) shortfalls: Vec<String>,
    /// Whether the time ran out before the cases that were asked for.
    #[serde(default)]
    pub(crate) ran_out_of_time: bool,
    /// The output elements that were judged, unchecked ones included.
    #[serde(default)]
    pub(crate) elements: u64,
    /// By the call's dtype, how wide the derived bounds were.
    #[serde(default)]
    pub(crate) bound_widths: BTreeMap<String, Widths>,
    /// The medians of those.
    #[serde(default)]
    pub(crate) median_bound_ulps: BTreeMap<String, f64>,
    /// Whether drawn cases took turns at the variants.
    #[serde(default)]
    pub(crate) takes_turns: bool,
    /// The cases that are unchecked because the kernel ran out of memory.
    #[serde(default)]
    pub(crate) out_of_memory: u64,
}

/// Part `index` of `count`, from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Shard {
    pub index: u64,
    pub count: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KnownCount {
    pub op: String,
    pub reason: String,
    pub count: u64,
    pub now_passes: bool,
}

fn add_counts(sum: &mut BTreeMap<String, u64>, more: BTreeMap<String, u64>) {
    more.into_iter().for_each(|(name, count)| *sum.entry(name).or_default() += count);
}

impl Report {
    /// How many cases were checked, refusals and empty results included.
    pub fn checked(&self) -> u64 {
        self.checked
    }

    /// One finding for each kind of failure.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// How many output elements were judged.
    pub fn elements(&self) -> u64 {
        self.elements
    }

    /// How many of those had no bound, or one too wide to mean anything. They count as neither right nor wrong.
    pub fn unchecked_elements(&self) -> u64 {
        self.unchecked_elements
    }

    /// Whether all was as it should be, and enough was checked to say so.
    pub fn passed(&self) -> bool {
        self.exit_code() == 0
    }

    /// # Panics
    /// With the whole report, unless it [passed](Report::passed).
    #[track_caller]
    pub fn assert_passed(&self) {
        assert!(self.passed(), "\n{self}");
    }

    pub(crate) fn new(about: &About, allow: &[Allowance]) -> Self {
        Self {
            version: VERSION,
            backend: about.name.clone(),
            backend_version: about.version.clone(),
            variants: about.variants.clone(),
            allow: allow.into(),
            memory_checks: about.memory_checks.clone(),
            offered: about.ops.keys().cloned().collect(),
            warnings: about.warnings(),
            takes_turns: about.takes_turns,
            ..Self::default()
        }
    }

    pub(crate) fn exit_code(&self) -> u8 {
        match () {
            () if !self.errors.is_empty() => 2,
            () if !self.findings.is_empty() => 1,
            () if self.want_of_evidence().is_some() => 2,
            () if !self.never_supported.is_empty() || !self.shortfalls.is_empty() => 1,
            () => 0,
        }
    }

    pub(crate) fn count(&mut self, case: &Case, verdict: &Verdict) {
        let cell = Cell::of(verdict, case.input_elements());
        self.checked += cell.checked;
        self.unsupported += cell.unsupported;
        self.unchecked += u64::from(verdict.unchecked() > 0);
        self.unchecked_elements += verdict.unchecked();
        self.elements += verdict.elements();
        self.out_of_memory += u64::from(verdict.is_out_of_memory);
        verdict.known.iter().for_each(|&entry| self.known[entry].count += 1);
        if let Some(reason) = verdict.unsupported.as_ref().map(|reason| format!("{reason:.120}"))
            && (self.unsupported_reasons.len() < MOST_REASONS
                || self.unsupported_reasons.contains_key(&reason))
        {
            *self.unsupported_reasons.entry(reason).or_default() += 1;
        }
        if let (Some(dtype), None) = (case.dtype(), case.expect_error) {
            self.cell(case.op.name().into(), dtype.to_string()).add(cell);
            if verdict.widths.median().is_some() {
                self.bound_widths.entry(dtype.to_string()).or_default().add(&verdict.widths);
            }
        }
    }

    fn cell(&mut self, op: String, dtype: String) -> &mut Cell {
        self.matrix.entry(op).or_default().entry(dtype).or_default()
    }

    pub(crate) fn add(&mut self, finding: Finding) {
        match self.findings.iter_mut().find(|own| own.key() == finding.key()) {
            None => self.findings.push(finding),
            Some(own) => own.absorb(finding),
        }
    }

    /// Works out what follows from the counts, once they are complete.
    pub(crate) fn conclude(&mut self) {
        self.weigh_claims();
        let medians = self
            .bound_widths
            .iter()
            .filter_map(|(dtype, widths)| Some((dtype.clone(), widths.median()? as f64)));
        self.median_bound_ulps = map_of(medians);
    }

    /// Adds up two parts of one run.
    pub(crate) fn merged(mut self, other: Self) -> Self {
        self.seconds = self.seconds.max(other.seconds);
        self.interrupted |= other.interrupted;
        self.ran_out_of_time |= other.ran_out_of_time;
        self.checked += other.checked;
        self.unsupported += other.unsupported;
        self.unchecked += other.unchecked;
        self.unchecked_elements += other.unchecked_elements;
        self.elements += other.elements;
        self.out_of_memory += other.out_of_memory;
        other
            .bound_widths
            .iter()
            .for_each(|(dtype, more)| self.bound_widths.entry(dtype.clone()).or_default().add(more));
        self.shards.extend(other.shards);
        self.errors.extend(other.errors);
        self.never_supported.retain(|name| other.never_supported.contains(name));
        add_counts(&mut self.unsupported_reasons, other.unsupported_reasons);
        other.findings.into_iter().for_each(|finding| self.add(finding));
        for (own, more) in self.known.iter_mut().zip(other.known) {
            own.count += more.count;
            own.now_passes |= more.now_passes;
        }
        for (op, row) in other.matrix {
            row.into_iter().for_each(|(dtype, cell)| self.cell(op.clone(), dtype).add(cell));
        }
        other
            .coverage
            .into_iter()
            .for_each(|(op, counts)| add_counts(self.coverage.entry(op).or_default(), counts));
        self
    }
}
