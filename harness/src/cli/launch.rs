//! How the command was started: as a binary or inside Python, and with which definitions.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};

use crate::operator::{Operator, Registry, mistake};

/// Gives the operators that a Python file defines.
pub type Definer = dyn Fn(&Path) -> Result<Vec<Operator>> + Sync;

static CURRENT: OnceLock<Launch> = OnceLock::new();

/// What the command needs to start others like it.
pub struct Launch {
    /// The words that start this command again.
    pub(super) program: Vec<OsString>,
    /// The interpreter for Python kernels.
    pub(super) python: OsString,
    /// The files of `--define`.
    pub(super) files: Vec<PathBuf>,
}

impl Launch {
    /// `python` is the interpreter that this runs in, if any.
    pub fn new(program: Vec<OsString>, python: Option<OsString>) -> Self {
        let python = env::var_os("OPDIFF_PYTHON").or(python).unwrap_or_else(|| "python3".into());
        Self { program, python, files: Vec::new() }
    }

    pub(super) fn current() -> &'static Self {
        CURRENT.get().expect("the command remembers its launch first of all")
    }

    /// Other flags name operators, so `--define` is picked out before they are parsed.
    pub(super) fn remember(mut self, arguments: &[OsString]) -> Result<&'static Self> {
        let mut words = arguments.iter().map(|word| word.to_string_lossy());
        while let Some(word) = words.next() {
            let given = if word == "--define" {
                words.next().map(Into::into)
            } else {
                word.strip_prefix("--define=").map(str::to_owned)
            };
            if let Some(given) = given {
                let file = given
                    .strip_prefix("py:")
                    .with_context(|| format!("--define {given} should be py:FILE"))?;
                std::fs::metadata(file).with_context(|| format!("--define: cannot read {file}"))?;
                self.files.push(file.into());
            }
        }
        Ok(CURRENT.get_or_init(|| self))
    }

    /// The flags that give another run the same definitions.
    pub(super) fn flags(&self) -> Vec<String> {
        self.files.iter().flat_map(|file| ["--define".into(), format!("py:{}", file.display())]).collect()
    }

    /// Loads the definitions. The binary cannot, so it hands its `arguments` to the Python package.
    pub(super) fn define(&self, arguments: &[OsString], definer: Option<&Definer>) -> Result<()> {
        if self.files.is_empty() {
            return Ok(());
        }
        let Some(definer) = definer else {
            let error = Command::new(&self.python).args(["-c", HAND_OVER]).args(arguments).exec();
            let python = self.python.display();
            return Err(error)
                .context(format!("--define needs {python} (OPDIFF_PYTHON picks another Python)"));
        };
        let mut all = Vec::new();
        for file in &self.files {
            let own = definer(file).with_context(|| file.display().to_string())?;
            ensure!(!own.is_empty(), "{}: no function there has @opdiff.operator", file.display());
            own.iter().try_for_each(|op| op.definition().check()).map_err(mistake)?;
            all.extend(own);
        }
        Registry::define(&all);
        Ok(())
    }
}

const HAND_OVER: &str = "\
import sys
sys.path[:] = filter(None, sys.path)
try:
    from opdiff.__main__ import main
except ImportError as error:
    print(f'error: --define needs the Python package opdiff in {sys.executable}: {error}', file=sys.stderr)
    sys.exit(2)
main()";
