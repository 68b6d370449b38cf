//! Functions of one element, and of two that broadcast.

use super::door::{Input, Operator, Real};
use super::flat::{map, zip};

pub fn operators() -> Vec<Operator> {
    vec![
        unary("exp", Real::exp),
        unary("log", Real::ln),
        unary("sqrt", Real::sqrt),
        unary("rsqrt", Real::rsqrt),
        binary("add", |a, b| a + b),
        binary("subtract", |a, b| a - b),
        binary("multiply", |a, b| a * b),
        binary("divide", |a, b| a / b),
        binary("maximum", Real::max),
        binary("minimum", Real::min),
    ]
}

fn unary(name: &str, function: fn(Real) -> Real) -> Operator {
    let signature = Operator::new(name).input("x", Input::new("...").any_magnitude()).output_like("x");
    signature.reference(move |call| map(call.input("x"), &function))
}

fn binary(name: &str, function: fn(Real, Real) -> Real) -> Operator {
    let operand = || Input::new("*#shape").any_magnitude();
    let signature = Operator::new(name).input("a", operand()).input("b", operand()).output("*shape");
    signature
        .reference(move |call| zip([call.input("a"), call.input("b")], &call.lengths("shape"), &function))
}
