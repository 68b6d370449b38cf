//! The harness as its users meet it. Tests marked `#[ignore]` need Python, oneDNN or an emulator, and
//! `.ci/run` runs them.

mod allowances;
mod bench;
mod bounds;
mod catalogue;
mod checks;
mod dumps;
mod evidence;
mod files;
mod fuzzing;
mod guides;
mod layers;
mod library;
mod operators;
mod peers;
mod plain;
mod reports;
mod robustness;
mod scale;
mod workers;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

const OPDIFF: &str = env!("CARGO_BIN_EXE_opdiff");
const PACKAGE: &str = env!("CARGO_MANIFEST_DIR");

/// The built-in operators that have a signature. The header declares them after the six typed ones.
fn catalogue() -> Vec<String> {
    let header = Folder::new().sh("opdiff header").exits(0).text;
    let names = header.lines().filter_map(|line| line.strip_prefix("OPDIFF_DECLARE(")?.strip_suffix(')'));
    names.skip(6).map(Into::into).collect()
}

/// A scratch folder in which commands run.
struct Folder(tempfile::TempDir);

struct Ran {
    status: i32,
    /// Standard output, then standard error.
    text: String,
}

impl Ran {
    #[track_caller]
    fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{}", self.text);
        self
    }

    #[track_caller]
    fn says(self, words: &str) -> Self {
        assert!(self.text.contains(words), "no {words:?} in:\n{}", self.text);
        self
    }
}

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
        self
    }

    fn text(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.text(name)).unwrap()
    }

    /// Runs a shell line, with `opdiff` on the path and `$PACKAGE` set to this package's folder.
    fn sh(&self, line: &str) -> Ran {
        let path =
            format!("{}:{}", Path::new(OPDIFF).parent().unwrap().display(), std::env::var("PATH").unwrap());
        let output = Command::new("sh")
            .args(["-c", line])
            .current_dir(&self.0)
            .env("PATH", path)
            .env("PACKAGE", PACKAGE)
            .output()
            .unwrap();
        Ran {
            status: output.status.code().unwrap_or(-1),
            text: String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into(),
        }
    }

    /// The JSON report of a command that ends with `status`.
    #[track_caller]
    fn report(&self, line: &str, status: i32) -> Value {
        self.sh(&format!("{line} --json report.json")).exits(status);
        self.json("report.json")
    }

    /// Builds C source into `kernel.so`.
    fn compile(&self, source: &str) -> &Self {
        self.write("kernel.c", source)
            .sh("opdiff header > opdiff.h && cc -shared -fPIC -O1 -I. kernel.c -o kernel.so -lm")
            .exits(0);
        self
    }
}

fn replay(case: impl ToString) -> Ran {
    Folder::new().write("case.json", case.to_string()).sh("opdiff replay case.json")
}

fn findings(report: &Value) -> &[Value] {
    report["findings"].as_array().unwrap()
}
