//! Python kernels, other libraries and another processor. `.ci/run` installs what these need, and names it in
//! `OPDIFF_PYTHON`, `ONEDNN` and `NEON_WORKER`.

use crate::Folder;

fn python(source: &str, flags: &str) -> crate::Ran {
    Folder::new()
        .write("kernel.py", source)
        .sh(&format!("opdiff fuzz --backend py:kernel.py --seed 1 --cases 150 --shrink-time 3s {flags}"))
}

#[test]
#[ignore = "needs Python"]
fn python_kernels_pass_and_fail() {
    Folder::new()
        .sh("opdiff fuzz --backend py:$PACKAGE/examples/replication_pad.py --seed 1 --cases 1000")
        .exits(0)
        .says("1000 checked");
    let kernel = |parameters: &str, body: &str| {
        format!(
            "import os, numpy as np\nprint('hello')\ndef less_equal(a, b, {parameters}**_):\n    {body}\n"
        )
    };
    python(&kernel("", "print(a); return a <= b"), "").exits(0);
    python(&kernel("out, ", "out[...] = a <= b"), "").exits(0).says("guard zones");
    python(&kernel("out, ", "pass"), "").exits(1).says("never written");
    python(&kernel("", "return a < b"), "").exits(1).says("[value]");
    python(&kernel("", "return (a <= b).astype('int8')"), "").exits(1).says("wrong-output");
    python(&kernel("", "return (a <= b)[None]"), "").exits(1).says("wrong-output");
    python(&kernel("", "r = a <= b; a[...] = 1; return r"), "").exits(1).says("input-changed");
    python(&kernel("", "raise ValueError('no')"), "").exits(1).says("refused-valid");
    python(&kernel("", "return 1 / 0"), "").exits(1).says("ZeroDivisionError");
    python(&kernel("", "raise NotImplementedError"), "").exits(2).says("unsupported every time");
    python(&format!("TENSORS = 'torch'\n{}", kernel("out, ", "out.copy_(a.le(b))")), "--dtype f32").exits(0);
    Folder::new().sh("opdiff fuzz --backend py:absent.py").exits(2).says("cannot read absent.py");
    python("import absent_module", "").exits(2).says("pip install absent_module");
}

#[test]
#[ignore = "needs NumPy, PyTorch and ONNX Runtime"]
fn the_reference_agrees_with_the_libraries_but_for_their_known_faults() {
    for (backend, cases) in [("numpy", 5_000), ("torch", 10_000), ("onnxruntime", 5_000)] {
        let report = Folder::new().report(&format!("opdiff fuzz --backend {backend} --known $PACKAGE/../known/{backend}.json --seed 1 --cases {cases}"), 0);
        let least = if backend == "onnxruntime" { cases / 2 } else { cases / 10 * 9 };
        assert!(report["checked"].as_u64() > Some(least), "{report}");
    }
}

#[test]
#[ignore = "needs Python"]
fn a_python_file_is_tested_on_the_catalogue_only_where_it_means_to_be() {
    let compare = "def less_equal(a, b, **_): return a <= b\n";
    let helpers =
        "from numpy import matmul\ndef gather(x, at): return x[at]\ndef reduce_product(x, **_): pass\n";
    python(&format!("{helpers}{compare}"), "")
        .exits(0)
        .says("offers    less_equal\n")
        .says("was reduce_prod meant?");
    python(&format!("{helpers}{compare}"), "--op matmul --dtype f32").exits(0);
    python(&format!("{helpers}OPS = ['matmul']\nDTYPES = ['f64']"), "--dtype f64")
        .exits(0)
        .says("offers    matmul\n");
    python("import numpy as np\ndef cumsum(x, axis): return np.cumsum(x, axis)", "--dtype f32,f16")
        .exits(1)
        .says("with --allow narrow-accumulator");
    let logs = "import numpy as np\ndef log(text): pass\ndef sqrt(x): log('called'); return np.sqrt(x)\n";
    python(logs, "--dtype f32").exits(0).says("offers    sqrt\n").says("log is taken for a helper");
    python(&format!("def f(x: int): pass\nassert f.__annotations__['x'] is int\n{compare}"), "").exits(0);
}

#[test]
#[ignore = "needs PyTorch"]
fn run_writes_exactly_pytorchs_answer() {
    let script = r#"
import subprocess, numpy as np, torch
x = np.random.default_rng(0).standard_normal((2, 64, 16, 56, 56), np.float32)
np.save("x.npy", x)
subprocess.run("opdiff run adaptive_max_pool3d x.npy --set 'output_size=[5,12,12]' --out out", shell=True, check=True)
for n, right in enumerate(torch.nn.functional.adaptive_max_pool3d(torch.from_numpy(x), (5, 12, 12), return_indices=True)):
    np.testing.assert_array_equal(np.load(f"out/output{n}.npy"), right.numpy(), strict=True)
"#;
    Folder::new().write("check.py", script).sh("$OPDIFF_PYTHON check.py").exits(0);
}

#[test]
#[ignore = "needs oneDNN"]
fn onednn_agrees_but_for_its_known_faults() {
    // Its faults differ from one instruction set to the next.
    let fuzz =
        "ONEDNN_MAX_CPU_ISA=AVX2 opdiff fuzz --backend onednn:$ONEDNN/lib/libdnnl.so --seed 1 --cases 1500";
    let report =
        Folder::new().report(&format!("{fuzz} --values finite --known $PACKAGE/../known/onednn.json"), 0);
    assert!(report["checked"].as_u64() > Some(500), "{report}");
    Folder::new().sh(&format!("{fuzz} --op pool3d --dtype f32 --shrink-time 1s")).exits(1).says("lost a NaN");
    Folder::new().sh("opdiff fuzz --backend onednn:./absent.so").exits(2).says("give the path of libdnnl");
}

#[test]
#[ignore = "needs oneDNN and ONNX Runtime"]
fn a_time_that_includes_a_reorder_is_marked_and_counts_in_no_mean() {
    let workload = r#"{"version": 1, "name": "argmax/last", "op": "max_pool3d_with_argmax", "attrs": {"kernel": [2]},
        "inputs": [{"dtype": "f32", "shape": [1, 4, 6, 8, 16], "format": "NDHWC"}]}"#;
    let folder = Folder::new();
    folder.write("last.json", workload);
    let bench = "opdiff bench last.json --against onnxruntime";
    let alone = folder.sh(bench).exits(0).says("with a reorder").says("count in no mean: 1");
    assert!(!alone.text.contains("times the fastest peer"), "{}", alone.text);
    let report = folder.report(&format!("{bench},onednn:$ONEDNN/lib/libdnnl.so"), 0);
    let [_, reordered, plain] = [0, 1, 2].map(|n| &report["rows"][n]);
    assert!(reordered["converted"] == "a reorder" && plain["converted"].is_null(), "{report}");
    assert!(plain["ratio"].is_number(), "{report}");
}

#[test]
#[ignore = "needs an AArch64 build and an emulator"]
fn neon_matches_the_reference() {
    let folder = Folder::new();
    folder
        .sh("opdiff replay $PACKAGE/../corpus --backend \"cmd:$NEON_WORKER\" --timeout 1m")
        .exits(0)
        .says("neon");
    folder
        .sh("opdiff fuzz --invalid --backend \"cmd:$NEON_WORKER\" --timeout 1m --seed 1 --cases 6000")
        .exits(0)
        .says("neon");
}

#[test]
#[ignore = "needs the onnx package"]
fn the_reference_passes_the_node_tests_of_onnx() {
    let folder = Folder::new();
    folder.sh("$OPDIFF_PYTHON $PACKAGE/tests/suite/onnx_nodes.py > nodes.jsonl").exits(0);
    let report = folder.report("opdiff replay nodes.jsonl", 0);
    assert!(report["checked"].as_u64() > Some(300) && report["unsupported"] == 0, "{report}");
}
