//! A user's Rust kernels, by operator.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use opdiff_contract::{Call, Error, Kernel, Op, Operands, Plan};

use super::in_process::{MEMORY_CHECKS, caught, execute};
use super::{About, InProcess, Job, Outcome};
use crate::case::{Abilities, Allowance};
use crate::operator::typed::{Collector, Complete};
use crate::operator::{Attributes, DeclaredCall, Operator, Registry, Request};
use crate::sorting::map_of;

type Planner = Arc<dyn Fn(&Request) -> Result<Box<dyn Plan>, Error> + Send + Sync>;
type Function = Arc<dyn Fn(&Attributes, Operands) -> Result<(), Error> + Send + Sync>;

/// Kernels for one or more operators, and the allowances they declare.
#[derive(Clone, Default)]
pub struct Kernels {
    planners: BTreeMap<String, Planner>,
    /// The definitions that the kernels came with.
    operators: Vec<Operator>,
    allow: Vec<Allowance>,
}

impl Kernels {
    /// No kernels yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the kernel for `O`, in place of any earlier one.
    #[must_use]
    pub fn with<O: Op>(mut self, kernel: impl Kernel<O> + Send + 'static) -> Self {
        self.operators.retain(|own| own.name() != O::NAME);
        self.with_planner(O::NAME, move |request| {
            let call: &dyn Any = request.call.as_deref().map_err(Clone::clone)?;
            kernel.plan(call.downcast_ref::<Call<O>>().expect("planners are found by their operator's name"))
        })
    }

    /// Adds the kernel for an operator that has a [`Signature`](crate::Signature), in place of any earlier one
    /// of that name. The kernel sees only valid calls.
    #[must_use]
    pub fn with_operator(
        mut self,
        op: &Operator,
        kernel: impl Fn(&Attributes, Operands) -> Result<(), Error> + Send + Sync + 'static,
    ) -> Self {
        let function: Function = Arc::new(kernel);
        self.operators.push(op.clone());
        self.with_planner(op.name(), move |request| {
            let call: &dyn Any = request.valid()?;
            let call = call.downcast_ref::<DeclaredCall>().ok_or_else(|| {
                Error::Unsupported(format!(
                    "{} has a type in opdiff::ops; add its kernel with Kernels::with",
                    request.op.name()
                ))
            })?;
            Ok(Box::new(FunctionPlan(call.attributes()?.clone(), Arc::clone(&function))))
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
        op: &str,
        planner: impl Fn(&Request) -> Result<Box<dyn Plan>, Error> + Send + Sync + 'static,
    ) -> Self {
        self.planners.insert(op.into(), Arc::new(planner));
        self
    }

    /// `kernel` for each of the typed operators.
    pub(crate) fn of_typed(kernel: impl Complete) -> Self {
        kernel.collect(Self::new())
    }

    pub(crate) fn about(&self) -> About {
        About {
            ops: map_of(self.planners.keys().map(|op| (op.clone(), Vec::new()))),
            lists_ops: true,
            operators: Registry::with(&self.operators),
            allow: self.allow.clone(),
            memory_checks: MEMORY_CHECKS.map(String::from).into(),
            abilities: Abilities::in_process(),
            ..About::default()
        }
    }

    pub(crate) fn backend(&self) -> InProcess {
        let kernels = self.clone();
        InProcess::new("", vec![String::new()], move |_| kernels.clone())
    }

    pub(crate) fn plan(&self, request: &Request) -> Result<Box<dyn Plan>, Error> {
        let name = request.op.name();
        self.planners.get(name).ok_or_else(|| Error::Unsupported(format!("no kernel for {name}")))?(request)
    }

    /// Plans and runs one job.
    pub(crate) fn run(&self, job: &mut Job) -> Outcome {
        caught(|| Ok(execute(&*self.plan(job.request)?, job)))
    }
}

impl<K: Send + 'static> Collector<K> for Kernels {
    fn add<O: Op>(self, kernel: K) -> Self
    where
        K: Kernel<O>,
    {
        self.with(kernel)
    }
}

impl fmt::Debug for Kernels {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Kernels").field("ops", &self.planners.keys()).field("allow", &self.allow).finish()
    }
}

struct FunctionPlan(Attributes, Function);

impl Plan for FunctionPlan {
    fn run(&self, operands: Operands) -> Result<(), Error> {
        (self.1)(&self.0, operands)
    }
}
