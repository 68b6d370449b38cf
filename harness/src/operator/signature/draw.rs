//! Draws calls from a signature alone.

use std::collections::BTreeMap;

use opdiff_contract::{DType, Error, MAX_RANK, Spec};
use serde_json::{Value, json};

use super::attr::Takes;
use super::bind::require;
use super::declared::{Declared, Reference};
use super::facts::given_fact;
use super::shape::{Axes, Expression, Lengths, Slack};
use super::values::{draw_axes, draw_in_span, draw_value};
use crate::case::{Attrs, Tensor};
use crate::operator::{Case, Definition, Draw};
use crate::sorting::{self, map_of};

/// The widths of real models' layers and vocabularies, and those just past a block.
const WIDTHS: [usize; 16] =
    [256, 384, 512, 513, 768, 1024, 1025, 2048, 2049, 4096, 4097, 8192, 11_008, 32_000, 50_257, 128_256];
/// About the most steps that a reference takes for one drawn call.
const MOST_WORK: usize = 1 << 20;
/// The budget of the few calls that are large along every axis, as those of real models are.
const BULK: usize = 1 << 16;
/// What an operator that counts its own steps may spend on each element of the budget.
const STEPS_PER_ELEMENT: usize = 48;
const ATTEMPTS: usize = 2000;
/// After these, a signature is taken to have no call with such a grid, or none as large at all.
const GRID_ATTEMPTS: usize = 30;
const LARGE_ATTEMPTS: usize = 200;

impl Declared {
    pub fn draw_call(&self, draw: &mut Draw) -> Result<(Attrs, Vec<Spec>), Error> {
        if draw.budget >= 200 && draw.long_axes.is_empty() && !draw.has_huge_attribute && draw.chance(2) {
            draw.budget = BULK;
        }
        let mut refusal = Error::invalid("shape", "an axis would be negative");
        for attempt in 0..ATTEMPTS {
            if attempt == if draw.is_grid { GRID_ATTEMPTS } else { LARGE_ATTEMPTS } {
                (draw.budget, draw.long_axes, draw.is_grid) = (draw.budget.min(200), Vec::new(), false);
            }
            // A signature may need more room than the smallest calls get.
            let budget = draw.budget + attempt * attempt / 50;
            let Some((mut attrs, inputs)) = self.sketch(draw, budget) else { continue };
            match self.complete(draw, &mut attrs, inputs, budget) {
                Ok(inputs) => return Ok((attrs, inputs)),
                Err(mistake @ Error::Failed(_)) => return Err(mistake),
                Err(other) => refusal = other,
            }
        }
        let reason = if let Error::Refused { reason, .. } = refusal { reason } else { refusal.to_string() };
        Err(self
            .mistake(format_args!("its lengths cannot be met; in the last of {ATTEMPTS} tries, {reason}")))
    }

    /// Gives a sketch the attributes and axes that depend on its lengths, and refuses it unless it is then a valid call.
    fn complete(
        &self,
        draw: &mut Draw,
        attrs: &mut Attrs,
        inputs: Vec<Spec>,
        budget: usize,
    ) -> Result<Vec<Spec>, Error> {
        let late: Vec<_> = self
            .signature
            .attrs
            .iter()
            .filter_map(|(name, attr)| Some((name, attr, attr.span.as_ref()?)))
            .collect();
        if !late.is_empty() {
            let mut call = self.bind_shapes(attrs, &inputs)?.attributes;
            for (name, attr, span) in late {
                if let Some(twin) =
                    attr.twin.as_ref().filter(|_| !draw.row.contains_key(name) && draw.chance(70))
                {
                    attrs[name] = call.values[twin].clone();
                    call.values[name] = attrs[name].clone();
                    continue;
                }
                // Kernels have paths of their own for the defaults.
                let default = attr.default_for(Some(call.dtype));
                if let Some(default) = default.filter(|_| !draw.row.contains_key(name) && draw.chance(35)) {
                    call.values[name] = default.clone();
                    attrs.shift_remove(name);
                    continue;
                }
                let value = self.ask("range of", name, || {
                    draw_in_span(draw, name, &attr.takes, &|at| span.0(&call, at))
                })?;
                call.values[name] = value.clone();
                attrs[name] = value;
            }
        }
        let inputs = self.fitted(attrs, &inputs)?;
        let binding = self.bind(attrs, &inputs)?;
        if let Some(steps) = &self.signature.steps {
            let most = (STEPS_PER_ELEMENT * budget).min(2 * MOST_WORK);
            let steps = self.ask("function", "steps", || steps(&binding.attributes))?;
            require(steps <= most as f64, "shape", || format!("the reference would take {steps} steps"))?;
        }
        // Only running a foreign reference shows its outputs, which must not be tried on just any size.
        let fits = matches!(self.reference, Reference::Reals(_))
            || inputs.iter().all(|input| input.len() <= draw.ceiling);
        require(fits, "shape", || format!("an input has more than {} elements", draw.ceiling))?;
        self.check_foreign(&binding, &inputs)?;
        Ok(inputs)
    }

    /// A call that meets the shapes, but perhaps not the rules.
    fn sketch(&self, draw: &mut Draw, budget: usize) -> Option<(Attrs, Vec<Spec>)> {
        let dtype = draw.dtype();
        let mut attrs: Attrs = self
            .signature
            .attrs
            .iter()
            .map(|(name, attr)| match self.usual(name) {
                Some(usual) => (name.clone(), draw.int(name, |draw| draw.pick(usual) as i64).into()),
                None => (name.clone(), draw_value(draw, name, &attr.takes, dtype)),
            })
            .collect();
        let ranks = self.draw_ranks(draw);
        let is_given =
            |(name, input): &&(String, super::Input)| !input.is_optional || draw.flag(&given_fact(name), 55);
        let given = self.signature.inputs.iter().take_while(is_given).count();
        let axes: Vec<_> =
            self.shapes.inputs[..given].iter().map(|shape| shape.axes(|group| ranks[group])).collect();
        let integers = map_of(attrs.iter().filter_map(|(name, value)| Some((name.clone(), value.as_i64()?))));
        let lengths = self.draw_lengths(draw, &axes, integers, budget);

        let is_loose = draw.flag("broadcasts", 60);
        let mut inputs = Vec::new();
        for ((axes, shape), (_, input)) in axes.iter().zip(&self.shapes.inputs).zip(&self.signature.inputs) {
            let len = |(expression, slack): &(Expression, Slack)| {
                let len = usize::try_from(expression.value(&lengths)).ok()?;
                Some(match slack {
                    Slack::Broadcast if is_loose && draw.chance(30) => 1,
                    Slack::Shorter if is_loose && len > 1 && draw.chance(30) => draw.range(1..=len),
                    Slack::None | Slack::Broadcast | Slack::Shorter => len,
                })
            };
            let mut lens = axes.iter().map(len).collect::<Option<Vec<_>>>()?;
            if let Some((Axes::Group(group), Slack::Broadcast)) =
                shape.parts.first().filter(|_| is_loose && draw.chance(30))
            {
                lens.drain(..draw.range(0..=ranks[group]));
            }
            inputs.push(Spec::new(input.dtype_in(dtype, &attrs), lens));
        }
        for (name, n) in self.axis_attributes() {
            let (shape, rank) = (&self.shapes.inputs[n], inputs[n].rank() as i64);
            let axis = match shape.groups().collect::<Vec<_>>()[..] {
                [(first, _), _, ..] => {
                    (shape.parts.iter().take_while(|part| matches!(part.0, Axes::One(_))).count()
                        + ranks[first]) as i64
                }
                _ => draw.range(0..=(rank - 1).max(0)),
            };
            attrs[name] = draw.choose(name, &[axis, axis, axis - rank]).into();
        }
        for (name, attr) in self.signature.attrs.iter().filter(|attr| attr.1.span.is_none()) {
            if let Takes::AxesOf(input) = &attr.takes {
                attrs[name] = draw_axes(draw, name, inputs[self.signature.position(input).ok()?].rank());
            }
            let is_left_out = match attr.default_for(Some(dtype)) {
                Some(Value::Null) => {
                    let drawn = &attrs[name];
                    drawn.is_null() || draw.choose(name, &[&Value::Null, drawn, drawn]).is_null()
                }
                Some(default) => (attrs[name] == *default || draw.chance(3)) && draw.chance(50),
                None => false,
            };
            if is_left_out {
                attrs.shift_remove(name);
            }
        }
        let values = self.with_defaults(&attrs, &inputs);
        for (spec, (_, input)) in inputs.iter_mut().zip(&self.signature.inputs) {
            spec.dtype = input.dtype_in(dtype, &values);
        }
        Some((attrs, inputs))
    }

    fn draw_ranks(&self, draw: &mut Draw) -> BTreeMap<String, usize> {
        let mut ranks = BTreeMap::new();
        for shape in &self.shapes.inputs {
            let room = MAX_RANK.saturating_sub(shape.expressions().count());
            let weights: &[u32] = match (shape.groups().count(), shape.expressions().count()) {
                (2.., _) => &[10, 9, 3, 1],
                (_, 0) => &[1, 12, 14, 8, 4, 1, 1],
                (_, 1) => &[8, 20, 8, 3, 1, 1],
                _ => &[20, 14, 6, 1, 1],
            };
            for (group, _) in shape.groups() {
                let is_absent = self.is_computed(group) || draw.pinned(group) == Some(&1.into());
                ranks
                    .entry(group.clone())
                    .or_insert_with(|| if is_absent { 0 } else { draw.weighted(weights).min(room) });
            }
        }
        ranks
    }

    /// Gives every name in the inputs' `axes` a length. They take turns, in random order, at the `budget` of
    /// each input that they stand in.
    fn draw_lengths(
        &self,
        draw: &mut Draw,
        axes: &[Vec<(Expression, Slack)>],
        mut lengths: Lengths,
        budget: usize,
    ) -> Lengths {
        let names_in = |axes: &[(Expression, Slack)]| {
            axes.iter().flat_map(|axis| axis.0.names().cloned()).collect::<Vec<_>>()
        };
        let by_input: Vec<_> = axes.iter().map(|axes| names_in(axes)).collect();
        let is_grid = draw.is_grid;
        for (name, usual) in self.signature.usual.iter().filter(|_| !is_grid) {
            lengths.entry(name.clone()).or_insert_with(|| {
                draw.int(name, |draw| self.nearest_allowed(name, draw.pick(usual)) as i64)
            });
        }
        let mut open: Vec<_> =
            by_input.iter().flatten().filter(|name| !lengths.contains_key(*name)).cloned().collect();
        sorting::sort(&mut open);
        open.dedup();
        let mut open = draw.shuffled(open);
        let is_named = |name: &String| self.shapes.names.contains(name);
        let is_bulky = draw.budget == BULK && !is_grid;
        if is_grid {
            if draw.chance(40) {
                sorting::sort_by_key(&mut open, |name| by_input.iter().flatten().position(|own| own == name));
            }
        } else if is_bulky || draw.chance(70) {
            // Kernels tile the axes that have names, and mostly just loop over the others.
            sorting::sort_by_key(&mut open, |name| !is_named(name));
        }

        let mut long = draw.long_axes.clone();
        for len in long.iter_mut().filter(|_| !is_grid) {
            let near: Vec<_> =
                WIDTHS.into_iter().filter(|&width| width / 2 <= budget && *len / 3 < width).collect();
            if !near.is_empty() && !draw.chance(50) {
                *len = draw.pick(&near);
            }
        }
        let (is_tiled, is_aligned) =
            (budget >= 1000 && draw.chance(50), draw.chance(if is_bulky { 50 } else { 30 }));
        let mut work =
            (budget * budget.isqrt()).min(if is_bulky { MOST_WORK } else { MOST_WORK / 4 }).max(budget);
        if self.signature.steps.is_some() && !is_bulky {
            work = usize::MAX;
        }
        for (turn, name) in open.iter().enumerate() {
            let used = |names: &Vec<String>| {
                names
                    .iter()
                    .filter_map(|own| lengths.get(own))
                    .fold(1usize, |used, &len| used.saturating_mul(len.max(1) as usize))
            };
            let room =
                by_input.iter().filter(|names| names.contains(name)).map(|names| budget / used(names)).min();
            let most = room.unwrap_or(1).min(work).max(1);
            let natural =
                match long.pop() {
                    Some(len) => len,
                    None if is_bulky && is_named(name) => {
                        // Each later length must still get two tiles of 16, and a lone one leaves room for rows.
                        let later = open[turn + 1..].iter().filter(|name| is_named(name)).count() as u32;
                        let share = (work / 32usize.saturating_pow(later))
                            .min(if self.shapes.names.len() == 1 { BULK / 8 } else { 256 });
                        let len =
                            (most.min(share) >> draw.pick(&[0, 0, 1, 1, 1, 2])).next_multiple_of(16).max(16);
                        if is_aligned { len } else { len + draw.pick(&[1, 1, 7, 15]) }
                    }
                    None if is_bulky => draw.range(most.div_ceil(2)..=most),
                    None if is_tiled && is_named(name) && most > 16 => {
                        let len = past_tiles(draw, most);
                        if is_aligned { len.next_multiple_of(16) } else { len }
                    }
                    None => draw.length(most),
                };
            let len = draw.near(name, self.nearest_allowed(name, natural) as i64);
            work /= len.max(1) as usize;
            lengths.insert(name.clone(), len);
        }
        let unnamed: Vec<_> = open.iter().filter(|name| !is_named(name)).collect();
        if !unnamed.is_empty() && draw.flag("empty", 2) {
            lengths.insert(draw.pick(&unnamed).clone(), 0);
        }
        lengths
    }

    pub fn usual(&self, name: &str) -> Option<&[usize]> {
        self.signature.usual.iter().find(|own| own.0 == name).map(|own| &own.1[..])
    }

    fn nearest_allowed(&self, name: &str, len: usize) -> usize {
        let allowed = self.signature.lengths.iter().find(|own| own.0 == name).map(|own| &own.1);
        allowed.and_then(|allowed| allowed.range(len..).next().or(allowed.last())).copied().unwrap_or(len)
    }

    /// Breaks one rule of the signature in a valid case, and names it.
    pub fn spoil_call(&self, draw: &mut Draw, case: &mut Case) -> Option<String> {
        let n = draw.range(0..=case.inputs.len() - 1);
        let mut spec = case.inputs[n].spec.clone();
        match (self.signature.axis_of(n), draw.range(0..=2)) {
            (Some(name), 0) => {
                let rank = spec.rank() as i64;
                case.attrs.insert(name.clone(), json!(draw.pick(&[rank, -rank - 1, i64::MAX])));
                return Some(name.clone());
            }
            (_, 1) => {
                spec.dtype =
                    Some(draw.pick(&[DType::F32, DType::F16])).filter(|&other| other != spec.dtype)?
            }
            _ => *spec.shape.last_mut()? += 2,
        }
        case.inputs[n] = Tensor::blank(spec.packed());
        // Whether the others were tied to it, only the signature can say.
        let Err(Error::Refused { rule, .. }) = self.bind(&case.attrs, &case.input_specs()) else {
            return None;
        };
        Some(rule)
    }
}

/// A length of at most `most`: some whole tiles, and one element less, none more, one more or a tail.
fn past_tiles(draw: &mut Draw, most: usize) -> usize {
    let tile = 1 << draw.range(3..=most.ilog2().min(10));
    let whole = tile * draw.range(1..=(most / tile).min(3));
    let tail = draw.range(2..=tile - 1);
    draw.pick(&[whole - 1, whole, whole + 1, whole + 1, whole + tail])
}
