//! Draws cases. Each is a function of (seed, operator, index) alone, so threads and shards change nothing.

mod draw;
mod invalid;
mod place;
pub mod values;

use std::sync::Arc;

use anyhow::{Result, bail};
pub use draw::Draw;
use opdiff_contract::profile::{Profile, broken};
use opdiff_contract::{DType, Format, Status};
pub use place::Layouts;
pub use values::Values;

use self::values::{Noise, fill_hard};
use crate::case::write::fingerprint;
use crate::case::{Case, Tensor};
use crate::operators::{Arithmetic, Operator, Request};
use crate::shrink::edit::Edit;

/// What the generator and the shrinker stay inside.
#[derive(Clone)]
pub struct Scope {
    /// Empty for all.
    pub dtypes: Vec<DType>,
    /// Empty for all.
    pub formats: Vec<Format>,
    pub layouts: Layouts,
    pub values: Values,
    pub profile: Option<Arc<Profile>>,
    pub invalid: bool,
}

impl Default for Scope {
    fn default() -> Self {
        Self {
            dtypes: Vec::new(),
            formats: Vec::new(),
            layouts: Layouts::Any,
            values: Values::All,
            profile: None,
            invalid: false,
        }
    }
}

/// The most elements of a drawn tensor, and the most terms of all its outputs together.
const MOST_ELEMENTS: usize = 1 << 19;
const MOST_TERMS: usize = 1 << 20;

impl Scope {
    /// The dtypes of `op` that are asked for and that the profile accepts in some call.
    pub fn dtypes_of(&self, op: Operator) -> Vec<DType> {
        let accepts = |dtype: DType| {
            let rows = self.profile.as_deref().unwrap_or(&Profile::built_in()[0]).rows(op.name);
            rows.iter()
                .any(|row| row.get("dtype").is_none_or(|condition| condition.holds(&dtype.name().into())))
        };
        self.asked_dtypes(op).into_iter().filter(|&dtype| accepts(dtype)).collect()
    }

    fn asked_dtypes(&self, op: Operator) -> Vec<DType> {
        op.dtypes
            .iter()
            .copied()
            .filter(|dtype| self.dtypes.is_empty() || self.dtypes.contains(dtype))
            .collect()
    }

    /// Whether `case` is valid, and one that could have been drawn.
    pub fn admits(&self, case: &Case) -> bool {
        let is_inside = |input: &Tensor| {
            (self.dtypes.is_empty() || self.dtypes.contains(&input.dtype()))
                && (self.formats.is_empty() || self.formats.contains(&input.spec.format))
                && self.values.admits(input)
        };
        case.admit(&case.request()).is_ok()
            && case.inputs.iter().all(is_inside)
            && case.tensors().all(|tensor| self.layouts.admits(&tensor.spec))
    }

    /// Case number `index` of `op`, which must have some [`Scope::dtypes_of`].
    pub fn case(&self, seed: u64, op: Operator, index: u64) -> Result<Case> {
        let noise = Noise::new(seed).fork(fingerprint(op.name.as_bytes())).fork(index);
        let mut draw = Draw::new(noise, self.asked_dtypes(op), &self.formats);
        let wants_invalid = self.invalid && draw.chance(6);
        for attempt in 0..5000 {
            // Some profiles have no call just outside them that the generator can reach.
            let drawn = if wants_invalid && attempt < 100 {
                self.invalid(&mut draw, op)
            } else {
                self.valid(&mut draw, op)
            };
            if let Some(case) = drawn {
                return Ok(Case { name: Some(format!("seed {seed}, {} case {index}", op.name)), ..case });
            }
        }
        bail!("found no call of {} within these limits; are they contradictory?", op.name)
    }

    /// A placed case without values that meets a row of the profile, or if `outside` breaks one condition of it.
    fn sketch<'a>(&'a self, draw: &mut Draw<'a>, op: Operator, outside: bool) -> Option<(Case, Arithmetic)> {
        if let Some(profile) = &self.profile {
            let rows = profile.rows(op.name);
            draw.row = &rows[draw.range(0..=rows.len() - 1)];
            let facts: Vec<_> = draw.row.keys().map(String::as_str).collect();
            draw.flipped = (outside && !facts.is_empty()).then(|| draw.pick(&facts));
        }
        let (attrs, inputs) = (op.draw)(draw);
        let inputs = inputs.into_iter().map(Tensor::blank).collect();
        let mut case =
            Case { profile: self.profile.clone(), ..Case::new(op, attrs.as_object()?.clone(), inputs) };
        let request = case.request();
        let Ok(call) = request.valid() else {
            // Steering by a profile can push a call out of the rules. Otherwise the generator and the rules
            // disagree, and checking the case will say so.
            return draw.row.is_empty().then_some((case, Arithmetic::Move));
        };
        if let Some(profile) = &self.profile {
            let facts = call.facts();
            let is_placed = broken(draw.row, &facts).count() == usize::from(outside)
                && profile.admit(op.name, &facts).is_err() == outside;
            is_placed.then_some(())?;
        }
        is_affordable(&request).then_some(())?;
        place::place(draw, &mut case, &request.outputs, self.layouts);
        Some((case, call.arithmetic()))
    }

    fn valid<'a>(&'a self, draw: &mut Draw<'a>, op: Operator) -> Option<Case> {
        // A thin shape reaches lengths past 2^8, 2^11, 2^15 and 2^16 cheaply.
        (draw.budget, draw.long_axis) = match draw.weighted(&[130, 520, 250, 45, 30, 20, 5]) {
            0 => (16, None),
            1 => (200, None),
            2 => (1200, None),
            3 => (6000, None),
            4 => (1500, Some(draw.range(255..=600))),
            5 => (9000, Some(draw.range(2047..=8200))),
            _ => (70_000, Some(draw.pick(&[1 << 15, 1 << 16, 1 << 16]) + draw.range(1..=300usize))),
        };
        let (mut case, arithmetic) = self.sketch(draw, op, false)?;
        fill_hard(&mut case, arithmetic, self.values, draw.noise());
        if draw.budget <= 1200 && draw.chance(12) {
            // A stale cache needs a call much like this one; a race shows best beside one that is not.
            let is_concurrent = draw.chance(30);
            let other = if is_concurrent && draw.chance(70) {
                self.stranger(draw, op)
            } else {
                self.sibling(draw, &case, arithmetic)
            };
            case.concurrent = is_concurrent && other.is_some();
            case.earlier.extend(other);
        }
        Some(case)
    }

    /// Any other call of `op`.
    fn stranger<'a>(&'a self, draw: &mut Draw<'a>, op: Operator) -> Option<Case> {
        let (mut case, arithmetic) = self.sketch(draw, op, false)?;
        fill_hard(&mut case, arithmetic, self.values, draw.noise());
        self.admits(&case).then_some(case)
    }

    /// The same call with other values and at most one other property, to go before it.
    fn sibling(&self, draw: &mut Draw, case: &Case, arithmetic: Arithmetic) -> Option<Case> {
        let mut sibling = case.clone();
        match draw.range(0..=4) {
            0 => {}
            1 => place::place(draw, &mut sibling, &case.request().outputs, self.layouts),
            2 => sibling = Edit::Dtype(draw.dtype()).apply(case)?,
            _ => {
                let edits = Edit::of_structure(case);
                sibling = (0..6)
                    .find_map(|_| draw.pick(&edits).apply(case).filter(|edited| self.admits(edited)))?;
            }
        }
        sibling.inputs.iter_mut().for_each(|input| input.data = None);
        fill_hard(&mut sibling, arithmetic, self.values, draw.noise());
        // An edit of an attribute can make the output far larger.
        (self.admits(&sibling) && is_affordable(&sibling.request())).then_some(sibling)
    }

    fn invalid<'a>(&'a self, draw: &mut Draw<'a>, op: Operator) -> Option<Case> {
        (draw.budget, draw.long_axis) = (draw.pick(&[4, 24]), None);
        let outside = self.profile.is_some() && draw.chance(60);
        let (case, _) = self.sketch(draw, op, outside)?;
        if outside {
            return Some(Case {
                expect_error: Some(Status::ParamInvalid),
                breaks: Some("profile".into()),
                ..case
            });
        }
        invalid::spoil(draw, case)
    }
}

/// Whether a valid call is within [`MOST_ELEMENTS`] and [`MOST_TERMS`].
fn is_affordable(request: &Request) -> bool {
    let output = &request.outputs[0];
    let middle: Vec<_> = output.shape.iter().map(|len| len / 2).collect();
    let terms = || request.valid().map_or(0, |call| call.formula(&middle).terms.len() * output.len());
    request.inputs.iter().chain([output]).all(|spec| spec.len() <= MOST_ELEMENTS)
        && (output.is_empty() || terms() <= MOST_TERMS)
}

/// Gives hard values to whichever inputs of a valid case have none, and to those of its earlier calls.
pub fn fill(case: &mut Case, seed: u64) {
    let noise = Noise::new(seed).fork(fingerprint(case.summary().as_bytes()));
    if let Ok(call) = case.request().valid() {
        fill_hard(case, call.arithmetic(), Values::All, noise);
    }
    case.earlier.iter_mut().for_each(|earlier| fill(earlier, seed.wrapping_add(1)));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_earlier_call_is_as_small_as_any() {
        let (scope, op) = (Scope::default(), Operator::named("adaptive_max_pool3d").unwrap());
        let input = Tensor::new(opdiff_contract::Spec::new(DType::F32, [1; 4]), vec![0; 4]);
        // Keeping only the first size would ask for a billion outputs.
        let attrs = serde_json::json!({"output_size": [1000, 1, 1]}).as_object().unwrap().clone();
        let case = Case::new(op, attrs, vec![input]);
        let siblings: Vec<_> = (0..500)
            .filter_map(|seed| {
                scope.sibling(
                    &mut Draw::new(Noise::new(seed), op.dtypes.into(), &[]),
                    &case,
                    Arithmetic::Maximum,
                )
            })
            .map(|sibling| sibling.request().outputs[0].len())
            .collect();
        assert!(siblings.len() > 100 && siblings.iter().all(|&len| len <= MOST_ELEMENTS));
    }
}
