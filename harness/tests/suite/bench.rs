//! The benchmark's bookkeeping. No test here depends on how fast the machine is.

use serde_json::json;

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
    let mut against = |pointer: &str, value| {
        *old.pointer_mut(pointer).unwrap() = value;
        // A pipe can be read only once, however often its workload is measured.
        folder
            .write("old.json", old.to_string())
            .sh("cat w.json | opdiff bench /dev/stdin --baseline old.json --junit r.xml")
    };
    against("/rows/0/share_of_limit", json!(1e9)).exits(1).says("slower");
    against("/rows/0/over_arithmetic", json!(1e9)).exits(0).says("unclear");
    assert!(folder.text("r.xml").contains("<skipped"));
    against("/rows/0/share_of_limit", json!(0)).exits(2).says("rows[0]");
    against("/rows/0/share_of_limit", json!(1e-9)).exits(0);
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
