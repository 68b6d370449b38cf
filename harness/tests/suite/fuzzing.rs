//! The generator and the optimized kernels. `OPDIFF_SEED` and `OPDIFF_CASES` change the main run.

use std::env;

use serde_json::{Value, json};

use crate::{Folder, catalogue, findings};

#[test]
fn optimized_matches_the_reference_on_every_path() {
    let [seed, cases] = [("OPDIFF_SEED", "0"), ("OPDIFF_CASES", "24000")]
        .map(|(name, usual)| env::var(name).unwrap_or(usual.into()));
    let report = Folder::new().report(&format!("opdiff fuzz --seed {seed} --cases {cases}"), 0);
    assert_eq!(report["checked"].to_string(), cases);
    if cases.parse::<u64>().unwrap() >= 24_000 {
        for (op, counts) in report["coverage"].as_object().unwrap() {
            let never: Vec<_> = counts
                .as_object()
                .unwrap()
                .iter()
                .filter(|(name, count)| **count == 0 && !name.contains('×'))
                .collect();
            assert!(never.is_empty(), "{op} never met {never:?}");
        }
    }
}

/// A draw seldom has enough such rows to fill the widest vectors.
#[test]
fn many_short_rows_are_multiplied_rightly() {
    let case = |(dtype, factors)| {
        let inputs = [json!({"dtype": dtype, "shape": [131, factors]})];
        format!("{}\n", json!({"op": "reduce_prod", "attrs": {"axes": [1]}, "inputs": inputs}))
    };
    let dtypes = ["f64", "f32", "f16", "bf16", "i64", "i32", "i16", "i8", "bool"];
    let calls = dtypes.into_iter().flat_map(|dtype| (1..=8).map(move |rounds| (dtype, 1 << rounds)));
    let folder = Folder::new();
    folder.write("rows.jsonl", calls.map(case).collect::<String>());
    folder.sh("opdiff replay rows.jsonl").exits(0).says("72 checked");
}

/// Positions of a few channels share a vector, and leave a gap that depends on their bytes. A draw seldom has them at
/// a stride of 4, in rows of several vectors.
#[test]
fn strided_rows_of_few_channels_are_pooled_rightly() {
    let mut cases = String::new();
    for (dtype, most) in [("f32", 9), ("bf16", 17), ("u8", 33)] {
        for (channels, stride) in (1..=most).flat_map(|channels| [(channels, 2), (channels, 4)]) {
            let inputs =
                [json!({"dtype": dtype, "shape": [2, 2, 19, 37 + channels, channels], "format": "NDHWC"})];
            let (kernel, stride, padding) = ([1, 2, stride + 1], [1, 1, stride], [0, 0, channels % 2]);
            let mean = json!({"kind": "avg", "kernel": kernel, "stride": stride, "pad_before": padding});
            let argmax = json!({"kernel": kernel, "stride": stride, "padding": padding});
            let calls = [("pool3d", mean), ("max_pool3d_with_argmax", argmax)];
            for (op, attrs) in calls.into_iter().take(if dtype == "u8" { 1 } else { 2 }) {
                cases += &format!("{}\n", json!({"op": op, "attrs": attrs, "inputs": inputs}));
            }
        }
    }
    Folder::new().write("rows.jsonl", cases).sh("opdiff replay rows.jsonl").exits(0).says("170 checked");
}

/// Columns are folded first, out of scan order, and a row of them that is too long for one sweep carries its ties over.
#[test]
fn ties_between_the_columns_of_wide_windows_go_to_the_first() {
    let mut cases = String::new();
    for (dtype, width) in ["f32", "f16", "bf16"].into_iter().flat_map(|own| [20, 70, 300].map(|n| (own, n))) {
        // Of the two maxima, the one further along W comes first.
        let mut values = vec![0; 16 * width * 3];
        (values[3 * (width - 1)], values[3 * 15 * width]) = (1, 1);
        let input = json!({"dtype": dtype, "shape": [1, 1, 16, width, 3], "format": "NDHWC", "data": values});
        let call = json!({"op": "adaptive_max_pool3d", "attrs": {"output_size": [1]}, "inputs": [input]});
        cases += &format!("{call}\n");
    }
    let folder = Folder::new();
    folder.write("ties.jsonl", cases).sh("opdiff replay ties.jsonl").exits(0).says("9 checked");
    folder.sh("opdiff plan ties.jsonl").exits(0).says("columns");
}

/// From 16 MB on, whole volumes or planes are read one after another, where a smaller call would be staged.
#[test]
fn large_channels_last_volumes_are_pooled_in_one_pass() {
    let inputs = [json!({"dtype": "f32", "shape": [1, 8, 112, 112, 48], "format": "NDHWC"})];
    for (op, attrs) in [
        ("pool3d", json!({"kind": "max", "kernel": []})),
        ("adaptive_max_pool3d", json!({"output_size": [8, 1, 1]})),
    ] {
        let folder = Folder::new();
        folder.write("case.json", json!({"op": op, "attrs": attrs, "inputs": inputs}).to_string());
        folder.sh("opdiff replay case.json").exits(0).says("1 checked");
        folder.sh("opdiff plan case.json | grep in-place | grep -v staged").exits(0);
    }
}

/// A short axis is repeated, picked from or interleaved in whole vectors only beside a long one, which a draw seldom has.
#[test]
fn short_axes_beside_long_ones_are_copied_rightly() {
    let mut cases = String::new();
    for (dtype, most) in [("f64", 4), ("f32", 8), ("bf16", 16), ("u8", 32)] {
        for short in 2..=most {
            let long = 1000 + 7 * short;
            let tensor = |shape: &[usize]| json!({"dtype": dtype, "shape": shape});
            let across =
                |shape: [usize; 2]| json!({"dtype": dtype, "shape": shape, "strides": [1, shape[0]]});
            for (op, attrs, inputs) in [
                ("less_equal", json!({}), vec![tensor(&[long, short]), tensor(&[long, 1])]),
                ("less_equal", json!({}), vec![tensor(&[long, short]), across([long, short])]),
                ("replication_pad", json!({"padding": [2, 1]}), vec![across([short, long])]),
                ("reduce_prod", json!({"axes": [1]}), vec![tensor(&[long, short])]),
                ("reduce_prod", json!({"axes": [1]}), vec![tensor(&[5, 17 + 3 * short, 3 * short])]),
            ] {
                cases += &format!("{}\n", json!({"op": op, "attrs": attrs, "inputs": inputs}));
            }
        }
    }
    Folder::new().write("axes.jsonl", cases).sh("opdiff replay axes.jsonl").exits(0).says("280 checked");
}

#[test]
fn the_reference_does_not_depend_on_layout() {
    Folder::new().sh("opdiff fuzz --backend reference --seed 1 --cases 3000").exits(0);
}

#[test]
fn each_profile_draws_its_own_calls_and_those_just_outside() {
    for profile in ["ascend910", "ascend910_93", "ascend950", "ascend610lite", "arm-compute"] {
        let report =
            Folder::new().report(&format!("opdiff fuzz --profile {profile} --seed 1 --cases 900"), 0);
        assert!(
            report["coverage"]
                .as_object()
                .unwrap()
                .values()
                .any(|counts| counts["refusal for profile"].as_u64() > Some(0)),
            "{profile}"
        );
    }
    Folder::new()
        .sh("opdiff fuzz --profile arm-compute --op less_equal")
        .exits(2)
        .says("no call of less_equal");
}

#[test]
fn generator_and_shrinker_stay_inside_a_users_profile() {
    let folder = Folder::new();
    folder.write(
        "mine.json",
        r#"{accepts: {pool3d: {kind: "max", dtype: "float32", kernel: [2, 3], channels: {multiple_of: 4}}}}"#,
    );
    let report = folder.report("opdiff fuzz --backend fault:max-starts-at-zero --profile mine.json --format ndhwc --values finite --seed 1 --cases 200", 1);
    assert_eq!(report["matrix"]["pool3d"].as_object().unwrap().keys().collect::<Vec<_>>(), ["f32"]);
    for case in findings(&report).iter().map(|finding| &finding["case"]) {
        assert!(case["attrs"]["kernel"].as_array().unwrap().iter().all(|k| k == 2 || k == 3), "{case}");
        assert_eq!(case["inputs"][0]["shape"].as_array().unwrap().last().unwrap(), 4);
        folder
            .write("case.json", case.to_string())
            .sh("opdiff replay case.json --backend fault:max-starts-at-zero")
            .exits(1);
    }
    folder
        .write("typo.json", "{accepts: {pool3d: {chanels: 4}}}")
        .sh("opdiff fuzz --profile typo.json")
        .exits(2)
        .says("did you mean \"channels\"");
}

#[test]
fn limits_narrow_the_draw() {
    let coverage = |flags: &str| {
        Folder::new().report(&format!("opdiff fuzz --backend reference --op pool3d --seed 1 --cases 400 {flags}"), 0)["coverage"]["pool3d"].take()
    };
    let met = |counts: &Value| {
        ["gaps between elements", "negative strides", "permuted strides", "a NaN", "an infinity"]
            .map(|name| counts[name].as_u64() > Some(0))
    };
    assert_eq!(met(&coverage("")), [true; 5]);
    assert_eq!(met(&coverage("--layout pitched --values no-nan")), [true, false, false, false, true]);
    assert_eq!(met(&coverage("--layout packed --values finite")), [false; 5]);
}

#[test]
fn a_seed_gives_the_same_cases_on_any_threads_and_shards() {
    let folder = Folder::new();
    let fuzz = "opdiff fuzz --backend reference --seed 5 --cases 1001";
    let whole = folder.report(&format!("{fuzz} --jobs 1"), 0);
    folder
        .sh(&format!("for i in 1 2 3; do {fuzz} --jobs 3 --shard $i/3 --json $i.json || exit; done"))
        .exits(0);
    let merged = folder.report("opdiff report 1.json 2.json 3.json", 0);
    for field in ["checked", "matrix", "coverage"] {
        assert_eq!(whole[field], merged[field]);
    }
    folder.sh("opdiff report 1.json 3.json").exits(2).says("missing: shard 2 of 3");
    folder.sh("opdiff report 1.json 1.json").exits(2).says("given twice");
    folder.sh("opdiff fuzz --backend reference --seed 6 --cases 9 --shard 2/3 --json 2.json; opdiff report 1.json 2.json").exits(2).says("seeds differ");
    folder
        .sh(&format!("{fuzz} --op less_equal --shard 2/3 --json 2.json; opdiff report 1.json 2.json"))
        .exits(2)
        .says("limits");
    folder.sh("opdiff fuzz --shard 1/2").exits(2).says("--shard needs --seed");
}

#[test]
fn planted_faults_are_caught_and_lawful_kernels_are_not() {
    // With the default time to shrink, the result would depend on the machine.
    let report =
        Folder::new().report("opdiff selftest --seeds 1 --cases 300000 --side-cases 250 --shrink-time 4s", 0);
    let faults = report["faults"].as_array().unwrap();
    assert!(faults.len() >= 60 && faults.iter().filter(|fault| fault["conditions"] == 3).count() >= 15);
    // A fault that needs a long axis cannot get small, and more of the catalogue's do.
    let catalogue = catalogue();
    let (derived, typed): (Vec<_>, Vec<_>) =
        faults.iter().partition(|fault| catalogue.iter().any(|op| fault["op"] == **op));
    assert!(derived.len() >= 110 && typed.len() >= 89);
    let lawful = report["lawful"].as_array().unwrap().iter().filter(|kernel| kernel["allowance"] == "");
    let [all, unchecked] = ["elements", "unchecked_elements"]
        .map(|field| lawful.clone().map(|kernel| kernel[field].as_u64().unwrap()).sum::<u64>());
    assert!(unchecked * 50 < all, "{unchecked} of {all} elements are unchecked");
    let typed: Vec<_> =
        typed.iter().filter(|fault| !fault["name"].as_str().unwrap().starts_with("large-")).collect();
    let small = typed.iter().filter(|fault| fault["catches"][0]["shrunk_elements"].as_u64().unwrap() <= 64);
    assert!(small.count() * 10 >= typed.len() * 9);
    Folder::new()
        .sh("opdiff selftest --only index-in-16-bits --cases 3 --side-cases 1")
        .exits(1)
        .says("Caught 0 of 1");
}

#[test]
fn a_fault_first_met_where_rounding_has_no_bound_is_not_put_down_to_rounding() {
    let mut factors = vec![0.5; 128];
    factors[0] = -0.5;
    let case = json!({"op": "reduce_prod", "inputs": [{"dtype": "f32", "shape": [128], "data": factors}]});
    let folder = Folder::new();
    folder.write("case.json", case.to_string());
    let replay = "opdiff replay case.json --backend fault:product-through-logarithms";
    folder.sh(replay).exits(1).says("overflows or underflows");
    folder.sh(&format!("{replay} --shrink")).exits(1).says("gave a wrong value").says("reduce_prod(f32[1])");
}

#[test]
fn an_earlier_call_that_fails_by_itself_is_the_one_shown() {
    let product =
        |shape: &[usize]| json!({"op": "reduce_prod", "inputs": [{"dtype": "f32", "shape": shape}]});
    let mut case = product(&[3]);
    case["earlier"] = json!([product(&[])]);
    let folder = Folder::new();
    folder.write("case.json", case.to_string());
    let report = folder.report("opdiff replay case.json --backend fault:panics-at-rank-zero --shrink", 1);
    assert_eq!(findings(&report)[0]["call"], "reduce_prod(f32[]) {}");
}

#[test]
fn findings_are_diagnosed_saved_once_and_fail_again() {
    let faults = [
        ("last-tie", "took the last of equal maxima"),
        ("index-half-written", "only 4 of its 8 bytes written"),
        ("one-leftover-channel-skipped", "passes with channels 16, fails with 17"),
        ("reversed-rows-in-unaligned-f16", "only with negative strides"),
        ("stale-workspace", "only after an earlier call"),
        ("lawful-sum-backwards", "ulp off; within the rounding bound"),
        ("panics-at-rank-zero", "no last axis"),
        ("padding-over-half-accepted", "accepted a call"),
    ];
    for (fault, words) in faults {
        let (folder, backend) = (Folder::new(), format!("--backend fault:{fault} --exact"));
        let fuzz =
            format!("opdiff fuzz {backend} --seed 1 --cases 1500 --jobs 1 --save saved --json report.json");
        folder.sh(&fuzz).exits(1).says(words);
        let saved = findings(&folder.json("report.json")).to_vec();
        for finding in &saved {
            folder.sh(finding["repeat"].as_str().unwrap()).exits(1).says(finding["kind"].as_str().unwrap());
        }
        folder.sh("opdiff replay saved").exits(0);
        if fault == "last-tie" {
            folder.sh(&fuzz).exits(1);
            assert_eq!(folder.path("saved").read_dir().unwrap().count(), saved.len());
            assert_eq!(saved[0]["input_elements"], 2);
        }
    }
}

#[test]
fn a_case_from_a_file_shrinks_too() {
    let folder = Folder::new();
    let input = json!({"dtype": "f32", "shape": [2, 3, 4, 5, 6], "data": vec![1; 720]});
    folder.write(
        "big.json",
        json!({"op": "adaptive_max_pool3d", "attrs": {"output_size": 2}, "inputs": input}).to_string(),
    );
    let report = folder.report("opdiff replay big.json --backend fault:last-tie --shrink", 1);
    assert_eq!(report["findings"][0]["input_elements"], 2);
    folder.sh(report["findings"][0]["repeat"].as_str().unwrap()).exits(1).says("last of equal maxima");
}

#[test]
fn known_findings_are_counted_and_hide_nothing_else() {
    let folder = Folder::new();
    let fuzz = "opdiff fuzz --backend fault:nan-dropped-unless-first --seed 1 --cases 300 --known known.json";
    let case = json!({"op": "adaptive_max_pool3d", "attrs": {"output_size": 1}, "inputs": {"dtype": "f32", "shape": [1, 1, 1, 2], "data": [1, "nan"]}});
    let entry = json!({"op": "adaptive_max_pool3d", "kind": ["value", "index"], "values": "nan", "reason": "drops NaN", "case": case});
    folder.write("known.json", json!({"known": [entry]}).to_string());
    assert!(folder.report(fuzz, 0)["known"][0]["count"].as_u64() > Some(10));
    folder
        .sh("opdiff fuzz --backend fault:last-tie --seed 1 --cases 300 --known known.json")
        .exits(1)
        .says("its case now passes");
    for (key, narrower) in [
        ("dtype", json!("f32")),
        ("when", json!({"index_dtype": "i32"})),
        ("kind", json!("crash")),
        ("values", json!("inf")),
        ("symptom", json!("tie")),
    ] {
        let mut entry = entry.clone();
        entry[key] = narrower;
        folder.write("known.json", json!({"known": [entry]}).to_string()).sh(fuzz).exits(1);
    }
}
