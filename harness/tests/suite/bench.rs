//! The benchmark's bookkeeping. No test here depends on how fast the machine is.

use serde_json::{Value, json};

use crate::Folder;

fn folder() -> Folder {
    let folder = Folder::new();
    let input = json!({"dtype": "f32", "shape": [1, 2, 4, 4, 4]});
    folder.write(
        "w.json",
        json!({"name": "<w>", "op": "adaptive_max_pool3d", "attrs": {"output_size": 2}, "inputs": input})
            .to_string(),
    );
    folder
}

#[test]
fn only_right_kernels_get_a_time() {
    let folder = folder();
    let report = folder.report("opdiff bench w.json --against 'cmd:opdiff worker,fault:index-across-tensor,fault:pad-quiets-nan' --html r.html --markdown r.md", 0);
    let rows = report["rows"].as_array().unwrap();
    assert_eq!(
        rows.iter().map(|row| row["median_ns"].is_number()).collect::<Vec<_>>(),
        [true, true, false, false]
    );
    assert!(
        rows[2]["note"].as_str().unwrap().starts_with("wrong")
            && rows[3]["note"].as_str().unwrap().starts_with("unsupported")
    );
    assert!(
        folder.text("r.html").contains("&lt;w&gt;") && folder.text("r.md").contains(r"| \<w\> | optimized |")
    );
    folder.sh("opdiff report report.json").exits(0).says("times the fastest peer");
    folder.sh("opdiff bench w.json --backend fault:index-across-tensor").exits(1).says("index");
}

#[test]
fn a_baseline_gates_by_its_yardsticks_and_only_on_its_own_hardware() {
    let folder = folder();
    let mut old = folder.report("opdiff bench w.json", 0);
    for yardstick in ["over_arithmetic", "over_clock"] {
        old["rows"][0][yardstick] = json!(1e-9);
    }
    old["rows"][0]["median_ns"] = json!(5e9);
    let mut against = |pointer: &str, value| {
        *old.pointer_mut(pointer).unwrap() = value;
        // A pipe can be read only once, however often its workload is measured.
        folder
            .write("old.json", old.to_string())
            .sh("cat w.json | opdiff bench /dev/stdin --baseline old.json --junit r.xml")
    };
    against("/rows/0/share_of_limit", json!(1e9)).exits(1).says("from 5000 ms to ").says("slower");
    against("/rows/0/over_arithmetic", json!(1e9)).exits(0).says("unclear");
    assert!(folder.text("r.xml").contains("<skipped"));
    against("/rows/0/share_of_limit", json!(0)).exits(2).says("rows[0]");
    against("/rows/0/share_of_limit", json!(1e-9)).exits(0).says("new/old").says("5000 ms").says("0.00");
    against("/rows/0/name", json!("another")).exits(2).says("no workload");
    against("/hardware/processor", json!("abacus")).exits(2).says("abacus");
    folder.sh("opdiff bench w.json --max-slowdown 5%").exits(2).says("needs --baseline or --against");
}

#[test]
fn a_wrong_kernel_fails_a_gate() {
    folder()
        .sh("opdiff bench w.json --backend fault:index-across-tensor --against reference --max-slowdown 5%")
        .exits(1);
}

#[test]
fn workloads_need_names_of_their_own() {
    folder().sh("opdiff bench w.json w.json").exits(2).says("two workloads are named");
}

fn product(name: &str, dtype: &str, shape: [usize; 2], axis: usize) -> Value {
    json!({"name": name, "op": "reduce_prod", "attrs": {"axes": axis}, "inputs": {"dtype": dtype, "shape": shape}})
}

/// `small` is a product, which `fault:pad-quiets-nan` lacks, and `large` a pad that it gets right.
fn small_and_large() -> (Folder, [Value; 2]) {
    let input = json!({"dtype": "u8", "shape": [9, 9]});
    let large =
        json!({"name": "large", "op": "replication_pad", "attrs": {"padding": [1, 1]}, "inputs": input});
    let (folder, both) = (Folder::new(), [product("small", "f32", [4, 6], 0), large]);
    folder.write("w.json", json!(both).to_string());
    (folder, both)
}

#[test]
fn a_baseline_vouches_only_for_what_it_compared() {
    let (folder, [small, large]) = small_and_large();
    folder.sh("opdiff bench w.json --json old.json").exits(0).says("reduce_prod(f32[4, 6], axes=[0])");
    let gate = |workloads: Value, flags: &str| {
        let line = format!("opdiff bench new.json --baseline old.json --max-slowdown 1e6% {flags}");
        folder.write("new.json", workloads.to_string()).sh(&line)
    };
    gate(json!([small, large]), "").exits(0);
    gate(json!([large]), "--only large").exits(0);
    gate(json!([large]), "").exits(2).says("small was not compared").says("missing from this run");
    gate(json!([small, large]), "--backend fault:pad-quiets-nan").exits(2).says("now unsupported");
    gate(json!([small, large, product("new", "f32", [2, 2], 0)]), "").exits(2).says("new was not compared");
    // The first two keep the number of bytes.
    for changed in [
        product("small", "f32", [6, 4], 1),
        product("small", "i32", [4, 6], 0),
        product("small", "f32", [2, 6], 0),
    ] {
        gate(json!([changed, large]), "").exits(2).says("small was not compared: it has changed from");
    }
}

#[test]
fn a_gate_within_one_run_vouches_only_for_what_it_compared() {
    let (folder, _) = small_and_large();
    let gate = |flags: &str| folder.sh(&format!("opdiff bench w.json --max-slowdown 1e6% {flags}"));
    gate("--against reference").exits(0).says("new/old");
    gate("--backend fault:pad-quiets-nan --against reference").exits(2).says("now unsupported");
    gate("--against fault:pad-quiets-nan").exits(2).says("small was not compared: --against has no time");
    gate("--against fault:pad-quiets-nan --only large").exits(0);
}

#[test]
fn every_prefix_must_name_a_workload() {
    small_and_large().0.sh("opdiff bench w.json --only small,lrage").exits(2).says("did you mean \"large\"");
}

/// A product that is always 42, on the named device.
fn constant_kernel(folder: &Folder, device: &str) {
    folder.compile(&format!(
        r#"#include "opdiff.h"
        const char opdiff_device[] = "{device}";
        int32_t opdiff_reduce_prod(opdiff_call *call, void *workspace, uint64_t bytes) {{
            *(float *)call->outputs[0].data = 42;
            return OPDIFF_OK;
        }}"#
    ));
}

fn product_of(factors: Value) -> String {
    let mut case = product("w", "f32", [1, 4], 1);
    case["inputs"]["data"] = factors;
    case.to_string()
}

#[test]
fn a_kernel_that_could_not_be_checked_gets_no_time() {
    let folder = Folder::new();
    constant_kernel(folder.write("w.json", product_of(json!([1e30, 1e30, 1e-30, 1e-30]))), "any");
    folder
        .sh("opdiff bench w.json --backend lib:./kernel.so --allow rounding")
        .exits(2)
        .says("w is unchecked");
}

#[test]
fn a_baseline_from_another_device_is_refused() {
    let folder = Folder::new();
    let bench = |device: &str, flags: &str| {
        constant_kernel(folder.write("w.json", product_of(json!([1, 2, 3, 7]))), device);
        folder.sh(&format!("opdiff bench w.json --backend lib:./kernel.so {flags}"))
    };
    bench("H100", "--json old.json").exits(0).says("on H100");
    bench("H100", "--baseline old.json --max-slowdown 1e6%").exits(0);
    bench("H200", "--baseline old.json").exits(2).says(r#"measured on "H100", but this run is on "H200""#);
}

#[test]
fn workloads_with_values_are_in_memory_one_at_a_time() {
    let folder = Folder::new();
    std::fs::File::create(folder.path("x.bin")).unwrap().set_len(16 << 20).unwrap();
    let crop = |number| {
        let input = json!({"file": "x.bin", "dtype": "u64", "shape": [2 << 20]});
        let attrs = json!({"padding": [0, 1 - (2 << 20)]});
        json!({"name": format!("w{number}-"), "op": "replication_pad", "attrs": attrs, "inputs": input})
    };
    // Together they have 1 GiB.
    folder.write("w.json", (0..64).map(crop).collect::<Value>().to_string());
    folder
        .sh("ulimit -v 700000; opdiff bench w.json --only w1-,w63- --backend reference")
        .exits(0)
        .says("w63-");
}

#[test]
fn drawn_workloads_are_listed_worst_first_and_can_be_saved() {
    let folder = Folder::new();
    let line = "opdiff bench --draw 12 --seed 1 --only le --against optimized --save drawn.jsonl --html r.html --json r.json";
    let text = folder.sh(line).exits(0).says("by share of the limit: le/").says("fastest peer  ").text;
    let report = folder.json("r.json");
    let peers = report["rows"].as_array().unwrap().iter().skip(1).step_by(2);
    // A coarse clock can make two ratios equal.
    let first =
        peers.clone().find(|row| text.lines().nth(1).unwrap().starts_with(row["name"].as_str().unwrap()));
    assert!(peers.clone().all(|row| row["ratio"].as_f64() >= first.unwrap()["ratio"].as_f64()), "{text}");
    assert!(report["seed"] == 1 && folder.text("r.html").contains("less_equal("));
    assert_eq!(folder.sh("opdiff plan drawn.jsonl").exits(0).text.matches("; path ").count(), 12);
}
