//! Signals, stray processes, odd paths and odd text.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::Folder;

const CASE: &str = r#"{op: "reduce_prod", inputs: [{dtype: "u8", shape: [2], data: [2, 3]}]}"#;

#[test]
#[cfg(target_os = "linux")]
fn a_file_in_shared_memory_is_replaced_and_a_stream_is_not() {
    let (folder, shared) = (Folder::new(), tempfile::tempdir_in("/dev/shm").unwrap());
    let report = shared.path().join("r.json");
    let replay = format!("opdiff replay case.json --json {}", report.display());
    folder
        .write("case.json", CASE)
        .sh(&format!("{replay} && {replay} && opdiff report {}", report.display()))
        .exits(0);
    folder
        .sh("opdiff replay case.json --json /dev/stdout > log && cat log")
        .exits(0)
        .says("passed")
        .says("\"version\":1");
}

#[test]
fn a_report_takes_the_place_of_no_input_report_or_link() {
    let folder = Folder::new();
    folder.write("cases/a.json", CASE).write("known.json", "{known: []}");
    for flags in
        ["--json cases/a.json", "--json ./cases/../known.json --known known.json", "--json r --html ./r"]
    {
        folder.sh(&format!("opdiff replay cases {flags}")).exits(2).says("it is also");
    }
    assert_eq!(folder.text("cases/a.json"), CASE);
    folder.sh("ln -s real.json link.json && opdiff replay cases --json link.json && test -L link.json && opdiff report real.json").exits(0);
    folder.sh("opdiff report real.json --json link.json").exits(2).says("it is also an input");
}

#[test]
fn control_characters_reach_neither_a_terminal_nor_xml() {
    let folder = Folder::new();
    folder.write("case.json", CASE).compile(
        "#include \"opdiff.h\"
        int32_t opdiff_reduce_prod(opdiff_call *call, void *workspace, uint64_t bytes) {
            call->message = \"\\033[2J\\r\\xef\\xbf\\xbf\";
            return 7;
        }",
    );
    let ran = folder.sh("opdiff replay case.json case.json \"$(printf 'no\\033file')\" --backend lib:kernel.so --junit r.xml").exits(2);
    for text in [ran.text, folder.text("r.xml")] {
        assert!(text.contains("u{1b}[2J") && !text.contains(['\u{1b}', '\r', '\u{ffff}']), "{text}");
    }
}

#[test]
fn junit_names_are_unique() {
    let folder = Folder::new();
    folder.sh("opdiff replay absent.json missing.json --junit r.xml").exits(2);
    let junit = folder.text("r.xml");
    let mut names: Vec<_> =
        junit.split("<testcase name=\"").skip(1).map(|rest| rest.split('"').next()).collect();
    names.dedup();
    assert_eq!(names.len(), 3, "{junit}");
}

#[test]
fn two_signals_at_once_still_leave_a_report() {
    let folder = Folder::new();
    let fuzz = "opdiff fuzz --time 1h --jobs 1 --json r.json --junit r.xml 2> log";
    for _ in 0..10 {
        let line = format!(
            "rm -f log r.*; {fuzz} & until [ -s log ]; do sleep 0.02; done; kill $!; kill -INT $!; kill $!; wait"
        );
        folder.sh(&line);
        assert!(folder.json("r.json")["interrupted"] == true && folder.text("r.xml").contains("interrupted"));
    }
}

#[test]
fn a_forked_child_that_keeps_the_pipe_cannot_hold_the_run() {
    let folder = Folder::new();
    folder.write("case.json", CASE).compile(
        "#include <stdio.h>
        #include <unistd.h>
        int opdiff_reduce_prod(void) {
            if (fork() == 0) {
                setsid();
                while (access(\"case.json\", F_OK) == 0 && access(\"done\", F_OK) != 0) usleep(10000);
                _exit(0);
            }
            for (;;) pause();
        }",
    );
    // The child ends only after the run has.
    folder.sh("timeout -s KILL 60 opdiff replay case.json --backend lib:kernel.so --timeout 200ms; status=$?; touch done; exit $status").exits(1).says("[hang]");
}

#[test]
#[cfg(target_os = "linux")]
fn a_program_on_files_ends_with_the_harness() {
    let folder = Folder::new();
    folder.write("case.json", CASE).write("slow", "#!/bin/sh\necho $$ > pid; exec sleep 100");
    folder.sh("chmod +x slow; opdiff replay case.json --backend exec:./slow --timeout 1h > log 2>&1 & until [ -s pid ]; do sleep 0.02; done; kill -KILL $!; wait");
    let (start, status) = (Instant::now(), format!("/proc/{}/status", folder.text("pid").trim()));
    while std::fs::read_to_string(&status).is_ok_and(|status| !status.contains("zombie")) {
        assert!(start.elapsed() < Duration::from_secs(20), "the program is still there");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[test]
#[cfg(target_os = "linux")]
fn inline_data_past_the_memory_is_refused() {
    let data = "1,".repeat(20_000_000);
    let case =
        format!(r#"{{op: "reduce_prod", inputs: [{{dtype: "u8", shape: [20000000], data: [{data}]}}]}}"#);
    Folder::new()
        .write("case.json", case)
        .sh("ulimit -v 800000; opdiff replay case.json")
        .exits(2)
        .says("put them in a `file`");
}

/// Run by the two tests below, in a process of its own.
#[test]
fn a_rust_kernel_that_may_hang() {
    let kernel = |op: &opdiff::ops::LessEqual, mut operands: opdiff::Operands| {
        while std::env::var_os("HANG").is_some() {
            std::thread::park();
        }
        crate::library::right(op, &mut operands)
    };
    opdiff::Fuzz::new().seed(3).cases(20).run(&opdiff::Kernels::new().with(kernel)).unwrap().assert_passed();
}

fn own_process(variables: &str) -> String {
    format!(
        "{variables} {} --exact robustness::a_rust_kernel_that_may_hang",
        json!(std::env::current_exe().unwrap())
    )
}

#[test]
fn a_hang_in_this_process_names_its_case() {
    let line = format!(
        "{} > log 2>&1 & for _ in $(seq 600); do grep -qs 'still running' log && break; sleep 0.1; done; kill $!; cat log",
        own_process("HANG=1")
    );
    Folder::new().sh(&line).says("less_equal case");
}

#[test]
fn a_seed_from_the_environment_is_announced() {
    Folder::new()
        .sh(&own_process("OPDIFF_SEED=9"))
        .exits(0)
        .says("OPDIFF_SEED=9 takes the place of this test's own 3");
}
