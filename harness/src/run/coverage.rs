//! Counts the situations that checked cases really met, and knows those that they could have.

use std::collections::BTreeMap;

use opdiff_contract::{DType, Format};

use crate::backend::About;
use crate::case::layout::Layout;
use crate::case::{Case, unravel};
use crate::check::Verdict;
use crate::generate::{Layouts, Scope, Values};
use crate::operators::{AnyCall, Arithmetic, Situations};
use crate::scalar::{self, Class};

/// By situation, how many cases met it.
pub type Counts = BTreeMap<String, u64>;

/// The windows of a case that are looked into for ties and special values.
const SAMPLES: usize = 3;

fn count(counts: &mut Counts, name: &str, is_met: bool) {
    match counts.get_mut(name) {
        Some(count) => *count += u64::from(is_met),
        None => drop(counts.insert(name.into(), is_met.into())),
    }
}

pub fn record(counts: &mut Counts, case: &Case, verdict: &Verdict, about: &About, scope: &Scope) {
    let request = case.request();
    let (Ok(call), None) = (request.valid(), case.expect_error) else {
        return count(
            counts,
            &format!("refusal for {}", case.breaks.as_deref().unwrap_or("some rule")),
            true,
        );
    };
    let (input, forms) = (&request.inputs[0], call.forms());
    let crossed = |dtype: DType, format: Format, form: &str| format!("{dtype} × {format} × {form}");
    if !counts.contains_key("an empty result") {
        for (dtype, &format) in scope
            .dtypes_of(case.op)
            .into_iter()
            .flat_map(|dtype| Format::ALL.iter().map(move |format| (dtype, format)))
        {
            let exists = |form: &&str| {
                (scope.formats.is_empty() || scope.formats.contains(&format))
                    && (case.op.has_form)(dtype, form)
            };
            forms
                .iter()
                .map(|form| form.0)
                .filter(exists)
                .for_each(|form| count(counts, &crossed(dtype, format, form), false));
        }
        about.paths.get(case.op.name).into_iter().flatten().for_each(|path| count(counts, path, false));
    }
    forms
        .iter()
        .filter(|form| form.1)
        .for_each(|form| count(counts, &crossed(input.dtype, input.format, form.0), true));
    for (variant, path) in &verdict.paths {
        let level = about.variants[*variant].split(',').next().filter(|level| !level.is_empty());
        count(counts, &level.map_or(format!("path {path}"), |level| format!("path {path} at {level}")), true);
    }

    let longest = input.shape.iter().copied().max().unwrap_or(1);
    let general = [
        ("an empty result", request.outputs[0].is_empty()),
        ("an axis past 2^8", longest > 1 << 8),
        ("an axis past 2^11", longest > 1 << 11),
        ("an axis past 2^16", longest > 1 << 16),
        ("an unaligned tensor", case.tensors().any(|tensor| tensor.offset != 0)),
        ("a strided output", request.outputs.iter().any(|output| !output.is_packed())),
        ("an earlier call", !case.earlier.is_empty() && !case.concurrent),
    ];
    let concurrent = (!about.is_outside).then_some(("calls from two threads", case.concurrent));
    let layouts = request.inputs.iter().flat_map(|input| Layout::of(input).traits());
    for (name, is_met) in general
        .into_iter()
        .chain(concurrent)
        .chain(layouts)
        .chain(call.situations())
        .chain(in_windows(case, call))
    {
        count(counts, name, is_met);
    }
}

/// Whether the limits of the run make a situation impossible, so that missing it is no news.
pub fn is_ruled_out(name: &str, scope: &Scope) -> bool {
    let has_floats = scope.dtypes.is_empty() || scope.dtypes.iter().any(|dtype| dtype.part().is_float());
    match name {
        "a NaN" => !has_floats || scope.values != Values::All,
        "an infinity" | "nothing above -inf" => !has_floats || scope.values == Values::Finite,
        "a subnormal" => !has_floats,
        "a strided output" | "gaps between elements" => scope.layouts == Layouts::Packed,
        _ => scope.layouts != Layouts::Any && Layout::packed(0).traits().iter().any(|each| each.0 == name),
    }
}

fn in_windows(case: &Case, call: &dyn AnyCall) -> Situations {
    let (output, dtype) = (&call.outputs()[0], case.inputs[0].dtype());
    let sampled = (0..output.len()).step_by(output.len().div_ceil(SAMPLES).max(1));
    let values = |flat| {
        call.formula(&unravel(flat, &output.shape))
            .terms
            .iter()
            .map(|term| case.inputs[term.input].get(term.flat))
            .collect::<Vec<_>>()
    };
    let windows: Vec<_> = sampled.map(values).collect();
    let any = |class: Class| windows.iter().flatten().any(|&bits| class.is_in(dtype, bits));
    let mut met = vec![
        ("a NaN", any(Class::Nan)),
        ("an infinity", any(Class::Infinity)),
        ("a subnormal", any(Class::Subnormal)),
    ];
    if matches!(call.arithmetic(), Arithmetic::Maximum | Arithmetic::Comparison) {
        let greatest = |window: &[u128]| {
            window.iter().map(|&bits| scalar::real(dtype, bits)).fold(f64::NEG_INFINITY, f64::max)
        };
        let is_tied = |window: &Vec<_>| {
            Some(greatest(window)).is_some_and(|best| {
                window.iter().filter(|&&bits| scalar::real(dtype, bits) == best).count() > 1
            })
        };
        met.push(("a tie", windows.iter().any(is_tied)));
        met.push(("nothing above -inf", windows.iter().any(|window| greatest(window) == f64::NEG_INFINITY)));
    }
    met
}
