//! C kernels, commands and programs on files.

use std::time::{Duration, Instant};

use opdiff::{DType, Format};

use crate::{Folder, findings};

const EXAMPLE: &str = include_str!("../../examples/less_equal.c");
const FUZZ: &str = "opdiff fuzz --backend lib:kernel.so --dtype f32 --seed 1";

/// The example kernel, which runs `code` last whenever it has three or more outputs.
fn with_slip(code: &str) -> String {
    let slip = format!(
        "int64_t len = opdiff_elements(out); volatile uint8_t *bytes = a->data;\nif (len >= 3) {{ {code}; }}\nreturn OPDIFF_OK;"
    );
    format!(
        "#include <stdio.h>\n#include <stdlib.h>\n#include <unistd.h>\n{}",
        EXAMPLE.replace("return OPDIFF_OK;", &slip)
    )
}

#[test]
fn the_c_example_passes_even_if_it_prints() {
    let folder = Folder::new();
    folder.compile(EXAMPLE).sh(&format!("{FUZZ} --cases 300")).exits(0).says("guard pages");
    folder
        .sh("opdiff fuzz --backend lib:kernel.so --dtype f32,i8 --seed 1 --cases 60")
        .exits(1)
        .says("i8 was asked for");
    folder
        .compile(&with_slip("puts(\"chatter\"); fflush(stdout); getchar()"))
        .sh(&format!("{FUZZ} --cases 100"))
        .exits(0);
}

#[test]
fn c_faults_are_caught_and_shrunk() {
    let slips = [
        ("(void)bytes[4 * opdiff_elements(a)]", "crash", "guard page after"),
        ("(void)bytes[-1]", "crash", "guard page before"),
        ("((uint8_t *)out->data)[len] = 0", "crash", "SIGSEGV"),
        ("bytes[0] ^= 1", "input-changed", "input 0"),
        ("fputs(\"last words\", stderr); abort()", "crash", "last words"),
        ("for (;;) pause()", "hang", "no answer in time"),
        ("return 7", "failed", "status 7"),
        ("return OPDIFF_PARAM_INVALID", "refused-valid", "161002"),
    ];
    for (code, kind, words) in slips {
        let folder = Folder::new();
        let (cases, timeout) = if kind == "hang" { (6, "300ms") } else { (20, "10s") };
        folder
            .compile(&with_slip(code))
            .sh(&format!("{FUZZ} --layout packed --cases {cases} --timeout {timeout} --json report.json"))
            .exits(1)
            .says(words);
        let report = folder.json("report.json");
        let [finding] = findings(&report) else { panic!("{report}") };
        assert_eq!((&finding["kind"], &report["checked"]), (&kind.into(), &cases.into()), "{code}");
        assert!(finding["input_elements"].as_u64() <= Some(8), "{finding}");
        folder.sh(finding["repeat"].as_str().unwrap()).exits(1);
    }
}

#[test]
fn c_kernels_get_invalid_calls_only_when_asked() {
    let folder = Folder::new();
    folder.compile(&format!("{EXAMPLE}\nint32_t opdiff_less_equal_plan(opdiff_call *call, uint64_t *bytes) {{ *bytes = 10; return OPDIFF_OK; }}"));
    folder.sh(&format!("{FUZZ} --cases 150")).exits(0);
    folder.sh(&format!("{FUZZ} --cases 150 --invalid")).exits(1).says("accepted-invalid");
}

#[test]
fn a_worker_serves_the_optimized_kernels_against_guard_pages() {
    Folder::new()
        .sh("opdiff fuzz --backend 'cmd:echo a login banner; opdiff worker' --invalid --seed 2 --cases 900")
        .exits(0)
        .says("guard pages");
}

#[test]
fn a_garbled_or_oversized_reply_is_a_finding() {
    for (reply, words) in [(r"\003\0\0\0{]}", "garbled"), (r"\377\377\377\177", "over the limit")] {
        let hello = r#"{"protocol":1,"ops":{"less_equal":[]}}"#;
        let script = format!(
            "printf '\\0opdiff\\n\\{:03o}\\0\\0\\0{hello}{reply}'; cat > /dev/null; true",
            hello.len()
        );
        Folder::new()
            .write("worker.sh", script)
            .sh("opdiff fuzz --backend 'cmd:sh worker.sh' --seed 1 --cases 2 --shrink-time 1s")
            .exits(1)
            .says(words);
    }
}

#[test]
fn a_backend_that_cannot_start_says_why() {
    let folder = Folder::new();
    folder.sh("opdiff fuzz --backend lib:absent.so").exits(2).says("absent.so").says("cc -shared");
    folder.compile("int nothing;").sh(FUZZ).exits(2).says("exports none of");
    folder.sh("opdiff fuzz --backend cmd:./absent").exits(2).says("not found");
    folder.sh("opdiff fuzz --backend exec:./absent").exits(2).says("cannot start");
    folder.sh("OPDIFF_PYTHON=./absent opdiff fuzz --backend torch").exits(2).says("OPDIFF_PYTHON");
    folder.sh("opdiff fuzz --backend optimised").exits(2).says("did you mean \"optimized\"");
}

#[test]
#[cfg(target_os = "linux")]
fn no_worker_outlives_the_run() {
    for signal in ["TERM", "KILL"] {
        let folder = Folder::new();
        folder.compile(&with_slip(
            "FILE *f = fopen(\"pid\", \"w\"); fprintf(f, \"%d\", getpid()); fclose(f); for (;;) pause()",
        ));
        folder.sh(&format!("{FUZZ} --jobs 1 --timeout 1h --json report.json > log 2>&1 & until [ -s pid ]; do sleep 0.02; done; kill -{signal} $!; wait"));
        let (start, status) = (Instant::now(), format!("/proc/{}/status", folder.text("pid")));
        while std::fs::read_to_string(&status).is_ok_and(|status| !status.contains("zombie")) {
            assert!(start.elapsed() < Duration::from_secs(20), "the worker is still there after SIG{signal}");
            std::thread::sleep(Duration::from_millis(10));
        }
        assert!(signal == "KILL" || folder.json("report.json")["interrupted"] == true);
    }
}

#[test]
fn programs_on_files_are_checked_live_and_in_bulk() {
    let folder = Folder::new();
    let draw = "--op reduce_prod --dtype u8 --seed 1 --cases 60";
    folder.sh("cc $PACKAGE/examples/product_on_files.c -o right && sed 's/product \\*= factor/product += factor/' $PACKAGE/examples/product_on_files.c | cc -xc - -o wrong").exits(0);
    folder.sh(&format!("opdiff fuzz --backend exec:./right {draw}")).exits(0).says("layout packed");
    assert!(folder.report(&format!("opdiff fuzz --backend exec:./wrong {draw}"), 1)["findings"][0]["input_elements"].as_u64() <= Some(2));

    folder
        .sh(&format!("opdiff export --out cases {draw} && opdiff replay cases"))
        .exits(1)
        .says("missing-dump");
    folder.sh(&format!("opdiff export --out cases {draw}")).exits(2).says("not empty");
    folder
        .sh("for each in cases/*; do cp $each/expected0.bin $each/output0.bin; done; opdiff replay cases")
        .exits(0)
        .says("60 checked")
        .says("dumped outputs");
    folder.sh("opdiff replay cases --backend exec:./wrong").exits(2).says("leave out --backend");
    folder
        .sh("echo >> cases/000003-reduce_prod/output0.bin; opdiff replay cases")
        .exits(1)
        .says("wrong-output");
    folder
        .sh("rm cases/*/output0.bin; for each in cases/*; do ./right $each; done; opdiff replay cases")
        .exits(0);
    folder.sh("for each in cases/*; do ./wrong $each; done; opdiff replay cases").exits(1).says("[value]");
}

#[test]
fn a_null_field_is_an_absent_one() {
    let framed = |header: &str| format!("\\{:03o}\\0\\0\\0{header}", header.len());
    let hello = framed(r#"{"protocol":1,"ops":{"less_equal":[]},"allow":null}"#);
    let reply = framed(r#"{"status":"failed","message":null,"times_ns":null}"#);
    Folder::new()
        .write("worker.sh", format!("printf '\\0opdiff\\n{hello}{reply}'; cat > /dev/null; true"))
        .write(
            "case.json",
            r#"{op: "less_equal", inputs: [{dtype: "u8", shape: []}, {dtype: "u8", shape: []}]}"#,
        )
        .sh("opdiff replay case.json --backend 'cmd:sh worker.sh'")
        .exits(1)
        .says("[failed]");
}

/// Compiled kernels hold these numbers, which are positions in the lists.
#[test]
fn the_header_numbers_dtypes_and_formats_as_it_always_has() {
    let dtypes = "F64 F32 F16 BF16 I8 I16 I32 I64 U8 U16 U32 U64 BOOL C64 C128 F8E5M2 F8E4M3FN F8E8M0 HIF8";
    let lists = [
        (dtypes, DType::ALL.iter().map(ToString::to_string).collect::<Vec<_>>()),
        ("ND NCDHW NCHW NDHWC", Format::ALL.iter().map(ToString::to_string).collect()),
    ];
    let mut source = String::from("#include \"opdiff.h\"\n");
    for (released, own) in lists {
        assert!(own.join(" ").to_uppercase().starts_with(released));
        source.extend(
            own.iter()
                .enumerate()
                .map(|(n, name)| format!("_Static_assert(OPDIFF_{} == {n}, \"\");\n", name.to_uppercase())),
        );
    }
    Folder::new().compile(&source);
}

#[test]
fn a_failure_that_breaks_the_worker_is_not_blamed_on_later_calls() {
    let broken = "static int is_broken; is_broken |= opdiff_elements(out) >= 7; if (is_broken) return 5;\nreturn OPDIFF_OK;";
    let folder = Folder::new();
    let report = folder
        .compile(&EXAMPLE.replace("return OPDIFF_OK;", broken))
        .report(&format!("{FUZZ} --cases 60 --jobs 1"), 1);
    let [finding] = findings(&report) else { panic!("{report}") };
    assert!(finding["counts"]["f32"].as_u64() < Some(50), "{finding}");
    folder.sh(finding["repeat"].as_str().unwrap()).exits(1);
}
