//! Activations, and the gated ones: an activation of one input times another input.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::door::{Attr, Attributes, Input, Operator, Real, Signature};
use super::flat::{map, zip};

type Activation = fn(Real, &Attributes) -> Real;

pub fn operators() -> Vec<Operator> {
    let approximate =
        |name| Operator::new(name).attr("approximate", Attr::from(["none", "tanh"]).default("none"));
    vec![
        plain(Operator::new("relu"), |x, _| x.max(0.0)),
        plain(Operator::new("sigmoid"), |x, _| sigmoid(x)),
        plain(Operator::new("tanh"), |x, _| x.tanh()),
        plain(Operator::new("silu"), silu),
        plain(approximate("gelu"), gelu),
        gated(Operator::new("swiglu"), silu),
        gated(approximate("geglu"), gelu),
    ]
}

/// `1 / (1 + exp(-x))`, written so that the exponential cannot overflow.
fn sigmoid(x: Real) -> Real {
    let small = (-x.abs()).exp();
    x.is_less_than(0.0).select(small, 1.0) / (1.0 + small)
}

fn silu(x: Real, _: &Attributes) -> Real {
    x * sigmoid(x)
}

fn gelu(x: Real, call: &Attributes) -> Real {
    let step = match call.word("approximate") {
        "tanh" => (FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * (x + 0.044715 * x.powi(3))).tanh(),
        _ => (x * FRAC_1_SQRT_2).erf(),
    };
    0.5 * x * (1.0 + step)
}

fn plain(signature: Signature, activation: Activation) -> Operator {
    let signature = signature.input("x", Input::new("...").any_magnitude()).output_like("x");
    signature.reference(move |call| map(call.input("x"), &|x| activation(x, call)))
}

/// A kernel may round the activation to the call's dtype, as PyTorch's two steps do.
fn gated(signature: Signature, activation: Activation) -> Operator {
    let signature =
        signature.input("gate", Input::new("...").any_magnitude()).input("up", "...").output_like("up");
    signature.reference(move |call| {
        let inputs = [call.input("gate"), call.input("up")];
        zip(inputs, call.shape("up"), &|gate, up| activation(gate, call).to(call.dtype()) * up)
    })
}
