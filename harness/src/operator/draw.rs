//! The source of a case's structure: proptest strategies, steered by a row of the profile.

use std::fmt::Debug;
use std::ops::RangeInclusive;

use opdiff_contract::profile::{Condition, Row};
use opdiff_contract::{DType, Format, Spec};
use proptest::prelude::{Just, Strategy, any};
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use serde::Serialize;
use serde_json::{Value, json};

use crate::case::Layouts;
use crate::noise::Noise;
use crate::scalar::integer_range;
use crate::sorting;

pub struct Draw<'a> {
    runner: TestRunner,
    /// Conditions to meet, but for the one named `flipped`, which is to be broken.
    pub row: &'a Row,
    pub flipped: Option<&'a str>,
    /// Which value of a list is being drawn.
    position: usize,
    pub dtypes: Vec<DType>,
    pub formats: &'a [Format],
    /// Roughly the most elements of a shape.
    pub budget: usize,
    /// The most elements of a tensor in any call of the run, and in this one.
    pub ceiling: usize,
    pub most_elements: usize,
    /// The lengths of the long axes of a thin shape.
    pub long_axes: Vec<usize>,
    /// Whether those stand for a GPU's grid, and so are often the leading axes.
    pub is_grid: bool,
    pub has_huge_attribute: bool,
    /// What some tensors' strides are to reach past.
    pub offsets_past: Option<usize>,
    pub layouts: Layouts,
}

impl<'a> Draw<'a> {
    /// Ranks, for operators that take any.
    pub const RANKS: &'static [usize] = &[0, 1, 1, 1, 2, 2, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 5, 6, 7, 8];

    pub fn new(mut noise: Noise, dtypes: Vec<DType>, formats: &'a [Format]) -> Self {
        static NO_CONDITIONS: Row = Row::new();
        let rng = TestRng::from_seed(RngAlgorithm::XorShift, &noise.bits().to_le_bytes());
        let runner = TestRunner::new_with_rng(Config { failure_persistence: None, ..Config::default() }, rng);
        Self {
            runner,
            row: &NO_CONDITIONS,
            flipped: None,
            position: 0,
            dtypes,
            formats,
            budget: 1,
            ceiling: usize::MAX,
            most_elements: usize::MAX,
            long_axes: Vec::new(),
            is_grid: false,
            has_huge_attribute: false,
            offsets_past: None,
            layouts: Layouts::Any,
        }
    }

    fn sample<S: Strategy>(&mut self, strategy: S) -> S::Value {
        strategy.new_tree(&mut self.runner).expect("these strategies never reject").current()
    }

    pub fn range<T>(&mut self, range: RangeInclusive<T>) -> T
    where
        RangeInclusive<T>: Strategy<Value = T>,
    {
        self.sample(range)
    }

    pub fn chance(&mut self, percent: u32) -> bool {
        self.range(0..=99) < percent
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.range(0..=choices.len() - 1)].clone()
    }

    /// The position of one of `weights`, in proportion to them.
    pub fn weighted(&mut self, weights: &[u32]) -> usize {
        let mut left = self.range(0..=weights.iter().sum::<u32>() - 1);
        weights
            .iter()
            .take_while(|&&weight| left.checked_sub(weight).map(|less| left = less).is_some())
            .count()
    }

    pub fn shuffled<T: Clone + Debug>(&mut self, items: Vec<T>) -> Vec<T> {
        self.sample(Just(items).prop_shuffle())
    }

    pub fn noise(&mut self) -> Noise {
        Noise::new(self.sample(any::<u64>()))
    }

    fn condition(&self, fact: &str) -> Option<&'a Condition> {
        match self.row.get(fact)? {
            Condition::Each { each } => each.get(self.position),
            condition => Some(condition),
        }
    }

    fn suits(&self, fact: &str, value: impl Serialize) -> bool {
        self.condition(fact)
            .is_none_or(|condition| condition.holds(&json!(value)) != (self.flipped == Some(fact)))
    }

    /// The one value that the profile leaves `fact`, if it leaves only one.
    pub fn pinned(&self, fact: &str) -> Option<&'a Value> {
        match self.row.get(fact).filter(|_| self.flipped != Some(fact))? {
            Condition::OneOf(values) if values.len() == 1 => values.first(),
            _ => None,
        }
    }

    /// One of `choices` that suits the profile's condition on `fact`, if any does.
    pub fn choose<T: Clone + Serialize>(&mut self, fact: &str, choices: &[T]) -> T {
        let suitable: Vec<_> = choices.iter().filter(|choice| self.suits(fact, choice)).cloned().collect();
        self.pick(if suitable.is_empty() { choices } else { &suitable })
    }

    /// True `percent` times in a hundred, unless the profile decides `fact`.
    pub fn flag(&mut self, fact: &str, percent: u32) -> bool {
        let flag = self.chance(percent);
        flag == self.suits(fact, flag)
    }

    /// A value from `natural` that suits the profile's condition on `fact`, or else one near it that does.
    pub fn int(&mut self, fact: &str, natural: impl Fn(&mut Self) -> i64) -> i64 {
        let mut value = natural(self);
        for _ in 0..8 {
            if !self.suits(fact, value) {
                value = natural(self);
            }
        }
        self.near(fact, value)
    }

    /// As [`Draw::int`], for the value at this `position` in a list.
    pub fn int_at(&mut self, list: &str, position: usize, natural: impl Fn(&mut Self) -> i64) -> i64 {
        self.position = position;
        self.int(list, natural)
    }

    /// One of `counts`, as the length of a list attribute.
    pub fn count(&mut self, list: &str, counts: &[usize]) -> usize {
        match self.row.get(list) {
            Some(Condition::Each { each }) if counts.contains(&each.len()) => each.len(),
            _ => self.choose(&format!("{list}_count"), counts),
        }
    }

    /// `value`, or if the profile's condition on `fact` rules it out, one near it.
    pub fn near(&mut self, fact: &str, value: i64) -> i64 {
        let candidates = match self.condition(fact) {
            _ if self.suits(fact, value) => return value,
            _ if self.flipped == Some(fact) => {
                (1..=64).map(|step| value + step).filter(|other| self.suits(fact, other)).take(1).collect()
            }
            Some(Condition::OneOf(values)) => values.iter().filter_map(Value::as_i64).collect(),
            Some(Condition::Within(bounds)) => {
                let unit = bounds.multiple_of.unwrap_or(1).max(1);
                let from_least = bounds
                    .min
                    .filter(|&least| value < least)
                    .map_or(value, |least| least.saturating_add(value - 1));
                let inside = from_least.min(bounds.max.unwrap_or(i64::MAX));
                let below = inside - inside.rem_euclid(unit);
                [below, below.saturating_add(unit)]
                    .into_iter()
                    .filter(|&other| other > 0 && self.suits(fact, other))
                    .collect()
            }
            _ => Vec::new(),
        };
        // A profile may name any number, but the generator's arithmetic and memory have their limits.
        if candidates.is_empty() { value } else { self.pick(&candidates).clamp(value.min(0), 1 << 20) }
    }

    pub fn dtype(&mut self) -> DType {
        self.choose("dtype", &self.dtypes.clone())
    }

    /// One of `weighted` among the formats asked for.
    pub fn format(&mut self, weighted: &[Format]) -> Format {
        let allowed: Vec<_> = weighted
            .iter()
            .copied()
            .filter(|format| self.formats.is_empty() || self.formats.contains(format))
            .collect();
        self.choose("format", &allowed)
    }

    /// An input for an operator that reads axes by position.
    pub fn any_format(&mut self, shape: Vec<usize>) -> Spec {
        Spec::new(self.dtype(), shape).with_format(self.format(&[&[Format::ND; 4], Format::ALL].concat()))
    }

    /// A length of at most `most`: short, or near a vector's or a tile's.
    pub fn length(&mut self, most: usize) -> usize {
        let len = match self.weighted(&[3, 10, 4, 4, 4, 1]) {
            0 => 1,
            1 => self.range(2..=5),
            2 => self.range(6..=12),
            3 => (1 << self.range(2..=7usize)) + self.range(0..=2usize) - 1,
            4 => self.range(1..=70),
            _ => self.range(1..=most.min(1100)),
        };
        if len <= most { len } else { self.range(1..=most.min(5)) }
    }

    /// A scale and a zero point for codes of `dtype`.
    pub fn quantization(&mut self, dtype: DType) -> Value {
        let [least, most] = integer_range(dtype).map(|code| code as i64);
        let scale = match self.weighted(&[6, 6, 1]) {
            // Powers of two make results that lie exactly half-way.
            0 => 2f64.powi(self.range(-2..=2)),
            1 => f64::from(self.range(10..=400)) / 1000.0,
            _ => self.pick(&[1e-18, 1e-3, 300.0, 1e18]),
        };
        let anywhere = self.range(least..=most);
        json!({"scale": scale, "zero_point": self.pick(&[0, least, most, anywhere, anywhere])})
    }

    /// A non-empty shape. The axes take turns at the budget in random order.
    pub fn shape(&mut self, rank: usize) -> Vec<usize> {
        let (mut shape, mut left, mut long) = (vec![1; rank], self.budget, self.long_axes.clone());
        let mut order = self.shuffled((0..rank).collect());
        if self.is_grid && self.chance(if long.len() > 1 { 70 } else { 30 }) {
            sorting::sort(&mut order);
        }
        if !self.is_grid && !long.is_empty() && self.chance(30) {
            // A row is what kernels most often have limits on.
            sorting::sort_by(&mut order, |a, b| b.cmp(a));
        }
        for axis in order {
            shape[axis] = long.pop().unwrap_or_else(|| self.length(left));
            left = (left / shape[axis]).max(1);
        }
        shape
    }
}
