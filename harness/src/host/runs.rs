//! The three things that Python asks for: fuzzing, judging one call, and timing.

use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Deserialize;

use super::Kernel;
use crate::bench::{Bench, List};
use crate::case::json::Json;
use crate::case::read::{self, Found};
use crate::case::{Allowance, Layouts, Share, Tensor};
use crate::cli::{ReportArgs, gate, read_report};
use crate::generate::{MOST_ELEMENTS, Scope, Values};
use crate::interrupt::INTERRUPTED;
use crate::names;
use crate::operator::{Case, Operator, Registry, mistake};
use crate::report::Report;
use crate::report::render::Render;
use crate::run::{Fuzz, Replay, Settings};

/// How many more cases follow the first failure. They show which dtypes fail, and which allowance explains it.
const AFTER_FINDING: u64 = 30;

/// One call. Its attributes are JSON, as in a case file.
pub struct Call {
    pub attrs: String,
    pub inputs: Vec<Tensor>,
}

impl Call {
    /// The call as a case, if it is valid.
    pub(super) fn case(self, op: &Operator) -> Result<Case> {
        let case = Case::new(op.clone(), read::attrs(op, &Json::parse(&self.attrs)?)?, self.inputs);
        case.request().valid().map_err(mistake)?;
        Ok(case)
    }

    fn of(case: &Case) -> Self {
        Self {
            attrs: serde_json::Value::Object(case.request().attrs()).to_string(),
            inputs: case.inputs.clone(),
        }
    }
}

/// The terms of any run; each takes those that it knows.
#[derive(Deserialize)]
struct Terms {
    #[serde(default)]
    allow: Vec<String>,
    timeout: f64,
    cases: Option<u64>,
    time: Option<f64>,
    shrink_time: Option<f64>,
    #[serde(default)]
    seed: u64,
    #[serde(default)]
    dtypes: Vec<String>,
    #[serde(default)]
    formats: Vec<String>,
    layout: Option<String>,
    values: Option<String>,
    max_elements: Option<usize>,
    save: Option<PathBuf>,
    /// A folder of cases to try first.
    saved: Option<PathBuf>,
    /// Those of the given call.
    #[serde(default)]
    shares: Vec<Share>,
    threads: Option<usize>,
    baseline: Option<PathBuf>,
    max_slowdown: Option<f64>,
    #[serde(flatten)]
    reports: ReportArgs,
}

fn each<T>(words: &[String], parse: fn(&str) -> Result<T>) -> Result<Vec<T>> {
    words.iter().map(|word| parse(word)).collect()
}

fn seconds(name: &'static str, seconds: f64) -> Result<Duration> {
    Duration::try_from_secs_f64(seconds).context(name)
}

impl Terms {
    fn read(text: &str) -> Result<Self> {
        INTERRUPTED.store(false, Ordering::Relaxed);
        let terms: Self = serde_json::from_str(text)?;
        terms.reports.check_paths(&terms.baseline)?;
        Ok(terms)
    }

    fn settings(&self) -> Result<Settings> {
        let allow = each(&self.allow, Allowance::parse)?;
        let usual = Settings::default();
        let shrink_time =
            self.shrink_time.map_or(Ok(usual.shrink_time), |time| seconds("shrink_time", time))?;
        Ok(Settings { allow, shrink_time, save: self.save.clone(), hands_over_cases: true, ..usual })
    }

    /// The given call, with its inputs in the storages that they came in if those can be laid out.
    fn case(&self, call: Call, op: &Operator) -> Result<Case> {
        let apart = call.case(op)?;
        let shared = Case { shares: self.shares.clone(), ..apart.clone() };
        Ok(if shared.check_shares().is_ok() { shared } else { apart })
    }

    fn scope(&self) -> Result<Scope> {
        Ok(Scope {
            dtypes: each(&self.dtypes, names::dtype)?,
            formats: each(&self.formats, names::format)?,
            layouts: self.layout.as_deref().map_or(Ok(Layouts::Any), Layouts::parse)?,
            values: self.values.as_deref().map(Values::parse).transpose()?,
            most_elements: self.max_elements.unwrap_or(MOST_ELEMENTS),
            ..Scope::default()
        })
    }
}

/// What fuzzing or judging came to.
pub struct Ran(Report);

impl Ran {
    /// For each finding, its earlier calls and then its own, each with the JSON of its shares.
    pub fn calls(&self) -> Vec<Vec<(Call, String)>> {
        let call = |case: &Case| (Call::of(case), serde_json::json!(case.shares).to_string());
        let cases = self.0.findings.iter().map(|finding| finding.source.iter());
        cases
            .map(|case| case.flat_map(|case| case.earlier.iter().chain([case])).map(call).collect())
            .collect()
    }

    /// Gives each finding the code that repeats it, and writes the reports that `terms` ask for.
    pub fn finish(&mut self, repeats: Vec<String>, terms: &str) -> Result<()> {
        self.0.findings.iter_mut().zip(repeats).for_each(|(finding, code)| finding.repeat = Some(code));
        Terms::read(terms)?.reports.write(&self.0)
    }

    /// Whatever kept cases from being checked.
    pub fn errors(&self) -> String {
        self.0.errors.join("\n")
    }

    pub fn report(&self) -> &Report {
        &self.0
    }
}

/// Fuzzes `kernel`, after the `example` and any saved cases. `poll` is called before each case.
pub fn check(
    op: &Operator,
    kernel: Kernel,
    terms: &str,
    example: Option<Call>,
    poll: &(dyn Fn() + Sync),
) -> Result<Ran> {
    let terms = Terms::read(terms)?;
    let operators = Registry::with(std::slice::from_ref(op));
    // A saved case may be of a signature that has since changed.
    let saved = read::all(terms.saved.as_slice(), &operators).flatten().filter(|found| found.case.op.is(op));
    let saved = saved.filter(|found| found.case.inputs.iter().all(|input| input.data.is_some()));
    let example = example.map(|call| terms.case(call, op)).transpose()?;
    let fuzz = Fuzz {
        seed: terms.seed,
        cases: terms.cases,
        time: terms.time.map(|time| seconds("time", time)).transpose()?,
        jobs: Some(1),
        surveys: false,
        cases_after_finding: Some(AFTER_FINDING),
        scope: terms.scope()?,
        settings: terms.settings()?,
        saved: saved.map(|Found { origin, case }| Case { name: Some(origin), ..case }).collect(),
        example: example.map(|case| Case { name: Some("the example".into()), ..case }),
        ..Fuzz::new()
    };
    fuzz.run_on(&*kernel.open(op, seconds("timeout", terms.timeout)?, None)?, &|_| poll()).map(Ran)
}

/// Judges one call.
pub fn compare(op: &Operator, kernel: Kernel, terms: &str, call: Call) -> Result<Ran> {
    let terms = Terms::read(terms)?;
    let replay = Replay { seed: 0, shrink: false, recorded_suffices: false, settings: terms.settings()? };
    let found = Found { origin: "the given call".into(), case: terms.case(call, op)? };
    let backend = kernel.open(op, seconds("timeout", terms.timeout)?, None)?;
    replay.run_cases([Ok(found)].into_iter(), &*backend).map(Ran)
}

/// Checks and then times the kernels, the first beside the others. Gives the exit status, the text and the JSON.
pub fn bench(op: &Operator, kernels: Vec<Kernel>, terms: &str, call: Call) -> Result<(u8, String, String)> {
    let (terms, case) = (Terms::read(terms)?, call.case(op)?);
    let (timeout, threads) = (seconds("timeout", terms.timeout)?, terms.threads.unwrap_or(1));
    let backends: Vec<_> =
        kernels.into_iter().map(|kernel| kernel.open(op, timeout, Some(threads))).collect::<Result<_>>()?;
    let baseline =
        terms.baseline.as_deref().map(|path| read_report(path).map(|old| (path, old))).transpose()?;
    let gate = gate(baseline, terms.max_slowdown, &*backends[0], threads, false)?;
    let list = List::of([Ok(Found { origin: op.name().into(), case })].into_iter(), &[]);
    let (allow, is_kept) = (terms.settings()?.allow, terms.reports.json.is_some());
    let report = Bench { backends, threads, cold: false, allow, gate, is_kept }.run(&list);
    terms.reports.write(&report)?;
    let text = report
        .complaints()
        .iter()
        .fold(report.terminal(), |text, problem| format!("{text}\nerror: {problem}"));
    Ok((report.status(), text, serde_json::to_string(&report)?))
}
