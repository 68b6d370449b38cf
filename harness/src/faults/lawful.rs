//! Kernels that differ from the reference, and are right under their allowance.

use opdiff_contract::DType::{C64, F16, F32, F64};
use opdiff_contract::num_complex::Complex32;

use super::altered::AlteredRun;
use super::pooling::{in_f16, mean};
use super::{ARGMAX, COMPARE, Fault, POOL, PRODUCT, fault};
use crate::case::Allowance::{self, FlushSubnormals, NanPayload, NarrowAccumulator, Rounding, Ties};
use crate::scalar::{self, Class};

const fn lawful(
    name: &'static str,
    op: &'static str,
    allow: &'static [Allowance],
    change: fn(&mut AlteredRun),
) -> Fault {
    Fault { lawful_under: Some(allow), ..fault(name, op, 1, change) }
}

fn pairwise_sum(terms: &[f64]) -> f32 {
    match terms {
        [only] => *only as f32,
        _ => pairwise_sum(&terms[..terms.len() / 2]) + pairwise_sum(&terms[terms.len() / 2..]),
    }
}

fn flush_inputs(s: &mut AlteredRun) {
    s.rerun(true, |case| {
        case.inputs
            .iter_mut()
            .for_each(|input| *input = input.filled(|flat| scalar::flushed(input.dtype(), input.get(flat))))
    });
}

pub const KERNELS: &[Fault] = &[
    lawful("lawful-sum-backwards", POOL, &[Rounding], |s| {
        s.redo(s.is("avg", true), |e| e.set(mean(e.reals().into_iter().rev(), e.divisor, |sum| sum)))
    }),
    lawful("lawful-pairwise-sum-divided", POOL, &[Rounding], |s| {
        s.redo(s.is("avg", true), |e| e.set((pairwise_sum(&e.reals()) / e.divisor as f32).into()))
    }),
    lawful("lawful-terms-scaled-first", POOL, &[Rounding], |s| {
        s.redo(s.is("avg", true), |e| {
            e.set(e.reals().iter().map(|&x| x as f32 * (1.0 / e.divisor as f32)).sum::<f32>().into())
        });
    }),
    lawful("lawful-fused-squares", POOL, &[Rounding], |s| {
        s.redo(s.is("l2", true), |e| {
            e.set(
                (e.reals().iter().fold(0.0, |sum, &x| (x as f32).mul_add(x as f32, sum)) / e.divisor as f32)
                    .sqrt()
                    .into(),
            )
        });
    }),
    lawful("lawful-halves-away", POOL, &[Rounding], |s| {
        s.requantize(true, |_, sum, scale, _| (sum * scale).round())
    }),
    lawful("lawful-sums-in-f16", POOL, &[NarrowAccumulator], |s| {
        s.redo(s.is("avg", true) && s.dtype() == F16, |e| e.set(mean(e.reals(), e.divisor, in_f16)))
    }),
    lawful("lawful-product-left-to-right", PRODUCT, &[Rounding], |s| {
        let keep = if s.dtype() == F64 { |x: f64| x } else { |x: f64| f64::from(x as f32) };
        s.redo(s.multiplies() && s.dtype().is_float(), |e| {
            e.set(e.reals().iter().fold(1.0, |product, x| keep(product * x)))
        });
    }),
    lawful("lawful-complex-left-to-right", PRODUCT, &[Rounding], |s| {
        s.redo(s.multiplies() && s.dtype() == C64, |e| {
            let factors = e.terms.iter().map(|term| {
                Complex32::new(f32::from_bits(term.0 as u32), f32::from_bits((term.0 >> 32) as u32))
            });
            let product = factors.reduce(|product, factor| product * factor).unwrap_or(Complex32::ONE);
            e.value = scalar::from_parts(C64, |part| {
                scalar::nearest(F32, [product.re, product.im][part as usize].into())
            });
        });
    }),
    lawful("lawful-last-tie", ARGMAX, &[Ties], |s| {
        s.redo(true, |e| e.scan(|x, best| x >= best || x.is_nan() && !best.is_nan()))
    }),
    lawful("lawful-one-nan", ARGMAX, &[NanPayload], |s| {
        s.redo(true, |e| {
            e.value = scalar::replace(e.dtype, e.value, Class::Nan, |_| scalar::all_ones(e.dtype))
        })
    }),
    lawful("lawful-pool-flushes", POOL, &[FlushSubnormals], flush_inputs),
    lawful("lawful-compare-flushes", COMPARE, &[FlushSubnormals], flush_inputs),
];
