//! What a run of `fuzz` or `replay` came to. Serialised as it stands, it is the JSON report.

#[cfg(feature = "cli")]
pub mod render;
mod text;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::backend::About;
use crate::case::Case;
use crate::check::{Allowance, Difference, Failure, Kind, Symptom, Verdict};
use crate::run::Shard;

pub const VERSION: u32 = 1;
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
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Cell {
    pub checked: u64,
    pub unsupported: u64,
    pub failed: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KnownCount {
    pub op: String,
    pub reason: String,
    pub count: u64,
    pub now_passes: bool,
}

/// The smallest of a group of failures of one kind.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub(crate) op: String,
    pub(crate) kind: Kind,
    pub(crate) symptom: Option<Symptom>,
    /// What else sets the group apart: the arithmetic, the broken rule, or the case's place in its file.
    pub(crate) group: String,
    pub(crate) message: String,
    /// The failing cases of the group, by dtype.
    pub(crate) counts: BTreeMap<String, u64>,
    pub(crate) origin: Option<String>,
    pub(crate) variant: Option<String>,
    pub(crate) call: String,
    pub(crate) input_elements: usize,
    pub(crate) case: Value,
    pub(crate) difference: Option<Difference>,
    pub(crate) diagnosis: Vec<String>,
    /// Whether it failed again on a fresh backend; `None` if that was not tried.
    pub(crate) repeats: Option<bool>,
    pub(crate) repeat: Option<String>,
    pub(crate) saved: Option<PathBuf>,
    /// Becomes `case` once this is known to be the smallest of its group.
    #[serde(skip)]
    pub(crate) source: Option<Case>,
}

impl Finding {
    pub(crate) fn new(
        case: Case,
        failure: Failure,
        group: String,
        origin: Option<String>,
        variant: Option<String>,
        diagnosis: Vec<String>,
        repeats: Option<bool>,
    ) -> Self {
        Self {
            op: case.op.name.into(),
            kind: failure.kind,
            symptom: failure.symptom,
            message: failure.message,
            difference: failure.difference,
            counts: [(case.inputs.first().map_or("no input", |input| input.dtype().name()).into(), 1)].into(),
            call: case.summary(),
            input_elements: case.input_elements(),
            case: Value::Null,
            repeat: None,
            saved: None,
            source: Some(case),
            group,
            origin,
            variant,
            diagnosis,
            repeats,
        }
    }

    /// Which check failed, as the reports name it: `value`, `index`, `stray-write`, `panic` and so on.
    pub fn kind(&self) -> &str {
        self.kind.name()
    }

    /// What went wrong, in a sentence.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The elements of the shrunk case's inputs.
    pub fn input_elements(&self) -> usize {
        self.input_elements
    }

    /// The shrunk case, as the text of a case file.
    pub fn case(&self) -> String {
        self.case.to_string()
    }

    fn key(&self) -> (&str, &str, Kind, Option<Symptom>) {
        (&self.op, &self.group, self.kind, self.symptom)
    }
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

    /// Whether something was checked and all was as it should be.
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
            ..Self::default()
        }
    }

    pub(crate) fn exit_code(&self) -> u8 {
        match () {
            () if !self.errors.is_empty() || self.checked == 0 => 2,
            () if !self.findings.is_empty() || !self.never_supported.is_empty() => 1,
            () => 0,
        }
    }

    pub(crate) fn count(&mut self, case: &Case, verdict: &Verdict) {
        let cell = Cell {
            checked: verdict.unsupported.is_none().into(),
            unsupported: verdict.unsupported.is_some().into(),
            failed: verdict.failure.is_some().into(),
        };
        self.checked += cell.checked;
        self.unsupported += cell.unsupported;
        self.unchecked += u64::from(verdict.unchecked > 0);
        self.unchecked_elements += verdict.unchecked;
        verdict.known.iter().for_each(|&entry| self.known[entry].count += 1);
        if let Some(reason) = verdict.unsupported.as_ref().map(|reason| format!("{reason:.120}"))
            && (self.unsupported_reasons.len() < MOST_REASONS
                || self.unsupported_reasons.contains_key(&reason))
        {
            *self.unsupported_reasons.entry(reason).or_default() += 1;
        }
        if let (Some(input), None) = (case.inputs.first(), case.expect_error) {
            self.add_cell(case.op.name.into(), input.dtype().to_string(), cell);
        }
    }

    fn add_cell(&mut self, op: String, dtype: String, more: Cell) {
        let cell = self.matrix.entry(op).or_default().entry(dtype).or_default();
        *cell = Cell {
            checked: cell.checked + more.checked,
            unsupported: cell.unsupported + more.unsupported,
            failed: cell.failed + more.failed,
        };
    }

    /// Keeps the smallest finding of each group, of those that repeat if any do.
    pub(crate) fn add(&mut self, mut finding: Finding) {
        match self.findings.iter_mut().find(|own| own.key() == finding.key()) {
            None => self.findings.push(finding),
            Some(own) => {
                let rank = |finding: &Finding| {
                    (finding.repeats != Some(true), finding.repeats.is_none(), finding.input_elements)
                };
                if rank(&finding) < rank(own) {
                    std::mem::swap(own, &mut finding);
                }
                add_counts(&mut own.counts, finding.counts);
            }
        }
    }

    /// Adds up two parts of one run.
    pub(crate) fn merged(mut self, other: Self) -> Self {
        self.seconds = self.seconds.max(other.seconds);
        self.interrupted |= other.interrupted;
        self.checked += other.checked;
        self.unsupported += other.unsupported;
        self.unchecked += other.unchecked;
        self.unchecked_elements += other.unchecked_elements;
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
            row.into_iter().for_each(|(dtype, cell)| self.add_cell(op.clone(), dtype, cell));
        }
        other
            .coverage
            .into_iter()
            .for_each(|(op, counts)| add_counts(self.coverage.entry(op).or_default(), counts));
        self
    }
}
