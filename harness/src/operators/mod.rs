//! What the harness knows of each operator: how to draw its calls, and what an output element is made of.
//! The stages see operators only through [`Operator`] and [`Request`].

mod adaptive_max_pool3d;
mod less_equal;
mod max_pool3d_with_argmax;
mod pool3d;
pub mod pooling;
mod reduce_prod;
mod replication_pad;

use std::any::Any;
use std::fmt;

use opdiff_contract::ops::{
    AdaptiveMaxPool3d, Attribute, LessEqual, MaxPool3dWithArgmax, Pool3d, ReduceProd, ReplicationPad,
};
use opdiff_contract::profile::Facts;
use opdiff_contract::{Call, DType, Error, Op, Spec};
use serde::Deserialize;
use serde_json::Value;

use crate::case::{Attrs, Case};
use crate::generate::Draw;
use crate::names;

macro_rules! registry {
    ($($op:ty),*) => {
        const OPERATORS: &[Operator] = &[$(Operator::of::<$op>()),*];

        /// A kernel for every operator.
        pub trait Complete: $(opdiff_contract::Kernel<$op> +)* Copy + Send + 'static {}
        impl<K: $(opdiff_contract::Kernel<$op> +)* Copy + Send + 'static> Complete for K {}

        pub fn all_kernels(kernel: impl Complete) -> crate::Kernels {
            crate::Kernels::new()$(.with::<$op>(kernel))*
        }
    };
}
registry!(AdaptiveMaxPool3d, MaxPool3dWithArgmax, Pool3d, ReplicationPad, ReduceProd, LessEqual);

/// What is done with the terms of an output element. Values are drawn, and allowances read, by this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    /// A second output, if there is one, holds the winning term's `position`.
    Maximum,
    Mean,
    RootMeanSquare,
    Product,
    Move,
    Comparison,
}

/// An input element that goes into an output element.
#[derive(Clone, Copy, Debug)]
pub struct Term {
    pub input: usize,
    /// Its number in the input, in row-major order.
    pub flat: usize,
    /// What an index output would call it.
    pub position: usize,
}

impl Term {
    fn at(input: usize, flat: usize) -> Self {
        Self { input, flat, position: flat }
    }
}

/// What an output element is made of.
pub struct Formula {
    /// In scan order.
    pub terms: Vec<Term>,
    pub divisor: f64,
}

impl Formula {
    fn of(terms: Vec<Term>) -> Self {
        Self { terms, divisor: 1.0 }
    }
}

/// Situations by name, with whether each is met. Every call lists the same names.
pub type Situations = Vec<(&'static str, bool)>;

/// The harness's side of an operator.
pub trait Definition: Op {
    const OUTPUTS: usize = 1;

    /// The attributes and packed inputs of a call that is valid by the generator's own reckoning.
    fn draw(draw: &mut Draw) -> (Value, Vec<Spec>);
    /// Breaks one of this operator's own rules in a valid case, and names it; `None` to be asked again.
    fn spoil(draw: &mut Draw, case: &mut Case) -> Option<&'static str>;
    fn arithmetic(&self) -> Arithmetic;
    /// What goes into the output element at `index`.
    fn formula(call: &Call<Self>, index: &[usize]) -> Formula;
    /// The form of the attributes, which coverage crosses with dtype and format; exactly one is met.
    fn forms(&self) -> Situations;
    fn situations(call: &Call<Self>) -> Situations;

    /// Whether there are valid calls of this dtype in this one of the [`Definition::forms`].
    fn has_form(_: DType, _form: &str) -> bool {
        true
    }
}

/// An error if the attributes cannot even be written down as the operator's type.
type Typed = Result<Box<dyn AnyCall>, Error>;

/// An operator, whichever it is.
#[derive(Clone, Copy)]
pub struct Operator {
    pub name: &'static str,
    pub dtypes: &'static [DType],
    pub attributes: &'static [Attribute],
    pub fact_names: fn() -> Vec<String>,
    pub draw: fn(&mut Draw) -> (Value, Vec<Spec>),
    pub spoil: fn(&mut Draw, &mut Case) -> Option<&'static str>,
    pub has_form: fn(DType, &str) -> bool,
    typed: fn(&Attrs, &[Spec], Option<&[Spec]>) -> Typed,
}

impl Operator {
    pub const ALL: &[Self] = OPERATORS;

    const fn of<O: Definition>() -> Self {
        Self {
            name: O::NAME,
            dtypes: O::DTYPES,
            attributes: O::ATTRIBUTES,
            fact_names: Facts::names::<O>,
            draw: O::draw,
            spoil: O::spoil,
            has_form: O::has_form,
            typed: typed::<O>,
        }
    }

    pub fn named(name: &str) -> anyhow::Result<Self> {
        names::pick("operator", name, Self::ALL.iter().map(|&op| (op.name, op)))
    }
}

impl fmt::Debug for Operator {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name)
    }
}

fn typed<O: Definition>(attrs: &Attrs, inputs: &[Spec], outputs: Option<&[Spec]>) -> Typed {
    if let Some(missing) =
        O::ATTRIBUTES.iter().find(|attribute| attribute.required && !attrs.contains_key(attribute.name))
    {
        return Err(Error::missing(missing.name, "this attribute has no default"));
    }
    let op = O::deserialize(attrs).map_err(|error| Error::invalid("attrs", error.to_string()))?;
    // An invalid call has no outputs to infer. Stand-ins keep a kernel from refusing it for their absence.
    let inferred = || {
        op.infer(inputs).unwrap_or_else(|_| {
            vec![Spec::new(inputs.first().map_or(DType::F32, |input| input.dtype), []); O::OUTPUTS]
        })
    };
    let outputs = outputs.map_or_else(inferred, <[Spec]>::to_vec);
    Ok(Box::new(Call::new(op, inputs.to_vec(), outputs)))
}

/// A [`Call`] of any operator. Only `check`, `attrs` and `outputs` may be asked of an invalid one.
pub trait AnyCall: Any + Send + Sync {
    fn check(&self) -> Result<(), Error>;
    fn attrs(&self) -> Attrs;
    fn outputs(&self) -> &[Spec];
    fn facts(&self) -> Facts;
    fn arithmetic(&self) -> Arithmetic;
    fn formula(&self, index: &[usize]) -> Formula;
    fn forms(&self) -> Situations;
    fn situations(&self) -> Situations;
}

impl<O: Definition> AnyCall for Call<O> {
    fn check(&self) -> Result<(), Error> {
        Call::check(self)
    }

    fn attrs(&self) -> Attrs {
        serde_json::to_value(&self.attrs).and_then(Attrs::deserialize).unwrap_or_default()
    }

    fn outputs(&self) -> &[Spec] {
        &self.outputs
    }

    fn facts(&self) -> Facts {
        Facts::of(self)
    }

    fn arithmetic(&self) -> Arithmetic {
        self.attrs.arithmetic()
    }

    fn formula(&self, index: &[usize]) -> Formula {
        O::formula(self, index)
    }

    fn forms(&self) -> Situations {
        self.attrs.forms()
    }

    fn situations(&self) -> Situations {
        O::situations(self)
    }
}

/// A call, valid or not, as a backend is asked to plan it.
pub struct Request {
    pub op: Operator,
    given: Attrs,
    pub inputs: Vec<Spec>,
    pub outputs: Vec<Spec>,
    pub call: Typed,
    verdict: Result<(), Error>,
}

impl Request {
    pub fn new(op: Operator, attrs: &Attrs, inputs: Vec<Spec>, outputs: Option<Vec<Spec>>) -> Self {
        let call = (op.typed)(attrs, &inputs, outputs.as_deref());
        let verdict = call.as_ref().map_err(Clone::clone).and_then(|call| call.check());
        let outputs =
            call.as_ref().map_or_else(|_| outputs.unwrap_or_default(), |call| call.outputs().to_vec());
        Self { op, given: attrs.clone(), inputs, outputs, call, verdict }
    }

    /// The call, if it obeys the operator's rules.
    pub fn valid(&self) -> Result<&dyn AnyCall, Error> {
        self.verdict.clone()?;
        self.call.as_deref().map_err(Clone::clone)
    }

    /// Every attribute, with the defaults filled in.
    pub fn attrs(&self) -> Attrs {
        let mut attrs = self.call.as_ref().map(|call| call.attrs()).unwrap_or_default();
        attrs.extend(self.given.clone());
        attrs
    }

    pub fn is_same(&self, other: &Self) -> bool {
        (self.op.name, &self.given, &self.inputs, &self.outputs)
            == (other.op.name, &other.given, &other.inputs, &other.outputs)
    }
}

/// The number, in row-major order, of the element at `index`.
fn ravel(index: impl IntoIterator<Item = usize>, shape: &[usize]) -> usize {
    index.into_iter().zip(shape).fold(0, |flat, (at, len)| flat * len + at)
}
