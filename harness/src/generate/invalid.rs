//! Turns a valid case into one that breaks exactly one rule, and says which.

use opdiff_contract::{DType, Format, Spec, Status};

use crate::case::Schema;
use crate::case::Tensor;
use crate::operator::Case;
use crate::operator::Draw;

/// `case` is valid, has its outputs supplied, and has no values yet. `None` to be asked again.
pub fn spoil(draw: &mut Draw, mut case: Case) -> Option<Case> {
    let (status, rule) = match draw.weighted(&[10, 5, 2, 2, 1]) {
        0 => (Status::ParamInvalid, case.op.clone().definition().spoil(draw, &mut case)?),
        1 => (Status::ParamInvalid, spoil_output(draw, case.outputs.as_mut()?)?.into()),
        2 => (Status::ParamNullptr, leave_out(draw, &mut case)?),
        3 => {
            let dtype = Some(draw.pick(DType::ALL)).filter(|dtype| !case.op.dtypes().contains(dtype))?;
            case.inputs.iter_mut().for_each(|input| input.spec.dtype = dtype);
            (Status::ParamInvalid, "dtype".into())
        }
        _ => {
            let spec = &case.inputs[0].spec;
            let (rule, shape) = if draw.chance(50) {
                ("rank", vec![1; 9])
            } else {
                ("size", vec![1 << 32; spec.rank().max(2)])
            };
            case.inputs[0] = Tensor::blank(Spec::new(spec.dtype, shape).with_format(spec.format));
            (Status::ParamInvalid, rule.into())
        }
    };
    Some(Case { expect_error: Some(status), breaks: Some(rule), ..case })
}

fn leave_out(draw: &mut Draw, case: &mut Case) -> Option<String> {
    match draw.range(0..=2) {
        0 => {
            case.inputs.truncate(case.op.definition().required_inputs().unwrap_or(usize::MAX));
            case.inputs.pop().map(|_| "inputs".into())
        }
        1 => case.outputs.as_mut().filter(|outputs| outputs.len() > 1)?.pop().map(|_| "outputs".into()),
        _ => {
            let required: Vec<_> =
                case.op.attributes().iter().filter(|attribute| attribute.required).collect();
            let name = (!required.is_empty()).then(|| draw.pick(&required))?.name.clone();
            case.attrs.remove(&name).map(|_| name)
        }
    }
}

fn spoil_output(draw: &mut Draw, outputs: &mut [Tensor]) -> Option<&'static str> {
    let output = &mut outputs[draw.range(0..=outputs.len() - 1)];
    let mut spec = output.spec.clone();
    let axis = draw.range(0..=spec.rank().max(1) - 1);
    let rule = match draw.range(0..=4) {
        0 => {
            spec.dtype = draw.pick(DType::ALL);
            "output dtype"
        }
        1 => {
            spec.format = draw.pick(Format::ALL);
            "output format"
        }
        2 => {
            *spec.shape.get_mut(axis)? = (spec.shape.get(axis)? + draw.pick(&[0, 2])).checked_sub(1)?;
            spec = spec.packed();
            "output shape"
        }
        3 => {
            spec.shape.insert(axis, 1);
            spec = spec.packed();
            "output shape"
        }
        _ => {
            spec.shape.get(axis).filter(|&&len| len > 1 && !spec.is_empty())?;
            spec.strides[axis] = 0;
            "output strides"
        }
    };
    (spec != output.spec).then(|| *output = Tensor::blank(spec))?;
    Some(rule)
}
