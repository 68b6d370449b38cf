//! The commands that run nothing: `plan`, `list` and `header`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use opdiff_contract::profile::{Profile, Row};
use opdiff_contract::{DType, Error, Format};
use opdiff_optimized::{Level, Optimized};

use super::open::KINDS;
use super::stubs::Language;
use crate::backend::Kernels;
use crate::case::profile;
use crate::case::read::{self, Found};
use crate::case::{Allowance, Names, Schema};
use crate::faults;
use crate::operator::Case;
use crate::operator::{Registry, mistake};
use crate::report::render::Table;
use crate::terminal::{complain, say};
use crate::text::listed;

pub fn plan(paths: &[PathBuf], profile: Option<&str>) -> Result<u8> {
    let profile = profile.map(|name| profile::find(name, Path::new(""), Registry::in_use())).transpose()?;
    let mut status = 0;
    for found in read::all(paths, Registry::in_use()) {
        match found {
            Ok(Found { origin, mut case }) => {
                case.profile = profile.clone().or(case.profile);
                let planned = planned(&case).unwrap_or_else(|error| format!("refused: {error}"));
                say(format_args!(
                    "{}: {}\n  {planned}",
                    case.name.as_ref().unwrap_or(&origin),
                    case.summary()
                ));
            }
            Err(error) => {
                complain(format_args!("{error:#}"));
                status = 2;
            }
        }
    }
    Ok(status)
}

fn planned(case: &Case) -> Result<String, Error> {
    let request = case.request();
    case.admit(&request)?;
    let route = case
        .profile
        .as_deref()
        .unwrap_or(&Profile::built_in()[0])
        .route(case.op.name(), &request.valid()?.facts());
    let planned = format!("outputs {}; route {}", listed(&request.outputs), route.unwrap_or("none"));
    Ok(match Kernels::of_typed(Optimized::new()).plan(&request) {
        Err(Error::Unsupported(_)) => format!("{planned}; no optimized kernel"),
        plan => plan.map(|plan| {
            format!(
                "{planned}; path {}; workspace {} bytes",
                plan.path().unwrap_or("none"),
                plan.workspace_bytes()
            )
        })?,
    })
}

/// `opdiff.h`, with a declaration for each built-in operator.
pub fn header() -> String {
    let (header, last) = (include_str!("../../include/opdiff.h"), "OPDIFF_DECLARE(less_equal)\n");
    let others = Registry::in_use().iter().filter(|op| !op.definition().is_typed());
    header.replace(
        last,
        &others.fold(last.to_owned(), |lines, op| format!("{lines}OPDIFF_DECLARE({})\n", op.name())),
    )
}

pub fn describe(name: &str, stub: Option<Language>) -> Result<u8> {
    let op = Registry::in_use().named(name)?;
    op.definition().check().map_err(mistake)?;
    if let Some(language) = stub {
        say(language.stub(&op).trim_end());
        return Ok(0);
    }
    say(format_args!("{}: {}", op.name(), listed(op.dtypes())));
    op.definition().describe().iter().for_each(|(name, takes)| say(format_args!("  {name:<16} {takes}")));
    for (n, output) in op.definition().outline().iter().flat_map(|outline| &outline.outputs).enumerate() {
        say(format_args!("  {:<16} {}", format!("output {n}"), output.written));
    }
    op.definition().rules().iter().for_each(|rule| say(format_args!("  {:<16} {rule}", "valid only if")));
    say(format_args!("Facts for profiles and known findings: {}", listed(op.fact_names())));
    say(format_args!("A kernel to start from: opdiff list {} --stub rust|c|python", op.name()));
    Ok(0)
}

pub fn list() -> u8 {
    say("Operators; `opdiff list NAME` describes one");
    for op in Registry::in_use().iter() {
        // A typed operator describes only its attributes.
        let inputs = op.definition().is_typed().then(|| "…".into());
        let takes = inputs.into_iter().chain(op.definition().describe().into_iter().map(|each| each.0));
        say(format_args!("  {}({})", op.name(), listed(takes)));
    }

    let profiles = Profile::built_in();
    let mut matrix = Table::new(
        ["operator"].into_iter().chain(profiles.iter().map(|profile| profile.name.as_str())),
        usize::MAX,
    );
    let support = |rows: &[Row]| match rows {
        [] => "-",
        _ if rows.iter().any(Row::is_empty) => "all",
        _ => "some",
    };
    // The built-in profiles have rows only for the typed operators, and `any` accepts all.
    Registry::in_use().iter().filter(|op| op.definition().is_typed()).for_each(|op| {
        matrix.push(
            [op.name()].into_iter().chain(profiles.iter().map(|profile| support(profile.rows(op.name())))),
        )
    });
    say(format_args!("\nProfiles: the valid calls that each accepts\n{matrix}"));
    for profile in profiles.iter().filter(|profile| profile.accepts.is_some()) {
        say(format_args!(
            "\n  {}",
            [std::slice::from_ref(&profile.name), &profile.aliases].concat().join(", also called ")
        ));
        for (op, row) in Registry::in_use()
            .iter()
            .flat_map(|op| profile.rows(op.name()).iter().map(move |row| (op.name(), row)))
            .filter(|each| !each.1.is_empty())
        {
            say(format_args!(
                "    {op}: {}",
                listed(row.iter().map(|(fact, condition)| format!("{fact} {condition}")))
            ));
        }
    }

    say(format_args!("\nDtypes: {}", listed(DType::ALL)));
    say(format_args!("Formats: {}", listed(Format::ALL)));
    say(format_args!("Allowances: {}", listed(Allowance::ALL)));
    say(format_args!("Backends: {}", listed(KINDS.map(|(kind, rest)| format!("{kind}{rest}")))));
    say(format_args!("SIMD levels of this processor: {}", listed(Level::available())));
    say(format_args!(
        "Planted faults and lawful kernels, for fault:NAME: {}",
        listed(faults::all().map(|fault| fault.name))
    ));
    0
}
