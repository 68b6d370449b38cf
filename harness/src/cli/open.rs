//! Opens a backend by the name that `--backend` gives it.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::launch::Launch;
use super::{optimized, python};
use crate::backend::exec::Program;
use crate::backend::worker::Workers;
use crate::backend::{Backend, InProcess, library, onednn, reference};
use crate::operator::Registry;
use crate::{faults, names};

/// Each kind of backend, with what follows its colon.
pub const KINDS: [(&str, &str); 11] = [
    ("reference", ""),
    ("optimized", "[:LEVEL]"),
    ("fault", ":NAME"),
    ("torch", "[:DEVICE]"),
    ("onnxruntime", ""),
    ("numpy", ""),
    ("onednn", "[:FILE.so]"),
    ("py", ":FILE"),
    ("lib", ":FILE.so"),
    ("cmd", ":COMMAND"),
    ("exec", ":PROGRAM"),
];

#[derive(Clone, Copy)]
pub struct Opening {
    /// The longest that an outside kernel may take over one call.
    pub timeout: Duration,
    /// `Some` to run as for timing: in one way only, on this many threads.
    pub threads: Option<usize>,
    /// Whether this process is itself the worker, and so may load a library.
    pub is_worker: bool,
}

impl Opening {
    pub fn open(self, name: &str) -> Result<Box<dyn Backend>> {
        let (kind, rest) = name.split_once(':').map_or((name, None), |(kind, rest)| (kind, Some(rest)));
        let by_suffix = [(".py", "py"), (".so", "lib")].into_iter().find(|each| kind.ends_with(each.0));
        if let Some((_, kind)) = by_suffix {
            anyhow::bail!("backend {name:?} should be {kind}:{name}");
        }
        let (kind, usage) = names::pick("backend", kind, KINDS.map(|each| (each.0, each)))?;
        ensure!(
            if rest.is_some() { !usage.is_empty() } else { !usage.starts_with(':') },
            "backend {name:?} should be {kind}{usage}"
        );
        let argument = rest.unwrap_or_default();
        let attempt = || -> Result<Box<dyn Backend>> {
            Ok(match kind {
                // What is worth timing is the user's own function, and not the tracer.
                "reference" if self.threads.is_some() && Launch::current().files.len() == 1 => {
                    self.python(name, &Launch::current().files[0].to_string_lossy(), "", "")?
                }
                "reference" => Box::new(InProcess::new(name, vec![String::new()], |_| reference::kernels())),
                "optimized" => Box::new(optimized::backend(name, rest, self.threads)?),
                "fault" => Box::new(faults::named(argument)?.backend()),
                "torch" => self.python(
                    name,
                    "torch_adapter.py",
                    include_str!("../../python/torch_adapter.py"),
                    rest.unwrap_or("cpu"),
                )?,
                "onnxruntime" => self.python(
                    name,
                    "onnxruntime_adapter.py",
                    include_str!("../../python/onnxruntime_adapter.py"),
                    "",
                )?,
                "numpy" => {
                    self.python(name, "numpy_adapter.py", include_str!("../../python/numpy_adapter.py"), "")?
                }
                "py" => {
                    std::fs::metadata(argument).with_context(|| format!("cannot read {argument}"))?;
                    self.python(name, argument, "", "")?
                }
                "lib" if self.is_worker => Box::new(library::load(Path::new(argument))?),
                "onednn" if self.is_worker => Box::new(onednn::load(rest)?),
                "lib" | "onednn" => {
                    let launch = Launch::current();
                    let own =
                        ["worker", "--backend", name].map(String::from).into_iter().chain(launch.flags());
                    self.workers(name, launch.program.iter().cloned().chain(own.map(Into::into)).collect())?
                }
                "cmd" => self.workers(name, ["sh", "-c", argument].map(Into::into).into())?,
                _ => Box::new(Program::new(name, argument, self.timeout)),
            })
        };
        if self.is_worker {
            attempt()
        } else {
            attempt().with_context(|| format!("backend {name} cannot start"))
        }
    }

    /// A kernel in the file at `path`, or with this `source` if there is one.
    fn python(self, name: &str, path: &str, source: &str, device: &str) -> Result<Box<dyn Backend>> {
        let python = &Launch::current().python;
        let started =
            self.workers(name, [vec![python.clone()], python::arguments(path, source, device)].concat());
        started.with_context(|| format!("under {} (OPDIFF_PYTHON picks another Python)", python.display()))
    }

    fn workers(self, name: &str, words: Vec<OsString>) -> Result<Box<dyn Backend>> {
        let command = move || with_threads(&words, self.threads);
        Ok(Box::new(Workers::start(name, Registry::in_use(), self.timeout, command)?))
    }
}

/// The command of these words, which is told how many threads to use if it is to be timed.
pub fn with_threads(words: &[OsString], threads: Option<usize>) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    if let Some(threads) = threads {
        command.envs(
            ["OPDIFF_THREADS", "OMP_NUM_THREADS", "RAYON_NUM_THREADS"]
                .map(|name| (name, threads.to_string())),
        );
    }
    command
}
