//! What an output element is made of, for the operators that can say.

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
    /// Anything: the reference derives a bound for each element, and nobody need know its terms.
    Derived,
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
    pub fn at(input: usize, flat: usize) -> Self {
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
    pub fn of(terms: Vec<Term>) -> Self {
        Self { terms, divisor: 1.0 }
    }
}
