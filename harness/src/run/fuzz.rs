//! Checks drawn cases, on several threads.

use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};
use std::{env, fmt, thread};

use anyhow::{Context, Result, ensure};
use opdiff_contract::{DType, Format};
use serde::{Deserialize, Serialize};

use super::inspector::{Inspector, Seen, conclude, unless_interrupted};
use super::{Settings, is_interrupted};
use crate::backend::{About, Backend};
use crate::case::{Case, profile};
use crate::generate::Scope;
use crate::names::listed;
use crate::operators::Operator;
use crate::report::Report;
use crate::{Allowance, Kernels, Layouts, RunError, Values};

/// Part `index` of `count`, from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Shard {
    pub index: u64,
    pub count: u64,
}

/// A fuzzing run of Rust kernels, for use in tests.
///
/// ```
/// use opdiff::{DType, Fuzz, Kernels, Layouts, Reference as MyKernel, ops::Pool3d};
///
/// let kernels = Kernels::new().with::<Pool3d>(MyKernel);
/// let fuzz = Fuzz::new().cases(200).dtypes([DType::F32]).layouts(Layouts::Packed);
/// fuzz.run(&kernels)?.assert_passed();
/// # Ok::<(), opdiff::RunError>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Fuzz {
    pub(crate) seed: u64,
    pub(crate) cases: Option<u64>,
    pub(crate) time: Option<Duration>,
    /// Empty for all that the backend implements.
    pub(crate) ops: Vec<Operator>,
    pub(crate) shard: Option<Shard>,
    pub(crate) jobs: Option<usize>,
    pub(crate) stops_at_first_finding: bool,
    pub(crate) scope: Scope,
    pub(crate) settings: Settings,
}

impl Fuzz {
    /// 3,000 cases from seed 0. When the run starts, the environment variables `OPDIFF_SEED` and
    /// `OPDIFF_CASES` take the place of these, and of what [`Fuzz::seed`] and [`Fuzz::cases`] set.
    pub fn new() -> Self {
        Self {
            seed: 0,
            cases: Some(3000),
            time: None,
            ops: Vec::new(),
            shard: None,
            jobs: None,
            stops_at_first_finding: false,
            scope: Scope::default(),
            settings: Settings::default(),
        }
    }

    /// Draws from this seed.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Draws this many cases, taking the operators in turn.
    pub fn cases(self, cases: u64) -> Self {
        Self { cases: Some(cases), ..self }
    }

    /// Draws only inputs of these dtypes. One that is unsupported every time fails the run.
    pub fn dtypes(mut self, dtypes: impl IntoIterator<Item = DType>) -> Self {
        self.scope.dtypes = dtypes.into_iter().collect();
        self
    }

    /// Draws only inputs of these formats.
    pub fn formats(mut self, formats: impl IntoIterator<Item = Format>) -> Self {
        self.scope.formats = formats.into_iter().collect();
        self
    }

    /// Draws only these strides.
    pub fn layouts(mut self, layouts: Layouts) -> Self {
        self.scope.layouts = layouts;
        self
    }

    /// Draws only these values.
    pub fn values(mut self, values: Values) -> Self {
        self.scope.values = values;
        self
    }

    /// Draws only the calls that a profile accepts: a built-in one by name, or one in a file.
    pub fn profile(mut self, name_or_path: &str) -> Result<Self, RunError> {
        self.scope.profile = Some(profile::find(name_or_path, Path::new("")).map_err(RunError)?);
        Ok(self)
    }

    /// Grants an allowance on top of those that the kernels declare.
    pub fn allow(mut self, allowance: Allowance) -> Self {
        self.settings.allow.push(allowance);
        self
    }

    /// Checks every operator that `kernels` has.
    pub fn run(&self, kernels: &Kernels) -> Result<Report, RunError> {
        let variable = |name| {
            env::var(name)
                .ok()
                .map(|text| text.parse().with_context(|| format!("{name}={text:?}")))
                .transpose()
        };
        let attempt = || {
            let (seed, cases) =
                (variable("OPDIFF_SEED")?.unwrap_or(self.seed), variable("OPDIFF_CASES")?.or(self.cases));
            Self { seed, cases, ..self.clone() }.run_on(&kernels.backend(), &|_| {})
        };
        attempt().map_err(RunError)
    }

    /// The operators to draw, each with at least one call inside the scope.
    pub(crate) fn operators(&self, about: &About) -> Result<Vec<Operator>> {
        let has_calls = |op: &Operator| !self.scope.dtypes_of(*op).is_empty();
        if let Some(op) = self.ops.iter().find(|op| !has_calls(op)) {
            ensure!(
                self.scope.profile.as_ref().is_none_or(|profile| !profile.rows(op.name).is_empty()),
                "the profile accepts no call of {}",
                op.name
            );
            anyhow::bail!(
                "the profile and dtypes leave no call of {}, which takes {}",
                op.name,
                listed(op.dtypes)
            );
        }
        let implemented = Operator::ALL
            .iter()
            .copied()
            .filter(|op| about.ops.is_empty() || about.ops.contains_key(op.name));
        let ops: Vec<_> =
            if self.ops.is_empty() { implemented.filter(has_calls).collect() } else { self.ops.clone() };
        ensure!(
            !ops.is_empty(),
            "the profile and dtypes leave no call of any operator that the backend implements"
        );
        let unused = self
            .scope
            .dtypes
            .iter()
            .find(|dtype| !ops.iter().any(|&op| self.scope.dtypes_of(op).contains(dtype)));
        unused.map_or(Ok(ops), |dtype| anyhow::bail!("none of these operators takes {dtype} here"))
    }

    /// This shard's case number `own`, with its number in the whole run; `None` past the end. Operators
    /// take turns, and shards take turns at those rounds.
    pub(crate) fn case(&self, scope: &Scope, ops: &[Operator], own: u64) -> Option<(u64, Result<Case>)> {
        let (Shard { index, count }, turns) =
            (self.shard.unwrap_or(Shard { index: 1, count: 1 }), ops.len() as u64);
        let round = (own / turns).checked_mul(count)?.checked_add(index - 1)?;
        let number = round.checked_mul(turns)?.checked_add(own % turns)?;
        self.cases
            .is_none_or(|cases| number < cases)
            .then(|| (number, scope.case(self.seed, ops[(own % turns) as usize], round)))
    }

    /// `progress` is told how many cases have been started.
    pub(crate) fn run_on(&self, backend: &dyn Backend, progress: &(dyn Fn(u64) + Sync)) -> Result<Report> {
        let about = backend.about();
        let ops = self.operators(about)?;
        let layouts = if about.is_packed { Layouts::Packed } else { self.scope.layouts };
        let scope =
            Scope { invalid: self.settings.invalid || !about.is_outside, layouts, ..self.scope.clone() };
        let (start, next, stop, seen) =
            (Instant::now(), AtomicU64::new(0), AtomicBool::new(false), Seen::default());

        let work = |is_first: bool| {
            let mut inspector = Inspector::new(backend, &self.settings, &scope, &seen, true);
            let mut inspect_all = || {
                if is_first {
                    inspector.revisit_known()?;
                }
                while !is_interrupted()
                    && !stop.load(Ordering::Relaxed)
                    && self.time.is_none_or(|time| start.elapsed() < time)
                {
                    let own = next.fetch_add(1, Ordering::Relaxed);
                    let Some((_, case)) = self.case(&scope, &ops, own) else { break };
                    progress(own + 1);
                    inspector.inspect(case?)?;
                    stop.fetch_or(
                        self.stops_at_first_finding && !inspector.report.findings.is_empty(),
                        Ordering::Relaxed,
                    );
                }
                Ok(())
            };
            if let Err(error) = inspect_all().or_else(unless_interrupted)
                && !stop.swap(true, Ordering::Relaxed)
            {
                inspector.report.errors.push(format!("{error:#}"));
            }
            inspector.report
        };
        let jobs = self.jobs.unwrap_or_else(|| thread::available_parallelism().map_or(1, usize::from));
        let mut report = thread::scope(|threads| {
            let others: Vec<_> = (1..jobs).map(|_| threads.spawn(|| work(false))).collect();
            others.into_iter().fold(work(true), |all, other| {
                all.merged(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            })
        });

        (report.command, report.seed, report.seconds) =
            ("fuzz".into(), self.seed, start.elapsed().as_secs_f64());
        report.shards.extend(self.shard);
        report.limits = limits(&self.ops, &scope);
        report.never_supported = self.never_supported(&report, about);
        conclude(&mut report, &self.settings);
        Ok(report)
    }

    /// What was asked for or declared, yet came back unsupported every time.
    fn never_supported(&self, report: &Report, about: &About) -> Vec<String> {
        let never = |op: Option<&str>, dtype: Option<DType>| {
            let cells =
                report.matrix.iter().filter(|row| op.is_none_or(|op| op == row.0)).flat_map(|row| row.1);
            let mut cells = cells.filter(|cell| dtype.is_none_or(|dtype| dtype.name() == cell.0)).peekable();
            cells.peek().is_some() && cells.all(|cell| cell.1.checked == 0)
        };
        let mut names = Vec::new();
        for op in report.matrix.keys() {
            let declared = about.ops.get(op);
            if never(Some(op), None) {
                names.extend((declared.is_some() || !self.ops.is_empty()).then(|| op.clone()));
            } else {
                names.extend(
                    declared
                        .into_iter()
                        .flatten()
                        .filter(|&&dtype| never(Some(op), Some(dtype)))
                        .map(|dtype| format!("{op} in {dtype}")),
                );
            }
        }
        names.extend(
            self.scope.dtypes.iter().filter(|&&dtype| never(None, Some(dtype))).map(ToString::to_string),
        );
        names
    }
}

fn limits(ops: &[Operator], scope: &Scope) -> Vec<String> {
    let limits = [
        (!ops.is_empty()).then(|| format!("op {}", listed(ops.iter().map(|op| op.name)))),
        scope.profile.as_ref().map(|profile| format!("profile {}", profile.name)),
        (!scope.dtypes.is_empty()).then(|| format!("dtype {}", listed(&scope.dtypes))),
        (!scope.formats.is_empty()).then(|| format!("format {}", listed(&scope.formats))),
        (scope.layouts != Layouts::Any).then(|| format!("layout {}", scope.layouts)),
        (scope.values != Values::All).then(|| format!("values {}", scope.values)),
        (!scope.invalid).then(|| "valid calls only".into()),
    ];
    limits.into_iter().flatten().collect()
}

impl Default for Fuzz {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Fuzz {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Fuzz")
            .field("seed", &self.seed)
            .field("cases", &self.cases)
            .field("limits", &limits(&self.ops, &self.scope))
            .finish()
    }
}
