//! The forms of a report.

use serde_json::{Value, json};

use crate::Folder;

#[test]
fn users_text_stays_text() {
    let name = "<script>'&\"</script> | `x` \u{1}";
    let case = json!({"name": name, "op": "adaptive_max_pool3d", "attrs": {"output_size": 1}, "inputs": {"dtype": "f32", "shape": [1, 1, 1, 2], "data": [1, 1]}});
    let folder = Folder::new();
    folder.write("it's.json", case.to_string());
    let report = folder.report("opdiff replay \"it's.json\" --backend fault:last-tie --html r.html --junit r.xml --markdown r.md --save \"a b'c\"", 1);
    assert_eq!((&report["version"], &report["checked"]), (&json!(1), &json!(1)));
    for file in ["r.html", "r.xml"] {
        let text = folder.text(file);
        assert!(
            text.contains("&lt;script&gt;")
                && !text.contains("<script>")
                && text.contains("last of equal maxima"),
            "{text}"
        );
    }
    assert!(folder.text("r.xml").contains("failures=\"1\"") && !folder.text("r.xml").contains('\u{1}'));
    assert!(folder.text("r.md").lines().all(|line| !line.contains("<script>") || line.starts_with("    ")));
    folder.sh(report["findings"][0]["repeat"].as_str().unwrap()).exits(1);
    folder.sh("opdiff report report.json --html again.html").exits(1);
    assert_eq!(folder.text("again.html"), folder.text("r.html"));
}

#[test]
fn an_unwritable_path_is_refused_before_the_run() {
    for flag in ["--json file/r.json", "--html .", "--save file"] {
        let ran = Folder::new()
            .write("file", "")
            .sh(&format!("opdiff fuzz --cases 1 {flag}"))
            .exits(2)
            .says("cannot write");
        assert!(!ran.text.contains("checked"));
    }
}

#[test]
fn a_failed_write_leaves_the_old_file() {
    let folder = Folder::new();
    folder
        .write("r.json", "old")
        .sh("trap '' XFSZ; ulimit -f 1; opdiff fuzz --seed 1 --cases 60 --json r.json")
        .exits(2)
        .says("cannot write r.json");
    assert_eq!((folder.text("r.json").as_str(), folder.path("").read_dir().unwrap().count()), ("old", 1));
}

#[test]
fn fuzz_writes_nothing_unless_asked_and_must_check_something() {
    let folder = Folder::new();
    folder.sh("opdiff fuzz --backend fault:last-tie --seed 1 --cases 100").exits(1).says("seed");
    assert_eq!(folder.path("").read_dir().unwrap().count(), 0);
    folder.sh("opdiff fuzz --cases 0").exits(2).says("no case was checked");
}

/// Whether `now` has all that `stored` has; it may have more fields.
fn keeps(now: &Value, stored: &Value) -> bool {
    match stored {
        Value::Object(fields) => fields.iter().all(|(name, value)| keeps(&now[name], value)),
        Value::Array(items) => now.as_array().is_some_and(|own| {
            own.len() == items.len() && own.iter().zip(items).all(|(own, item)| keeps(own, item))
        }),
        _ => now == stored,
    }
}

/// The files in `stored/` were written by a release, and must never be changed.
#[test]
fn stored_reports_open_whole() {
    for (name, status) in [("fuzz-1.json", 1), ("bench-1.json", 0)] {
        let folder = Folder::new();
        let again = folder.report(
            &format!("cp $PACKAGE/tests/stored/{name} . && opdiff report {name} --html r.html"),
            status,
        );
        assert!(keeps(&again, &folder.json(name)), "{name} became {again}");
        for finding in again["findings"].as_array().into_iter().flatten() {
            folder
                .sh(finding["repeat"].as_str().unwrap())
                .exits(1)
                .says(finding["message"].as_str().unwrap());
        }
    }
}
