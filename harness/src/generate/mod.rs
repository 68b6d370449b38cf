//! Draws cases. Each is a function of (seed, operator, index) alone, so threads and shards change nothing.

mod extremes;
mod invalid;
mod magnitudes;
mod place;
mod recipes;
mod sharing;
pub mod values;

use std::sync::Arc;

use anyhow::{Result, bail};

pub use crate::case::Layouts;
use opdiff_contract::profile::{Profile, Row, broken};
use opdiff_contract::{DType, Error, Format, Status};
pub use sharing::sharers;
pub use values::Values;

use self::extremes::{Extreme, with_huge_attribute};
use crate::case::layout::Layout;
use crate::case::write::fingerprint;
use crate::case::{Abilities, Attrs, Tensor};
use crate::limits::DRAWN_TERMS;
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
    /// By operator, the only strides that the backend was seen to take. Others are drawn as rarely.
    pub favoured_layouts: BTreeMap<String, Layouts>,
    /// By operator, the conditions under which the backend takes a call.
    pub accepts: BTreeMap<String, Row>,
    /// The most elements of a drawn tensor.
    pub most_elements: usize,
    pub abilities: Abilities,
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
            favoured_layouts: BTreeMap::new(),
            accepts: BTreeMap::new(),
            most_elements: MOST_ELEMENTS,
            abilities: Abilities::default(),
        }
    }
}

/// `None` to be asked again; an error is a mistake in the operator's definition.
type Drawn<T> = Result<Option<T>, Error>;

/// The most elements of a drawn tensor unless the user says otherwise.
pub const MOST_ELEMENTS: usize = 1 << 19;
/// The bytes that checking a drawn case may take, or three for each of `most_elements` if that is more.
const MEMORY: usize = 6_000_000_000;
/// One case in this many may have a dtype or strides that the backend is not known to take.
const PROBES: usize = 20;
const EXTREME_ATTEMPTS: usize = 12;

impl Scope {
    /// Whether there is room for lengths that an `f32` cannot count, and so time for the costliest extremes.
    pub fn is_large_tier(&self) -> bool {
        self.most_elements > 1 << 24
    }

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
            case.settle();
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
            && (!self.abilities.aligned || case.is_aligned())
    }

    /// Case number `index` of `op`, which must have some [`Scope::dtypes_of`].
    pub fn case(&self, seed: u64, op: &Operator, index: u64) -> Result<Case> {
        let noise = Noise::new(seed).fork(fingerprint(op.name().as_bytes())).fork(index);
        let mut draw = Draw::new(noise, self.asked_dtypes(op), &self.formats);
        let is_favoured = |dtype: &DType| self.favoured.get(op.name()).is_some_and(|own| own.contains(dtype));
        draw.ceiling = self.most_elements;
        let is_probe = noise.fork(0).one_in(PROBES);
        if self.dtypes.is_empty() && self.dtypes_of(op).iter().any(is_favoured) && !is_probe {
            draw.dtypes.retain(is_favoured);
        }
        let favoured = self.favoured_layouts.get(op.name()).filter(|_| !is_probe);
        draw.layouts = favoured.map_or(self.layouts, |favoured| favoured.narrowed(self.layouts));
        let extreme = Extreme::draw(noise.fork(1), self);
        let wants_invalid = self.invalid && draw.chance(6);
        for attempt in 0..5000 {
            // Some profiles have no call just outside them that the generator can reach.
            let drawn = if wants_invalid && attempt < 100 {
                self.invalid(&mut draw, op)
            } else {
                // Nor has every operator a call at each extreme.
                self.valid(&mut draw, op, extreme.filter(|_| attempt < EXTREME_ATTEMPTS))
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
        if draw.has_huge_attribute {
            let most = draw.most_elements;
            let is_valid = |attrs: &Attrs| {
                let request = Request::new(op, attrs, case.input_specs(), None);
                request.valid().is_ok_and(|call| call.work() <= Some(DRAWN_TERMS as u64))
                    && request.largest() <= most
                    && self.can_afford(&request)
            };
            let Some(attrs) = (0..6).find_map(|_| with_huge_attribute(draw, &case).filter(is_valid)) else {
                return Ok(None);
            };
            case.attrs = attrs;
        }
        let request = case.request();
        match request.valid() {
            Ok(_) if request.largest() <= draw.most_elements && self.can_afford(&request) => {
                place::place(draw, &mut case, &request.outputs, self)
            }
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
            sharing::share(draw, &mut case, &request, &self.abilities);
            if draw.is_grid && !self.can_afford(&case.request()) {
                return Ok(None);
            }
            self.fill(&mut case, call, draw.noise())?;
        }
        Ok(Some(case))
    }

    fn valid<'a>(&'a self, draw: &mut Draw<'a>, op: &Operator, extreme: Option<Extreme>) -> Drawn<Case> {
        // A thin shape reaches lengths past 2^8, 2^11 and 2^15 cheaply.
        (draw.budget, draw.long_axes) = match draw.weighted(&[130, 520, 250, 45, 30, 20, 2]) {
            0 => (16, vec![]),
            1 => (200, vec![]),
            2 => (1200, vec![]),
            3 => (6000, vec![]),
            4 => (1500, vec![draw.range(255..=600)]),
            5 => (9000, vec![draw.range(2047..=8200)]),
            _ => (40_000, vec![(1 << 15) + draw.range(1..=300usize)]),
        };
        (draw.is_grid, draw.offsets_past, draw.most_elements) = (false, None, usize::MAX);
        draw.has_huge_attribute = extreme == Some(Extreme::HugeAttribute);
        extreme.iter().for_each(|extreme| extreme.aim(draw));
        let Some(mut case) = self.lone(draw, op)? else { return Ok(None) };
        if extreme == Some(Extreme::WideAgain) || draw.budget <= 1200 && draw.chance(12) {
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

    /// The very same call, or one with other values and at most one other property, to go before it.
    fn sibling(&self, draw: &mut Draw, case: &Case) -> Option<Case> {
        let mut sibling = case.clone();
        match draw.weighted(&[if draw.long_axes.is_empty() { 1 } else { 4 }, 1, 1, 2]) {
            0 if draw.chance(50) => return Some(sibling),
            0 => {}
            1 => {
                sibling.inputs.iter_mut().for_each(|input| input.data = None);
                place::place(draw, &mut sibling, &case.request().outputs, self);
                sharing::share(draw, &mut sibling, &case.request(), &self.abilities);
            }
            2 => sibling = Edit::Dtype(draw.dtype()).apply(case)?,
            _ => {
                let edits = Edit::of_structure(case);
                sibling = (0..6)
                    .find_map(|_| draw.pick(&edits).apply(case).filter(|edited| self.admits(edited)))?;
            }
        }
        sibling.inputs.iter_mut().for_each(|input| input.data = None);
        if self.layouts == Layouts::ChannelsLast {
            // An edit gives one-long axes the strides that row-major order would.
            sibling
                .tensors_mut()
                .for_each(|own| own.spec = Layout::channels_last(own.spec.rank()).apply(&own.spec));
        }
        let request = sibling.request();
        // An edit of an attribute can make the output far larger.
        let call = request.valid().ok().filter(|_| self.can_afford(&request))?;
        self.fill(&mut sibling, call, draw.noise()).ok()?;
        self.admits(&sibling).then_some(sibling)
    }

    fn invalid<'a>(&'a self, draw: &mut Draw<'a>, op: &Operator) -> Drawn<Case> {
        (draw.budget, draw.long_axes) = (draw.pick(&[4, 24]), Vec::new());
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

    /// Whether a valid call is within the limits on size and on terms.
    fn can_afford(&self, request: &Request) -> bool {
        request.largest() <= self.most_elements
            && request.memory().is_ok_and(|bytes| bytes <= MEMORY.max(self.most_elements.saturating_mul(3)))
            && request.terms() <= DRAWN_TERMS.max(self.most_elements.saturating_mul(2))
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
    use opdiff_contract::Spec;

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
