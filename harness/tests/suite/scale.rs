//! Tensors that share memory or reach across gigabytes, calls in place and calls at the same time.

use serde_json::{Value, json};

use crate::{Folder, findings, replay};

const EXAMPLE: &str = include_str!("../../examples/less_equal.c");
const FUZZ: &str = "opdiff fuzz --backend lib:kernel.so --dtype f32 --seed 1 --jobs 1";

fn slices(second: Value) -> Value {
    let first = json!({"dtype": "i64", "shape": [2], "data": [8, 9]});
    json!({"op": "less_equal", "inputs": [first, second], "expect": {"dtype": "bool", "shape": [2], "data": [false, false]}})
}

#[test]
fn two_slices_of_one_storage_are_a_case() {
    let case =
        slices(json!({"dtype": "i64", "shape": [2], "data": [5, 6], "shares": {"input": 0, "at": -2}}));
    let folder = Folder::new();
    folder.write("case.json", case.to_string()).sh("opdiff replay case.json").exits(0);
    folder.sh("opdiff replay case.json --backend 'cmd:opdiff worker'").exits(0);
    folder
        .sh("opdiff replay case.json --backend fault:one-storage-taken-for-one-tensor --shrink --save saved")
        .exits(1)
        .says("only when input 0 and input 1 share a storage");
    folder.sh("opdiff replay saved --backend fault:one-storage-taken-for-one-tensor").exits(1);
    folder.sh("opdiff replay saved --backend exec:true").exits(2).says("share a storage");
}

#[test]
fn views_that_cannot_be_laid_out_are_refused() {
    let wrong = [
        (json!({"data": [5, 6], "shares": {"input": 0, "at": 1}}), "different values at one address"),
        (
            json!({"data": [5, 6], "shares": {"input": 1}}),
            "inputs[1]: shares: input 1 must be an earlier one",
        ),
        (json!({"data": [5, 6], "shares": {"input": 0, "at": i64::MIN}}), "`at` may be at most"),
        (json!({"data": [5, 6], "dtype": "i32", "shares": {"input": 0}}), "another dtype"),
        (json!({"shares": {"input": 0}}), "needs `data`"),
    ];
    for (mut second, words) in wrong {
        second["shape"] = json!([2]);
        second.as_object_mut().unwrap().entry("dtype").or_insert("i64".into());
        replay(slices(second)).exits(2).says(words);
    }
    let mut case = slices(json!({"dtype": "i64", "shape": [2], "data": [5, 6]}));
    case["in_place"] = true.into();
    replay(case).exits(2).says("in_place: ");
}

#[test]
fn a_c_kernel_gets_the_same_tensor_twice() {
    let folder = Folder::new();
    folder.compile(&EXAMPLE.replace("x <= y", "a->data == b->data || x <= y"));
    folder.sh(&format!("{FUZZ} --cases 600")).exits(1).says("share a storage");
}

#[test]
fn a_kernel_is_called_in_place_only_if_it_says_so() {
    let folder = Folder::new();
    folder.compile(
        "void right(const float *x, float *y, long n) { for (long i = 0; i < n; i++) y[i] = x[i] < 0 ? 0 : x[i]; }
         void clears(const float *x, float *y, long n) { for (long i = 0; i < n; i++) { y[i] = 0; if (!(x[i] < 0)) y[i] = x[i]; } }",
    );
    let fuzz = |settings: &str, function: &str| {
        let backend =
            format!("lib:./kernel.so#relu {settings}: void {function}(const float *x, float *y, long n)");
        format!("opdiff fuzz --seed 1 --cases 150 --backend '{backend}'")
    };
    assert!(
        folder.report(&fuzz("in-place", "right"), 0)["coverage"]["relu"]["a call in place"].as_u64()
            > Some(20)
    );
    folder.sh(&fuzz("", "clears")).exits(0);
    let report = folder.report(&fuzz("in-place", "clears"), 1);
    for finding in findings(&report) {
        assert_eq!(
            (&finding["input_elements"], &finding["diagnosis"][0]),
            (&1.into(), &"only in place".into())
        );
        folder.sh(finding["repeat"].as_str().unwrap()).exits(1);
        let undeclared = finding["repeat"].as_str().unwrap().replace("in-place", "");
        folder.sh(&undeclared).exits(2).says("not declared to work in place");
    }
}

#[test]
fn a_worker_makes_calls_at_the_same_time_and_each_is_judged() {
    // Of the two calls, only the other one goes wrong, and the finding is about that.
    let racy = EXAMPLE.replace(
        "    for (",
        "    inside++; usleep(2000); int is_beside = inside > 1; usleep(2000); inside--;\n    for (",
    );
    let racy = format!(
        "#include <unistd.h>\nstatic _Atomic int inside;\n{}",
        racy.replace("x <= y", "(x <= y) ^ (is_beside && opdiff_elements(out) == 3)")
    );
    let call =
        |len: usize| json!({"op": "less_equal", "inputs": vec![json!({"dtype": "f32", "shape": [len]}); 2]});
    let mut case = call(5);
    (case["earlier"], case["concurrent"]) = (json!([call(3)]), true.into());
    let folder = Folder::new();
    folder.write("case.json", case.to_string()).compile(&racy);
    let replay = "opdiff replay case.json --backend lib:kernel.so";
    assert_eq!(findings(&folder.report(replay, 1))[0]["call"], "less_equal(f32[3], f32[3]) {}");
    folder.compile(&format!("{racy}\nconst int opdiff_one_thread = 1;")).sh(replay).exits(0);
    let older = "sed -i /opdiff_header_version/d opdiff.h && cc -shared -fPIC -I. kernel.c -o kernel.so";
    folder.compile(&racy).sh(&format!("{older} && {replay}")).exits(0);
}

#[test]
fn offsets_past_32_bits_take_no_memory() {
    let rows =
        json!({"dtype": "f32", "shape": [3, 5], "strides": [1u64 << 31, 1], "data": Vec::from_iter(0..15)});
    let case = json!({"op": "less_equal", "inputs": [rows, {"dtype": "f32", "shape": [5], "data": [7, 7, 7, 7, 7]}],
        "outputs": {"dtype": "bool", "shape": [3, 5], "strides": [-(1i64 << 32), 2]}});
    let folder = Folder::new();
    folder.write("case.json", case.to_string()).sh("opdiff replay case.json").exits(0);
    let replay = "opdiff replay case.json --backend lib:kernel.so --shrink";
    folder.compile(EXAMPLE).sh(replay).exits(0);
    let narrow = EXAMPLE.replace("[opdiff_offset(a, out, n)]", "[(uint32_t)opdiff_offset(a, out, n)]");
    folder.compile(&narrow).sh(replay).exits(1).says("only with offsets past 2^32 on input 0");
}

#[test]
fn the_large_tier_reaches_far_offsets() {
    Folder::new().sh("opdiff selftest --large --only offset-in-31-bits --seeds 1 --side-cases 1").exits(0);
}

#[test]
fn a_kernel_that_declares_nothing_still_gets_calls_that_it_takes() {
    let picky = "for (const opdiff_tensor *t = a; t <= out; t++)
        for (int64_t n = 0; n < opdiff_elements(t); n++)
            if (a->dtype != OPDIFF_F32 || opdiff_offset(t, t, n) != n) return OPDIFF_UNSUPPORTED;
        if (a->dtype != OPDIFF_F32)";
    let folder = Folder::new();
    folder.compile(&EXAMPLE.replace("if (a->dtype != OPDIFF_F32)", picky));
    let report = folder.report("opdiff fuzz --backend lib:kernel.so --seed 1 --cases 600", 0);
    assert!((540..600).contains(&report["checked"].as_u64().unwrap()), "{}", report["checked"]);
}

#[test]
fn an_invalid_call_shrinks() {
    let case = json!({"op": "max_pool3d_with_argmax", "attrs": {"kernel": [3], "padding": [2], "ceil_mode": true},
        "inputs": {"dtype": "f32", "shape": [7, 9, 9, 12], "offset": 3}, "expect_error": "param_invalid", "breaks": "padding"});
    let folder = Folder::new();
    folder.write("case.json", case.to_string());
    let report =
        folder.report("opdiff replay case.json --backend fault:padding-over-half-accepted --shrink", 1);
    let case = &findings(&report)[0]["case"];
    assert_eq!(case["inputs"], json!([{"dtype": "f32", "shape": [1, 1, 1, 1]}]));
    assert_eq!(case["attrs"], json!({"kernel": [1], "padding": [0, 0, 1]}));
    folder.sh(findings(&report)[0]["repeat"].as_str().unwrap()).exits(1).says("accepted-invalid");
}

#[test]
fn a_profile_can_fix_an_attribute_for_each_axis() {
    let folder = Folder::new();
    let each = |op: &str, attribute: &str, values: Value| {
        let profile = json!({"accepts": {op: {attribute: {"each": values}}}});
        folder
            .write("mine.json", profile.to_string())
            .sh(&format!(
                "rm -rf out; opdiff export --op {op} --profile mine.json --seed 1 --cases 20 --out out"
            ))
            .exits(0);
        let cases = folder.path("out").read_dir().unwrap();
        let list = |case: std::fs::DirEntry| {
            folder.json(case.path().join("case.json").to_str().unwrap())["attrs"][attribute].take()
        };
        cases.map(Result::unwrap).map(list).collect::<Vec<_>>()
    };
    let kernels = each("pool3d", "kernel", json!([1, 3, {"min": 2, "max": 4}]));
    assert!(
        kernels.iter().all(|k| k[0] == 1 && k[1] == 3 && (2..=4).contains(&k[2].as_i64().unwrap())),
        "{kernels:?}"
    );
    assert_eq!(each("replication_pad", "padding", json!([2, 0, 1, 5])), vec![json!([2, 0, 1, 5]); 20]);
    assert_eq!(each("conv2d", "stride", json!([1, 2])), vec![json!([1, 2]); 20]);
    folder.write("mine.json", "{accepts: {pool3d: {rank: {each: [4]}}}}");
    folder.sh("opdiff fuzz --profile mine.json").exits(2).says("rank is no list");
}

#[test]
#[ignore = "needs Python"]
fn a_python_file_may_work_in_place_and_on_two_threads() {
    let kernel = "import time, numpy as np
DTYPES, LAYOUT, scratch = ['f32'], 'packed', []
def relu(x, out):
    out[...] = 0
    scratch[:] = [np.maximum(x, 0)]
    time.sleep(0.001)
    out[...] = scratch[0].flat[:x.size].reshape(x.shape) if scratch[0].size >= x.size else 0
";
    let folder = Folder::new();
    let fuzz = |setting: &str| {
        folder
            .write("mine.py", kernel.to_owned() + setting)
            .sh("opdiff fuzz --backend py:mine.py --values finite --seed 1 --cases 150 --shrink-time 1s")
    };
    fuzz("").exits(0);
    fuzz("IN_PLACE = ['relu']").exits(1).says("only in place");
    fuzz("THREAD_SAFE = True").exits(1).says("only while another thread makes a call");
    fuzz("IN_PLACE = ['gelu']").exits(2).says("IN_PLACE: gelu must be");
}

#[test]
fn a_c_kernel_may_ask_for_aligned_tensors() {
    let folder = Folder::new();
    let picky = EXAMPLE.replace("x <= y", "(x <= y) ^ ((uintptr_t)call->inputs[0].data % 64 != 0)");
    folder.compile(&picky).sh(&format!("{FUZZ} --cases 200 --shrink-time 1s")).exits(1);
    folder
        .compile(&format!("{picky}\nconst int opdiff_aligned = 1;"))
        .sh(&format!("{FUZZ} --cases 200"))
        .exits(0);
}

#[test]
#[ignore = "needs Python"]
fn a_python_file_may_ask_for_aligned_tensors_and_is_restarted_if_its_device_is_lost() {
    let kernel = "import sys
DTYPES, lost = ['f32'], []
sys.modules['opdiff_worker.arrays'].Arrays.is_alive = lambda _: not lost
def relu(x):
    lost.extend([x] if x.ctypes.data % 64 and x.size > 3 else [])
    assert not lost
    return x.clip(0)
";
    let folder = Folder::new();
    let fuzz = |setting: &str| {
        folder
            .write("mine.py", kernel.to_owned() + setting)
            .sh("opdiff fuzz --backend py:mine.py --dtype f32 --values finite --seed 1 --cases 20 --shrink-time 1s")
    };
    fuzz("").exits(1).says("1 finding").says("20 checked");
    fuzz("ALIGNED = True").exits(0).says("20 checked");
}

#[test]
fn the_calls_before_a_run_are_judged_too() {
    // Each worker would make its own first call, so the mark is a file.
    let first = "(x <= y) ^ (n == 0 && open(\"called\", O_CREAT | O_EXCL, 0600) >= 0)";
    let folder = Folder::new();
    folder.compile(&format!("#include <fcntl.h>\n{}", EXAMPLE.replace("x <= y", first)));
    folder.sh(&format!("{FUZZ} --cases 200")).exits(1).says("a call before the run");
    folder.sh(&format!("{FUZZ} --cases 200")).exits(0);
}

#[test]
fn storages_and_earlier_calls_keep_to_the_limits() {
    let folder = Folder::new();
    let far =
        slices(json!({"dtype": "i64", "shape": [2], "data": [5, 6], "shares": {"input": 0, "at": 1 << 20}}));
    folder
        .write("far.json", far.to_string())
        .sh("opdiff replay far.json --max-tensor-bytes 1000")
        .exits(2)
        .says("shares: ");
    let product = |len: usize| json!({"op": "reduce_prod", "inputs": {"dtype": "f32", "shape": [len, len]}});
    let mut case = product(2);
    case["earlier"] = json!([product(1_000_000)]);
    case["earlier"][0]["profile"] = "arm-compute".into();
    replay(case).exits(2).says("over the limit");
}
