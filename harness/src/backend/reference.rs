//! The definitions themselves as a backend.

use opdiff_contract::{Error, Operands, Plan, View, ViewMut};
use opdiff_reference::Reference;

use super::Kernels;
use crate::case::Tensor;
use crate::operator::{Registry, Request};
use crate::scalar::by_size;

/// A typed operator runs on the operands as they lie. Any other gives the values nearest to the exact ones.
pub fn kernels() -> Kernels {
    let derived = Registry::in_use().iter().filter(|op| !op.definition().is_typed());
    derived.fold(Kernels::of_typed(Reference), |kernels, op| {
        kernels.with_planner(op.name(), |request| {
            request.valid()?;
            Ok(Box::new(Nearest(Request::new(&request.op, &request.attrs(), request.inputs.clone(), None))))
        })
    })
}

struct Nearest(Request);

impl Plan for Nearest {
    fn run(&self, mut operands: Operands) -> Result<(), Error> {
        let inputs = operands.inputs.iter().map(read).collect::<Result<Vec<_>, _>>()?;
        let answers = self.0.valid()?.answers(&inputs, &[])?;
        operands.outputs.iter_mut().zip(answers).try_for_each(|(output, answer)| write(&answer.exact, output))
    }
}

fn read(view: &View) -> Result<Tensor, Error> {
    let mut bytes = Vec::new();
    by_size!(view.spec().dtype.size(), |SIZE| view
        .bits::<[u8; SIZE]>()?
        .iter()
        .for_each(|element| bytes.extend_from_slice(element)));
    Ok(Tensor::new(view.spec().packed(), bytes))
}

fn write(values: &Tensor, view: &mut ViewMut) -> Result<(), Error> {
    by_size!(values.dtype().size(), |SIZE| {
        let values = values.bytes().as_chunks().0;
        view.bits::<[u8; SIZE]>()?
            .into_iter()
            .enumerate()
            .for_each(|(flat, element)| *element = values[flat]);
    });
    Ok(())
}
