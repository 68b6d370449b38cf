//! What a signature says of an operator's tensors and lengths: enough to match it with a kernel's parameters.

use opdiff_contract::DType;

pub struct Outline {
    pub inputs: Vec<Port>,
    /// Empty if the signature does not declare them.
    pub outputs: Vec<Port>,
    /// In the order in which the inputs' shapes name them.
    pub extents: Vec<Extent>,
}

/// An input or an output.
#[derive(Clone)]
pub struct Port {
    pub name: String,
    pub dtype: PortType,
    /// Its dtype, if that is not the call's, and its shape.
    pub written: String,
    /// The fact that says whether an optional input is there.
    pub given_fact: Option<String>,
}

#[derive(Clone, PartialEq)]
pub enum PortType {
    OfCall,
    Fixed(DType),
    /// Whichever this attribute names.
    OfAttribute(String),
}

/// A named length, or a group of axes.
pub struct Extent {
    /// The name of its fact, which for a group is the product of its lengths.
    pub name: String,
    pub is_group: bool,
    /// The first input that has it.
    pub input: usize,
}
