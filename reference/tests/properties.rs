//! Properties of the reference that need no second implementation.

use opdiff_contract::ndarray::{ArrayD, Axis, IxDyn};
use opdiff_contract::ops::{
    AdaptiveMaxPool3d, MaxPool3dWithArgmax, Pool3d, PoolKind, ReduceProd, ReplicationPad,
};
use opdiff_contract::{Format, Kernel, Op, View, ViewMut};
use opdiff_reference::Reference;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Few distinct values, so that there are ties, with NaNs that can be told apart.
fn volumes(shape: Vec<usize>) -> impl Strategy<Value = ArrayD<f32>> {
    let value = prop_oneof![8 => (-2..3).prop_map(|n| n as f32), 1 => Just(-0.0), 1 => (0x7f80_0001..0x7fff_ffffu32).prop_map(f32::from_bits)];
    prop::collection::vec(value, shape.iter().product::<usize>())
        .prop_map(move |data| ArrayD::from_shape_vec(IxDyn(&shape), data).unwrap())
}

fn any_volumes() -> impl Strategy<Value = ArrayD<f32>> {
    prop::collection::vec(1..5usize, 5).prop_flat_map(volumes)
}

/// The values as bits, and the indices if there are any.
fn run<O: Op>(op: &O, input: View) -> (ArrayD<u32>, ArrayD<i64>)
where
    Reference: Kernel<O>,
{
    let specs = op.infer(&[input.spec().clone()]).unwrap();
    let (mut values, mut indices) =
        (ArrayD::<f32>::zeros(IxDyn(&specs[0].shape)), ArrayD::zeros(IxDyn(&specs[0].shape)));
    let outputs = [ViewMut::from(values.view_mut()), indices.view_mut().into()].into_iter().zip(&specs);
    Reference
        .compute(op, vec![input], outputs.map(|(view, spec)| view.with_format(spec.format)).collect())
        .unwrap();
    (values.mapv(f32::to_bits), indices)
}

#[test]
fn a_window_is_scanned_in_full() {
    let x = ArrayD::from_shape_vec(IxDyn(&[1, 1, 2, 2]), vec![1.0, 2.0, 3.0, 6.0f32]).unwrap();
    assert_eq!(run(&Pool3d::new(PoolKind::Avg, []), x.view().into()).0.first(), Some(&3f32.to_bits()));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_index_points_at_the_value(x in any_volumes(), size in [1..7i64, 1..7, 1..7]) {
        let mut sliding = MaxPool3dWithArgmax::new([2]);
        (sliding.padding, sliding.stride, sliding.ceil_mode) = (vec![1], size.into(), true);
        let (h, w) = (x.shape()[3], x.shape()[4]);
        for (values, indices) in [run(&AdaptiveMaxPool3d::new(size), x.view().into()), run(&sliding, x.view().into())] {
            for (at, &index) in indices.indexed_iter() {
                let index = index as usize;
                prop_assert_eq!(values[&at], x[[at[0], at[1], index / (h * w), index / w % h, index % w]].to_bits());
            }
        }
    }

    #[test]
    fn padding_then_cropping_is_the_identity(x in any_volumes(), pads in prop::collection::vec([0..6i64, 0..6], 1..4)) {
        let padded = run(&ReplicationPad::new(pads.concat()), x.view().into()).0.mapv(f32::from_bits);
        let crops: Vec<_> = pads.concat().iter().map(|pad| -pad).collect();
        prop_assert_eq!(run(&ReplicationPad::new(crops), padded.view().into()).0, x.mapv(f32::to_bits));
    }

    #[test]
    fn an_even_adaptive_pool_is_the_fixed_one(
        (size, kernel, x) in ([1..4i64, 1..4, 1..4], [1..4i64, 1..4, 1..4]).prop_flat_map(|(size, kernel)| {
            (Just(size), Just(kernel), volumes([2].into_iter().chain((0..3).map(|axis| (size[axis] * kernel[axis]) as usize)).collect()))
        })
    ) {
        let adaptive = run(&AdaptiveMaxPool3d::new(size), x.view().into());
        prop_assert_eq!(&adaptive, &run(&MaxPool3dWithArgmax::new(kernel), x.view().into()));
        prop_assert_eq!(adaptive.0, run(&Pool3d::new(PoolKind::Max, kernel), x.view().into()).0);
    }

    #[test]
    fn a_layout_changes_nothing(x in any_volumes(), reversed in 0..5usize) {
        let mut stored = x.t().as_standard_layout().into_owned();
        stored.invert_axis(Axis(reversed));
        let mut stored = stored.as_standard_layout().into_owned();
        stored.invert_axis(Axis(reversed));
        let (adaptive, product) = (AdaptiveMaxPool3d::new([2]), ReduceProd::new([1, -1]));
        prop_assert_eq!(run(&adaptive, stored.t().into()), run(&adaptive, x.view().into()));
        prop_assert_eq!(run(&product, stored.t().into()), run(&product, x.view().into()));

        let last = View::from(x.view().permuted_axes(&[0, 2, 3, 4, 1][..])).with_format(Format::NDHWC);
        let (values, indices) = run(&adaptive, last);
        let back = &[0, 4, 1, 2, 3][..];
        prop_assert_eq!((values.permuted_axes(back), indices.permuted_axes(back)), run(&adaptive, x.view().into()));
    }
}
