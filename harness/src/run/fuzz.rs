//! Checks drawn cases, on several threads.

use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};
use std::{env, fmt, thread};

use anyhow::{Context, Result, ensure};
use opdiff_contract::{DType, Format};

use super::Settings;
use super::groups::Seen;
use super::inspector::{Inspector, conclude};
use super::survey::survey;
use crate::backend::Kernels;
use crate::backend::{About, Backend};
use crate::case::profile;
use crate::case::write::fingerprint;
use crate::case::{Abilities, Allowance};
use crate::check::Known;
use crate::error::RunError;
use crate::generate::{Layouts, Values};
use crate::generate::{MOST_ELEMENTS, Scope};
use crate::interrupt::{is_interrupted, unless_interrupted};
use crate::operator::Case;
use crate::operator::Operator;
use crate::operator::{Registry, mistake};
use crate::report::Claim;
use crate::report::{Report, Shard};
use crate::sorting::map_of;
use crate::text::listed;
use std::collections::BTreeMap;
use std::io::Write;

/// With fewer cases for each operator than this, learning what a backend declines would cost more than it saves.
const SURVEYED: u64 = 200;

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
    /// How many more cases are checked once one has failed; `None` for all.
    pub(crate) cases_after_finding: Option<u64>,
    /// Cases to check before any is drawn, where they are inside the scope.
    pub(crate) saved: Vec<Case>,
    /// The user's own call, which comes next even if it is outside the scope.
    pub(crate) example: Option<Case>,
    /// Whether to learn first what the backend declines.
    pub(crate) surveys: bool,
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
            cases_after_finding: None,
            saved: Vec::new(),
            example: None,
            surveys: true,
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

    /// Draws no tensor with more elements than this, in place of 524,288. Past 2²⁴ it gives the large tier: lengths
    /// just past 2²⁰ and 2²⁴, and small tensors with offsets past 2³¹ and 2³², in up to 6 GB of memory.
    pub fn max_elements(mut self, elements: usize) -> Self {
        self.scope.most_elements = elements;
        self
    }

    /// Draws only these values. The default is all of them, but finite ones for an operator of your own.
    pub fn values(mut self, values: Values) -> Self {
        self.scope.values = Some(values);
        self
    }

    /// Draws only the calls that a profile accepts: a built-in one by name, or one in a file.
    pub fn profile(mut self, name_or_path: &str) -> Result<Self, RunError> {
        self.scope.profile =
            Some(profile::find(name_or_path, Path::new(""), Registry::built_in()).map_err(RunError)?);
        Ok(self)
    }

    /// Accepts the known findings in a file, as `--known` does.
    pub fn known(mut self, path: impl AsRef<Path>) -> Result<Self, RunError> {
        self.settings.known = Known::read_all(path.as_ref()).map_err(RunError)?.into();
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
            let mut report = Self { seed, cases, ..self.clone() }.run_on(&kernels.backend(), &|_| {})?;
            for (name, set, used) in
                [("OPDIFF_SEED", Some(self.seed), Some(seed)), ("OPDIFF_CASES", self.cases, cases)]
            {
                if let (Some(set), Some(used), true) = (set, used, set != used) {
                    let warning = format!("{name}={used} takes the place of this test's own {set}");
                    // A test that passes shows neither its report nor what it prints with `eprintln!`.
                    let _ = writeln!(std::io::stderr(), "opdiff: {warning}");
                    report.warnings.push(warning);
                }
            }
            Ok(report)
        };
        attempt().map_err(RunError)
    }

    /// The operators to draw, each with at least one call inside the scope.
    pub(crate) fn operators(&self, about: &About) -> Result<Vec<Operator>> {
        about.operators.iter().try_for_each(|op| op.definition().check()).map_err(mistake)?;
        let has_calls = |op: &Operator| !self.scope.dtypes_of(op).is_empty();
        if let Some(op) = self.ops.iter().find(|op| !has_calls(op)) {
            ensure!(
                self.scope.profile.as_ref().is_none_or(|profile| !profile.rows(op.name()).is_empty()),
                "the profile accepts no call of {}",
                op.name()
            );
            anyhow::bail!(
                "the profile and dtypes leave no call of {}, which takes {}",
                op.name(),
                listed(op.dtypes())
            );
        }
        let implemented = about.operators.iter().filter(|op| about.offers(op)).cloned();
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
            .find(|dtype| !ops.iter().any(|op| self.scope.dtypes_of(op).contains(dtype)));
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
            .then(|| (number, scope.case(self.seed, &ops[(own % turns) as usize], round)))
    }

    /// `progress` is told how many cases have been started.
    pub(crate) fn run_on(&self, backend: &dyn Backend, progress: &(dyn Fn(u64) + Sync)) -> Result<Report> {
        let about = backend.about();
        let ops = self.operators(about)?;
        let declared = if about.is_packed { Some(Layouts::Packed) } else { about.layouts };
        let layouts = declared.map_or(self.scope.layouts, |declared| declared.narrowed(self.scope.layouts));
        let mut scope = Scope {
            invalid: self.settings.invalid || !about.is_outside,
            layouts,
            reverses: !about.is_forward_only && !about.abilities.aligned,
            favoured: about.ops.clone(),
            accepts: about.accepts.clone(),
            // A profile says nothing of shared memory, so its target may take none.
            abilities: match self.scope.profile {
                Some(_) => Abilities { shares: false, in_place: Vec::new(), ..about.abilities.clone() },
                None => about.abilities.clone(),
            },
            ..self.scope.clone()
        };
        let mut early = Vec::new();
        if self.surveys && self.cases.is_none_or(|cases| cases >= SURVEYED * ops.len() as u64) {
            let (whole, seen) = (scope.clone(), Seen::default());
            let mut inspector = Inspector::new(backend, &self.settings, &whole, &seen, false);
            inspector.checker.asked_for = &self.ops;
            early = survey(inspector, &ops, &mut scope).or_else(unless_interrupted)?;
        }
        let (start, next, stop, seen) =
            (Instant::now(), AtomicU64::new(0), AtomicBool::new(false), Seen::default());

        let work = |is_first: bool| {
            let mut inspector = Inspector::new(backend, &self.settings, &scope, &seen, true);
            inspector.checker.asked_for = &self.ops;
            let mut left = self.cases_after_finding;
            let mut inspect_all = || {
                if is_first {
                    inspector.revisit_known()?;
                    for case in self.saved.iter().filter(|case| scope.admits(case)).chain(&self.example) {
                        inspector.inspect(case.clone(), None)?;
                    }
                }
                while !is_interrupted()
                    && !stop.load(Ordering::Relaxed)
                    && !inspector.checker.session.is_spent()
                    && self.time.is_none_or(|time| start.elapsed() < time)
                {
                    let own = next.fetch_add(1, Ordering::Relaxed);
                    let Some((number, case)) = self.case(&scope, &ops, own) else { break };
                    progress(own + 1);
                    inspector.inspect(case?, Some(number / ops.len() as u64))?;
                    if !inspector.report.findings.is_empty() {
                        stop.fetch_or(left == Some(0), Ordering::Relaxed);
                        left = left.map(|left| left.saturating_sub(1));
                    }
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
        // Workers that share an accelerator would run out of its memory, and large cases out of the machine's.
        let cores = || thread::available_parallelism().map_or(1, usize::from);
        let jobs = self
            .jobs
            .or((about.device.is_some() || scope.is_large_tier()).then_some(1))
            .unwrap_or_else(cores);
        let mut report = thread::scope(|threads| {
            let others: Vec<_> = (1..jobs).map(|_| threads.spawn(|| work(false))).collect();
            others.into_iter().fold(work(true), |all, other| {
                all.merged(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            })
        });

        // Those are not shrunk, so they are shown only where the run has found nothing itself.
        early.retain(|early| report.findings.iter().all(|own| own.op != early.op));
        early.into_iter().for_each(|finding| report.add(finding));
        (report.command, report.seed, report.seconds) =
            ("fuzz".into(), self.seed, start.elapsed().as_secs_f64());
        report.shards.extend(self.shard);
        report.ran_out_of_time = self.time.is_some()
            && self.cases.is_some()
            && self.case(&scope, &ops, next.into_inner()).is_some();
        report.limits = limits(&self.ops, &scope);
        let finite = ops.iter().filter(|op| scope.values.is_none() && scope.values_of(op) == Values::Finite);
        report.limits.extend(finite.map(|op| format!("finite values for {}", op.name())));
        report.claims = self.claims(&ops, about);
        report.terms = self.terms();
        conclude(&mut report, &self.settings);
        Ok(report)
    }

    /// What a pass of this run vouches for, the widest first: what the user named, and what the backend declared.
    fn claims(&self, ops: &[Operator], about: &About) -> Vec<Claim> {
        let claim = |op: Option<&Operator>, dtype: Option<DType>, is_asked_for| Claim {
            op: op.map(|op| op.name().into()),
            dtype: dtype.map(|dtype| dtype.to_string()),
            is_asked_for,
        };
        let (names_ops, dtypes) = (!self.ops.is_empty(), &self.scope.dtypes);
        let claimed = ops.iter().filter(|_| names_ops || about.lists_ops);
        let pairs = claimed.clone().flat_map(|op| {
            self.scope.dtypes_of(op).into_iter().filter_map(move |dtype| {
                let is_asked_for = dtypes.contains(&dtype) && (names_ops || ops.len() == 1);
                let is_declared = about.ops.get(op.name()).is_some_and(|declared| declared.contains(&dtype));
                (is_asked_for || is_declared).then(|| claim(Some(op), Some(dtype), is_asked_for))
            })
        });
        let whole_ops = claimed.clone().map(|op| claim(Some(op), None, names_ops));
        whole_ops.chain(dtypes.iter().map(|&dtype| claim(None, Some(dtype), true))).chain(pairs).collect()
    }

    /// What shards must share, and no other field of the report shows. Their time may differ.
    fn terms(&self) -> BTreeMap<String, String> {
        let digest = |text: String| format!("{:016x}", fingerprint(text.as_bytes()));
        let terms = [
            ("versions of opdiff", env!("CARGO_PKG_VERSION").into()),
            ("numbers of cases", self.cases.map_or("no limit".into(), |cases| cases.to_string())),
            ("profiles", digest(serde_json::json!(self.scope.profile.as_deref()).to_string())),
            (
                "conditions of known findings",
                digest(listed(self.settings.known.iter().map(Known::conditions))),
            ),
        ];
        map_of(terms.map(|(name, value)| (name.into(), value)))
    }
}

fn limits(ops: &[Operator], scope: &Scope) -> Vec<String> {
    let limits = [
        (!ops.is_empty()).then(|| format!("op {}", listed(ops.iter().map(|op| op.name())))),
        scope.profile.as_ref().map(|profile| format!("profile {}", profile.name)),
        (!scope.dtypes.is_empty()).then(|| format!("dtype {}", listed(&scope.dtypes))),
        (!scope.formats.is_empty()).then(|| format!("format {}", listed(&scope.formats))),
        (scope.layouts != Layouts::Any).then(|| format!("layout {}", scope.layouts)),
        scope.abilities.aligned.then(|| "aligned tensors".into()),
        scope.values.filter(|&values| values != Values::All).map(|values| format!("values {values}")),
        (scope.most_elements != MOST_ELEMENTS).then(|| format!("at most {} elements", scope.most_elements)),
        (!scope.invalid).then(|| "valid calls only".into()),
    ];
    let accepted = scope.accepts.values().flatten().map(|(fact, condition)| format!("{fact} {condition}"));
    limits.into_iter().flatten().chain(accepted.filter(|limit| !limit.starts_with("dtype"))).collect()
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
