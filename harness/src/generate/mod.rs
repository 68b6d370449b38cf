//! Draws cases. Each is a function of (seed, operator, index) alone, so threads and shards change nothing.

mod invalid;
mod magnitudes;
mod place;
mod recipes;
pub mod values;

use std::sync::Arc;

use anyhow::{Result, bail};

pub use crate::case::Layouts;
use opdiff_contract::profile::{Profile, Row, broken};
use opdiff_contract::{DType, Error, Format, Spec, Status};
pub use values::Values;

use crate::case::Tensor;
use crate::case::write::fingerprint;
use crate::noise::Noise;
use crate::operator::Case;
use crate::operator::Draw;
use crate::operator::edit::Edit;
use crate::operator::{AnyCall, Arithmetic, Domain, Operator, Request, mistake};
use std::collections::BTreeMap;

/// What the generator and the shrinker stay inside.
#[derive(Clone)]
pub struct Scope {
    /// Empty for all.
    pub dtypes: Vec<DType>,
    /// Empty for all.
    pub formats: Vec<Format>,
    pub layouts: Layouts,
    /// `None` for what is usual for each operator.
    pub values: Option<Values>,
    pub profile: Option<Arc<Profile>>,
    pub invalid: bool,
    /// False for a backend that has no negative strides.
    pub reverses: bool,
    /// By operator, the dtypes that the backend declares. Others are only drawn now and then, in case it has more.
    pub favoured: BTreeMap<String, Vec<DType>>,
    /// By operator, the conditions under which the backend takes a call.
    pub accepts: BTreeMap<String, Row>,
    /// The most elements of a drawn tensor.
    pub most_elements: usize,
}

impl Default for Scope {
    fn default() -> Self {
        Self {
            dtypes: Vec::new(),
            formats: Vec::new(),
            layouts: Layouts::Any,
            values: None,
            profile: None,
            invalid: false,
            reverses: true,
            favoured: BTreeMap::new(),
            accepts: BTreeMap::new(),
            most_elements: MOST_ELEMENTS,
        }
    }
}

/// `None` to be asked again; an error is a mistake in the operator's definition.
type Drawn<T> = Result<Option<T>, Error>;

/// The most elements of a drawn tensor unless the user says otherwise, and the most terms of all its outputs together.
pub const MOST_ELEMENTS: usize = 1 << 19;
const MOST_TERMS: usize = 1 << 20;
/// One case in this many may have a dtype that the backend has not declared.
const PROBES: usize = 20;

impl Scope {
    /// The dtypes of `op` that are asked for and that the profile accepts in some call.
    pub fn dtypes_of(&self, op: &Operator) -> Vec<DType> {
        let accepts = |dtype: DType| {
            let rows = self.profile.as_deref().unwrap_or(&Profile::built_in()[0]).rows(op.name());
            rows.iter()
                .any(|row| row.get("dtype").is_none_or(|condition| condition.holds(&dtype.name().into())))
        };
        let has_format =
            op.definition().is_typed() || self.formats.is_empty() || self.formats.contains(&Format::ND);
        self.asked_dtypes(op).into_iter().filter(|&dtype| has_format && accepts(dtype)).collect()
    }

    /// A user's own operator gets finite values unless more are asked for: few formulas are written with NaN in mind.
    pub fn values_of(&self, op: &Operator) -> Values {
        self.values.unwrap_or_else(|| if op.is_built_in() { Values::All } else { Values::Finite })
    }

    /// The values of one input. A mask holds negative infinity unless finite values were asked for.
    fn values_in(&self, op: &Operator, domain: Domain) -> Values {
        match self.values_of(op) {
            Values::Finite if domain == Domain::Mask && self.values.is_none() => Values::NoNan,
            values => values,
        }
    }

    /// Gives hard values to the inputs of a valid case that have none.
    fn fill(&self, case: &mut Case, call: &dyn AnyCall, noise: Noise) -> Result<(), Error> {
        let (op, arithmetic) = (case.op.clone(), call.arithmetic());
        if arithmetic != Arithmetic::Derived {
            values::fill_hard(case, arithmetic, self.values_of(&op), noise);
            return Ok(());
        }
        let rules = |n| recipes::Rules {
            domain: call.domain(n),
            specials: self.values_of(&op),
            masks: call.domain(n) == Domain::Mask && self.values_in(&op, Domain::Mask) != Values::Finite,
        };
        let blank: Vec<_> = (0..case.inputs.len()).filter(|&n| case.inputs[n].data.is_none()).collect();
        recipes::fill(case, rules, noise);
        case.remake(call, blank)
    }

    fn asked_dtypes(&self, op: &Operator) -> Vec<DType> {
        op.dtypes()
            .iter()
            .copied()
            .filter(|dtype| self.dtypes.is_empty() || self.dtypes.contains(dtype))
            .collect()
    }

    /// Whether `case` is valid, and one that could have been drawn.
    pub fn admits(&self, case: &Case) -> bool {
        let request = case.request();
        let Ok(call) = case.admit(&request).and_then(|()| request.valid()) else { return false };
        let is_inside = |(n, input): (usize, &Tensor)| {
            (self.formats.is_empty() || self.formats.contains(&input.spec.format))
                && self.values_in(&case.op, call.domain(n)).admits(input)
        };
        (self.dtypes.is_empty() || case.dtype().is_some_and(|dtype| self.dtypes.contains(&dtype)))
            && case.inputs.iter().enumerate().all(is_inside)
            && case.check_values(call).is_ok()
            && case.tensors().all(|tensor| self.layouts.admits(&tensor.spec))
    }

    /// Case number `index` of `op`, which must have some [`Scope::dtypes_of`].
    pub fn case(&self, seed: u64, op: &Operator, index: u64) -> Result<Case> {
        let noise = Noise::new(seed).fork(fingerprint(op.name().as_bytes())).fork(index);
        let mut draw = Draw::new(noise, self.asked_dtypes(op), &self.formats);
        let is_favoured = |dtype: &DType| self.favoured.get(op.name()).is_some_and(|own| own.contains(dtype));
        if self.dtypes.is_empty()
            && self.dtypes_of(op).iter().any(is_favoured)
            && !noise.fork(0).one_in(PROBES)
        {
            draw.dtypes.retain(is_favoured);
        }
        let wants_invalid = self.invalid && draw.chance(6);
        for attempt in 0..5000 {
            // Some profiles have no call just outside them that the generator can reach.
            let drawn = if wants_invalid && attempt < 100 {
                self.invalid(&mut draw, op)
            } else {
                self.valid(&mut draw, op)
            };
            if let Some(case) = drawn.map_err(mistake)? {
                return Ok(Case { name: Some(format!("seed {seed}, {} case {index}", op.name())), ..case });
            }
        }
        bail!(
            "found no call of {} within these limits, and with tensors of at most {} elements; are they contradictory?",
            op.name(),
            self.most_elements
        )
    }

    /// A placed case without values that meets a row of the profile, or if `outside` breaks one condition of it.
    fn sketch<'a>(&'a self, draw: &mut Draw<'a>, op: &Operator, outside: bool) -> Drawn<(Case, Request)> {
        let accepted = self.accepts.get(op.name());
        draw.row = accepted.unwrap_or(draw.row);
        if let Some(profile) = &self.profile {
            let rows = profile.rows(op.name());
            draw.row = &rows[draw.range(0..=rows.len() - 1)];
            let facts: Vec<_> = draw.row.keys().map(String::as_str).collect();
            draw.flipped = (outside && !facts.is_empty()).then(|| draw.pick(&facts));
        }
        let (attrs, inputs) = op.definition().draw(draw)?;
        let inputs = inputs.into_iter().map(Tensor::blank).collect();
        let mut case = Case { profile: self.profile.clone(), ..Case::new(op.clone(), attrs, inputs) };
        let request = case.request();
        match request.valid() {
            Ok(_) if self.can_afford(&request) => place::place(draw, &mut case, &request.outputs, self),
            Ok(_) => return Ok(None),
            Err(mistake @ Error::Failed(_)) => return Err(mistake),
            // Steering by a profile can push a call out of the rules. Otherwise the generator and the rules
            // disagree, and checking the case will say so.
            Err(_) => return Ok(draw.row.is_empty().then_some((case, request))),
        }
        if let Some(row) = accepted
            && broken(row, &case.request().valid()?.facts()).next().is_some()
        {
            return Ok(None);
        }
        if let Some(profile) = &self.profile {
            // Some facts are about strides, so they are taken from the call as it has been placed.
            let facts = case.request().valid()?.facts();
            let is_placed = broken(draw.row, &facts).count() == usize::from(outside)
                && profile.admit(op.name(), &facts).is_err() == outside;
            return Ok(is_placed.then_some((case, request)));
        }
        Ok(Some((case, request)))
    }

    /// A case with values, and with no earlier call.
    fn lone<'a>(&'a self, draw: &mut Draw<'a>, op: &Operator) -> Drawn<Case> {
        let Some((mut case, request)) = self.sketch(draw, op, false)? else { return Ok(None) };
        if let Ok(call) = request.valid() {
            self.fill(&mut case, call, draw.noise())?;
        }
        Ok(Some(case))
    }

    fn valid<'a>(&'a self, draw: &mut Draw<'a>, op: &Operator) -> Drawn<Case> {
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
        let Some(mut case) = self.lone(draw, op)? else { return Ok(None) };
        if draw.budget <= 1200 && draw.chance(12) {
            // A stale cache needs a call much like this one; a race shows best beside one that is not.
            let is_concurrent = draw.chance(30);
            let other = if is_concurrent && draw.chance(70) {
                self.lone(draw, op)?.filter(|unrelated| self.admits(unrelated))
            } else {
                self.sibling(draw, &case)
            };
            case.concurrent = is_concurrent && other.is_some();
            case.earlier.extend(other);
        }
        Ok(Some(case))
    }

    /// The same call with other values and at most one other property, to go before it.
    fn sibling(&self, draw: &mut Draw, case: &Case) -> Option<Case> {
        let mut sibling = case.clone();
        match draw.range(0..=4) {
            0 => {}
            1 => {
                sibling.inputs.iter_mut().for_each(|input| input.data = None);
                place::place(draw, &mut sibling, &case.request().outputs, self);
            }
            2 => sibling = Edit::Dtype(draw.dtype()).apply(case)?,
            _ => {
                let edits = Edit::of_structure(case);
                sibling = (0..6)
                    .find_map(|_| draw.pick(&edits).apply(case).filter(|edited| self.admits(edited)))?;
            }
        }
        sibling.inputs.iter_mut().for_each(|input| input.data = None);
        let request = sibling.request();
        // An edit of an attribute can make the output far larger.
        let call = request.valid().ok().filter(|_| self.can_afford(&request))?;
        self.fill(&mut sibling, call, draw.noise()).ok()?;
        self.admits(&sibling).then_some(sibling)
    }

    fn invalid<'a>(&'a self, draw: &mut Draw<'a>, op: &Operator) -> Drawn<Case> {
        (draw.budget, draw.long_axis) = (draw.pick(&[4, 24]), None);
        let outside = self.profile.is_some() && draw.chance(60);
        Ok(self.sketch(draw, op, outside)?.and_then(|(case, _)| {
            if outside {
                return Some(Case {
                    expect_error: Some(Status::ParamInvalid),
                    breaks: Some("profile".into()),
                    ..case
                });
            }
            invalid::spoil(draw, case)
        }))
    }

    /// Whether a valid call is within the limits on size, and [`MOST_TERMS`].
    fn can_afford(&self, request: &Request) -> bool {
        let output = &request.outputs[0];
        let middle: Vec<_> = output.shape.iter().map(|len| len / 2).collect();
        let terms = || request.valid().map_or(0, |call| call.formula(&middle).terms.len() * output.len());
        let fits = |spec: &Spec| spec.len() <= self.most_elements;
        request.inputs.iter().chain(&request.outputs).all(fits)
            && (output.is_empty() || terms() <= MOST_TERMS)
    }
}

/// Gives hard values to whichever inputs of a valid case have none, and to those of its earlier calls.
pub fn fill(case: &mut Case, seed: u64) {
    let noise = Noise::new(seed).fork(fingerprint(case.summary().as_bytes()));
    if let Ok(call) = case.request().valid() {
        // If an input cannot be made from the others, it keeps drawn values, which are valid too.
        let _ = Scope::default().fill(case, call, noise);
    }
    case.earlier.iter_mut().for_each(|earlier| fill(earlier, seed.wrapping_add(1)));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_earlier_call_is_as_small_as_any() {
        let (scope, op) = (Scope::default(), Operator::built_in("adaptive_max_pool3d").unwrap());
        let input = Tensor::new(Spec::new(DType::F32, [1; 4]), vec![0; 4]);
        // Keeping only the first size would ask for a billion outputs.
        let attrs = serde_json::json!({"output_size": [1000, 1, 1]}).as_object().unwrap().clone();
        let case = Case::new(op.clone(), attrs, vec![input]);
        let siblings: Vec<_> = (0..500)
            .filter_map(|seed| {
                scope.sibling(&mut Draw::new(Noise::new(seed), op.dtypes().into(), &[]), &case)
            })
            .map(|sibling| sibling.request().outputs[0].len())
            .collect();
        assert!(siblings.len() > 100 && siblings.iter().all(|&len| len <= MOST_ELEMENTS));
    }
}
