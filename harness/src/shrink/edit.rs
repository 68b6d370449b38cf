//! Small changes to a case. The shrinker, the diagnosis and the generator's near-repeats are made of them.

use std::ops::Range;

use opdiff_contract::{DType, Format, Spec};
use serde_json::Value;

use crate::case::layout::{Layout, Oddity};
use crate::case::{Case, Tensor, for_each_offset};
use crate::scalar::{self, Bits, Class};

/// Axes are counted from the end, 0 being the last, which is how broadcasting lines inputs up.
#[derive(Clone, Debug)]
pub enum Edit {
    /// Keeps these positions of an axis in every input where it is `len` long.
    Crop {
        axis: usize,
        len: usize,
        keep: Range<usize>,
    },
    /// Removes a one-long axis from every input that has it.
    DropAxis(usize),
    /// Sets an attribute, or leaves it to its default.
    Attr(&'static str, Option<Value>),
    /// Removes one oddity, or with `None` all of them, from one of [`Case::tensors`].
    Straighten(usize, Option<Oddity>),
    /// Moves one of [`Case::tensors`] to a multiple of 64 bytes.
    Align(usize),
    Format(Format),
    Dtype(DType),
    /// Sets a range of an input's elements.
    Fill(usize, Range<usize>, Bits),
    /// Replaces one value throughout the inputs.
    Replace(Bits, Bits),
    /// Replaces a class of values by one.
    Tame(Class),
    Both(Box<Edit>, Box<Edit>),
}

/// The distinct (axis, length) of the inputs.
pub fn axes(case: &Case) -> Vec<(usize, usize)> {
    let mut axes: Vec<_> =
        case.inputs.iter().flat_map(|input| input.spec.shape.iter().rev().copied().enumerate()).collect();
    axes.sort_by_key(|&(axis, len)| (std::cmp::Reverse(len), axis));
    axes.dedup();
    axes
}

impl Edit {
    /// The edits of shape, attributes and layout that could make `case` simpler, the boldest first.
    pub fn of_structure(case: &Case) -> Vec<Self> {
        let mut edits = Vec::new();
        for (axis, len) in axes(case) {
            // Cutting powers of two keeps a length's remainder, on which a fault in a tail depends.
            let cuts = (len > 2)
                .then(|| len - 1)
                .into_iter()
                .chain((0..usize::BITS).rev().map(|bit| 1 << bit).filter(|&cut| cut < len));
            edits.extend(cuts.flat_map(|cut| [0..len - cut, cut..len]).map(|keep| Self::Crop {
                axis,
                len,
                keep,
            }));
            edits.extend((len == 1).then_some(Self::DropAxis(axis)));
        }
        edits.extend(Self::of_attrs(case));
        for (n, tensor) in case.tensors().enumerate() {
            edits.extend((tensor.spec != tensor.spec.packed()).then_some(Self::Straighten(n, None)));
            edits.extend(Layout::of(&tensor.spec).oddities().map(|oddity| Self::Straighten(n, Some(oddity))));
            edits.extend((tensor.offset != 0).then_some(Self::Align(n)));
        }
        edits.push(Self::Format(Format::ND));
        edits
    }

    fn of_attrs(case: &Case) -> Vec<Self> {
        let mut edits = Vec::new();
        for (name, value) in case
            .op
            .attributes
            .iter()
            .filter_map(|attribute| Some((attribute.name, case.attrs.get(attribute.name)?)))
        {
            edits.push(Self::Attr(name, None));
            let Some(list) = value.as_array() else { continue };
            let list: Vec<_> = list.iter().filter_map(Value::as_i64).collect();
            let mut lists: Vec<_> = (1..list.len())
                .rev()
                .map(|len| list[..len].to_vec())
                .chain((list.len() > 1).then(|| list[1..].to_vec()))
                .collect();
            // One value for three axes can be lowered for all of them, or for each.
            for list in [Some(list.clone()), (list.len() == 1).then(|| list.repeat(3))].into_iter().flatten()
            {
                for (at, &value) in list.iter().enumerate() {
                    let steps = (0..63)
                        .rev()
                        .map(|bit| 1 << bit)
                        .filter(|&step| step < value.unsigned_abs())
                        .map(|step| value - step as i64 * value.signum());
                    for lower in [0, 1, value / 2].into_iter().chain(steps).filter(|&lower| lower != value) {
                        lists.push([&list[..at], &[lower], &list[at + 1..]].concat());
                    }
                }
            }
            lists.dedup();
            edits.extend(lists.into_iter().map(|list| Self::Attr(name, Some(list.into()))));
        }
        edits
    }

    /// For when shape and attributes can only shrink together, as a kernel that spans its axis does.
    pub fn of_pairs(case: &Case) -> Vec<Self> {
        let shapes = axes(case).into_iter().flat_map(|(axis, len)| match len {
            0 | 1 => vec![Self::DropAxis(axis)],
            _ => [0..1, len - 1..len, 0..len / 2, len / 2..len, 0..len - 1, 1..len]
                .map(|keep| Self::Crop { axis, len, keep })
                .into(),
        });
        let attrs = Self::of_attrs(case);
        shapes
            .flat_map(|shape| {
                attrs.iter().map(move |attr| Self::Both(Box::new(shape.clone()), Box::new(attr.clone())))
            })
            .collect()
    }

    /// The edited case, which need not be valid; `None` if the edit does not apply.
    pub fn apply(&self, case: &Case) -> Option<Case> {
        let mut edited = case.clone();
        self.change(&mut edited)?;
        if edited.expect_error.is_none()
            && let Some(supplied) = edited.outputs.take()
        {
            let request = edited.request();
            request.valid().ok()?;
            let outputs: Vec<_> = supplied
                .iter()
                .zip(&request.outputs)
                .map(|(old, spec)| Tensor { spec: laid_like(&old.spec, spec), ..old.clone() })
                .collect();
            let is_default =
                outputs.iter().all(|output| output.offset == 0 && output.spec == output.spec.packed());
            edited.outputs = (!is_default).then_some(outputs);
        }
        Some(edited)
    }

    fn change(&self, case: &mut Case) -> Option<()> {
        let revalue = |case: &mut Case, new: &dyn Fn(DType, Bits) -> Bits| {
            case.inputs
                .iter_mut()
                .for_each(|input| *input = input.filled(|flat| new(input.dtype(), input.get(flat))));
        };
        match *self {
            Self::Crop { axis, len, ref keep } => {
                let has_axis = |input: &&mut Tensor| input.spec.shape.iter().rev().nth(axis) == Some(&len);
                case.inputs
                    .iter_mut()
                    .filter(has_axis)
                    .for_each(|input| *input = cropped(input, input.spec.rank() - 1 - axis, keep));
            }
            Self::DropAxis(axis) => {
                for spec in
                    case.inputs.iter_mut().map(|input| &mut input.spec).filter(|spec| spec.rank() > axis)
                {
                    let at = spec.rank() - 1 - axis;
                    (spec.shape.remove(at) == 1).then(|| spec.strides.remove(at))?;
                }
            }
            Self::Attr(name, Some(ref value)) => *case.attrs.get_mut(name)? = value.clone(),
            Self::Attr(name, None) => drop(case.attrs.shift_remove(name)?),
            Self::Straighten(n, which) => {
                let tensor = case.tensors_mut().nth(n)?;
                tensor.spec = which
                    .map_or(Layout::packed(tensor.spec.rank()), |which| {
                        Layout::of(&tensor.spec).without(which)
                    })
                    .apply(&tensor.spec);
                *tensor = tensor.clone().consistent();
            }
            Self::Align(n) => case.tensors_mut().nth(n)?.offset = 0,
            Self::Format(format) => case.inputs.iter_mut().for_each(|input| input.spec.format = format),
            Self::Dtype(dtype) => case.inputs.iter_mut().for_each(|input| *input = converted(input, dtype)),
            Self::Fill(n, ref range, bits) => {
                let input = case.inputs.get_mut(n)?;
                *input = input.filled(|flat| if range.contains(&flat) { bits } else { input.get(flat) });
            }
            Self::Replace(old, new) => revalue(case, &|_, bits| if bits == old { new } else { bits }),
            Self::Tame(class) => revalue(case, &|dtype, bits| {
                scalar::replace(dtype, bits, class, |_| scalar::nearest(dtype, 1.0))
            }),
            Self::Both(ref first, ref second) => first.change(case).and_then(|()| second.change(case))?,
        }
        Some(())
    }
}

/// `spec` with the layout of `old`, and with whatever strides the axes that were one long had there.
fn laid_like(old: &Spec, spec: &Spec) -> Spec {
    if old.rank() != spec.rank() {
        return spec.packed();
    }
    let layout = Layout::of(old);
    let mut laid = layout.apply(spec);
    for (axis, regular) in layout.strides(&old.shape).into_iter().enumerate() {
        if old.shape[axis] == 1 && spec.shape[axis] == 1 && old.strides[axis] != regular {
            laid.strides[axis] = old.strides[axis];
        }
    }
    laid
}

fn cropped(tensor: &Tensor, axis: usize, keep: &Range<usize>) -> Tensor {
    let (mut spec, packed, size) = (tensor.spec.clone(), tensor.spec.packed().strides, tensor.dtype().size());
    spec.shape[axis] = keep.len();
    let mut data = Vec::new();
    for_each_offset(&spec.shape, &packed, keep.start as isize * packed[axis], &mut |flat| {
        data.extend(&tensor.bytes()[flat * size..][..size])
    });
    Tensor { offset: tensor.offset, ..Tensor::new(laid_like(&tensor.spec, &spec), data) }.consistent()
}

/// The nearest values in another dtype. A complex number gives its real part.
fn converted(tensor: &Tensor, dtype: DType) -> Tensor {
    let mut blank =
        Tensor { offset: tensor.offset % (64 / dtype.size()), ..Tensor::blank(tensor.spec.clone()) };
    blank.spec.dtype = dtype;
    let part = tensor.dtype().part();
    blank.filled(|flat| scalar::nearest(dtype, scalar::real(part, tensor.get(flat) & scalar::all_ones(part))))
}
