//! Holds a call against a signature, and works out its named lengths.

use std::collections::BTreeMap;

use opdiff_contract::{DType, Error, Format, Spec};
use serde_json::Value;

use super::attr::Takes;
use super::declared::Declared;
use super::shape::{Axes, Expression, Lengths, Slack, member};
use super::{Attributes, Signature};
use crate::case::Attrs;
use crate::operator::{Definition, Length, TiedAxis};
use crate::scalar;
use crate::sorting;
use crate::text::listed;

/// One axis of an input, with what the signature says of it.
pub struct Site {
    pub input: usize,
    pub axis: usize,
    pub len: i64,
    pub expression: Expression,
    pub slack: Slack,
}

/// For each group of each input, how many of its axes that input has.
type GroupRanks = Vec<(String, usize)>;

fn most_axes(partial: &GroupRanks) -> BTreeMap<String, usize> {
    let mut ranks = BTreeMap::new();
    for (group, rank) in partial {
        let most: &mut usize = ranks.entry(group.clone()).or_default();
        *most = (*rank).max(*most);
    }
    ranks
}

/// A call that meets the signature.
pub struct Binding {
    pub attributes: Attributes,
    pub sites: Vec<Site>,
    partial: GroupRanks,
}

impl Binding {
    /// Whether some axis is broadcast, or shorter than its name.
    pub fn has_short_axis(&self) -> bool {
        let Attributes { lengths, ranks, .. } = &self.attributes;
        self.sites.iter().any(|site| site.len != site.expression.value(lengths))
            || self
                .partial
                .iter()
                .any(|(group, has)| (*has..ranks[group]).any(|at| lengths[&member(group, at)] != 1))
    }
}

pub fn require(holds: bool, rule: &str, reason: impl FnOnce() -> String) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::invalid(rule, reason())) }
}

impl Declared {
    /// The attributes of a call with these `inputs`, with the defaults filled in.
    pub fn with_defaults(&self, given: &Attrs, inputs: &[Spec]) -> Attrs {
        let dtype = self.call_input(inputs).map(|input| input.dtype);
        let filled = self.signature.attrs.iter().filter_map(|(name, attr)| {
            Some((name.clone(), given.get(name).or(attr.default_for(dtype))?.clone()))
        });
        filled.collect()
    }

    /// The first input that has the call's dtype.
    pub fn call_input<'a>(&self, inputs: &'a [Spec]) -> Option<&'a Spec> {
        inputs.get(self.signature.inputs.iter().position(|input| !input.1.has_own_dtype())?)
    }

    pub fn bind(&self, given: &Attrs, inputs: &[Spec]) -> Result<Binding, Error> {
        let mut binding = self.bind_shapes(given, inputs)?;
        self.check_rules(&binding, inputs)?;
        self.compute(&mut binding.attributes, true)?;
        Ok(binding)
    }

    /// All of [`Declared::bind`] that runs none of the definition's own functions.
    pub fn bind_shapes(&self, given: &Attrs, inputs: &[Spec]) -> Result<Binding, Error> {
        let values = self.with_defaults(given, inputs);
        for (name, attr) in &self.signature.attrs {
            let value =
                values.get(name).ok_or_else(|| Error::missing(name, "this attribute has no default"))?;
            require(attr.admits(value), name, || format!("must be {}, got {value}", attr.describe()))?;
        }
        let dtype = self.check_inputs(inputs, &values)?;
        for (name, _) in
            self.signature.attrs.iter().filter(|attr| matches!(attr.1.takes, Takes::Quantization))
        {
            let Some(zero_point) = values[name]["zero_point"].as_i64() else { continue };
            let fits = |[least, most]: [i128; 2]| (least..=most).contains(&zero_point.into());
            require(dtype.is_integer() && fits(scalar::integer_range(dtype)), name, || {
                format!("it needs a call of integers that hold its zero point; got {dtype} and {zero_point}")
            })?;
        }
        let mut axes = BTreeMap::new();
        for (name, n) in self.axis_attributes() {
            axes.insert(name.to_owned(), from_front(name, &values[name], inputs[n].rank())?);
        }
        let axis_lists = self.axis_lists(&values, inputs)?;
        let (partial, sites) = self.sites(inputs, &axes)?;
        let ranks = most_axes(&partial);
        let integers = values.iter().filter_map(|(name, value)| Some((name.clone(), Value::as_i64(value)?)));
        let lengths = solve(&sites, sorting::map_of(integers));
        for Site { input, axis, len, expression, slack } in &sites {
            let named = expression.value(&lengths);
            require(slack.admits(*len, named), "shape", || {
                let (name, shape) = (&self.signature.inputs[*input].0, &self.shapes.inputs[*input].text);
                format!("axis {axis} of {name} [{shape}] is {len} long, but {expression} is {named}")
            })?;
        }
        let names = self.signature.inputs.iter().enumerate();
        let shapes = sorting::map_of(
            names.map(|(n, own)| (own.0.clone(), inputs.get(n).map(|spec| spec.shape.clone()))),
        );
        Ok(Binding {
            attributes: Attributes { dtype, values, lengths, ranks, axes, axis_lists, shapes },
            sites,
            partial,
        })
    }

    fn axis_lists(&self, values: &Attrs, inputs: &[Spec]) -> Result<BTreeMap<String, Vec<usize>>, Error> {
        let mut lists = BTreeMap::new();
        for (name, attr) in &self.signature.attrs {
            let Takes::AxesOf(input) = &attr.takes else { continue };
            let rank = self.signature.position(input).map_or(0, |n| inputs[n].rank());
            let mut axes: Vec<_> = match values[name].as_array() {
                Some(list) => {
                    list.iter().map(|axis| from_front(name, axis, rank)).collect::<Result<_, _>>()?
                }
                None => (0..rank).collect(),
            };
            sorting::sort(&mut axes);
            require(axes.is_sorted_by(|a, b| a < b), name, || format!("{} repeats an axis", values[name]))?;
            lists.insert(name.clone(), axes);
        }
        Ok(lists)
    }

    /// Checks all of the inputs but their shapes, and gives the call's dtype.
    fn check_inputs(&self, inputs: &[Spec], values: &Attrs) -> Result<DType, Error> {
        let Signature { name: op, inputs: declared, dtypes, .. } = &self.signature;
        let (least, most) = (self.signature.required_inputs().len(), declared.len());
        let count = || {
            let range = if least == most { most.to_string() } else { format!("{least} to {most}") };
            format!("{op} takes {range}, got {}", inputs.len())
        };
        let Some(first) = self.call_input(inputs).filter(|_| inputs.len() >= least) else {
            return Err(Error::missing("inputs", count()));
        };
        require(inputs.len() <= most, "inputs", count)?;
        inputs.iter().try_for_each(Spec::check)?;
        require(dtypes.contains(&first.dtype), "dtype", || {
            format!("{op} takes {}; got {}", listed(dtypes), first.dtype)
        })?;
        for (spec, (name, input)) in inputs.iter().zip(declared) {
            let wanted = input.dtype_in(first.dtype, values);
            require(spec.dtype == wanted, "dtype", || {
                format!("{name} must be {wanted}, got {}", spec.dtype)
            })?;
            require(spec.format == Format::ND, "format", || {
                format!("{name} must be ND, got {}", spec.format)
            })?;
        }
        Ok(first.dtype)
    }

    /// Shares out each input's axes among the words of its shape.
    fn sites(
        &self,
        inputs: &[Spec],
        axes: &BTreeMap<String, usize>,
    ) -> Result<(GroupRanks, Vec<Site>), Error> {
        let (mut fixed, mut partial, mut sites) = (BTreeMap::<&str, usize>::new(), Vec::new(), Vec::new());
        for (input, (shape, spec)) in self.shapes.inputs.iter().zip(inputs).enumerate() {
            let is_fixed = |(group, slack): (&String, Slack)| {
                fixed.get_key_value(group.as_str()).filter(|_| slack != Slack::Broadcast)
            };
            let mut own =
                sorting::map_of(shape.groups().filter_map(is_fixed).map(|(&group, &rank)| (group, rank)));
            if let (Some(axis), [(first, _), _, ..]) =
                (self.signature.axis_of(input), &shape.groups().collect::<Vec<_>>()[..])
            {
                let before = shape.parts.iter().take_while(|part| matches!(part.0, Axes::One(_))).count();
                own.entry(first).or_insert(axes[axis].saturating_sub(before));
            }
            let taken = shape.expressions().count()
                + shape.groups().filter_map(|group| own.get(group.0.as_str())).sum::<usize>();
            let own_axes =
                shape.axes(|group| own.get(group).copied().unwrap_or(spec.rank().saturating_sub(taken)));
            require(own_axes.len() == spec.rank(), "rank", || {
                format!(
                    "{} must be [{}], with {} axes here; got {:?}",
                    self.signature.inputs[input].0,
                    shape.text,
                    own_axes.len(),
                    spec.shape
                )
            })?;
            for (group, slack) in shape.groups() {
                let rank = own.get(group.as_str()).copied().unwrap_or(spec.rank().saturating_sub(taken));
                fixed.extend((slack != Slack::Broadcast).then_some((group.as_str(), rank)));
                partial.push((group.clone(), rank));
            }
            let placed = own_axes.into_iter().zip(&spec.shape).enumerate();
            sites.extend(placed.map(|(axis, ((expression, slack), &len))| Site {
                input,
                axis,
                len: len as i64,
                expression,
                slack,
            }));
        }
        let ranks = most_axes(&partial);
        for (group, rank) in fixed {
            require(ranks[group] == rank, "rank", || {
                format!("{group} has {rank} axes, so {} cannot broadcast to it", ranks[group])
            })?;
        }
        Ok((partial, sites))
    }

    pub fn check_rules(&self, binding: &Binding, inputs: &[Spec]) -> Result<(), Error> {
        let lengths = &binding.attributes.lengths;
        for (name, values) in &self.signature.lengths {
            let is_listed = usize::try_from(lengths[name]).is_ok_and(|len| values.contains(&len));
            require(is_listed, "shape", || format!("{name} cannot be {}", lengths[name]))?;
        }
        for (n, limit) in self.shapes.index_limits.iter().enumerate().take(inputs.len()) {
            let has_positions =
                inputs[n].is_empty() || limit.as_ref().is_none_or(|limit| limit.value(lengths) > 0);
            require(has_positions, "shape", || {
                format!("{} has nothing to point at", self.signature.inputs[n].0)
            })?;
        }
        for (rule, holds) in &self.signature.rules {
            let holds = self.ask("rule", rule, || holds(&binding.attributes))?;
            require(holds, "shape", || format!("a call is valid only if {rule}"))?;
        }
        Ok(())
    }

    /// The lengths by which the call can shrink, each with the axes that must shrink with it.
    pub fn ties(&self, binding: &Binding) -> Vec<Length> {
        let Attributes { lengths, values, .. } = &binding.attributes;
        let by_axis =
            |site: &Site| format!("axis {} of {} =", site.axis, self.signature.inputs[site.input].0);
        let is_full = |site: &&Site| site.len == site.expression.value(lengths);
        let named = lengths.iter().filter(|length| !self.is_computed(length.0)).filter_map(|(name, &len)| {
            let sites: Vec<_> = binding
                .sites
                .iter()
                .filter(is_full)
                .filter(|site| site.expression.names().any(|own| own == name))
                .collect();
            let tied = |site: &&Site| TiedAxis {
                input: site.input,
                axis: site.axis,
                step: site.expression.step(name, lengths),
            };
            let attribute = values.contains_key(name).then(|| name.clone());
            let is_plain = self.shapes.names.contains(name) && !name.starts_with('_')
                || attribute.is_some() && !sites.is_empty();
            let allowed = self.signature.lengths.iter().filter(|own| own.0 == *name);
            Some(Length {
                label: if is_plain { format!("{name} =") } else { by_axis(sites.first()?) },
                len: usize::try_from(len).ok()?,
                attribute,
                axes: sites.iter().map(tied).collect(),
                shorter: allowed.flat_map(|own| own.1.range(..len as usize)).copied().collect(),
            })
        });
        // An axis that may be shorter than its name, or broadcast, also shrinks alone.
        let loose = binding.sites.iter().filter(|site| site.slack != Slack::None).map(|site| Length {
            label: format!("{} alone =", by_axis(site).trim_end_matches(" =")),
            len: site.len as usize,
            axes: vec![TiedAxis { input: site.input, axis: site.axis, step: 1 }],
            shorter: Vec::new(),
            attribute: None,
        });
        named.chain(loose).collect()
    }
}

fn from_front(name: &str, axis: &Value, rank: usize) -> Result<usize, Error> {
    let (axis, rank) = (axis.as_i64().unwrap_or(0), rank as i64);
    require((-rank..rank).contains(&axis), name, || format!("{axis} is outside rank {rank}"))?;
    Ok(axis.rem_euclid(rank) as usize)
}

/// Adds the lengths that the `sites` imply to the `known` ones. Whether all sites agree is not checked.
fn solve(sites: &[Site], mut known: Lengths) -> Lengths {
    // An axis that may broadcast says least when it is one long, and of shorter ones the longest says most.
    let mut by_trust: Vec<_> = sites.iter().collect();
    sorting::sort_by_key(&mut by_trust, |site| {
        (
            site.slack,
            site.slack == Slack::Broadcast && site.len == 1,
            -site.len * i64::from(site.slack == Slack::Shorter),
        )
    });
    while let Some((site, name)) =
        by_trust.iter().find_map(|site| Some((site, site.expression.sole_unknown(&known)?)))
    {
        let (rest, step) = (site.expression.value(&known), site.expression.step(name, &known));
        known.insert(name.clone(), site.len.saturating_sub(rest).checked_div(step).unwrap_or(0).max(0));
    }
    known
}
