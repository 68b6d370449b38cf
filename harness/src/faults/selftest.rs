//! `opdiff selftest`: how many planted faults the harness catches, how fast, and how small it makes them.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::json;

use super::{Fault, usual};
use crate::disk;
use crate::interrupt::check_interrupt;
use crate::report::VERSION;
use crate::report::render::Table;
use crate::run::Fuzz;
use crate::statistics::median;
use crate::terminal::say;

/// Room for two channels of 2²⁴ elements and a few more.
const LARGE_TIER: usize = 40_000_000;

pub struct Options {
    pub seeds: Range<u64>,
    pub cases: u64,
    pub side_cases: u64,
    pub shrink_time: Duration,
    pub only: String,
    /// Whether to take the faults that need the large tier, in place of the others.
    pub large: bool,
    pub json: Option<PathBuf>,
    pub markdown: Option<PathBuf>,
}

#[derive(Serialize)]
struct Catch {
    cases: u64,
    seconds: f64,
    shrunk_elements: usize,
}

#[derive(Serialize)]
struct Planted {
    name: &'static str,
    op: &'static str,
    conditions: usize,
    /// For each seed; `None` where the fault was missed.
    catches: Vec<Option<Catch>>,
    usual_practice_catches: bool,
}

#[derive(Serialize)]
struct Lawful {
    name: &'static str,
    allowance: String,
    checked: u64,
    partly_unchecked: u64,
    elements: u64,
    unchecked_elements: u64,
    alarms: usize,
    /// False, too, if it needs none.
    fails_without_allowance: bool,
}

/// Fuzzes on one thread up to the first finding, with no allowance.
fn hunt(fault: Fault, seed: u64, options: &Options) -> Result<Option<Catch>> {
    let mut fuzz =
        Fuzz { seed, cases: Some(options.cases), jobs: Some(1), cases_after_finding: Some(0), ..Fuzz::new() };
    fuzz.settings.exact = true;
    fuzz.surveys = false;
    if fault.is_large {
        fuzz.scope.most_elements = LARGE_TIER;
    }
    fuzz.settings.shrink_time = options.shrink_time;
    let (start, last_begun) = (Instant::now(), Mutex::new(0.0));
    let report = fuzz.run_on(&fault.backend(), &|_| {
        last_begun.lock().iter_mut().for_each(|at| **at = start.elapsed().as_secs_f64())
    })?;
    check_interrupt()?;
    ensure!(report.errors.is_empty(), "{}: {}", fault.name, report.errors.join("; "));
    let seconds = last_begun.into_inner().unwrap_or_default();
    Ok(report.findings.first().map(|finding| Catch {
        cases: report.checked,
        seconds,
        shrunk_elements: finding.input_elements,
    }))
}

impl Planted {
    fn measure(fault: Fault, options: &Options) -> Result<Self> {
        let catches = options.seeds.clone().map(|seed| hunt(fault, seed, options)).collect::<Result<_>>()?;
        let usual_practice_catches = usual::catches(fault, options.seeds.start, options.side_cases)?;
        Ok(Self {
            name: fault.name,
            op: fault.op,
            conditions: fault.conditions,
            catches,
            usual_practice_catches,
        })
    }

    fn each(&self, figure: fn(&Catch) -> f64) -> Vec<f64> {
        self.catches.iter().flatten().map(figure).collect()
    }

    fn is_always_caught(&self) -> bool {
        self.catches.iter().all(Option::is_some)
    }

    fn cells(&self) -> [String; 8] {
        let cases = self.each(|catch| catch.cases as f64);
        [
            self.name.into(),
            self.op.into(),
            format!("{}/{}", cases.len(), self.catches.len()),
            format!("{:.0}", median(cases.clone())),
            format!("{:.0}", cases.into_iter().fold(0.0, f64::max)),
            format!("{:.0}", median(self.each(|catch| 1e3 * catch.seconds))),
            format!("{:.0}", median(self.each(|catch| catch.shrunk_elements as f64))),
            if self.usual_practice_catches { "caught" } else { "missed" }.into(),
        ]
    }
}

impl Lawful {
    fn measure(fault: Fault, options: &Options) -> Result<Self> {
        let fuzz =
            Fuzz { seed: options.seeds.start, cases: Some(options.side_cases), jobs: Some(1), ..Fuzz::new() };
        let (report, allow) =
            (fuzz.run_on(&fault.backend(), &|_| {})?, fault.lawful_under.unwrap_or_default());
        check_interrupt()?;
        ensure!(report.errors.is_empty(), "{}: {}", fault.name, report.errors.join("; "));
        Ok(Self {
            name: fault.name,
            allowance: crate::text::listed(allow),
            checked: report.checked,
            partly_unchecked: report.unchecked,
            elements: report.elements,
            unchecked_elements: report.unchecked_elements,
            alarms: report.findings.len(),
            fails_without_allowance: !allow.is_empty()
                && hunt(fault, options.seeds.start, options)?.is_some(),
        })
    }

    fn cells(&self) -> [String; 6] {
        let (allowance, without) = match (self.allowance.as_str(), self.fails_without_allowance) {
            ("", _) => ("none", "-"),
            (allowance, fails) => (allowance, if fails { "fails" } else { "PASSES" }),
        };
        let unchecked =
            format!("{:.2}%", 100.0 * self.unchecked_elements as f64 / self.elements.max(1) as f64);
        [
            self.name.into(),
            allowance.into(),
            self.checked.to_string(),
            unchecked,
            self.alarms.to_string(),
            without.into(),
        ]
    }

    fn is_as_it_should_be(&self) -> bool {
        self.alarms == 0 && (self.fails_without_allowance || self.allowance.is_empty())
    }
}

fn side_by_side<T: Send>(faults: &[Fault], measure: impl Fn(Fault) -> Result<T> + Sync) -> Result<Vec<T>> {
    let mut results: Vec<_> = faults.iter().map(|_| None).collect();
    rayon_core::scope_fifo(|scope| {
        for (result, fault) in results.iter_mut().zip(faults) {
            scope.spawn_fifo(|_| *result = Some(measure(*fault)));
        }
    });
    results.into_iter().flatten().collect()
}

pub fn run(options: &Options) -> Result<u8> {
    disk::check_apart([&options.json, &options.markdown].into_iter().flatten(), &[])?;
    let (lawful, planted): (Vec<_>, Vec<_>) = super::all()
        .filter(|fault| fault.name.contains(&options.only) && fault.is_large == options.large)
        .partition(|fault| fault.lawful_under.is_some());
    ensure!(
        lawful.len() + planted.len() > 0,
        "no fault's name contains {:?}; `opdiff list` names them",
        options.only
    );
    // Large cases take turns at the memory.
    let planted = match options.large {
        true => planted.into_iter().map(|fault| Planted::measure(fault, options)).collect(),
        false => side_by_side(&planted, |fault| Planted::measure(fault, options)),
    }?;
    let lawful = side_by_side(&lawful, |fault| Lawful::measure(fault, options))?;

    let mut faults = Table::new(
        [
            "fault",
            "operator",
            "seeds caught",
            "median cases",
            "most cases",
            "median ms",
            "shrunk to",
            "usual practice",
        ],
        2,
    );
    planted.iter().for_each(|fault| faults.push(fault.cells()));
    let mut kernels = Table::new(
        ["lawful kernel", "allowance", "cases", "elements unchecked", "alarms", "without the allowance"],
        2,
    );
    lawful.iter().for_each(|kernel| kernels.push(kernel.cells()));
    let all = |figure| planted.iter().flat_map(|fault| fault.each(figure)).collect::<Vec<_>>();
    let (caught, sizes) = (
        planted.iter().filter(|fault| fault.is_always_caught()).count(),
        all(|catch| catch.shrunk_elements as f64),
    );
    let well_judged = lawful.iter().filter(|kernel| kernel.is_as_it_should_be()).count();
    let of_planted = (!planted.is_empty()).then(|| format!(
        "Caught {caught} of {} planted faults on each of {} seeds, after a median of {:.0} cases; the usual practice catches {}.\n\
         {} of {} findings shrank to 64 input elements or fewer.",
        planted.len(),
        options.seeds.clone().count(),
        median(all(|catch| catch.cases as f64)),
        planted.iter().filter(|fault| fault.usual_practice_catches).count(),
        sizes.iter().filter(|&&size| size <= 64.0).count(),
        sizes.len(),
    ));
    let of_lawful = (!lawful.is_empty()).then(|| {
        format!(
            "{well_judged} of {} lawful kernels pass, and those that need an allowance fail without it.",
            lawful.len()
        )
    });
    let (tables, lines): (Vec<_>, Vec<_>) = [(faults, of_planted), (kernels, of_lawful)]
        .into_iter()
        .filter_map(|(table, line)| Some((table, line?)))
        .unzip();
    let headline = lines.join("\n");
    tables.iter().for_each(|table| say(format_args!("{table}")));
    say(format_args!("{headline}"));
    let json = json!({"version": VERSION, "command": "selftest", "first_seed": options.seeds.start, "faults": planted, "lawful": lawful});
    options.json.iter().try_for_each(|path| disk::write(path, format!("{json}\n")))?;
    options.markdown.iter().try_for_each(|path| {
        disk::write(
            path,
            format!("{headline}\n\n{}", tables.iter().map(Table::markdown).collect::<Vec<_>>().join("\n")),
        )
    })?;
    Ok(u8::from(caught < planted.len() || well_judged < lawful.len()))
}
