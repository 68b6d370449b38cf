//! Says when a fault shows, from running the shrunk case's neighbours. Each line is what a run showed.

use anyhow::Result;

use super::Shrinker;
use crate::case::Schema;
use crate::case::layout::{Layout, Oddity};
use crate::operator::Case;
use crate::operator::edit::Edit;
use crate::operator::{Length, mistake};
use crate::scalar::Class;
use crate::sparse::is_sparse;
use crate::text::listed;

impl Shrinker<'_, '_> {
    pub fn diagnose(&mut self) -> Result<Vec<String>> {
        let case = self.case.clone();
        let mut notes = Vec::new();
        if case.expect_error.is_some() {
            return Ok(notes);
        }
        if !case.earlier.is_empty()
            && self.passes(&Case { earlier: Vec::new(), concurrent: false, ..case.clone() })? == Some(true)
        {
            notes.push(
                if case.concurrent && self.checker.about.is_outside {
                    "only while another thread makes a call; a kernel can declare that it is for one thread"
                } else if case.concurrent {
                    "only while another thread makes a call"
                } else {
                    "only after an earlier call"
                }
                .into(),
            );
        }
        for (edit, note) in suspects(&case) {
            if let Some(edited) = self.apply_in_time(&edit, &case)
                && self.passes(&edited)? == Some(true)
            {
                notes.push(note);
            }
        }

        let request = case.request();
        if let (Ok(call), Some(wrong)) = (request.valid(), &self.failure.difference) {
            notes.extend(call.explain(&case.inputs, wrong.output, &wrong.at).map_err(mistake)?);
        }

        let (mut passing, mut failing) = (Vec::new(), Vec::from_iter(case.dtype()));
        for &dtype in
            case.op.dtypes().iter().filter(|&&dtype| Some(dtype) != case.dtype() && case.earlier.is_empty())
        {
            match self
                .apply_in_time(&Edit::Dtype(dtype), &case)
                .map(|edited| self.passes(&edited))
                .transpose()?
                .flatten()
            {
                Some(true) => passing.push(dtype),
                Some(false) => failing.push(dtype),
                None => {}
            }
        }
        if !passing.is_empty() {
            notes.push(format!(
                "fails in {}; the nearest values pass in {}",
                listed(failing),
                listed(passing)
            ));
        }

        let variants = &self.checker.about.variants;
        let mut failing = Vec::new();
        for (variant, name) in variants.iter().enumerate() {
            match self.outcome(&case, Some(variant))? {
                Some(Some(_)) => failing.push(if name.is_empty() { "the plain run" } else { name }),
                Some(None) => {}
                None => return Ok(notes),
            }
        }
        if (1..variants.len()).contains(&failing.len()) {
            notes.push(format!("only with: {}", failing.join("; ")));
        }
        Ok(notes)
    }

    /// Editing a large case takes seconds by itself.
    fn apply_in_time(&self, edit: &Edit, case: &Case) -> Option<Case> {
        self.has_time().then(|| edit.apply(case))?
    }

    fn passes(&mut self, case: &Case) -> Result<Option<bool>> {
        Ok(self.outcome(case, self.failure.variant)?.map(|failure| failure.is_none()))
    }
}

/// Edits that each remove one feature of the case, with what to say if the case then passes.
fn suspects(case: &Case) -> Vec<(Edit, String)> {
    let mut suspects = Vec::from_iter(case.in_place.then(|| (Edit::OutOfPlace, "only in place".into())));
    for share in &case.shares {
        let [host, view] = [share.host, share.input].map(|n| case.input_name(n));
        suspects
            .push((Edit::Shift(share.input, None), format!("only when {host} and {view} share a storage")));
    }
    for (n, tensor) in case.tensors().enumerate() {
        let name = n.checked_sub(case.inputs.len()).map_or(case.input_name(n), |n| format!("output {n}"));
        suspects.extend(Layout::of(&tensor.spec).oddities().map(|oddity| {
            let what = match oddity {
                Oddity::Gaps if is_sparse(&tensor.spec) => {
                    format!("offsets past 2^{}", tensor.spec.extent().len().ilog2())
                }
                _ => oddity.name().into(),
            };
            (Edit::Straighten(n, Some(oddity)), format!("only with {what} on {name}"))
        }));
        if tensor.spec.is_packed() && tensor.spec != tensor.spec.packed() {
            suspects.push((
                Edit::Straighten(n, None),
                format!("only with an unusual stride on a one-long axis of {name}"),
            ));
        }
        suspects.extend(
            (tensor.offset != 0)
                .then(|| (Edit::Align(n), format!("only when {name} is not aligned to 64 bytes"))),
        );
    }
    for Length { label, len, shorter, .. } in case.lengths().into_iter().filter(|length| length.len > 1) {
        let less = shorter.last().copied().unwrap_or(len - 1);
        let note = format!("passes with {label} {less}, fails with {len}");
        suspects.push((Edit::Crop { length: label, len, keep: 0..less }, note));
    }
    let attrs = case.request().attrs();
    for name in case.op.attributes().iter().map(|attribute| &attribute.name) {
        if case.attrs.contains_key(name) {
            suspects.push((Edit::Attr(name.clone(), None), format!("passes with the default {name}")));
        }
        let others =
            case.op.definition().choices(name).iter().filter(|&other| Some(other) != attrs.get(name));
        suspects.extend(others.map(|other| {
            (Edit::Attr(name.clone(), Some(other.clone())), format!("passes with {name} = {other}"))
        }));
    }
    for (class, name) in [(Class::Nan, "NaN"), (Class::Infinity, "infinity"), (Class::Subnormal, "subnormal")]
    {
        if case.inputs.iter().any(|input| input.elements().any(|bits| class.is_in(input.dtype(), bits))) {
            suspects.push((Edit::Tame(class), format!("passes with 1 in place of each {name}")));
        }
    }
    suspects
}
