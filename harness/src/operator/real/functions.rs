//! Roots, and the functions of analysis.

use super::Real;
use super::model::Accuracy;

impl Real {
    /// A monotonic function takes its extremes at the ends of the operand's interval.
    fn monotonic(self, function: fn(f64) -> f64, accuracy: fn(f64) -> Accuracy) -> Self {
        let (operand, model) = (self.ball(self.model), self.model);
        let centre = function(operand.centre);
        let ends = if operand.is_exact() { [centre; 2] } else { operand.ends(1.0).map(function) };
        if operand.is_unbounded() || ends.iter().any(|end| !end.is_finite()) {
            // An infinity from a finite operand is an overflow, unless that is a zero.
            let is_pole = operand.size() == 0.0 || operand.is_exact() && operand.centre.is_infinite();
            let is_undefined = !operand.is_unbounded() && ends.iter().all(|end| end.is_nan());
            return Self::forced(centre, is_pole || is_undefined, model);
        }
        // Each end gets its own error: that of a vanishing exponential vanishes with it.
        let reach = |(at, end): (f64, f64)| {
            (end - centre).abs() + model.error(accuracy(if at.is_finite() { at } else { 0.0 }), end.abs())
        };
        Self::settled(centre, operand.ends(1.0).into_iter().zip(ends).map(reach).fold(0.0, f64::max), model)
    }

    /// A sine or cosine changes no faster than its operand. Reducing the operand to one turn rounds it.
    fn periodic(self, function: fn(f64) -> f64) -> Self {
        let (operand, model) = (self.ball(self.model), self.model);
        let centre = function(operand.centre);
        if !operand.size().is_finite() {
            return Self::forced(centre, operand.is_exact(), model);
        }
        let inherited = operand.radius + model.precision().roundoff * operand.size();
        Self::settled(centre, inherited + model.error(Accuracy::SIN, centre.abs() + inherited), model)
    }

    /// The square root.
    #[must_use]
    pub fn sqrt(self) -> Self {
        self.monotonic(f64::sqrt, |_| Accuracy::SQRT)
    }

    /// One over the square root.
    #[must_use]
    pub fn rsqrt(self) -> Self {
        self.monotonic(|x| x.sqrt().recip(), |_| Accuracy::RSQRT)
    }

    /// e to the power of the value.
    #[must_use]
    pub fn exp(self) -> Self {
        self.monotonic(f64::exp, |x| Accuracy::exp(x.abs()))
    }

    /// The natural logarithm.
    #[must_use]
    pub fn ln(self) -> Self {
        self.monotonic(f64::ln, |_| Accuracy::LN)
    }

    /// The hyperbolic tangent.
    #[must_use]
    pub fn tanh(self) -> Self {
        self.monotonic(f64::tanh, |_| Accuracy::TANH)
    }

    /// The error function.
    #[must_use]
    pub fn erf(self) -> Self {
        self.monotonic(libm::erf, |_| Accuracy::ERF)
    }

    /// The sine, of radians.
    #[must_use]
    pub fn sin(self) -> Self {
        self.periodic(f64::sin)
    }

    /// The cosine, of radians.
    #[must_use]
    pub fn cos(self) -> Self {
        self.periodic(f64::cos)
    }
}
