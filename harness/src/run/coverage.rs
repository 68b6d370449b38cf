//! Counts the situations that checked cases really met, and knows those that they could have.

use std::collections::BTreeMap;

use opdiff_contract::{DType, Format};

use crate::backend::About;
use crate::case::layout::{Layout, Oddity};
use crate::case::unravel;
use crate::check::Verdict;
use crate::generate::{Layouts, Scope, Values, sharers};
use crate::operator::Case;
use crate::operator::{AnyCall, Arithmetic, Request, Situations};
use crate::scalar::{self, Class};

/// By situation, how many cases met it.
pub type Counts = BTreeMap<String, u64>;

/// The windows of a case that are looked into for ties and special values.
const SAMPLES: usize = 3;
/// Looking into a longer window would take more time than checking it.
const MOST_TERMS: usize = 1 << 10;

fn count(counts: &mut Counts, name: &str, is_met: bool) {
    match counts.get_mut(name) {
        Some(count) => *count += u64::from(is_met),
        None => drop(counts.insert(name.into(), is_met.into())),
    }
}

pub fn record(
    counts: &mut Counts,
    case: &Case,
    request: &Request,
    verdict: &Verdict,
    about: &About,
    scope: &Scope,
) {
    let (Ok(call), None) = (request.valid(), case.expect_error) else {
        return count(
            counts,
            &format!("refusal for {}", case.breaks.as_deref().unwrap_or("some rule")),
            true,
        );
    };
    let (Some(input), forms) = (case.main_inputs().next().map(|input| &input.spec), call.forms()) else {
        return;
    };
    let formats = if case.op.definition().is_typed() { Format::ALL } else { &[Format::ND] };
    let crossed = |dtype: DType, format: Format, form: &str| format!("{dtype} × {format} × {form}");
    if !counts.contains_key("an empty result") {
        let declared =
            scope.favoured.get(case.op.name()).filter(|own| !own.is_empty() && scope.dtypes.is_empty());
        for (dtype, &format) in scope
            .dtypes_of(&case.op)
            .into_iter()
            .filter(|dtype| declared.is_none_or(|own| own.contains(dtype)))
            .flat_map(|dtype| formats.iter().map(move |format| (dtype, format)))
        {
            let exists = |form: &&str| {
                (scope.formats.is_empty() || scope.formats.contains(&format))
                    && case.op.definition().has_form(dtype, form)
            };
            forms
                .iter()
                .map(|form| &*form.0)
                .filter(exists)
                .for_each(|form| count(counts, &crossed(dtype, format, form), false));
        }
        about.paths.get(case.op.name()).into_iter().flatten().for_each(|path| count(counts, path, false));
    }
    forms
        .iter()
        .filter(|form| form.1)
        .for_each(|form| count(counts, &crossed(input.dtype, input.format, &form.0), true));
    for (variant, path) in &verdict.paths {
        let level = about.variants[*variant].split(',').next().filter(|level| !level.is_empty());
        count(counts, &level.map_or(format!("path {path}"), |level| format!("path {path} at {level}")), true);
    }

    let longest = request.inputs.iter().flat_map(|input| &input.shape).copied().max().unwrap_or(1);
    let (abilities, is_large) = (&scope.abilities, scope.is_large_tier());
    let longer = |name, power: u32| (name, 1 << power < scope.most_elements, longest > 1 << power);
    let farthest = case.tensors().map(|tensor| tensor.spec.extent().len()).max().unwrap_or(0);
    let farther =
        |name, power: u32| (name, is_large && abilities.sparse && has_gaps(scope), farthest > 1 << power);
    let general = possible([
        ("an empty result", true, request.outputs[0].is_empty()),
        longer("an axis past 2^8", 8),
        longer("an axis past 2^11", 11),
        longer("an axis past 2^16", 16),
        longer("an axis past 2^24", 24),
        farther("an offset past 2^31", 31),
        farther("an offset past 2^32", 32),
        ("an unaligned tensor", !abilities.aligned, case.tensors().any(|tensor| tensor.offset != 0)),
        ("an earlier call", true, !case.earlier.is_empty() && !case.concurrent),
        ("calls from two threads", abilities.concurrent, verdict.has_raced),
        (
            "inputs in one storage",
            abilities.shares && !sharers(case, call).is_empty(),
            !case.shares.is_empty(),
        ),
        (
            "a call in place",
            abilities.works_in_place(case.op.name()) && request.fits_in_place(),
            case.in_place,
        ),
    ]);
    let met = general.into_iter().chain(call.situations());
    for (name, is_met) in met.chain(in_layouts(request, scope)).chain(in_windows(case, call, scope)) {
        count(counts, &name, is_met);
    }
}

/// Situations that the limits of the run rule out are left out, since missing them is no news.
fn possible(situations: impl IntoIterator<Item = (&'static str, bool, bool)>) -> Situations {
    situations
        .into_iter()
        .filter(|&(_, is_possible, _)| is_possible)
        .map(|(name, _, is_met)| (name.into(), is_met))
        .collect()
}

fn has_gaps(scope: &Scope) -> bool {
    matches!(scope.layouts, Layouts::Pitched | Layouts::Any)
}

fn in_layouts(request: &Request, scope: &Scope) -> Situations {
    let layouts = scope.layouts;
    let (met, has_gaps): (Vec<_>, _) =
        (request.inputs.iter().flat_map(|input| Layout::of(input).oddities()).collect(), has_gaps(scope));
    let inputs = Oddity::ALL.map(|oddity| {
        let is_drawn = layouts == Layouts::Any && (scope.reverses || oddity != Oddity::Reversed);
        (oddity.name(), is_drawn || oddity == Oddity::Gaps && has_gaps, met.contains(&oddity))
    });
    possible(inputs.into_iter().chain([(
        "a strided output",
        has_gaps,
        request.outputs.iter().any(|output| !output.is_packed()),
    )]))
}

fn in_windows(case: &Case, call: &dyn AnyCall, scope: &Scope) -> Situations {
    let (output, dtype) = (&call.outputs()[0], case.dtype().unwrap_or(DType::F32));
    let sampled = (0..output.len()).step_by(output.len().div_ceil(SAMPLES).max(1));
    let values = |flat| {
        call.formula(&unravel(flat, &output.shape))
            .terms
            .iter()
            .map(|term| case.inputs[term.input].get(term.flat))
            .collect::<Vec<_>>()
    };
    let windows: Vec<Vec<_>> = match call.arithmetic() {
        Arithmetic::Derived => {
            case.main_inputs().map(|input| input.elements().take(MOST_TERMS).collect()).collect()
        }
        _ if case.input_elements() / output.len().max(1) > MOST_TERMS => Vec::new(),
        _ => sampled.map(values).collect(),
    };
    let parts = windows.iter().flatten().flat_map(|&bits| scalar::parts(dtype, bits));
    let classes = parts.fold(0, |classes, part| classes | 1 << Class::of(dtype.part(), part) as u8);
    let any = |class: Class| classes & 1 << class as u8 != 0;
    let has_floats = scope.dtypes.is_empty() || scope.dtypes.iter().any(|dtype| dtype.part().is_float());
    let has_infinities = has_floats && scope.values_of(&case.op) != Values::Finite;
    let mut met = vec![
        ("a NaN", has_floats && scope.values_of(&case.op) == Values::All, any(Class::Nan)),
        ("an infinity", has_infinities, any(Class::Infinity)),
        ("a subnormal", has_floats, any(Class::Subnormal)),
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
        met.push(("a tie", true, windows.iter().any(is_tied)));
        met.push((
            "nothing above -inf",
            has_infinities,
            windows.iter().any(|window| greatest(window) == f64::NEG_INFINITY),
        ));
    }
    possible(met)
}
