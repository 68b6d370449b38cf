//! What a case file needs to know of an operator.

use anyhow::Result;

/// An operator, as far as reading and writing its cases goes.
pub trait Schema: Clone {
    fn name(&self) -> &str;
    fn attributes(&self) -> &[Attribute];
    /// What a profile may ask about its calls.
    fn fact_names(&self) -> Vec<String>;
}

/// The operators that a file may name.
pub trait Names {
    type Op: Schema;

    fn named(&self, name: &str) -> Result<Self::Op>;
}

#[derive(Clone, Debug)]
pub struct Attribute {
    /// Its key in a case's `attrs`.
    pub name: String,
    pub form: Form,
    /// Whether it has no default.
    pub required: bool,
}

/// The kind of value that an attribute takes.
#[derive(Clone, Debug, PartialEq)]
pub enum Form {
    Int,
    Real,
    /// A list of integers.
    Ints,
    Flag,
    DType,
    Word(Vec<String>),
    /// A scale and a zero point.
    Quant,
}
