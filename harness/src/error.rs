//! The error that the library gives its users.

use std::fmt;

/// Why a run could not be made, such as limits that leave no call to draw.
#[derive(Debug)]
pub struct RunError(pub(crate) anyhow::Error);

impl fmt::Display for RunError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:#}", self.0)
    }
}

impl std::error::Error for RunError {}
