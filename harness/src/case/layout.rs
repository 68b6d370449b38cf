//! Strides described apart from the shape, so that a layout survives cropping.

use std::cmp::Reverse;

use opdiff_contract::Spec;

/// How one axis lies in memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Placement {
    pub axis: usize,
    /// The elements between the end of the inner axes and this axis's next step; negative if they overlap.
    pub gap: isize,
    /// What the stride is multiplied by: 1, -1 (reversed) or 0 (broadcast).
    pub direction: isize,
}

/// The axes, innermost first.
#[derive(Clone, Debug, PartialEq)]
pub struct Layout(pub Vec<Placement>);

impl Layout {
    pub fn packed(rank: usize) -> Self {
        Self((0..rank).rev().map(|axis| Placement { axis, gap: 0, direction: 1 }).collect())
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
        sorted.sort_by_key(|place| Reverse(spec.strides[place.axis].unsigned_abs()));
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

    /// The ways in which this is not packed.
    pub fn traits(&self) -> [(&'static str, bool); 5] {
        let any = |test: fn(&Placement) -> bool| self.0.iter().any(test);
        [
            ("permuted strides", self.is_permuted()),
            ("gaps between elements", any(|place| place.gap > 0)),
            ("negative strides", any(|place| place.direction < 0)),
            ("zero strides", any(|place| place.direction == 0)),
            ("overlapping elements", any(|place| place.gap < 0)),
        ]
    }

    /// The same layout but for one of its [`Layout::traits`].
    #[must_use]
    pub fn without(mut self, which: usize) -> Self {
        for place in &mut self.0 {
            match (which, place.gap, place.direction) {
                (1, 1.., _) | (4, ..0, _) => place.gap = 0,
                (2, _, -1) | (3, _, 0) => place.direction = 1,
                _ => {}
            }
        }
        if which == 0 {
            self.0.sort_by_key(|place| Reverse(place.axis));
        }
        self
    }
}
