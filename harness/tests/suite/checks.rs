//! What each check finds, and what it says of it.

use std::sync::atomic::{AtomicUsize, Ordering};

use opdiff::ops::{AdaptiveMaxPool3d, LessEqual, Pool3d, ReplicationPad};
use opdiff::{Allowance, Call, DType, Error, Kernel, Kernels, Op, Operands, Plan, Reference, Spec};
use serde_json::{Value, json};

use crate::library::right;
use crate::{Folder, findings};

/// The JSON report of replaying `case`.
fn replayed(case: &Value, kernels: &Kernels) -> Value {
    let folder = Folder::new();
    folder.write("case.json", case.to_string());
    let report = json!(opdiff::replay(folder.path("case.json"), kernels).unwrap());
    assert_eq!(report["errors"], json!([]));
    report
}

/// `kind: message` of the finding, or "passes".
fn verdict(case: &Value, kernels: &Kernels) -> String {
    findings(&replayed(case, kernels)).first().map_or("passes".into(), |finding| {
        format!("{}: {}", finding["kind"].as_str().unwrap(), finding["message"].as_str().unwrap())
    })
}

/// A kernel that writes `answers`, as bits, to the first element of each output.
fn answering<O: Op>(answers: &[u64]) -> Kernels {
    let answers = answers.to_vec();
    Kernels::new().with(move |_: &O, mut operands: Operands| {
        for (output, &bits) in operands.outputs.iter_mut().zip(&answers) {
            match output.spec().dtype.size() {
                1 => output.bits()?.fill(bits as u8),
                2 => output.bits()?.fill(bits as u16),
                4 => output.bits()?.fill(bits as u32),
                _ => output.bits()?.fill(bits),
            }
        }
        Ok(())
    })
}

fn call(op: &str, attrs: Value, dtype: &str, data: Value) -> Value {
    let len = data.as_array().unwrap().len();
    json!({"op": op, "attrs": attrs, "inputs": [{"dtype": dtype, "shape": [1, 1, 1, len], "data": data}]})
}

fn bits(x: f32) -> u64 {
    x.to_bits().into()
}

const NAN: u64 = 0x7fc0_0000;
/// What surrounds an `f32` input that holds a NaN or an infinity.
const SURROUNDING_NAN: u64 = NAN | 0x15;

#[test]
fn wrong_maxima_are_told_apart() {
    let rows = [
        (json!([5, 1, 5, 5]), bits(5.0), 0, "passes"),
        (json!([5, 1, 5, 5]), bits(5.0), 3, "index: took the last of equal maxima"),
        (json!([5, 1, 5, 5]), bits(5.0), 2, "index: took a later one of equal maxima"),
        (json!([5, 5, 1]), bits(5.0), 1, "index: took the last of equal maxima"),
        (json!([0, -0.0]), bits(-0.0), 1, "index: took the last of equal maxima"),
        (json!([5, 1]), bits(5.0), 1, "index: the index does not point at the maximum"),
        (json!([5]), bits(5.0), 1, "index: the index points outside the window"),
        (json!([5, 1]), bits(1.0), 1, "value: gave a wrong value"),
        (json!([5, 1]), NAN, 0, "value: gave a wrong value"),
        (json!([5, "nan"]), bits(5.0), 0, "value: lost a NaN"),
        (json!([5, "nan"]), NAN + 1, 1, "value: gave a NaN with other bits"),
        (json!([5, "nan"]), NAN, 0, "index: the index does not point at the maximum"),
        (json!(["nan", "nan"]), NAN, 0, "index: took an earlier NaN than the last"),
        (json!(["nan", "nan"]), NAN + 1, 0, "index: took an earlier NaN than the last"),
        (json!([-1, "0x1"]), 0, 1, "value: read a subnormal as zero"),
        (
            json!([5, 1]),
            bits(f32::INFINITY),
            0,
            "value: gave the value that surrounds the input, so it read outside it",
        ),
        (
            json!([5, "inf"]),
            SURROUNDING_NAN,
            0,
            "value: gave the value that surrounds the input, so it read outside it",
        ),
        (json!(["0x7fc00015", 5, "nan"]), SURROUNDING_NAN, 1, "value: gave a wrong value"),
    ];
    for (data, value, index, expected) in rows {
        let case = call("adaptive_max_pool3d", json!({"output_size": 1}), "f32", data);
        assert_eq!(verdict(&case, &answering::<AdaptiveMaxPool3d>(&[value, index])), expected, "{case}");
    }
}

#[test]
fn wrong_values_are_told_apart() {
    let rows = [
        ("max", "f32", json!([0, -0.0]), bits(-0.0), "took the last of equal maxima"),
        ("max", "f32", json!([0, -0.0, 0]), bits(-0.0), "took a later one of equal maxima"),
        ("max", "u8", json!([1, 2]), 255, "gave a wrong value"),
        ("avg", "u8", json!([10, 20]), 16, "one step off; within the rounding bound"),
        ("avg", "f32", json!([1, 1, 1, 1]), bits(1.0) + 2, "2 ulp off; within the rounding bound"),
        ("avg", "f32", json!([0, 0]), bits(-0.0), "a zero of the other sign; within the rounding bound"),
        ("avg", "f32", json!([1, 1]), bits(f32::INFINITY), "gave a wrong value"),
        (
            "avg",
            "f32",
            json!([3e38, 3e38, -3e38]),
            bits(1e38),
            "differs where some order of evaluation overflows or underflows",
        ),
        (
            "avg",
            "f16",
            json!([1, 1, 1, 1]),
            0x3c02,
            "2 ulp off; within the bound for partial results kept in f16",
        ),
        ("avg", "f16", json!([6e4, 6e4]), 0x3c00, "gave a wrong value"),
    ];
    for (kind, dtype, data, value, expected) in rows {
        let case = call("pool3d", json!({"kind": kind, "kernel": []}), dtype, data);
        assert_eq!(verdict(&case, &answering::<Pool3d>(&[value])), format!("value: {expected}"), "{case}");
    }
    let input = json!({"dtype": "f32", "shape": [1], "data": [1]});
    let case = json!({"op": "less_equal", "inputs": [input, input]});
    assert_eq!(verdict(&case, &answering::<LessEqual>(&[0])), "value: gave a wrong value");
}

/// A copy, after which `slip` gets the addresses of the input and of the output.
fn copy_then(slip: fn(*mut u8, *mut u8)) -> Kernels {
    Kernels::new().with(move |op: &ReplicationPad, mut operands: Operands| {
        right(op, &mut operands)?;
        slip(operands.inputs[0].as_ptr().cast_mut(), operands.outputs[0].as_mut_ptr());
        Ok(())
    })
}

fn copy_of(shape: &[usize]) -> Value {
    let data = vec![7; shape.iter().product()];
    json!({"op": "replication_pad", "attrs": {"padding": [0, 0]}, "inputs": [{"dtype": "u8", "shape": shape, "data": data}]})
}

#[allow(unsafe_code)]
fn poke(first: *mut u8, at: isize) {
    // SAFETY: the harness owns every tensor's memory, with a guard zone on either side.
    unsafe { first.offset(at).write(1) };
}

#[test]
fn stray_writes_are_located() {
    let mut case = copy_of(&[3]);
    case["outputs"] = json!([{"dtype": "u8", "shape": [3], "strides": [2], "offset": 5}]);
    let rows: [(fn(_, _), &str); 7] = [
        (|_, _| {}, "passes"),
        (|input, _| poke(input, 0), "input-changed: wrote at byte 0, inside input 0"),
        (|input, _| poke(input, 3), "input-changed: wrote from byte 0 past the end of input 0"),
        (|_, output| poke(output, -2), "stray-write: wrote 2 bytes before the start of output 0"),
        (|_, output| poke(output, 3), "stray-write: wrote at byte 3, in a gap of output 0"),
        (|_, output| poke(output, 9), "stray-write: wrote from byte 4 past the end of output 0"),
        (|_, output| poke(output, 2), "value: gave a wrong value"),
    ];
    for (slip, expected) in rows {
        assert_eq!(verdict(&case, &copy_then(slip)), expected);
    }
    let is_unaligned = |_, output: *mut u8| assert_eq!(output.addr() % 64, 5);
    assert_eq!(verdict(&case, &copy_then(is_unaligned)), "passes");
}

#[test]
fn a_difference_is_mapped_around_its_first_element() {
    let difference = |shape: &[usize], slip| {
        replayed(&copy_of(shape), &copy_then(slip))["findings"][0]["difference"].take()
    };
    let small = difference(&[3, 4, 1], |_, output| [6, 11].into_iter().for_each(|at| poke(output, at)));
    assert_eq!(small["map"], json!(["....", "..X.", "...X"]));
    assert_eq!(
        [&small["at"], &small["differing"], &small["elements"]],
        [&json!([1, 2, 0]), &json!(2), &json!(12)]
    );
    assert_eq!([&small["expected"]["value"], &small["actual"]["value"]], ["7", "1"]);

    let mut map = vec![".".repeat(64); 8];
    map[4].replace_range(32..33, "X");
    assert_eq!(difference(&[20, 200], |_, output| poke(output, 10 * 200 + 90))["map"], json!(map));
}

#[test]
fn unwritten_bytes_are_counted() {
    let case = call("adaptive_max_pool3d", json!({"output_size": 1}), "f32", json!([1]));
    let writes = |bytes: usize| {
        Kernels::new().with(move |op: &AdaptiveMaxPool3d, mut operands: Operands| {
            let before = operands.outputs[1].bits::<[u8; 8]>()?.to_owned();
            right(op, &mut operands)?;
            operands.outputs[1]
                .bits::<[u8; 8]>()?
                .zip_mut_with(&before, |now, old| now[bytes..].copy_from_slice(&old[bytes..]));
            Ok(())
        })
    };
    assert_eq!(verdict(&case, &writes(0)), "unwritten: an element of output 1 was never written");
    assert_eq!(
        verdict(&case, &writes(3)),
        "unwritten: an element of output 1 had only 3 of its 8 bytes written"
    );
    assert_eq!(verdict(&case, &writes(5)), "index: the index points outside the window");
}

#[test]
fn poison_proves_nothing_where_an_allowance_could_cover_it() {
    let unchecked = |case: &Value, kernels: Kernels| {
        let report = replayed(case, &kernels.allow(Allowance::Rounding));
        assert_eq!(report["findings"], json!([]));
        report["unchecked"].clone()
    };
    let cancelling = call("pool3d", json!({"kind": "avg", "kernel": []}), "f32", json!([1e30, -1e30]));
    assert_eq!(unchecked(&cancelling, answering::<Pool3d>(&[])), 1);
    let overflowing = call("pool3d", json!({"kind": "avg", "kernel": []}), "f32", json!([3e38, 3e38]));
    assert_eq!(unchecked(&overflowing, answering::<Pool3d>(&[bits(f32::INFINITY) ^ 0xa5a5_a5a5])), 1);
}

#[test]
fn shrinking_keeps_to_the_fault_it_started_with() {
    let folder = Folder::new();
    folder.write("case.json", copy_of(&[9]).to_string()).compile(
        "#include \"opdiff.h\"
        int32_t opdiff_replication_pad(opdiff_call *call, void *workspace, uint64_t bytes) {
            return opdiff_elements(call->inputs) >= 3 ? 7 : OPDIFF_PARAM_INVALID;
        }",
    );
    let finding =
        folder.report("opdiff replay case.json --backend lib:kernel.so --shrink", 1)["findings"][0].take();
    assert_eq!((&finding["kind"], &finding["input_elements"]), (&json!("failed"), &json!(3)));
}

#[test]
fn a_wrong_element_has_a_symptom() {
    let case = call("adaptive_max_pool3d", json!({"output_size": 1}), "f32", json!([5, 5]));
    let report = replayed(&case, &answering::<AdaptiveMaxPool3d>(&[bits(5.0), 1]));
    assert_eq!(report["findings"][0]["symptom"], "tie");
}

#[test]
fn an_outside_kernel_gets_an_invalid_call_with_memory_and_only_if_asked() {
    let mut case = copy_of(&[3]);
    (case["attrs"], case["expect_error"]) = (json!({"padding": [0]}), json!("param_invalid"));
    let folder = Folder::new();
    folder.write("case.json", case.to_string());
    folder.write("refuse", "#!/bin/sh\ntest -s \"$1/input0.bin\" && echo 161002 > \"$1/status.txt\"");
    folder.sh("chmod +x refuse; opdiff replay case.json --backend exec:./refuse --invalid").exits(0);
    folder.sh("opdiff replay case.json --backend exec:./refuse").exits(2).says("only with --invalid");
}

#[test]
fn an_element_left_unwritten_only_once_is_still_a_finding() {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    let kernel = |op: &ReplicationPad, mut operands: Operands| match CALLS.fetch_add(1, Ordering::Relaxed) {
        0 => Ok(()),
        _ => right(op, &mut operands),
    };
    assert!(verdict(&copy_of(&[1]), &Kernels::new().with(kernel)).starts_with("unwritten"));
}

/// Answers every call in the same way, from its plan.
struct Always(Result<(), Error>);

impl Kernel<ReplicationPad> for Always {
    fn plan(&self, _: &Call<ReplicationPad>) -> Result<Box<dyn Plan>, Error> {
        self.0.clone()?;
        Reference.plan(&Call::infer(ReplicationPad::new([0, 0]), vec![Spec::new(DType::U8, [1])])?)
    }
}

#[test]
fn refusals_are_held_against_the_case() {
    let (invalid, missing) = (Err(Error::invalid("rule", "no")), Err(Error::missing("rule", "no")));
    let odd = json!({"padding": [0]});
    let rows = [
        (json!({}), &invalid, "refused-valid"),
        (json!({"attrs": odd, "expect_error": "param_invalid"}), &invalid, "passes"),
        (json!({"attrs": odd, "expect_error": "param_invalid", "breaks": "padding"}), &invalid, "passes"),
        (json!({"attrs": odd, "expect_error": "param_invalid"}), &missing, "wrong-status"),
        (json!({"attrs": odd, "expect_error": "param_invalid"}), &Ok(()), "accepted-invalid"),
        (
            json!({"attrs": odd, "expect_error": "param_nullptr"}),
            &missing,
            "rules: the case expects param_nullptr (161001), but",
        ),
        (
            json!({"attrs": odd, "expect_error": "param_invalid", "breaks": "rank"}),
            &invalid,
            "rules: the case expects param_invalid (161002) for rank",
        ),
        (json!({"attrs": odd}), &invalid, "rules: the case has no expect_error"),
        (
            json!({"expect_error": "param_invalid"}),
            &invalid,
            "rules: the case expects param_invalid (161002), but the call is valid",
        ),
        // A profile describes another target than the kernels of this process.
        (json!({"profile": "arm-compute", "expect_error": "param_invalid"}), &Ok(()), "passes"),
        (
            json!({"expect": [{"dtype": "u8", "shape": [2], "data": [7, 7]}]}),
            &Ok(()),
            "recorded: the case expects u8[2], but the reference gives u8[1]",
        ),
        (
            json!({"expect": [{"dtype": "u8", "shape": [1], "data": [8]}]}),
            &Ok(()),
            "recorded: the recorded answer (as actual) differs",
        ),
    ];
    for (changes, answer, expected) in rows {
        let mut case = copy_of(&[1]);
        case.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let verdict = verdict(&case, &Kernels::new().with(Always(answer.clone())));
        assert!(verdict.starts_with(expected), "{case}: {verdict}");
    }
}

#[test]
fn classes_of_values_narrow_a_known_finding() {
    let rows = [
        ("f32", json!([1, 2]), "finite"),
        ("f32", json!([0, -1]), "finite zero"),
        ("f32", json!([-1, "0x80000001"]), "finite subnormal all-negative"),
        ("f32", json!([1, "nan"]), "nan"),
        ("f32", json!(["-inf", "0xff7fffff"]), "inf all-negative all-least"),
        ("f32", json!(["-inf", "0xff7ffffe"]), "inf all-negative"),
        ("f32", json!(["-inf", "nan"]), "inf nan all-least"),
        ("f32", json!([1e30, 1e30]), "finite"),
        ("i8", json!([-128, -128]), "finite all-negative all-least huge"),
        ("i8", json!([-127, 0]), "finite zero huge"),
        ("i8", json!([2, 63]), "finite"),
        ("i64", json!([1 << 26, 1 << 27]), "finite huge"),
        ("i64", json!([1 << 26, 1 << 26]), "finite"),
    ];
    let case = |(n, (dtype, data, _)): (usize, &(&str, Value, &str))| {
        let mut case = call("reduce_prod", json!({}), dtype, data.clone());
        case["name"] = json!(format!("row {n}."));
        case
    };
    let folder = Folder::new();
    folder.write("cases.json", rows.iter().enumerate().map(case).collect::<Value>().to_string());
    folder.compile("int opdiff_reduce_prod(void) { return 7; }");
    for class in ["nan", "inf", "subnormal", "zero", "finite", "all-negative", "all-least", "huge"] {
        let entry = |op, message| json!({"op": op, "kind": "failed", "values": class, "message": message, "reason": "a test"});
        let known =
            [entry("less_equal", ""), entry("reduce_prod", "status 8"), entry("reduce_prod", "status 7")];
        folder.write("known.json", json!({"known": known}).to_string());
        let report = folder.report("opdiff replay cases.json --backend lib:kernel.so --known known.json", 1);
        let is_found = |n: usize| {
            findings(&report)
                .iter()
                .any(|finding| finding["origin"].as_str().unwrap().contains(&format!("row {n}.")))
        };
        for (n, (_, data, classes)) in rows.iter().enumerate() {
            assert_eq!(!is_found(n), classes.split(' ').any(|own| own == class), "{class} of {data}");
        }
        assert_eq!([&report["known"][0]["count"], &report["known"][1]["count"]], [0, 0]);
    }
}
