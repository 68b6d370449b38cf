//! Rust kernels checked through the library.

use std::sync::atomic::{AtomicBool, Ordering};

use opdiff::ops::{AdaptiveMaxPool3d, LessEqual, ReduceProd, ReplicationPad};
use opdiff::{DType, Error, Fuzz, Kernel, Kernels, Layouts, Operands, Reference};

use crate::PACKAGE;

pub fn right<O: opdiff::Op>(op: &O, operands: &mut Operands) -> Result<(), Error>
where
    Reference: Kernel<O>,
{
    Reference.compute(
        op,
        operands.inputs.clone(),
        operands.outputs.iter_mut().map(|output| output.reborrow()).collect(),
    )
}

#[test]
fn a_right_kernel_passes() {
    let kernel = |op: &LessEqual, mut operands: Operands| right(op, &mut operands);
    opdiff::check(kernel);
    let report =
        opdiff::replay(format!("{PACKAGE}/../corpus/less_equal"), &Kernels::new().with(kernel)).unwrap();
    assert!(report.passed() && report.checked() > 70);
}

#[test]
#[should_panic(expected = "never written")]
fn a_kernel_that_does_nothing_fails() {
    opdiff::check(|_: &LessEqual, _: Operands| Ok(()));
}

#[test]
#[should_panic(expected = "no case was checked")]
fn a_kernel_that_supports_nothing_fails() {
    struct Nothing;
    impl Kernel<LessEqual> for Nothing {
        fn plan(&self, _: &opdiff::Call<LessEqual>) -> Result<Box<dyn opdiff::Plan>, Error> {
            Err(Error::Unsupported("nothing".into()))
        }
    }
    opdiff::check(Nothing);
}

#[test]
#[allow(unsafe_code)]
fn a_write_past_the_output_is_caught_and_shrunk() {
    let kernel = |op: &AdaptiveMaxPool3d, mut operands: Operands| {
        right(op, &mut operands)?;
        let values = &mut operands.outputs[0];
        let end = values.spec().len() * values.spec().dtype.size();
        // SAFETY: the harness surrounds every tensor with a guard zone.
        unsafe { values.as_mut_ptr().add(end).write(0) };
        Ok(())
    };
    let report = Fuzz::new().cases(100).layouts(Layouts::Packed).run(&Kernels::new().with(kernel)).unwrap();
    let [finding] = report.findings() else { panic!("{report}") };
    assert_eq!(finding.kind(), "stray-write");
    assert!(finding.input_elements() <= 8 && finding.message().contains("past the end"), "{finding}");
}

#[test]
fn an_element_without_a_bound_must_still_be_written() {
    let skips_infinities = |op: &ReduceProd, mut operands: Operands| {
        let before = operands.outputs[0].array::<f32>()?.to_owned();
        right(op, &mut operands)?;
        let overflows = operands.inputs[0].array::<f32>()?.iter().all(|factor| factor.is_finite());
        operands.outputs[0].array::<f32>()?.zip_mut_with(&before, |out, &old| {
            if overflows && out.is_infinite() {
                *out = old
            }
        });
        Ok(())
    };
    let report = Fuzz::new()
        .dtypes([DType::F32])
        .allow(opdiff::Allowance::Rounding)
        .run(&Kernels::new().with(skips_infinities))
        .unwrap();
    assert_eq!(report.findings().iter().map(|finding| finding.kind()).collect::<Vec<_>>(), ["unwritten"]);
}

#[test]
fn a_wrong_value_that_looks_like_poison_is_a_wrong_value() {
    let kernel = |op: &ReplicationPad, mut operands: Operands| {
        right(op, &mut operands)?;
        operands.outputs[0].array::<u8>().map(|mut out| out.mapv_inplace(|byte| byte ^ 0xa5))
    };
    let report = Fuzz::new().cases(20).dtypes([DType::U8]).run(&Kernels::new().with(kernel)).unwrap();
    assert_eq!(report.findings().iter().map(|finding| finding.kind()).collect::<Vec<_>>(), ["value"]);
}

#[test]
fn a_finding_that_does_not_repeat_is_kept() {
    static HAS_FAILED: AtomicBool = AtomicBool::new(false);
    let kernel = |op: &LessEqual, mut operands: Operands| {
        assert!(HAS_FAILED.swap(true, Ordering::Relaxed), "only once");
        right(op, &mut operands)
    };
    let report = Fuzz::new().cases(50).run(&Kernels::new().with(kernel)).unwrap();
    assert!(
        !report.passed() && report.checked() > 1 && report.to_string().contains("did not fail again"),
        "{report}"
    );
}

#[test]
fn a_dtype_that_was_asked_for_must_be_supported() {
    let kernel = |op: &LessEqual, mut operands: Operands| {
        operands.inputs[0].array::<f32>().and_then(|_| right(op, &mut operands))
    };
    let run = |dtypes: &[DType]| {
        Fuzz::new().cases(100).dtypes(dtypes.to_vec()).run(&Kernels::new().with(kernel)).unwrap()
    };
    run(&[DType::F32]).assert_passed();
    assert!(run(&[DType::F32, DType::I8]).to_string().contains("i8 was asked for or declared"));
}
