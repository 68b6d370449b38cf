//! Faults of padding, products and comparison.

use opdiff_contract::DType::{BF16, Bool, C64, F16, F32, F64, I8, I32, I64};
use serde_json::json;

use super::altered::{AlteredRun, Element};
use super::pooling::in_f16;
use super::{COMPARE, Fault, PAD, PRODUCT, fault};
use crate::case::layout::{Layout, Oddity};
use crate::scalar::{self, Bits, Class};

impl AlteredRun<'_, '_> {
    /// Whether factors are multiplied at all.
    pub(super) fn multiplies(&self) -> bool {
        self.fact("axes_count") != 0 && self.spec().rank() > 0
    }

    /// Compares again with `le(a, b)` on the elements' bits.
    fn compare(&mut self, condition: bool, le: impl Fn(Bits, Bits) -> bool) {
        self.redo(condition, |e| e.value = le(e.terms[0].0, e.terms[1].0).into());
    }

    fn row_len(&self) -> usize {
        self.outputs[0].spec.shape.last().copied().unwrap_or(1)
    }
}

fn wrapping_product(e: &mut Element) {
    e.value = e.terms.iter().fold(1, |product: Bits, term| product.wrapping_mul(term.0));
}

fn integers(e: &Element) -> impl Iterator<Item = i128> {
    e.terms.iter().map(|term| scalar::integer(e.dtype, term.0))
}

pub const FAULTS: &[Fault] = &[
    fault("pad-order-reversed", PAD, 1, |s| {
        s.rerun(true, |case| {
            case.attrs["padding"]
                .as_array_mut()
                .into_iter()
                .flat_map(|list| list.chunks_mut(2))
                .for_each(<[_]>::reverse)
        });
    }),
    fault("crop-taken-from-the-end", PAD, 1, |s| {
        let [before, after] = [0, 1].map(|side| s.fact("padding")[side].as_i64().unwrap_or(0));
        s.rerun(before < 0, |case| {
            (case.attrs["padding"][0], case.attrs["padding"][1]) = (json!(0), json!(before + after))
        });
    }),
    fault("pad-quiets-nan", PAD, 2, |s| {
        s.redo(s.dtype() == F32, |e| {
            e.value = scalar::replace(F32, e.value, Class::Nan, |nan| nan | 0x40_0000)
        });
    }),
    fault("pad-copies-half-a-complex", PAD, 1, |s| s.stored = Box::new(|_, _| 8)),
    fault("pad-output-written-as-packed", PAD, 1, |s| {
        s.output_strides[0] = s.outputs[0].spec.strides.clone()
    }),
    fault("pad-fills-gaps", PAD, 2, |s| {
        let output = s.request.outputs[0].clone();
        if output.strides.last() == Some(&2) && s.row_len() > 1 && !output.is_empty() {
            s.poke(Some(0), 1, 0, usize::MAX);
        }
    }),
    fault("pad-ignores-zero-strides", PAD, 1, |s| {
        let strides: Vec<_> =
            s.spec().strides.iter().map(|&stride| if stride == 0 { 1 } else { stride }).collect();
        s.misread(true, 0, &strides);
    }),
    fault("pad-byte-tail-when-unaligned", PAD, 3, |s| {
        let row = s.row_len();
        if s.dtype().size() == 1 && s.is_unaligned() && row > 32 && row % 32 < 4 {
            s.stored = Box::new(move |_, flat| usize::from(flat % row < row - row % 32));
        }
    }),
    fault("integer-product-through-f64", PRODUCT, 2, |s| {
        s.redo(s.multiplies() && s.dtype() == I64, |e| {
            let product: f64 = e.reals().iter().product();
            if product.abs() < 2f64.powi(100) {
                e.value = product as i128 as Bits;
            }
        });
    }),
    fault("product-saturates", PRODUCT, 1, |s| {
        s.redo(s.multiplies() && s.dtype() == I32, |e| {
            e.set(integers(e).fold(1, i128::saturating_mul) as f64)
        })
    }),
    fault("product-through-logarithms", PRODUCT, 1, |s| {
        s.redo(s.multiplies() && s.dtype() == F32, |e| {
            e.set(e.reals().iter().map(|x| x.ln()).sum::<f64>().exp())
        });
    }),
    fault("empty-product-is-zero", PRODUCT, 1, |s| s.redo(s.spec().is_empty(), |e| e.value = 0)),
    fault("block-lost-at-thread-split", PRODUCT, 2, |s| {
        s.redo(s.multiplies() && s.dtype().is_integer(), |e| {
            if e.terms.len() > 2048 && e.terms.len() % 2 == 1 {
                e.terms.remove(e.terms.len() / 2);
            }
            wrapping_product(e);
        });
    }),
    fault("product-tail-done-twice", PRODUCT, 3, |s| {
        s.redo(s.multiplies() && s.dtype() == I8 && s.spec().is_packed(), |e| {
            if e.terms.len() > 64 {
                e.terms.extend_from_within(e.terms.len() / 64 * 64..);
            }
            wrapping_product(e);
        });
    }),
    fault("f16-partial-products", PRODUCT, 2, |s| {
        s.redo(s.multiplies() && s.dtype() == F16, |e| {
            e.set(e.reals().iter().fold(1.0, |product, &x| in_f16(product * x as f32)).into())
        });
    }),
    fault("complex-filled-with-ones", PRODUCT, 3, |s| {
        s.redo(s.multiplies() && s.dtype() == C64, |e| {
            let parts: Vec<_> = scalar::parts(C64, e.value).map(|part| scalar::real(F32, part)).collect();
            if !e.terms.len().is_power_of_two() && parts.iter().any(|part| part.is_infinite()) {
                e.value = scalar::from_parts(C64, |n| {
                    scalar::nearest(F32, parts[n as usize] + 0.0 * parts[1 - n as usize])
                });
            }
        });
    }),
    fault("bool-product-is-or", PRODUCT, 1, |s| {
        s.redo(s.multiplies() && s.dtype() == Bool, |e| {
            e.value = e.terms.iter().map(|term| term.0).max().unwrap_or(1)
        })
    }),
    fault("one-factor-keeps-its-nan", PRODUCT, 3, |s| {
        s.redo(s.dtype() == F64, |e| {
            if let [only] = e.terms[..] {
                e.value = only.0
            }
        })
    }),
    fault("compare-by-subtraction", COMPARE, 2, |s| {
        s.compare(s.dtype() == I32, |a, b| (a as i32).wrapping_sub(b as i32) <= 0)
    }),
    fault("float-compare-by-subtraction", COMPARE, 2, |s| {
        s.compare(s.dtype() == F32, |a, b| scalar::real(F32, a) - scalar::real(F32, b) <= 0.0)
    }),
    fault("compare-through-f64", COMPARE, 2, |s| {
        s.compare(s.dtype() == I64, |a, b| a as i64 as f64 <= b as i64 as f64)
    }),
    fault("compare-low-32-bits", COMPARE, 1, |s| s.compare(s.dtype() == I64, |a, b| a as i32 <= b as i32)),
    fault("unsigned-as-signed", COMPARE, 1, |s| {
        let (dtype, top) = (s.dtype(), scalar::top_bit(s.dtype()));
        s.compare(dtype.is_integer() && !dtype.is_signed(), |a, b| a ^ top <= b ^ top);
    }),
    fault("not-greater-with-nan", COMPARE, 1, |s| {
        s.redo(s.dtype().is_float(), |e| {
            e.value = e.reals()[0].partial_cmp(&e.reals()[1]).is_none_or(|order| order.is_le()).into()
        })
    }),
    fault("bf16-zeros-differ-in-tail", COMPARE, 3, |s| {
        let row = s.row_len();
        s.redo(s.dtype() == BF16 && row > 8, |e| {
            if e.flat % row >= row - row % 8 && e.terms[0].0 == 0 && e.terms[1].0 == 0x8000 {
                e.value = 0;
            }
        });
    }),
    fault("swapped-without-mirroring", COMPARE, 1, |s| {
        s.rerun(s.spec().rank() < s.case.inputs[1].spec.rank(), |case| case.inputs.reverse())
    }),
    fault("swap-makes-it-strict", COMPARE, 3, |s| {
        let is_left_scalar = s.spec().len() == 1 && s.outputs[0].spec.len() > 1;
        s.redo(is_left_scalar, |e| e.value &= Bits::from(e.terms[0].0 != e.terms[1].0));
    }),
    fault("transposed-operand-read-in-order", COMPARE, 2, |s| {
        let spec = s.case.inputs[1].spec.clone();
        s.misread(
            spec.shape == s.spec().shape,
            1,
            &Layout::of(&spec).without(Oddity::Permuted).strides(&spec.shape),
        );
    }),
];
