//! Planted faults, and kernels that are lawful but different, for measuring the harness itself.
//! The generator knows nothing of them.

mod elementwise;
mod lawful;
mod pooling;
pub mod selftest;
mod slip;
mod state;
mod usual;

use std::sync::Arc;

use anyhow::Result;

use self::slip::{Slip, SlipPlan};
use crate::backend::{InProcess, Kernels};
use crate::check::Allowance;
use crate::names;

/// A correct kernel with a few lines changed.
#[derive(Clone, Copy)]
pub struct Fault {
    pub name: &'static str,
    pub op: &'static str,
    /// How many properties a call needs at once for the fault to show.
    pub conditions: usize,
    /// The allowance under which this is no fault at all.
    pub lawful_under: Option<Allowance>,
    change: fn(&mut Slip),
    /// The rule that it does not enforce.
    skips_rule: Option<&'static str>,
}

const fn fault(name: &'static str, op: &'static str, conditions: usize, change: fn(&mut Slip)) -> Fault {
    Fault { name, op, conditions, lawful_under: None, change, skips_rule: None }
}

pub fn all() -> impl Iterator<Item = Fault> {
    [pooling::FAULTS, elementwise::FAULTS, state::FAULTS, lawful::KERNELS].into_iter().flatten().copied()
}

pub fn named(name: &str) -> Result<Fault> {
    names::pick("fault", name, all().map(|fault| (fault.name, fault)))
}

impl Fault {
    pub fn backend(self) -> InProcess {
        InProcess::new(&format!("fault:{}", self.name), vec![String::new()], move |_| {
            let memory = Arc::default();
            let kernels =
                Kernels::new().with_planner(self.op, move |request| SlipPlan::plan(self, request, &memory));
            self.lawful_under.into_iter().fold(kernels, Kernels::allow)
        })
    }
}

const ADAPTIVE: &str = "adaptive_max_pool3d";
const ARGMAX: &str = "max_pool3d_with_argmax";
const POOL: &str = "pool3d";
const PAD: &str = "replication_pad";
const PRODUCT: &str = "reduce_prod";
const COMPARE: &str = "less_equal";
