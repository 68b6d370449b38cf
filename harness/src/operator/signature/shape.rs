//! Shapes as they are written in a signature: `"... d"`, `"*#batch m k"`, `"2*h"`, `"n+1"`.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result, bail, ensure};

/// The value of each named length, and of each integer attribute.
pub type Lengths = BTreeMap<String, i64>;

/// A sum of products of numbers and names.
#[derive(Clone, Debug, PartialEq)]
pub struct Expression {
    text: String,
    /// Each is a coefficient and the names that it multiplies.
    terms: Vec<(i64, Vec<String>)>,
}

pub fn is_name(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

impl Expression {
    pub fn parse(text: &str) -> Result<Self> {
        let term = |term: &str| {
            let (mut coefficient, mut names) = (if term.starts_with('-') { -1i64 } else { 1 }, Vec::new());
            for factor in term.strip_prefix('-').unwrap_or(term).split('*') {
                match factor.parse::<u32>() {
                    Ok(number) => coefficient = coefficient.saturating_mul(number.into()),
                    Err(_) if is_name(factor) => names.push(factor.to_owned()),
                    Err(_) => bail!(
                        "{text:?} is not a length; write one like d, 3, 2*h or n+1, with spaces only between axes"
                    ),
                }
            }
            Ok((coefficient, names))
        };
        let terms = text.replace('-', "+-").split('+').map(term).collect::<Result<_>>()?;
        Ok(Self { text: text.into(), terms })
    }

    pub fn named(name: String) -> Self {
        Self { terms: vec![(1, vec![name.clone()])], text: name }
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.terms.iter().flat_map(|term| &term.1)
    }

    /// Its value, where a name that `value` does not know stands for zero.
    fn with(&self, value: impl Fn(&str) -> Option<i64>) -> i64 {
        let product = |(coefficient, names): &(i64, Vec<String>)| {
            names.iter().fold(*coefficient, |product, name| product.saturating_mul(value(name).unwrap_or(0)))
        };
        self.terms.iter().map(product).fold(0, i64::saturating_add)
    }

    pub fn value(&self, lengths: &Lengths) -> i64 {
        self.with(|name| lengths.get(name).copied())
    }

    /// How much it grows when `name` grows by one.
    pub fn step(&self, name: &str, lengths: &Lengths) -> i64 {
        let at = |own| self.with(|other| if other == name { Some(own) } else { lengths.get(other).copied() });
        at(1).saturating_sub(at(0))
    }

    /// The one name that is not among `lengths`, if its value follows from the expression's.
    pub fn sole_unknown(&self, lengths: &Lengths) -> Option<&String> {
        let name = self.names().find(|name| !lengths.contains_key(*name))?;
        let is_alone = self.names().all(|other| other == name || lengths.contains_key(other));
        let is_linear =
            self.terms.iter().all(|term| term.1.iter().filter(|&other| other == name).count() < 2);
        (is_alone && is_linear).then_some(name)
    }
}

impl fmt::Display for Expression {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// How an axis may differ from the length that it names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Slack {
    None,
    /// `#`: it may be one long, and leading axes of a group may be missing.
    Broadcast,
    /// `<=`: it may be shorter.
    Shorter,
}

impl Slack {
    pub fn admits(self, len: i64, named: i64) -> bool {
        match self {
            Self::None => len == named,
            Self::Broadcast => len == named || len == 1,
            Self::Shorter => len <= named,
        }
    }
}

#[derive(Clone, Debug)]
pub enum Axes {
    One(Expression),
    /// Any number of them: `*batch`, or `...`.
    Group(String),
}

#[derive(Clone, Debug)]
pub struct Shape {
    pub text: String,
    pub parts: Vec<(Axes, Slack)>,
}

/// The name of an axis of `group`, counted from its end, which is how broadcasting lines axes up.
pub fn member(group: &str, from_end: usize) -> String {
    format!("{group}[-{}]", from_end + 1)
}

impl Shape {
    /// `owner` tells this shape's anonymous axes, `_`, from those of other shapes.
    pub fn parse(text: &str, owner: &str) -> Result<Self> {
        let part = |(position, word): (usize, &str)| {
            let word = word.replace("*#", "#*");
            let (slack, word) = match (word.strip_prefix('#'), word.strip_prefix("<=")) {
                (Some(rest), _) => (Slack::Broadcast, rest),
                (_, Some(rest)) => (Slack::Shorter, rest),
                _ => (Slack::None, &*word),
            };
            let anonymous = format!("_{owner}{position}");
            let axes = match word.strip_prefix('*') {
                Some("_") => Axes::Group(anonymous),
                Some(group) => {
                    ensure!(is_name(group), "{word:?} is not a group of axes; write one like *batch or ...");
                    Axes::Group(group.into())
                }
                None if word == "..." => Axes::Group(word.into()),
                None if word == "_" => Axes::One(Expression::named(anonymous)),
                None => Axes::One(Expression::parse(word)?),
            };
            Ok((axes, slack))
        };
        let parts = text.split_whitespace().enumerate().map(part).collect::<Result<_>>();
        Ok(Self { text: text.into(), parts: parts.with_context(|| format!("shape {text:?}"))? })
    }

    pub fn groups(&self) -> impl Iterator<Item = (&String, Slack)> {
        self.parts.iter().filter_map(|(axes, slack)| match axes {
            Axes::Group(group) => Some((group, *slack)),
            Axes::One(_) => None,
        })
    }

    pub fn expressions(&self) -> impl Iterator<Item = (&Expression, Slack)> {
        self.parts.iter().filter_map(|(axes, slack)| match axes {
            Axes::One(expression) => Some((expression, *slack)),
            Axes::Group(_) => None,
        })
    }

    /// What each axis is, once every group has a `rank`.
    pub fn axes(&self, rank: impl Fn(&str) -> usize) -> Vec<(Expression, Slack)> {
        let mut all = Vec::new();
        for (axes, slack) in &self.parts {
            match axes {
                Axes::One(expression) => all.push((expression.clone(), *slack)),
                Axes::Group(group) => {
                    all.extend(
                        (0..rank(group)).rev().map(|at| (Expression::named(member(group, at)), *slack)),
                    );
                }
            }
        }
        all
    }
}
