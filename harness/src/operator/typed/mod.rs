//! The six operators that have a Rust type, rules in `contract` and a bit-exact reference.

mod adaptive_max_pool3d;
pub mod bounds;
mod less_equal;
mod max_pool3d_with_argmax;
mod pool3d;
pub mod pooling;
mod reduce_prod;
mod replication_pad;

use std::borrow::Cow;
use std::marker::PhantomData;
use std::sync::Arc;

use opdiff_contract::ops::{
    self, AdaptiveMaxPool3d, LessEqual, MaxPool3dWithArgmax, Pool3d, ReduceProd, ReplicationPad,
};
use opdiff_contract::profile::Facts;
use opdiff_contract::{Call, DType, Error, Kernel, Op, Spec, View, ViewMut};
use opdiff_reference::Reference;
use serde::Deserialize;
use serde_json::Value;

use super::{Answer, AnyCall, Arithmetic, Case, Definition, Draw, Formula, Length, Operator, Term, TiedAxis};
use crate::case::{Allowance, Attribute, Attrs, Form, Tensor};

/// Something that is done with a kernel for each typed operator.
pub trait Collector<K>: Sized {
    fn add<O: Op>(self, kernel: K) -> Self
    where
        K: Kernel<O>;
}

macro_rules! typed {
    ($($op:ty),*) => {
        pub fn operators() -> Vec<Operator> {
            vec![$(Operator::of(Typed::<$op>::new())),*]
        }

        /// A kernel for every typed operator.
        pub trait Complete: $(Kernel<$op> +)* Copy + Send + 'static {
            fn collect<C: Collector<Self>>(self, collector: C) -> C {
                collector$(.add::<$op>(self))*
            }
        }
        impl<K: $(Kernel<$op> +)* Copy + Send + 'static> Complete for K {}
    };
}
typed!(AdaptiveMaxPool3d, MaxPool3dWithArgmax, Pool3d, ReplicationPad, ReduceProd, LessEqual);

type Situations = Vec<(&'static str, bool)>;

/// What the harness adds to a typed operator's rules and reference.
pub trait Hooks: Op {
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

    /// Whether there are valid calls of this dtype in this one of the [`Hooks::forms`].
    fn has_form(_: DType, _form: &str) -> bool {
        true
    }

    /// What a diagnosis calls an axis of the input.
    fn axis_name(_input: &Spec, _axis: usize) -> Option<&'static str> {
        None
    }
}

struct Typed<O> {
    attributes: Vec<Attribute>,
    op: PhantomData<O>,
}

impl<O: Op> Typed<O> {
    fn new() -> Self {
        let attribute = |own: &ops::Attribute| Attribute {
            name: own.name.into(),
            required: own.required,
            form: match own.form {
                ops::Form::Ints => Form::Ints,
                ops::Form::Flag => Form::Flag,
                ops::Form::DType => Form::DType,
                ops::Form::Word(words) => Form::Word(words.iter().map(|&word| word.into()).collect()),
                ops::Form::Quant => Form::Quant,
            },
        };
        Self { attributes: O::ATTRIBUTES.iter().map(attribute).collect(), op: PhantomData }
    }
}

impl<O: Hooks> Definition for Typed<O>
where
    Reference: Kernel<O>,
{
    fn name(&self) -> &str {
        O::NAME
    }

    fn dtypes(&self) -> &[DType] {
        O::DTYPES
    }

    fn attributes(&self) -> &[Attribute] {
        &self.attributes
    }

    fn fact_names(&self) -> Vec<String> {
        Facts::names::<O>()
    }

    fn describe(&self) -> Vec<(String, String)> {
        let describe = |attribute: &ops::Attribute| {
            let form = match attribute.form {
                ops::Form::Ints => "a list of integers".into(),
                ops::Form::Flag => "true or false".into(),
                ops::Form::DType => "a dtype".into(),
                ops::Form::Word(words) => words.join(" | "),
                ops::Form::Quant => "{scale, zero_point}".into(),
            };
            (attribute.name.into(), form + if attribute.required { ", required" } else { "" })
        };
        O::ATTRIBUTES.iter().map(describe).collect()
    }

    fn call(
        self: Arc<Self>,
        attrs: &Attrs,
        inputs: &[Spec],
        outputs: Option<&[Spec]>,
    ) -> Result<Box<dyn AnyCall>, Error> {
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

    fn draw(&self, draw: &mut Draw) -> Result<(Attrs, Vec<Spec>), Error> {
        let (Value::Object(attrs), inputs) = O::draw(draw) else {
            unreachable!("attributes are drawn as an object")
        };
        Ok((attrs, inputs))
    }

    fn spoil(&self, draw: &mut Draw, case: &mut Case) -> Option<String> {
        O::spoil(draw, case).map(Into::into)
    }

    /// Axes of one length are tied if they are equally far from the end, which is how broadcasting lines them up.
    fn lengths(&self, _: &Attrs, inputs: &[Spec]) -> Vec<Length> {
        let mut lengths: Vec<Length> = Vec::new();
        for (input, spec) in inputs.iter().enumerate() {
            for (axis, &len) in spec.shape.iter().enumerate().rev() {
                let label = O::axis_name(spec, axis)
                    .map_or_else(|| format!("axis -{} of length", spec.rank() - axis), Into::into);
                let tied = TiedAxis { input, axis, step: 1 };
                match lengths.iter_mut().find(|own| own.label == label && own.len == len) {
                    Some(own) => own.axes.push(tied),
                    None => lengths.push(Length {
                        label,
                        len,
                        axes: vec![tied],
                        shorter: Vec::new(),
                        attribute: None,
                    }),
                }
            }
        }
        lengths
    }

    fn is_typed(&self) -> bool {
        true
    }

    fn has_form(&self, dtype: DType, form: &str) -> bool {
        O::has_form(dtype, form)
    }
}

impl<O: Hooks> AnyCall for Call<O>
where
    Reference: Kernel<O>,
{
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

    fn answers(&self, inputs: &[Tensor], _: &[Allowance]) -> Result<Vec<Answer>, Error> {
        let [input_specs, output_specs] =
            [&self.inputs, &self.outputs].map(|specs| specs.iter().map(Spec::packed).collect::<Vec<_>>());
        let read: Vec<_> = inputs.iter().map(|input| aligned(input.bytes())).collect();
        let mut written: Vec<_> =
            output_specs.iter().map(|spec| zeroed(spec.len() * spec.dtype.size())).collect();
        let views = input_specs
            .iter()
            .zip(&read)
            .map(|(spec, (bytes, start))| View::from_bytes(spec, &bytes[*start..]));
        let outputs = output_specs
            .iter()
            .zip(&mut written)
            .map(|(spec, (bytes, start))| ViewMut::from_bytes(spec, &mut bytes[*start..]));
        Reference.compute(
            &self.attrs,
            views.collect::<Result<_, _>>()?,
            outputs.collect::<Result<_, _>>()?,
        )?;
        let answer = |(spec, (mut bytes, start)): (Spec, (Vec<u8>, usize))| {
            bytes.drain(..start);
            Tensor::new(spec, bytes).into()
        };
        Ok(output_specs.into_iter().zip(written).map(answer).collect())
    }

    fn forms(&self) -> super::Situations {
        named(self.attrs.forms())
    }

    fn situations(&self) -> super::Situations {
        named(O::situations(self))
    }
}

/// Zeros of which the last `len` are aligned for any dtype, and where those start. Allocators mostly align anyway.
fn zeroed(len: usize) -> (Vec<u8>, usize) {
    let mut bytes = vec![0; len + align_of::<u64>()];
    let start = bytes.as_ptr().align_offset(align_of::<u64>());
    bytes.truncate(start + len);
    (bytes, start)
}

/// The same for these bytes, which are copied only if they must be.
fn aligned(bytes: &[u8]) -> (Cow<'_, [u8]>, usize) {
    if bytes.as_ptr().cast::<u64>().is_aligned() {
        return (bytes.into(), 0);
    }
    let (mut copy, start) = zeroed(bytes.len());
    copy[start..].copy_from_slice(bytes);
    (copy.into(), start)
}

fn named(situations: Situations) -> super::Situations {
    situations.into_iter().map(|(name, is_met)| (name.into(), is_met)).collect()
}

/// The number, in row-major order, of the element at `index`.
fn ravel(index: impl IntoIterator<Item = usize>, shape: &[usize]) -> usize {
    index.into_iter().zip(shape).fold(0, |flat, (at, len)| flat * len + at)
}
