//! Tiled SIMD kernels for opdiff's operators, chosen at run time for the processor and spread over
//! rayon. Results are the same bits at every SIMD level, layout and thread count.
//!
//! ```
//! use opdiff_optimized::ndarray::{Array4, array};
//! use opdiff_optimized::{Kernel, Optimized, ops::AdaptiveMaxPool3d};
//!
//! let x = array![[[[2.0f32, 5.0], [5.0, -1.0]]]];
//! let mut values = Array4::<f32>::zeros((1, 1, 1, 1));
//! let mut indices = Array4::<i64>::zeros((1, 1, 1, 1));
//! Optimized::new().compute(
//!     &AdaptiveMaxPool3d::new([1]),
//!     vec![x.view().into()],
//!     vec![values.view_mut().into(), indices.view_mut().into()],
//! )?;
//! assert_eq!((values[[0; 4]], indices[[0; 4]]), (5.0, 1));
//! # Ok::<(), opdiff_optimized::Error>(())
//! ```

use base::Config;
use base::job::{self, Work};
pub use base::simd::Level;
use opdiff_contract::ops::{
    AdaptiveMaxPool3d, LessEqual, MaxPool3dWithArgmax, Pool3d, ReduceProd, ReplicationPad,
};
pub use opdiff_contract::{
    Bool, Call, DType, Element, Error, Format, Kernel, Op, Operands, Plan, Spec, Status, View, ViewMut,
};
pub use opdiff_contract::{half, ndarray, num_complex, ops};

/// The fast kernel. It implements [`Kernel`] for every operator.
#[derive(Clone, Copy, Debug, Default)]
pub struct Optimized(Config);

impl Optimized {
    /// The best SIMD level of this processor, on all the threads of the current rayon pool.
    pub fn new() -> Self {
        Self::default()
    }

    /// Runs at this SIMD level.
    #[must_use]
    pub fn with_level(self, level: Level) -> Self {
        Self(Config { level, ..self.0 })
    }

    /// Uses at most this many threads, the caller's included. Small calls use fewer.
    #[must_use]
    pub fn with_threads(self, threads: usize) -> Self {
        Self(Config { threads: threads.max(1), ..self.0 })
    }

    /// Shrinks the tiles so far that a call on so many `bytes` is split over tiles and threads, even if they are few.
    /// This is for opdiff's own tests, and slow. If it `acts_threads`, the caller does each thread's share in turn.
    #[doc(hidden)]
    #[must_use]
    pub fn with_tiny_tiles(self, bytes: usize, acts_threads: bool) -> Self {
        let tile_bytes = (bytes / 64).clamp(128, 4096).next_power_of_two();
        Self(Config { tile_bytes, acts_threads, streams_indices: true, streams_copies: true, ..self.0 })
    }
}

/// A product over no axes is a copy.
fn product_or_copy(call: &Call<ReduceProd>, config: Config) -> Work {
    if call.inputs[0].rank() == 0 || call.attrs.axes.as_ref().is_some_and(Vec::is_empty) {
        return pad::pad(&[], &call.inputs[0], &call.outputs[0], config);
    }
    product::plan(call, config)
}

macro_rules! kernels {
    ($($op:ty => $plan:path, $paths:expr;)*) => {
        $(impl Kernel<$op> for Optimized {
            fn plan(&self, call: &Call<$op>) -> Result<Box<dyn Plan>, Error> {
                job::plan(call, self.0, $plan)
            }
        })*

        impl Optimized {
            /// Every [`Plan::path`] that a non-empty call of the operator named `op` can take.
            #[doc(hidden)]
            pub fn paths(op: &str) -> &'static [&'static str] {
                match op {
                    $(<$op>::NAME => $paths,)*
                    _ => &[],
                }
            }
        }
    };
}

kernels! {
    AdaptiveMaxPool3d => pool::adaptive, pool::PATHS;
    MaxPool3dWithArgmax => pool::with_argmax, pool::PATHS;
    Pool3d => pool::pool3d, pool::PATHS;
    ReplicationPad => pad::plan, pad::PATHS;
    ReduceProd => product_or_copy, product::PATHS;
    LessEqual => compare::plan, compare::PATHS;
}
