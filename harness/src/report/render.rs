//! Reports as tables, JUnit XML, Markdown and HTML. Users' text stays text in each.

use std::fmt::{self, Write};

use anyhow::Result;
use minijinja::{Environment, Value, context};
use opdiff_contract::DType;
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};
use serde::Serialize;

use super::{Cell, Report};
use crate::text::printable;
use std::collections::BTreeMap;

/// How one test of a JUnit report ended.
pub enum Test {
    Passed,
    Skipped(String),
    Failed { title: String, text: String },
    Error(String),
}

impl From<Test> for TestCaseStatus {
    fn from(test: Test) -> Self {
        let (mut status, title, text) = match test {
            Test::Passed => return Self::success(),
            Test::Skipped(why) => (Self::skipped(), why.clone(), why),
            Test::Failed { title, text } => (Self::non_success(NonSuccessKind::Failure), title, text),
            Test::Error(text) => (Self::non_success(NonSuccessKind::Error), text.clone(), text),
        };
        status.set_message(printable(&title)).set_description(printable(&text));
        status
    }
}

/// A report in each of its forms; serialised, it is the JSON one.
pub trait Render: Serialize {
    fn terminal(&self) -> String;
    /// For standard error.
    fn complaints(&self) -> Vec<String>;
    fn status(&self) -> u8;
    fn markdown(&self) -> String;
    fn html(&self) -> Result<String>;
    /// Each with its name.
    fn tests(&self) -> Vec<(String, Test)>;

    fn junit(&self) -> Result<String> {
        let problems = self.complaints().into_iter().map(|problem| ("run".into(), Test::Error(problem)));
        let (mut suite, mut names) = (TestSuite::new("opdiff"), BTreeMap::new());
        for (name, test) in self.tests().into_iter().chain(problems) {
            // Tools that follow a test from run to run know it by its name.
            let earlier: &mut usize = names.entry(name.clone()).or_default();
            *earlier += 1;
            let name = if *earlier == 1 { name } else { format!("{name} ({earlier})") };
            let mut test = TestCase::new(printable(&name), test.into());
            test.set_classname("opdiff");
            suite.add_test_case(test);
        }
        let mut report = quick_junit::Report::new("opdiff");
        Ok(report.add_test_suite(suite).to_string()?)
    }
}

/// Fills the template `body`, which extends the shared page, escaping every value.
pub fn page(body: &str, values: Value) -> Result<String> {
    let mut templates = Environment::new();
    templates.add_template("page.html", include_str!("page.html"))?;
    Ok(templates.render_named_str("body.html", body, values)?)
}

/// `text` with nothing in it that Markdown would act on.
pub fn plain_markdown(text: &str) -> String {
    let escape = |c: char| if r"\`*_[]<>|&#~$!".contains(c) { format!("\\{c}") } else { c.to_string() };
    printable(&text.replace(['\n', '\r'], " ")).chars().map(escape).collect()
}

/// Rows of cells under a header. It displays as aligned columns.
pub struct Table {
    rows: Vec<Vec<String>>,
    /// The columns from here on hold numbers.
    numbers_from: usize,
}

impl Table {
    pub fn new(header: impl IntoIterator<Item: ToString>, numbers_from: usize) -> Self {
        let mut table = Self { rows: Vec::new(), numbers_from };
        table.push(header);
        table
    }

    pub fn push(&mut self, cells: impl IntoIterator<Item: ToString>) {
        self.rows.push(cells.into_iter().map(|cell| cell.to_string()).collect());
    }

    pub fn markdown(&self) -> String {
        let mut lines: Vec<Vec<_>> =
            self.rows.iter().map(|row| row.iter().map(|cell| plain_markdown(cell)).collect()).collect();
        lines.insert(
            1,
            (0..lines[0].len())
                .map(|column| if column < self.numbers_from { "---" } else { "--:" }.into())
                .collect(),
        );
        lines.iter().map(|cells| format!("| {} |\n", cells.join(" | "))).collect()
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let widths: Vec<_> = (0..self.rows[0].len())
            .map(|column| {
                self.rows.iter().filter_map(|row| Some(row.get(column)?.chars().count())).max().unwrap_or(0)
            })
            .collect();
        for row in &self.rows {
            let mut line = String::new();
            for (column, (cell, &width)) in row.iter().zip(&widths).enumerate() {
                if column < self.numbers_from {
                    write!(line, "{cell:<width$}  ")
                } else {
                    write!(line, "{cell:>width$}  ")
                }?;
            }
            writeln!(f, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

/// A heading, then (label, text) as a list.
pub fn markdown_head(title: &str, summary: &[(&str, String)], problems: &[String]) -> String {
    let lines = summary
        .iter()
        .map(|(label, text)| (*label, text))
        .chain(problems.iter().map(|problem| ("error", problem)));
    lines.fold(format!("## {title}\n\n"), |head, (label, text)| {
        head + &format!("- **{label}**: {}\n", plain_markdown(text))
    })
}

impl Render for Report {
    fn terminal(&self) -> String {
        self.body().to_string()
    }

    fn complaints(&self) -> Vec<String> {
        self.problems()
    }

    fn status(&self) -> u8 {
        self.exit_code()
    }

    fn markdown(&self) -> String {
        let mut table = Table::new(["operator", "checked", "unsupported", "failed"], 1);
        for op in self.matrix.keys() {
            let Cell { checked, unsupported, failed, .. } = self.total(Some(op), None);
            table.push(
                [op.clone()].into_iter().chain([checked, unsupported, failed].map(|sum| sum.to_string())),
            );
        }
        let head = markdown_head(
            &format!("opdiff {}: {}", plain_markdown(&self.command), self.conclusion()),
            &self.summary(),
            &self.problems(),
        );
        // An indented block cannot be closed from inside, as a fenced one can.
        let findings = self.findings.iter().map(|finding| {
            let details = finding
                .to_string()
                .replace('\r', "\n")
                .lines()
                .skip(1)
                .map(|line| format!("    {line}\n"))
                .collect::<String>();
            format!("\n### {}\n\n{details}", plain_markdown(&finding.title()))
        });
        format!("{head}\n{}{}", table.markdown(), findings.collect::<String>())
    }

    fn html(&self) -> Result<String> {
        let dtypes = DType::ALL
            .iter()
            .map(|dtype| dtype.name())
            .filter(|&dtype| self.matrix.values().any(|row| row.contains_key(dtype)));
        let values = context! {
            title => format!("opdiff {}: {}", self.command, self.conclusion()),
            passed => self.passed(),
            summary => self.summary(),
            problems => self.problems(),
            dtypes => dtypes.collect::<Vec<_>>(),
            cases => self.findings.iter().map(|finding| finding.case()).collect::<Vec<_>>(),
            report => self,
        };
        page(include_str!("findings.html"), values)
    }

    fn tests(&self) -> Vec<(String, Test)> {
        let cells = self
            .matrix
            .iter()
            .flat_map(|(op, row)| row.iter().map(move |(dtype, cell)| (format!("{op} {dtype}"), cell)));
        let judged = cells
            .filter(|(_, cell)| cell.failed == 0)
            .map(|(name, cell)| (name, cell.shortfall().map_or(Test::Passed, Test::Skipped)));
        let undrawn =
            self.offered.iter().filter(|op| self.command == "fuzz" && !self.matrix.contains_key(*op));
        let undrawn = undrawn.map(|op| (op.clone(), Test::Skipped("no case of it was drawn".into())));
        let known = self.known.iter().filter(|known| known.count > 0).map(|known| {
            (
                format!("{} known finding", known.op),
                Test::Skipped(format!("{} cases: {}", known.count, known.reason)),
            )
        });
        let interrupted =
            self.interrupted.then(|| ("the rest of the run".into(), Test::Skipped("interrupted".into())));
        let failed = self.findings.iter().map(|finding| {
            let name = format!(
                "{} {} {} {}",
                finding.op,
                finding.group,
                finding.kind,
                finding.symptom.map_or("", |symptom| symptom.name())
            );
            (name.trim_end().into(), Test::Failed { title: finding.title(), text: finding.to_string() })
        });
        failed.chain(judged).chain(undrawn).chain(known).chain(interrupted).collect()
    }
}
