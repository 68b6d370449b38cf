//! Learns which dtypes and strides a backend declines, so that a run is not spent on them. The calls are tiny and the same in
//! every run. They are not counted, but they are judged: a kernel may go wrong only in its first calls.

use anyhow::Result;

use super::inspector::Inspector;
use crate::case::{Abilities, Layouts};
use crate::generate::Scope;
use crate::operator::{Case, Operator};
use crate::report::Finding;

/// How many calls of one kind must be declined in a row. Any of them may be declined for its attributes instead.
const TRIES: usize = 10;

struct Survey<'a>(Inspector<'a>);

impl Survey<'_> {
    /// Whether the backend takes any of the calls from `scope` that are `wanted`, if there are enough of them.
    fn takes(&mut self, op: &Operator, scope: &Scope, wanted: impl Fn(&Case) -> bool) -> Result<bool> {
        let drawn = (0..10 * TRIES as u64).map_while(|index| scope.case(0, op, index).ok());
        let is_telling = |case: &Case| wanted(case) && case.input_elements() > 1 && case.earlier.is_empty();
        let before = self.0.report.unsupported;
        for (tries, case) in (1..).zip(drawn.filter(is_telling).take(TRIES)) {
            // A crash or a hang is too slow to have again and again, so everything else is then taken to be offered.
            if self.0.report.findings.iter().any(|finding| finding.difference.is_none()) {
                return Ok(true);
            }
            self.0.inspect(Case { name: Some("a call before the run".into()), ..case }, Some(0))?;
            if self.0.report.unsupported < before + tries {
                return Ok(true);
            }
        }
        Ok(self.0.report.unsupported < before + TRIES as u64)
    }
}

/// Has `scope` favour what the backend takes, where it has not said so itself. Gives what went wrong on the way.
pub fn survey(inspector: Inspector, ops: &[Operator], scope: &mut Scope) -> Result<Vec<Finding>> {
    let mut survey = Survey(inspector);
    let abilities = Abilities { aligned: scope.abilities.aligned, ..Abilities::default() };
    let tiny = Scope { most_elements: 256, invalid: false, abilities, ..scope.clone() };
    for op in ops {
        let packed = Scope { layouts: Layouts::Packed.narrowed(scope.layouts), ..tiny.clone() };
        let mut dtypes = scope.favoured.get(op.name()).cloned().unwrap_or_default();
        if dtypes.is_empty() && scope.dtypes.is_empty() {
            for dtype in scope.dtypes_of(op) {
                let own = Scope { dtypes: vec![dtype], ..packed.clone() };
                dtypes.extend(survey.takes(op, &own, |_| true)?.then_some(dtype));
            }
            scope.favoured.insert(op.name().into(), dtypes.clone());
        }
        let taken = Scope {
            dtypes: if scope.dtypes.is_empty() { dtypes } else { scope.dtypes.clone() },
            ..tiny.clone()
        };
        if scope.layouts != Layouts::Any || taken.dtypes_of(op).is_empty() {
            continue;
        }
        let is_odd = |case: &Case, usual: Layouts| {
            case.inputs.iter().any(|input| !input.spec.is_packed() && !usual.admits(&input.spec))
        };
        let mut takes = |layouts, usual| {
            survey.takes(op, &Scope { layouts, ..taken.clone() }, |case| is_odd(case, usual))
        };
        // Channels last is one of the odd layouts, but too rare among them to be sure of coming up.
        if !(takes(Layouts::Any, Layouts::Pitched)?
            || op.definition().has_channels() && takes(Layouts::ChannelsLast, Layouts::Packed)?)
        {
            let favoured =
                if takes(Layouts::Pitched, Layouts::Packed)? { Layouts::Pitched } else { Layouts::Packed };
            scope.favoured_layouts.insert(op.name().into(), favoured);
        }
    }
    Ok(std::mem::take(&mut survey.0.report.findings))
}
