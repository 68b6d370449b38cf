//! Derived bounds from both sides: what each step lets pass, and what it does not.

use opdiff::ndarray::arr0;
use opdiff::{Allowance, Attributes, DType, Kernels, Operands, Operator, Output, Real};
use serde_json::json;

use crate::Folder;

type Formula = fn(&[Real]) -> Real;

/// Whether `answer` to `formula` of `x` "passes", "fails" or is "unchecked".
fn judge(formula: Formula, x: &[f32], answer: f32, allow: &[Allowance]) -> &'static str {
    let op = Operator::new("formula")
        .input("x", "n")
        .reference(move |call| Output::new(arr0(formula(call.input("x").as_slice().unwrap())), DType::F32));
    let kernel = move |_: &Attributes, mut operands: Operands| {
        operands.outputs[0].array::<f32>().map(|mut y| y.fill(answer))
    };
    let data: Vec<_> = x.iter().map(|x| format!("{:#x}", x.to_bits())).collect();
    let case = json!({"op": "formula", "inputs": [{"dtype": "f32", "shape": [x.len()], "data": data}]});
    let (folder, kernels) = (
        Folder::new(),
        allow.iter().copied().fold(Kernels::new().with_operator(&op, kernel), Kernels::allow),
    );
    let report =
        opdiff::replay(folder.write("case.json", case.to_string()).path("case.json"), &kernels).unwrap();
    match (report.passed(), report.findings().len(), report.unchecked_elements()) {
        (true, 0, 0) => "passes",
        (false, 1, 0) => "fails",
        (false, 0, 1) => "unchecked",
        _ => panic!("{report}"),
    }
}

fn above(x: f32, ulps: i32) -> f32 {
    f32::from_bits(x.to_bits().wrapping_add_signed(ulps))
}

const SUM: Formula = |x| x.iter().sum();
const DOT: Formula = |x| x.chunks(2).map(|pair| pair[0] * pair[1]).sum();
const INF: f32 = f32::INFINITY;

#[test]
fn each_step_passes_its_own_error_and_no_more() {
    let signalling = f32::from_bits(0x7f80_0001);
    let rows: &[(Formula, &[f32], f32, &str)] = &[
        // Moves, and a single rounding, are bit for bit.
        (|x| -x[0], &[signalling], -signalling, "passes"),
        (|x| x[0], &[signalling], f32::NAN, "fails"),
        (|x| x[0].abs(), &[-0.0], -0.0, "fails"),
        (SUM, &[0.1, 0.7], 0.1 + 0.7, "passes"),
        (SUM, &[0.1, 0.0, 0.7], above(0.1 + 0.7, 1), "fails"),
        (DOT, &[0.1, 0.7], above(0.1 * 0.7, -1), "fails"),
        // Three terms of 0.5 have one rounding before the last: 1.5 · 2^-24, twice over, is 1.5 ulps.
        (SUM, &[0.5; 3], above(1.5, 1), "passes"),
        (SUM, &[0.5; 3], above(1.5, 3), "fails"),
        (SUM, &[1e8, 0.5, -1e8], 0.0, "unchecked"),
        (SUM, &[1e8, 0.5, -1e8], 100.0, "fails"),
        (SUM, &[3.0; 1000], above(3000.0, 1), "fails"),
        (DOT, &[3.0; 1000], above(4500.0, 1), "fails"),
        (|x| Real::mean(x), &[3.0; 1000], above(3.0, 100), "passes"),
        // A cast may be taken or skipped, but not cut off.
        (|x| x[0].to(DType::BF16), &[1.007], 1.0078125, "passes"),
        (|x| x[0].to(DType::BF16), &[1.007], 1.007, "passes"),
        (|x| x[0].to(DType::BF16), &[1.007], 1.0, "fails"),
        (|x| x[0].to(DType::BF16) * 3.0, &[1.007], 3.0 * 1.0078125, "passes"),
        (|x| x[0] * 3.0, &[1.007], 3.0 * 1.0078125, "fails"),
        // 2.5 ulps, 3 + 2|x| ulps, and so on, twice over.
        (|x| x[0] / x[1], &[1.0, 1.0], above(1.0, 5), "passes"),
        (|x| x[0] / x[1], &[1.0, 1.0], above(1.0, 6), "fails"),
        (|x| x[0].exp(), &[0.0], above(1.0, 6), "passes"),
        (|x| x[0].exp(), &[0.0], above(1.0, 7), "fails"),
        (|x| x[0].rsqrt(), &[1.0], above(1.0, 5), "fails"),
        (|x| x[0].exp(), &[-100.0], 0.0, "passes"),
        (|x| x[0].exp(), &[100.0], INF, "unchecked"),
        (|x| x[0].ln(), &[0.0], -INF, "passes"),
        (|x| x[0].sqrt(), &[-1.0], 0.0, "fails"),
        (SUM, &[INF, 1.0], f32::NAN, "fails"),
        (SUM, &[INF, -INF], f32::NAN, "passes"),
        (SUM, &[3e38, 3e38, -3e38], 3e38, "unchecked"),
        // Factors may be taken in any order, and terms regrouped unless the reference rounds between them.
        (|x| x.iter().product(), &[1e30, 1e-30, 1e30], INF, "unchecked"),
        (|x| x[0] - x[1] - x[2], &[1e5, 1e5, 0.7], 1e5 - (1e5 + 0.7), "passes"),
        (|x| (x[0] - x[1]).rounded() - x[2], &[1e5, 1e5, 0.7], 1e5 - (1e5 + 0.7), "fails"),
        // A choice covers each outcome that rounding could lead to.
        (|x| (x[0] / x[1]).round(), &[5.0, 2.0], 3.0, "passes"),
        (|x| (x[0] / x[1]).round(), &[25.0, 2.0], 11.0, "fails"),
        (|x| x[0].round(), &[2.5], 3.0, "fails"),
        (|x| x[0].max(x[1]), &[1.0, f32::NAN], 1.0, "fails"),
        (|x| Real::argmax(x), &[5.0, 1.0, 5.0], 2.0, "fails"),
        (|x| Real::argmax(x.iter().map(|x| x.exp())), &[5.0, 1.0, 5.0], 1.0, "unchecked"),
        (|x| Real::argmax(x.iter().map(|x| x.exp())), &[4.0, 1.0, 5.0], 2.0, "passes"),
    ];
    for (n, &(formula, x, answer, verdict)) in rows.iter().enumerate() {
        assert_eq!(
            judge(formula, x, answer, &[]),
            verdict,
            "row {n}: {:?} -> {answer}",
            &x[..x.len().min(4)]
        );
    }
}

#[test]
fn each_allowance_widens_only_its_own_steps() {
    use Allowance::*;
    let rows: &[(Formula, &[f32], f32, &[Allowance])] = &[
        (DOT, &[1.0009, 1.0009], 1.0, &[Tf32]),
        (DOT, &[1.5, 1.5], 2.249, &[]),
        (|x| x[0] * x[1], &[1.0009, 1.0009], 1.0, &[]),
        (SUM, &[1.0, 1e-7], 1.0, &[Truncating]),
        (|x| x[0].recip(), &[3.0], 0.3332, &[FastMath]),
        (|x| x[0].recip(), &[3.0], 0.332, &[]),
        (|x| x[0] * 2.0, &[1e-38], 0.0, &[Truncating, FastMath, FlushSubnormals]),
        (|x| x[0] * x[1], &[f32::MIN_POSITIVE, 0.99999994], 0.0, &[Truncating, FastMath, FlushSubnormals]),
    ];
    for &(formula, x, answer, lawful_under) in rows {
        assert_eq!(judge(formula, x, answer, &[]), "fails", "{x:?}");
        for allowance in [Tf32, Truncating, FastMath, FlushSubnormals, NarrowAccumulator, Rounding] {
            let verdict = if lawful_under.contains(&allowance) { "passes" } else { "fails" };
            assert_eq!(judge(formula, x, answer, &[allowance]), verdict, "{x:?} under {allowance}");
        }
    }
}
