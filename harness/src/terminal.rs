//! What the command prints.

use std::fmt::Display;
use std::io::Write;

use crate::text::printable;

/// Prints to standard output, which `| head` may have closed.
pub fn say(text: impl Display) {
    let _ = writeln!(std::io::stdout(), "{}", printable(text.to_string().trim_end_matches('\n')));
}

pub fn complain(problem: impl Display) {
    let _ = writeln!(std::io::stderr(), "error: {}", printable(&problem.to_string()));
}
