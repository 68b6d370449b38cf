//! The catalogue as a whole, and the parts of a signature that its operators need.

use std::path::Path;

use opdiff::ndarray::ArrayD;
use opdiff::{Attr, Attributes, DType, Fuzz, Input, Kernels, Operands, Operator, Real, Signature};
use serde_json::{Value, json};

use crate::{Folder, PACKAGE, catalogue, findings, replay};

#[test]
fn every_operator_has_recorded_answers_a_planted_fault_and_a_place_in_the_manual() {
    let (root, list) = (Path::new(PACKAGE).join(".."), Folder::new().sh("opdiff list").exits(0).text);
    let manual = std::fs::read_to_string(root.join("docs/operators.md")).unwrap();
    let faults = list.lines().find(|line| line.starts_with("Planted faults")).unwrap();
    assert!(catalogue().len() >= 70);
    for op in catalogue() {
        assert!(root.join(format!("corpus/{op}/recorded.jsonl")).exists(), "{op}");
        assert!(
            [op.clone(), op.replace('_', "-")].iter().any(|name| faults.contains(&format!(" {name}-"))),
            "{op}"
        );
        let family = ["1d", "2d", "3d"].iter().fold(op.clone(), |name, axes| name.replace(axes, "Nd"));
        assert!(manual.contains(&format!("`{family}`")), "{op}");
    }
}

fn call(op: &str, attrs: Value, shapes: &[&[usize]]) -> Value {
    let inputs: Vec<_> = shapes.iter().map(|shape| json!({"dtype": "f32", "shape": shape})).collect();
    json!({"op": op, "attrs": attrs, "inputs": inputs})
}

#[test]
fn a_call_that_breaks_a_rule_is_refused_with_that_rule() {
    let (plane, row): (&[usize], &[usize]) = (&[1, 2, 5, 5], &[2, 3]);
    for (case, reason) in [
        (
            call("pool2d", json!({"kind": "max", "kernel": [1, 1, 1]}), &[plane]),
            "a list of 0 or 1 or 2 integers",
        ),
        (call("pool2d", json!({"kind": "max", "kernel": [i64::MAX]}), &[plane]), "from 1 to 2147483647"),
        (call("pool2d", json!({"kind": "max", "kernel": [6]}), &[plane]), "a window fits"),
        (
            call("pool2d", json!({"kind": "avg", "kernel": [2], "pad_after": [2]}), &[plane]),
            "less than the kernel",
        ),
        (
            call(
                "max_pool1d_with_argmax",
                json!({"kernel": [2], "padding": [1], "dilation": [2]}),
                &[&[1, 1, 1]],
            ),
            "a tap inside",
        ),
        (
            call("avg_pool2d_backward", json!({"kernel": [2]}), &[&[1, 2, 2, 3], plane]),
            "*out must be [2, 2], got [2, 3]",
        ),
        (call("conv1d", json!({}), &[&[1, 1, 3]]), "takes 2 to 3, got 1"),
        (call("conv1d", json!({"groups": 2}), &[&[1, 3, 3], &[2, 1, 1]]), "groups*c is 2"),
        (call("reduce_sum", json!({"axes": [1, -1]}), &[row]), "repeats an axis"),
        (call("reduce_sum", json!({"axes": [2]}), &[row]), "outside rank 2"),
        (call("reduce_sum", json!({"axes": []}), &[row]), "one or more axes"),
        (call("reduce_sum", json!({"out_dtype": "f16"}), &[row]), "f32 for 16 bits"),
        (call("reflection_pad", json!({"padding": [3, 0]}), &[row]), "less than its axis"),
        (call("constant_pad", json!({"padding": [-2, -2]}), &[row]), "more than its length"),
        (call("adaptive_avg_pool2d", json!({"output_size": [i32::MAX]}), &[plane]), "more bytes than fit"),
        (call("top_k", json!({"k": 4}), &[row]), "k is at most n"),
    ] {
        Folder::new().write("case.json", case.to_string()).sh("opdiff plan case.json").exits(0).says(reason);
    }
}

#[test]
fn every_value_of_an_8_bit_float_survives_a_cast_there_and_back() {
    for (dtype, greatest) in [("f8e5m2", json!("inf")), ("f8e4m3fn", json!(448))] {
        let bytes: Vec<_> = (0..=255).map(|bits| format!("{bits:#x}")).collect();
        let tensor = json!({"dtype": dtype, "shape": [256], "data": bytes});
        replay(json!({"op": "cast", "attrs": {"out_dtype": dtype}, "inputs": [tensor], "expect": [tensor]}))
            .exits(0);
        let byte =
            json!({"dtype": dtype, "shape": [1], "data": [if greatest == "inf" { "0x7c" } else { "0x7e" }]});
        let wide = |value: Value| json!({"dtype": "f32", "shape": [1], "data": [value]});
        replay(json!({"op": "cast", "attrs": {"out_dtype": dtype}, "inputs": [wide(json!(1e9))], "expect": [byte]})).exits(0);
        replay(json!({"op": "cast", "attrs": {"out_dtype": "f32"}, "inputs": [byte], "expect": [wide(greatest)]})).exits(0);
    }
}

#[test]
fn a_gradient_shrinks_with_its_forward_call_and_keeps_true_indices() {
    let line = "opdiff fuzz --backend fault:max_pool2d_with_argmax_backward-overwrites --seed 1 --cases 60";
    let case = findings(&Folder::new().report(line, 1))[0]["case"].clone();
    let [grad, x, indices] = [0, 1, 2].map(|n| &case["inputs"][n]);
    assert!(
        grad["data"].as_array().unwrap().len() <= 4 && x["data"].as_array().unwrap().len() <= 6,
        "{case}"
    );
    let forward = json!({"op": "max_pool2d_with_argmax", "attrs": case["attrs"], "inputs": [x], "expect": [null, indices]});
    replay(forward).exits(0);
}

#[test]
fn shrinking_drops_an_optional_input_and_lowers_an_attribute_that_is_a_length() {
    let report = Folder::new()
        .report("opdiff fuzz --backend fault:conv2d-reads-the-first-group --seed 1 --cases 60", 1);
    let case = &findings(&report)[0]["case"];
    assert!(case["inputs"].as_array().unwrap().len() == 2 && case["attrs"]["groups"] == 2, "{case}");
}

#[test]
fn channels_last_draws_nothing_else() {
    let op = Operator::built_in("adaptive_avg_pool2d").unwrap();
    let kernel = |_: &Attributes, operands: Operands| {
        let x = operands.inputs[0].spec();
        let [_, c, h, w] = x.shape[..] else { panic!("it has four axes") };
        assert_eq!(x.strides, [h * w * c, 1, w * c, c].map(|stride| stride as isize));
        Err(opdiff::Error::Unsupported("seen".into()))
    };
    let fuzz = Fuzz::new().cases(50).layouts(opdiff::Layouts::ChannelsLast);
    let report = fuzz.run(&Kernels::new().with_operator(&op, kernel)).unwrap();
    assert!(report.findings().is_empty() && report.to_string().contains("seen"), "{report}");
}

#[test]
fn a_mistake_in_the_new_parts_of_a_signature_is_the_definitions() {
    let start = || Operator::new("op").input("x", "n");
    let list = || Attr::list([1], 0..);
    let rows: [(Signature, &str); 10] = [
        (start().input("a", Input::new("n").optional()).input("b", "n"), "follows an optional one"),
        (start().input("a", Input::new("m").optional()), "do not follow from the inputs"),
        (start().input("a", Input::new("n").dtype_from("kind")), "no attribute \"kind\" that is a dtype"),
        (start().input("a", Input::new("n").or_none(-1)), "follows `index_below`"),
        (start().input("a", "k").attr("k", Attr::from(1..).drawn(|_, _| 1..=2)), "use `usually`"),
        (start().attr("a", list().drawn(|_, _| 0..=1).often_like("b")), "an earlier attribute"),
        (start().usually("m", [1]), "no length \"m\""),
        (start().attr("a", list().drawn(|call, _| 0..=call.length("m") as i64)), "the range of \"a\""),
        (start().computed("out", |call| vec![call.length("m")]), "the group \"out\""),
        (
            start().input("a", Input::new("n").made_by(|_| ArrayD::from_elem(vec![], Real::default()))),
            "the source of a gives []",
        ),
    ];
    for (signature, reason) in rows {
        let op = signature.dtypes([DType::F32]).reference(|call| call.input("x").clone());
        let kernels = Kernels::new().with_operator(&op, |_, _| Ok(()));
        let text = Fuzz::new()
            .cases(20)
            .run(&kernels)
            .map_or_else(|error| error.to_string(), |report| report.to_string());
        assert!(
            text.contains("the definition of op is wrong") && text.contains(reason),
            "no {reason:?} in {text}"
        );
    }
}
