//! JSON5 text as a tree that keeps what `serde_json::Value` loses: NaN, infinities and repeated keys.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use super::VERSION;
use crate::{limits, names};

#[derive(Clone, Debug, PartialEq)]
pub enum Json {
    Null,
    Bool(bool),
    Int(i128),
    Float(f64),
    Text(String),
    List(Vec<Json>),
    Object(Vec<(String, Json)>),
}

/// The text of a file, without a byte-order mark. `-` is standard input.
pub fn read_text(path: &Path) -> Result<String> {
    if path == Path::new("-") {
        return read_limited(std::io::stdin());
    }
    let file = File::open(path)?;
    check_length(file.metadata()?.len())?;
    read_limited(file)
}

fn read_limited(source: impl Read) -> Result<String> {
    let mut text = String::new();
    source.take(limits::CASE_TEXT + 1).read_to_string(&mut text).context("cannot be read as UTF-8 text")?;
    check_length(text.len() as u64)?;
    Ok(text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text))
}

fn check_length(bytes: u64) -> Result<()> {
    let most = limits::CASE_TEXT;
    ensure!(bytes <= most, "longer than the limit of {most} bytes; put the values in a `file`");
    Ok(())
}

impl Json {
    pub fn parse(text: &str) -> Result<Self> {
        // Each value becomes a node of a list that doubles as it grows, and is then read into a tensor.
        let values = text.bytes().filter(|&byte| byte == b',').count();
        limits::memory(values * 3 * size_of::<Self>()).with_context(|| {
            format!("about {values} values are too many to read inline; put them in a `file`")
        })?;
        Ok(json5::from_str(text)?)
    }

    /// An error that says what was found instead of `wanted`.
    pub fn not(&self, wanted: &str) -> anyhow::Error {
        match self {
            Self::List(_) => anyhow!("expected {wanted}, got a list"),
            Self::Object(_) => anyhow!("expected {wanted}, got an object"),
            other => anyhow!("expected {wanted}, got {:.60}", other.to_value().to_string()),
        }
    }

    pub fn text(&self) -> Result<&str> {
        if let Self::Text(text) = self { Ok(text) } else { Err(self.not("a string")) }
    }

    pub fn flag(&self) -> Result<bool> {
        match *self {
            Self::Bool(flag) => Ok(flag),
            Self::Int(number @ (0 | 1)) => Ok(number == 1),
            _ => Err(self.not("true or false")),
        }
    }

    /// An integer, also if it is written as `2.0`.
    pub fn integer<T: TryFrom<i128>>(&self) -> Result<T> {
        let number = match *self {
            Self::Int(number) => number,
            Self::Float(number) if number.fract() == 0.0 && number.abs() <= 2f64.powi(53) => number as i128,
            _ => return Err(self.not("an integer")),
        };
        T::try_from(number).map_err(|_| anyhow!("{number} is out of range"))
    }

    /// A finite number.
    pub fn real(&self) -> Result<f64> {
        match *self {
            Self::Int(number) => Ok(number as f64),
            Self::Float(number) if number.is_finite() => Ok(number),
            _ => Err(self.not("a finite number")),
        }
    }

    /// The items of a list; anything else stands for a list of itself.
    pub fn items(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { std::slice::from_ref(self) }
    }

    /// Reads each of [`Json::items`].
    pub fn each<T>(&self, mut read: impl FnMut(&Self) -> Result<T>) -> Result<Vec<T>> {
        self.items()
            .iter()
            .enumerate()
            .map(|(n, item)| read(item).map_err(|error| within(&format!("[{n}]"), error)))
            .collect()
    }

    pub fn entries(&self) -> Result<&[(String, Self)]> {
        if let Self::Object(entries) = self { Ok(entries) } else { Err(self.not("an object")) }
    }

    /// An object's fields, each of which must be one of `known`, once.
    pub fn fields<'a>(&'a self, what: &str, known: &[&'a str]) -> Result<Fields<'a>> {
        let mut fields = Vec::new();
        for (key, value) in self.entries()? {
            let key = names::pick(what, key, known.iter().map(|&word| (word, word)))?;
            ensure!(fields.iter().all(|&(earlier, _)| earlier != key), "{what} {key:?} is given twice");
            fields.push((key, value));
        }
        Ok(Fields(fields))
    }

    /// The fields of a whole document, once its version is known to be one that this release reads.
    pub fn versioned<'a>(&'a self, known: &[&'a str]) -> Result<Fields<'a>> {
        if let Some((_, version)) =
            self.entries()?.iter().find(|(key, _)| key.eq_ignore_ascii_case("version"))
        {
            match version.integer().context("version")? {
                VERSION => {}
                newer @ VERSION.. => {
                    bail!("version: {newer} is newer than {VERSION}, which this opdiff reads; upgrade opdiff")
                }
                other => bail!("version: there is no version {other}"),
            }
        }
        self.fields("field", &[known, &["version"]].concat())
    }

    /// Numbers that JSON cannot hold become strings.
    pub fn to_value(&self) -> Value {
        match self {
            Self::Null => Value::Null,
            Self::Bool(flag) => (*flag).into(),
            Self::Int(number) => {
                serde_json::Number::from_i128(*number).map_or((*number as f64).into(), Value::Number)
            }
            Self::Float(number) if number.is_finite() => (*number).into(),
            Self::Float(number) => number.to_string().to_lowercase().into(),
            Self::Text(text) => text.as_str().into(),
            Self::List(items) => items.iter().map(Self::to_value).collect(),
            Self::Object(entries) => entries.iter().map(|(key, value)| (key, value.to_value())).collect(),
        }
    }
}

/// An error in the field at a path such as `inputs[0].dtype`.
#[derive(Debug)]
struct InField {
    path: String,
    cause: anyhow::Error,
}

impl fmt::Display for InField {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {:#}", self.path, self.cause)
    }
}

impl std::error::Error for InField {}

/// Puts `step`, a key or an `[index]`, at the front of the error's path.
pub fn within(step: &str, error: anyhow::Error) -> anyhow::Error {
    // An error that has been given a file's name since is about another document.
    let inner = if error.chain().count() == 1 { error.downcast() } else { Err(error) };
    match inner {
        Ok(InField { path, cause }) => {
            InField { path: format!("{step}{}{path}", if path.starts_with('[') { "" } else { "." }), cause }
                .into()
        }
        Err(cause) => InField { path: step.into(), cause }.into(),
    }
}

/// The fields of an object. Null is the same as absent, and errors name their field.
pub struct Fields<'a>(Vec<(&'a str, &'a Json)>);

impl<'a> Fields<'a> {
    pub fn optional<T>(&self, key: &str, read: impl FnOnce(&'a Json) -> Result<T>) -> Result<Option<T>> {
        let given = self.0.iter().find(|&&(own, value)| own == key && *value != Json::Null);
        given.map(|(_, value)| read(value).map_err(|error| within(key, error))).transpose()
    }

    pub fn required<T>(&self, key: &str, read: impl FnOnce(&'a Json) -> Result<T>) -> Result<T> {
        self.optional(key, read)?.ok_or_else(|| within(key, anyhow!("missing")))
    }
}

impl<'de> de::Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Depth(0).deserialize(deserializer)
    }
}

/// The parser itself would recurse until the stack ran out.
#[derive(Clone, Copy)]
struct Depth(usize);

impl<'de> DeserializeSeed<'de> for Depth {
    type Value = Json;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Json, D::Error> {
        if self.0 > limits::NESTING {
            return Err(de::Error::custom(format!("nested deeper than the limit of {}", limits::NESTING)));
        }
        deserializer.deserialize_any(self)
    }
}

macro_rules! leaves {
    ($($method:ident($type:ty) => $variant:ident,)*) => {$(
        fn $method<E>(self, value: $type) -> Result<Json, E> {
            Ok(Json::$variant(value.into()))
        }
    )*};
}

impl<'de> Visitor<'de> for Depth {
    type Value = Json;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a JSON value")
    }

    leaves! {
        visit_bool(bool) => Bool,
        visit_i64(i64) => Int,
        visit_u64(u64) => Int,
        visit_i128(i128) => Int,
        visit_f64(f64) => Float,
        visit_str(&str) => Text,
    }

    fn visit_u128<E>(self, value: u128) -> Result<Json, E> {
        Ok(value.try_into().map_or(Json::Float(value as f64), Json::Int))
    }

    fn visit_unit<E>(self) -> Result<Json, E> {
        Ok(Json::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Json, A::Error> {
        std::iter::from_fn(|| list.next_element_seed(Self(self.0 + 1)).transpose())
            .collect::<Result<_, _>>()
            .map(Json::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Json, A::Error> {
        let mut entries = Vec::new();
        while let Some(key) = object.next_key()? {
            entries.push((key, object.next_value_seed(Self(self.0 + 1))?));
        }
        Ok(Json::Object(entries))
    }
}
