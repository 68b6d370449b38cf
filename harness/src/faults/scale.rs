//! Faults at the limits of a GPU's grid and of a number, of tensors in one memory, and of state that only wide calls have.

use super::altered::AlteredRun;
use super::{ADAPTIVE, ARGMAX, COMPARE, Fault, PAD, POOL, PRODUCT, fault};

impl AlteredRun<'_, '_> {
    /// Leaves the last element unwritten, if `condition`.
    fn fall_short(&mut self, condition: bool) {
        let len = self.outputs[0].spec.len();
        if condition {
            self.stored = Box::new(move |_, flat| if flat + 1 == len { 0 } else { usize::MAX });
        }
    }

    fn has_past(&self, name: &str, limit: u64) -> bool {
        self.fact(name)
            .as_array()
            .into_iter()
            .flatten()
            .any(|value| value.as_i64().is_some_and(|value| value.unsigned_abs() > limit))
    }

    /// Whether the call is wide, and has the shape of the one before it.
    fn is_wide_again(&self) -> bool {
        let spec = self.spec();
        let last = self.remember(|memory| std::mem::replace(&mut memory.specs, vec![spec.clone()]));
        last == [spec.clone()] && spec.shape.last() >= Some(&1024)
    }
}

const fn large(fault: Fault) -> Fault {
    Fault { is_large: true, ..fault }
}

pub const FAULTS: &[Fault] = &[
    fault("large-unpadded-axis-past-the-grid", PAD, 2, |s| {
        let (shape, padded) = (s.spec().shape, s.fact("padding").as_array().map_or(0, Vec::len) / 2);
        s.fall_short(shape.len() == 3 && padded == 1 && shape[..2].iter().any(|&len| len > 65_535));
    }),
    fault("large-batch-times-channels-past-the-grid", POOL, 2, |s| {
        let shape = s.spec().shape;
        let is_past = shape.len() == 5 && shape[0].max(shape[1]) <= 65_535 && shape[0] * shape[1] > 65_535;
        s.fall_short(is_past && !s.is_channels_last());
    }),
    fault("large-batch-past-a-block", ADAPTIVE, 1, |s| {
        s.fall_short(s.spec().rank() == 5 && s.spec().shape[0] > 1024)
    }),
    fault("dilation-overflows-32-bits", ARGMAX, 2, |s| {
        s.fall_short(s.has_past("dilation", i32::MAX as u64 - 1) && s.fact("ceil_mode") == true);
    }),
    fault("stride-in-32-bits", POOL, 1, |s| s.fall_short(s.has_past("stride", u32::MAX.into()))),
    fault("padding-in-16-bits", PAD, 1, |s| s.fall_short(s.has_past("padding", i16::MAX as u64))),
    fault("large-call-again-finds-a-stale-counter", PRODUCT, 2, |s| s.fall_short(s.is_wide_again())),
    fault("large-rows-with-gaps-again", COMPARE, 3, |s| {
        s.fall_short(s.is_wide_again() && !s.spec().is_packed())
    }),
    fault("one-storage-taken-for-one-tensor", COMPARE, 2, |s| {
        let is_same = s.storage(0).as_ptr() == s.storage(1).as_ptr() && s.spec() == s.case.inputs[1].spec;
        s.rerun(is_same, |case| case.inputs[1] = case.inputs[0].clone());
    }),
    fault("a-tensor-is-never-above-itself", COMPARE, 3, |s| {
        s.redo(s.address(0) == s.address(1) && s.spec() == s.case.inputs[1].spec, |e| e.value = 1);
    }),
    fault("overlap-refused", "add", 1, |s| {
        let apart = s.address(0).abs_diff(s.address(1));
        s.refuse_if((1..s.spec().len() * s.dtype().size()).contains(&apart) && s.spec().is_packed());
    }),
    fault("in-place-reads-what-it-wrote", "rotary_embedding", 1, |s| {
        // The second of each pair is turned with the new first one.
        let (x, y) = (s.case.inputs[0].clone(), s.outputs[0].clone());
        s.rerun(s.request.in_place, |case| {
            case.inputs[0] = x.filled(|flat| if flat == 0 { y.get(0) } else { x.get(flat) })
        });
    }),
    fault("in-place-tail-done-twice", "gelu", 2, |s| {
        // The last vector overlaps the one before it.
        let (x, y, len) = (s.case.inputs[0].clone(), s.outputs[0].clone(), s.spec().len());
        let is_twice = |flat: usize| (len.saturating_sub(8)..len / 8 * 8).contains(&flat);
        s.rerun(s.request.in_place, |case| {
            case.inputs[0] = x.filled(|flat| if is_twice(flat) { y.get(flat) } else { x.get(flat) })
        });
    }),
    fault("larger-of-two-threads-loses-its-scratch", PAD, 1, |s| {
        let len = s.outputs[0].spec.len() as u128;
        s.remember(|memory| memory.numbers.push(len));
        std::thread::sleep(std::time::Duration::from_micros(200));
        let is_outdone = s.remember(|memory| memory.numbers.iter().any(|&other| other < len));
        s.remember(|memory| {
            memory.numbers.iter().position(|&own| own == len).map(|at| memory.numbers.remove(at))
        });
        s.fall_short(is_outdone);
    }),
    large(fault("huge-width-in-a-float", ARGMAX, 3, |s| {
        let width = s.fact("width").as_u64().unwrap_or(0);
        s.fall_short(width as f32 as u64 != width && s.is_channels_last() && s.fact("channels") != 1);
    })),
    large(fault("huge-index-in-a-float", ADAPTIVE, 1, |s| {
        let indices = s.outputs[1].clone();
        s.outputs[1] = indices.filled(|flat| indices.get(flat) as f32 as u128);
    })),
    large(fault("huge-offset-in-31-bits", PRODUCT, 1, |s| {
        let strides: Vec<_> = s
            .spec()
            .axes()
            .map(|(len, stride)| if (len.max(1) - 1) * stride.unsigned_abs() >= 1 << 31 { 0 } else { stride })
            .collect();
        s.misread(strides != s.spec().strides, 0, &strides);
    })),
    large(fault("huge-output-offset-in-32-bits", "softmax", 1, |s| {
        s.fall_short(s.request.outputs[0].extent().len() > 1 << 32)
    })),
];
