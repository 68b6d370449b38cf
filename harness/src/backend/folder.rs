//! A call as a folder of flat text and raw files, for targets that only read and write files.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use anyhow::Result;
use serde_json::Value;

use super::{Job, Outcome, Session, status_error};
use crate::case::Kind;
use crate::case::{Attrs, Tensor, files, write};
use crate::operator::Case;

use crate::disk;
use crate::operator::Request;

/// An attribute's value without nesting.
pub enum Flat {
    Ints(Vec<i64>),
    Real(f64),
    Text(String),
}

/// Flags become 0 or 1, null is left out, and an object's fields get dotted names.
pub fn flatten(attrs: &Attrs) -> Vec<(String, Flat)> {
    let flat = |(name, value): (&String, &Value)| match value {
        Value::Null => Vec::new(),
        Value::Object(fields) => {
            flatten(fields).into_iter().map(|(field, value)| (format!("{name}.{field}"), value)).collect()
        }
        Value::Array(list) => {
            vec![(name.clone(), Flat::Ints(list.iter().filter_map(Value::as_i64).collect()))]
        }
        Value::Bool(flag) => vec![(name.clone(), Flat::Ints(vec![i64::from(*flag)]))],
        Value::Number(number) => vec![(
            name.clone(),
            number.as_i64().map_or(Flat::Real(number.as_f64().unwrap_or_default()), |n| Flat::Ints(vec![n])),
        )],
        Value::String(text) => {
            vec![(name.clone(), text.parse().map_or(Flat::Text(text.clone()), Flat::Real))]
        }
    };
    attrs.iter().flat_map(flat).collect()
}

/// One `name value…` to a line: the operator, its attributes, and each tensor's dtype, format and shape.
fn describe(request: &Request) -> Result<String> {
    fn spaced(values: &[impl ToString]) -> String {
        values.iter().flat_map(|value| [" ".into(), value.to_string()]).collect()
    }
    let mut text = format!("op {}\n", request.op.name());
    for (name, value) in flatten(&request.attrs()) {
        match value {
            Flat::Ints(list) => writeln!(text, "{name}{}", spaced(&list))?,
            Flat::Real(number) => writeln!(text, "{name} {number:?}")?,
            Flat::Text(word) => writeln!(text, "{name} {word}")?,
        }
    }
    for (role, specs) in [("input", &request.inputs), ("output", &request.outputs)] {
        for (n, spec) in specs.iter().enumerate() {
            writeln!(
                text,
                "{role}{n}.dtype {}\n{role}{n}.format {}\n{role}{n}.shape{}",
                spec.dtype,
                spec.format,
                spaced(&spec.shape)
            )?;
        }
    }
    Ok(text)
}

/// Writes `attrs.txt`, the inputs, any answer the case expects, and last `case.json`.
pub fn write(case: &Case, folder: &Path) -> Result<()> {
    disk::write(&folder.join("attrs.txt"), describe(&case.request())?)?;
    let numbered = |role, tensors: &[Tensor]| {
        (0..).zip(tensors.to_vec()).map(move |(n, tensor)| (format!("{role}{n}.bin"), tensor))
    };
    let files: Vec<_> = numbered("input", &case.inputs)
        .chain(numbered("expected", case.expect.as_deref().unwrap_or_default()))
        .collect();
    let files: Vec<_> = files.into_iter().filter(|(_, tensor)| tensor.data.is_some()).collect();
    files.iter().try_for_each(|(name, tensor)| disk::write(&folder.join(name), tensor.bytes()))?;
    let mut names = files.into_iter().map(|(name, _)| name);
    let mut json = write::with_files(case, &mut |_| names.next());
    json["dumps"] = ".".into();
    disk::write(&folder.join("case.json"), format!("{json}\n"))
}

/// The outputs that a target has left in a folder, standing in for a kernel.
pub struct Dumps<'a>(pub &'a Path);

impl Session for Dumps<'_> {
    fn run(&mut self, _: usize, job: &mut Job) -> Result<Outcome> {
        if let Ok(text) = fs::read_to_string(self.0.join("status.txt")) {
            let (code, message) =
                text.trim().split_once(char::is_whitespace).unwrap_or((text.trim(), "from status.txt"));
            match code.parse().map(|code| status_error(code, message)) {
                Ok(Ok(())) => {}
                Ok(Err(error)) => return Ok(error.into()),
                Err(_) => {
                    return Ok(Outcome::Fault(
                        Kind::Garbled,
                        format!("status.txt must start with a number, not {code:.40?}"),
                    ));
                }
            }
        }
        let regions = job.regions.iter_mut().flatten().skip(job.request.inputs.len());
        for (n, (region, spec)) in regions.zip(&job.request.outputs).enumerate() {
            let path = self.0.join(format!("output{n}.bin"));
            if !path.exists() {
                return Ok(Outcome::Fault(
                    Kind::MissingDump,
                    format!("left neither output{n}.bin nor a status.txt"),
                ));
            }
            match files::read(&path, Some(spec.dtype), Some(&spec.shape)) {
                Ok(dump) => Tensor { spec: spec.clone(), ..dump }.scatter(region.output()),
                Err(error) => {
                    return Ok(Outcome::Fault(
                        Kind::WrongOutput,
                        format!("output{n}.bin: {}", error.root_cause()),
                    ));
                }
            }
        }
        Ok(Outcome::done())
    }
}
