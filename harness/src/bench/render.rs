//! A benchmark's report, for people.

use std::collections::BTreeMap;

use anyhow::Result;
use minijinja::context;

use super::report::{BenchReport, Row};
use crate::report::render::{Render, Table, Test, markdown_head, page};
use crate::sorting;
use crate::statistics::mean;
use crate::text::listed;

const UNCLEAR: &str = "may have slowed; the measurements do not settle it";
const HEADER: [&str; 7] = ["workload", "backend", "median", "interval", "GB/s", "limit", "time ratio"];
/// How many of the worst drawn workloads the summary names.
const WORST: usize = 5;

/// A figure for one workload's rows, in which less is worse.
type Merit = fn(&[Row]) -> Option<f64>;

fn share_of_limit(rows: &[Row]) -> Option<f64> {
    Some(rows[0].timed.as_ref()?.share_of_limit)
}

fn over_fastest_peer(rows: &[Row]) -> Option<f64> {
    rows[1..].iter().filter_map(Row::fair_ratio).reduce(f64::min)
}

fn geometric_mean(ratios: &[f64]) -> f64 {
    mean(&ratios.iter().map(|ratio| ratio.ln()).collect::<Vec<_>>()).exp()
}

fn duration(ns: f64) -> String {
    let (number, unit) = if ns < 1e6 { (ns / 1e3, "µs") } else { (ns / 1e6, "ms") };
    format!("{number:.*} {unit}", if number < 10.0 { 2 } else { usize::from(number < 100.0) })
}

impl Row {
    fn cells(&self, report: &BenchReport) -> Vec<String> {
        let mut cells = vec![self.name.clone(), self.backend.clone()];
        let Some((median, timed)) = self.median_ns.zip(self.timed.as_ref()) else {
            cells.extend(self.note.iter().flat_map(|note| note.split(':').next()).map(Into::into));
            return cells;
        };
        let [low, high] = timed.interval_ns.map(|end| 100.0 * (end / median - 1.0));
        let mark = self.converted.as_ref().map(|what| format!(" with {what}")).unwrap_or_default();
        cells.extend([
            duration(median),
            format!("{low:+.0}% {high:+.0}%"),
            format!("{:.1}", timed.gb_per_s),
            if report.has_limit(&self.backend) {
                format!("{:.0}%", 100.0 * timed.share_of_limit)
            } else {
                "-".into()
            },
            timed.ratio.map(|ratio| format!("{ratio:.2}{mark}")).unwrap_or_default(),
        ]);
        cells
    }

    /// The old time, the new one and their ratio.
    fn plain_comparison(&self) -> Option<[String; 3]> {
        let (old, new) = self.old_ns.zip(self.median_ns)?;
        Some([duration(old), duration(new), format!("{:.2}", new / old)])
    }

    fn gate_cells(&self) -> Option<Vec<String>> {
        let verdict = match (self.regressed, self.inconclusive) {
            (true, _) => "regressed",
            (false, true) => "unclear",
            (false, false) => "fine",
        };
        let cautious = [format!("{:+.0}%", 100.0 * self.slowdown?), verdict.into()];
        Some([self.name.clone()].into_iter().chain(self.plain_comparison()?).chain(cautious).collect())
    }

    /// `cautious`, after the times that it comes from.
    fn with_times(&self, cautious: &str) -> String {
        let times = self
            .plain_comparison()
            .map(|[old, new, ratio]| format!("from {old} to {new}, {ratio} times as long; "));
        times.unwrap_or_default() + cautious
    }

    fn failure(&self) -> Option<String> {
        let regression = self.slowdown.filter(|_| self.regressed).map(|slowdown| {
            self.with_times(&format!("at least {:.0}% slower, in repeated measurements", 100.0 * slowdown))
        });
        regression.or(self.note.clone().filter(|_| self.wrong))
    }
}

impl BenchReport {
    /// The streaming that sets the limit is the host's, and says nothing of an accelerator's memory.
    fn has_limit(&self, backend: &str) -> bool {
        self.backends.iter().all(|own| own.name != backend || own.device.is_none())
    }

    /// The workloads that have the figure, each with it, the worst first.
    fn ranked(&self, merit: Merit) -> Vec<(f64, &[Row])> {
        let mut ranked: Vec<_> = self.workloads().filter_map(|rows| Some((merit(rows)?, rows))).collect();
        sorting::sort_by(&mut ranked, |a, b| a.0.total_cmp(&b.0));
        ranked
    }

    /// Drawn workloads have no order of their own, so the worst go first; those without a peer's time follow.
    fn in_order(&self) -> Vec<&[Row]> {
        let mut workloads: Vec<_> = self.workloads().collect();
        if self.seed.is_some() {
            for merit in [share_of_limit, over_fastest_peer] {
                let of = |rows| merit(rows).unwrap_or(f64::INFINITY);
                sorting::sort_by(&mut workloads, |a, b| of(a).total_cmp(&of(b)));
            }
        }
        workloads
    }

    fn title(&self) -> String {
        format!(
            "opdiff bench{}{}",
            if self.status() == 0 { "" } else { ": FAILED" },
            if self.interrupted { " (interrupted)" } else { "" }
        )
    }

    fn summary(&self) -> Vec<(&'static str, String)> {
        let caches = if self.cold { "cold" } else { "warm" };
        let mut lines = vec![
            ("machine", self.hardware.describe()),
            ("terms", format!("threads: {}; {caches} caches", self.threads)),
        ];
        lines.extend(self.seed.map(|seed| ("seed", seed.to_string())));
        for backend in &self.backends {
            let version = backend.version.as_deref().unwrap_or("no version given");
            let device = backend.device.as_ref().map(|device| format!("; on {device}")).unwrap_or_default();
            lines.push(("backend", format!("{}: {version}{device}", backend.name)));
        }
        let ratios: Vec<_> = self.ranked(over_fastest_peer).iter().map(|&(ratio, _)| ratio).collect();
        if let Some(least) = ratios.first() {
            let (mean, count) = (geometric_mean(&ratios), ratios.len());
            let text = format!(
                "{mean:.2} times the fastest peer (geometric mean of {count} workloads); at worst {least:.2}"
            );
            lines.push(("speed", text));
        }
        let converted =
            self.rows.iter().filter(|row| row.ratio().is_some() && row.converted.is_some()).count();
        if converted > 0 {
            lines.push((
                "left out",
                format!("the times that include a conversion count in no mean: {converted}"),
            ));
        }
        let mut list_worst = |what: &str, merit: Merit, show: fn(f64) -> String| {
            let ranked = self.ranked(merit);
            let worst =
                ranked.iter().take(WORST).map(|(figure, rows)| format!("{} {}", rows[0].name, show(*figure)));
            lines.extend((!ranked.is_empty()).then(|| ("worst", format!("by {what}: {}", listed(worst)))));
        };
        if self.seed.is_some() {
            if self.has_limit(&self.backends[0].name) {
                list_worst("share of the limit", share_of_limit, |share| format!("{:.0}%", 100.0 * share));
            }
            list_worst("ratio to the fastest peer", over_fastest_peer, |ratio| format!("{ratio:.2}"));
        }
        let about = |row: &Row, text: String| format!("{} on {}: {text}", row.backend, row.name);
        for (n, row) in self.workloads().flat_map(|rows| rows.iter().enumerate()) {
            // Only the backend under test fails the run.
            lines.extend(
                row.failure().map(|text| (if n == 0 { "failed" } else { "left out" }, about(row, text))),
            );
        }
        let unclear = self.rows.iter().filter(|row| row.inconclusive);
        lines.extend(unclear.map(|row| ("unclear", about(row, row.with_times(UNCLEAR)))));
        lines
    }

    fn calls(&self) -> Vec<Vec<String>> {
        let call = |rows: &[Row]| Some(vec![rows[0].name.clone(), rows[0].call.as_ref()?.to_string()]);
        let header = vec!["workload".into(), "call".into()];
        [header].into_iter().chain(self.in_order().into_iter().filter_map(call)).collect()
    }

    /// Each peer's mean for each family, which is a name's part before `/`. A weak peer then flatters nobody.
    fn families(&self) -> Vec<Vec<String>> {
        let mut families = BTreeMap::<_, Vec<&[Row]>>::new();
        for (_, rows) in self.ranked(over_fastest_peer) {
            families
                .entry(rows[0].name.split_once('/').map_or("other", |(family, _)| family))
                .or_default()
                .push(rows);
        }
        let peers = self.backends.iter().skip(1).map(|peer| peer.name.clone());
        let header = ["family".into(), "fastest peer".into()].into_iter().chain(peers).collect();
        let line = |(family, workloads): (&str, Vec<&[Row]>)| {
            let cell = |ratio: &dyn Fn(&[Row]) -> Option<f64>| {
                let ratios: Vec<_> = workloads.iter().filter_map(|rows| ratio(rows)).collect();
                if ratios.is_empty() {
                    "-".into()
                } else {
                    format!("{:.2} ({})", geometric_mean(&ratios), ratios.len())
                }
            };
            let peers = (1..self.backends.len()).map(|peer| cell(&|rows| rows.get(peer)?.fair_ratio()));
            [family.into(), cell(&over_fastest_peer)].into_iter().chain(peers).collect()
        };
        [header].into_iter().chain(families.into_iter().map(line)).collect()
    }

    fn gate(&self) -> Vec<Vec<String>> {
        let header = ["gate", "old", "new", "new/old", "least slowdown", "verdict"].map(Into::into).into();
        [header].into_iter().chain(self.own_rows().filter_map(Row::gate_cells)).collect()
    }

    /// Each table that has more than its header.
    fn tables(&self) -> impl Iterator<Item = Table> {
        let rows = self.in_order().into_iter().flatten().map(|row| row.cells(self));
        let times = [HEADER.map(Into::into).into()].into_iter().chain(rows).collect();
        let all = [(self.calls(), 2), (times, 2), (self.families(), 1), (self.gate(), 1)];
        all.into_iter().filter(|(lines, _)| lines.len() > 1).map(|(lines, numbers_from)| {
            let mut table = Table::new(&lines[0], numbers_from);
            lines[1..].iter().for_each(|line| table.push(line));
            table
        })
    }
}

impl Render for BenchReport {
    fn terminal(&self) -> String {
        let summary = self.summary().into_iter().map(|(label, text)| format!("{label:<10}{text}\n"));
        self.tables().map(|table| format!("{table}\n")).chain(summary).collect()
    }

    fn complaints(&self) -> Vec<String> {
        let is_idle = self.rows.iter().all(|row| row.median_ns.is_none() && !row.wrong);
        let unchecked = self.own_rows().filter(|row| row.unchecked);
        let unchecked = unchecked.filter_map(|row| Some(format!("{} is {}", row.name, row.note.as_ref()?)));
        self.errors
            .iter()
            .cloned()
            .chain(unchecked)
            .chain(is_idle.then(|| "nothing was timed".into()))
            .collect()
    }

    /// A wrong peer gets no time, but only the backend under test fails the run.
    fn status(&self) -> u8 {
        if self.complaints().is_empty() {
            self.own_rows().any(|row| row.failure().is_some()).into()
        } else {
            2
        }
    }

    fn markdown(&self) -> String {
        let head = markdown_head(&self.title(), &self.summary(), &self.complaints());
        self.tables().fold(head, |all, table| all + "\n" + &table.markdown())
    }

    fn html(&self) -> Result<String> {
        let rows = |rows: &[Row]| {
            let fastest = rows.iter().filter_map(|row| row.median_ns).fold(f64::INFINITY, f64::min);
            let row = |(n, row): (usize, &Row)| {
                let bar = row.median_ns.map(|median| format!("{:.1}", 100.0 * fastest / median));
                let call = row.call.as_ref().map(ToString::to_string);
                context! { cells => row.cells(self), call, bar, own => n == 0, note => row.note, failed => row.failure().is_some() }
            };
            rows.iter().enumerate().map(row).collect::<Vec<_>>()
        };
        let values = context! {
            title => self.title(),
            passed => self.status() == 0,
            summary => self.summary(),
            problems => self.complaints(),
            header => HEADER,
            workloads => self.in_order().into_iter().map(rows).collect::<Vec<_>>(),
            tables => [self.gate(), self.families()],
        };
        page(include_str!("page.html"), values)
    }

    fn tests(&self) -> Vec<(String, Test)> {
        let test = |row: &Row| match row.failure() {
            Some(text) => Test::Failed { title: text.clone(), text },
            None if row.inconclusive => Test::Skipped(row.with_times(UNCLEAR)),
            None => row.note.clone().map_or(Test::Passed, Test::Skipped),
        };
        let rest =
            self.interrupted.then(|| ("the rest of the run".into(), Test::Skipped("interrupted".into())));
        self.own_rows().map(|row| (row.name.clone(), test(row))).chain(rest).collect()
    }
}
