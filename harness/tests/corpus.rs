//! Replays each file of `corpus/` on the optimized kernels, as a test of its own name.

use std::path::{Path, PathBuf};
use std::process::Command;

use libtest_mimic::{Arguments, Trial};

fn case_files(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().expect("the corpus is there").map(|entry| entry.unwrap().path());
    let is_case = |path: &PathBuf| {
        path.extension().is_some_and(|extension| extension == "json" || extension == "jsonl")
    };
    entries
        .flat_map(|path| if path.is_dir() { case_files(&path) } else { vec![path] })
        .filter(is_case)
        .collect()
}

fn main() {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("../corpus");
    let trial = |path: PathBuf| {
        Trial::test(path.strip_prefix(&corpus).unwrap().display().to_string(), move || {
            let output = Command::new(env!("CARGO_BIN_EXE_opdiff")).arg("replay").arg(path).output()?;
            if output.status.success() {
                Ok(())
            } else {
                Err(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
            }
        })
    };
    let trials: Vec<_> = case_files(&corpus).into_iter().map(trial).collect();
    assert!(!trials.is_empty());
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
