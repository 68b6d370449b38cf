//! The guides work as typed.
//!
//! A fenced block with a `title` is saved under that name. A block of `sh` is run, and must end with the status that
//! its last comment names, or else 0. Each line of a block of `text` must be part of what the last one printed.

use std::fs;

use crate::{Folder, PACKAGE};

fn follow(guide: &str) {
    let text = fs::read_to_string(format!("{PACKAGE}/../docs/guides/{guide}.md")).unwrap();
    // The Python package's own tests follow the start of the README.
    let text = text.rsplit("## From the command line").next().unwrap();
    let (folder, mut here, mut printed) = (Folder::new(), String::from("."), String::new());
    // The guides that build opdiff as a dependency share that build.
    let setting =
        format!("export OPDIFF=$PACKAGE/.. CARGO_TARGET_DIR={}/guides", env!("CARGO_TARGET_TMPDIR"));
    for (info, body) in text.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap()) {
        match (info, info.split_once(" title=")) {
            (_, Some((_, name))) => drop(folder.write(&format!("{here}/{name}"), body)),
            ("sh", _) => {
                let expected = body
                    .trim_end()
                    .rsplit_once("# exits with ")
                    .map_or(0, |(_, status)| status.parse().unwrap());
                let (first, last) = body.trim_end().rsplit_once('\n').unwrap_or((":", body));
                let ran = folder.sh(&format!(
                    "{setting}; cd {here}\ntrap 'exit 99' EXIT; set -e\n{first}\ntrap - EXIT\n{last}"
                ));
                printed = ran.exits(expected).text;
                here = body.lines().find_map(|line| line.strip_prefix("cd ")).map_or(here, Into::into);
            }
            ("text", _) => {
                for part in body.lines().flat_map(|line| line.split('…')).map(str::trim) {
                    assert!(
                        printed.contains(part),
                        "{guide} shows {part:?}, but the command printed:\n{printed}"
                    );
                }
            }
            _ => {}
        }
    }
    assert!(!printed.is_empty(), "{guide} runs nothing");
}

#[test]
fn the_guides_for_the_command_work_as_typed() {
    ["c", "finding", "nightly"].into_iter().for_each(follow);
}

#[test]
#[ignore = "needs Python"]
fn the_guides_for_python_work_as_typed() {
    ["../../README", "python", "dump"].into_iter().for_each(follow);
}

#[test]
#[ignore = "builds opdiff again, from the registry"]
fn the_guides_for_rust_work_as_typed() {
    ["rust", "own-operator"].into_iter().for_each(follow);
}

#[test]
fn the_guide_to_an_own_operator_shows_the_tested_example() {
    let [guide, example] = ["../docs/guides/own-operator.md", "examples/own_operator.rs"]
        .map(|path| fs::read_to_string(format!("{PACKAGE}/{path}")).unwrap());
    assert!(example.contains(guide.split("```rust\n").nth(1).unwrap().split("```").next().unwrap()));
}
