//! Reads a user's profile, and the rows of conditions that known findings share with it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use opdiff_contract::profile::{Condition, Profile, Row};
use serde_json::{Value, json};

use super::json::{Json, read_text};
use super::{Form, Names, Schema};
use crate::names;

/// A built-in profile by name, or one in a file, relative to `folder`.
pub fn find(given: &str, folder: &Path, ops: &impl Names) -> Result<Arc<Profile>> {
    if given.contains(['.', '/']) {
        let path = folder.join(given);
        return read_text(&path)
            .and_then(|text| read(&Json::parse(&text)?, ops))
            .with_context(|| path.display().to_string());
    }
    let by_name = Profile::built_in()
        .iter()
        .flat_map(|profile| profile.aliases.iter().chain([&profile.name]).map(move |name| (name, profile)));
    Ok(Arc::new(names::pick("profile", given, by_name)?.clone()))
}

pub fn read<N: Names>(json: &Json, ops: &N) -> Result<Arc<Profile>> {
    let fields = json.versioned(&["name", "aliases", "accepts", "routes"])?;
    let route = |op: &N::Op, json: &Json| {
        let fields = json.fields("field", &["when", "route"])?;
        let when = fields.optional("when", |when| read_row(op, when))?.unwrap_or_default();
        Ok(json!({"when": when, "route": fields.optional("route", Json::text)?}))
    };
    let profile = json!({
        "name": fields.optional("name", Json::text)?.unwrap_or("the profile"),
        "accepts": fields.optional("accepts", |accepts| by_operator(accepts, ops, read_row))?,
        "routes": fields.optional("routes", |routes| by_operator(routes, ops, route))?.unwrap_or_default(),
    });
    Ok(Arc::new(serde_json::from_value(profile)?))
}

fn by_operator<N: Names, T>(
    json: &Json,
    ops: &N,
    read: impl Fn(&N::Op, &Json) -> Result<T>,
) -> Result<BTreeMap<String, Vec<T>>> {
    let mut lists = BTreeMap::new();
    for (name, list) in json.entries()? {
        let op = ops.named(name)?;
        let repeated = lists
            .insert(op.name().to_owned(), list.each(|item| read(&op, item)).context(op.name().to_owned())?)
            .is_some();
        ensure!(!repeated, "{} is given twice; put its rows in one list", op.name());
    }
    Ok(lists)
}

pub fn read_row(op: &impl Schema, json: &Json) -> Result<Row> {
    let facts = op.fact_names();
    let facts: Vec<_> = facts.iter().map(String::as_str).collect();
    let fields = json.fields("fact", &facts)?;
    let mut row = Row::new();
    for fact in facts {
        row.extend(
            fields
                .optional(fact, |json| read_condition(op, fact, json))?
                .map(|condition| (fact.into(), condition)),
        );
    }
    Ok(row)
}

fn read_condition(op: &impl Schema, fact: &str, json: &Json) -> Result<Condition> {
    const BOUNDS: [&str; 3] = ["min", "max", "multiple_of"];
    let form =
        op.attributes().iter().find(|attribute| attribute.name == fact).map(|attribute| &attribute.form);
    if let Json::Object(_) = json {
        let fields = json.fields("bound", &[&BOUNDS[..], &["each"]].concat())?;
        if let Some(each) =
            fields.optional("each", |list| list.each(|json| read_condition(op, fact, json)))?
        {
            ensure!(form == Some(&Form::Ints), "each: {fact} is no list");
            ensure!(json.entries()?.len() == 1, "each: put the bounds inside its list");
            return Ok(Condition::Each { each });
        }
        let bounds = BOUNDS.map(|key| Ok((key, fields.optional(key, Json::integer::<i64>)?)));
        return Ok(Condition::try_from(bounds.into_iter().collect::<Result<Value>>()?)?);
    }
    let value = |item: &Json| match (fact, form, item) {
        ("dtype", ..) | (_, Some(Form::DType), _) => Ok(json!(names::dtype(item.text()?)?)),
        ("format", ..) => Ok(json!(names::format(item.text()?)?)),
        (_, Some(Form::Word(words)), _) => Ok(json!(names::word(fact, item.text()?, words)?)),
        (_, Some(Form::Flag), _) => Ok(json!(item.flag()?)),
        (_, Some(Form::Real), _) => Ok(json!(item.real()?)),
        (_, _, Json::Bool(_) | Json::Null) => Ok(item.to_value()),
        _ => Ok(json!(item.integer::<i64>()?)),
    };
    Ok(Condition::OneOf(json.each(value)?))
}
