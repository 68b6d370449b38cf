//! Each allowance from both sides, through recorded answers.

use serde_json::{Value, json};

use crate::Folder;

/// What becomes of `answers` to a call on `data`: "passes", "fails" or "unchecked".
fn judge(
    op: &str,
    attrs: &Value,
    dtype: &str,
    data: &Value,
    answers: &[Value],
    allow: &[&str],
) -> &'static str {
    let len = data.as_array().unwrap().len();
    let expect: Vec<_> = answers
        .iter()
        .zip([dtype, "i64"])
        .map(|(answer, dtype)| json!({"dtype": dtype, "shape": [1, 1, 1, 1], "data": [answer]}))
        .collect();
    let case = json!({"op": op, "attrs": attrs, "inputs": [{"dtype": dtype, "shape": [1, 1, 1, len], "data": data}], "expect": expect, "allow": allow});
    let folder = Folder::new();
    let ran = folder
        .write("case.json", case.to_string())
        .sh("opdiff replay case.json --backend reference --json report.json");
    match (ran.status, folder.json("report.json")["unchecked"] == 0) {
        (0, true) => "passes",
        (2, false) => "unchecked",
        (1, _) => "fails",
        _ => panic!("{}", ran.text),
    }
}

/// The `f32` that is `ulps` above `x`.
fn above(x: f32, ulps: i32) -> Value {
    json!(format!("{:#x}", x.to_bits().wrapping_add_signed(ulps)))
}

#[track_caller]
fn table(op: &str, attrs: Value, allow: &[&str], rows: &[(&str, Value, Value, &str)]) {
    for (dtype, data, answer, verdict) in rows {
        assert_eq!(
            judge(op, &attrs, dtype, data, std::slice::from_ref(answer), allow),
            *verdict,
            "{dtype} {data} -> {answer}"
        );
    }
}

#[test]
fn means_pass_up_to_the_bound_and_no_further() {
    // Four terms give six roundings of 2^-24: three ulps above 1, and six of the smaller ones below.
    let ones = json!([1, 1, 1, 1]);
    let attrs = json!({"kind": "avg", "kernel": []});
    table("pool3d", attrs.clone(), &[], &[("f32", ones.clone(), above(1.0, 1), "fails")]);
    table(
        "pool3d",
        attrs.clone(),
        &["rounding"],
        &[
            ("f32", ones.clone(), above(1.0, 3), "passes"),
            ("f32", ones.clone(), above(1.0, 4), "fails"),
            ("f32", ones.clone(), above(1.0, -6), "passes"),
            ("f32", ones.clone(), above(1.0, -7), "fails"),
            ("f32", ones.clone(), json!("nan"), "fails"),
            ("f16", ones.clone(), json!("0x3c01"), "fails"),
            // Zeros add no error, and cancellation leaves the bound as wide as the terms.
            ("f32", json!([4, 0, 0, 0]), above(1.0, 1), "passes"),
            ("f32", json!([4, 0, 0, 0]), above(1.0, 3), "fails"),
            ("f32", json!([1e8, 1, -1e8, 0]), json!(0.25), "passes"),
            ("f32", json!([0, 0]), json!(-0.0), "passes"),
            ("f32", json!([0, 0]), json!("0x1"), "fails"),
            ("f32", json!([1, "nan"]), json!("0xffc00001"), "passes"),
            ("f32", json!([1, "nan"]), json!(0.5), "fails"),
            ("f32", json!(["inf", "-inf"]), json!("inf"), "fails"),
            ("f32", json!(["inf", 1]), json!("nan"), "fails"),
            ("f32", json!(["inf", 3e38, 3e38]), json!("nan"), "fails"),
            ("f32", json!(["inf", -3e38, -3e38]), json!("nan"), "unchecked"),
            ("f32", json!([3e38, 3e38, -3e38]), json!(1e38), "unchecked"),
            ("u8", json!([10, 20]), json!(16), "passes"),
            ("u8", json!([10, 20]), json!(17), "fails"),
        ],
    );
    table(
        "pool3d",
        attrs,
        &["narrow-accumulator"],
        &[
            ("f16", ones.clone(), json!("0x3c03"), "passes"),
            ("f16", ones.clone(), json!("0x3c04"), "fails"),
            ("bf16", json!(vec![1; 512]), json!(0.5), "unchecked"),
        ],
    );
    // Seven roundings are halved by the root, which adds one.
    let rows = [
        ("f32", ones.clone(), above(1.0, 2), "passes"),
        ("f32", ones.clone(), above(1.0, 3), "fails"),
        ("f32", ones, json!(-1), "fails"),
    ];
    table("pool3d", json!({"kind": "l2", "kernel": []}), &["rounding"], &rows);
}

#[test]
fn products_pass_up_to_the_bound_and_no_further() {
    // 3^4 takes three roundings: 81 * 3 * 2^-24 is 1.9 ulps.
    let threes = json!([3, 3, 3, 3]);
    let in_f64 = |ulps: u64| json!(format!("{:#x}", 81f64.to_bits() + ulps));
    table(
        "reduce_prod",
        json!({"keep_dims": true}),
        &["rounding"],
        &[
            ("f32", threes.clone(), above(81.0, 2), "passes"),
            ("f32", threes.clone(), above(81.0, -2), "passes"),
            ("f32", threes.clone(), above(81.0, 3), "fails"),
            ("f32", threes.clone(), above(81.0, -3), "fails"),
            ("f64", threes.clone(), in_f64(2), "passes"),
            ("f64", threes.clone(), in_f64(3), "fails"),
            ("f32", json!([2, -1, 3, 0.5]), above(-3.0, 1), "fails"),
            ("f32", json!([0, 3]), json!(-0.0), "passes"),
            ("f32", json!([0, "inf"]), json!(0), "fails"),
            ("f32", json!([-3, "inf"]), json!("inf"), "fails"),
            ("f32", json!([1e30, 1e30, 1e-30]), json!(1e30), "unchecked"),
            ("f32", json!([1e-30, 1e-30, 1e30]), json!(1e-30), "unchecked"),
            ("f32", json!([1e30, 1e30, 0]), json!(0), "unchecked"),
            ("i32", threes, json!(82), "fails"),
            ("f32", json!([1e-40]), json!(5), "fails"),
            ("f32", json!([0]), json!(-0.0), "passes"),
            ("f32", json!(["nan"]), json!(5), "fails"),
            ("c64", json!([["inf", 2]]), json!([7, 7]), "fails"),
            // A product may start from 1.
            ("c64", json!([["nan", 0]]), json!(["nan", "nan"]), "passes"),
            ("c64", json!([["inf", 2]]), json!(["inf", "nan"]), "passes"),
            ("c64", json!([[1, 2]]), json!([1, "nan"]), "fails"),
            ("c64", json!([["nan", 2], [1, 1]]), json!([7, "nan"]), "fails"),
            // |5i| * sqrt(5) * 2^-24 is 6.7e-7.
            ("c64", json!([[2, 1], [1, 2]]), json!([6e-7, 5]), "passes"),
            ("c64", json!([[2, 1], [1, 2]]), json!([7e-7, 5]), "fails"),
            ("c64", json!([[2, "nan"], [1, 2]]), json!([1, 5]), "fails"),
        ],
    );
}

#[test]
fn maxima_are_loosened_only_by_name() {
    let every = ["rounding", "narrow-accumulator", "ties", "nan-payload", "flush-subnormals"];
    let rows: [(Value, Value, i64, &[&str], &str); 15] = [
        (json!([5, 1, 5]), json!(5), 2, &["ties"], "passes"),
        (json!([5, 1, 5]), json!(5), 2, &["rounding", "nan-payload", "flush-subnormals"], "fails"),
        (json!([5, 1, 5]), json!(5), 1, &every, "fails"),
        (json!([5, 1, 5]), json!(1), 1, &every, "fails"),
        (json!([5, 1, 5]), above(5.0, 1), 0, &every, "fails"),
        (json!([0, -0.0]), json!(-0.0), 1, &["ties"], "passes"),
        (json!([0, -0.0]), json!(0), 1, &["ties"], "fails"),
        (json!(["0x7fc00001", "nan"]), json!("0x7fc00001"), 0, &["ties"], "passes"),
        (json!([1, "0x7fc00001"]), json!("nan"), 1, &["ties"], "fails"),
        (json!([1, "0x7fc00001"]), json!("nan"), 1, &["nan-payload"], "passes"),
        (json!([1, "nan"]), json!(1), 0, &every, "fails"),
        (json!([0, "0x1"]), json!(0), 0, &["flush-subnormals"], "passes"),
        (json!(["0x1", "0x2"]), json!("0x1"), 0, &["flush-subnormals"], "passes"),
        (json!([0, "0x1"]), json!("0x5"), 0, &["flush-subnormals"], "fails"),
        (json!([0, "0x800000"]), json!(0), 0, &every, "fails"),
    ];
    for (data, value, index, allow, verdict) in rows {
        assert_eq!(
            judge(
                "adaptive_max_pool3d",
                &json!({"output_size": 1}),
                "f32",
                &data,
                &[value.clone(), json!(index)],
                allow
            ),
            verdict,
            "{data} {value} {allow:?}"
        );
    }
    table(
        "replication_pad",
        json!({"padding": [0, 0]}),
        &every,
        &[("f32", json!([1]), above(1.0, 1), "fails")],
    );
}
