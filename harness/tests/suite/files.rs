//! Case files and tensor files as people really make them, and as they should not.

use opdiff::internal::{decode_message, read_cases};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{Folder, PACKAGE, replay};

const CLEAN: &str = r#"{"version": 1, "op": "adaptive_max_pool3d", "attrs": {"output_size": [1], "index_dtype": "i64"},
"inputs": [{"dtype": "f32", "shape": [1, 1, 2, 2], "data": [2, "inf", "nan", "-inf"]}],
"expect": [{"dtype": "f32", "shape": [1, 1, 1, 1], "data": ["nan"]}, {"dtype": "i64", "shape": [1, 1, 1, 1], "data": [2]}]}"#;

fn edited(old: &str, new: &str) -> String {
    assert!(CLEAN.contains(old), "{old}");
    CLEAN.replace(old, new)
}

#[test]
fn hand_typed_forms_read_like_the_clean_one() {
    let forms = [
        CLEAN.into(),
        format!("\u{feff}\n// a comment\n{CLEAN} /* another */\n"),
        edited("\n", "\r\n\r\n"),
        edited("]}", "],}"),
        edited(r#""version": 1, "#, "").replacen("[2]}]", "[2]}], version: 1", 1),
        edited(r#""inf", "nan", "-inf""#, "Infinity, NaN, -Infinity"),
        edited(r#"[2, "inf", "nan", "-inf"]"#, r#"[[[[2, "Inf"], ["NaN", "-inf"]]]]"#),
        edited(r#""output_size": [1]"#, r#""output_size": 1"#),
        edited("f32", "float32").replace("i64", "torch.int64"),
        edited("f32", "fp16"),
        edited("f32", "bfloat16"),
        CLEAN.to_uppercase(),
    ];
    for form in forms {
        replay(&form).exits(0).says("1 checked");
    }
    let line = CLEAN.replace('\n', " ");
    Folder::new()
        .write("a.jsonl", format!("\u{feff}{line},\r\n\r\n# one\r\n// two\r\n{line} // three"))
        .sh("opdiff replay a.jsonl")
        .exits(0)
        .says("2 checked");
}

#[test]
fn a_changed_bit_or_index_fails() {
    replay(edited(r#"["nan"]"#, r#"["0x7fc00001"]"#)).exits(1).says("recorded");
    replay(edited("[2]}]", "[1]}]")).exits(1).says("recorded");
    replay(edited(r#""i64", "shape": [1, 1, 1, 1]"#, r#""i64", "shape": [1]"#))
        .exits(1)
        .says("the reference gives");
    replay(
        json!({"op": "reduce_prod", "inputs": {"dtype": "u8", "shape": 2}, "expect_error": "param_invalid"}),
    )
    .exits(1)
    .says("is valid");
    replay(json!({"op": "reduce_prod", "inputs": [], "expect_error": "param_invalid"}))
        .exits(1)
        .says("161001");
    replay(json!({"op": "pool3d", "inputs": {"dtype": "f32", "shape": [1, 1, 1, 1]}, "expect_error": "param_nullptr"})).exits(0);
}

#[test]
fn mistakes_name_the_file_the_field_and_the_cause() {
    let mistakes = [
        (edited("\"attrs\"", "\"atrs\""), "did you mean \"attrs\""),
        (
            edited("output_size", "outputsize"),
            "attrs: unknown attribute \"outputsize\"; did you mean \"output_size\"",
        ),
        (edited("adaptive_max_pool3d", "adaptive_maxpool3d"), "did you mean \"adaptive_max_pool3d\""),
        (edited("f32", "flaot32"), "inputs[0].dtype: unknown dtype \"flaot32\"; did you mean \"float32\""),
        (edited("f32", "float"), "give the width"),
        (edited("\"version\": 1", "\"version\": 2, \"novelty\": 0"), "upgrade opdiff"),
        (edited("\"version\": 1", "\"op\": \"pool3d\""), "given twice"),
        (edited("[2, \"inf\", ", "["), "inputs[0].data: 2 values, but shape [1, 1, 2, 2] needs 4"),
        (edited("[2, ", "[1e39, "), "does not fit f32"),
        (edited("[2]}]", "[9223372036854775808]}]"), "does not fit i64"),
        (edited("[2]}]", "[2.5]}]"), "expected an integer"),
        (edited("[1, 1, 2, 2]", "[1, 1, -2, 2]"), "inputs[0].shape[2]: -2 is out of range"),
        (
            edited("[1, 1, 2, 2]", "[1, 1, 2, 2], \"strides\": [0, 0, 0, 1]"),
            "different values at one address",
        ),
        (CLEAN[..60].into(), "line 1"),
        ("[".repeat(100_000), "nested deeper than the limit"),
        (
            json!({"op": "reduce_prod", "inputs": {"dtype": "u8", "shape": 1u64 << 40}}).to_string(),
            "over the limit",
        ),
    ];
    for (text, words) in mistakes {
        replay(text).exits(2).says("case.json").says(words);
    }
}

#[test]
fn limits_are_adjustable_and_hold_under_ulimit() {
    let folder = Folder::new();
    folder.write(
        "big.json",
        json!({"op": "reduce_prod", "inputs": {"dtype": "u8", "shape": 3u64 << 30}}).to_string(),
    );
    folder.sh("ulimit -v 1000000; opdiff replay big.json").exits(2).says("which the system refuses");
    folder
        .write("small.json", CLEAN)
        .sh("opdiff replay small.json --max-tensor-bytes 15")
        .exits(2)
        .says("over the limit of 15");
    std::fs::File::create(folder.path("long.json")).unwrap().set_len(1 << 30).unwrap();
    folder.sh("opdiff replay long.json").exits(2).says("longer than the limit");
}

#[test]
fn one_bad_file_does_not_stop_the_rest() {
    let folder = Folder::new();
    folder
        .write("cases/a.json", "{")
        .write("cases/b/c.json", CLEAN)
        .write("cases/d.json", [0xff, 0xfe, 0x7b, 0]);
    folder.sh("opdiff replay cases").exits(2).says("cases/a.json").says("cases/d.json").says("1 checked");
}

fn npy(descr: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': '{descr}', 'fortran_order': {fortran}, 'shape': {shape}, }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

#[test]
fn tensor_files_read_alike() {
    // The bf16 matrix [[1, 2], [3, 4]], whose rows multiply to 2 and 12.
    let rows = [0x3f80u16, 0x4000, 0x4040, 0x4080];
    let little = rows.map(u16::to_le_bytes).concat();
    let header = br#"{"x":{"dtype":"BF16","shape":[2,2],"data_offsets":[0,8]}} "#;
    let folder = Folder::new();
    let check = |name: &str, bytes: &[u8], mut input: Value| {
        input["file"] = name.into();
        let case = json!({"op": "reduce_prod", "attrs": {"axes": 1}, "inputs": input, "expect": {"dtype": "bf16", "shape": 2, "data": [2, 12]}});
        folder
            .write(&format!("in/{}", name.split('#').next().unwrap()), bytes)
            .write("in/case.json", case.to_string())
            .sh("opdiff replay in/case.json")
    };
    let (stated, safetensors) =
        (json!({"dtype": "bf16"}), [&(header.len() as u64).to_le_bytes()[..], header, &little].concat());
    check("x.npy", &npy("<V2", "False", "(2, 2)", &little), json!({})).exits(0);
    check("x.npy", &npy(">u2", "False", "(2, 2)", &rows.map(u16::to_be_bytes).concat()), stated.clone())
        .exits(0);
    check(
        "x.npy",
        &npy("<u2", "True", "(2, 2)", &[0, 2, 1, 3].map(|n| rows[n].to_le_bytes()).concat()),
        stated.clone(),
    )
    .exits(0);
    check("x.safetensors#x", &safetensors, json!({})).exits(0);
    check("x.bin", &little, json!({"dtype": "bf16", "shape": [2, 2]})).exits(0);

    check("x.bin", &little[..7], json!({"dtype": "bf16", "shape": [2, 2]}))
        .exits(2)
        .says("inputs[0].file: in/x.bin: truncated");
    check("x.bin", &little, stated.clone()).exits(2).says("needs `dtype` and `shape`");
    check("x.npy", &npy("<V2", "False", "(2, 2)", &little[..6]), json!({})).exits(2).says("truncated");
    check("x.npy", &npy("<f2", "False", "(2, 2)", &little), stated).exits(2).says("holds f16, not bf16");
    check("x.npy", &npy("<f4", "False", "(4294967296, 4294967296)", &little), json!({}))
        .exits(2)
        .says("past an i64");
    check("x.npy", &npy("<f4", "False", &"(".repeat(9000), &little), json!({}))
        .exits(2)
        .says("plain numbers");
    check("x.npy", b"\x93NUMPY\x02\x00\xff\xff\xff\xff", json!({})).exits(2).says("over the limit");
    check("x.safetensors#y", &safetensors, json!({})).exits(2).says("has no tensor \"y\"");
}

#[test]
fn run_writes_npy_files() {
    let folder = Folder::new();
    folder.write(
        "x.npy",
        npy("<f4", "False", "(1, 1, 1, 4)", &[1f32, 7.0, 9.0, 9.0].map(f32::to_le_bytes).concat()),
    );
    folder.sh("opdiff run adaptive_max_pool3d x.npy --set 'output_size=[1,1,2]' --set index_dtype=i32 --out out").exits(0);
    let read = |name| std::fs::read(folder.path(name)).unwrap();
    assert_eq!(read("out/output0.npy")[128..], [7f32, 9.0].map(f32::to_le_bytes).concat());
    assert_eq!(read("out/output1.npy")[128..], [1i32, 2].map(i32::to_le_bytes).concat());
    folder.sh("opdiff run reduce_prod out/output1.npy --out again").exits(0).says("i32[]");
    folder.sh("opdiff run adaptive_max_pool3d x.npy --set output_size=0 --out none").exits(2).says("161002");
    assert!(!folder.path("none").exists());
}

#[test]
fn plan_shows_routes_and_refusals() {
    let plan = |op: &str, attrs: Value, dtype: &str, profile: &str| {
        let case = json!({"op": op, "attrs": attrs, "inputs": {"dtype": dtype, "shape": [1, 4, 4, 4], "format": "NCHW"}});
        Folder::new()
            .write("case.json", case.to_string())
            .sh(&format!("opdiff plan case.json --profile {profile}"))
            .exits(0)
    };
    plan("adaptive_max_pool3d", json!({"output_size": 2}), "f16", "ascend950")
        .says("i64[1, 2, 2, 2] NCHW; route max_pool3d_with_argmax");
    plan("adaptive_max_pool3d", json!({"output_size": 3}), "f16", "any").says("route adaptive");
    plan("adaptive_max_pool3d", json!({"output_size": [3, 3, 3]}), "f16", "ascend910b")
        .says("needs index_dtype to be i32");
    plan("reduce_prod", json!({}), "i32", "ascend910").says("route ai_cpu");
    plan("reduce_prod", json!({}), "i32", "ascend910b").says("route ai_core");
    Folder::new().sh("opdiff list").exits(0).says("arm-compute").says("exclude_padding");
}

fn recorded_lines() -> Vec<String> {
    let read = |op| std::fs::read_to_string(format!("{PACKAGE}/../corpus/{op}/recorded.jsonl")).unwrap();
    ["pool3d", "max_pool3d_with_argmax", "replication_pad", "reduce_prod"]
        .map(read)
        .iter()
        .flat_map(|text| text.lines())
        .filter(|line| line.len() < 500)
        .map(String::from)
        .collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_case_is_read_or_refused(
        line in prop::sample::select(recorded_lines()),
        at in any::<prop::sample::Index>(),
        cut in 0..3usize,
        text in prop::sample::select(&["", "0", "-", "9223372036854775807", "4294967296", "[", "]", "null", "1e999", "\"", ",0"][..]),
    ) {
        prop_assert!(read_cases(&line) <= 1);
        let at = at.index(line.len() - cut);
        prop_assert!(read_cases(&[&line[..at], text, &line[at + cut..]].concat()) <= 1);
    }

    #[test]
    fn a_message_is_decoded_only_if_whole(claimed in prop_oneof![0..30u32, any::<u32>()], tail in any::<Vec<u8>>()) {
        let header = br#"{"status":"ok"}"#;
        let is_whole = decode_message(&[&claimed.to_le_bytes()[..], header, b"x", &tail].concat());
        prop_assert_eq!(is_whole, claimed as usize == header.len());
    }
}
