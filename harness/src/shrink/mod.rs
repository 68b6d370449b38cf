//! Makes a failing case smaller for as long as it fails in the same way. It works on the case itself,
//! so it serves cases from files as well as drawn ones.

pub mod diagnose;

use std::collections::BTreeSet;
use std::time::Instant;

use anyhow::Result;
use opdiff_contract::{DType, Format};

use crate::case::layout::Layout;
use crate::case::{Kind, Tensor};
use crate::check::{Checker, Failure, Worth, check_size};
use crate::generate::Scope;
use crate::limits::DRAWN_TERMS;
use crate::operator::Case;
use crate::operator::edit::Edit;
use crate::operator::{AnyCall, Arithmetic, Request};
use crate::scalar::{self, Bits};

/// Values are simplified one by one only in inputs this small; larger ones get this many ranges.
const MOST_VALUES: usize = 256;

pub struct Shrinker<'a, 'b> {
    pub checker: &'a mut Checker<'b>,
    pub scope: &'a Scope,
    pub deadline: Instant,
    pub case: Case,
    pub failure: Failure,
    /// Whether each neighbour gets a fresh backend, whatever that costs.
    pub starts_afresh: bool,
}

/// Every accepted edit lowers this, so shrinking ends.
fn complexity(case: &Case) -> [u128; 4] {
    let attrs = case.attrs.values().map(|value| match value.as_array() {
        // One value often stands for three.
        Some(list) => {
            1 + list.len() as u128
                + list.iter().filter_map(|n| n.as_i64()).map(|n| u128::from(n.unsigned_abs())).sum::<u128>()
                    * if list.len() == 1 { 9 } else { 3 }
        }
        None => 1 + value.as_i64().map_or(0, |n| u128::from(n.unsigned_abs())),
    });
    let oddities = case.tensors().map(|Tensor { spec, offset, .. }| {
        let others = [*spec != spec.packed(), *offset != 0, spec.format != Format::ND];
        (Layout::of(spec).oddities().count() + others.into_iter().filter(|&has| has).count()) as u128
    });
    [
        case.input_elements() as u128,
        case.inputs.iter().map(|input| input.spec.rank() as u128).sum(),
        attrs.sum(),
        oddities.chain(case.shares.iter().map(|share| 1 + share.at.unsigned_abs() as u128)).sum::<u128>()
            + u128::from(case.in_place),
    ]
}

impl Shrinker<'_, '_> {
    pub fn shrink(&mut self) -> Result<()> {
        if self.case.expect_error.is_some() {
            // An edit may break a second rule, for which another status could be right.
            let edits =
                if self.failure.kind == Kind::WrongStatus { Edit::of_places } else { Edit::of_invalid };
            while self.edit_while_simpler(edits)? {}
            return Ok(());
        }
        while self.drop_earlier()? | self.edit_while_simpler(Edit::of_structure)?
            || self.simplify_values()?
            || self.edit_while_simpler(Edit::of_pairs)?
        {}
        Ok(())
    }

    /// Whether the case fails on a fresh backend too. A failure may leave one broken, and then any case would seem to fail.
    pub fn fails_afresh(&mut self) -> Result<bool> {
        self.checker.session.reset();
        Ok(self.checker.check(&self.case, self.failure.variant)?.failure.is_some())
    }

    fn has_time(&self) -> bool {
        Instant::now() < self.deadline && !crate::interrupt::is_interrupted()
    }

    /// Runs a neighbour of the case as the case itself was run; `None` if it is out of bounds or proves nothing.
    fn outcome(&mut self, case: &Case, variant: Option<usize>) -> Result<Option<Option<Failure>>> {
        let is_inside = |call: &Case| self.scope.admits(call) && check_size(&call.request()).is_ok();
        let is_in_bounds = || match case.expect_error {
            Some(_) => objection(case) == objection(&self.case),
            None => case.earlier.iter().chain([case]).all(is_inside) && is_near(case, &self.case),
        };
        if !self.has_time() || !is_in_bounds() {
            return Ok(None);
        }
        if self.starts_afresh
            || !self.case.earlier.is_empty()
            || self.checker.session.resets_quickly() && !self.checker.about.is_outside
        {
            self.checker.session.reset();
        }
        let verdict = self.checker.check(case, variant)?;
        let says_something = verdict.has_failed()
            || verdict.known.is_empty() && matches!(verdict.worth(), Worth::Evidence | Worth::Empty);
        Ok(says_something.then_some(verdict.failure))
    }

    /// Takes `case` in place of the current one if it fails alike, or shows that the failure is more than rounding.
    fn attempt(&mut self, case: Case) -> Result<bool> {
        let failure = self
            .outcome(&case, self.failure.variant)?
            .flatten()
            .filter(|failure| failure.is_like(&self.failure) || failure.is_graver_than(&self.failure));
        Ok(failure.map(|failure| (self.case, self.failure) = (case, failure)).is_some())
    }

    fn drop_earlier(&mut self) -> Result<bool> {
        let before = self.case.earlier.len();
        // An earlier call that raises or crashes fails the whole case, and is then the one to show.
        for earlier in self.case.earlier.clone() {
            if self.attempt(earlier)? {
                return Ok(true);
            }
        }

        for at in (0..before).rev() {
            let mut fewer = self.case.clone();
            fewer.earlier.remove(at);
            fewer.concurrent &= !fewer.earlier.is_empty();
            self.attempt(fewer)?;
        }
        if self.case.concurrent {
            self.attempt(Case { concurrent: false, ..self.case.clone() })?;
        }
        Ok(self.case.earlier.len() < before)
    }

    fn edit_while_simpler(&mut self, edits_of: fn(&Case) -> Vec<Edit>) -> Result<bool> {
        let (mut edits, mut next, mut has_shrunk) = (edits_of(&self.case), 0, false);
        while next < edits.len() && self.has_time() {
            if self.try_edit(&edits[next])? {
                // Going on from about the same place spares the edits that have just failed.
                (edits, next, has_shrunk) = (edits_of(&self.case), next.saturating_sub(2), true);
            } else {
                next += 1;
            }
        }
        Ok(has_shrunk)
    }

    fn try_edit(&mut self, edit: &Edit) -> Result<bool> {
        let Some(alone) = edit.apply(&self.case).filter(|edited| complexity(edited) < complexity(&self.case))
        else {
            return Ok(false);
        };
        // A fault of state often needs the earlier calls to stay like this one.
        if !alone.earlier.is_empty() {
            let earlier = alone
                .earlier
                .iter()
                .map(|earlier| edit.apply(earlier).unwrap_or_else(|| earlier.clone()))
                .collect();
            if self.attempt(Case { earlier, ..alone.clone() })? {
                return Ok(true);
            }
        }
        self.attempt(alone)
    }

    /// Fills ranges with a neutral value, halving them, and then swaps the values that are left for plain ones.
    fn simplify_values(&mut self) -> Result<bool> {
        if !self.has_time() {
            return Ok(false);
        }
        let (start, arithmetic) =
            (self.case.inputs.clone(), self.case.request().valid().map(AnyCall::arithmetic));
        let plain: &[f64] = match arithmetic {
            Ok(Arithmetic::Product) => &[1.0, -1.0, 2.0, 3.0, 0.0, f64::NAN],
            // A NaN would move the finding to those that are listed apart.
            Ok(Arithmetic::Derived) => &[0.0, 1.0, -1.0, 2.0, 3.0, 0.5, 10.0, 100.0, -100.0, 1000.0],
            _ => &[0.0, 1.0, -1.0, 2.0, 3.0, f64::NAN],
        };
        let is_derived = matches!(arithmetic, Ok(Arithmetic::Derived));
        for (n, (dtype, len)) in start.iter().map(|input| (input.dtype(), input.spec.len())).enumerate() {
            let widths = std::iter::successors(Some(len.next_power_of_two()), |width| Some(width / 2));
            for width in widths.take_while(|&width| {
                width > 0 && len / width <= MOST_VALUES / if len > MOST_VALUES { 16 } else { 1 }
            }) {
                for first in (0..len).step_by(width) {
                    // Where one input scales another, zero hides the fault and one does not.
                    for &value in &plain[..if is_derived { 2 } else { 1 }] {
                        self.try_values(
                            &Edit::Fill(n, first..first + width, scalar::nearest(dtype, value)),
                            plain,
                        )?;
                    }
                }
            }
        }
        let mut left = BTreeSet::new();
        let are_few = self
            .case
            .main_inputs()
            .flat_map(Tensor::elements)
            .all(|bits| !left.insert(bits) || left.len() <= 32);
        for &old in left.iter().filter(|_| are_few) {
            for new in self.case.dtype().into_iter().flat_map(|dtype| in_dtype(plain, dtype)) {
                self.try_values(&Edit::Replace(old, new), plain)?;
            }
        }
        Ok(self.case.inputs != start)
    }

    fn try_values(&mut self, edit: &Edit, plain: &[f64]) -> Result<()> {
        let of_input = |input: &Tensor| {
            let plain = in_dtype(plain, input.dtype());
            input.elements().map(|bits| plain.iter().take_while(|&&own| own != bits).count()).sum::<usize>()
        };
        let weight = |case: &Case| case.inputs.iter().map(of_input).sum::<usize>();
        if let Some(edited) = self
            .has_time()
            .then(|| edit.apply(&self.case))
            .flatten()
            .filter(|edited| weight(edited) < weight(&self.case))
        {
            self.attempt(edited)?;
        }
        Ok(())
    }
}

/// An edit of an attribute or a format can make the output much larger, or the reference much slower. The deadline
/// cannot stop a run that has begun.
fn is_near(neighbour: &Case, case: &Case) -> bool {
    let steps = |request: &Request| {
        request.valid().ok().and_then(AnyCall::work).map_or_else(|| request.terms(), |work| work as usize)
    };
    let (edited, own) = (neighbour.request(), case.request());
    edited.outputs[0].len() <= 4 * (own.outputs[0].len() + case.input_elements()) + 1000
        && steps(&edited).checked_sub(4 * DRAWN_TERMS).is_none_or(|more| more / 4 <= steps(&own))
}

/// Why a call is refused, without the numbers. One rule can be broken in several ways.
fn objection(case: &Case) -> Option<String> {
    Some(case.admit(&case.request()).err()?.to_string().replace(|c: char| !c.is_alphabetic(), ""))
}

fn in_dtype(values: &[f64], dtype: DType) -> Vec<Bits> {
    values.iter().map(|&value| scalar::nearest(dtype, value)).collect()
}

#[test]
fn a_neighbour_may_not_take_much_longer_than_the_case() {
    let op = crate::operator::Operator::built_in("adaptive_max_pool3d").unwrap();
    let case = |shape: [usize; 4]| {
        let attrs = serde_json::json!({"output_size": [1, 1, 30_000]}).as_object().unwrap().clone();
        Case::new(op.clone(), attrs, vec![Tensor::blank(opdiff_contract::Spec::new(DType::F32, shape))])
    };
    // Both have as many inputs and outputs, but each output of the second reads the whole input.
    let (along, across) = (case([1, 1, 1, 50_000]), case([1, 1, 50_000, 1]));
    assert!(!is_near(&across, &along));
    assert!(is_near(&along, &across) && is_near(&case([1, 1, 49_999, 1]), &across));
}
