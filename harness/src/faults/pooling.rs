//! Faults of the pooling operators. Those named `arm-` follow what Arm Compute Library's source does.

use opdiff_contract::DType::{BF16, F16, F32, I8};
use opdiff_contract::Spec;
use opdiff_contract::half::f16;
use serde_json::json;

use super::altered::{AlteredRun, Element};
use super::{ADAPTIVE, ARGMAX, Fault, POOL, fault};
use crate::case::layout::{Layout, Oddity};
use crate::operator::typed::pooling::{depth_axis, size};
use crate::scalar::{self, Class};
use crate::sorting;

fn lens(spec: &Spec) -> [usize; 3] {
    size(spec).map(|len| len as usize)
}

impl AlteredRun<'_, '_> {
    pub(super) fn is(&self, kind: &str, float: bool) -> bool {
        self.fact("kind") == kind && self.dtype().is_float() == float
    }

    /// Whether an element is in the channels left over after whole vectors of `lanes`, with channels last.
    fn leftover(&self, lanes: usize) -> impl Fn(&Element) -> bool + use<> {
        let (channels, is_last) = (self.spec().shape[self.spec().rank() - 1], self.is_channels_last());
        move |element| is_last && element.at[element.at.len() - 1] >= channels - channels % lanes
    }

    /// Pools again over the windows that `bounds(input length, output length, o)` gives.
    fn rebound(&mut self, bounds: fn(usize, usize, usize) -> [usize; 2]) {
        let (input, outputs) = (self.case.inputs[0].clone(), lens(&self.outputs[0].spec));
        let lens = lens(&input.spec);
        self.redo(true, |e| {
            let positions = |axis: usize, o| {
                let [start, end] =
                    bounds(lens[axis], outputs[axis], o as usize).map(|at| at.min(lens[axis]) as i128);
                (start.min(end - 1)..end).collect()
            };
            e.terms = crate::operator::typed::pooling::terms(&input.spec, &e.at, positions)
                .iter()
                .map(|term| (input.get(term.flat), term.position))
                .collect();
            e.scan(|x, best| x > best || x.is_nan());
        });
    }

    /// Averages codes again: `code(sum of steps, divisor, ratio, input zero)` gives the output's steps.
    pub(super) fn requantize(&mut self, condition: bool, steps: impl Fn(&Element, f32, f32, f32) -> f32) {
        let quant = |name| {
            Some(self.fact(name))
                .filter(|quant| !quant.is_null())
                .map(|quant| ["scale", "zero_point"].map(|key| quant[key].as_f64().unwrap_or(0.0) as f32))
        };
        let input = quant("input_quant").unwrap_or([1.0, 0.0]);
        let output = quant("output_quant").unwrap_or(input);
        self.redo(condition && self.is("avg", false), |e| {
            let sum = e.reals().iter().map(|code| code - f64::from(input[1])).sum::<f64>() as f32;
            e.set((steps(e, sum, input[0] / output[0] / e.divisor as f32, input[1]) + output[1]).into());
        });
    }
}

/// The mean of `terms` in scan order, with each partial sum passed through `keep`.
pub fn mean(terms: impl IntoIterator<Item = f64>, divisor: f64, keep: impl Fn(f32) -> f32) -> f64 {
    (terms.into_iter().fold(0.0, |sum, term| keep(sum + term as f32)) * (1.0 / divisor as f32)).into()
}

pub fn in_f16(x: f32) -> f32 {
    f16::from_f32(x).to_f32()
}

/// Starts the maximum from `start`, with `index`, instead of from the first tap.
fn start_from(e: &mut Element, start: f64, index: usize) {
    e.terms.insert(0, (scalar::nearest(e.dtype, start), index));
    e.scan(|x, best| x > best || x.is_nan());
}

pub const FAULTS: &[Fault] = &[
    // Index encoding.
    fault("index-across-tensor", ADAPTIVE, 1, |s| {
        let (volume, outputs) =
            (lens(&s.spec()).iter().product::<usize>(), lens(&s.outputs[0].spec).iter().product::<usize>());
        s.redo(true, |e| e.index += e.flat / outputs * volume);
    }),
    fault("index-swaps-h-and-w", ARGMAX, 1, |s| {
        let [_, h, w] = lens(&s.spec());
        s.redo(true, |e| e.index = e.index / (h * w) * h * w + e.index % w * h + e.index / w % h);
    }),
    fault("index-half-written", ADAPTIVE, 1, |s| s.stored = Box::new(|_, _| 4)),
    fault("index-lacks-depth-in-leftover-channels", ARGMAX, 3, |s| {
        let ([_, h, w], leftover) = (lens(&s.spec()), s.leftover(8));
        s.redo(s.fact("channels").as_u64() > Some(8), |e| {
            e.index %= if leftover(e) { h * w } else { usize::MAX }
        });
    }),
    // Ties.
    fault("last-tie", ADAPTIVE, 1, |s| s.redo(true, |e| e.scan(|x, best| x >= best || x.is_nan()))),
    fault("tie-across-lanes", ADAPTIVE, 2, |s| {
        s.redo(true, |e| {
            if e.terms.len() > 16 && !Class::Nan.is_in(e.dtype, e.value) {
                sorting::sort_by_key(&mut e.terms, |term| term.1 % 16);
                e.scan(|x, best| x > best);
            }
        });
    }),
    fault("minus-zero-below-zero", ARGMAX, 2, |s| {
        s.redo(true, |e| e.scan(|x, best| x.is_nan() || !best.is_nan() && x.total_cmp(&best).is_gt()))
    }),
    fault("last-tie-in-dilated-bf16", ARGMAX, 3, |s| {
        s.redo(s.dtype() == BF16 && s.triple("dilation") != [1; 3], |e| {
            e.scan(|x, best| x >= best || x.is_nan())
        });
    }),
    // Starting value.
    fault("max-starts-at-zero", POOL, 1, |s| s.redo(s.is("max", true), |e| start_from(e, 0.0, 0))),
    fault("max-starts-at-least-positive", ADAPTIVE, 1, |s| {
        s.redo(true, |e| start_from(e, f32::MIN_POSITIVE.into(), e.terms[0].1))
    }),
    fault("max-starts-at-lowest-finite", ARGMAX, 2, |s| {
        s.redo(s.dtype() == F32, |e| start_from(e, f32::MIN.into(), e.terms[0].1))
    }),
    fault("index-left-at-minus-one", ARGMAX, 1, |s| {
        s.redo(true, |e| start_from(e, f64::NEG_INFINITY, usize::MAX))
    }),
    fault("index-starts-at-origin-in-f16", ADAPTIVE, 3, |s| {
        s.redo(s.dtype() == F16, |e| start_from(e, f64::NEG_INFINITY, 0))
    }),
    fault("code-max-starts-above-minimum", POOL, 3, |s| {
        s.redo(s.is("max", false) && s.dtype() == I8 && s.fact("requantizes") == false, |e| {
            start_from(e, -127.0, 0)
        });
    }),
    // NaN.
    fault("nan-dropped-unless-first", ADAPTIVE, 1, |s| s.redo(true, |e| e.scan(|x, best| x > best))),
    fault("first-nan-wins", ARGMAX, 1, |s| {
        s.redo(true, |e| e.scan(|x, best| !best.is_nan() && (x > best || x.is_nan())))
    }),
    fault("nan-lost-in-kernel-two", ARGMAX, 3, |s| {
        s.redo(s.triple("kernel")[1..] == [2, 2], |e| e.scan(|x, best| x > best))
    }),
    fault("nan-quieted", ADAPTIVE, 2, |s| {
        s.redo(s.dtype() != F32, |e| {
            e.value =
                scalar::replace(e.dtype, e.value, Class::Nan, |nan| nan | scalar::nearest(e.dtype, f64::NAN))
        });
    }),
    fault("arm-nan-dropped-in-leftover-channels", POOL, 3, |s| {
        let leftover = s.leftover(4);
        s.redo(s.is("max", true), |e| {
            if leftover(e) {
                e.scan(|x, best| x > best || best.is_nan())
            }
        });
    }),
    fault("arm-lanes-prefer-plus-zero", POOL, 3, |s| {
        let leftover = s.leftover(4);
        s.redo(s.is("max", true) && s.is_channels_last(), |e| {
            if !leftover(e) {
                e.scan(|x, best| x.is_nan() || !best.is_nan() && x.total_cmp(&best).is_gt());
            }
        });
    }),
    // Tails.
    fault("write-past-output", ADAPTIVE, 1, |s| {
        s.poke(Some(0), s.request.outputs[0].extent().end, 0, usize::MAX)
    }),
    fault("read-past-input", ARGMAX, 2, |s| {
        let (beyond, last) = (s.peek(0, s.spec().extent().end), s.outputs[0].spec.len().wrapping_sub(1));
        s.redo(s.fact("ceil_mode") == true, |e| {
            e.terms.extend((e.flat == last).then_some((beyond, e.index)));
            e.scan(|x, best| x > best || x.is_nan());
        });
    }),
    fault("one-leftover-channel-skipped", POOL, 3, |s| {
        let channels = s.fact("channels").as_u64().unwrap_or(1) as usize;
        if s.is_channels_last() && channels > 16 && channels % 16 == 1 {
            s.stored = Box::new(move |_, flat| if flat % channels == channels - 1 { 0 } else { usize::MAX });
        }
    }),
    // Narrow indices.
    fault("index-in-8-bits", ARGMAX, 1, |s| s.redo(true, |e| e.index %= 1 << 8)),
    fault("index-in-f16", ADAPTIVE, 2, |s| {
        s.redo(s.dtype() == F16, |e| e.index = in_f16(e.index as f32) as usize)
    }),
    fault("index-in-15-bits", ARGMAX, 1, |s| s.redo(true, |e| e.index = e.index as i16 as usize)),
    fault("index-in-16-bits", ADAPTIVE, 1, |s| s.redo(true, |e| e.index %= 1 << 16)),
    // Layout.
    fault("input-read-as-packed", POOL, 1, |s| s.misread(true, 0, &s.spec().packed().strides)),
    fault("indices-stored-like-values", ARGMAX, 1, |s| s.output_strides[1] = s.output_strides[0].clone()),
    fault("one-long-stride-trusted", ADAPTIVE, 2, |s| {
        // A channel stride of 1 is taken to mean channels-last, even where there is one channel.
        let spec = s.spec();
        let channels = spec.rank() - 4;
        let is_fooled = !s.is_channels_last() && spec.shape[channels] == 1 && spec.strides[channels] == 1;
        s.misread(is_fooled, 0, &spec.packed().strides);
    }),
    fault("reversed-rows-in-unaligned-f16", POOL, 3, |s| {
        let (spec, is_unaligned) = (s.spec(), s.is_unaligned());
        s.misread(
            spec.dtype == F16 && is_unaligned,
            0,
            &Layout::of(&spec).without(Oddity::Reversed).strides(&spec.shape),
        );
    }),
    // Window bounds.
    fault("adaptive-bounds-in-f32", ADAPTIVE, 2, |s| {
        s.rebound(|i, n, o| {
            [((o * i) as f32 / n as f32).floor() as usize, (((o + 1) * i) as f32 / n as f32).ceil() as usize]
        });
    }),
    fault("adaptive-as-fixed-kernel", ADAPTIVE, 1, |s| {
        s.rebound(|i, n, o| [o * i / n, o * i / n + i.div_ceil(n)])
    }),
    fault("adaptive-end-rounded-down", ADAPTIVE, 1, |s| {
        s.rebound(|i, n, o| [o * i / n, ((o + 1) * i / n).max(o * i / n + 1)])
    }),
    fault("start-clamped-off-dilation-grid", ARGMAX, 3, |s| {
        let (input, width) = (s.case.inputs[0].clone(), lens(&s.spec())[2]);
        let (pad, step) = (s.triple("padding")[2], s.triple("dilation")[2]);
        let column = depth_axis(&input.spec) + 2;
        s.redo(pad % step != 0, |e| {
            let rows: Vec<_> = e.terms.iter().map(|term| term.1 - term.1 % width).collect();
            if e.at[column] == 0 {
                e.index = e
                    .terms
                    .iter()
                    .zip(rows)
                    .find(|(term, _)| term.1 == e.index)
                    .map_or(0, |(term, row)| row + (term.1 - row) / step * step);
            }
        });
    }),
    // Divisor.
    fault("overhang-in-divisor", POOL, 3, |s| {
        let whole = s.triple("kernel").iter().product::<usize>() as f64;
        s.redo(s.is("avg", true) && s.fact("exclude_padding") == false, |e| {
            e.set(mean(e.reals(), whole, |sum| sum))
        });
    }),
    fault("end-padding-of-another-axis", POOL, 3, |s| {
        let [d, h, w] = s.triple("pad_after");
        s.rerun(s.fact("ceil_mode") == true, |case| case.attrs["pad_after"] = json!([d, w, h]));
    }),
    fault("padding-as-code-zero", POOL, 3, |s| {
        s.requantize(true, |e, sum, scale, zero| {
            ((sum - zero * (e.divisor as f32 - e.terms.len() as f32)) * scale).round_ties_even()
        });
    }),
    fault("l2-is-root-of-sum", POOL, 1, |s| {
        s.redo(s.is("l2", true), |e| e.set(mean(e.reals().iter().map(|x| x * x), 1.0, |sum| sum).sqrt()))
    }),
    // Accumulator.
    fault("arm-f16-sums", POOL, 2, |s| {
        s.redo(s.is("avg", true) && s.dtype() == F16, |e| e.set(mean(e.reals(), e.divisor, in_f16)))
    }),
    fault("arm-reciprocal-in-f16", POOL, 2, |s| {
        s.redo(s.is("avg", true) && s.dtype() == F16, |e| {
            e.set(mean(e.reals(), 1.0, |sum| sum) * f64::from(in_f16(1.0 / e.divisor as f32)))
        });
    }),
    fault("arm-root-through-reciprocal", POOL, 3, |s| {
        let leftover = s.leftover(4);
        s.redo(s.is("l2", true) && s.is_channels_last(), |e| {
            if e.value == 0 && !leftover(e) {
                e.set(f64::NAN)
            }
        });
    }),
    fault("code-sums-in-16-bits", POOL, 3, |s| {
        s.requantize(true, |_, sum, scale, _| (f32::from(sum as i32 as i16) * scale).round_ties_even())
    }),
    fault("arm-signed-average-truncates", POOL, 2, |s| {
        s.requantize(s.dtype() == I8, |_, sum, scale, _| (sum * scale + 0.5).trunc())
    }),
    fault("arm-halves-away-in-leftover-channels", POOL, 3, |s| {
        let leftover = s.leftover(16);
        s.requantize(
            true,
            |e, sum, scale, _| {
                if leftover(e) { (sum * scale).round() } else { (sum * scale).round_ties_even() }
            },
        );
    }),
    fault("codes-saturate-before-zero-point", POOL, 2, |s| {
        s.requantize(true, |_, sum, scale, _| (sum * scale).round_ties_even().clamp(-128.0, 255.0))
    }),
    fault("bf16-truncated", POOL, 2, |s| {
        s.redo(s.is("avg", true) && s.dtype() == BF16, |e| {
            e.value = scalar::nearest(F32, mean(e.reals(), e.divisor, |sum| sum)) >> 16
        });
    }),
];
