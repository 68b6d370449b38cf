//! The optimized kernels as a backend.

use anyhow::Result;
use opdiff_contract::{Call, Error, Kernel, Op, Plan, Spec};
use opdiff_optimized::{Level, Optimized};

use crate::backend::{InProcess, Kernels};
use crate::names;
use crate::operator::Registry;
use crate::text::listed;

/// Splits almost any call over tiles and three threads.
#[derive(Clone, Copy)]
struct OnTinyTiles {
    kernel: Optimized,
    acts_threads: bool,
}

impl<O: Op> Kernel<O> for OnTinyTiles
where
    Optimized: Kernel<O>,
{
    fn plan(&self, call: &Call<O>) -> Result<Box<dyn Plan>, Error> {
        let bytes =
            |spec: &Spec| spec.shape.iter().fold(spec.dtype.size(), |bytes, &len| bytes.saturating_mul(len));
        let largest = call.inputs.iter().chain(&call.outputs).map(bytes).max().unwrap_or(0);
        self.kernel.with_threads(3).with_tiny_tiles(largest, self.acts_threads).plan(call)
    }
}

/// With so many `threads` it is there to be timed. Otherwise it has two variants for each level.
pub fn backend(name: &str, level: Option<&str>, threads: Option<usize>) -> Result<InProcess> {
    let levels = match (level, threads) {
        (Some(level), _) => vec![names::pick(
            "SIMD level of this processor",
            level,
            Level::available().map(|level| (level.name(), level)),
        )?],
        (None, Some(_)) => vec![Level::best()],
        // That one runs the very code of `sse2`.
        (None, None) => Level::available().filter(|level| level.name() != "sse4.2").collect(),
    };
    let variants = levels.iter().flat_map(|&level| {
        let kernel = Optimized::new().with_level(level);
        // Waking threads takes longer than a small case, and how they share a call is the same at every level.
        let acts_threads = level.name() != levels[levels.len() - 1].name();
        let shares = if acts_threads { "3 shares in turn" } else { "3 threads" };
        match threads {
            Some(threads) => vec![(level.to_string(), Kernels::of_typed(kernel.with_threads(threads)))],
            None => vec![
                (
                    format!("{level}, {shares} on tiny tiles"),
                    Kernels::of_typed(OnTinyTiles { kernel, acts_threads }),
                ),
                (format!("{level}, 1 thread"), Kernels::of_typed(kernel.with_threads(1))),
            ],
        }
    });
    let (variants, kernels): (Vec<_>, Vec<_>) = variants.unzip();
    let mut backend = InProcess::new(name, variants, move |variant| kernels[variant].clone());
    for op in Registry::in_use().iter().filter(|op| op.definition().is_typed()) {
        let paths = Optimized::paths(op.name())
            .iter()
            .flat_map(|path| levels.iter().map(move |level| format!("path {path} at {level}")));
        backend.about.paths.insert(op.name().into(), paths.collect());
        backend.about.ops.insert(op.name().into(), op.dtypes().into());
    }
    backend.about.version = Some(format!("opdiff {}, {}", env!("CARGO_PKG_VERSION"), listed(levels)));
    Ok(backend)
}
