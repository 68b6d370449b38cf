//! Learns which dtypes and strides a backend declines, so that a run is not spent on them. The calls are tiny, the same in
//! every run, and not judged: a fault among them will come up again.

use anyhow::Result;

use crate::backend::memory::{job, lay_out};
use crate::backend::{Backend, Outcome, Session};
use crate::case::{Abilities, Layouts};
use crate::generate::Scope;
use crate::operator::{Case, Operator};

/// How many calls of one kind must be declined in a row. Any of them may be declined for its attributes instead.
const TRIES: usize = 10;

struct Survey<'a> {
    session: Box<dyn Session + 'a>,
    /// A crash or a hang is too slow to have again and again, so everything else is then taken to be offered.
    has_failed: bool,
}

impl Survey<'_> {
    /// Whether the backend takes any of the calls from `scope` that are `wanted`, if there are enough of them.
    fn takes(&mut self, op: &Operator, scope: &Scope, wanted: impl Fn(&Case) -> bool) -> Result<bool> {
        let drawn = (0..10 * TRIES as u64).map_while(|index| scope.case(0, op, index).ok());
        let mut declined = 0;
        for case in drawn.filter(|case| wanted(case) && case.input_elements() > 1).take(TRIES) {
            let request = case.request();
            if self.has_failed || request.valid().is_err() {
                return Ok(true);
            }
            match self.session.run(0, &mut job(&request, &mut lay_out(&case, &request)?))? {
                Outcome::Unsupported(_) => declined += 1,
                outcome => {
                    self.has_failed = matches!(outcome, Outcome::Fault(..));
                    return Ok(true);
                }
            }
        }
        Ok(declined < TRIES)
    }
}

/// Has `scope` favour what the backend takes, where it has not said so itself.
pub fn survey(backend: &dyn Backend, ops: &[Operator], scope: &mut Scope) -> Result<()> {
    let mut survey = Survey { session: backend.session(), has_failed: false };
    let tiny = Scope { most_elements: 256, invalid: false, abilities: Abilities::default(), ..scope.clone() };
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
    Ok(())
}
