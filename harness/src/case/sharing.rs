//! Tensors of one call that lie in the same memory.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use opdiff_contract::Spec;
use serde::{Deserialize, Serialize};

use super::{Case, Schema, Tensor};
use crate::{limits, sparse};

/// How far apart, in elements, two inputs in one storage may start.
const FARTHEST: usize = 1 << 28;

/// An input that is a view of an earlier one's storage.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Share {
    pub input: usize,
    /// The input whose storage it is. That is no view itself.
    pub host: usize,
    /// How many elements past the host's element at index zero its own lies.
    pub at: isize,
}

/// The unusual ways of being called that a backend can take, or cannot.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Abilities {
    /// Inputs in one storage.
    pub shares: bool,
    /// [Sparse](crate::sparse) tensors, without memory for their gaps.
    pub sparse: bool,
    /// Calls from several threads at once.
    pub concurrent: bool,
    /// The operators whose first output may be their first input.
    pub in_place: Vec<String>,
    /// Only [aligned](Case::is_aligned) calls.
    pub aligned: bool,
}

impl Abilities {
    /// Those of any Rust kernel, which can never hold one tensor both to read and to write.
    pub fn in_process() -> Self {
        Self { shares: true, sparse: true, concurrent: true, ..Self::default() }
    }

    pub fn works_in_place(&self, op: &str) -> bool {
        self.in_place.iter().any(|own| own == op)
    }
}

/// One stretch of memory with the inputs in it, each by its number and with the elements that it spans.
pub struct Storage(pub Vec<(usize, Range<usize>)>);

impl Storage {
    pub fn len(&self) -> usize {
        self.0.iter().map(|member| member.1.end).max().unwrap_or(0)
    }
}

impl<O: Schema> Case<O> {
    /// The storage of an input that is no view. It comes first.
    pub fn storage(&self, host: usize) -> Storage {
        let views =
            self.shares.iter().filter(|share| share.host == host).map(|share| (share.input, share.at));
        let spans = [(host, 0)].into_iter().chain(views).map(|(n, at)| {
            let extent = self.inputs[n].spec.extent();
            (n, at + extent.start, extent.len())
        });
        let lowest = spans.clone().map(|span| span.1).min().unwrap_or(0);
        Storage(
            spans.map(|(n, start, len)| (n, start.abs_diff(lowest)..start.abs_diff(lowest) + len)).collect(),
        )
    }

    /// Whether each tensor starts at a multiple of 64 bytes, and goes forward from there.
    pub fn is_aligned(&self) -> bool {
        let is_in_step = |share: &Share| share.at * self.inputs[share.host].dtype().size() as isize % 64 == 0;
        self.tensors()
            .all(|tensor| tensor.offset == 0 && tensor.spec.strides.iter().all(|&stride| stride >= 0))
            && self.shares.iter().all(is_in_step)
    }

    /// Gives inputs that share memory the values that a kernel would read there. A later one has the last word.
    pub fn settle(&mut self) {
        for Share { host, .. } in self.shares.clone() {
            let (storage, size) = (self.storage(host), self.inputs[host].dtype().size());
            if storage.0.iter().any(|(n, _)| self.inputs[*n].data.is_none()) {
                continue;
            }
            let mut memory = vec![0; storage.len() * size];
            storage.0.iter().for_each(|(n, span)| self.inputs[*n].scatter(&mut memory[span.start * size..]));
            for (n, span) in storage.0 {
                let input = &mut self.inputs[n];
                input.data = Tensor::gather(input.spec.clone(), &memory[span.start * size..]).data;
            }
        }
    }

    /// Refuses views that could not be laid out.
    pub fn check_shares(&self) -> Result<()> {
        for &Share { input, host, at } in &self.shares {
            let field = format!("inputs[{input}]: shares");
            ensure!(
                host < input
                    && input < self.inputs.len()
                    && self.shares.iter().all(|other| other.input != host),
                "{field}: input {host} must be an earlier one, with a storage of its own"
            );
            ensure!(at.unsigned_abs() <= FARTHEST, "{field}: `at` may be at most {FARTHEST} either way");
            let both = [&self.inputs[input], &self.inputs[host]];
            ensure!(both[0].dtype() == both[1].dtype(), "{field}: input {host} has another dtype");
            ensure!(
                both[0].data.is_some() == both[1].data.is_some(),
                "{field}: give the values of both inputs, or of neither"
            );
            for Tensor { spec, .. } in both {
                limits::tensor_bytes(spec).and_then(limits::memory)?;
                ensure!(!sparse::is_sparse(spec), "{field}: {spec} has too wide gaps to be shared");
            }
            ensure!(!self.in_place, "{field}: a call that is `in_place` cannot have such an input too");
        }
        for &Share { input, host, .. } in &self.shares {
            let storage = Spec::new(self.inputs[host].dtype(), [self.storage(host).len()]);
            limits::tensor_bytes(&storage)
                .and_then(limits::memory)
                .with_context(|| format!("inputs[{input}]: shares"))?;
        }
        Ok(())
    }

    /// What the call's line says of them.
    pub(super) fn sharing(&self) -> String {
        let view = |Share { input, host, at }: &Share| format!(", input {input} at {at:+} in input {host}");
        self.shares.iter().map(view).chain(self.in_place.then(|| ", in place".into())).collect()
    }
}
