//! The commands that run nothing: `plan` and `list`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use opdiff_contract::ops::Form;
use opdiff_contract::profile::{Profile, Row};
use opdiff_optimized::{Level, Optimized};

use super::{complain, say};
use crate::backend::open::KINDS;
use crate::case::read::{self, Found};
use crate::case::{Case, profile};
use crate::names::listed;
use crate::operators::{Operator, all_kernels};
use crate::report::render::Table;
use crate::{Allowance, DType, Format, faults};

pub fn plan(paths: &[PathBuf], profile: Option<&str>) -> Result<u8> {
    let profile = profile.map(|name| profile::find(name, Path::new(""))).transpose()?;
    let mut status = 0;
    for found in read::all(paths) {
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

fn planned(case: &Case) -> Result<String, crate::Error> {
    let request = case.request();
    case.admit(&request)?;
    let route = case
        .profile
        .as_deref()
        .unwrap_or(&Profile::built_in()[0])
        .route(case.op.name, &request.valid()?.facts());
    let plan = all_kernels(Optimized::new()).plan(&request)?;
    let (outputs, route, path) =
        (listed(&request.outputs), route.unwrap_or("none"), plan.path().unwrap_or("none"));
    Ok(format!("outputs {outputs}; route {route}; path {path}; workspace {} bytes", plan.workspace_bytes()))
}

pub fn list() -> u8 {
    say("Operators");
    for op in Operator::ALL {
        say(format_args!("  {}: {}", op.name, listed(op.dtypes)));
        for attribute in op.attributes {
            let form = match attribute.form {
                Form::Ints => "a list of integers".into(),
                Form::Flag => "true or false".into(),
                Form::DType => "a dtype".into(),
                Form::Word(words) => words.join(" | "),
                _ => "{scale, zero_point}".into(),
            };
            say(format_args!(
                "    {:<16} {form}{}",
                attribute.name,
                if attribute.required { ", required" } else { "" }
            ));
        }
        say(format_args!("    facts for profiles: {}", listed((op.fact_names)())));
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
    Operator::ALL.iter().for_each(|op| {
        matrix
            .push([op.name].into_iter().chain(profiles.iter().map(|profile| support(profile.rows(op.name)))))
    });
    say(format_args!("\nProfiles: the valid calls that each accepts\n{matrix}"));
    for profile in profiles.iter().filter(|profile| profile.accepts.is_some()) {
        say(format_args!(
            "\n  {}",
            [std::slice::from_ref(&profile.name), &profile.aliases].concat().join(", also called ")
        ));
        for (op, row) in Operator::ALL
            .iter()
            .flat_map(|op| profile.rows(op.name).iter().map(move |row| (op.name, row)))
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
