//! `lib:FILE.so#OPERATOR SETTINGS: PROTOTYPE`: a C function that takes pointers and lengths, and knows nothing of opdiff.

mod abi;
mod cuda;
mod matching;
mod prototype;

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use opdiff_contract::profile::{Row, broken};
use opdiff_contract::{DType, Error, Operands, Plan, View, ViewMut};

use self::abi::{Address, Argument};
use self::cuda::Driver;
use self::matching::{Matching, Source};
pub use self::prototype::type_name;
use self::prototype::{Prototype, Type};
use super::library::addresses;
use super::{About, Kernels, status_error};
use crate::case::layout::Layout;
use crate::case::{Layouts, Names};
use crate::operator::{Operator, Registry, Request, mistake};

const EXAMPLE: &str =
    "lib:./mine.so#rms_norm eps=1e-5: void rms(const float *x, const float *w, float *y, long rows, long d)";

#[derive(Clone)]
pub struct PlainFunction {
    op: Operator,
    symbol: String,
    /// The prototype, with what each parameter stands for.
    label: String,
    arguments: Vec<(Type, Source)>,
    gives_status: bool,
    dtype: DType,
    accepts: Row,
    is_channels_last: bool,
    /// If its pointers are a device's.
    driver: Option<Arc<Driver>>,
    is_aligned: bool,
    works_in_place: bool,
    is_for_one_thread: bool,
}

impl PlainFunction {
    pub fn open(text: &str) -> Result<Self> {
        let (head, prototype) =
            text.split_once(':').ok_or_else(|| anyhow!("a plain function is named like '{EXAMPLE}'"))?;
        let Prototype { function, parameters } = Prototype::parse(prototype).context("the prototype")?;
        let mut words = head.split_whitespace();
        let op = Registry::in_use().named(words.next().unwrap_or_default())?;
        op.definition().check().map_err(mistake)?;
        let (mut settings, mut flags) = (Vec::new(), Vec::new());
        for word in words {
            match word.split_once('=') {
                Some(setting) => settings.push(setting),
                None => flags.push(crate::names::word(
                    "word",
                    word,
                    &["cuda", "aligned", "channels-last", "in-place", "one-thread"],
                )?),
            }
        }
        let matching = Matching::new(&op, &parameters, &settings).with_context(|| function.name.clone())?;
        let kinds = || parameters.iter().map(|parameter| parameter.kind);
        let floats = kinds().filter(|kind| matches!(kind, Type::Number(dtype) if dtype.is_float())).count();
        abi::check(parameters.len() - floats, floats)?;
        ensure!(
            matches!(function.kind, Type::Void | Type::Number(DType::I32)),
            "{} must return nothing, or an int that is 0 for success",
            function.name
        );
        let is_on_device = flags.contains(&"cuda") || kinds().any(|kind| kind == Type::Stream);
        Ok(Self {
            label: format!("{}({})", function.name, matching.describe()),
            symbol: function.name,
            arguments: kinds().zip(matching.sources.iter().flatten().cloned()).collect(),
            gives_status: function.kind != Type::Void,
            dtype: matching.dtype()?,
            accepts: matching.row(),
            is_channels_last: flags.contains(&"channels-last"),
            driver: is_on_device.then(Driver::open).transpose()?.map(Arc::new),
            is_aligned: flags.contains(&"aligned"),
            works_in_place: flags.contains(&"in-place"),
            is_for_one_thread: flags.contains(&"one-thread"),
            op: op.clone(),
        })
    }

    pub fn symbol(&self) -> &str {
        &self.symbol
    }

    pub fn kernels(&self, address: Address) -> Kernels {
        let function = self.clone();
        Kernels::new().with_planner(self.op.name(), move |request| {
            let (arguments, gives_status) = (function.arguments(request)?, function.gives_status);
            Ok(Box::new(PlainPlan {
                address,
                arguments,
                gives_status,
                in_place: request.in_place,
                driver: function.driver.clone(),
            }))
        })
    }

    /// Tells the harness which calls to draw.
    pub fn declare(&self, about: &mut About) {
        about.ops.insert(self.op.name().into(), vec![self.dtype]);
        about.accepts.insert(self.op.name().into(), self.accepts.clone());
        about.layouts = Some(if self.is_channels_last { Layouts::ChannelsLast } else { Layouts::Packed });
        about.version = Some(crate::text::listed(about.version.iter().chain([&self.label])));
        about.device = about.device.take().or(self.driver.as_ref().map(|driver| driver.device.clone()));
        about.other_functions.clear();
        // A device's memory is mapped for each tensor apart.
        about.abilities.shares &= self.driver.is_none();
        about.abilities.concurrent &= self.driver.is_none() && !self.is_for_one_thread;
        about.abilities.aligned |= self.is_aligned;
        about.abilities.in_place.extend(self.works_in_place.then(|| self.op.name().into()));
    }

    fn arguments(&self, request: &Request) -> Result<Vec<Planned>, Error> {
        let declined = |reason: String| Error::Unsupported(format!("{} takes only {reason}", self.symbol));
        let facts = request.valid().map_err(|_| declined("valid calls".into()))?.facts();
        if let Some((fact, condition)) = broken(&self.accepts, &facts).next() {
            return Err(declined(format!("calls whose {fact} is {condition}")));
        }
        let specs: Vec<_> = request.inputs.iter().chain(&request.outputs).collect();
        let layout = if self.is_channels_last { Layout::channels_last } else { Layout::packed };
        if !specs.iter().all(|spec| layout(spec.rank()).describes(spec)) {
            return Err(declined("tensors without gaps, in its own order of axes".into()));
        }
        let number = |source: &Source| match source {
            Source::Tensor(_) | Source::Null => Some(0.0),
            Source::Axis(n, axis) => specs[*n].shape.get(*axis).map(|&len| len as f64),
            Source::Fact(name, at) => {
                let value = facts.get(name).get(at).unwrap_or(facts.get(name));
                value.as_f64().or(value.as_bool().map(f64::from))
            }
            Source::AxisAttribute(name) => {
                let (_, n) = self.op.definition().axis_attributes().into_iter().find(|own| own.0 == name)?;
                Some(facts.get(name).as_f64()?.rem_euclid(specs[n].rank() as f64))
            }
        };
        let planned = |(kind, source): &(Type, Source)| {
            let value = number(source)
                .ok_or_else(|| declined("calls that have a value for each parameter".into()))?;
            Ok(match (kind, source) {
                (_, Source::Tensor(n)) => Planned::Tensor(*n),
                (Type::Number(DType::F32), _) => Planned::Fixed(Argument::Float(value as f32)),
                (Type::Number(DType::F64), _) => Planned::Fixed(Argument::Double(value)),
                (Type::Number(dtype), _)
                    if crate::scalar::real(*dtype, crate::scalar::nearest(*dtype, value)) != value =>
                {
                    return Err(declined(format!("numbers that fit its {}", type_name(*dtype))));
                }
                _ => Planned::Fixed(Argument::Word(value as i64)),
            })
        };
        self.arguments.iter().map(planned).collect()
    }
}

enum Planned {
    Tensor(usize),
    Fixed(Argument),
}

struct PlainPlan {
    address: Address,
    arguments: Vec<Planned>,
    gives_status: bool,
    in_place: bool,
    driver: Option<Arc<Driver>>,
}

impl Plan for PlainPlan {
    fn run(&self, mut operands: Operands) -> Result<(), Error> {
        let (starts, inputs) = (addresses(&mut operands, false), operands.inputs.len());
        let specs = operands.inputs.iter().map(View::spec).chain(operands.outputs.iter().map(ViewMut::spec));
        let buffers: Vec<_> =
            starts.into_iter().zip(specs.map(|spec| spec.len() * spec.dtype.size())).collect();
        let call = |addresses: &[i64]| {
            let argument = |planned: &Planned| match *planned {
                Planned::Tensor(0) if self.in_place => Argument::Word(addresses[inputs]),
                Planned::Tensor(n) => Argument::Word(addresses[n]),
                Planned::Fixed(argument) => argument,
            };
            self.address.call(&self.arguments.iter().map(argument).collect::<Vec<_>>())
        };
        let status = match &self.driver {
            Some(driver) => driver.with_mapped(&buffers, &call)?,
            None => {
                call(&buffers.iter().map(|buffer| buffer.0.expose_provenance() as i64).collect::<Vec<_>>())
            }
        };
        status_error(if self.gives_status { status.into() } else { 0 }, "the function's own status")
    }
}
