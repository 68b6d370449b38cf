//! The rules at their edges, and the views' own checks.

use opdiff_contract::DType::{F32, I32, U8};
use opdiff_contract::ndarray::{Array2, arr1, s};
use opdiff_contract::ops::{
    AdaptiveMaxPool3d, LessEqual, MaxPool3dWithArgmax, Pool3d, PoolKind, ReplicationPad,
};
use opdiff_contract::{Call, DType, Error, Kernel, Op, Operands, Spec, View, ViewMut};

fn width(op: &impl Op, len: usize) -> Option<usize> {
    op.infer(&[Spec::new(F32, [1, 1, 1, len])]).ok().map(|outputs| outputs[0].shape[3])
}

/// Walks the windows one by one, where the rules use a formula.
#[test]
fn sliding_windows_are_counted_rightly() {
    for n in 0..6 * 4 * 4 * 3 * 7 * 2i64 {
        let (len, k, s, p, d, ceil) =
            (n % 6 + 1, n / 6 % 4 + 1, n / 24 % 4 + 1, n / 96 % 3, n / 288 % 7 + 1, n / 2016 == 1);
        let fits = |start: &i64| start + (k - 1) * d < len + p + if ceil { s - 1 } else { 0 } && *start < len;
        let starts: Vec<_> = (0..).map(|o| o * s - p).take_while(fits).collect();
        let lands = |start: &i64| (0..k).any(|tap| (0..len).contains(&(start + tap * d)));
        let windows = (p <= k / 2 && !starts.is_empty() && starts.iter().all(lands)).then_some(starts.len());

        let mut op = MaxPool3dWithArgmax::new([1, 1, k]);
        (op.stride, op.padding, op.dilation, op.ceil_mode) = (vec![s], vec![0, 0, p], vec![d], ceil);
        assert_eq!(width(&op, len as usize), windows, "{op:?} on {len}");
        if d == 1 && p <= k / 2 {
            let mut pool = Pool3d::new(PoolKind::Max, op.kernel);
            (pool.stride, pool.pad_before, pool.pad_after, pool.ceil_mode) =
                (op.stride, op.padding.clone(), op.padding, ceil);
            assert_eq!(width(&pool, len as usize), windows, "{pool:?} on {len}");
        }
    }
}

#[test]
fn sizes_are_refused_exactly_past_their_limits() {
    let most = i64::MAX as usize;
    assert!(Spec::new(U8, [most]).check().is_ok() && Spec::new(U8, [most + 1]).check().is_err());
    assert!(Spec::new(F32, [most / 4]).check().is_ok() && Spec::new(F32, [most / 4 + 1]).check().is_err());
    assert!(Spec::new(F32, [0, most]).check().is_ok() && Spec::new(F32, [0, most, 2]).check().is_err());
    assert!(
        Spec::new(U8, [1]).with_strides([isize::MIN]).check().is_ok()
            && Spec::new(U8, [2]).with_strides([isize::MIN]).check().is_err()
    );
    assert!(Spec::new(U8, [1; 8]).check().is_ok() && Spec::new(U8, [1; 9]).check().is_err());

    let mut narrow = AdaptiveMaxPool3d::new([1]);
    narrow.index_dtype = I32;
    assert_eq!([(1 << 31) - 1, 1 << 31].map(|len| width(&narrow, len)), [Some(1), None]);
    assert_eq!([-3, -4].map(|crop| width(&ReplicationPad::new([crop, 0]), 3)), [Some(0), None]);
    let padded = |k: i64| {
        let mut op = MaxPool3dWithArgmax::new([k]);
        op.padding = vec![k / 2];
        width(&op, 1)
    };
    assert_eq!([(1 << 21) - 1, 1 << 21].map(padded), [Some(1), None]);
}

#[test]
fn outputs_may_have_gaps_but_not_interleave() {
    let rows = [
        ([3, 1], true),
        ([-1, 2], true),
        ([5, 2], true),
        ([4, 2], false),
        ([3, 2], false),
        ([2, 1], false),
        ([0, 1], false),
    ];
    for (strides, is_disjoint) in rows {
        let call = Call::new(
            ReplicationPad::new([0, 0]),
            vec![Spec::new(U8, [2, 3])],
            vec![Spec::new(U8, [2, 3]).with_strides(strides)],
        );
        assert_eq!(call.check().is_ok(), is_disjoint, "{strides:?}");
    }
}

#[test]
fn views_convert_to_and_from_ndarray() {
    let array = Array2::from_shape_fn((3, 4), |(row, column)| (4 * row + column) as f32);
    let sliced = array.slice(s![..;-1, 1..;2]);
    let view = View::from(sliced);
    assert_eq!((view.spec().extent(), view.array::<f32>().unwrap()), (-8..3, sliced.into_dyn()));
    assert!(
        matches!(view.array::<i32>(), Err(Error::Unsupported(_)))
            && view.bits::<u32>().is_ok()
            && view.bits::<u16>().is_err()
    );
}

#[test]
fn views_refuse_buffers_that_cannot_hold_them() {
    let mut words = [0u32; 3];
    let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut words);
    let (pair, broadcast) = (Spec::new(F32, [2]), Spec::new(F32, [2]).with_strides([0]));
    assert!(
        View::from_bytes(&pair, &bytes[..8]).is_ok()
            && View::from_bytes(&pair, &bytes[..7]).is_err()
            && View::from_bytes(&pair, &bytes[1..]).is_err()
    );
    assert!(View::from_bytes(&broadcast, bytes).is_ok() && ViewMut::from_bytes(&broadcast, bytes).is_err());
}

#[test]
fn a_plan_refuses_other_operands() {
    let kernel = |_: &LessEqual, _: Operands| Ok(());
    let plan = kernel.plan(&Call::infer(LessEqual::new(), vec![Spec::new(U8, [1]); 2]).unwrap()).unwrap();
    assert_eq!((plan.workspace_bytes(), plan.path()), (0, None));
    let input = arr1(&[0u8]);
    let refusal = plan.run(Operands::new(vec![input.view().into(); 2], Vec::new(), &mut [])).unwrap_err();
    assert!(refusal.to_string().ends_with("and [] with 0 bytes of workspace"), "{refusal}");
}

#[test]
fn compute_plans_and_runs() {
    let kernel =
        |_: &ReplicationPad, mut operands: Operands| operands.outputs[0].array().map(|mut out| out.fill(7u8));
    let (input, mut output) = (arr1(&[0u8]), arr1(&[0u8, 0]));
    kernel
        .compute(&ReplicationPad::new([0, 1]), vec![input.view().into()], vec![output.view_mut().into()])
        .unwrap();
    assert_eq!(output, arr1(&[7, 7]));
}

#[test]
fn a_refusal_gives_its_status_rule_and_values() {
    let mut op = Pool3d::new(PoolKind::Max, [1, 1, 11]);
    (op.pad_before, op.pad_after) = (vec![0, 0, 2], vec![0, 0, 3]);
    assert_eq!(
        op.infer(&[Spec::new(F32, [1, 1, 1, 5])]).unwrap_err().to_string(),
        "param_invalid (161002): kernel: a window reaching 11 does not fit a padded axis of 10"
    );
    assert!(op.infer(&[]).unwrap_err().to_string().starts_with("param_nullptr (161001): inputs"));
}

#[test]
fn only_strides_that_matter_decide_what_is_packed() {
    let rows =
        [([2, 3], [3, 1], true), ([2, 3], [4, 1], false), ([1, 3], [9, 1], true), ([0, 3], [9, 9], true)];
    for (shape, strides, is_packed) in rows {
        assert_eq!(
            Spec::new(U8, shape).with_strides(strides).is_packed(),
            is_packed,
            "{shape:?} {strides:?}"
        );
    }
}

#[test]
fn a_one_long_axis_may_have_any_stride() {
    let spec = Spec::new(U8, [1, 2]).with_strides([isize::MIN, 1]);
    let array = View::from_bytes(&spec, &[3, 4]).unwrap().array::<u8>().unwrap();
    assert_eq!((array.strides(), array.iter().copied().collect()), (&[0, 1][..], vec![3, 4]));
}

#[test]
fn dtypes_fall_into_their_classes() {
    let names = |class: fn(DType) -> bool| {
        DType::ALL
            .iter()
            .filter(|&&dtype| class(dtype))
            .map(|dtype| dtype.name())
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(names(DType::is_float), "f64 f32 f16 bf16");
    assert_eq!(names(DType::is_signed), "i8 i16 i32 i64");
    assert_eq!(names(DType::is_integer), "i8 i16 i32 i64 u8 u16 u32 u64");
}
