//! What a benchmark came to. Serialised as it stands, it is the JSON report.

use std::fmt;

use anyhow::{Result, ensure};
use opdiff_optimized::Level;
use serde::{Deserialize, Serialize};

use super::Bench;
use crate::case::Attrs;
use crate::operator::{Case, Request};
use crate::report::VERSION;
use crate::text::listed;

#[derive(Serialize, Deserialize)]
pub struct BenchReport {
    version: u32,
    command: String,
    pub hardware: Hardware,
    pub threads: usize,
    pub cold: bool,
    /// Of drawn workloads.
    #[serde(default)]
    pub seed: Option<u64>,
    /// The one under test first.
    pub backends: Vec<Contestant>,
    /// For each workload, a row for each backend.
    pub rows: Vec<Row>,
    pub errors: Vec<String>,
    pub interrupted: bool,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Hardware {
    processor: String,
    cores: usize,
    simd: String,
}

#[derive(Serialize, Deserialize)]
pub struct Contestant {
    pub name: String,
    pub version: Option<String>,
    /// The accelerator that it runs on.
    #[serde(default)]
    pub device: Option<String>,
}

/// What a workload computes.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Call {
    op: String,
    attrs: Attrs,
    inputs: Vec<String>,
    outputs: Vec<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Row {
    pub name: String,
    pub backend: String,
    pub threads: usize,
    pub bytes: usize,
    /// Only in the row of the backend under test.
    #[serde(default)]
    pub call: Option<Call>,
    pub median_ns: Option<f64>,
    #[serde(flatten)]
    pub timed: Option<Timed>,
    /// What the time includes besides the kernel, such as a cast. Such a peer is left out of the means.
    #[serde(default)]
    pub converted: Option<String>,
    /// Why there is no time.
    pub note: Option<String>,
    pub wrong: bool,
    /// Its check proved too little for it to be timed.
    #[serde(default)]
    pub unchecked: bool,
    /// The time in the baseline or of the fastest peer, if there is a gate.
    #[serde(default)]
    pub old_ns: Option<f64>,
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

    pub fn describe(&self) -> String {
        format!("{}; {} cores; {}", self.processor, self.cores, self.simd)
    }
}

impl Call {
    pub fn of(case: &Case, request: &Request) -> Self {
        let [inputs, outputs] =
            [&request.inputs, &request.outputs].map(|specs| specs.iter().map(ToString::to_string).collect());
        Self { op: case.op.name().into(), attrs: case.attrs.clone(), inputs, outputs }
    }
}

/// The alternate form has the outputs too.
impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let attrs = self.attrs.iter().map(|(name, value)| format!("{name}={value}"));
        write!(f, "{}({})", self.op, listed(self.inputs.iter().cloned().chain(attrs)))?;
        if f.alternate() { write!(f, " -> {}", listed(&self.outputs)) } else { Ok(()) }
    }
}

/// Of one workload's rows.
pub fn fastest_peer(rows: &[Row]) -> Option<&Row> {
    let peers = rows[1..].iter().filter_map(|row| Some((row.ratio()?, row)));
    peers.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, row)| row)
}

impl Row {
    pub fn arithmetic_ns(&self) -> Option<f64> {
        Some(self.median_ns? / self.timed.as_ref()?.over_arithmetic)
    }

    pub fn ratio(&self) -> Option<f64> {
        self.timed.as_ref()?.ratio
    }

    /// The ratio, if the time is the kernel's alone.
    pub fn fair_ratio(&self) -> Option<f64> {
        self.ratio().filter(|_| self.converted.is_none())
    }
}

impl BenchReport {
    pub fn new(bench: &Bench) -> Self {
        let backends = bench.backends.iter().map(|backend| backend.about()).map(|about| Contestant {
            name: about.name.clone(),
            version: about.version.clone(),
            device: about.device.clone(),
        });
        Self {
            version: VERSION,
            command: "bench".into(),
            hardware: Hardware::here(),
            threads: bench.threads,
            cold: bench.cold,
            seed: None,
            backends: backends.collect(),
            rows: Vec::new(),
            errors: Vec::new(),
            interrupted: false,
        }
    }

    /// Refuses a baseline that was measured on other terms.
    pub fn check_comparable(&self, threads: usize, cold: bool, device: Option<&str>) -> Result<()> {
        let here = Hardware::here();
        ensure!(
            self.hardware == here,
            "hardware: measured on \"{}\", but this is \"{}\"",
            self.hardware.describe(),
            here.describe()
        );
        let [old, new] = [self.backends.first().and_then(|own| own.device.as_deref()), device];
        let named =
            |device: Option<&str>| device.map_or("no named device".into(), |name| format!("{name:?}"));
        // A baseline that names no device may be older than the field.
        ensure!(
            old.is_none() || old == new,
            "device: measured on {}, but this run is on {}",
            named(old),
            named(new)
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

    /// The rows of each workload.
    pub fn workloads(&self) -> impl Iterator<Item = &[Row]> {
        self.rows.chunk_by(|a, b| a.name == b.name)
    }

    /// The rows of the backend under test.
    pub fn own_rows(&self) -> impl Iterator<Item = &Row> {
        self.workloads().map(|rows| &rows[0])
    }

    pub fn own_row(&self, name: &str) -> Option<&Row> {
        self.rows.iter().find(|row| row.name == name)
    }
}
