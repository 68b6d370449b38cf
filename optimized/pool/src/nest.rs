//! The loops of a sweep: over volumes of outputs, their planes and lines, the windows of a line, and the vectors of a window.

use std::array;

/// The vectors that are folded side by side, to share a loop and hide each other's latency.
pub const BLOCK: usize = 4;

/// Where a vector's work lies, or how far that moves.
#[derive(Clone, Copy, Default)]
pub struct Place {
    /// In the source, in bytes.
    pub from: isize,
    /// In the results, in elements.
    pub to: isize,
    /// In the table of a line's lanes.
    pub lane: isize,
    /// The index at which the line's first input row starts.
    pub index: isize,
}

impl Place {
    #[inline(always)]
    pub fn moved(self, times: usize, step: Self) -> Self {
        let times = times as isize;
        Self {
            from: self.from + times * step.from,
            to: self.to + times * step.to,
            lane: self.lane + times * step.lane,
            index: self.index + times * step.index,
        }
    }
}

/// Goes in strides from 0 to `last`. The last stride may be short, so that its turn repeats some of the work
/// of the one before. That saves a loop for the rest.
#[derive(Clone, Copy)]
struct Loop {
    last: usize,
    stride: usize,
    /// How far one step moves, and a whole stride.
    step: Place,
    leap: Place,
}

impl Loop {
    /// Moves `place` on to its next turn, if any steps are `left`.
    #[inline(always)]
    fn goes_on(&self, (place, left): &mut (Place, usize)) -> bool {
        (*place, *left) = match left.checked_sub(self.stride) {
            Some(left) => (place.moved(1, self.leap), left),
            None if *left == 0 => return false,
            None => (place.moved(*left, self.step), 0),
        };
        true
    }
}

pub struct Nest {
    first: Place,
    loops: [Loop; 5],
    /// From a block's place to each of its vectors'.
    cells: [Place; BLOCK],
    /// The lanes of a vector that hold outputs.
    pub width: usize,
    pub blocks: usize,
}

/// The fewest blocks that cover a box of vectors, give or take a sixth, and the axis that they run along.
pub fn fewest_blocks(lens: [usize; 5]) -> (usize, usize) {
    let len = |axis: usize, along: usize| if axis == along { lens[axis].div_ceil(BLOCK) } else { lens[axis] };
    let blocks = |along: usize| ((0..5).map(|axis| len(axis, along)).product(), along);
    // An inner axis reads memory in a better order, which is worth a few more blocks.
    (0..4).rev().map(blocks).fold(blocks(4), |best, own| if own.0 + own.0 / 6 < best.0 { own } else { best })
}

impl Nest {
    /// `axes` are the count and the step of the volumes, the planes, the lines, the windows, and the elements of a window.
    #[inline]
    pub fn new(first: Place, axes: [(usize, Place); 5], lanes: usize) -> Self {
        let (len, strides) = (axes[4].0, [1, 1, 1, 1, lanes]);
        let (blocks, along) =
            fewest_blocks([axes[0].0, axes[1].0, axes[2].0, axes[3].0, (len + lanes - 1) >> lanes.ilog2()]);
        let loops = [Loop { last: 0, stride: 1, step: first, leap: first }; 5];
        let mut nest = Self { first, loops, cells: [first; BLOCK], width: len.min(lanes), blocks };
        // Loops of one turn cost least on the outside.
        let mut free = nest.loops.iter_mut().rev();
        for (axis, (&(count, step), mut stride)) in axes.iter().zip(strides).enumerate().rev() {
            let mut last = count.saturating_sub(stride);
            if axis == along {
                nest.cells = array::from_fn(|n| Place::default().moved(last.min(n * stride), step));
                (last, stride) = (last.saturating_sub((BLOCK - 1) * stride), BLOCK * stride);
            }
            if last > 0 {
                let leap = Place::default().moved(stride, step);
                *free.next().expect("there is a loop for each axis") = Loop { last, stride, step, leap };
            }
        }
        nest
    }

    #[inline(always)]
    pub fn cells(&self) -> &[Place; BLOCK] {
        &self.cells
    }

    /// The least of a `field` among all the vectors, and how far above it the greatest lies.
    #[inline(always)]
    pub fn reach(&self, field: impl Fn(&Place) -> isize) -> (isize, usize) {
        let (mut least, mut span) = (field(&self.first), 0);
        let mut travel =
            |distance: isize| (least, span) = (least + distance.min(0), span + distance.unsigned_abs());
        self.loops.iter().for_each(|own| travel(own.last as isize * field(&own.step)));
        travel(field(&self.cells[BLOCK - 1]));
        (least, span)
    }

    #[inline(always)]
    pub fn for_each_block(&self, shift: isize, mut visit: impl FnMut(Place)) {
        // Each layer of closures would be one more copy of `visit` for the compiler to make.
        macro_rules! nested {
            ($place:expr,) => { visit($place) };
            ($place:expr, $outer:literal $($inner:literal)*) => {{
                let mut turn = ($place, self.loops[$outer].last);
                while { nested!(turn.0, $($inner)*); self.loops[$outer].goes_on(&mut turn) } {}
            }};
        }
        nested!(Place { from: self.first.from + shift, ..self.first }, 0 1 2 3 4)
    }
}
