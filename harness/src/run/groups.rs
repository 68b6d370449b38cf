//! Sorts failures into groups, each of which becomes one finding, and finds the allowances that explain a group.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use anyhow::Result;

use crate::case::{Allowance, Kind};
use crate::check::{Checker, Failure, Symptom, Verdict};
use crate::interrupt::unless_interrupted;
use crate::operator::edit::Edit;
use crate::operator::{Arithmetic, Case};
use crate::report::{Explanation, NON_FINITE};
use crate::scalar::Class;

/// The allowances that widen a derived bound, the mildest first.
const COARSER: [Allowance; 5] = [
    Allowance::FlushSubnormals,
    Allowance::Truncating,
    Allowance::Tf32,
    Allowance::NarrowAccumulator,
    Allowance::FastMath,
];

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupKey {
    pub op: String,
    pub name: String,
    pub kind: Kind,
    pub symptom: Option<Symptom>,
}

#[derive(Clone)]
pub struct Group {
    pub failures: u64,
    /// Those of [`COARSER`] that no failure has ruled out yet, and that are therefore still worth trying.
    pub explained_by: Vec<Explanation>,
}

/// The groups so far, on all threads together.
#[derive(Default)]
pub struct Seen(Mutex<BTreeMap<GroupKey, Group>>);

impl Seen {
    /// Changes a group, and gives it as it was.
    pub fn update(&self, key: &GroupKey, change: impl FnOnce(&mut Group)) -> Group {
        let untried = || COARSER.map(|allowance| Explanation { allowance, is_shown: false }).into();
        let mut groups = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let group =
            groups.entry(key.clone()).or_insert_with(|| Group { failures: 0, explained_by: untried() });
        let before = group.clone();
        change(group);
        before
    }
}

/// What sets the failure's group apart from others of its kind. Where that would be its NaNs and infinities, but
/// it fails without them too, the case loses them.
pub fn group_name(checker: &mut Checker, case: &mut Case, failure: &mut Failure) -> Result<String> {
    match case.request().valid().ok().filter(|_| case.expect_error.is_none()).map(|call| call.arithmetic()) {
        None => return Ok(case.breaks.clone().unwrap_or_default()),
        Some(Arithmetic::Derived) => {}
        Some(arithmetic) => return Ok(format!("{arithmetic:?}").to_lowercase()),
    }
    let output = format!("output {}", failure.output.unwrap_or(0));
    let tame = Edit::Both(Box::new(Edit::Tame(Class::Nan)), Box::new(Edit::Tame(Class::Infinity)));
    let Some(tamed) = tame.apply(case).filter(|tamed| tamed.inputs != case.inputs && case.dumps.is_none())
    else {
        return Ok(output);
    };
    let tamed = Case { expect: None, ..tamed };
    match checker.check(&tamed, failure.variant).or_else(unless_interrupted)?.failure {
        Some(again) if again.output == failure.output => {
            (*case, *failure) = (tamed, again);
            Ok(output)
        }
        _ => Ok(format!("{output}, {NON_FINITE}")),
    }
}

/// Those of the `candidates` under which the case no longer fails.
pub fn explanations(
    checker: &mut Checker,
    case: &Case,
    failure: &Failure,
    candidates: Vec<Explanation>,
) -> Result<Vec<Explanation>> {
    let mut explanations = Vec::new();
    for Explanation { allowance, is_shown } in candidates {
        let case = Case { allow: [&case.allow[..], &[allowance]].concat(), ..case.clone() };
        checker.allow.push(allowance);
        let verdict = checker.check(&case, failure.variant);
        checker.allow.pop();
        let Some(verdict): Option<Verdict> = verdict.map(Some).or_else(unless_interrupted)? else { break };
        let still = if failure.variant.is_some() { &verdict.failure } else { &verdict.recorded };
        explanations.extend(
            still
                .is_none()
                .then(|| Explanation { allowance, is_shown: is_shown || verdict.unchecked() == 0 }),
        );
    }
    Ok(explanations)
}
