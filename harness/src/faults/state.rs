//! Faults of validity and of state. Those named `cann-` follow what CANN's source does.

use std::time::Duration;

use opdiff_contract::Error;

use super::altered::{AlteredRun, Memory};
use super::{ADAPTIVE, ARGMAX, COMPARE, Fault, PAD, POOL, PRODUCT, fault};

const fn accepts(name: &'static str, op: &'static str, rule: &'static str) -> Fault {
    Fault { skips_rule: Some(rule), ..fault(name, op, 1, |_| {}) }
}

impl AlteredRun<'_, '_> {
    pub(super) fn refuse_if(&mut self, condition: bool) {
        self.refusal = condition.then(|| Error::invalid("shape", "out of range"));
    }

    pub(super) fn remember<T>(&self, change: impl FnOnce(&mut Memory) -> T) -> T {
        change(&mut self.memory.lock().unwrap_or_else(std::sync::PoisonError::into_inner))
    }
}

pub const FAULTS: &[Fault] = &[
    fault("long-pad-refused", PAD, 1, |s| {
        s.refuse_if(s.fact("padding")[0].as_u64() > s.spec().shape.last().map(|&len| len as u64))
    }),
    fault("empty-batch-refused", ADAPTIVE, 1, |s| s.refuse_if(s.spec().is_empty())),
    fault("ceil-window-longer-than-input-refused", POOL, 2, |s| {
        let padded = s.fact("width").as_u64().unwrap_or(0) as usize
            + s.triple("pad_before")[2]
            + s.triple("pad_after")[2];
        s.refuse_if(s.triple("kernel")[2] > padded);
    }),
    fault("panics-at-rank-zero", PRODUCT, 1, |s| assert!(s.spec().rank() > 0, "no last axis")),
    accepts("cann-indices-shape-unchecked", ADAPTIVE, "output shape"),
    accepts("cann-indices-format-unchecked", ADAPTIVE, "output format"),
    accepts("cann-mixed-dtypes-accepted", COMPARE, "dtype"),
    accepts("cann-unlisted-dtype-accepted", PRODUCT, "dtype"),
    accepts("padding-over-half-accepted", ARGMAX, "padding"),
    accepts("missing-input-gets-wrong-status", PAD, "nullptr"),
    fault("input-used-as-scratch", PRODUCT, 2, |s| {
        if s.spec().len() > 1 && s.outputs[0].spec.len() == 1 {
            s.poke(None, 0, s.outputs[0].get(0), usize::MAX);
        }
    }),
    fault("cached-plan-ignores-layout", POOL, 2, |s| {
        let spec = s.spec();
        let cached = s.remember(|memory| std::mem::replace(&mut memory.specs, vec![spec.clone()]).pop());
        if let Some(cached) = cached.filter(|cached| cached.packed() == spec.packed()) {
            s.misread(true, 0, &cached.strides);
        }
    }),
    fault("stale-workspace", ADAPTIVE, 2, |s| {
        // The first maximum of the last call is still there when the same shape comes again.
        let (spec, first) = (s.spec(), s.outputs[0].elements().take(1).collect());
        let last = s.remember(|memory| {
            std::mem::replace(memory, Memory { specs: vec![spec.clone()], numbers: first })
        });
        s.redo(last.specs == [spec], |e| {
            e.terms.extend(last.numbers.iter().filter(|_| e.flat == 0).map(|&stale| (stale, e.index)));
            e.scan(|x, best| x > best || x.is_nan());
        });
    }),
    fault("cann-rank-kept-in-a-global", ADAPTIVE, 2, |s| {
        let rank = s.spec().rank() as u128;
        s.remember(|memory| memory.numbers = vec![rank]);
        std::thread::sleep(Duration::from_micros(200));
        if s.remember(|memory| memory.numbers != [rank]) {
            s.stored = Box::new(|_, _| 0);
        }
    }),
];
