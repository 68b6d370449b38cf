//! Kernels that run inside this process.

use std::collections::BTreeMap;
use std::sync::Barrier;
use std::thread;

use anyhow::Result;
use opdiff_contract::{Error, Operands, Plan, View, ViewMut};

use super::memory::POISON;
use super::{About, Backend, Job, Kernels, Outcome, Session};
use crate::case::Kind;
use crate::panics;

/// What can be seen of a kernel that is handed the harness's own buffers.
pub const MEMORY_CHECKS: [&str; 3] = ["inputs unchanged", "outputs written in full", "gaps and guard zones"];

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
        let about = About { name: name.into(), variants, ..make(0).about() };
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

pub type Runner<'a> = dyn Fn(&mut Job) -> Outcome + Sync + 'a;

impl Session for InProcessSession<'_> {
    fn run(&mut self, variant: usize, job: &mut Job) -> Result<Outcome> {
        Ok(self.kernels(variant).run(job))
    }

    fn run_in_turn(&mut self, variant: usize, jobs: &mut [Job]) -> Result<Outcome> {
        Ok(self.with_runner(variant, jobs, |jobs, run| jobs.iter_mut().map(run).fold(Outcome::done(), worse)))
    }

    fn run_together(&mut self, variant: usize, jobs: &mut [Job]) -> Result<Outcome> {
        Ok(self.with_runner(variant, jobs, at_once))
    }

    fn reset(&mut self) {
        self.variants.clear();
    }
}

/// Runs each job on a thread of its own, all starting together.
pub fn at_once(jobs: &mut [Job], run: &Runner) -> Outcome {
    let start = &Barrier::new(jobs.len());
    let (last, others) = jobs.split_last_mut().expect("a case has its own call");
    thread::scope(|scope| {
        let others: Vec<_> =
            others.iter_mut().map(|job| scope.spawn(move || (start.wait(), run(job)).1)).collect();
        start.wait();
        let own = run(last);
        others.into_iter().flat_map(thread::ScopedJoinHandle::join).chain([own]).fold(Outcome::done(), worse)
    })
}

/// The later outcome, unless the earlier call failed outright.
fn worse(earlier: Outcome, later: Outcome) -> Outcome {
    if matches!(earlier, Outcome::Fault(..)) { earlier } else { later }
}

type Step<'s, 'a> = dyn FnMut(&mut Job<'a>) -> Result<(), Error> + 's;

impl<'a> Job<'a> {
    /// Makes the call as often as the job asks, each time after `prepare`, and gives the times if it is timed.
    pub fn carry_out(
        &mut self,
        prepare: &mut Step<'_, 'a>,
        run: &mut Step<'_, 'a>,
    ) -> Result<Vec<u64>, Error> {
        let inputs = self.request.inputs.len();
        let poisoned: Vec<_> = self
            .regions
            .iter()
            .flatten()
            .skip(inputs)
            .filter(|_| self.again)
            .map(|output| output.bytes.to_vec())
            .collect();
        let times = match self.timing {
            Some(timing) => timing.measure_on(self, &mut *prepare, &mut *run)?,
            None => prepare(self).and_then(|()| run(self)).map(|()| Vec::new())?,
        };
        if self.again {
            let outputs = self.regions.iter_mut().flatten().skip(inputs);
            outputs.zip(poisoned).for_each(|(output, bytes)| output.bytes.copy_from_slice(&bytes));
            prepare(self).and_then(|()| run(self))?;
        }
        Ok(times)
    }

    pub fn run(&mut self, plan: &dyn Plan, workspace: &mut [u8]) -> Result<(), Error> {
        plan.run(self.operands(workspace)?)
    }

    fn operands<'b>(&'b mut self, workspace: &'b mut [u8]) -> Result<Operands<'b>, Error> {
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
        Ok(Operands::new(inputs, outputs.collect::<Result<_, _>>()?, workspace))
    }
}

pub(super) fn execute(plan: &dyn Plan, job: &mut Job) -> Outcome {
    const GUARD: usize = 64;
    let path = plan.path().map(str::to_owned);
    // Accepting an invalid call is the finding; running it could only do harm.
    if job.regions.is_none() || job.request.valid().is_err() {
        return Outcome::Done { path, times_ns: Vec::new() };
    }
    // A plan for one use knows its workspace only once it has seen the tensors.
    let mut prepare = |job: &mut Job| plan.prepare(job.operands(&mut [])?);
    if let Err(error) = prepare(job) {
        return error.into();
    }
    // `opdiff.h` promises a workspace that starts at a multiple of 16 bytes.
    let bytes = plan.workspace_bytes() + 2 * GUARD;
    let mut words = vec![u128::from_ne_bytes([POISON; 16]); bytes.div_ceil(16)];
    let guarded = &mut bytemuck::cast_slice_mut::<_, u8>(&mut words)[..bytes];
    let workspace = &mut guarded[GUARD..][..plan.workspace_bytes()];
    let times = job.carry_out(&mut prepare, &mut |job| job.run(plan, workspace));
    if guarded[..GUARD].iter().chain(&guarded[guarded.len() - GUARD..]).any(|&byte| byte != POISON) {
        return Outcome::Fault(Kind::StrayWrite, "wrote outside its workspace".into());
    }
    times.map_or_else(Outcome::from, |times_ns| Outcome::Done { path, times_ns })
}

/// Turns an error or a panic into an outcome.
pub fn caught(work: impl FnOnce() -> Result<Outcome, Error>) -> Outcome {
    match panics::catch(work) {
        Ok(outcome) => outcome.unwrap_or_else(Outcome::from),
        Err(message) => Outcome::Fault(Kind::Panic, message),
    }
}
