//! The few cases that aim at the limits of a device or of an integer, and not at those of a vector or a tile.

use serde_json::Value;

use super::Scope;
use crate::case::{Attrs, Form, Schema};
use crate::noise::Noise;
use crate::operator::{Case, Draw};

/// What a GPU's blocks and grids end at, and what an `f32` or an integer cannot count past. Beside each is how many
/// cases in ten thousand pass it, if `most_elements` has room.
const LIMITS: [(usize, usize); 6] =
    [(1024, 250), (65_535, 130), (1 << 20, 300), (1 << 24, 1500), (1 << 31, 100), (1 << 32, 100)];
/// Around the ends of 16, 32 and 64 bits.
const HUGE: [i64; 10] = [
    1 << 15,
    1 << 16,
    1 << 30,
    i32::MAX as i64,
    i32::MAX as i64,
    1 << 31,
    u32::MAX as i64,
    1 << 32,
    (1 << 32) + 1,
    1 << 40,
];

#[derive(Clone, Copy, PartialEq)]
pub enum Extreme {
    /// An axis, or the product of a few, is just past this.
    Past(usize),
    /// A small tensor has a stride that takes it just past this many elements.
    OffsetsPast(usize),
    /// An integer attribute is huge, and the tensors are tiny.
    HugeAttribute,
    /// A wide call follows an earlier one.
    WideAgain,
}

impl Extreme {
    pub fn draw(mut noise: Noise, scope: &Scope) -> Option<Self> {
        let counts = LIMITS.into_iter().filter(|each| each.0 < scope.most_elements);
        let offsets =
            [1 << 31, 1 << 32].into_iter().filter(|_| scope.is_large_tier() && scope.abilities.sparse);
        let mut left = noise.below(10_000);
        let is_drawn =
            |(_, share): &(Self, usize)| left.checked_sub(*share).map(|less| left = less).is_none();
        counts
            .map(|(limit, share)| (Self::Past(limit), share))
            .chain(offsets.map(|limit| (Self::OffsetsPast(limit), 2000)))
            .chain([(Self::HugeAttribute, 400), (Self::WideAgain, 200)])
            .find(is_drawn)
            .map(|drawn| drawn.0)
    }

    /// Sets the sizes of the call that is to be drawn.
    pub fn aim(self, draw: &mut Draw) {
        (draw.budget, draw.long_axes) = match self {
            Self::Past(limit) => {
                // Each of several axes stays below the limit, so that only their product is past it.
                // Where a number runs out it is one length that matters most, with a second row or channel beside it.
                let [counts, rows]: [&[u32]; 2] = if limit < 1 << 20 {
                    [&[1, 1, 1, 2, 2, 3], &[1, 1, 2, 3]]
                } else {
                    [&[1, 1, 1, 2], &[1, 2, 2]]
                };
                let count = draw.pick(counts);
                let root = (limit as f64).powf(1.0 / f64::from(count)) as usize;
                let mut lens: Vec<_> = (1..count).map(|_| draw.range(2..=root)).collect();
                lens.push(limit / lens.iter().product::<usize>() + draw.pick(&[1, 1, 2, 3, 17]));
                (lens.iter().product::<usize>() * draw.pick(rows) as usize, draw.shuffled(lens))
            }
            Self::OffsetsPast(limit) => return draw.offsets_past = Some(limit),
            Self::HugeAttribute => (16, Vec::new()),
            Self::WideAgain => {
                let len = (1 << draw.range(9..=12usize)) + draw.pick(&[0, 0, 1, 8, 100]);
                (draw.pick(&[1, 2, 3]) * len, vec![len])
            }
        };
        // Padding and windows could multiply the cost, and would add nothing to what is aimed at.
        draw.most_elements = 3 * draw.budget.max(1000);
        draw.is_grid = matches!(self, Self::Past(_));
    }
}

/// The case's attributes with one or two integers made huge. Whether that is valid is for the operator to say.
pub fn with_huge_attribute(draw: &mut Draw, case: &Case) -> Option<Attrs> {
    let integers =
        case.op.attributes().iter().filter(|attribute| matches!(attribute.form, Form::Int | Form::Ints));
    // A plain kernel visits every tap of a window, in the padding too. It would be right, and yet be taken to hang.
    let integers = integers.filter(|attribute| attribute.name != "kernel");
    let names: Vec<_> =
        integers.map(|attribute| &attribute.name).filter(|&name| case.attrs.contains_key(name)).collect();
    let (mut attrs, huge) = (case.attrs.clone(), draw.pick(&HUGE));
    // A second one can make up for the first: a stride for a padding, or a crop for a pad.
    for value in [huge, draw.pick(&[huge, huge / 2, -huge])].into_iter().take(draw.range(1..=2)) {
        let attribute = &mut attrs[(!names.is_empty()).then(|| draw.pick(&names))?];
        match attribute {
            Value::Array(list) if list.is_empty() => list.push(value.into()),
            Value::Array(list) => {
                let at = draw.range(0..=list.len() - 1);
                list[at] = value.into();
            }
            _ => *attribute = value.into(),
        }
    }
    Some(attrs)
}
