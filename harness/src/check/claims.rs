//! Checks what a case says of itself, which needs no backend.

use anyhow::Result;
use opdiff_contract::{Error, Spec};

use super::compare::Comparison;
use super::{Failure, Verdict, Widths};
use crate::case::{Kind, Tensor};
use crate::operator::{AnyCall, Case, mistake};
use crate::text::listed;

/// Holds an answer that was recorded elsewhere against the reference's.
pub fn judge_recorded(case: &Case, call: &dyn AnyCall, recorded: &[Tensor]) -> Result<Verdict> {
    let plain = |spec: &Spec| Spec::new(spec.dtype, spec.shape.clone());
    let given = recorded.iter().enumerate().filter(|(_, tensor)| tensor.data.is_some());
    if given
        .clone()
        .any(|(n, tensor)| call.outputs().get(n).is_none_or(|right| plain(right) != plain(&tensor.spec)))
    {
        let (given, right) =
            (listed(given.map(|(_, tensor)| plain(&tensor.spec))), listed(call.outputs().iter().map(plain)));
        let message = format!("the case expects {given}, but the reference gives {right}");
        return Ok(Verdict { recorded: Some(Failure::new(Kind::Recorded, message)), ..Verdict::default() });
    }
    let answers = call.answers(&case.inputs, &case.allow).map_err(mistake)?;
    let mut verdict = Verdict { widths: Widths::of(&answers), ..Verdict::default() };
    match Comparison::new(case, call, &answers, recorded, None, &case.allow).run(|_, _| false) {
        Ok(tally) => verdict.count(tally),
        Err(failure) => {
            let message =
                format!("the recorded answer (as actual) differs from the reference's: {}", failure.message);
            verdict.recorded = Some(Failure { kind: Kind::Recorded, message, ..*failure });
        }
    }
    Ok(verdict)
}

/// How the rules' verdict differs from what the case says of itself.
pub fn disagreement(case: &Case, admitted: &Result<(), Error>) -> Option<String> {
    match (admitted, case.expect_error) {
        (Ok(()), None) => None,
        (Ok(()), Some(status)) => Some(format!("the case expects {status}, but the call is valid")),
        (Err(error), None) => {
            Some(format!("the case has no expect_error, but the call is refused with {error}"))
        }
        (Err(Error::Refused { status, rule, .. }), Some(expected))
            if *status == expected && case.breaks.as_ref().is_none_or(|breaks| breaks == rule) =>
        {
            None
        }
        (Err(error), Some(status)) => {
            let rule = case.breaks.as_ref().map(|rule| format!(" for {rule}")).unwrap_or_default();
            Some(format!("the case expects {status}{rule}, but the call is refused with {error}"))
        }
    }
}
