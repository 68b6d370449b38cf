//! Profiles narrow the valid calls to those a target accepts, and name the route it would take.
//!
//! A profile is data. A call is boiled down to named [`Facts`], and the profile lists [`Row`]s of
//! conditions on them. It never changes a result.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::ops::Form;
use crate::{Call, Error, Op, Spec};

/// Named properties of a valid call.
#[derive(Clone, Debug, Default)]
pub struct Facts(Map<String, Value>);

impl Facts {
    /// The facts of a call that has passed [`Call::check`].
    pub fn of<O: Op>(call: &Call<O>) -> Self {
        let mut facts = Self::of_tensors(&call.inputs, &call.outputs);
        let attrs = serde_json::to_value(&call.attrs).unwrap_or_default();
        for attribute in O::ATTRIBUTES {
            let value = &attrs[attribute.name];
            facts = facts.with(attribute.name, value);
            if attribute.form == Form::Ints {
                facts = facts.with(&format!("{}_count", attribute.name), value.as_array().map(Vec::len));
            }
        }
        facts.0.extend(call.attrs.facts(&call.inputs, &call.outputs).0);
        facts
    }

    /// The facts that every call has.
    pub const COMMON: [&str; 7] =
        ["dtype", "format", "rank", "elements", "empty", "empty_output", "output_packed"];

    /// The [`Facts::COMMON`] ones of a valid call.
    pub fn of_tensors(inputs: &[Spec], outputs: &[Spec]) -> Self {
        Self::default()
            .with("dtype", inputs[0].dtype)
            .with("format", inputs[0].format)
            .with("rank", inputs.iter().map(Spec::rank).max())
            .with("elements", inputs.iter().map(Spec::len).max())
            .with("empty", inputs.iter().any(Spec::is_empty))
            .with("empty_output", outputs[0].is_empty())
            .with("output_packed", outputs.iter().all(Spec::is_packed))
    }

    /// The name of every fact that calls of `O` have.
    pub fn names<O: Op>() -> Vec<String> {
        let attributes = O::ATTRIBUTES.iter().map(|attribute| &attribute.name);
        let lists = O::ATTRIBUTES.iter().filter(|attribute| attribute.form == Form::Ints);
        let named = Self::COMMON.iter().chain(attributes).chain(O::FACTS).map(|name| name.to_string());
        named.chain(lists.map(|list| format!("{}_count", list.name))).collect()
    }

    /// Adds or replaces a fact.
    #[must_use]
    pub fn with(mut self, name: &str, value: impl Serialize) -> Self {
        self.0.insert(name.into(), serde_json::to_value(value).unwrap_or_default());
        self
    }

    /// The value of a fact; null if there is none.
    pub fn get(&self, name: &str) -> &Value {
        self.0.get(name).unwrap_or(&Value::Null)
    }
}

/// Limits on an integer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Bounds {
    /// The least it may be.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min: Option<i64>,
    /// The most it may be.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<i64>,
    /// What it must be a multiple of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub multiple_of: Option<i64>,
}

/// What one fact must be. Of a list, such as `kernel`, every value must be so.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, try_from = "Value")]
#[non_exhaustive]
pub enum Condition {
    /// Written as a list, or as the one value.
    OneOf(Vec<Value>),
    /// Written as `{"min": 1, "max": 64, "multiple_of": 4}`, or any part of that.
    Within(Bounds),
    /// Of a list. Written as `{"each": [1, 3, {"max": 3}]}`.
    Each {
        /// A condition for each value in turn. A list of one value must meet them all.
        each: Vec<Condition>,
    },
}

impl TryFrom<Value> for Condition {
    type Error = serde_json::Error;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        Ok(match value {
            Value::Array(values) => Self::OneOf(values),
            Value::Object(mut fields) if fields.len() == 1 && fields.contains_key("each") => {
                Self::Each { each: serde_json::from_value(fields["each"].take())? }
            }
            Value::Object(_) => Self::Within(serde_json::from_value(value)?),
            only => Self::OneOf(vec![only]),
        })
    }
}

impl Condition {
    /// Whether `fact` meets the condition.
    pub fn holds(&self, fact: &Value) -> bool {
        match (self, fact) {
            (Self::Each { each }, _) => fact.as_array().is_some_and(|values| {
                [1, each.len()].contains(&values.len())
                    && each.iter().zip(values.iter().cycle()).all(|(condition, value)| condition.holds(value))
            }),
            (_, Value::Array(each)) => each.iter().all(|fact| self.holds(fact)),
            (Self::OneOf(values), _) => values.contains(fact),
            (Self::Within(bounds), _) => fact.as_i64().is_some_and(|n| {
                bounds.min.is_none_or(|min| n >= min)
                    && bounds.max.is_none_or(|max| n <= max)
                    && bounds.multiple_of.is_none_or(|unit| n.checked_rem(unit) == Some(0))
            }),
        }
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (parts, joint): (Vec<_>, _) = match self {
            Self::OneOf(values) => {
                (values.iter().map(|value| value.to_string().replace('"', "")).collect(), "|")
            }
            Self::Each { each } => {
                return write!(f, "[{}]", each.iter().map(Self::to_string).collect::<Vec<_>>().join(", "));
            }
            Self::Within(Bounds { min, max, multiple_of }) => {
                let limits = [("at least", min), ("at most", max), ("a multiple of", multiple_of)];
                (
                    limits
                        .iter()
                        .filter_map(|&(words, &limit)| Some(format!("{words} {}", limit?)))
                        .collect(),
                    " and ",
                )
            }
        };
        f.write_str(&parts.join(joint))
    }
}

/// Conditions that must all hold, by the name of their fact.
pub type Row = BTreeMap<String, Condition>;

/// The conditions of `row` that `facts` break.
pub fn broken<'a>(row: &'a Row, facts: &Facts) -> impl Iterator<Item = (&'a String, &'a Condition)> {
    row.iter().filter(|(name, condition)| !condition.holds(facts.get(name)))
}

/// The route a target takes for some calls.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Route {
    /// Which calls; all of them by default.
    #[serde(default)]
    pub when: Row,
    /// The route's name, or none.
    pub route: Option<String>,
}

/// The calls that a target accepts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Profile {
    /// What the profile is called.
    pub name: String,
    /// Its other names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub aliases: Vec<String>,
    /// By operator, rows of which a call must meet one. An operator without rows is refused.
    /// `None` accepts every valid call.
    pub accepts: Option<BTreeMap<String, Vec<Row>>>,
    /// By operator, routes of which a call takes the first that it meets.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub routes: BTreeMap<String, Vec<Route>>,
}

impl Profile {
    /// The profiles that come with opdiff. The first is `any`.
    pub fn built_in() -> &'static [Self] {
        static PROFILES: LazyLock<[Profile; 10]> = LazyLock::new(|| {
            [
                include_str!("../profiles/any.json"),
                include_str!("../profiles/ascend910.json"),
                include_str!("../profiles/ascend910b.json"),
                include_str!("../profiles/ascend950.json"),
                include_str!("../profiles/ascend610lite.json"),
                include_str!("../profiles/arm-compute.json"),
                include_str!("../profiles/aclnn910.json"),
                include_str!("../profiles/aclnn910b.json"),
                include_str!("../profiles/aclnn950.json"),
                include_str!("../profiles/aclnn610lite.json"),
            ]
            .map(|text| serde_json::from_str(text).expect("the built-in profiles are well formed"))
        });
        &*PROFILES
    }

    /// The built-in profile with this name or alias.
    pub fn named(name: &str) -> Option<&'static Self> {
        Self::built_in()
            .iter()
            .find(|profile| profile.name == name || profile.aliases.iter().any(|alias| alias == name))
    }

    /// The rows of which a call of `op` must meet one.
    pub fn rows(&self, op: &str) -> &[Row] {
        static EVERYTHING: [Row; 1] = [Row::new()];
        self.accepts.as_ref().map_or(&EVERYTHING, |accepts| accepts.get(op).map_or(&[], Vec::as_slice))
    }

    /// Refuses a call that the target would, naming a condition of the row it came closest to.
    pub fn admit(&self, op: &str, facts: &Facts) -> Result<(), Error> {
        let Some(closest) = self.rows(op).iter().min_by_key(|row| broken(row, facts).count()) else {
            return Err(Error::invalid("profile", format!("{} has no {op}", self.name)));
        };
        broken(closest, facts).next().map_or(Ok(()), |(name, condition)| {
            Err(Error::invalid(
                "profile",
                format!("{} needs {name} to be {condition}, got {}", self.name, facts.get(name)),
            ))
        })
    }

    /// The route that the target takes for a call it admits, if one is stated.
    pub fn route(&self, op: &str, facts: &Facts) -> Option<&str> {
        self.routes
            .get(op)?
            .iter()
            .find(|route| broken(&route.when, facts).next().is_none())?
            .route
            .as_deref()
    }
}
