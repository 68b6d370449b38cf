//! Opens a backend by the name that `--backend` gives it.

use std::env;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use opdiff_optimized::{Level, Optimized};

use crate::backend::exec::Program;
use crate::backend::worker::Workers;
use crate::backend::{Backend, InProcess, Kernels, library, reference};
use crate::operator::Registry;
use crate::{faults, names};

/// Each kind of backend, with what follows its colon.
pub const KINDS: [(&str, &str); 10] = [
    ("reference", ""),
    ("optimized", "[:LEVEL]"),
    ("fault", ":NAME"),
    ("torch", "[:DEVICE]"),
    ("onnxruntime", ""),
    ("numpy", ""),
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
        let (kind, usage) = names::pick("backend", kind, KINDS.map(|each| (each.0, each)))?;
        ensure!(
            if rest.is_some() { !usage.is_empty() } else { !usage.starts_with(':') },
            "backend {name:?} should be {kind}{usage}"
        );
        let argument = rest.unwrap_or_default();
        let attempt = || -> Result<Box<dyn Backend>> {
            Ok(match kind {
                "reference" => Box::new(InProcess::new(name, vec![String::new()], |_| reference::kernels())),
                "optimized" => Box::new(self.optimized(name, rest)?),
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
                "lib" => self.workers(
                    name,
                    &env::current_exe()?.to_string_lossy(),
                    &["worker", "--backend", name],
                )?,
                "cmd" => self.workers(name, "sh", &["-c", argument])?,
                _ => Box::new(Program::new(name, argument, self.timeout)),
            })
        };
        if self.is_worker {
            attempt()
        } else {
            attempt().with_context(|| format!("backend {name} cannot start"))
        }
    }

    fn optimized(self, name: &str, level: Option<&str>) -> Result<InProcess> {
        let levels = match (level, self.threads) {
            (Some(level), _) => vec![names::pick(
                "SIMD level of this processor",
                level,
                Level::available().map(|level| (level.name(), level)),
            )?],
            (None, Some(_)) => vec![Level::best()],
            (None, None) => Level::available().collect(),
        };
        let variants = levels.iter().flat_map(|&level| {
            let kernel = Optimized::new().with_level(level);
            match self.threads {
                Some(threads) => vec![(level.to_string(), kernel.with_threads(threads))],
                None => vec![
                    (format!("{level}, 3 threads on tiny tiles"), kernel.with_threads(3).with_tiny_tiles()),
                    (format!("{level}, 1 thread"), kernel.with_threads(1)),
                ],
            }
        });
        let (variants, kernels): (Vec<_>, Vec<_>) = variants.unzip();
        let mut backend = InProcess::new(name, variants, move |variant| Kernels::of_typed(kernels[variant]));
        for op in Registry::in_use().iter().filter(|op| op.definition().is_typed()) {
            let paths = Optimized::paths(op.name())
                .iter()
                .flat_map(|path| levels.iter().map(move |level| format!("path {path} at {level}")));
            backend.about.paths.insert(op.name().into(), paths.collect());
            backend.about.ops.insert(op.name().into(), op.dtypes().into());
        }
        backend.about.version =
            Some(format!("opdiff {}, {}", env!("CARGO_PKG_VERSION"), crate::text::listed(levels)));
        Ok(backend)
    }

    /// A kernel in the file at `path`, or with this `source` if there is one.
    fn python(self, name: &str, path: &str, source: &str, device: &str) -> Result<Box<dyn Backend>> {
        let python = env::var("OPDIFF_PYTHON").unwrap_or_else(|_| "python3".into());
        let names = |is_typed| {
            let ops = Registry::in_use().iter().filter(|op| op.definition().is_typed() == is_typed);
            ops.map(|op| op.name()).collect::<Vec<_>>().join(",")
        };
        let started = self.workers(
            name,
            &python,
            &[
                "-c",
                include_str!("../../python/opdiff/_worker.py"),
                &names(true),
                &names(false),
                path,
                source,
                device,
            ],
        );
        started.with_context(|| format!("under {python} (OPDIFF_PYTHON picks another Python)"))
    }

    fn workers(self, name: &str, program: &str, arguments: &[&str]) -> Result<Box<dyn Backend>> {
        let (program, arguments): (String, Vec<String>) =
            (program.into(), arguments.iter().map(|&argument| argument.into()).collect());
        let command = move || {
            let mut command = Command::new(&program);
            command.args(&arguments);
            if let Some(threads) = self.threads {
                command.envs(
                    ["OPDIFF_THREADS", "OMP_NUM_THREADS", "RAYON_NUM_THREADS"]
                        .map(|name| (name, threads.to_string())),
                );
            }
            command
        };
        Ok(Box::new(Workers::start(name, self.timeout, command)?))
    }
}
