//! Reports as a terminal shows them.

use std::fmt::{self, Display, Formatter};

use super::{Finding, NON_FINITE, Report};
use crate::check::{Difference, Miss, Shown};
use crate::text::{listed, printable};

/// A case or command longer than this is left to the JSON report.
const LONGEST_LINE: usize = 3000;
const MOST_FINDINGS: usize = 20;

impl Display for Shown {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "{} ({})", self.value, self.bits)?;
        self.index.map_or(Ok(()), |index| write!(f, " at index {index}"))
    }
}

fn line(f: &mut Formatter, label: &str, text: impl Display) -> fmt::Result {
    writeln!(f, "  {label:<10}{}", printable(&text.to_string()).replace('\n', "\n            "))
}

impl Display for Miss {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "{} to {}", self.low, self.high)?;
        match self.times {
            Some(times) if times < 1e4 => write!(f, "; the error is {times:.1} times the bound"),
            Some(times) => write!(f, "; the error is {times:.1e} times the bound"),
            None => Ok(()),
        }
    }
}

impl Display for Difference {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let terms =
            self.window.iter().map(|term| format!("[{}] {}", term.index.unwrap_or_default(), term.value));
        let more = (self.window_len > self.window.len())
            .then(|| format!("and {} more", self.window_len - self.window.len()));
        line(
            f,
            "output",
            format_args!("{:?}; {} of {} elements differ", self.at, self.differing, self.elements),
        )?;
        if self.window_len > 0 {
            line(f, "window", listed(terms.chain(more)))?;
        }
        line(f, "expected", &self.expected)?;
        line(f, "actual", &self.actual)?;
        self.bound.iter().try_for_each(|miss| line(f, "bound", miss))?;
        if self.elements > 1 {
            line(f, "map", self.map.join("\n"))?;
        }
        if !self.would_pass_with.is_empty() {
            line(
                f,
                "lawful",
                format_args!("with --allow {}", listed(&self.would_pass_with).replace(' ', "")),
            )?;
        }
        Ok(())
    }
}

impl Finding {
    pub(crate) fn title(&self) -> String {
        let apart = if self.group.ends_with(NON_FINITE) { format!(", {NON_FINITE}") } else { String::new() };
        format!("{} [{}]: {}{apart}", self.op, self.kind, self.message.lines().next().unwrap_or_default())
    }
}

impl Display for Finding {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        writeln!(f, "{}", printable(&self.title()))?;
        self.message.split_once('\n').map_or(Ok(()), |(_, printed)| line(f, "printed", printed))?;
        line(f, "call", &self.call)?;
        if !self.inputs.is_empty() {
            line(f, "inputs", self.inputs.join("\n"))?;
        }
        self.variant.iter().try_for_each(|variant| line(f, "run with", variant))?;
        self.difference.iter().try_for_each(|difference| difference.fmt(f))?;
        if !self.diagnosis.is_empty() {
            line(f, "when", self.diagnosis.join("\n"))?;
        }
        if self.repeats == Some(false) {
            line(
                f,
                "note",
                "it did not fail again, alone or after the calls before it, so it is not shrunk",
            )?;
        }
        let counts = listed(self.counts.iter().map(|(dtype, count)| format!("{count} in {dtype}")));
        line(
            f,
            "cases",
            format_args!("{counts}; this one from {}", self.origin.as_deref().unwrap_or("a file")),
        )?;
        // The repeat command carries the case, unless it was saved.
        let shown = [
            ("case", (self.repeat.is_none() || self.saved.is_some()).then(|| self.case())),
            ("repeat", self.repeat.clone()),
        ];
        for (label, text) in shown.into_iter().filter_map(|(label, text)| Some((label, text?))) {
            line(
                f,
                label,
                if text.len() <= LONGEST_LINE {
                    &text
                } else {
                    "too long to show; --save and --json keep it"
                },
            )?;
        }
        Ok(())
    }
}

impl Report {
    /// The situations that no case met, as `operator: situation`.
    pub(crate) fn never_met(&self) -> Vec<String> {
        let all = self
            .coverage
            .iter()
            .flat_map(|(op, counts)| counts.iter().map(move |(name, &count)| (op, name, count)));
        all.filter(|each| each.2 == 0).map(|(op, name, _)| format!("{op}: {name}")).collect()
    }

    /// The allowances for all operators, then those for single ones that had cases.
    pub(super) fn allowed(&self) -> String {
        let own =
            self.allow_for.iter().filter(|(op, allow)| self.matrix.contains_key(*op) && !allow.is_empty());
        let own = own.map(|(op, allow)| format!("for {op}, {}", listed(allow)));
        (!self.allow.is_empty())
            .then(|| listed(&self.allow))
            .into_iter()
            .chain(own)
            .collect::<Vec<_>>()
            .join("; ")
    }

    /// The facts of the run, as (label, text).
    pub(crate) fn summary(&self) -> Vec<(&'static str, String)> {
        let or = |text: String, otherwise: &str| if text.is_empty() { otherwise.into() } else { text };
        let version =
            self.backend_version.as_ref().map(|version| format!(" ({version})")).unwrap_or_default();
        let ways = if self.variants.len() > 1 {
            let share = if self.takes_turns && self.command == "fuzz" { "one of " } else { "" };
            let but = if share.is_empty() && self.command == "fuzz" {
                ", or in one if it is large or a race"
            } else {
                ""
            };
            format!(", each case in {share}{} ways{but}", self.variants.len())
        } else {
            String::new()
        };
        let mut lines =
            vec![("backend", format!("{}{version}{ways}", or(self.backend.clone(), "Rust kernels")))];
        if !self.offered.is_empty() {
            lines.push(("offers", listed(&self.offered)));
        }
        lines.extend(self.warnings.iter().map(|warning| ("warning", warning.clone())));
        if self.command == "fuzz" {
            let shards = self.shards.iter().map(|shard| format!("shard {}/{}", shard.index, shard.count));
            lines.push(("seed", listed([self.seed.to_string()].into_iter().chain(shards))));
            lines.push(("limits", or(self.limits.join("; "), "none")));
        }
        let nothing = if self.checked == 0 {
            "nothing"
        } else if self.median_bound_ulps.is_empty() {
            "nothing: bit for bit"
        } else {
            "nothing beyond the derived bounds"
        };
        lines.push(("allowed", or(self.allowed(), nothing)));
        if !self.median_bound_ulps.is_empty() {
            let medians = self.median_bound_ulps.iter().map(|(dtype, ulps)| format!("{ulps} in {dtype}"));
            lines.push(("bounds", format!("median width in ulps, at most: {}", listed(medians))));
        }
        lines.push(("memory", or(self.memory_checks.join("; "), "no checks")));
        let (checked, unsupported, unchecked) = (self.checked, self.unsupported, self.unchecked);
        let elements = if unchecked > 0 {
            format!(
                " ({} of {} elements with no bound)",
                self.unchecked_elements,
                self.elements.max(self.unchecked_elements)
            )
        } else {
            String::new()
        };
        lines.push(("cases", format!("{checked} checked, {unsupported} unsupported, {unchecked} partly unchecked{elements}, in {:.1} s", self.seconds)));
        if self.out_of_memory > 0 {
            lines.push((
                "warning",
                format!("{} cases are unchecked, because the kernel ran out of memory", self.out_of_memory),
            ));
        }
        if let Some((reason, count)) = self.unsupported_reasons.iter().max_by_key(|each| each.1) {
            lines.push(("declined", format!("most often ({count}): {reason}")));
        }
        if self.command == "fuzz" {
            let (all, never) =
                (self.coverage.values().map(|counts| counts.len()).sum::<usize>(), self.never_met());
            let some = never
                .iter()
                .take(3)
                .map(String::as_str)
                .chain((never.len() > 3).then_some("… (--json names all)"))
                .collect::<Vec<_>>();
            let named =
                if never.is_empty() { String::new() } else { format!("; never met: {}", some.join("; ")) };
            lines.push(("covered", format!("{} of {all} situations{named}", all - never.len())));
        }
        for known in &self.known {
            let state = if known.now_passes { "; its case now passes, so the entry can go" } else { "" };
            lines.push(("known", format!("{} × {}: {}{state}", known.count, known.op, known.reason)));
        }
        lines
    }

    /// What else fails the run, besides findings.
    pub(crate) fn problems(&self) -> Vec<String> {
        let never = self
            .never_supported
            .iter()
            .map(|name| format!("{name} was asked for or declared, but unsupported every time"));
        never
            .chain(self.shortfalls.clone())
            .chain(self.errors.clone())
            .chain(self.want_of_evidence().map(Into::into))
            .collect()
    }

    pub(crate) fn conclusion(&self) -> String {
        let interrupted = if self.interrupted { " (interrupted)" } else { "" };
        match (self.findings.len(), self.passed()) {
            (_, true) => format!("passed{interrupted}"),
            (0, _) => format!("FAILED{interrupted}"),
            (1, _) => format!("FAILED: 1 finding{interrupted}"),
            (findings, _) => format!("FAILED: {findings} findings{interrupted}"),
        }
    }

    /// All but [`Report::problems`], which the command sends to standard error.
    pub(crate) fn body(&self) -> impl Display {
        fmt::from_fn(|f| {
            self.findings.iter().take(MOST_FINDINGS).try_for_each(|finding| writeln!(f, "{finding}"))?;
            if self.findings.len() > MOST_FINDINGS {
                writeln!(
                    f,
                    "… and {} more; --json and --html list all\n",
                    self.findings.len() - MOST_FINDINGS
                )?;
            }
            self.summary()
                .iter()
                .try_for_each(|(label, text)| writeln!(f, "{label:<10}{}", printable(text)))?;
            writeln!(f, "{}", self.conclusion())
        })
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        self.body().fmt(f)?;
        self.problems().iter().try_for_each(|problem| writeln!(f, "error: {}", printable(problem)))
    }
}
