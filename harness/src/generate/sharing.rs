//! Now and then puts a call's tensors in the same memory, if the backend can take that.

use crate::case::{Abilities, Share};
use crate::operator::{AnyCall, Case, Domain, Draw, Request};
use crate::sparse::is_sparse;

/// The first input that could share its storage, and those that could lie in it. Their values must be interchangeable.
pub fn sharers(case: &Case, call: &dyn AnyCall) -> Vec<usize> {
    let is_free = |&n: &usize| {
        let spec = &case.inputs[n].spec;
        matches!(call.domain(n), Domain::Anything | Domain::AnyMagnitude)
            && !case.op.definition().is_made(n)
            && Some(spec.dtype) == case.dtype()
            && !spec.is_empty()
            && !is_sparse(spec)
    };
    Some((0..case.inputs.len()).filter(is_free).collect::<Vec<_>>())
        .filter(|all| all.len() > 1)
        .unwrap_or_default()
}

/// `case` has been placed, and has no values yet. `request` is its own, whatever the strides.
pub fn share(draw: &mut Draw, case: &mut Case, request: &Request, abilities: &Abilities) {
    (case.in_place, case.shares) = (false, Vec::new());
    if abilities.works_in_place(case.op.name()) && draw.chance(30) {
        case.in_place = true;
        case.in_place = case.follow_input().is_some();
    }
    let Some(call) = request.valid().ok().filter(|_| abilities.shares && !case.in_place && draw.chance(8))
    else {
        return;
    };
    let sharers = sharers(case, call);
    let Some((&host, views)) = sharers.split_first() else { return };
    let (first, mut next) = (case.inputs[host].spec.clone(), case.inputs[host].spec.extent().end);
    for &input in views {
        let spec = &mut case.inputs[input].spec;
        if spec.shape == first.shape && draw.chance(80) {
            spec.strides.clone_from(&first.strides);
        }
        let (extent, step) = (spec.extent(), first.strides.first().copied().unwrap_or(1));
        let at = match draw.weighted(&[3, 3, 1, 1, 1]) {
            // The same tensor twice, or two slices of one.
            0 => 0,
            1 => next - extent.start,
            2 => first.extent().start - extent.end,
            // Views that overlap: one element apart, or one row.
            3 => draw.pick(&[1, -1]),
            _ => step,
        };
        next = next.max(at + extent.end);
        case.shares.push(Share { input, host, at });
    }
    if case.check_shares().is_err() || abilities.aligned && !case.is_aligned() {
        case.shares.clear();
    }
}
