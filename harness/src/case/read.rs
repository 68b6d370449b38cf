//! Reads cases from files and folders. Every error names the file and the field.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use opdiff_contract::{Spec, Status};
use serde_json::{Value, json};

use super::find::{Syntax, case_files};
use super::json::{Json, read_text, within};
use super::{Allowance, Attrs, Case, Form, Names, Schema, Share, Tensor, element, files, profile};
use crate::{limits, names};

/// A case, and the file and line that it came from.
pub struct Found<O> {
    pub origin: String,
    pub case: Case<O>,
}

/// The cases under `paths`, a file at a time. A bad file or line is an error in its place.
pub fn all<N: Names>(paths: &[PathBuf], ops: &N) -> impl Iterator<Item = Result<Found<N::Op>>> {
    let files = paths.iter().flat_map(|path| match case_files(path) {
        Ok(files) if files.is_empty() => {
            vec![Err(anyhow!("{}: no .json or .jsonl file here", path.display()))]
        }
        Ok(files) => files.into_iter().map(Ok).collect(),
        Err(error) => vec![Err(error.context(path.display().to_string()))],
    });
    files.flat_map(|file| {
        let (cases, error) = match file.and_then(|file| in_file(&file, ops)) {
            Ok(cases) => (Some(cases), None),
            Err(error) => (None, Some(Err(error))),
        };
        cases.into_iter().flatten().chain(error)
    })
}

fn in_file<'a, N: Names>(
    path: &Path,
    ops: &'a N,
) -> Result<impl Iterator<Item = Result<Found<N::Op>>> + use<'a, N>> {
    let name = path.display().to_string();
    let text = read_text(path).context(name.clone())?;
    let is_lines =
        Syntax::of(path).map_or_else(|| Json::parse(&text).is_err(), |syntax| syntax == Syntax::Lines);
    let cases = in_text(&text, is_lines, &name, path.parent().unwrap_or(Path::new("")), ops);
    ensure!(cases.len() > 0, "{name}: holds no case");
    Ok(cases)
}

/// The cases of one document, or of one document a line. A case's values are read only when it is reached.
pub fn in_text<'a, N: Names>(
    text: &str,
    is_lines: bool,
    name: &str,
    folder: &Path,
    ops: &'a N,
) -> impl ExactSizeIterator<Item = Result<Found<N::Op>>> + use<'a, N> {
    let folder = folder.to_owned();
    documents(text, is_lines, name).into_iter().map(move |(origin, json)| {
        let case = json.and_then(|json| case(&json, &folder, ops)).context(origin.clone())?;
        Ok(Found { origin, case })
    })
}

/// Each case's origin and JSON.
fn documents(text: &str, is_lines: bool, name: &str) -> Vec<(String, Result<Json>)> {
    let document = |origin: String, text: &str| match Json::parse(text) {
        Ok(Json::List(items)) => {
            items.into_iter().enumerate().map(|(n, item)| (format!("{origin}[{n}]"), Ok(item))).collect()
        }
        json => vec![(origin, json)],
    };
    if !is_lines {
        return document(name.into(), text);
    }
    let is_blank = |line: &str| {
        line.starts_with('#') || Json::parse(&format!("[{line}\n]")).is_ok_and(|json| json.items().is_empty())
    };
    let lines =
        text.lines().map(str::trim).zip(1..).filter(|(line, _)| line.starts_with('{') || !is_blank(line));
    lines
        .flat_map(|(line, number)| document(format!("{name}:{number}"), line.trim_end_matches(',')))
        .collect()
}

pub fn case<N: Names>(json: &Json, folder: &Path, ops: &N) -> Result<Case<N::Op>> {
    let fields = json.versioned(&[
        "name",
        "op",
        "attrs",
        "inputs",
        "outputs",
        "in_place",
        "profile",
        "expect",
        "allow",
        "expect_error",
        "breaks",
        "earlier",
        "concurrent",
        "dumps",
    ])?;
    let op = fields.required("op", |op| ops.named(op.text()?))?;
    let tensors = |key, values| fields.optional(key, |list| list.each(|json| tensor(json, folder, values)));
    let statuses = [("param_invalid", Status::ParamInvalid), ("param_nullptr", Status::ParamNullptr)];
    let case = Case {
        name: fields.optional("name", Json::text)?.map(str::to_owned),
        attrs: fields.optional("attrs", |json| attrs(&op, json))?.unwrap_or_default(),
        op,
        inputs: tensors("inputs", Values::Optional)?.context("inputs: missing")?,
        outputs: tensors("outputs", Values::Forbidden)?,
        shares: fields.required("inputs", shares)?,
        in_place: fields.optional("in_place", Json::flag)?.unwrap_or(false),
        profile: fields.optional("profile", |json| {
            json.text().map_or_else(|_| profile::read(json, ops), |name| profile::find(name, folder, ops))
        })?,
        expect: fields.optional("expect", |list| {
            list.each(|json| {
                if *json == Json::Null {
                    Ok(Tensor::unrecorded())
                } else {
                    tensor(json, folder, Values::Required)
                }
            })
        })?,
        allow: fields
            .optional("allow", |list| list.each(|name| Allowance::parse(name.text()?)))?
            .unwrap_or_default(),
        expect_error: fields
            .optional("expect_error", |name| names::pick("status", name.text()?, statuses))?,
        breaks: fields.optional("breaks", Json::text)?.map(str::to_owned),
        earlier: fields
            .optional("earlier", |list| list.each(|json| case(json, folder, ops)))?
            .unwrap_or_default(),
        concurrent: fields.optional("concurrent", Json::flag)?.unwrap_or(false),
        dumps: fields.optional("dumps", |path| Ok(folder.join(path.text()?)))?,
    };
    ensure!(
        case.expect.is_none() || case.expect_error.is_none(),
        "expect_error: a refused call has no answer to `expect`"
    );
    ensure!(
        case.breaks.is_none() || case.expect_error.is_some(),
        "breaks: only a case with `expect_error` breaks a rule"
    );
    ensure!(
        case.expect.as_ref().is_none_or(|expect| expect.iter().any(|output| output.data.is_some())),
        "expect: the list is empty"
    );
    let has_values = case.inputs.iter().all(|input| input.data.is_some() || input.spec.is_empty());
    ensure!(
        case.expect.is_none() || has_values,
        "expect: a recorded answer needs `data` or `file` on every input"
    );
    ensure!(
        case.earlier.iter().all(|earlier| earlier.earlier.is_empty()),
        "earlier: list all earlier calls here, not inside each other"
    );
    case.check_shares()?;
    let mut settled = case.clone();
    settled.settle();
    ensure!(
        case.shares.is_empty() || settled.inputs == case.inputs,
        "inputs: those that share a storage put different values at one address"
    );
    Ok(case)
}

fn shares(inputs: &Json) -> Result<Vec<Share>> {
    let place = |json: &Json| {
        let fields = json.fields("field", &["input", "at"])?;
        Ok((fields.required("input", Json::integer)?, fields.optional("at", Json::integer)?.unwrap_or(0)))
    };
    let places = inputs.each(|input| input.fields("field", &INPUT_FIELDS)?.optional("shares", place))?;
    let share = |(input, place): (usize, Option<_>)| place.map(|(host, at)| Share { input, host, at });
    Ok(places.into_iter().enumerate().filter_map(share).collect())
}

/// Attributes in their canonical spelling. Whether they obey the rules is for the operator to say.
pub fn attrs(op: &impl Schema, json: &Json) -> Result<Attrs> {
    let names: Vec<_> = op.attributes().iter().map(|attribute| attribute.name.as_str()).collect();
    let fields = json.fields("attribute", &names)?;
    let mut attrs = Attrs::new();
    for attribute in op.attributes() {
        let value = fields
            .optional(&attribute.name, |json| attribute_value(&attribute.name, &attribute.form, json))?;
        attrs.extend(value.map(|value| (attribute.name.clone(), value)));
    }
    Ok(attrs)
}

fn attribute_value(name: &str, form: &Form, json: &Json) -> Result<Value> {
    Ok(match form {
        Form::Int => json.integer::<i64>()?.into(),
        Form::Real => json.real()?.into(),
        Form::Ints => json.each(Json::integer::<i64>)?.into(),
        Form::Flag => json.flag()?.into(),
        Form::DType => json!(names::dtype(json.text()?)?),
        Form::Word(words) => names::word(name, json.text()?, words)?.into(),
        Form::Quant => {
            let fields = json.fields("field", &["scale", "zero_point"])?;
            let scale = fields.required("scale", |scale| match scale {
                Json::Int(_) | Json::Float(_) => Ok(scale.to_value()),
                Json::Text(word) if word.parse::<f64>().is_ok_and(|number| !number.is_finite()) => {
                    Ok(scale.to_value())
                }
                _ => Err(scale.not("a number")),
            })?;
            json!({"scale": scale, "zero_point": fields.required("zero_point", Json::integer::<i64>)?})
        }
    })
}

#[derive(Clone, Copy, PartialEq)]
enum Values {
    Optional,
    Required,
    Forbidden,
}

/// Any other tensor has all but the last.
const INPUT_FIELDS: [&str; 8] = ["dtype", "shape", "format", "strides", "offset", "data", "file", "shares"];

fn tensor(json: &Json, folder: &Path, values: Values) -> Result<Tensor> {
    let fields = json.fields("field", &INPUT_FIELDS[..7 + usize::from(values == Values::Optional)])?;
    let dtype = fields.optional("dtype", |name| names::dtype(name.text()?))?;
    let shape = fields.optional("shape", |list| list.each(Json::integer::<usize>))?;
    let (data, file) = (fields.optional("data", Ok)?, fields.optional("file", Json::text)?);
    match (data.is_some(), file.is_some(), values) {
        (true, true, _) => bail!("give `data` or `file`, not both"),
        (false, false, Values::Required) => bail!("data: missing"),
        (true, _, Values::Forbidden) | (_, true, Values::Forbidden) => {
            bail!("a supplied output has no values; answers go in `expect`")
        }
        _ => {}
    }
    let mut tensor = match file {
        Some(file) => {
            let read = if values == Values::Required { files::read } else { files::read_input };
            read(&folder.join(file), dtype, shape.as_deref()).map_err(|error| within("file", error))?
        }
        None => {
            let spec = Spec::new(dtype.context("dtype: missing")?, shape.context("shape: missing")?);
            let data = fields.optional("data", |data| element::read_all(data, &spec))?;
            Tensor { spec, offset: 0, data: data.map(Into::into) }
        }
    };
    tensor.spec.format = fields.optional("format", |name| names::format(name.text()?))?.unwrap_or_default();
    tensor.offset = fields.optional("offset", Json::integer::<u8>)?.unwrap_or(0).into();
    if let Some(strides) = fields.optional("strides", |list| list.each(Json::integer::<isize>))? {
        ensure!(
            strides.len() == tensor.spec.rank(),
            "strides: {} values for shape {:?}",
            strides.len(),
            tensor.spec.shape
        );
        tensor.spec.strides = strides;
    }
    if values == Values::Optional
        && tensor.data.is_some()
        && tensor.spec.check().is_ok()
        && !tensor.spec.is_disjoint()
    {
        limits::tensor_bytes(&tensor.spec).and_then(limits::memory).context("strides")?;
        ensure!(
            tensor.clone().consistent() == tensor,
            "data: the strides put different values at one address"
        );
    }
    Ok(tensor)
}
