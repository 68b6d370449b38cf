//! A run passes only on evidence for all that it was asked.

use opdiff::ops::{LessEqual, ReduceProd};
use opdiff::{Allowance, Error, Fuzz, Kernels, Operands};
use serde_json::json;

use crate::library::right;
use crate::{Folder, findings};

const EXAMPLE: &str = include_str!("../../examples/less_equal.c");
const FUZZ: &str = "opdiff fuzz --backend lib:kernel.so --seed 1 --shrink-time 2s";

/// The example kernel, which runs `code` first.
fn starting_with(code: &str) -> String {
    EXAMPLE.replacen("uint64_t workspace_bytes) {", &format!("uint64_t workspace_bytes) {{ {code};"), 1)
}

/// A product of f32 that is always 42.
const FORTY_TWO: &str = "#include \"opdiff.h\"
    const char opdiff_allow[] = \"rounding\";
    int32_t opdiff_reduce_prod(opdiff_call *call, void *workspace, uint64_t bytes) {
        for (int64_t n = 0; n < opdiff_elements(call->outputs); n++) ((float *)call->outputs->data)[n] = 42;
        return OPDIFF_OK;
    }";

fn long_products() -> String {
    let data: Vec<_> = (0..2048).map(|n| [0.01, 100.0][n % 2]).collect();
    json!({"op": "reduce_prod", "attrs": {"axes": [1]}, "inputs": [{"dtype": "f32", "shape": [2, 1024], "data": data}]}).to_string()
}

#[test]
fn empty_cases_alone_are_no_pass() {
    let folder = Folder::new();
    folder.compile(&starting_with("return opdiff_elements(call->outputs) ? OPDIFF_UNSUPPORTED : OPDIFF_OK"));
    let report = folder.report(&format!("{FUZZ} --cases 300"), 2);
    assert!(
        report["checked"].as_u64() > Some(0)
            && report["shortfalls"][0].as_str().unwrap().contains("unsupported every time")
    );

    let only_empty = |_: &LessEqual, operands: Operands| match operands.outputs[0].spec().len() {
        0 => Ok(()),
        _ => Err(Error::Unsupported("elements".into())),
    };
    assert!(!Fuzz::new().cases(300).run(&Kernels::new().with(only_empty)).unwrap().passed());
    folder.compile(&starting_with("if (opdiff_elements(call->outputs) > 1) return OPDIFF_UNSUPPORTED"));
    folder.sh(&format!("{FUZZ} --dtype f32 --cases 300")).exits(1).says("no more than 2 input elements");
    // A file that asks for no more than an empty call has been checked in full.
    crate::replay(r#"{op: "reduce_prod", attrs: {axes: [1]}, inputs: [{dtype: "f32", shape: [0, 3]}]}"#)
        .exits(0);
}

#[test]
fn elements_without_a_bound_are_no_pass_and_get_no_time() {
    let folder = Folder::new();
    folder.write("case.json", long_products()).compile(FORTY_TWO);
    folder.sh("opdiff replay case.json --backend lib:kernel.so").exits(2).says("have no bound");
    let report = folder.report("opdiff bench case.json --backend lib:kernel.so", 2);
    assert!(report["rows"][0]["median_ns"].is_null(), "{report}");

    // A small case that has bounds does not make up for them.
    folder.write("more.json", r#"{op: "reduce_prod", inputs: [{dtype: "f32", shape: [1], data: [42]}]}"#);
    folder
        .sh("opdiff replay case.json more.json --backend lib:kernel.so")
        .exits(1)
        .says("2 of the 3 elements have no bound");

    let kernel =
        |_: &ReduceProd, mut operands: Operands| operands.outputs[0].array::<f32>().map(|mut y| y.fill(42.0));
    let kernels = Kernels::new().with(kernel).allow(Allowance::Rounding);
    assert!(!opdiff::replay(folder.path("case.json"), &kernels).unwrap().passed());
}

/// The example kernel with a plan that does nothing after this many runs.
fn wearing_out(runs: u32) -> String {
    let plan = "#include <stdlib.h>
        int32_t opdiff_less_equal_plan(opdiff_call *call, uint64_t *bytes) {
            if (SINGLE_USE && !call->inputs[0].data) return 9;
            call->plan = calloc(1, sizeof(int));
            return OPDIFF_OK;
        }
        void opdiff_less_equal_release(opdiff_call *call) { free(call->plan); }
        const int opdiff_single_use = SINGLE_USE;";
    format!("{}\n{plan}", starting_with(&format!("if ((*(int *)call->plan)++ >= {runs}) return OPDIFF_OK")))
}

#[test]
fn a_plan_must_work_again_unless_it_is_declared_single_use() {
    let (folder, input) = (Folder::new(), json!({"dtype": "f32", "shape": [100]}));
    folder.write("case.json", json!({"op": "less_equal", "inputs": [input, input]}).to_string());
    let (fuzz, bench) =
        (format!("{FUZZ} --dtype f32 --cases 30"), "opdiff bench case.json --backend lib:kernel.so");
    folder
        .compile(&wearing_out(1).replace("SINGLE_USE", "0"))
        .sh(&fuzz)
        .exits(1)
        .says("second run of its plan");
    folder.sh(bench).exits(1).says("never written");
    folder.compile(&wearing_out(3).replace("SINGLE_USE", "0")).sh(bench).exits(1).says("never written");
    folder.compile(&wearing_out(1).replace("SINGLE_USE", "1")).sh(&fuzz).exits(0);
    folder.sh(bench).exits(0);
}

#[test]
fn every_shard_must_have_done_its_part_on_the_same_terms() {
    let folder = Folder::new();
    let fuzz = "opdiff fuzz --backend reference --op less_equal --seed 1";
    let merge = |second: &str| {
        folder.sh(&format!(
            "{fuzz} --cases 40 --shard 1/2 --json 1.json; {second}; opdiff report 1.json 2.json"
        ))
    };
    let second = format!("{fuzz} --shard 2/2 --json 2.json");
    merge(&format!("{second} --cases 40")).exits(0);
    merge(&format!("{second} --cases 40 --time 0s"))
        .exits(2)
        .says("shard 2/2 does not count: no case was checked");
    folder.sh(&format!("for i in 1 2; do {fuzz} --cases 1000000000 --time 300ms --shard $i/2 --json $i.json; done; opdiff report 1.json 2.json")).exits(2).says("cut short");
    merge(&format!("{second} --cases 4")).exits(2).says("numbers of cases differ");
    let edited = |from: &str, to: &str| {
        format!("{second} --cases 40; sed 's/{from}/{to}/' 2.json > edited; mv edited 2.json")
    };
    merge(&edited("\"interrupted\":false", "\"interrupted\":true")).exits(2).says("cut short");
    merge(&edited("\"backend_version\":null", "\"backend_version\":\"2\""))
        .exits(2)
        .says("backend versions differ");
}

#[test]
fn known_findings_alone_are_no_pass() {
    let folder = Folder::new();
    folder
        .write("known.json", r#"{known: [{op: "less_equal", kind: "failed", reason: "always"}]}"#)
        .compile(&starting_with("return 7"));
    folder
        .sh(&format!("{FUZZ} --cases 150 --known known.json --junit r.xml"))
        .exits(2)
        .says("cases are known findings");
    let junit = folder.text("r.xml");
    assert_eq!(
        junit.matches("<testcase ").count(),
        junit.matches("<skipped").count() + junit.matches("<error").count(),
        "{junit}"
    );
    assert!(junit.contains("less_equal known finding"));

    // A kernel that always says "false" is right about half of the elements.
    folder.write("known.json", r#"{known: [{op: "less_equal", kind: "value", reason: "always"}]}"#);
    folder
        .compile(&EXAMPLE.replace("x <= y", "0"))
        .sh(&format!("{FUZZ} --dtype f32 --cases 150 --known known.json"))
        .exits(1)
        .says("cases are known findings");
}

#[test]
fn a_known_entry_can_name_the_factors_and_the_output_layout() {
    let (folder, input) = (Folder::new(), json!({"dtype": "f32", "shape": [2, 3]}));
    let outputs = json!([{"dtype": "f32", "shape": [2], "strides": [2]}]);
    folder.write(
        "case.json",
        json!({"op": "reduce_prod", "attrs": {"axes": 1}, "inputs": input, "outputs": outputs}).to_string(),
    );
    folder.compile("int opdiff_reduce_prod(void) { return 7; }");
    for (factors, is_packed, covers) in [(3, false, true), (2, false, false), (3, true, false)] {
        let entry = json!({"op": "reduce_prod", "kind": "failed", "when": {"factors": factors, "output_packed": is_packed}, "reason": "a test"});
        folder.write("known.json", json!({"known": [entry]}).to_string());
        let report = folder.report(
            "opdiff replay case.json --backend lib:kernel.so --known known.json",
            if covers { 2 } else { 1 },
        );
        assert_eq!(findings(&report).is_empty(), covers);
    }
}

#[test]
fn every_pair_that_was_asked_for_must_be_checked() {
    let folder = Folder::new();
    let pad = "int32_t opdiff_replication_pad(opdiff_call *call, void *workspace, uint64_t bytes) { return OPDIFF_UNSUPPORTED; }";
    folder
        .compile(&format!("{EXAMPLE}\n{pad}"))
        .sh(&format!("{FUZZ} --op less_equal,replication_pad --dtype f32 --cases 1"))
        .exits(1)
        .says("replication_pad has too little evidence");

    // Each operator and each dtype is supported somewhere, but the pair of less_equal and u8 is not.
    let product = "int32_t opdiff_reduce_prod(opdiff_call *call, void *workspace, uint64_t bytes) {
        const opdiff_tensor *x = call->inputs, *y = call->outputs;
        if (opdiff_elements(x) != opdiff_elements(y)) return OPDIFF_UNSUPPORTED;
        int size = x->dtype == OPDIFF_F32 ? 4 : 1;
        for (int64_t n = 0; n < opdiff_elements(x); n++) {
            char *factor = (char *)x->data + size * opdiff_offset(x, x, n);
            if (size == 4 && *(float *)factor != *(float *)factor) return OPDIFF_UNSUPPORTED;
            memcpy((char *)y->data + size * opdiff_offset(y, y, n), factor, size);
        }
        return OPDIFF_OK;
    }";
    folder.compile(&format!("{EXAMPLE}\n{product}"));
    let report = folder.report(&format!("{FUZZ} --op less_equal,reduce_prod --dtype f32,u8 --cases 600"), 1);
    assert_eq!((&report["never_supported"], findings(&report).len()), (&json!(["less_equal in u8"]), 0));
}

#[test]
fn no_case_in_a_folder_is_passed_over() {
    let folder = Folder::new();
    let case = r#"{op: "reduce_prod", inputs: [{dtype: "u8", shape: [2]}]}"#;
    for name in ["cases/a.json", "cases/b.json5", "cases/c.ndjson", "elsewhere/d.jsonl"] {
        folder.write(name, case);
    }
    folder
        .sh("ln -s ../elsewhere cases/linked && ln -s ../cases elsewhere/back && opdiff replay cases")
        .exits(0)
        .says("4 checked");
    folder.sh("ln -s ../gone cases/broken && opdiff replay cases").exits(2).says("cases/broken");
}

#[test]
fn a_wrong_recorded_answer_does_not_hide_the_backend() {
    let input = json!({"dtype": "f32", "shape": [1, 1, 1, 2], "data": [1, 1]});
    let expect = ["f32", "i64"].map(|dtype| json!({"dtype": dtype, "shape": [1, 1, 1, 1], "data": [7]}));
    let case =
        json!({"op": "adaptive_max_pool3d", "attrs": {"output_size": 1}, "inputs": input, "expect": expect});
    Folder::new()
        .write("case.json", case.to_string())
        .sh("opdiff replay case.json --backend fault:last-tie")
        .exits(1)
        .says("[recorded]")
        .says("[index]");
}

#[test]
fn a_dump_is_judged_on_the_outputs_that_it_holds() {
    let folder = Folder::new();
    let header = format!("{:<117}\n", "{'descr':'<f4','fortran_order':False,'shape':(1,1,1,3)}");
    let x = [1f32, 5.0, 5.0].map(f32::to_le_bytes).concat();
    folder.write("x.npy", [b"\x93NUMPY\x01\x00\x76\x00", header.as_bytes(), &x].concat());
    folder
        .write("five", 5f32.to_le_bytes())
        .write("one", 1i64.to_le_bytes())
        .write("two", 2i64.to_le_bytes());
    let judge = |flags: &str| {
        folder.sh(&format!("opdiff judge adaptive_max_pool3d x.npy --set output_size=1 {flags}"))
    };
    for (flags, status) in [
        ("five,one", 0),
        ("five", 0),
        ("-,one", 0),
        ("five,two", 1),
        ("-,two --allow ties", 0),
        ("-", 2),
        ("one", 2),
        ("five,one,one", 2),
    ] {
        judge(&format!("--output={flags}")).exits(status);
    }
    judge("--output=-,two --save saved").exits(1).says("last of equal maxima");
    folder.sh("opdiff replay saved").exits(1).says("[recorded]");
    judge("--output five --backend fault:last-tie").exits(1).says("[index]").says("f32[1, 1, 1, 2]");
}

#[test]
fn a_summary_names_the_operators_and_near_misses() {
    let folder = Folder::new();
    folder.compile(&format!("{EXAMPLE}\nint opdiff_reduce_product(void) {{ return 0; }}"));
    folder
        .sh(&format!("{FUZZ} --dtype f32 --cases 20"))
        .exits(0)
        .says("offers    less_equal\n")
        .says("was reduce_prod meant?");
    let report = Fuzz::new()
        .cases(20)
        .run(&Kernels::new().with(|op: &LessEqual, mut operands: Operands| right(op, &mut operands)));
    assert!(report.unwrap().to_string().contains("offers    less_equal"));
}
