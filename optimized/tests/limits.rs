//! The settings, and both sides of the limits of narrow lanes.

use std::collections::BTreeSet;

use opdiff_optimized::half::f16;
use opdiff_optimized::ndarray::{Array, s};
use opdiff_optimized::ops::{MaxPool3dWithArgmax, Pool3d, PoolKind};
use opdiff_optimized::{Format, Kernel, Level, Optimized, View, ViewMut};

fn kernels() -> impl Iterator<Item = Optimized> {
    Level::available().map(|level| Optimized::new().with_level(level))
}

/// Results are the same at every level, so nothing else shows that a level was taken up.
#[test]
fn each_level_has_its_own_name_and_kernel() {
    let names: BTreeSet<_> = Level::available().map(Level::name).collect();
    let kernels: BTreeSet<_> = kernels().map(|kernel| format!("{kernel:?}")).collect();
    assert_eq!([names.len(), kernels.len()], [Level::available().count(); 2]);
    assert!(names.is_subset(&["sse2", "sse4.2", "avx2", "avx512", "neon", "scalar"].into()));
}

#[test]
fn indices_within_a_window_may_be_2_to_the_16_apart() {
    for (channels, taps) in [(32, 2), (1, 8)] {
        for span in [(1 << 16) - 1, 1 << 16] {
            let width = span + 1 - taps;
            let mut x = Array::from_elem((1, 2, width, channels), f16::ZERO);
            x.slice_mut(s![0, 1, taps - 1..;taps, ..]).fill(f16::ONE);
            for kernel in kernels() {
                let shape = (1, 1, width / taps, channels);
                let (mut values, mut indices) =
                    (Array::from_elem(shape, f16::ZERO), Array::<i64, _>::zeros(shape));
                let outputs = [ViewMut::from(values.view_mut()), indices.view_mut().into()];
                let outputs = outputs.map(|output| output.with_format(Format::NDHWC)).into();
                let inputs = vec![View::from(x.view()).with_format(Format::NDHWC)];
                kernel.compute(&MaxPool3dWithArgmax::new([1, 2, taps as i64]), inputs, outputs).unwrap();
                assert!(indices.indexed_iter().all(|(at, &index)| index as usize == span + at.2 * taps));
            }
        }
    }
}

#[test]
fn codes_may_add_up_past_2_to_the_15() {
    for taps in [128, 129, 258] {
        let codes = Array::from_elem((1, 1, taps, 64), 255u8);
        for kernel in kernels() {
            let mut means = Array::<u8, _>::zeros((1, 1, 1, 64));
            let inputs = vec![View::from(codes.view()).with_format(Format::NDHWC)];
            let outputs = vec![ViewMut::from(means.view_mut()).with_format(Format::NDHWC)];
            kernel.compute(&Pool3d::new(PoolKind::Avg, []), inputs, outputs).unwrap();
            assert!(means.iter().all(|&mean| mean == 255));
        }
    }
}
