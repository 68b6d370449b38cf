//! Shows how far a run has come: as a bar on a terminal, and as a line now and then in a log.

use std::io::Write;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use crate::text::printable;

const BETWEEN_LINES: Duration = Duration::from_secs(5);

pub struct Progress {
    bar: ProgressBar,
    last_line: Instant,
}

impl Progress {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{bar:30} {wide_msg}").expect("the template is valid");
        Self { bar: ProgressBar::new(0).with_style(style), last_line: Instant::now() }
    }

    /// Says that `done` of `all` workloads are behind, and that `name` is next.
    pub fn show(&mut self, doing: &str, (done, all): (usize, usize), name: &str) {
        let line = printable(&format!("{doing} {} of {all}: {name}", done + 1));
        if self.bar.is_hidden() && self.last_line.elapsed() >= BETWEEN_LINES {
            let _ = writeln!(std::io::stderr(), "{line}");
            self.last_line = Instant::now();
        }
        self.bar.set_length(all as u64);
        self.bar.set_position(done as u64);
        self.bar.set_message(line);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
