//! Strides described apart from the shape, so that a layout survives cropping.

use std::cmp::Reverse;

use opdiff_contract::Spec;

use crate::names::named;
use crate::sorting;

named! {
    /// Which strides the generator may draw.
    #[non_exhaustive]
    pub enum Layouts as "layout" {
        /// Row-major with no gaps.
        Packed = "packed",
        /// Row-major with padded outer strides and a packed innermost axis.
        Pitched = "pitched",
        /// Also permuted, stepped, reversed, and on inputs broadcast and overlapping.
        Any = "any",
        /// No gaps, with axis 1 innermost where there are three axes or more: PyTorch's `channels_last`.
        ChannelsLast = "channels-last",
    }
}

impl Layouts {
    pub(crate) fn admits(self, spec: &Spec) -> bool {
        match self {
            Self::Packed => *spec == spec.packed(),
            Self::Pitched => {
                spec.strides.last().is_none_or(|&inner| inner == 1) && Layout::of(spec).is_pitched()
            }
            Self::Any => true,
            Self::ChannelsLast => Layout::channels_last(spec.rank()).describes(spec),
        }
    }

    /// What is drawn for a kernel that declares these, when `asked` is asked for.
    pub(crate) fn narrowed(self, asked: Self) -> Self {
        match (self, asked) {
            (Self::Any, _) | (Self::Pitched, Self::Packed) => asked,
            _ => self,
        }
    }
}

/// How one axis lies in memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Placement {
    pub axis: usize,
    /// The elements between the end of the inner axes and this axis's next step; negative if they overlap.
    pub gap: isize,
    /// What the stride is multiplied by: 1, -1 (reversed) or 0 (broadcast).
    pub direction: isize,
}

impl Placement {
    fn without(self, oddity: Oddity) -> Self {
        match (oddity, self.gap, self.direction) {
            (Oddity::Gaps, 1.., _) | (Oddity::Overlapping, ..0, _) => Self { gap: 0, ..self },
            (Oddity::Reversed, _, -1) | (Oddity::Broadcast, _, 0) => Self { direction: 1, ..self },
            _ => self,
        }
    }
}

/// A way in which a layout is not packed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Oddity {
    Permuted,
    Gaps,
    Reversed,
    Broadcast,
    Overlapping,
}

impl Oddity {
    pub const ALL: [Self; 5] =
        [Self::Permuted, Self::Gaps, Self::Reversed, Self::Broadcast, Self::Overlapping];

    pub fn name(self) -> &'static str {
        match self {
            Self::Permuted => "permuted strides",
            Self::Gaps => "gaps between elements",
            Self::Reversed => "negative strides",
            Self::Broadcast => "zero strides",
            Self::Overlapping => "overlapping elements",
        }
    }
}

/// The axes, innermost first.
#[derive(Clone, Debug, PartialEq)]
pub struct Layout(pub Vec<Placement>);

impl Layout {
    pub fn packed(rank: usize) -> Self {
        Self((0..rank).rev().map(|axis| Placement { axis, gap: 0, direction: 1 }).collect())
    }

    /// Without gaps, and with axis 1 innermost.
    pub fn channels_last(rank: usize) -> Self {
        let mut layout = Self::packed(rank);
        layout.0[..rank.saturating_sub(1)].rotate_right(usize::from(rank > 1));
        layout
    }

    /// Whether the elements of `spec` lie as this layout would put them.
    pub fn describes(&self, spec: &Spec) -> bool {
        spec.is_empty()
            || spec
                .axes()
                .zip(self.strides(&spec.shape))
                .all(|((len, stride), own)| len == 1 || stride == own)
    }

    /// The layout whose [`Layout::strides`] for this shape are the spec's, one-long axes aside.
    pub fn of(spec: &Spec) -> Self {
        let mut layout = Self::packed(spec.rank());
        if spec.is_empty() {
            return layout;
        }
        // One-long and broadcast axes take no room, and keep their row-major places.
        let takes_room = |place: &Placement| spec.shape[place.axis] > 1 && spec.strides[place.axis] != 0;
        let mut sorted: Vec<_> = layout.0.iter().copied().filter(takes_room).collect();
        sorting::sort_by_key(&mut sorted, |place| Reverse(spec.strides[place.axis].unsigned_abs()));
        let mut inner = 1;
        for place in &mut layout.0 {
            if let Some(next) = takes_room(place).then(|| sorted.pop()).flatten() {
                let stride = spec.strides[next.axis];
                *place = Placement { axis: next.axis, gap: stride.abs() - inner, direction: stride.signum() };
                inner = stride.abs().saturating_mul(spec.shape[next.axis] as isize);
            } else if spec.shape[place.axis] > 1 {
                place.direction = 0;
            }
        }
        layout
    }

    pub fn strides(&self, shape: &[usize]) -> Vec<isize> {
        let (mut strides, mut inner) = (vec![0; shape.len()], 1isize);
        for place in self.0.iter().filter(|place| place.direction != 0) {
            let stride = inner.saturating_add(place.gap).max(1);
            strides[place.axis] = stride * place.direction;
            inner = stride.saturating_mul(shape[place.axis].max(1) as isize);
        }
        strides
    }

    /// `spec` in this layout.
    pub fn apply(&self, spec: &Spec) -> Spec {
        spec.clone().with_strides(self.strides(&spec.shape))
    }

    pub fn is_permuted(&self) -> bool {
        !self.0.is_sorted_by_key(|place| Reverse(place.axis))
    }

    /// Whether this is row-major with nothing between the elements of a row.
    pub fn is_pitched(&self) -> bool {
        let forward = self.0.iter().all(|place| place.direction == 1 && place.gap >= 0);
        forward && !self.is_permuted() && self.0.first().is_none_or(|inner| inner.gap == 0)
    }

    pub fn oddities(self) -> impl Iterator<Item = Oddity> {
        Oddity::ALL.into_iter().filter(move |&oddity| match oddity {
            Oddity::Permuted => self.is_permuted(),
            _ => self.0.iter().any(|&place| place.without(oddity) != place),
        })
    }

    #[must_use]
    pub fn without(mut self, oddity: Oddity) -> Self {
        self.0.iter_mut().for_each(|place| *place = place.without(oddity));
        if oddity == Oddity::Permuted {
            sorting::sort_by_key(&mut self.0, |place| Reverse(place.axis));
        }
        self
    }
}
