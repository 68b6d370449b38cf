//! Runs many cases and keeps the tally: `fuzz` draws them, `replay` reads them.

mod coverage;
mod fuzz;
mod groups;
mod inspector;
mod replay;
mod survey;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use fuzz::Fuzz;
pub use replay::Replay;

use crate::case::Allowance;
use crate::check::Known;

/// How cases are judged and findings kept, whatever their source.
#[derive(Clone)]
pub struct Settings {
    /// Granted on top of the backend's own allowances.
    pub allow: Vec<Allowance>,
    /// Whether to withdraw the backend's own.
    pub exact: bool,
    /// Whether outside backends get invalid calls.
    pub invalid: bool,
    pub known: Arc<Vec<Known>>,
    /// The longest that shrinking one finding may take.
    pub shrink_time: Duration,
    pub save: Option<PathBuf>,
    /// The flags that a repeat command needs besides `--backend`, each quoted for the shell.
    pub repeat_flags: Vec<String>,
    /// Whether findings keep their cases, for a caller that wants the tensors.
    pub hands_over_cases: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            allow: Vec::new(),
            exact: false,
            invalid: false,
            known: Arc::default(),
            shrink_time: Duration::from_secs(20),
            save: None,
            repeat_flags: Vec::new(),
            hands_over_cases: false,
        }
    }
}
