//! Kernels that run inside this process.

use std::any::Any;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Barrier, Once};
use std::{fmt, thread};

use anyhow::Result;
use opdiff_contract::{Call, Error, Kernel, Op, Operands, Plan, View, ViewMut};

use super::memory::POISON;
use super::{About, Backend, Job, Outcome, Session};
use crate::check::{Allowance, Kind};
use crate::operators::{Request, all_kernels};

type Planner = Arc<dyn Fn(&Request) -> Result<Box<dyn Plan>, Error> + Send + Sync>;

/// Kernels for one or more operators, and the allowances they declare.
#[derive(Clone, Default)]
pub struct Kernels {
    planners: BTreeMap<&'static str, Planner>,
    allow: Vec<Allowance>,
}

impl Kernels {
    /// No kernels yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the kernel for `O`, in place of any earlier one.
    #[must_use]
    pub fn with<O: Op>(self, kernel: impl Kernel<O> + Send + 'static) -> Self {
        self.with_planner(O::NAME, move |request| {
            let call: &dyn Any = request.call.as_deref().map_err(Clone::clone)?;
            kernel.plan(call.downcast_ref::<Call<O>>().expect("planners are found by their operator's name"))
        })
    }

    /// Declares a way in which the results may lawfully differ from the reference's.
    #[must_use]
    pub fn allow(mut self, allowance: Allowance) -> Self {
        self.allow.push(allowance);
        self
    }

    pub(crate) fn with_planner(
        mut self,
        op: &'static str,
        planner: impl Fn(&Request) -> Result<Box<dyn Plan>, Error> + Send + Sync + 'static,
    ) -> Self {
        self.planners.insert(op, Arc::new(planner));
        self
    }

    pub(crate) fn reference() -> Self {
        all_kernels(crate::Reference)
    }

    pub(crate) fn backend(&self) -> InProcess {
        let kernels = self.clone();
        InProcess::new("", vec![String::new()], move |_| kernels.clone())
    }

    pub(crate) fn plan(&self, request: &Request) -> Result<Box<dyn Plan>, Error> {
        self.planners
            .get(request.op.name)
            .ok_or_else(|| Error::Unsupported(format!("no kernel for {}", request.op.name)))?(request)
    }

    /// Plans and runs one job.
    pub(crate) fn run(&self, job: &mut Job) -> Outcome {
        caught(|| Ok(execute(&*self.plan(job.request)?, job)))
    }
}

impl fmt::Debug for Kernels {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Kernels").field("ops", &self.planners.keys()).field("allow", &self.allow).finish()
    }
}

pub struct InProcess {
    pub about: About,
    /// Makes the kernels of a variant afresh.
    make: Box<dyn Fn(usize) -> Kernels + Send + Sync>,
}

impl InProcess {
    pub fn new(
        name: &str,
        variants: Vec<String>,
        make: impl Fn(usize) -> Kernels + Send + Sync + 'static,
    ) -> Self {
        let kernels = make(0);
        let about = About {
            name: name.into(),
            variants,
            ops: kernels.planners.keys().map(|&op| (op.into(), Vec::new())).collect(),
            allow: kernels.allow,
            memory_checks: ["inputs unchanged", "outputs written in full", "gaps and guard zones"]
                .map(String::from)
                .into(),
            ..About::default()
        };
        Self { about, make: Box::new(make) }
    }
}

impl Backend for InProcess {
    fn about(&self) -> &About {
        &self.about
    }

    fn session(&self) -> Box<dyn Session + '_> {
        Box::new(InProcessSession { backend: self, variants: BTreeMap::new() })
    }
}

struct InProcessSession<'a> {
    backend: &'a InProcess,
    variants: BTreeMap<usize, Kernels>,
}

impl InProcessSession<'_> {
    fn kernels(&mut self, variant: usize) -> &Kernels {
        self.variants.entry(variant).or_insert_with(|| (self.backend.make)(variant))
    }

    /// Gives `run` a way to carry out any of the jobs. Calls that are all the same share one plan.
    fn with_runner(
        &mut self,
        variant: usize,
        jobs: &mut [Job],
        run: fn(&mut [Job], &Runner) -> Outcome,
    ) -> Outcome {
        let kernels = self.kernels(variant);
        if jobs.iter().all(|job| job.request.is_same(jobs[0].request)) {
            return caught(|| {
                let plan = kernels.plan(jobs[0].request)?;
                Ok(run(jobs, &|job| caught(|| Ok(execute(&*plan, job)))))
            });
        }
        run(jobs, &|job| kernels.run(job))
    }
}

type Runner<'a> = dyn Fn(&mut Job) -> Outcome + Sync + 'a;

impl Session for InProcessSession<'_> {
    fn run(&mut self, variant: usize, job: &mut Job) -> Result<Outcome> {
        Ok(self.kernels(variant).run(job))
    }

    fn run_in_turn(&mut self, variant: usize, jobs: &mut [Job]) -> Result<Outcome> {
        Ok(self.with_runner(variant, jobs, |jobs, run| jobs.iter_mut().map(run).fold(Outcome::done(), worse)))
    }

    fn run_together(&mut self, variant: usize, jobs: &mut [Job]) -> Result<Outcome> {
        Ok(self.with_runner(variant, jobs, |jobs, run| {
            let start = &Barrier::new(jobs.len());
            let (last, others) = jobs.split_last_mut().expect("a case has its own call");
            thread::scope(|scope| {
                let others: Vec<_> =
                    others.iter_mut().map(|job| scope.spawn(move || (start.wait(), run(job)).1)).collect();
                start.wait();
                let own = run(last);
                others
                    .into_iter()
                    .flat_map(thread::ScopedJoinHandle::join)
                    .chain([own])
                    .fold(Outcome::done(), worse)
            })
        }))
    }

    fn reset(&mut self) {
        self.variants.clear();
    }
}

/// The later outcome, unless the earlier call failed outright.
fn worse(earlier: Outcome, later: Outcome) -> Outcome {
    if matches!(earlier, Outcome::Fault(..)) { earlier } else { later }
}

impl Job<'_> {
    pub fn run(&mut self, plan: &dyn Plan, workspace: &mut [u8]) -> Result<(), Error> {
        let mut regions = self.regions.iter_mut().flatten();
        let inputs = self
            .request
            .inputs
            .iter()
            .zip(&mut regions)
            .map(|(spec, region)| View::from_bytes(spec, region.tensor()));
        let inputs = inputs.collect::<Result<_, _>>()?;
        let outputs = self
            .request
            .outputs
            .iter()
            .zip(regions)
            .map(|(spec, region)| ViewMut::from_bytes(spec, region.tensor()));
        plan.run(Operands::new(inputs, outputs.collect::<Result<_, _>>()?, workspace))
    }
}

fn execute(plan: &dyn Plan, job: &mut Job) -> Outcome {
    const GUARD: usize = 64;
    let path = plan.path().map(str::to_owned);
    // Accepting an invalid call is the finding; running it could only do harm.
    if job.regions.is_none() || job.request.valid().is_err() {
        return Outcome::Done { path, times_ns: Vec::new() };
    }
    // `opdiff.h` promises a workspace that starts at a multiple of 16 bytes.
    let bytes = plan.workspace_bytes() + 2 * GUARD;
    let mut words = vec![u128::from_ne_bytes([POISON; 16]); bytes.div_ceil(16)];
    let guarded = &mut bytemuck::cast_slice_mut::<_, u8>(&mut words)[..bytes];
    let (workspace, timing) = (&mut guarded[GUARD..][..plan.workspace_bytes()], job.timing);
    let mut run = || job.run(plan, workspace);
    let times = match timing {
        Some(timing) => timing.measure(run),
        None => run().map(|()| Vec::new()),
    };
    if guarded[..GUARD].iter().chain(&guarded[guarded.len() - GUARD..]).any(|&byte| byte != POISON) {
        return Outcome::Fault(Kind::StrayWrite, "wrote outside its workspace".into());
    }
    times.map_or_else(Outcome::from, |times_ns| Outcome::Done { path, times_ns })
}

/// Turns a panic into an outcome, without printing it: shrinking would repeat it a thousand times.
fn caught(work: impl FnOnce() -> Result<Outcome, Error>) -> Outcome {
    thread_local! {
        /// `Some` while a kernel runs on this thread; then filled with where it panicked.
        static PLACE: RefCell<Option<String>> = const { RefCell::new(None) };
    }
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            PLACE.with_borrow_mut(|place| match place {
                Some(place) => *place = info.location().map(|at| format!(" at {at}")).unwrap_or_default(),
                None => usual(info),
            });
        }));
    });
    let outer = PLACE.replace(Some(String::new()));
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    let place = PLACE.replace(outer).unwrap_or_default();
    match result {
        Ok(outcome) => outcome.unwrap_or_else(Outcome::from),
        Err(payload) => {
            let message = payload
                .downcast_ref::<String>()
                .map(String::as_str)
                .or(payload.downcast_ref::<&str>().copied());
            Outcome::Fault(Kind::Panic, format!("panicked{place}: {}", message.unwrap_or("no message")))
        }
    }
}
