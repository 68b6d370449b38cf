//! The operators that a run knows by name.

use std::sync::{LazyLock, OnceLock};

use anyhow::Result;

use super::{Operator, catalogue, typed};
use crate::case::Names;
use crate::error::RunError;
use crate::names;

#[derive(Clone)]
pub struct Registry(Vec<Operator>);

/// The registry of a command that was given `--define`.
static DEFINED: OnceLock<Registry> = OnceLock::new();

impl Registry {
    /// Those that come with opdiff.
    pub fn built_in() -> &'static Self {
        static BUILT_IN: LazyLock<Registry> =
            LazyLock::new(|| Registry([typed::operators(), catalogue::operators()].concat()));
        &BUILT_IN
    }

    /// Those that the command knows: the built-in ones, and any that it has been given.
    pub fn in_use() -> &'static Self {
        DEFINED.get().unwrap_or_else(|| Self::built_in())
    }

    /// Adds a user's operators to those [in use](Registry::in_use). Only the first call counts.
    #[cfg(feature = "cli")]
    pub fn define(own: &[Operator]) {
        let _ = DEFINED.set(Self::with(own));
    }

    /// The operators in use and a user's, which take the place of any of the same name.
    pub fn with(own: &[Operator]) -> Self {
        let mut all = Self::in_use().0.clone();
        for op in own {
            match all.iter_mut().find(|other| other.name() == op.name()) {
                Some(other) => *other = op.clone(),
                None => all.push(op.clone()),
            }
        }
        Self(all)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Operator> + Clone {
        self.0.iter()
    }
}

impl Default for Registry {
    fn default() -> Self {
        Self::in_use().clone()
    }
}

impl Names for Registry {
    type Op = Operator;

    fn named(&self, name: &str) -> Result<Operator> {
        // A user's `Softmax` is not our `softmax`.
        let exact = self.iter().find(|op| op.name() == name);
        exact
            .map_or_else(|| names::pick("operator", name, self.iter().map(|op| (op.name(), op))), Ok)
            .cloned()
    }
}

impl Operator {
    /// The operator of this name that comes with opdiff, such as `"softmax"`; `opdiff list` names them all.
    pub fn built_in(name: &str) -> Result<Self, RunError> {
        Registry::built_in().named(name).map_err(RunError)
    }

    pub(crate) fn is_built_in(&self) -> bool {
        Registry::built_in().iter().any(|op| op.is(self))
    }
}
