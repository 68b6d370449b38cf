//! Findings that a team has accepted. They are counted, and do not fail the run.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use opdiff_contract::DType;
use opdiff_contract::profile::{Facts, Row, broken};

use super::failure::{Failure, Symptom};
use crate::case::json::{Json, read_text};
use crate::case::{Kind, Names};
use crate::case::{profile, read};
use crate::names::{self, named};
use crate::operator::Case;
use crate::operator::{AnyCall, Operator, Registry, Request};
use crate::scalar::{self, Bits, Class, Float};
use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

named! {
    /// A class of the values that go into a wrong element.
    pub enum ValueClass as "class of values" {
        Nan = "nan",
        Infinity = "inf",
        Subnormal = "subnormal",
        Zero = "zero",
        Finite = "finite",
        AllNegative = "all-negative",
        /// Nothing greater than the least finite value of the dtype.
        AllLeast = "all-least",
        /// Integers whose product, zeros aside, is past their dtype or past the whole numbers of an `f64`.
        Huge = "huge",
    }
}

impl ValueClass {
    fn describes(self, dtype: DType, values: &[Bits]) -> bool {
        let any = |class: Class| values.iter().any(|&bits| class.is_in(dtype, bits));
        let mut reals = values.iter().map(|&bits| scalar::real(dtype, bits));
        match self {
            Self::Nan => any(Class::Nan),
            Self::Infinity => any(Class::Infinity),
            Self::Subnormal => any(Class::Subnormal),
            Self::Zero => any(Class::Zero),
            Self::Finite => !any(Class::Nan) && !any(Class::Infinity),
            Self::AllNegative => reals.all(|value| value < 0.0),
            Self::AllLeast if dtype.is_float() => reals.all(|value| {
                value.is_nan() || value <= -scalar::real(dtype, Float::of(dtype).infinity() - 1)
            }),
            Self::AllLeast => reals.all(|value| value <= scalar::integer_range(dtype)[0] as f64),
            Self::Huge => {
                dtype.is_integer()
                    && reals.filter(|&value| value != 0.0).product::<f64>().abs()
                        >= 2f64.powi(53).min(scalar::integer_range(dtype)[1] as f64)
            }
        }
    }
}

pub struct Known {
    pub op: Operator,
    pub reason: String,
    /// A case that shows the finding, to tell when it has been mended.
    pub case: Option<Case>,
    kinds: Vec<Kind>,
    symptoms: Vec<Symptom>,
    when: Row,
    values: Vec<ValueClass>,
    message: String,
}

impl Known {
    pub fn read_all(path: &Path) -> Result<Vec<Self>> {
        let attempt = || {
            let json = Json::parse(&read_text(path)?)?;
            json.versioned(&["known"])?.required("known", |list| {
                let entries = list.each(|entry| Self::read(entry, path.parent().unwrap_or(Path::new(""))))?;
                Ok(entries.into_iter().flatten().collect())
            })
        };
        attempt().with_context(|| path.display().to_string())
    }

    /// All that decides which failures it covers, as text.
    pub fn conditions(&self) -> String {
        let Self { op, kinds, symptoms, when, values, message, .. } = self;
        format!("{op:?} {kinds:?} {symptoms:?} {when:?} {values:?} {message:?}")
    }

    /// One for each operator that the entry names.
    fn read(json: &Json, folder: &Path) -> Result<Vec<Self>> {
        let fields = json.fields(
            "field",
            &["op", "kind", "symptom", "dtype", "when", "values", "message", "reason", "case"],
        )?;
        let ops = fields.required("op", |list| list.each(|op| Registry::in_use().named(op.text()?)))?;
        let case = fields.optional("case", |case| read::case(case, folder, Registry::in_use()))?;
        let is_own = |op: &Operator| case.as_ref().is_some_and(|case| case.op.is(op) || ops.len() == 1);
        let of_operator = |op: &Operator| {
            let mut when = fields.optional("when", |when| profile::read_row(op, when))?.unwrap_or_default();
            if let Some(dtypes) =
                fields.optional("dtype", |list| list.each(|dtype| names::dtype(dtype.text()?)))?
            {
                when.insert("dtype".into(), serde_json::json!(dtypes).try_into()?);
            }
            let known = Self {
                op: op.clone(),
                reason: fields.required("reason", Json::text)?.into(),
                case: case.clone().filter(|_| is_own(op)),
                kinds: fields.required("kind", |list| list.each(|kind| Kind::parse(kind.text()?)))?,
                symptoms: fields
                    .optional("symptom", |list| list.each(|symptom| Symptom::parse(symptom.text()?)))?
                    .unwrap_or_default(),
                values: fields
                    .optional("values", |list| list.each(|class| ValueClass::parse(class.text()?)))?
                    .unwrap_or_default(),
                message: fields.optional("message", Json::text)?.unwrap_or_default().into(),
                when,
            };
            ensure!(!known.reason.trim().is_empty(), "reason: say why this finding is accepted");
            Ok(known)
        };
        ops.iter().map(of_operator).collect()
    }
}

/// Matches the failures of one call against the known findings.
pub struct Excuses<'a> {
    known: &'a [Known],
    case: &'a Case,
    request: &'a Request,
    facts: OnceCell<Facts>,
    /// Which classes describe the inputs as a whole. Each of many wrong elements would ask again.
    of_inputs: BTreeMap<ValueClass, bool>,
    /// The entries that have covered a failure.
    pub met: BTreeSet<usize>,
}

impl<'a> Excuses<'a> {
    pub fn new(known: &'a [Known], case: &'a Case, request: &'a Request) -> Self {
        Self {
            known,
            case,
            request,
            facts: OnceCell::new(),
            of_inputs: BTreeMap::new(),
            met: BTreeSet::new(),
        }
    }

    /// `terms` go into the wrong element. Without them, all of the inputs count.
    pub fn cover(&mut self, failure: &Failure, terms: Option<&[Bits]>) -> bool {
        let Self { case, request, .. } = *self;
        let mut describes = |class: &ValueClass| match (case.dtype(), terms) {
            (None, _) => false,
            (Some(dtype), Some(terms)) => class.describes(dtype, terms),
            (Some(dtype), None) => *self.of_inputs.entry(*class).or_insert_with(|| {
                class.describes(
                    dtype,
                    &case.main_inputs().flat_map(|input| input.elements()).collect::<Vec<_>>(),
                )
            }),
        };
        let facts = || self.facts.get_or_init(|| request.valid().map(AnyCall::facts).unwrap_or_default());
        let entry = self.known.iter().position(|known| {
            known.op.name() == case.op.name()
                && known.kinds.contains(&failure.kind)
                && (known.symptoms.is_empty()
                    || failure.symptom.is_some_and(|symptom| known.symptoms.contains(&symptom)))
                && failure.message.contains(&known.message)
                && broken(&known.when, facts()).next().is_none()
                && known.values.iter().all(&mut describes)
        });
        self.met.extend(entry);
        entry.is_some()
    }
}
