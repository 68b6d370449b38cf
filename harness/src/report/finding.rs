//! One kind of failure, by its smallest case.

use std::collections::BTreeMap;
use std::path::PathBuf;

use opdiff_contract::DType;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::add_counts;
use crate::case::{Allowance, Kind};
use crate::check::{Difference, Failure, Symptom};
use crate::operator::Case;
use crate::scalar;
use crate::sorting::map_of;
use crate::text::listed;

/// The most elements of an input whose values are shown.
const MOST_SHOWN: usize = 16;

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
    /// The values of a small call whose elements have no window, as `name = [values]`.
    #[serde(default)]
    pub(crate) inputs: Vec<String>,
    /// Where bounds are derived: each allowance under which no case of the group would fail.
    #[serde(default)]
    pub(crate) explained_by: Option<Vec<Explanation>>,
    /// Whether it failed again on a fresh backend; `None` if that was not tried.
    pub(crate) repeats: Option<bool>,
    pub(crate) repeat: Option<String>,
    pub(crate) saved: Option<PathBuf>,
    /// Becomes `case` once this is known to be the smallest of its group.
    #[serde(skip)]
    pub(crate) source: Option<Case>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Explanation {
    pub allowance: Allowance,
    /// Whether some case really passes under it, and is not just left without a bound.
    pub is_shown: bool,
}

impl Explanation {
    /// Those that hold for two sets of failures.
    pub fn of_both(own: &[Self], more: &[Self]) -> Vec<Self> {
        let joined = |own: &Self| {
            let more = more.iter().find(|more| more.allowance == own.allowance)?;
            Some(Self { is_shown: own.is_shown || more.is_shown, ..*own })
        };
        own.iter().filter_map(joined).collect()
    }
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
            op: case.op.name().into(),
            kind: failure.kind,
            symptom: failure.symptom,
            message: failure.message,
            difference: failure.difference,
            counts: map_of([(case.dtype().map_or("no input", DType::name).into(), 1)]),
            call: case.summary(),
            inputs: shown_inputs(&case),
            explained_by: None,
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

    /// Takes in another failure of the same group. The smallest is kept, of those that repeat if any do.
    pub(super) fn absorb(&mut self, mut other: Self) {
        let rank = |finding: &Self| {
            (finding.repeats != Some(true), finding.repeats.is_none(), finding.input_elements)
        };
        if rank(&other) < rank(self) {
            std::mem::swap(self, &mut other);
        }
        add_counts(&mut self.counts, other.counts);
        if let (Some(own), Some(more)) = (&self.explained_by, &other.explained_by) {
            self.explain_by(Explanation::of_both(own, more));
        }
    }

    /// Suggests the first of `explanations` that has been shown.
    pub(crate) fn explain_by(&mut self, explanations: Vec<Explanation>) {
        let first = explanations.iter().find(|explanation| explanation.is_shown).map(|first| first.allowance);
        self.difference.iter_mut().for_each(|wrong| wrong.would_pass_with = first.into_iter().collect());
        self.explained_by = Some(explanations);
    }

    pub(super) fn key(&self) -> (&str, &str, Kind, Option<Symptom>) {
        (&self.op, &self.group, self.kind, self.symptom)
    }
}

fn shown_inputs(case: &Case) -> Vec<String> {
    let small = case
        .inputs
        .iter()
        .enumerate()
        .filter(|(_, input)| input.data.is_some() && input.spec.len() <= MOST_SHOWN);
    let named = small.filter_map(|(n, input)| Some((case.op.definition().input_name(n)?, input)));
    named
        .map(|(name, input)| {
            format!("{name} = [{}]", listed(input.elements().map(|bits| scalar::show(input.dtype(), bits))))
        })
        .collect()
}
