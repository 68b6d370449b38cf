//! A planted fault as a backend. It works on the harness's own buffers, so that it can stray without `unsafe`.

use std::sync::Mutex;

use anyhow::Result;
use opdiff_contract::{Error, Status};

use super::altered::{self, Memory};
use super::{Body, Fault, handmade};
use crate::backend::in_process::{MEMORY_CHECKS, caught};
use crate::backend::race::at_once;
use crate::backend::{About, Backend, Job, Outcome, Session};
use crate::case::Abilities;
use crate::sorting::map_of;

pub struct Planted {
    fault: Fault,
    about: About,
}

impl Fault {
    pub fn backend(self) -> Planted {
        let about = About {
            name: format!("fault:{}", self.name),
            variants: vec![String::new()],
            ops: map_of([(self.op.into(), Vec::new())]),
            lists_ops: true,
            allow: self.lawful_under.into_iter().flatten().copied().collect(),
            memory_checks: MEMORY_CHECKS.map(String::from).into(),
            abilities: Abilities { in_place: vec![self.op.into()], ..Abilities::in_process() },
            ..About::default()
        };
        Planted { fault: self, about }
    }
}

impl Backend for Planted {
    fn about(&self) -> &About {
        &self.about
    }

    fn session(&self) -> Box<dyn Session + '_> {
        Box::new(PlantedSession { fault: self.fault, memory: Mutex::default() })
    }
}

struct PlantedSession {
    fault: Fault,
    memory: Mutex<Memory>,
}

impl PlantedSession {
    fn carry_out(&self, job: &mut Job) -> Result<Outcome, Error> {
        let (Fault { op, skips_rule, body, .. }, request) = (self.fault, job.request);
        match request.valid() {
            _ if request.op.name() != op => {
                return Err(Error::Unsupported(format!("no kernel for {}", request.op.name())));
            }
            Err(Error::Refused { rule, .. }) if skips_rule == Some(&rule) => return Ok(Outcome::done()),
            Err(Error::Refused { status: Status::ParamNullptr, rule, reason, .. })
                if skips_rule == Some("nullptr") =>
            {
                return Err(Error::invalid(rule, reason));
            }
            other => drop(other?),
        }
        job.carry_out(&mut |_| Ok(()), &mut |job| match (body, job.regions.as_deref_mut()) {
            (_, None) => Ok(()),
            (Body::Altered(change), Some(regions)) => altered::run(request, regions, &self.memory, change),
            (Body::Handmade(kernel), Some(regions)) => handmade::run(request, regions, kernel),
        })
        .map(|times_ns| Outcome::Done { path: None, times_ns, converted: None })
    }
}

impl Session for PlantedSession {
    fn run(&mut self, _: usize, job: &mut Job) -> Result<Outcome> {
        Ok(caught(|| self.carry_out(job)))
    }

    fn run_together(&mut self, _: usize, jobs: &mut [Job]) -> Result<Vec<Outcome>> {
        Ok(at_once(jobs, &|job| caught(|| self.carry_out(job))))
    }

    fn reset(&mut self) {
        self.memory = Mutex::default();
    }
}
