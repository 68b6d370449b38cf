//! Operators that users define, and the catalogue in every command.

use std::sync::atomic::{AtomicUsize, Ordering};

use opdiff::ndarray::{Array, ArrayD, Axis, Slice, arr0};
use opdiff::{
    Allowance, Arguments, Attr, Attributes, DType, Error, Fuzz, Input, Kernels, Operands, Operator, Output,
    Real, Report, Signature, Values,
};
use serde_json::{Value, json};

use crate::{Folder, catalogue, findings};

fn fuzz(
    op: &Operator,
    kernel: impl Fn(&Attributes, Operands) -> Result<(), Error> + Send + Sync + 'static,
) -> Report {
    Fuzz::new().cases(600).run(&Kernels::new().with_operator(op, kernel)).unwrap()
}

fn in_f32(name: &str) -> Signature {
    Operator::new(name).dtypes([DType::F32])
}

fn copy(call: &Arguments) -> ArrayD<Real> {
    call.input("x").clone()
}

/// A kernel that applies `function` to each element.
fn each(function: fn(f32) -> f32) -> impl Fn(&Attributes, Operands) -> Result<(), Error> {
    move |_, mut operands| {
        let x = operands.inputs[0].array::<f32>()?;
        operands.outputs[0].array::<f32>().map(|mut y| y.assign(&x.mapv(function)))
    }
}

#[test]
fn a_fault_in_any_one_output_is_found_shrunk_and_replayed() {
    let op = in_f32("three").input("x", "... d").input("y", "... d").reference(|call| {
        let (x, y) = (call.input("x"), call.input("y"));
        (
            x * y,
            x + y,
            Output::new(x.mapv(|x| x.is_less_than(0.0)), DType::Bool),
            arr0(call.length("d") as i32),
        )
    });
    let kernel = |wrong: usize| {
        move |call: &Attributes, mut operands: Operands| {
            let (x, y) = (operands.inputs[0].array::<f32>()?, operands.inputs[1].array::<f32>()?);
            let is_wrong = |output| wrong == output && call.length("d") > 32;
            operands.outputs[0].array::<f32>()?.assign(&(&x * &y * if is_wrong(0) { 1.000001 } else { 1.0 }));
            operands.outputs[1]
                .array::<f32>()?
                .assign(&(&x + &y).mapv(|sum| if is_wrong(1) { sum.next_up() } else { sum }));
            operands.outputs[2]
                .array::<opdiff::Bool>()?
                .assign(&x.mapv(|x| (x < 0.0 || is_wrong(2) && x == 0.0).into()));
            operands.outputs[3].array::<i32>()?.fill(call.length("d") as i32 - i32::from(is_wrong(3)));
            Ok(())
        }
    };
    fuzz(&op, kernel(4)).assert_passed();
    for wrong in 0..4 {
        let report = fuzz(&op, kernel(wrong));
        let [finding] = report.findings() else { panic!("{report}") };
        assert!(finding.message().ends_with(&format!("in output {wrong}")), "{report}");
        assert!(
            finding.input_elements() == 66
                && report.to_string().contains("passes with d = 32, fails with 33"),
            "{report}"
        );
        let folder = Folder::new();
        let path = folder.write("case.json", finding.case()).path("case.json");
        let passes = |wrong| {
            opdiff::replay(&path, &Kernels::new().with_operator(&op, kernel(wrong))).unwrap().passed()
        };
        assert!(passes(4) && !passes(wrong));
    }
}

#[test]
fn a_bad_definition_is_never_blamed_on_the_kernel() {
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    let x = |shape| in_f32("mine").input("x", shape);
    let rows = [
        (x("b, d").reference(copy), "input x: shape \"b, d\""),
        (x("h*d").reference(copy), "do not follow from the inputs' shapes"),
        (x("*a *b").reference(copy), "nothing says where one group"),
        (x("n").input("x", "n").reference(copy), "\"x\" is declared twice"),
        (x("n").attr("axis", Attr::axis_of("y")).reference(copy), "there is no input \"y\""),
        (x("n").input("at", Input::new("k").index_below("m")).reference(copy), "there is no length \"m\""),
        (x("n").attr("k", Attr::from(1..=3).default(7)).reference(copy), "the default 7 is not"),
        (x("n").lengths("n", []).reference(copy), "left with no value"),
        (x("n").dtypes([DType::C64]).reference(copy), "cannot be c64"),
        (in_f32("mine").reference(|_| arr0(1i32)), "it needs an input"),
        (x("n 1-n-n").reference(copy), "lengths cannot be met"),
        (
            x("n").only_if("n is its own successor", |_| false).reference(copy),
            "only if n is its own successor",
        ),
        (x("n").reference(|call| call.input("y").clone()), "there is no input \"y\"; the signature has [x]"),
        (x("n").reference(|call| copy(call) * call.float("eps")), "there is no numeric attribute \"eps\""),
        (
            x("n").reference(|call| copy(call) * call.input("x")[3]),
            "its reference panicked at harness/tests/suite/operators.rs",
        ),
        (
            x("n").reference(|call| vec![copy(call); 1 + RUNS.fetch_add(1, Ordering::Relaxed) % 2]),
            "changes the number of its outputs",
        ),
        (x("n").reference(|_| Vec::<Output>::new()), "gives no output"),
        (x("n").output("n+1").reference(copy), "where its signature has"),
        (
            x("n").reference(|call| {
                Array::from_iter(call.input("x").iter().copied().filter(|x| x.value() > 0.0))
            }),
            "for other values it gave",
        ),
    ];
    for (op, words) in rows {
        let said = match Fuzz::new().cases(50).run(&Kernels::new().with_operator(&op, each(|x| x))) {
            Ok(report) => {
                assert!(
                    !report.passed() && (words.contains("panicked") || report.findings().is_empty()),
                    "{report}"
                );
                report.to_string()
            }
            Err(error) => error.to_string(),
        };
        assert!(
            said.contains("the definition of mine is wrong") && said.contains(words),
            "no {words:?} in {said}"
        );
    }
}

#[test]
fn drawn_and_shrunk_calls_keep_to_the_signature() {
    let op = in_f32("mine")
        .input("x", Input::new("*batch 2*h").positive())
        .input("offsets", Input::new("n+1").index_below("h").dtype(DType::I32))
        .input("scale", Input::new("groups #n 3").between(0.5, 2.0))
        .attr("groups", 1..=4)
        .attr("mode", ["a", "b"])
        .lengths("h", (4..=4096).step_by(4))
        .only_if("n is at most h", |call| call.length("n") <= call.length("h"))
        .explain(|call, _, at| format!("element {} of a half of {}", at[at.len() - 1], call.length("h")))
        .reference(|call| {
            let (x, h) = (call.input("x"), call.length("h"));
            let half = |from| x.slice_axis(Axis(x.ndim() - 1), Slice::from(from..from + h));
            &half(0) + &half(h)
        });
    let kernel = |call: &Attributes, mut operands: Operands| {
        let (x, offsets, scale) = (
            operands.inputs[0].array::<f32>()?,
            operands.inputs[1].array::<i32>()?,
            operands.inputs[2].array::<f32>()?,
        );
        let (h, n) = (x.shape()[x.ndim() - 1] / 2, offsets.len() - 1);
        assert!(
            h == call.length("h")
                && h % 4 == 0
                && n <= h
                && x.shape()[..x.ndim() - 1] == call.lengths("batch")
        );
        assert!(
            scale.shape()[0] as i64 == call.int("groups")
                && [1, n].contains(&scale.shape()[1])
                && scale.shape()[2] == 3
        );
        assert!(
            x.iter().all(|&x| x > 0.0 && x.is_finite())
                && scale.iter().all(|scale| (0.5..=2.0).contains(scale))
        );
        assert!(offsets.iter().all(|&at| (0..h as i32).contains(&at)));
        let half = |from| x.slice_axis(Axis(x.ndim() - 1), Slice::from(from..from + h));
        let second = if h > 20 && call.word("mode") == "b" { 0 } else { h };
        operands.outputs[0].array::<f32>().map(|mut y| y.assign(&(&half(0) + &half(second))))
    };
    let report = fuzz(&op, kernel);
    assert_eq!(
        report.findings().iter().map(|finding| finding.kind()).collect::<Vec<_>>(),
        ["value"],
        "{report}"
    );
    for words in [
        "f32[48]",
        "\"groups\":1",
        "passes with h = 20, fails with 24",
        "passes with mode = \"a\"",
        "of a half of 24",
    ] {
        assert!(report.to_string().contains(words), "no {words:?} in {report}");
    }
}

#[test]
fn findings_that_need_nan_are_opt_in_and_listed_apart() {
    let relu = in_f32("relu").input("x", "...").reference(|call| call.input("x").mapv(|x| x.max(0.0)));
    let kernels = Kernels::new().with_operator(&relu, each(|x| x.max(0.0)));
    Fuzz::new().run(&kernels).unwrap().assert_passed();
    let report = Fuzz::new().values(Values::All).run(&kernels).unwrap().to_string();
    assert!(report.contains("lost a NaN, only on NaN or infinite inputs"), "{report}");
}

#[test]
fn an_allowance_is_suggested_only_if_it_explains_every_failure() {
    let op = in_f32("tanh").input("x", "...").reference(|call| call.input("x").mapv(Real::tanh));
    let coarse = |x: f32| x.tanh() * 1.0003;
    assert!(fuzz(&op, each(coarse)).to_string().contains("with --allow fast-math"));
    Fuzz::new()
        .allow(Allowance::FastMath)
        .run(&Kernels::new().with_operator(&op, each(coarse)))
        .unwrap()
        .assert_passed();
    let report = fuzz(&op, each(|x| if x > 100.0 { 0.0 } else { x.tanh() * 1.0003 })).to_string();
    assert!(report.contains("times the bound") && !report.contains("--allow"), "{report}");
}

#[test]
fn a_run_without_bounds_does_not_pass() {
    let op = in_f32("huge")
        .input("x", "...")
        .reference(|call| call.input("x").mapv(|x| (x.abs() + 100.0).exp().ln()));
    let report = fuzz(&op, each(|_| 42.0));
    assert!(!report.passed() && report.unchecked_elements() == report.elements(), "{report}");

    let op = in_f32("beside").input("x", "...").reference(|call| (copy(call), arr0(Real::from(100.0).exp())));
    let report = fuzz(&op, |call, mut operands| {
        operands.outputs[1].array::<f32>()?.fill(42.0);
        each(|x| x)(call, operands)
    });
    assert!(!report.passed() && report.to_string().contains("have no bound"), "{report}");
}

#[test]
fn steps_on_constants_have_the_precision_of_the_call() {
    let op = Operator::new("scaled")
        .dtypes([DType::F64])
        .input("x", "...")
        .reference(|call| copy(call) * Real::from(2.0).rsqrt());
    let passes = |scale: f64| {
        let kernel = move |_: &Attributes, mut operands: Operands| {
            let x = operands.inputs[0].array::<f64>()?;
            operands.outputs[0].array::<f64>().map(|mut y| y.assign(&(&x * scale)))
        };
        fuzz(&op, kernel).passed()
    };
    assert!(passes(std::f64::consts::FRAC_1_SQRT_2) && !passes(std::f32::consts::FRAC_1_SQRT_2.into()));
}

#[test]
fn a_call_that_would_take_hours_is_refused_at_once() {
    let (empty, square) =
        (json!({"dtype": "f32", "shape": [1u64 << 40, 0]}), json!({"dtype": "f32", "shape": [4096, 4096]}));
    for case in
        [json!({"op": "softmax", "inputs": [empty]}), json!({"op": "matmul", "inputs": [square, square]})]
    {
        crate::replay(case).exits(2).says("steps, over the limit");
    }
}

#[test]
fn a_built_in_operator_takes_a_rust_kernel() {
    let cumsum = |call: &Attributes, mut operands: Operands| {
        let x = operands.inputs[0].array::<f64>()?;
        let mut y = operands.outputs[0].array::<f64>()?;
        y.assign(&x);
        y.accumulate_axis_inplace(Axis(call.axis("axis")), |before, sum| *sum += before);
        Ok(())
    };
    Operator::built_in("cumsum").unwrap().check(cumsum);
    assert!(Operator::built_in("cumsumm").unwrap_err().to_string().contains("did you mean"));
}

fn softmax_case(data: Value) -> Value {
    json!({"op": "softmax", "inputs": [{"dtype": "f32", "shape": [2], "data": data}]})
}

#[test]
fn the_catalogue_works_in_every_command() {
    let folder = Folder::new();
    let draw = format!("--op {} --seed 1 --cases 500", catalogue().join(","));
    folder
        .sh(&format!("opdiff fuzz --backend 'cmd:opdiff worker --backend reference' --invalid {draw}"))
        .exits(0)
        .says("median width");
    folder.sh(&format!("opdiff export --out cases {draw} && for each in cases/*; do for n in 0 1; do [ ! -e $each/expected$n.bin ] || cp $each/expected$n.bin $each/output$n.bin; done; done; opdiff replay cases")).exits(0).says("500 checked");
    folder.sh("opdiff list gather").says("an input i64[<=*outer m <=*inner], positions below n");
    folder.sh("opdiff header").says("OPDIFF_DECLARE(rms_norm)");
    folder.sh("opdiff fuzz --op softmax --cases 20").exits(2).says("no kernel for softmax");

    let mut case = softmax_case(json!([1, 1]));
    folder.write("case.json", case.to_string()).sh("opdiff plan case.json").exits(0).says("outputs f32[2]");
    folder.sh("opdiff bench case.json --backend fault:lawful-softmax-online --against reference").exits(0);
    folder.sh("opdiff replay case.json").exits(2);
    for (answer, status) in [(0.5, 0), (0.5001, 1)] {
        case["expect"] = json!([{"dtype": "f32", "shape": [2], "data": [0.5, answer]}]);
        folder.write("case.json", case.to_string()).sh("opdiff replay case.json").exits(status);
    }

    let header = format!("{:<53}\n", "{'descr':'<f4','fortran_order':False,'shape':(2,)}");
    folder.write("x.npy", [b"\x93NUMPY\x01\x00\x36\x00", header.as_bytes(), &[0; 8]].concat());
    folder
        .sh("opdiff run softmax x.npy --out out && tail -c 8 out/output0.npy | od -An -tf4")
        .exits(0)
        .says("0.5");
}

#[test]
fn a_position_outside_its_axis_is_a_bad_file() {
    let mut case = softmax_case(json!([1, 2]));
    case["op"] = json!("gather");
    case["inputs"].as_array_mut().unwrap().push(json!({"dtype": "i64", "shape": [1], "data": [2]}));
    crate::replay(case)
        .exits(2)
        .says("inputs[1]: element 0 of index must be a position from 0 to 1, but is 2");
}

#[test]
fn a_c_kernel_for_the_catalogue_is_checked_and_gets_its_dtype() {
    let (folder, example) = (Folder::new(), include_str!("../../examples/softmax.c"));
    let fuzz = "opdiff fuzz --backend lib:kernel.so --seed 1 --cases 400";
    let report = folder.compile(example).report(fuzz, 0);
    assert!(report["checked"].as_u64() > Some(360), "{report}");
    let report = folder.compile(&example.replace("max = -INFINITY", "max = 0")).report(fuzz, 1);
    assert_eq!(findings(&report)[0]["input_elements"], 1);
}

#[test]
fn a_backend_gets_the_catalogue_only_if_it_asks() {
    let folder = Folder::new();
    folder.write("decline", "#!/bin/sh\nhead -1 $1/attrs.txt >> ops; echo 169999 > $1/status.txt");
    let ops = |flags: &str| {
        folder.sh(&format!("rm -f ops; chmod +x decline; opdiff fuzz --backend exec:./decline --cases 26 {flags} > log 2>&1; sort -u ops")).text
    };
    assert!(ops("").lines().count() == 6 && !ops("").contains("softmax"));
    assert_eq!(ops("--op softmax"), "op softmax\n");

    // This worker would end at its first order.
    let hello = r#"{"protocol":1,"ops":{"less_equal":[]}}"#;
    folder
        .write("worker.sh", format!("printf '\\0opdiff\\n\\{:03o}\\0\\0\\0{hello}'; head -c 1", hello.len()));
    folder.write("case.json", softmax_case(json!([1, 2])).to_string());
    folder.sh("opdiff replay case.json --backend 'cmd:sh worker.sh'").exits(2).says("no kernel for softmax");
}
