//! Holds [`Real`] against arbitrary precision and against hardware, on random formulas. `OPDIFF_SEED` and
//! `OPDIFF_CASES` change the run.

use std::env;

use astro_float::{BigFloat, Consts, RoundingMode::ToEven};
use opdiff_contract::DType;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::{Model, Real};
use crate::case::Allowance;
use crate::operator::Bound;
use crate::scalar;

const BITS: usize = 448;

#[derive(Clone, Copy, Debug)]
enum Unary {
    Neg,
    Abs,
    Sqrt,
    Rsqrt,
    Exp,
    Ln,
    Tanh,
    Erf,
    Sin,
    Cos,
    Round,
    Floor,
    Rounded,
    To(DType),
}

#[derive(Clone, Copy, Debug)]
enum Binary {
    Sub,
    Mul,
    Div,
    Max,
    Min,
    /// The first where it is less than the second, and otherwise 1.
    Select,
}

#[derive(Clone, Debug)]
enum Formula {
    Input(f64),
    Constant(f64),
    Unary(Unary, Box<Self>),
    Binary(Binary, Box<Self>, Box<Self>),
    /// With the terms that hardware takes first.
    Sum(Vec<Self>, usize),
}

fn formulas() -> impl Strategy<Value = Formula> {
    use {Binary::*, Unary::*};
    let number = prop_oneof![
        4 => -4.0..4.0,
        2 => (-4..=4).prop_map(f64::from),
        1 => (-1.0..1.0f64).prop_map(|x| 1000.0 + x),
        1 => (-1.0..1.0f64, -140..100).prop_map(|(x, exponent)| x * 2f64.powi(exponent)),
    ];
    let leaf =
        prop_oneof![6 => number.clone().prop_map(Formula::Input), 1 => number.prop_map(Formula::Constant)];
    leaf.prop_recursive(4, 24, 4, |inner| {
        let casts = [DType::F16, DType::BF16, DType::F32].map(To);
        let unary =
            [&[Neg, Abs, Sqrt, Rsqrt, Exp, Ln, Tanh, Erf, Sin, Cos, Round, Floor, Rounded], &casts[..]]
                .concat();
        let binary = prop::sample::select(vec![Sub, Sub, Mul, Mul, Mul, Div, Div, Max, Min, Select]);
        prop_oneof![
            (prop::sample::select(unary), inner.clone()).prop_map(|(step, x)| Formula::Unary(step, x.into())),
            (binary, inner.clone(), inner.clone()).prop_map(|(step, a, b)| Formula::Binary(
                step,
                a.into(),
                b.into()
            )),
            (prop::collection::vec(inner, 2..9), 0..8usize)
                .prop_map(|(terms, first)| Formula::Sum(terms, first)),
        ]
    })
}

fn round(dtype: DType, value: f64) -> f64 {
    scalar::real(dtype, scalar::nearest(dtype, value))
}

impl Formula {
    fn real(&self, dtype: DType, model: Model) -> Real {
        let of = |formula: &Self| formula.real(dtype, model);
        match self {
            Self::Input(x) => Real::stored(dtype, scalar::nearest(dtype, *x), model),
            // A constant takes its model from the inputs that it meets.
            Self::Constant(x) => Real { model, ..Real::from(*x) },
            Self::Sum(terms, _) => terms.iter().map(of).sum(),
            Self::Unary(step, x) => match (step, of(x)) {
                (Unary::Neg, x) => -x,
                (Unary::Abs, x) => x.abs(),
                (Unary::Sqrt, x) => x.sqrt(),
                (Unary::Rsqrt, x) => x.rsqrt(),
                (Unary::Exp, x) => x.exp(),
                (Unary::Ln, x) => x.ln(),
                (Unary::Tanh, x) => x.tanh(),
                (Unary::Erf, x) => x.erf(),
                (Unary::Sin, x) => x.sin(),
                (Unary::Cos, x) => x.cos(),
                (Unary::Round, x) => x.round(),
                (Unary::Floor, x) => x.floor(),
                (Unary::Rounded, x) => x.rounded(),
                (Unary::To(narrow), x) => x.to(*narrow),
            },
            Self::Binary(step, a, b) => match (step, of(a), of(b)) {
                (Binary::Sub, a, b) => a - b,
                (Binary::Mul, a, b) => a * b,
                (Binary::Div, a, b) => a / b,
                (Binary::Max, a, b) => a.max(b),
                (Binary::Min, a, b) => a.min(b),
                (Binary::Select, a, b) => a.is_less_than(b).select(a, 1.0),
            },
        }
    }

    /// What a kernel gives that rounds each step to `working`, and takes each sum in an order of its own.
    fn hardware(&self, dtype: DType, working: DType) -> f64 {
        let of = |formula: &Self| formula.hardware(dtype, working);
        let unless_nan = |a: f64, b: f64, result| if a.is_nan() || b.is_nan() { f64::NAN } else { result };
        let exact = match self {
            Self::Input(x) => round(dtype, *x),
            Self::Constant(x) => *x,
            Self::Sum(terms, first) => {
                let (late, early) = terms.split_at(first % terms.len());
                let sum =
                    |terms: &[Self]| terms.iter().rev().fold(0.0, |sum, term| round(working, sum + of(term)));
                sum(early) + sum(late)
            }
            Self::Unary(step, x) => match (step, of(x)) {
                (Unary::Neg, x) => -x,
                (Unary::Abs, x) => x.abs(),
                (Unary::Sqrt, x) => x.sqrt(),
                (Unary::Rsqrt, x) => round(working, x.sqrt()).recip(),
                (Unary::Exp, x) => round(working, x * round(working, std::f64::consts::LOG2_E)).exp2(),
                (Unary::Ln, x) => x.ln(),
                (Unary::Tanh, x) => x.tanh(),
                (Unary::Erf, x) => libm::erf(x),
                (Unary::Sin, x) => x.sin(),
                (Unary::Cos, x) => x.cos(),
                (Unary::Round, x) => x.round_ties_even(),
                (Unary::Floor, x) => x.floor(),
                (Unary::Rounded, x) => x,
                (Unary::To(narrow), x) => round(*narrow, x),
            },
            Self::Binary(step, a, b) => match (step, of(a), of(b)) {
                (Binary::Sub, a, b) => a - b,
                (Binary::Mul, a, b) => a * b,
                (Binary::Div, a, b) => a * round(working, b.recip()),
                (Binary::Max, a, b) => unless_nan(a, b, a.max(b)),
                (Binary::Min, a, b) => unless_nan(a, b, a.min(b)),
                (Binary::Select, a, b) => {
                    if a < b {
                        a
                    } else {
                        1.0
                    }
                }
            },
        };
        round(working, exact)
    }

    /// The true value; `None` if some step of it is not finite, or too large for its series.
    fn exact(&self, dtype: DType, constants: &mut Consts) -> Option<BigFloat> {
        let (big, one) = (|x| BigFloat::from_f64(x, BITS), BigFloat::from_f64(1.0, BITS));
        let value = match self {
            Self::Input(x) => big(round(dtype, *x)),
            Self::Constant(x) => big(*x),
            Self::Sum(terms, _) => terms.iter().try_fold(big(0.0), |sum, term| {
                Some(sum.add(&term.exact(dtype, constants)?, BITS, ToEven))
            })?,
            Self::Unary(step, x) => match (step, x.exact(dtype, constants)?) {
                (Unary::Exp | Unary::Tanh | Unary::Sin | Unary::Cos, x) if x.abs() > big(2000.0) => {
                    return None;
                }
                (Unary::Neg, x) => -x,
                (Unary::Abs, x) => x.abs(),
                (Unary::Sqrt, x) => x.sqrt(BITS, ToEven),
                (Unary::Rsqrt, x) => one.div(&x.sqrt(BITS, ToEven), BITS, ToEven),
                (Unary::Exp, x) => x.exp(BITS, ToEven, constants),
                (Unary::Ln, x) => x.ln(BITS, ToEven, constants),
                (Unary::Tanh, x) => x.tanh(BITS, ToEven, constants),
                (Unary::Erf, x) => erf(&x, constants)?,
                (Unary::Sin, x) => x.sin(BITS, ToEven, constants),
                (Unary::Cos, x) => x.cos(BITS, ToEven, constants),
                (Unary::Round, x) => {
                    let up = x.add(&big(0.5), BITS, ToEven);
                    // Halves are left to the comparison with hardware.
                    Some(up.floor()).filter(|whole| *whole != up)?
                }
                (Unary::Floor, x) => x.floor(),
                (Unary::Rounded | Unary::To(_), x) => x,
            },
            Self::Binary(step, a, b) => {
                match (step, a.exact(dtype, constants)?, b.exact(dtype, constants)?) {
                    (Binary::Sub, a, b) => a.sub(&b, BITS, ToEven),
                    (Binary::Mul, a, b) => a.mul(&b, BITS, ToEven),
                    (Binary::Div, a, b) => a.div(&b, BITS, ToEven),
                    (Binary::Max, a, b) => {
                        if is_less(&a, &b) {
                            b
                        } else {
                            a
                        }
                    }
                    (Binary::Min, a, b) => {
                        if is_less(&a, &b) {
                            a
                        } else {
                            b
                        }
                    }
                    (Binary::Select, a, b) => {
                        if is_less(&a, &b) {
                            a
                        } else {
                            one
                        }
                    }
                }
            }
        };
        (!value.is_nan() && !value.is_inf()).then_some(value)
    }
}

fn is_less(a: &BigFloat, b: &BigFloat) -> bool {
    let difference = a.sub(b, BITS, ToEven);
    difference.is_negative() && !difference.is_zero()
}

/// By its Taylor series, 2/√π · Σ (−1)ⁿ x²ⁿ⁺¹ / (n! (2n + 1)).
fn erf(x: &BigFloat, constants: &mut Consts) -> Option<BigFloat> {
    let big = |x| BigFloat::from_f64(x, BITS);
    let (square, mut power, mut sum) = (x.mul(x, BITS, ToEven), x.clone(), big(0.0));
    (x.abs() < big(6.0)).then_some(())?;
    for n in (0..250).map(f64::from) {
        sum = sum.add(&power.div(&big(2.0 * n + 1.0), BITS, ToEven), BITS, ToEven);
        power = power.mul(&square, BITS, ToEven).div(&big(-n - 1.0), BITS, ToEven);
    }
    Some(sum.mul(&big(2.0), BITS, ToEven).div(&constants.pi(BITS, ToEven).sqrt(BITS, ToEven), BITS, ToEven))
}

/// Runs `test` on formulas in each dtype. It says whether the formula had a bound, as most must.
fn for_formulas(usual_cases: u32, test: impl Fn(&Formula, DType) -> Result<bool, TestCaseError>) {
    let variable = |name| env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let cases = variable("OPDIFF_CASES").map_or(usual_cases, |cases| cases as u32);
    let rng_seed = RngSeed::Fixed(variable("OPDIFF_SEED").unwrap_or(0));
    let mut runner =
        TestRunner::new(Config { cases, rng_seed, failure_persistence: None, ..Config::default() });
    let (dtypes, bounded) = (
        prop::sample::select(vec![DType::F64, DType::F32, DType::F16, DType::BF16]),
        std::cell::Cell::new(0),
    );
    let outcome = runner.run(&(formulas(), dtypes), |(formula, dtype)| {
        test(&formula, dtype).map(|is_bounded| bounded.set(bounded.get() + u32::from(is_bounded)))
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
    assert!(bounded.get() > cases / 2, "only {} of {cases} formulas had a bound", bounded.get());
}

#[test]
fn the_true_value_is_within_the_radius() {
    let constants = std::cell::RefCell::new(Consts::new().unwrap());
    for_formulas(6000, |formula, dtype| {
        let real = formula.real(dtype, Model::new(dtype, &[]));
        let exact = formula.exact(dtype, &mut constants.borrow_mut());
        let Some(exact) = exact.filter(|_| real.radius().is_finite()) else { return Ok(false) };
        let error = exact.sub(&BigFloat::from_f64(real.value(), BITS), BITS, ToEven).abs();
        prop_assert!(
            !error.is_nan() && !is_less(&BigFloat::from_f64(real.radius(), BITS), &error),
            "{real:?} misses {exact}"
        );
        Ok(true)
    });
}

#[test]
fn hardware_stays_within_the_radius_and_passes() {
    for is_narrow in [false, true] {
        for_formulas(40_000, |formula, dtype| {
            let model = Model::new(dtype, if is_narrow { &[Allowance::NarrowAccumulator] } else { &[] });
            let (real, result) =
                (formula.real(dtype, model), formula.hardware(dtype, model.precision().dtype));
            let is_same = result == real.value() || result.is_nan() && real.value().is_nan();
            prop_assert!(
                is_same || real.radius().is_infinite() || (result - real.value()).abs() <= real.radius(),
                "{real:?} misses {result}"
            );
            let (bound, bits) = (real.bound(dtype, 1.0), scalar::nearest(dtype, result));
            let passes =
                if let Bound::Exact = bound { Some(is_same) } else { bound.contains(dtype, bits, false) };
            prop_assert!(passes != Some(false), "{bound:?} of {real:?} misses {result}");
            Ok(passes.is_some())
        });
    }
}
