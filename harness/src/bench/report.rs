//! What a benchmark came to. Serialised as it stands, it is the JSON report.

use anyhow::{Result, ensure};
use minijinja::context;
use opdiff_optimized::Level;
use serde::{Deserialize, Serialize};

use super::Bench;
use crate::report::VERSION;
use crate::report::render::{Render, Table, Test, markdown_head, page};

#[derive(Serialize, Deserialize)]
pub struct BenchReport {
    version: u32,
    command: String,
    hardware: Hardware,
    threads: usize,
    cold: bool,
    /// The one under test first.
    backends: Vec<Contestant>,
    /// For each workload, a row for each backend.
    pub rows: Vec<Row>,
    pub errors: Vec<String>,
    pub interrupted: bool,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Hardware {
    processor: String,
    cores: usize,
    simd: String,
}

#[derive(Serialize, Deserialize)]
struct Contestant {
    name: String,
    version: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Row {
    pub name: String,
    pub backend: String,
    pub threads: usize,
    pub bytes: usize,
    pub median_ns: Option<f64>,
    #[serde(flatten)]
    pub timed: Option<Timed>,
    /// Why there is no time.
    pub note: Option<String>,
    pub wrong: bool,
    /// The least that it has slowed against the baseline or the fastest peer, if there is a gate.
    pub slowdown: Option<f64>,
    pub regressed: bool,
    /// The machine's drift could explain the slowdown, or hide one.
    pub inconclusive: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Timed {
    pub interval_ns: [f64; 2],
    pub gb_per_s: f64,
    /// The time to stream the same bytes, over this time.
    pub share_of_limit: f64,
    /// This time over those of the two yardsticks of the core.
    pub over_arithmetic: f64,
    pub over_clock: f64,
    /// This time over that of the backend under test.
    pub ratio: Option<f64>,
}

impl Hardware {
    fn here() -> Self {
        let cpuinfo = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let field = |key| {
            cpuinfo
                .lines()
                .filter_map(|line| line.split_once(':'))
                .find(|(own, _)| own.trim() == key)
                .map(|(_, value)| value.trim())
        };
        // Clouds give different generations one name, so the model number goes with it. Arm has only numbers.
        let numbers = ["model", "CPU implementer", "CPU part"]
            .into_iter()
            .filter_map(|key| Some(format!(", {key} {}", field(key)?)));
        Self {
            processor: field("model name").unwrap_or(std::env::consts::ARCH).to_owned()
                + &numbers.collect::<String>(),
            cores: std::thread::available_parallelism().map_or(1, usize::from),
            simd: Level::best().to_string(),
        }
    }

    fn describe(&self) -> String {
        format!("{}; {} cores; {}", self.processor, self.cores, self.simd)
    }
}

fn duration(ns: f64) -> String {
    let (number, unit) = if ns < 1e6 { (ns / 1e3, "µs") } else { (ns / 1e6, "ms") };
    format!("{number:.*} {unit}", if number < 10.0 { 2 } else { usize::from(number < 100.0) })
}

const UNCLEAR: &str = "may have slowed; the measurements do not settle it";
const HEADER: [&str; 7] = ["workload", "backend", "median", "interval", "GB/s", "limit", "time ratio"];

impl Row {
    pub fn arithmetic_ns(&self) -> Option<f64> {
        Some(self.median_ns? / self.timed.as_ref()?.over_arithmetic)
    }

    fn cells(&self) -> Vec<String> {
        let mut cells = vec![self.name.clone(), self.backend.clone()];
        let Some((median, timed)) = self.median_ns.zip(self.timed.as_ref()) else {
            cells.push(if self.wrong { "wrong" } else { "unsupported" }.into());
            return cells;
        };
        let [low, high] = timed.interval_ns.map(|end| 100.0 * (end / median - 1.0));
        cells.extend([
            duration(median),
            format!("{low:+.0}% {high:+.0}%"),
            format!("{:.1}", timed.gb_per_s),
            format!("{:.0}%", 100.0 * timed.share_of_limit),
        ]);
        cells.push(timed.ratio.map(|ratio| format!("{ratio:.2}")).unwrap_or_default());
        cells
    }

    fn failure(&self) -> Option<String> {
        let regression = self
            .slowdown
            .filter(|_| self.regressed)
            .map(|slowdown| format!("at least {:.0}% slower, in repeated measurements", 100.0 * slowdown));
        regression.or(self.note.clone().filter(|_| self.wrong))
    }
}

impl BenchReport {
    pub fn new(bench: &Bench) -> Self {
        let backends = bench
            .backends
            .iter()
            .map(|backend| backend.about())
            .map(|about| Contestant { name: about.name.clone(), version: about.version.clone() });
        Self {
            version: VERSION,
            command: "bench".into(),
            hardware: Hardware::here(),
            threads: bench.threads,
            cold: bench.cold,
            backends: backends.collect(),
            rows: Vec::new(),
            errors: Vec::new(),
            interrupted: false,
        }
    }

    /// Refuses a baseline that was measured on other terms.
    pub fn check_comparable(&self, threads: usize, cold: bool) -> Result<()> {
        let here = Hardware::here();
        ensure!(
            self.hardware == here,
            "hardware: measured on \"{}\", but this is \"{}\"",
            self.hardware.describe(),
            here.describe()
        );
        ensure!(self.threads == threads, "threads: measured with {}, not {threads}", self.threads);
        ensure!(self.cold == cold, "cold: measured {} --cold", if self.cold { "with" } else { "without" });
        for (number, row) in self.rows.iter().enumerate().filter(|(_, row)| row.median_ns.is_some()) {
            let ratios =
                row.timed.as_ref().map(|own| [own.share_of_limit, own.over_arithmetic, own.over_clock]);
            ensure!(
                ratios.is_some_and(|ratios| ratios.iter().all(|&ratio| ratio > 0.0)),
                "rows[{number}]: a timed row needs all its fields, with share_of_limit, over_arithmetic and over_clock above zero"
            );
        }
        Ok(())
    }

    fn workloads(&self) -> impl Iterator<Item = &[Row]> {
        self.rows.chunk_by(|a, b| a.name == b.name)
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
        lines.extend(self.backends.iter().map(|backend| {
            (
                "backend",
                format!("{}: {}", backend.name, backend.version.as_deref().unwrap_or("no version given")),
            )
        }));
        let fastest_peers = self
            .workloads()
            .filter_map(|rows| rows[1..].iter().filter_map(|row| row.timed.as_ref()?.ratio).reduce(f64::min));
        let ratios: Vec<_> = fastest_peers.collect();
        if let Some(least) = ratios.iter().copied().reduce(f64::min) {
            let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
            lines.push((
                "speed",
                format!(
                    "{mean:.2} times the fastest peer (geometric mean of {} workloads); at worst {least:.2}",
                    ratios.len()
                ),
            ));
        }
        lines.extend(self.rows.iter().filter_map(|row| {
            Some(("failed", format!("{} on {}: {}", row.backend, row.name, row.failure()?)))
        }));
        lines.extend(
            self.rows
                .iter()
                .filter(|row| row.inconclusive)
                .map(|row| ("unclear", format!("{} on {}: {UNCLEAR}", row.backend, row.name))),
        );
        lines
    }

    fn table(&self) -> Table {
        let mut table = Table::new(HEADER, 2);
        self.rows.iter().for_each(|row| table.push(row.cells()));
        table
    }
}

impl Render for BenchReport {
    fn terminal(&self) -> String {
        self.summary()
            .iter()
            .fold(format!("{}\n", self.table()), |all, (label, text)| all + &format!("{label:<10}{text}\n"))
    }

    fn complaints(&self) -> Vec<String> {
        let is_idle = self.rows.iter().all(|row| row.median_ns.is_none() && !row.wrong);
        self.errors.iter().cloned().chain(is_idle.then(|| "nothing was timed".into())).collect()
    }

    /// A wrong peer gets no time, but only the backend under test fails the run.
    fn status(&self) -> u8 {
        if self.complaints().is_empty() {
            self.workloads().any(|rows| rows[0].failure().is_some()).into()
        } else {
            2
        }
    }

    fn markdown(&self) -> String {
        format!(
            "{}\n{}",
            markdown_head(&self.title(), &self.summary(), &self.complaints()),
            self.table().markdown()
        )
    }

    fn html(&self) -> Result<String> {
        let rows = |rows: &[Row]| {
            let fastest = rows.iter().filter_map(|row| row.median_ns).fold(f64::INFINITY, f64::min);
            let row = |(n, row): (usize, &Row)| {
                let bar = row.median_ns.map(|median| format!("{:.1}", 100.0 * fastest / median));
                context! { cells => row.cells(), bar, own => n == 0, note => row.note, failed => row.failure().is_some() }
            };
            rows.iter().enumerate().map(row).collect::<Vec<_>>()
        };
        let values = context! {
            title => self.title(),
            passed => self.status() == 0,
            summary => self.summary(),
            problems => self.complaints(),
            header => HEADER,
            workloads => self.workloads().map(rows).collect::<Vec<_>>(),
        };
        page(include_str!("page.html"), values)
    }

    fn tests(&self) -> Vec<(String, Test)> {
        let own = self.workloads().map(|rows| &rows[0]).filter(|row| row.median_ns.is_some() || row.wrong);
        let test = |row: &Row| match row.failure() {
            Some(text) => Test::Failed { title: text.clone(), text },
            None if row.inconclusive => Test::Skipped(UNCLEAR.into()),
            None => Test::Passed,
        };
        own.map(|row| (row.name.clone(), test(row))).collect()
    }
}
