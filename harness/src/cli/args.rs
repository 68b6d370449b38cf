//! The commands and their flags. These comments are the `--help` text.

use std::num::NonZeroU64;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, Parser, Subcommand};
use humantime::parse_duration;
use opdiff_contract::{DType, Format};

use super::bench::BenchArgs;
use super::stubs::Language;
use crate::case::{Allowance, Names};
use crate::faults::selftest;
use crate::generate::{Layouts, MOST_ELEMENTS, Values};
use crate::operator::Operator;
use crate::operator::Registry;
use crate::report::Shard;
use crate::{limits, names};

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

/// Checks tensor kernels against a readable reference, bit for bit or within a derived bound, and shrinks any difference.
#[derive(Parser)]
#[command(
    name = "opdiff",
    version,
    after_help = "\
Examples:
  opdiff fuzz                                  the built-in SIMD kernels, for ten seconds
  opdiff fuzz --backend lib:./mine.so          your C kernel
  opdiff fuzz --backend py:mine.py --time 1m   your Python kernel
  opdiff replay corpus                         saved cases
  opdiff bench --against torch --html b.html   speed beside PyTorch

Exit status: 0 all as it should be; 1 a mismatch or regression; 2 a bad command or file,
a backend that would not start, or a run that checked nothing."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Adds the operators that a Python file defines with @opdiff.operator; needs the Python package
    #[arg(long, global = true, value_name = "py:FILE", display_order = 899)]
    pub define: Vec<String>,
    /// The most bytes of one tensor
    #[arg(long, global = true, value_name = "BYTES", default_value_t = limits::DEFAULT_TENSOR_BYTES, display_order = 900)]
    pub max_tensor_bytes: usize,
}

#[derive(Subcommand)]
pub enum Command {
    /// Checks a backend on random hard cases
    #[command(after_help = "\
Examples:
  opdiff fuzz --op pool3d --dtype f16,bf16 --time 1m
  opdiff fuzz --backend lib:./mine.so --layout packed --allow rounding --save findings
  opdiff fuzz --seed 7 --cases 1000000 --shard 1/4 --json part1.json")]
    Fuzz {
        #[command(flatten)]
        backend: BackendArgs,
        #[command(flatten)]
        draw: DrawArgs,
        /// How long to draw cases for, such as 90s or 10m [default: 10s, unless --cases is given]
        #[arg(long, value_parser = parse_duration)]
        time: Option<Duration>,
        /// How many cases to check at once, each on a worker of its own [default: one for each core]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
        jobs: Option<u16>,
        #[command(flatten)]
        judge: JudgeArgs,
        #[command(flatten)]
        reports: ReportArgs,
    },
    /// Checks a backend on case files, or judges the dumps in exported folders
    #[command(
        after_help = "Examples:\n  opdiff replay corpus\n  opdiff replay model.jsonl --backend torch --shrink"
    )]
    Replay {
        /// Case files, folders of them, or - for standard input
        #[arg(required = true)]
        paths: Vec<PathBuf>,
        #[command(flatten)]
        backend: BackendArgs,
        /// Shrinks and diagnoses the cases that fail
        #[arg(long)]
        shrink: bool,
        /// The seed for inputs that have no values
        #[arg(long, default_value_t = 0)]
        seed: u64,
        /// Sends invalid calls to an outside backend too
        #[arg(long)]
        invalid: bool,
        #[command(flatten)]
        judge: JudgeArgs,
        #[command(flatten)]
        reports: ReportArgs,
    },
    /// Writes fuzz's cases as folders of raw files, with the right answers
    #[command(
        after_help = "Example:\n  opdiff export --op pool3d --cases 500 --out cases\n  (the device leaves output0.bin in each folder)\n  opdiff replay cases"
    )]
    Export {
        /// An empty or new folder; it gets 100 cases unless --cases says otherwise
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
        #[command(flatten)]
        draw: DrawArgs,
    },
    /// Runs one call on tensors from files, and writes output0.npy and so on
    #[command(
        after_help = "Example:\n  opdiff run adaptive_max_pool3d x.npy --set 'output_size=[5,12,12]' --out results"
    )]
    Run(RunArgs),
    /// Says whether the outputs that a device gave for some inputs are right
    #[command(after_help = "\
Examples:
  opdiff judge softmax dump.npz#x --output dump.npz#y --set axis=1
  opdiff judge rms_norm x.pt w.pt --output y.pt --backend lib:./mine.so --save findings")]
    Judge(DumpArgs),
    /// Shows each case's output shapes, route, path and workspace, or its refusal; runs nothing
    #[command(after_help = "Example:\n  opdiff plan model.jsonl --profile ascend910b")]
    Plan {
        /// Case files, folders of them, or - for standard input
        #[arg(required = true)]
        paths: Vec<PathBuf>,
        /// A built-in profile or a file, in place of each case's own
        #[arg(long)]
        profile: Option<String>,
    },
    /// Checks backends and then times them side by side
    #[command(after_help = "\
Examples:
  opdiff bench --against torch,onnxruntime --html speed.html
  opdiff bench --draw 100 --against torch --save drawn.jsonl
  opdiff bench --baseline pinned.json
  opdiff bench model.jsonl --backend lib:./new.so --against lib:./old.so --max-slowdown 5%")]
    Bench(BenchArgs),
    /// Measures how many planted faults the harness catches, and how fast
    #[command(after_help = "Example:\n  opdiff selftest --seeds 20 --markdown selftest.md")]
    Selftest(SelftestArgs),
    /// Merges the JSON reports of shards, or renders one again
    #[command(after_help = "Example:\n  opdiff report part*.json --html all.html")]
    Report {
        /// JSON reports of fuzz or replay, or one of bench
        #[arg(required = true)]
        paths: Vec<PathBuf>,
        #[command(flatten)]
        reports: ReportArgs,
    },
    /// Lists the operators, profiles, backends, allowances and SIMD levels, or describes one operator
    #[command(after_help = "Examples:\n  opdiff list conv2d\n  opdiff list rms_norm --stub c > mine.c")]
    List {
        /// Prints this operator's inputs, attributes and outputs
        op: Option<String>,
        /// Prints a kernel to start from instead: rust, c or python
        #[arg(long, value_name = "LANGUAGE", requires = "op", value_parser = Language::parse)]
        stub: Option<Language>,
    },
    /// Prints opdiff.h, for C kernels
    #[command(after_help = "Example:\n  opdiff header > opdiff.h")]
    Header,
    /// Serves a backend on standard input and output, for cmd:
    #[command(after_help = "Example:\n  opdiff fuzz --backend 'cmd:ssh board opdiff worker'")]
    Worker {
        #[command(flatten)]
        backend: BackendArgs,
    },
}

#[derive(Args)]
pub struct BackendArgs {
    /// reference, optimized[:LEVEL], torch[:DEVICE], onnxruntime, numpy, onednn[:FILE.so], py:FILE,
    /// lib:FILE.so, cmd:COMMAND, exec:PROGRAM or fault:NAME
    #[arg(long, default_value = "optimized")]
    pub backend: String,
    /// The longest that an outside backend may take over one call
    #[arg(long, default_value = "10s", value_parser = parse_duration)]
    pub timeout: Duration,
}

#[derive(Args)]
pub struct DrawArgs {
    /// Only these operators [default: all that the backend implements]
    #[arg(long, value_name = "NAME,..", value_delimiter = ',', value_parser = operator)]
    pub op: Vec<Operator>,
    /// The same seed gives the same cases [default: a fresh one]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// How many cases, over all operators and shards
    #[arg(long, value_name = "N")]
    pub cases: Option<u64>,
    /// Only part I of N of the seed's cases, from 1/N to N/N
    #[arg(long, value_name = "I/N", value_parser = shard)]
    pub shard: Option<Shard>,
    /// Only the calls that a built-in profile, or one in a file, accepts
    #[arg(long)]
    pub profile: Option<String>,
    /// Only inputs of these dtypes
    #[arg(long, value_name = "T,..", value_delimiter = ',', value_parser = names::dtype)]
    pub dtype: Vec<DType>,
    /// Only these formats: ND, NCDHW, NCHW, NDHWC
    #[arg(long, value_name = "F,..", value_delimiter = ',', value_parser = names::format)]
    pub format: Vec<Format>,
    /// packed, pitched (padded outer strides, packed innermost axis), channels-last or any
    #[arg(long, default_value = "any", value_parser = Layouts::parse)]
    pub layout: Layouts,
    /// all, no-nan or finite [default: all, but finite for an operator from --define]
    #[arg(long, value_parser = Values::parse)]
    pub values: Option<Values>,
    /// The most elements of a drawn tensor; lower it for a slow simulator, or raise it to 40000000 for the large tier
    #[arg(long, value_name = "N", default_value_t = MOST_ELEMENTS)]
    pub max_elements: usize,
    /// Draws invalid calls for an outside backend too, and expects refusals
    #[arg(long)]
    pub invalid: bool,
}

#[derive(Args)]
pub struct JudgeArgs {
    /// Grants allowances: rounding, narrow-accumulator, ties, nan-payload, flush-subnormals, tf32, truncating,
    /// fast-math
    #[arg(long, value_name = "A,..", value_delimiter = ',', value_parser = Allowance::parse)]
    pub allow: Vec<Allowance>,
    /// Withdraws the allowances that the backend declares
    #[arg(long, conflicts_with = "allow")]
    pub exact: bool,
    /// Accepted findings, which are counted but do not fail the run
    #[arg(long, value_name = "FILE")]
    pub known: Option<PathBuf>,
    /// Saves each finding as a case file
    #[arg(long, value_name = "DIR")]
    pub save: Option<PathBuf>,
    /// The longest that shrinking one finding may take
    #[arg(long, value_name = "TIME", default_value = "20s", value_parser = parse_duration)]
    pub shrink_time: Duration,
}

#[derive(Args, serde::Deserialize)]
#[command(next_help_heading = "Reports")]
pub struct ReportArgs {
    /// Writes everything as JSON
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
    /// Writes JUnit XML
    #[arg(long, value_name = "FILE")]
    pub junit: Option<PathBuf>,
    /// Writes a Markdown summary
    #[arg(long, value_name = "FILE")]
    pub markdown: Option<PathBuf>,
    /// Writes one self-contained HTML page
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
}

/// One call on tensors from files.
#[derive(Args)]
pub struct CallArgs {
    /// The operator
    #[arg(value_parser = operator)]
    pub op: Operator,
    /// .npy files, or NAME.safetensors#key
    #[arg(required = true)]
    pub inputs: Vec<PathBuf>,
    /// An attribute, such as kind=avg or 'kernel=[2,3,3]'
    #[arg(long, value_name = "NAME=JSON")]
    pub set: Vec<String>,
    /// What the inputs' axes mean
    #[arg(long, default_value = "ND", value_parser = names::format)]
    pub format: Format,
    /// The inputs' dtype, where .npy has no name for it
    #[arg(long, value_parser = names::dtype)]
    pub dtype: Option<DType>,
}

#[derive(Args)]
pub struct DumpArgs {
    #[command(flatten)]
    pub call: CallArgs,
    /// The file of each output in turn, or - for one that was not dumped
    #[arg(long, value_name = "FILE,..", value_delimiter = ',', required = true, allow_hyphen_values = true)]
    pub output: Vec<PathBuf>,
    /// Runs the call on this backend too, and shrinks it if it fails there
    #[arg(long)]
    pub backend: Option<String>,
    /// The longest that the backend may take over one call
    #[arg(long, default_value = "10s", value_parser = parse_duration)]
    pub timeout: Duration,
    #[command(flatten)]
    pub judge: JudgeArgs,
    #[command(flatten)]
    pub reports: ReportArgs,
}

#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    pub call: CallArgs,
    #[command(flatten)]
    pub backend: BackendArgs,
    /// The folder for the outputs
    #[arg(long, value_name = "DIR")]
    pub out: PathBuf,
}

#[derive(Args)]
pub struct SelftestArgs {
    /// How many seeds each fault is tried on
    #[arg(long, value_name = "N", default_value = "3")]
    pub seeds: NonZeroU64,
    /// The first of those seeds
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    /// The most cases to spend on one fault and seed
    #[arg(long, value_name = "N", default_value_t = 30_000)]
    pub cases: u64,
    /// How many cases each lawful kernel, and the usual practice on each fault, gets
    #[arg(long, value_name = "N", default_value_t = 3000)]
    pub side_cases: u64,
    /// The longest that shrinking one finding may take
    #[arg(long, value_name = "TIME", default_value = "500ms", value_parser = parse_duration)]
    pub shrink_time: Duration,
    /// Only faults whose names contain this
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    pub only: String,
    /// Takes the faults that need the large tier, in place of the others
    #[arg(long)]
    pub large: bool,
    /// Writes the results as JSON
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
    /// Writes the table as Markdown
    #[arg(long, value_name = "FILE")]
    pub markdown: Option<PathBuf>,
}

impl SelftestArgs {
    pub fn options(self) -> selftest::Options {
        let Self { seed, cases, side_cases, shrink_time, only, large, json, markdown, .. } = self;
        selftest::Options {
            seeds: seed..seed.saturating_add(self.seeds.get()),
            cases,
            side_cases,
            shrink_time,
            only,
            large,
            json,
            markdown,
        }
    }
}

fn shard(text: &str) -> Result<Shard> {
    let (index, count) = text.split_once('/').context("expected I/N, such as 1/4")?;
    let shard = Shard { index: index.parse()?, count: count.parse()? };
    ensure!((1..=shard.count).contains(&shard.index), "shards count from 1/N to N/N");
    Ok(shard)
}

fn operator(name: &str) -> Result<Operator> {
    Registry::in_use().named(name)
}
