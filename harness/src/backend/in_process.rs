//! Kernels that run inside this process.

use std::collections::BTreeMap;

use anyhow::Result;
use opdiff_contract::{Error, Operands, Plan, View, ViewMut};

use super::memory::POISON;
use super::race::{Gate, Runner, at_once, give_way};
use super::{About, Backend, Job, Kernels, Outcome, Session, input};
use crate::case::Kind;
use crate::panics;

/// What can be seen of a kernel that is handed the harness's own buffers.
pub const MEMORY_CHECKS: [&str; 3] = ["inputs unchanged", "outputs written in full", "gaps and guard zones"];

pub struct InProcess {
    pub about: About,
    /// False where a plan serves one thread at a time.
    pub threads_share_plans: bool,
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
        Self { about, threads_share_plans: true, make: Box::new(make) }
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

    /// Gives `run` a way to carry out any of the jobs. If `may_share`, calls that are all the same have one plan.
    fn with_runner(
        &mut self,
        variant: usize,
        jobs: &mut [Job],
        may_share: bool,
        run: fn(&mut [Job], &Runner) -> Vec<Outcome>,
    ) -> Vec<Outcome> {
        give_way();
        let kernels = self.kernels(variant);
        if may_share
            && jobs.len() > 1
            && jobs.iter().all(|job| job.request.is_same(jobs[0].request))
            && let Ok(Ok(plan)) = panics::catch(|| kernels.plan(jobs[0].request))
        {
            return run(jobs, &|job| caught(|| Ok(execute(&*plan, job))));
        }
        run(jobs, &|job| kernels.run(job))
    }
}

impl Session for InProcessSession<'_> {
    fn run(&mut self, variant: usize, job: &mut Job) -> Result<Outcome> {
        Ok(self.kernels(variant).run(job))
    }

    fn run_in_turn(&mut self, variant: usize, jobs: &mut [Job]) -> Result<Vec<Outcome>> {
        Ok(self.with_runner(variant, jobs, true, |jobs, run| jobs.iter_mut().map(run).collect()))
    }

    fn run_together(&mut self, variant: usize, jobs: &mut [Job]) -> Result<Vec<Outcome>> {
        Ok(self.with_runner(variant, jobs, self.backend.threads_share_plans, at_once))
    }

    fn reset(&mut self) {
        self.variants.clear();
    }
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
        let outputs = self.regions.iter().flatten().enumerate().skip(inputs).filter(|_| self.again);
        let poisoned: Vec<_> = outputs
            .flat_map(|(n, own)| {
                own.places
                    .pieces
                    .iter()
                    .map(move |piece| (n, piece.clone(), own.bytes[piece.clone()].to_vec()))
            })
            .collect();
        let times = match self.timing {
            Some(timing) => timing.measure_on(self, &mut *prepare, &mut *run)?,
            None if self.again => prepare(self).and_then(|()| run(self)).map(|()| Vec::new())?,
            None => Vec::new(),
        };
        if self.again || self.timing.is_none() {
            for (n, piece, bytes) in poisoned {
                self.regions
                    .iter_mut()
                    .for_each(|regions| regions[n].bytes[piece.clone()].copy_from_slice(&bytes));
            }
            prepare(self)?;
            self.gate.take().into_iter().for_each(Gate::wait);
            run(self)?;
        }
        Ok(times)
    }

    pub fn run(&mut self, plan: &dyn Plan, workspace: &mut [u8]) -> Result<(), Error> {
        plan.run(self.operands(workspace)?)
    }

    fn operands<'b>(&'b mut self, workspace: &'b mut [u8]) -> Result<Operands<'b>, Error> {
        let regions = self.regions.as_deref_mut().unwrap_or_default();
        let (read, written) = regions.split_at_mut(self.request.inputs.len());
        let inputs =
            self.request.inputs.iter().enumerate().map(|(n, spec)| View::from_bytes(spec, input(read, n)));
        let outputs = self
            .request
            .outputs
            .iter()
            .zip(written)
            .map(|(spec, region)| ViewMut::from_bytes(spec, region.output()));
        Ok(Operands::new(inputs.collect::<Result<_, _>>()?, outputs.collect::<Result<_, _>>()?, workspace))
    }
}

pub(super) fn execute(plan: &dyn Plan, job: &mut Job) -> Outcome {
    const GUARD: usize = 64;
    let path = plan.path().map(str::to_owned);
    // Accepting an invalid call is the finding; running it could only do harm.
    if job.regions.is_none() || job.request.valid().is_err() {
        return Outcome::Done { path, times_ns: Vec::new(), converted: None };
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
    let mut times = job.carry_out(&mut prepare, &mut |job| job.run(plan, workspace));
    if job.again || job.timing.is_none() {
        times = times.and_then(|times| plan.complete(job.operands(workspace)?).map(|()| times));
    }
    if guarded[..GUARD].iter().chain(&guarded[guarded.len() - GUARD..]).any(|&byte| byte != POISON) {
        return Outcome::Fault(Kind::StrayWrite, "wrote outside its workspace".into());
    }
    times.map_or_else(Outcome::from, |times_ns| Outcome::Done { path, times_ns, converted: None })
}

/// Turns an error or a panic into an outcome.
pub fn caught(work: impl FnOnce() -> Result<Outcome, Error>) -> Outcome {
    match panics::catch(work) {
        Ok(outcome) => outcome.unwrap_or_else(Outcome::from),
        Err(message) => Outcome::Fault(Kind::Panic, message),
    }
}
