//! The definitions themselves as a backend.

use opdiff_contract::ndarray::ArrayViewMutD;
use opdiff_contract::{Error, Operands, Plan, View, ViewMut};
use opdiff_reference::Reference;

use super::Kernels;
use crate::case::Tensor;
use crate::operator::{Registry, Request};

/// A typed operator runs on the operands as they lie. Any other gives the values nearest to the exact ones.
pub fn kernels() -> Kernels {
    let derived = Registry::built_in().iter().filter(|op| !op.definition().is_typed());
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

/// Calls `$function` with the size of the elements of `$view` as its constant.
macro_rules! by_size {
    ($view:expr, $function:ident($($argument:expr),*)) => {
        match $view.spec().dtype.size() {
            1 => $function::<1>($($argument),*),
            2 => $function::<2>($($argument),*),
            4 => $function::<4>($($argument),*),
            8 => $function::<8>($($argument),*),
            _ => $function::<16>($($argument),*),
        }
    };
}

fn read(view: &View) -> Result<Tensor, Error> {
    fn of<const N: usize>(view: &View) -> Result<Tensor, Error> {
        Ok(Tensor::new(view.spec().packed(), view.bits::<[u8; N]>()?.iter().flatten().copied().collect()))
    }
    by_size!(view, of(view))
}

fn write(values: &Tensor, view: &mut ViewMut) -> Result<(), Error> {
    fn of<const N: usize>(values: &Tensor, view: &mut ViewMut) -> Result<(), Error> {
        let elements: ArrayViewMutD<[u8; N]> = view.bits()?;
        elements.into_iter().zip(values.bytes().as_chunks().0).for_each(|(element, value)| *element = *value);
        Ok(())
    }
    by_size!(view, of(values, view))
}
