//! `exec:PROGRAM`: a program that is run once for each call, on a folder.

use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::folder::{self, Dumps};
use super::process::Process;
use super::{About, Backend, Job, Outcome, Session};
use crate::case::Kind;
use crate::case::Tensor;
use crate::operator::Case;

use crate::interrupt::check_interrupt;

/// Leaves a watcher in the program's process group, which kills the group once the harness's end of standard
/// input closes, as it does even if the harness is killed outright.
const ENDS_WITH_HARNESS: &str = "exec 3<&0 </dev/null >&2; { read -r _ <&3; kill -KILL 0; } & exec 3<&-";

pub struct Program {
    about: About,
    command: String,
    timeout: Duration,
}

impl Program {
    pub fn new(name: &str, command: &str, timeout: Duration) -> Self {
        let about = About {
            name: name.into(),
            variants: vec![String::new()],
            is_outside: true,
            is_packed: true,
            ..About::default()
        };
        Self { about, command: command.into(), timeout }
    }
}

impl Backend for Program {
    fn about(&self) -> &About {
        &self.about
    }

    fn session(&self) -> Box<dyn Session + '_> {
        Box::new(self)
    }
}

impl Session for &Program {
    fn run(&mut self, variant: usize, job: &mut Job) -> Result<Outcome> {
        let (Some(regions), None) = (&mut job.regions, job.timing) else {
            return Ok(Outcome::Unsupported("a program on files can neither be timed nor only plan".into()));
        };
        let inputs = super::inputs(job.request, regions).into_iter();
        let inputs = inputs.map(|input| Tensor { spec: input.spec.packed(), ..input });
        let mut case = Case::new(job.request.op.clone(), job.request.attrs(), inputs.collect());
        case.outputs = Some(job.request.outputs.iter().map(|spec| Tensor::blank(spec.clone())).collect());
        let scratch = tempfile::Builder::new().prefix("opdiff-").tempdir()?;
        folder::write(&case, scratch.path())?;

        let mut command = Command::new("sh");
        command
            .arg("-c")
            .arg(format!("{ENDS_WITH_HARNESS}; {} \"$1\"", self.command))
            .arg("opdiff")
            .arg(scratch.path());
        let (mut process, _open_input, _) = Process::spawn(command)?;
        let ending = process.finish(self.timeout);
        check_interrupt()?;
        // The shell's own codes for "not executable" and "not found".
        let could_start = !matches!(ending.status.and_then(|status| status.code()), Some(126 | 127));
        ensure!(
            could_start,
            "backend {} cannot start; give the path of an executable file, such as ./program:{}",
            self.about.name,
            ending.printed
        );
        match ending.status {
            Some(status) if status.success() => Dumps(scratch.path()).run(variant, job),
            Some(_) => Ok(Outcome::Fault(Kind::Crash, ending.describe())),
            None => Ok(Outcome::Fault(Kind::Hang, ending.describe())),
        }
    }
}
