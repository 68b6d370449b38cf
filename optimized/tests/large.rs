//! Sizes past what the fuzzer draws. The answers are planted, so no reference has to run at these sizes.
//! `cargo test --release -p opdiff-optimized -- --ignored --test-threads 1` is the large tier, within 16 GB.

use opdiff_optimized::half::bf16;
use opdiff_optimized::ndarray::{Array, ArrayD, IxDyn, arr0, s};
use opdiff_optimized::ops::{
    AdaptiveMaxPool3d, LessEqual, MaxPool3dWithArgmax, Pool3d, PoolKind, ReduceProd, ReplicationPad,
};
use opdiff_optimized::{Bool, Call, DType, Format, Kernel, Op, Optimized, Spec, View, ViewMut};

fn compute<'a, O: Op>(kernel: impl Kernel<O>, op: O, inputs: Vec<View<'a>>, out: impl Into<ViewMut<'a>>) {
    kernel.compute(&op, inputs, vec![out.into()]).unwrap();
}

/// `len` is a multiple of 6. The interesting elements lie at its very end.
fn check_every_operator(len: usize) {
    let kernel = Optimized::new();
    let mut x = Array::from_elem((1, 1, 1, len), bf16::ONE);
    x[[0, 0, 0, len - 2]] = bf16::from_f32(3.0);
    for outputs in [1, len / 6] {
        let (mut values, mut indices) =
            (Array::from_elem((1, 1, 1, outputs), bf16::ZERO), Array::<i64, _>::zeros((1, 1, 1, outputs)));
        let views = vec![values.view_mut().into(), indices.view_mut().into()];
        match outputs {
            1 => kernel.compute(&AdaptiveMaxPool3d::new([1]), vec![x.view().into()], views),
            _ => kernel.compute(&MaxPool3dWithArgmax::new([1, 1, 6]), vec![x.view().into()], views),
        }
        .unwrap();
        assert_eq!((values.last(), indices.last()), (Some(&bf16::from_f32(3.0)), Some(&(len as i64 - 2))));
        assert!(indices.iter().zip((0..).step_by(6)).take(outputs - 1).all(|(&index, first)| index == first));
    }

    let mut product = arr0(bf16::ZERO);
    compute(kernel, ReduceProd::default(), vec![x.view().into()], product.view_mut());
    assert_eq!(product[()], bf16::from_f32(3.0));

    let mut below = ArrayD::from_elem(IxDyn(x.shape()), Bool::default());
    compute(kernel, LessEqual::new(), vec![x.view().into(), arr0(bf16::ONE).view().into()], below.view_mut());
    assert!(below.iter().enumerate().all(|(at, &flag)| bool::from(flag) == (at != len - 2)));
    drop((x, below));

    let mut codes = Array::from_elem((1, 1, 1, len), 255u8);
    codes[[0, 0, 0, len - 1]] = 7;
    let mut mean = Array::<u8, _>::zeros((1, 1, 1, 1));
    compute(kernel, Pool3d::new(PoolKind::Avg, []), vec![codes.view().into()], mean.view_mut());
    assert_eq!(mean[[0; 4]], 255);

    let mut padded = Array::<u8, _>::zeros((1, 1, 1, len + 3));
    compute(kernel, ReplicationPad::new([1, 2]), vec![codes.view().into()], padded.view_mut());
    assert!(padded.slice(s![0, 0, 0, ..len]).iter().all(|&code| code == 255));
    assert_eq!(padded.slice(s![0, 0, 0, len..]).to_vec(), [7; 3]);
}

#[test]
fn past_2_to_the_24() {
    check_every_operator((1usize << 24).next_multiple_of(6) + 6);
}

#[test]
#[ignore = "takes 10 GB"]
fn past_2_to_the_31() {
    check_every_operator((1usize << 31).next_multiple_of(6) + 6);
}

#[test]
fn the_workspace_does_not_grow_with_the_tensor() {
    fn check<O: Op>(kernel: impl Kernel<O>, op: O, inputs: &[Spec]) {
        let plan = kernel.plan(&Call::infer(op, inputs.into()).unwrap()).unwrap();
        assert!(plan.workspace_bytes() < 4 << 20, "{} bytes for {inputs:?}", plan.workspace_bytes());
    }
    for shape in [
        [64, 64, 256, 256, 256],
        [1, 1, 1, 1, 1 << 31],
        [1, 1, 2, 1 << 26, 2],
        [1, 2, 2, 2, 1 << 26],
        [1 << 20, 512, 4, 7, 7],
        [1, 3, 1 << 10, 1 << 10, 1 << 10],
    ] {
        let packed = Spec::new(DType::F32, shape);
        let stepped =
            packed.clone().with_strides(packed.strides.iter().map(|stride| 2 * stride).collect::<Vec<_>>());
        for spec in [packed.clone(), packed.with_format(Format::NDHWC), stepped] {
            let (kernel, input) = (Optimized::new().with_threads(2), std::slice::from_ref(&spec));
            check(kernel, AdaptiveMaxPool3d::new([5, 12, 12]), input);
            check(kernel, MaxPool3dWithArgmax::new([1]), input);
            check(kernel, Pool3d::new(PoolKind::Avg, []), input);
            let mut sliding = MaxPool3dWithArgmax::new([3]);
            (sliding.stride, sliding.padding) = (vec![1], vec![1]);
            check(kernel, sliding, input);
            check(kernel, ReplicationPad::new([1, 1]), input);
            check(kernel, ReduceProd::new([0, 4]), input);
            check(kernel, LessEqual::new(), &[spec.clone(), spec]);
        }
    }
}
