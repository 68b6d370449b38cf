//! Kernels for the functions of single elements: activations, arithmetic, comparisons and number formats.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LN_2, LOG2_E};

use opdiff_contract::DType;

use super::handmade::{Number, Work};
use crate::scalar;

fn unary(work: &mut Work, function: &dyn Fn(Number) -> Number) {
    work.give(work.input(0).into_iter().map(function).collect());
}

fn binary(work: &mut Work, function: &dyn Fn(Number, Number) -> Number) {
    let [a, b] = [0, 1].map(|n| work.broadcast(n, work.output.shape()));
    work.give(a.into_iter().zip(b).map(|(a, b)| function(a, b)).collect());
}

fn compare(work: &mut Work, holds: fn(f64, f64) -> bool) {
    binary(work, &|a, b| a.like(holds(a.value, b.value).into()));
}

fn sigmoid(x: Number) -> Number {
    ((-x * LOG2_E).exp2() + 1.0).recip()
}

/// It loses the small results of negative inputs.
fn sigmoid_by_tanh(x: Number) -> Number {
    (x * 0.5).tanh() * 0.5 + 0.5
}

fn gelu(x: Number, by_tanh: bool) -> Number {
    match by_tanh {
        true => x * sigmoid(x * (x * x * 0.044715 + 1.0) * (FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * 2.0)),
        false => (x * FRAC_1_SQRT_2).erf().fused(x * 0.5, x * 0.5),
    }
}

fn is_by_tanh(work: &Work) -> bool {
    work.call.word("approximate") == "tanh"
}

/// `function` of each element, its scale and its zero point. `channel` picks those by its position on the axis.
fn scaled(work: &mut Work, channel: fn(usize) -> usize, function: fn([Number; 3]) -> Number) {
    let ([x, scale, zero_point], inner) = ([0, 1, 2].map(|n| work.input(n)), work.call.lengths("inner"));
    let own = |at: usize| channel(at / inner.iter().product::<usize>() % scale.len());
    work.give(
        x.iter().enumerate().map(|(at, &x)| function([x, scale[own(at)], zero_point[own(at)]])).collect(),
    );
}

family! {
    lawful {
        "in-base-2" for "sigmoid" => |w| unary(w, &sigmoid);
        "in-base-2" for "exp" => |w| unary(w, &|x| (x * LOG2_E).exp2());
        "in-base-2" for "log" => |w| unary(w, &|x| x.like(x.value.log2()) * LN_2);
        "by-exp" for "tanh" => |w| unary(w, &|x| sigmoid(x * 2.0) * 2.0 - 1.0);
        "by-division" for "silu" => |w| unary(w, &|x| x / ((-x).exp() + 1.0));
        "rearranged" for "gelu" => |w| {
            let by_tanh = is_by_tanh(w);
            unary(w, &|x| gelu(x, by_tanh));
        };
        "fused" for "swiglu" => |w| binary(w, &|gate, up| gate * up * sigmoid(gate));
        "by-reciprocal" for "divide" => |w| binary(w, &|a, b| a * b.recip());
        "by-reciprocal" for "quantize" => |w| {
            scaled(w, |own| own, |[x, scale, zero]| x.like((x * scale.recip()).value.round_ties_even()) + zero);
        };
        "distributed" for "dequantize" => |w| scaled(w, |own| own, |[code, scale, zero]| code.fused(scale, -zero * scale));
    }
    faulty {
        "drops-nan" (1) for "relu" => |w| unary(w, &|x| x.max(x.like(0.0)));
        "by-tanh" (1) for "sigmoid" => |w| unary(w, &sigmoid_by_tanh);
        "overflows" (1) for "tanh" => |w| unary(w, &|x| ((x * 2.0).exp() - 1.0) / ((x * 2.0).exp() + 1.0));
        "overflows" (1) for "silu" => |w| unary(w, &|x| x * x.exp() / (x.exp() + 1.0));
        "always-approximate" (1) for "gelu" => |w| unary(w, &|x| gelu(x, true));
        "swaps-its-inputs" (1) for "swiglu" => |w| binary(w, &|gate, up| up * sigmoid(up) * gate);
        "by-one-sigmoid" (1) for "geglu" => |w| binary(w, &|gate, up| gate * sigmoid(gate * 1.702) * up);
        "clamped-at-80" (1) for "exp" => |w| unary(w, &|x| x.like(x.value.clamp(-80.0, 80.0)).exp());
        "of-a-subnormal-as-of-zero" (1) for "log" => |w| {
            unary(w, &|x| x.like(if x.value.abs() < f32::MIN_POSITIVE.into() { 0.0 } else { x.value }).ln());
        };
        "nan-at-zero" (1) for "sqrt" => |w| unary(w, &|x| x * x.sqrt().recip());
        "to-14-bits" (1) for "rsqrt" => |w| unary(w, &|x| x.sqrt().recip().cut(14));
        "truncated" (1) for "add" => |w| {
            binary(w, &|a, b| a + b);
            w.truncate();
        };
        "swaps-when-a-broadcasts" (2) for "subtract" => |w| {
            let swaps = w.inputs[0].len() < w.inputs[1].len();
            binary(w, &|a, b| if swaps { b - a } else { a - b });
        };
        "by-way-of-bf16" (2) for "multiply" => |w| {
            let keeps = if w.call.dtype() == DType::F16 { DType::BF16 } else { DType::F64 };
            binary(w, &|a, b| (a * b).to(keeps));
        };
        "by-a-16-bit-reciprocal" (1) for "divide" => |w| {
            let dtype = w.call.dtype();
            binary(w, &|a, b| a * b.recip().to(dtype));
        };
        "drops-nan" (1) for "maximum" => |w| binary(w, &Number::max);
        "drops-a-second-nan" (1) for "minimum" => |w| binary(w, &|a, b| if b.value < a.value { b } else { a });
        "true-with-nan" (1) for "less" => |w| compare(w, |a, b| a.partial_cmp(&b).is_none_or(|order| order.is_lt()));
        "orders-the-zeros" (1) for "greater" => |w| compare(w, |a, b| a > b || a == b && a.total_cmp(&b).is_gt());
        "by-subtraction" (2) for "greater_equal" => |w| compare(w, |a, b| (a - b) as f32 >= 0.0);
        "by-bits" (1) for "equal" => |w| compare(w, |a, b| a.to_bits() == b.to_bits());
        "false-with-nan" (1) for "not_equal" => |w| compare(w, |a, b| a.partial_cmp(&b).is_some_and(|order| order.is_ne()));
        "ties-away-from-zero" (1) for "cast" => |w| {
            let to = w.call.dtype_of("out_dtype");
            let nudge = if to.size() < 4 { 1.0 + f64::from(f32::EPSILON) } else { 1.0 };
            w.moved = Some(w.input(0).iter().map(|x| scalar::nearest(to, x.value * nudge)).collect());
        };
        "saturates-in-e5m2" (2) for "cast" => |w| {
            let most = if w.call.dtype_of("out_dtype") == DType::F8E5M2 { 57344.0 } else { f64::INFINITY };
            unary(w, &|x| x.like(x.value.clamp(-most, most)));
        };
        "ties-away-from-zero" (2) for "quantize" => |w| {
            scaled(w, |own| own, |[x, scale, zero]| x.like((x / scale).value.round()) + zero);
        };
        "scales-repeat-after-16" (2) for "dequantize" => |w| {
            scaled(w, |own| own % 16, |[code, scale, zero]| (code - zero) * scale);
        };
    }
}
