//! The commands that take or write tensor files: `run`, `judge` and `export`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::args::{BackendArgs, CallArgs, DrawArgs, DumpArgs, RunArgs};
use crate::backend::Kernels;
use crate::backend::memory::{job, lay_out};
use crate::backend::{About, Outcome, folder};
use crate::case::Tensor;
use crate::case::json::Json;
use crate::case::read::Found;
use crate::case::{files, read};
use crate::check::{check_size, gather};
use crate::disk;
use crate::generate::Layouts;
use crate::generate::Scope;
use crate::interrupt::check_interrupt;
use crate::operator::Case;
use crate::run::Replay;
use crate::terminal::{complain, say};
use crate::text::listed;
use opdiff_contract::Spec;

/// A call that is valid, and not too large.
fn read_call(args: &CallArgs) -> Result<Case> {
    let setting = |text: &String| {
        let (name, value) = text.split_once('=').with_context(|| format!("{text:?} should be NAME=JSON"))?;
        // The shell takes the quotes off a word, and a list is often typed without its brackets.
        let parsed = Json::parse(value).or_else(|_| Json::parse(&format!("[{value}]")));
        Ok((name.to_owned(), parsed.unwrap_or(Json::Text(value.into()))))
    };
    let attrs = args
        .set
        .iter()
        .map(setting)
        .collect::<Result<_>>()
        .and_then(|set| read::attrs(&args.op, &Json::Object(set)))
        .context("--set")?;
    let mut inputs = args
        .inputs
        .iter()
        .enumerate()
        .map(|(n, path)| {
            files::read_input(path, args.dtype.filter(|_| !args.op.definition().has_own_dtype(n)), None)
        })
        .collect::<Result<Vec<_>>>()?;
    inputs.iter_mut().for_each(|input| input.spec.format = args.format);
    let case = Case::new(args.op.clone(), attrs, inputs);
    let request = case.request();
    case.check_values(request.valid().with_context(|| format!("{} is refused", case.summary()))?)?;
    check_size(&request)?;
    Ok(case)
}

pub fn judge(args: &DumpArgs) -> Result<u8> {
    args.reports.check_paths(args.call.inputs.iter().chain(&args.output).chain(&args.judge.known))?;
    let case = read_call(&args.call)?;
    let (specs, count) = (case.request().outputs, args.output.len());
    ensure!(count <= specs.len(), "--output: {count} files, but {} gives {}", case.op.name(), listed(&specs));
    let read = |(path, spec): (&PathBuf, &Spec)| match path.to_str() {
        Some("-") => Ok(Tensor::unrecorded()),
        _ => files::read(path, Some(spec.dtype), Some(&spec.shape)),
    };
    let expect = args.output.iter().zip(&specs).map(read).collect::<Result<Vec<_>>>()?;
    ensure!(expect.iter().any(|output| output.data.is_some()), "--output: name at least one file");
    let case = Case { expect: Some(expect), allow: args.judge.allow.clone(), ..case };

    let named = BackendArgs { backend: args.backend.clone().unwrap_or_default(), timeout: args.timeout };
    let backend = if args.backend.is_some() { named.open()? } else { Box::new(Kernels::new().backend()) };
    let settings = args.judge.settings(&named, false)?;
    let replay = Replay { seed: 0, shrink: true, recorded_suffices: args.backend.is_none(), settings };
    let found = Found { origin: listed(args.output.iter().map(|path| path.display())), case };
    args.reports.publish(&replay.run_cases([Ok(found)].into_iter(), &*backend)?)
}

pub fn run(args: &RunArgs) -> Result<u8> {
    let case = read_call(&args.call)?;
    let request = case.request();
    let path = |n: usize| args.out.join(format!("output{n}.npy"));
    disk::check_apart(&(0..request.outputs.len()).map(path).collect::<Vec<_>>(), &args.call.inputs)?;

    // Only the typed operators have an optimized kernel.
    let is_left_to_reference = args.backend.backend == "optimized" && !case.op.definition().is_typed();
    let backend = args.backend.opening().open(if is_left_to_reference {
        "reference"
    } else {
        &args.backend.backend
    })?;
    ensure!(
        backend.about().has_heard_of(&case.op, true),
        "{} has no kernel for {}",
        args.backend.backend,
        case.op.name()
    );
    let mut buffers = lay_out(&case, &request)?;
    let outcome =
        backend.session().run(backend.about().variants.len() - 1, &mut job(&request, &mut buffers))?;
    match outcome {
        Outcome::Done { .. } => {}
        Outcome::Unsupported(reason) => {
            bail!("{} does not support this call: {reason}", args.backend.backend)
        }
        Outcome::OutOfMemory(reason) => bail!("{} ran out of memory: {reason}", args.backend.backend),
        Outcome::Refused(_, message) | Outcome::Fault(_, message) => {
            complain(format_args!("{} failed on a valid call: {message}", args.backend.backend));
            return Ok(1);
        }
    }
    for (n, output) in gather(&request, &buffers).iter().enumerate() {
        disk::write(&path(n), files::npy(output))?;
        say(format_args!("{}: {}", path(n).display(), output.spec));
    }
    Ok(0)
}

pub fn export(draw: &DrawArgs, out: &Path) -> Result<u8> {
    // A dump left by an earlier export would be judged against another case.
    ensure!(
        out.read_dir().map_or(true, |mut entries| entries.next().is_none()),
        "{} is not empty",
        out.display()
    );
    let mut fuzz = draw.fuzz()?;
    fuzz.cases.get_or_insert(100);
    let (ops, scope) =
        (fuzz.operators(&About::default())?, Scope { layouts: Layouts::Packed, ..fuzz.scope.clone() });
    let mut written = 0;
    for (number, case) in (0..).map_while(|own| fuzz.case(&scope, &ops, own)) {
        check_interrupt()?;
        let mut case = Case { earlier: Vec::new(), concurrent: false, ..case? };
        case.tensors_mut().for_each(|tensor| tensor.offset = 0);
        if case.expect_error.is_none() {
            case.expect = Some(case.reference_outputs()?);
        }
        folder::write(&case, &out.join(format!("{number:06}-{}", case.op.name())))?;
        written += 1;
    }
    say(format_args!(
        "wrote {written} case{} from seed {} to {}",
        if written == 1 { "" } else { "s" },
        fuzz.seed,
        out.display()
    ));
    Ok(0)
}
