//! Operators that are declared by another language.

use std::sync::Arc;

use anyhow::{Context, Result};
use opdiff_contract::DType;
use serde::Deserialize;
use serde_json::Value;

use super::Call;
use crate::check::check_size;

use crate::generate::Scope;
use crate::names;
use crate::operator::{Answer, Attr, Bound, Foreign, Input, Operator, Registry, mistake};

#[derive(Deserialize)]
struct Declaration {
    name: String,
    dtypes: Vec<String>,
    inputs: Vec<(String, Operand)>,
    attrs: Vec<(String, Takes)>,
}

#[derive(Deserialize)]
struct Operand {
    shape: String,
    dtype: Option<String>,
    positive: bool,
    between: Option<(f64, f64)>,
    index_below: Option<String>,
    mask: bool,
    no_position: Option<i64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Takes {
    Choices(Vec<Value>),
    Integers(i64, i64),
    AxisOf(String),
}

/// The operator that the JSON of a `Declaration` describes.
pub fn declare(declaration: &str, reference: Arc<dyn Foreign>) -> Result<Operator> {
    let Declaration { name, dtypes, inputs, attrs } = serde_json::from_str(declaration)?;
    let dtypes = dtypes.iter().map(|dtype| names::dtype(dtype)).collect::<Result<Vec<_>>>()?;
    let mut signature = Operator::new(&name).dtypes(dtypes);
    for (name, operand) in inputs {
        signature = signature.input(&name, operand.input().with_context(|| format!("input {name}"))?);
    }
    for (name, takes) in attrs {
        let attr = match takes {
            Takes::Choices(choices) => Attr::one_of(choices),
            Takes::Integers(least, most) => (least..=most).into(),
            Takes::AxisOf(input) => Attr::axis_of(&input),
        };
        signature = signature.attr(&name, attr);
    }
    checked(signature.foreign(reference))
}

impl Operand {
    fn input(self) -> Result<Input> {
        let mut input = Input::new(&self.shape);
        if let Some(dtype) = self.dtype {
            input = input.dtype(names::dtype(&dtype)?);
        }
        Ok(match self {
            Self { index_below: Some(length), no_position: Some(none), .. } => {
                input.index_below(&length).or_none(none)
            }
            Self { index_below: Some(length), .. } => input.index_below(&length),
            Self { between: Some((low, high)), .. } => input.between(low, high),
            Self { positive: true, .. } => input.positive(),
            Self { mask: true, .. } => input.mask(),
            Self { .. } => input,
        })
    }
}

fn checked(op: Operator) -> Result<Operator> {
    op.definition().check().map_err(mistake)?;
    Ok(op)
}

/// The operators that come with opdiff, each with a line for every input and attribute.
pub fn built_in() -> impl Iterator<Item = (Operator, String)> {
    let lines = |op: &Operator| {
        op.definition().describe().iter().map(|(name, what)| format!("{name}: {what}\n")).collect()
    };
    Registry::built_in().iter().map(move |op| (op.clone(), lines(op)))
}

/// `op` with a named length held to these values.
pub fn narrowed(op: &Operator, length: &str, values: &[usize]) -> Result<Operator> {
    let narrowed = op.definition().narrowed(length, values);
    checked(narrowed.with_context(|| format!("{} has no named lengths", op.name()))?)
}

/// Draws one call in one of these dtypes, which shows a foreign reference what its outputs are like.
pub fn probe(op: &Operator, dtypes: &[String]) -> Result<()> {
    let dtypes = dtypes.iter().map(|dtype| names::dtype(dtype)).collect::<Result<_>>()?;
    let scope = Scope { dtypes, ..Scope::default() };
    anyhow::ensure!(
        !scope.dtypes_of(op).is_empty(),
        "{} takes {}",
        op.name(),
        crate::text::listed(op.dtypes())
    );
    scope.case(0, op, 0).map(drop)
}

pub fn dtypes(op: &Operator) -> &[DType] {
    op.dtypes()
}

pub fn input_names(op: &Operator) -> impl Iterator<Item = &str> {
    (0..).map_while(|n| op.definition().input_name(n))
}

/// The reference's answer for each output of a call.
pub fn answers(op: &Operator, call: Call) -> Result<Vec<Answer>> {
    let case = call.case(op)?;
    let request = case.request();
    check_size(&request)?;
    case.check_values(request.valid()?)?;
    request.valid()?.answers(&case.inputs, &[]).map_err(mistake)
}

/// For each element: the least value that is not wrong, the exact one, and the greatest.
pub fn intervals(answer: &Answer) -> Vec<[f64; 3]> {
    let interval = |flat| {
        let exact = answer.centre(flat);
        match answer.bound(flat) {
            Bound::Between(low, high) | Bound::Vague(low, high) => [low, exact, high],
            Bound::Exact | Bound::Nan => [exact; 3],
            Bound::Disc(..) | Bound::None => [f64::NEG_INFINITY, exact, f64::INFINITY],
        }
    };
    (0..answer.exact.spec.len()).map(interval).collect()
}
