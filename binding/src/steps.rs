//! The steps of [`Real`], by the names that the tracer has for them.

use opdiff::{DType, Real};

#[derive(Clone, Copy)]
pub enum Step {
    One(fn(Real) -> Real),
    Two(fn(Real, Real) -> Real),
    /// Apart from the other steps of two operands, so that they are inlined.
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

    pub fn apply(self, operands: &[Vec<Real>], into: &mut Vec<Real>) {
        let first = operands[0].iter().copied();
        match self {
            Self::One(step) => into.extend(first.map(step)),
            Self::Two(step) => into.extend(first.zip(&operands[1]).map(|(a, &b)| step(a, b))),
            Self::Add => into.extend(first.zip(&operands[1]).map(|(a, &b)| a + b)),
            Self::Mul => into.extend(first.zip(&operands[1]).map(|(a, &b)| a * b)),
            Self::Select => {
                into.extend(first.enumerate().map(|(at, mask)| mask.select(operands[1][at], operands[2][at])))
            }
            Self::Cast(dtype) if dtype.is_float() => into.extend(first.map(|x| x.stored_as(dtype))),
            Self::Cast(dtype) => into.extend(first.map(|x| x.truncated(dtype))),
        }
    }
}

/// The elements along an axis, in pieces.
type Lane<'a> = &'a mut dyn Iterator<Item = Vec<Real>>;

/// A step that takes a whole lane, and adds its results to a list.
pub type Fold = fn(Lane, &mut Vec<Real>);

pub fn fold_named(name: &str) -> Option<Fold> {
    Some(match name {
        "sum" => |lane, into| {
            into.push(
                lane.fold(Real::default(), |sum, piece| piece.iter().fold(sum, |sum, &term| sum + term)),
            )
        },
        "prod" => |lane, into| into.push(lane.flatten().product()),
        "max" => |lane, into| into.push(Real::maximum(lane.flatten())),
        "argmax" => |lane, into| into.push(Real::argmax(lane.flatten())),
        "cumsum" => |lane, into| running(lane, Real::default(), |sum, term| sum + term, into),
        "cumprod" => |lane, into| running(lane, 1.0.into(), |product, factor| product * factor, into),
        "softmax" => |lane, into| into.extend(Real::softmax(&lane.flatten().collect::<Vec<_>>(), false)),
        "log_softmax" => |lane, into| into.extend(Real::softmax(&lane.flatten().collect::<Vec<_>>(), true)),
        "rising" => |lane, into| sorted(lane, false, false, into),
        "falling" => |lane, into| sorted(lane, true, false, into),
        "stable rising" => |lane, into| sorted(lane, false, true, into),
        "stable falling" => |lane, into| sorted(lane, true, true, into),
        _ => return None,
    })
}

fn running(lane: Lane, start: Real, join: fn(Real, Real) -> Real, into: &mut Vec<Real>) {
    into.extend(lane.flatten().scan(start, |so_far, next| {
        *so_far = join(*so_far, next);
        Some(*so_far)
    }));
}

/// Each value, and then its position.
fn sorted(lane: Lane, is_falling: bool, is_stable: bool, into: &mut Vec<Real>) {
    into.extend(
        Real::sorted(&lane.flatten().collect::<Vec<_>>(), is_falling, is_stable).into_iter().flatten(),
    );
}
