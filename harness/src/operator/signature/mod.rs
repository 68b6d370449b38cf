//! The public door: an operator made of a signature and a reference over [`Real`](super::Real).

mod arguments;
mod attr;
mod bind;
mod call;
mod computed;
mod declared;
mod draw;
mod facts;
mod foreign;
mod input;
mod outline;
mod read;
mod shape;
mod situations;
mod values;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use opdiff_contract::DType;

pub use self::arguments::{Arguments, Attributes, Output, Outputs};
pub use self::attr::{Attr, Literal};
pub use self::call::DeclaredCall;
use self::declared::{Declared, Reference};
pub use self::foreign::Foreign;
pub use self::input::Input;
use super::Operator;

/// The most values that [`Signature::lengths`] takes from its iterator.
const MOST_LENGTHS: usize = 1 << 16;

type Property<T> = dyn Fn(&Attributes) -> T + Send + Sync;
type Rule = Property<bool>;
type Explanation = dyn Fn(&Arguments, usize, &[usize]) -> String + Send + Sync;

/// The inputs and attributes of an operator. [`Operator::new`] starts one, and [`Signature::reference`] makes
/// it an operator. A mistake in it is reported, as the definition's, when the operator is first used.
#[derive(Clone)]
#[must_use]
pub struct Signature {
    name: String,
    dtypes: Vec<DType>,
    inputs: Vec<(String, Input)>,
    attrs: Vec<(String, Attr)>,
    outputs: Vec<Declaration>,
    lengths: Vec<(String, BTreeSet<usize>)>,
    usual: Vec<(String, Vec<usize>)>,
    computed: Vec<(String, Arc<Property<Vec<usize>>>)>,
    rules: Vec<(String, Arc<Rule>)>,
    facts: Vec<(String, Arc<Rule>)>,
    steps: Option<Arc<Property<f64>>>,
    has_channels: bool,
    explanation: Option<Arc<Explanation>>,
}

/// A user's function, in a type that is `Clone` and `Debug`.
struct Hook<F: ?Sized>(Arc<F>);

impl<F: ?Sized> Clone for Hook<F> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<F: ?Sized> fmt::Debug for Hook<F> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a function")
    }
}

/// What a signature says of an output.
#[derive(Clone)]
enum Declaration {
    Own(Input),
    Like(String),
}

/// Whether a [`Real`](super::Real) can stand for an element of `dtype`.
fn is_real(dtype: DType) -> bool {
    crate::scalar::has_fractions(dtype) || dtype.is_integer() || dtype == DType::Bool
}

impl Operator {
    /// Starts the definition of an operator.
    ///
    /// ```
    /// use opdiff::{Operator, Real};
    ///
    /// let rms_norm = Operator::new("rms_norm")
    ///     .input("x", "... d")
    ///     .input("weight", "d")
    ///     .attr("eps", [1e-5, 1e-6])
    ///     .reference(|call| {
    ///         let mut y = call.input("x").clone();
    ///         for mut row in y.rows_mut() {
    ///             row *= (Real::mean(row.iter().map(|x| x * x)) + call.float("eps")).rsqrt();
    ///         }
    ///         y * call.input("weight")
    ///     });
    /// assert_eq!(rms_norm.name(), "rms_norm");
    /// ```
    #[allow(clippy::new_ret_no_self, reason = "it is no operator until it has a reference")]
    pub fn new(name: &str) -> Signature {
        Signature {
            name: name.into(),
            dtypes: vec![DType::F64, DType::F32, DType::F16, DType::BF16],
            inputs: Vec::new(),
            attrs: Vec::new(),
            outputs: Vec::new(),
            lengths: Vec::new(),
            usual: Vec::new(),
            computed: Vec::new(),
            rules: Vec::new(),
            facts: Vec::new(),
            steps: None,
            has_channels: false,
            explanation: None,
        }
    }
}

impl Signature {
    /// Adds an input. Its shape has a word for each axis, and one name is one length in all inputs.
    ///
    /// | word | meaning |
    /// |---|---|
    /// | `d`, `3`, `2*h`, `n+1` | one axis. A name may also be an integer attribute |
    /// | `_` | one axis of any length |
    /// | `*batch`, `...` | a group of any number of axes, the same wherever it stands |
    /// | `#n`, `*#batch` | may broadcast |
    /// | `<=n`, `<=*batch` | may be shorter than in the other inputs |
    pub fn input(mut self, name: &str, input: impl Into<Input>) -> Self {
        self.inputs.push((name.into(), input.into()));
        self
    }

    /// Adds an attribute.
    pub fn attr(mut self, name: &str, attr: impl Into<Attr>) -> Self {
        self.attrs.push((name.into(), attr.into()));
        self
    }

    /// Takes calls in these dtypes, in place of `f64`, `f32`, `f16` and `bf16`.
    pub fn dtypes(self, dtypes: impl IntoIterator<Item = DType>) -> Self {
        Self { dtypes: dtypes.into_iter().collect(), ..self }
    }

    /// Declares the shape, and perhaps the dtype, of the next output. This only saves time: without it, the
    /// reference is run once more for each new shape, to see what it gives.
    pub fn output(mut self, output: impl Into<Input>) -> Self {
        self.outputs.push(Declaration::Own(output.into()));
        self
    }

    /// As [`Signature::output`], for an output of the call's dtype that has the shape of this input.
    pub fn output_like(mut self, input: &str) -> Self {
        self.outputs.push(Declaration::Like(input.into()));
        self
    }

    /// Lets a named length have only these values, such as `(8..=8192).step_by(8)`; at most 65,536 count.
    pub fn lengths(mut self, name: &str, values: impl IntoIterator<Item = usize>) -> Self {
        self.lengths.push((name.into(), values.into_iter().take(MOST_LENGTHS).collect()));
        self
    }

    /// Draws a named length, or an integer attribute, from these values. Any other is valid too.
    pub fn usually(mut self, name: &str, values: impl IntoIterator<Item = usize>) -> Self {
        self.usual.push((name.into(), values.into_iter().take(MOST_LENGTHS).collect()));
        self
    }

    /// Works out a group of axes, such as the `*out` of a pooling, for calls that meet every [`Signature::only_if`].
    /// Outputs and inputs may have it, and an input that does is resized as the call shrinks.
    pub fn computed(
        mut self,
        group: &str,
        lengths: impl Fn(&Attributes) -> Vec<usize> + Send + Sync + 'static,
    ) -> Self {
        self.computed.push((group.into(), Arc::new(lengths)));
        self
    }

    /// Says about how many steps the reference takes, where the product of all lengths is a poor guess. Calls that
    /// take too many are not drawn.
    pub fn steps(self, steps: impl Fn(&Attributes) -> f64 + Send + Sync + 'static) -> Self {
        Self { steps: Some(Arc::new(steps)), ..self }
    }

    /// Says that axis 1 of its tensors is their channels, so that some calls are drawn with those innermost.
    pub fn with_channels(self) -> Self {
        Self { has_channels: true, ..self }
    }

    /// Names a property of a call. Reports count the calls that have it, and profiles and known findings may ask.
    pub fn fact(mut self, name: &str, holds: impl Fn(&Attributes) -> bool + Send + Sync + 'static) -> Self {
        self.facts.push((name.into(), Arc::new(holds)));
        self
    }

    /// Makes a call valid only if it `holds`. `rule` says what must hold, such as `"k is at most n"`.
    pub fn only_if(
        mut self,
        rule: &str,
        holds: impl Fn(&Attributes) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.rules.push((rule.into(), Arc::new(holds)));
        self
    }

    /// Adds a line to each diagnosis, from the small call, the wrong output's number and the element's index.
    pub fn explain(
        self,
        line: impl Fn(&Arguments, usize, &[usize]) -> String + Send + Sync + 'static,
    ) -> Self {
        Self { explanation: Some(Arc::new(line)), ..self }
    }

    /// Completes the operator with the formula that defines it. The form of the formula is the
    /// specification: a kernel may be as inexact as its steps, or more exact.
    pub fn reference<R: Into<Outputs>>(
        self,
        reference: impl Fn(&Arguments) -> R + Send + Sync + 'static,
    ) -> Operator {
        Operator::of(Declared::new(self, Reference::Reals(Arc::new(move |call| reference(call).into()))))
    }
}

impl fmt::Debug for Signature {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { name, inputs, attrs, .. } = self;
        f.debug_struct("Signature")
            .field("name", name)
            .field("inputs", inputs)
            .field("attrs", attrs)
            .finish_non_exhaustive()
    }
}
