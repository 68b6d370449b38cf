//! The steps of [`Real`], by the names that the tracer has for them.

use opdiff::host::Batch;
use opdiff::{DType, Real};

use crate::parallel::vectorised;

#[derive(Clone, Copy)]
pub enum Step {
    One(fn(Real) -> Real),
    Two(fn(Real, Real) -> Real),
    /// Apart from the other steps of two operands, since a batch takes them for many elements at once.
    Add,
    Mul,
    Select,
    Cast(DType),
}

impl Step {
    /// The step of this name, if it takes this many operands. A dtype's name stands for the cast to it.
    pub fn named(name: &str, operands: usize) -> Option<Self> {
        Some(match (name, operands) {
            ("copy", 1) => Self::One(|x| x),
            ("neg", 1) => Self::One(|x| -x),
            ("abs", 1) => Self::One(Real::abs),
            ("sqrt", 1) => Self::One(Real::sqrt),
            ("rsqrt", 1) => Self::One(Real::rsqrt),
            ("exp", 1) => Self::One(Real::exp),
            ("log", 1) => Self::One(Real::ln),
            ("tanh", 1) => Self::One(Real::tanh),
            ("erf", 1) => Self::One(Real::erf),
            ("sin", 1) => Self::One(Real::sin),
            ("cos", 1) => Self::One(Real::cos),
            ("f8e5m2", 1) => Self::One(|x| x.by_way_of_byte(DType::F8E5M2)),
            ("f8e4m3fn", 1) => Self::One(|x| x.by_way_of_byte(DType::F8E4M3FN)),
            ("round", 1) => Self::One(Real::round),
            ("floor", 1) => Self::One(Real::floor),

            ("add", 2) => Self::Add,
            ("sub", 2) => Self::Two(|a, b| a - b),
            ("mul", 2) => Self::Mul,
            ("div", 2) => Self::Two(|a, b| a / b),
            ("max", 2) => Self::Two(Real::max),
            ("min", 2) => Self::Two(Real::min),
            ("less", 2) => Self::Two(Real::is_less_than),
            ("same", 2) => Self::Two(Real::is_same_as),
            ("within ulps", 2) => Self::Two(|x, ulps| x.within_ulps(ulps.value())),
            ("select", 3) => Self::Select,
            (dtype, 1) => {
                Self::Cast(opdiff::host::dtype(dtype).ok().filter(|own| own.is_float() || own.is_integer())?)
            }
            _ => return None,
        })
    }

    pub fn apply(self, operands: &[Batch]) -> Batch {
        let (first, len) = (&operands[0], operands[0].len());
        match self {
            Self::One(step) => Batch::from_fn(len, &|at| step(first.get(at))),
            Self::Two(step) => Batch::from_fn(len, &|at| step(first.get(at), operands[1].get(at))),
            Self::Add => vectorised!(first.plus(&operands[1])),
            Self::Mul => vectorised!(first.times(&operands[1])),
            Self::Select => {
                Batch::from_fn(len, &|at| first.get(at).select(operands[1].get(at), operands[2].get(at)))
            }
            Self::Cast(dtype) if dtype.is_float() => vectorised!(first.stored_as(dtype)),
            Self::Cast(dtype) => Batch::from_fn(len, &|at| first.get(at).truncated(dtype)),
        }
    }
}

/// The elements along an axis, in pieces.
type Lane<'a> = &'a mut dyn Iterator<Item = Batch>;

/// A step that takes a whole lane, and adds its results to a list.
pub type Fold = fn(Lane, &mut Vec<Real>);

pub fn fold_named(name: &str) -> Option<Fold> {
    Some(match name {
        "sum" => {
            |lane, into| into.push(lane.fold(Real::default(), |sum, terms| vectorised!(terms.added_to(sum))))
        }
        "prod" => |lane, into| into.push(elements(lane).product()),
        "max" => |lane, into| into.push(Real::maximum(elements(lane))),
        "argmax" => |lane, into| into.push(Real::argmax(elements(lane))),
        "cumsum" => |lane, into| running(lane, Real::default(), |sum, term| sum + term, into),
        "cumprod" => |lane, into| running(lane, 1.0.into(), |product, factor| product * factor, into),
        "softmax" => |lane, into| into.extend(Real::softmax(&elements(lane).collect::<Vec<_>>(), false)),
        "log_softmax" => |lane, into| into.extend(Real::softmax(&elements(lane).collect::<Vec<_>>(), true)),
        "rising" => |lane, into| sorted(lane, false, false, into),
        "falling" => |lane, into| sorted(lane, true, false, into),
        "stable rising" => |lane, into| sorted(lane, false, true, into),
        "stable falling" => |lane, into| sorted(lane, true, true, into),
        _ => return None,
    })
}

fn elements(lane: Lane) -> impl Iterator<Item = Real> {
    lane.flat_map(Batch::into_elements)
}

fn running(lane: Lane, start: Real, join: fn(Real, Real) -> Real, into: &mut Vec<Real>) {
    into.extend(elements(lane).scan(start, |so_far, next| {
        *so_far = join(*so_far, next);
        Some(*so_far)
    }));
}

/// Each value, and then its position.
fn sorted(lane: Lane, is_falling: bool, is_stable: bool, into: &mut Vec<Real>) {
    into.extend(
        Real::sorted(&elements(lane).collect::<Vec<_>>(), is_falling, is_stable).into_iter().flatten(),
    );
}
