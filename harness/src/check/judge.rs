//! Judges what a backend has answered, and what it has left in memory.

use std::borrow::Cow;

use super::compare::{Comparison, Tally};
use super::known::Excuses;
use super::strays::{changed_input, stray_write};
use super::trial::Trial;
use super::{Checker, Failure, Verdict, gather};
use crate::backend::Outcome;
use crate::backend::buffer::Buffer;
use crate::case::Kind;

impl Checker<'_> {
    /// Judges the case's own call, and then those that were made at the same time. Any call that fails outright fails it.
    pub(super) fn judge_all(
        &self,
        trials: &[Trial],
        variant: usize,
        mut outcomes: Vec<Outcome>,
        memories: &[Vec<Buffer>],
        verdict: &mut Verdict,
    ) -> Result<(), Box<Failure>> {
        let own = trials.len() - 1;
        let decisive = outcomes.iter().position(|outcome| matches!(outcome, Outcome::Fault(..)));
        let outcome = outcomes.remove(decisive.unwrap_or(outcomes.len() - 1));
        self.judge(&trials[own], variant, outcome, &memories[own], verdict)?;
        for (n, outcome) in outcomes
            .into_iter()
            .enumerate()
            .filter(|(n, _)| decisive.is_none() && trials[*n].answer.is_some())
        {
            let mut other = Verdict::default();
            self.judge(&trials[n], variant, outcome, &memories[n], &mut other)
                .map_err(|failure| Failure { beside: Some(n), ..*failure })?;
            verdict.has_raced |= other.tally.is_some();
            verdict.known.extend(other.known);
        }
        Ok(())
    }

    fn judge(
        &self,
        trial: &Trial,
        variant: usize,
        outcome: Outcome,
        buffers: &[Buffer],
        verdict: &mut Verdict,
    ) -> Result<(), Box<Failure>> {
        let Trial { case, request, .. } = *trial;
        let mut excuses = Excuses::new(self.known, case, request);
        let inputs = request.inputs.len().min(buffers.len());
        let failure = match (outcome, &trial.answer) {
            (Outcome::Unsupported(reason), _) => {
                verdict.unsupported = Some(reason);
                None
            }
            (Outcome::OutOfMemory(_), _) => {
                let unchecked =
                    request.outputs.iter().fold(0u64, |sum, output| sum.saturating_add(output.len() as u64));
                verdict.count(Tally { unchecked, has_blind_output: true, ..Tally::default() });
                verdict.is_out_of_memory = true;
                None
            }
            (Outcome::Fault(kind, message), _) => Some(Failure::new(kind, message)),
            (Outcome::Refused(status, message), Some(_)) => Some(Failure::new(
                Kind::RefusedValid,
                format!("refused a valid call with {status}: {message}"),
            )),
            (Outcome::Refused(status, message), None) if Some(status) != case.expect_error => {
                Some(Failure::new(
                    Kind::WrongStatus,
                    format!("refused with the wrong status, {status}: {message}"),
                ))
            }
            (Outcome::Refused(..), None) => {
                let wrote = buffers
                    .iter()
                    .zip(&trial.before)
                    .any(|(after, before)| before.first_difference(after).is_some());
                wrote.then(|| Failure::new(Kind::StrayWrite, "wrote something although it refused the call"))
            }
            (Outcome::Done { .. }, None) => {
                let rule = case.admit(request).err().map(|error| error.to_string()).unwrap_or_default();
                Some(Failure::new(Kind::AcceptedInvalid, format!("accepted a call that should get {rule}")))
            }
            (Outcome::Done { path, .. }, Some(answer)) => {
                verdict.paths.extend(path.map(|path| (variant, path)));
                let is_same = buffers[inputs..]
                    .iter()
                    .zip(&answer.laid_out)
                    .all(|(actual, right)| right.first_difference(actual).is_none());
                let actual =
                    if is_same { Cow::from(&answer.placed) } else { gather(request, buffers).into() };
                let mut strays = changed_input(&buffers[..inputs], &trial.before).into_iter().chain(
                    (!is_same).then(|| stray_write(&buffers[inputs..], &answer.placed, &actual)).flatten(),
                );
                if let Some(stray) = strays.find(|stray| !excuses.cover(stray, None)) {
                    return Err(Box::new(stray));
                }
                let allow = self.allowances(&case.op);
                let comparison =
                    Comparison::new(case, answer.call, &answer.outputs, &actual, answer.poison, &allow);
                verdict.count(comparison.run(|failure, terms| excuses.cover(failure, terms.as_deref()))?);
                None
            }
        };
        match failure {
            Some(failure) if !excuses.cover(&failure, None) => return Err(Box::new(failure)),
            Some(_) => verdict.count(Tally { excused: 1, ..Tally::default() }),
            None => {}
        }
        verdict.known.extend(excuses.met);
        Ok(())
    }
}
