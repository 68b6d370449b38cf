//! Joins the reports of a run's shards.

use anyhow::{Result, bail, ensure};

use super::{Report, Shard};
use crate::sorting;
use crate::text::listed;

impl Report {
    /// Adds another shard of the same run.
    pub(crate) fn with_shard(mut self, mut part: Self) -> Result<Self> {
        self.check_fit(&part)?;
        for shard in [&mut self, &mut part] {
            shard.errors.extend(shard.flaw_as_shard());
        }
        let mut all = self.merged(part);
        sorting::sort(&mut all.shards);
        all.conclude();
        Ok(all)
    }

    fn check_fit(&self, part: &Self) -> Result<()> {
        ensure!(self.seed == part.seed, "their seeds differ: {} and {}", part.seed, self.seed);
        let (Some(own), Some(other)) = (self.shards.first(), part.shards.first()) else {
            bail!("only runs with --shard can be merged")
        };
        ensure!(own.count == other.count, "one is a shard of {}, the other of {}", other.count, own.count);
        if let Some(shard) = part.shards.iter().find(|shard| self.shards.contains(shard)) {
            bail!("shard {}/{} is given twice", shard.index, shard.count);
        }
        let (own, other) = (self.all_terms(), part.all_terms());
        let differing = own.iter().chain(&other).find(|term| !own.contains(term) || !other.contains(term));
        differing.map_or(Ok(()), |(name, _)| {
            let [own, other] = [&own, &other]
                .map(|terms| terms.iter().find(|term| term.0 == *name).map_or("none", |term| &term.1));
            bail!("their {name} differ: {other:?} and {own:?}")
        })
    }

    fn all_terms(&self) -> Vec<(String, String)> {
        // The version of the built-in kernels names the SIMD levels, and one run may be shared among machines.
        let version = self.backend_version.clone().filter(|_| self.backend != "optimized");
        let common = [
            ("backends", self.backend.clone()),
            ("backend versions", version.unwrap_or_default()),
            ("limits", self.limits.join("; ")),
            ("allowances", format!("{:?} {:?}", self.allow, self.allow_for)),
            (
                "known findings",
                listed(self.known.iter().map(|known| format!("{}: {}", known.op, known.reason))),
            ),
            ("operators", listed(&self.offered)),
        ];
        common.map(|(name, value)| (name.to_owned(), value)).into_iter().chain(self.terms.clone()).collect()
    }

    /// What keeps the report of a lone shard from standing for its part of the run. The other shards' cases
    /// would hide it.
    fn flaw_as_shard(&self) -> Option<String> {
        let [Shard { index, count }] = self.shards[..] else { return None };
        let flaw = self
            .want_of_evidence()
            .or((self.interrupted || self.ran_out_of_time).then_some("it was cut short"));
        flaw.map(|flaw| format!("shard {index}/{count} does not count: {flaw}"))
    }

    /// Fails a run of shards unless all of them are here.
    pub(crate) fn require_all_shards(&mut self) {
        let Some(&Shard { count, .. }) = self.shards.first() else { return };
        let missing: Vec<_> =
            (1..=count).filter(|&index| !self.shards.contains(&Shard { index, count })).take(20).collect();
        self.errors.retain(|error| !error.starts_with("missing: shard"));
        self.errors
            .extend((!missing.is_empty()).then(|| format!("missing: shard {} of {count}", listed(missing))));
    }
}
