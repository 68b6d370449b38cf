//! The limits past which input is refused, before anything is allocated for it.

use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, ensure};
use opdiff_contract::Spec;

use crate::sparse;

/// How deep lists and objects may nest: enough for rank-8 complex data inside an earlier call.
pub const NESTING: usize = 32;
/// The bytes of a case file's text.
pub const CASE_TEXT: u64 = 256 << 20;
/// The bytes of the header of a `.npy` file or of a worker's message.
pub const HEADER: usize = 64 << 10;

/// The steps of a reference over `Real`: those of a 1024 × 1024 × 2048 matrix product, which takes a minute or two.
pub const REFERENCE_STEPS: u64 = 1 << 31;

/// The terms of all the outputs of a drawn call together, unless the user asks for larger tensors.
pub const DRAWN_TERMS: usize = 1 << 20;

/// The bytes from one end of a sparse tensor to the other.
const SPAN: usize = 1 << 38;

pub const DEFAULT_TENSOR_BYTES: usize = 8 << 30;
static TENSOR_BYTES: AtomicUsize = AtomicUsize::new(DEFAULT_TENSOR_BYTES);

pub fn set_tensor_bytes(bytes: usize) {
    TENSOR_BYTES.store(bytes, Ordering::Relaxed);
}

/// The bytes of memory that a tensor takes, packed or as laid out, whichever is more.
pub fn tensor_bytes(spec: &Spec) -> Result<usize> {
    spec.check()?;
    let (bytes, limit) = (
        spec.len().max(sparse::closed_up(spec).extent().len()).saturating_mul(spec.dtype.size()),
        TENSOR_BYTES.load(Ordering::Relaxed),
    );
    ensure!(
        bytes <= limit,
        "{spec} takes {bytes} bytes, over the limit of {limit}; --max-tensor-bytes raises it"
    );
    let span = spec.extent().len() * spec.dtype.size();
    ensure!(span <= SPAN.max(limit), "{spec} spans {span} bytes, over the limit of {SPAN}");
    Ok(bytes)
}

/// Fails if the process may not have this much more memory, as under `ulimit -v`. The pages are not touched.
pub fn memory(bytes: usize) -> Result<()> {
    let granted = bytes < 1 << 20 || std::hint::black_box(Vec::<u8>::new()).try_reserve_exact(bytes).is_ok();
    ensure!(granted, "this needs {bytes} bytes of memory, which the system refuses");
    Ok(())
}
