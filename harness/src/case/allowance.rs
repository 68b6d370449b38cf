//! The ways in which a kernel may lawfully differ from the reference.

use crate::names::named;

named! {
    /// A way in which a kernel may lawfully differ from the reference. There is no tolerance to tune.
    #[non_exhaustive]
    pub enum Allowance as "allowance" {
        /// Any NaN where NaN is right.
        NanPayload = "nan-payload",
        /// Any element of the window that equals its maximum, with its own index.
        Ties = "ties",
        /// Sums and products in any order, within the proved error bound; quantized results within one step.
        Rounding = "rounding",
        /// Subnormal inputs or outputs read as zero.
        FlushSubnormals = "flush-subnormals",
        /// As `Rounding`, with partial results kept in the input's dtype.
        NarrowAccumulator = "narrow-accumulator",
        /// The factors of a sum of products cut to ten fraction bits, as tensor cores take `f32`.
        Tf32 = "tf32",
        /// Additions that cut their result off instead of rounding it, as those of tensor cores do.
        Truncating = "truncating",
        /// Quotients, roots and functions to ten bits, and subnormals read as zero.
        FastMath = "fast-math",
    }
}
