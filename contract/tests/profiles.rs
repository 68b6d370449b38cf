//! The facts of a call, and conditions on them.

use opdiff_contract::DType::{self, BF16, Bool, C64, F32, U8, U16, U32, U64};
use opdiff_contract::ops::{
    AdaptiveMaxPool3d, LessEqual, MaxPool3dWithArgmax, Pool3d, PoolKind, Quant, ReduceProd, ReplicationPad,
};
use opdiff_contract::profile::{Condition, Facts, Profile};
use opdiff_contract::{Call, Format, Op, Spec};
use serde_json::{Value, json};

#[track_caller]
fn has_facts<O: Op>(op: O, inputs: &[Spec], expected: Value) {
    let facts = Facts::of(&Call::infer(op, inputs.into()).unwrap());
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(facts.get(name), value, "{name}");
        assert!(Facts::names::<O>().contains(name), "{name} is not listed");
    }
}

#[test]
fn pooling_has_facts_about_its_axes() {
    let first = Spec::new(F32, [2, 3, 4, 5, 6]);
    let axes = json!({"channels": 3, "depth": 4, "height": 5, "width": 6, "channels_innermost": false});
    has_facts(AdaptiveMaxPool3d::new([2]), std::slice::from_ref(&first), axes);
    has_facts(
        MaxPool3dWithArgmax::new([2]),
        &[first.with_format(Format::NDHWC)],
        json!({"channels": 6, "channels_innermost": true, "stride": [2], "stride_count": 0, "kernel_count": 1}),
    );
    for (scale, requantizes, log2) in [(1.0, false, 0), (3.0, true, -2)] {
        let mut op = Pool3d::new(PoolKind::Avg, []);
        op.output_quant = Some(Quant::new(scale, 0));
        has_facts(
            op,
            &[Spec::new(U8, [1, 2, 3, 4])],
            json!({"requantizes": requantizes, "rescale_log2": log2, "kernel": [2, 3, 4]}),
        );
    }
}

#[test]
fn the_other_operators_have_theirs() {
    let row = |len: usize| Spec::new(U8, [len]);
    for (len, broadcasts) in [(1, true), (3, false)] {
        has_facts(LessEqual::new(), &[row(3), row(len)], json!({"broadcasts": broadcasts, "elements": 3}));
    }
    for (crop, is_past) in [(-3, false), (-4, true)] {
        has_facts(ReplicationPad::new([crop, 5]), &[row(3)], json!({"crops_past_axis": is_past}));
    }
    has_facts(
        ReduceProd::new([0]),
        &[row(0)],
        json!({"axes_count": 1, "empty": true, "empty_output": false}),
    );
}

#[test]
fn bounds_include_their_ends() {
    let condition = Condition::try_from(json!({"min": 4, "max": 8, "multiple_of": 2})).unwrap();
    assert_eq!((0..12).filter(|&n| condition.holds(&json!(n))).collect::<Vec<_>>(), [4, 6, 8]);
    assert!(condition.holds(&json!([4, 8])) && !condition.holds(&json!([4, 9])));
}

#[test]
fn a_refusal_names_the_condition() {
    let profile = json!({"name": "mine", "accepts": {"reduce_prod": [{"rank": {"max": 1}}]}});
    let profile: Profile = serde_json::from_value(profile).unwrap();
    let admit = |rank| {
        let call = Call::infer(ReduceProd::default(), vec![Spec::new(U8, vec![1; rank])]).unwrap();
        profile.admit("reduce_prod", &Facts::of(&call))
    };
    assert_eq!(admit(1), Ok(()));
    assert!(admit(2).unwrap_err().to_string().ends_with("mine needs rank to be at most 1, got 2"));
}

#[test]
fn built_in_profiles_answer_to_their_aliases() {
    let name = |given| Profile::named(given).map(|profile| profile.name.as_str());
    assert_eq!(
        ["ascend950", "ascend910_93", "other"].map(name),
        [Some("ascend950"), Some("ascend910b"), None]
    );
}

fn admits<O: Op>(profile: &str, op: O, inputs: Vec<Spec>) -> bool {
    Profile::named(profile).unwrap().admit(O::NAME, &Facts::of(&Call::infer(op, inputs).unwrap())).is_ok()
}

#[test]
fn the_public_ascend_calls_take_other_dtypes_than_their_launchers() {
    let chips = ["aclnn910", "aclnn910b", "aclnn950", "aclnn610lite"];
    let products = |dtype: DType, len: usize| {
        chips.map(|chip| admits(chip, ReduceProd::default(), vec![Spec::new(dtype, [len])]))
    };
    let comparisons =
        |dtype: DType| chips.map(|chip| admits(chip, LessEqual::new(), vec![Spec::new(dtype, [2]); 2]));
    assert_eq!([products(U16, 2), products(U32, 2), products(U64, 2), products(C64, 0)], [[false; 4]; 4]);
    assert_eq!([products(C64, 2), products(F32, 0), products(Bool, 2), comparisons(Bool)], [[true; 4]; 4]);
    assert_eq!([products(BF16, 2), comparisons(BF16)], [[false, true, true, false]; 2]);
    assert_eq!(comparisons(U64), [false, false, true, false]);
}

#[test]
fn arm_compute_needs_its_channels_innermost() {
    let packed = Spec::new(F32, [1, 2, 2, 2, 3]).with_format(Format::NDHWC);
    let strided = packed.clone().with_strides([24, 4, 2, 1, 8]);
    let admitted =
        [packed, strided].map(|input| admits("arm-compute", Pool3d::new(PoolKind::Max, [2]), vec![input]));
    assert_eq!(admitted, [true, false]);
}
