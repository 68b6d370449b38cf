//! A Rust kernel of your own, checked in a test and served as a worker.
//!
//! ```sh
//! cargo test --example own_kernel
//! cargo build --example own_kernel && opdiff fuzz --backend cmd:target/debug/examples/own_kernel
//! ```

use opdiff::ndarray::Zip;
use opdiff::ops::LessEqual;
use opdiff::{Bool, Error, Kernels, Operands};

fn less_equal(_: &LessEqual, mut operands: Operands) -> Result<(), Error> {
    // Any other dtype is answered with `Error::Unsupported`.
    let (a, b) = (operands.inputs[0].array::<f32>()?, operands.inputs[1].array::<f32>()?);
    let out = operands.outputs[0].array::<Bool>()?;
    Zip::from(out).and_broadcast(a).and_broadcast(b).for_each(|out, a, b| *out = (a <= b).into());
    Ok(())
}

#[test]
fn matches_the_reference() {
    opdiff::check(less_equal);
}

fn main() -> std::process::ExitCode {
    opdiff::serve(Kernels::new().with(less_equal))
}
