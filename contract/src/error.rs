//! Why a call was not carried out.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The class of a refusal, as CANN reports it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// An input, one of the supplied outputs, or an attribute without a default is missing.
    ParamNullptr,
    /// Any other rule is broken.
    ParamInvalid,
}

impl Status {
    /// CANN's number for this status.
    pub const fn code(self) -> i32 {
        match self {
            Self::ParamNullptr => 161_001,
            Self::ParamInvalid => 161_002,
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let name = match self {
            Self::ParamNullptr => "param_nullptr",
            Self::ParamInvalid => "param_invalid",
        };
        write!(f, "{name} ({})", self.code())
    }
}

/// Why a kernel gave no result.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The call breaks a rule. Nothing was written.
    #[error("{status}: {rule}: {reason}")]
    #[non_exhaustive]
    Refused {
        /// The class of the refusal.
        status: Status,
        /// What the rule is about: an attribute's name, `rank`, `dtype` and so on.
        rule: String,
        /// The rule, and the value that broke it.
        reason: String,
    },
    /// The call is valid, but this kernel does not offer it. Counted, never a pass.
    #[error("unsupported: {0}")]
    Unsupported(String),
    /// The kernel tried and failed.
    #[error("failed: {0}")]
    Failed(String),
}

impl Error {
    /// A refusal with [`Status::ParamInvalid`].
    pub fn invalid(rule: impl Into<String>, reason: impl Into<String>) -> Self {
        Self::Refused { status: Status::ParamInvalid, rule: rule.into(), reason: reason.into() }
    }

    /// A refusal with [`Status::ParamNullptr`].
    pub fn missing(rule: impl Into<String>, reason: impl Into<String>) -> Self {
        Self::Refused { status: Status::ParamNullptr, rule: rule.into(), reason: reason.into() }
    }
}

/// Refuses the call under `$rule` unless `$holds`.
macro_rules! require {
    ($holds:expr, $rule:expr, $($reason:tt)+) => {
        if !$holds {
            return Err($crate::Error::invalid($rule, format!($($reason)+)));
        }
    };
}
pub(crate) use require;
