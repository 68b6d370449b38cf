//! Small changes to a case. The shrinker, the diagnosis and the generator's near-repeats are made of them.

use std::ops::Range;

use opdiff_contract::{DType, Format, Spec};
use serde_json::Value;

use super::{Domain, Length, Request, TiedAxis};
use crate::case::Schema;
use crate::case::layout::{Layout, Oddity};
use crate::case::{Tensor, for_each_offset, unravel};
use crate::operator::Case;
use crate::scalar::{self, Bits, Class};
use crate::sorting;

/// A length is known by its [`Length::label`](super::Length::label).
#[derive(Clone, Debug)]
pub enum Edit {
    /// Keeps these positions of a length, if it is `len`, in every axis that is tied to it.
    Crop {
        length: String,
        len: usize,
        keep: Range<usize>,
    },
    /// Removes the axes of a length of one.
    DropAxis(String),
    /// Leaves out the last input, which is optional.
    DropInput,
    /// Sets an attribute, or leaves it to its default.
    Attr(String, Option<Value>),
    /// Removes one oddity, or with `None` all of them, from one of [`Case::tensors`].
    Straighten(usize, Option<Oddity>),
    /// Moves one of [`Case::tensors`] to a multiple of 64 bytes.
    Align(usize),
    /// Moves an input that is a view to another place in its storage, or with `None` into one of its own.
    Shift(usize, Option<isize>),
    /// Gives the output memory of its own.
    OutOfPlace,
    /// Cuts the axes of the first length to the second, in every tensor. It is for invalid calls, whose axes are not tied.
    Shorten(usize, usize),
    Format(Format),
    Dtype(DType),
    /// Sets a range of an input's elements.
    Fill(usize, Range<usize>, Bits),
    /// Replaces one value throughout the inputs that have the call's dtype.
    Replace(Bits, Bits),
    /// Replaces a class of values by one.
    Tame(Class),
    Both(Box<Edit>, Box<Edit>),
}

impl Edit {
    /// The edits of shape, attributes and layout that could make `case` simpler, the boldest first.
    pub fn of_structure(case: &Case) -> Vec<Self> {
        let has_optional =
            case.op.definition().required_inputs().is_some_and(|least| case.inputs.len() > least);
        let mut edits = Vec::from_iter(has_optional.then_some(Self::DropInput));
        for Length { label, len, shorter, .. } in case.lengths() {
            // Cutting powers of two keeps a length's remainder, on which a fault in a tail depends.
            let powers = (0..usize::BITS).rev().map(|bit| 1 << bit).filter(|&cut| cut < len);
            let cuts: Vec<_> = match shorter.len() {
                0 => (len > 2).then(|| len - 1).into_iter().chain(powers).collect(),
                count => powers
                    .filter_map(|back| count.checked_sub(back))
                    .chain([0])
                    .map(|at| len - shorter[at])
                    .collect(),
            };
            let keeps = cuts.into_iter().flat_map(|cut| [0..len - cut, cut..len]);
            edits.extend(keeps.map(|keep| Self::Crop { length: label.clone(), len, keep }));
            edits.extend((len == 1).then_some(Self::DropAxis(label)));
        }
        edits.extend(Self::of_attrs(case));
        edits.extend(Self::of_places(case));
        edits
    }

    /// As [`Edit::of_structure`], for a call that is not valid.
    pub fn of_invalid(case: &Case) -> Vec<Self> {
        let mut lens: Vec<_> = case.tensors().flat_map(|tensor| tensor.spec.shape.clone()).collect();
        sorting::sort_by(&mut lens, |a, b| b.cmp(a));
        lens.dedup();
        let shorter = |len: usize| [1, 2, len / 2, len - 1].map(|to| Self::Shorten(len, to));
        let edits = lens.into_iter().filter(|&len| len > 1).flat_map(shorter);
        edits.chain(Self::of_attrs(case)).chain(Self::of_places(case)).collect()
    }

    /// The edits that change only where the tensors lie.
    pub fn of_places(case: &Case) -> Vec<Self> {
        let mut edits = Vec::from_iter(case.in_place.then_some(Self::OutOfPlace));
        for share in &case.shares {
            let nearer = lower_than(share.at as i64).map(|at| Some(at as isize));
            edits.extend([None].into_iter().chain(nearer).map(|at| Self::Shift(share.input, at)));
        }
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
            .attributes()
            .iter()
            .filter_map(|attribute| Some((&attribute.name, case.attrs.get(&attribute.name)?)))
        {
            edits.push(Self::Attr(name.clone(), None));
            edits.extend(
                value
                    .as_i64()
                    .into_iter()
                    .flat_map(lower_than)
                    .map(|lower| Self::Attr(name.clone(), Some(lower.into()))),
            );
            let Some(list) = value.as_array() else { continue };
            let list: Vec<_> = list.iter().filter_map(Value::as_i64).collect();
            let mut lists: Vec<_> = (1..list.len())
                .rev()
                .map(|len| list[..len].to_vec())
                .chain((1..list.len().min(3)).map(|skipped| list[skipped..].to_vec()))
                .collect();
            // One value for several axes can be lowered for all of them, or for each.
            for list in (1..=if list.len() == 1 { 3 } else { 1 }).map(|times| list.repeat(times)) {
                for (at, &value) in list.iter().enumerate() {
                    for lower in lower_than(value) {
                        lists.push([&list[..at], &[lower], &list[at + 1..]].concat());
                    }
                }
            }
            lists.dedup();
            edits.extend(lists.into_iter().map(|list| Self::Attr(name.clone(), Some(list.into()))));
        }
        edits
    }

    /// For when a shape can shrink only together with an attribute, as a kernel that spans its axis does, or with
    /// weights whose zeros would hide the fault.
    pub fn of_pairs(case: &Case) -> Vec<Self> {
        let shapes = case.lengths().into_iter().flat_map(|Length { label, len, .. }| match len {
            0 | 1 => vec![Self::DropAxis(label)],
            _ => [0..1, len - 1..len, 0..len / 2, len / 2..len, 0..len - 1, 1..len]
                .map(|keep| Self::Crop { length: label.clone(), len, keep })
                .into(),
        });
        let weights = case.inputs.iter().enumerate().skip(1).filter(|(_, input)| input.dtype().is_float());
        let ones =
            weights.map(|(n, input)| Self::Fill(n, 0..input.spec.len(), scalar::nearest(input.dtype(), 1.0)));
        let others: Vec<_> = Self::of_attrs(case).into_iter().chain(ones).collect();
        shapes
            .flat_map(|shape| {
                others.iter().map(move |other| Self::Both(Box::new(shape.clone()), Box::new(other.clone())))
            })
            .collect()
    }

    /// The edited case, which need not be valid; `None` if the edit does not apply.
    pub fn apply(&self, case: &Case) -> Option<Case> {
        let mut edited = case.clone();
        self.change(&mut edited)?;
        if edited.expect_error.is_some() {
            return Some(edited);
        }
        self.refit(&mut edited)?;
        if let Some(supplied) = edited.outputs.take() {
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
        edited.follow_input()?;
        Some(edited)
    }

    /// Brings the inputs that follow from the rest of a call into line with it.
    fn refit(&self, case: &mut Case) -> Option<()> {
        let op = case.op.clone();
        let fitted = op.definition().fitted_inputs(&case.attrs, &case.input_specs());
        for (input, spec) in case.inputs.iter_mut().zip(fitted.iter().flatten()) {
            if input.dtype() != spec.dtype {
                *input = converted(input, spec.dtype);
            }
            if input.spec.shape != spec.shape {
                *input = resized(input, &spec.shape, self.keeps_the_back())?;
            }
        }
        let all = 0..case.inputs.len();
        case.shares.retain(|share| all.contains(&share.input));
        case.check_shares().ok()?;
        case.settle();
        if all.clone().any(|n| op.definition().is_made(n))
            && case.inputs.iter().all(|input| input.data.is_some())
        {
            case.remake(case.request().valid().ok()?, all).ok()?;
        }
        Some(())
    }

    fn keeps_the_back(&self) -> bool {
        match self {
            Self::Both(first, _) => first.keeps_the_back(),
            other => matches!(other, Self::Crop { keep, .. } if keep.start > 0),
        }
    }

    fn change(&self, case: &mut Case) -> Option<()> {
        let (op, tied) = (case.op.clone(), |case: &Case, label: &str, len: usize| {
            case.lengths().into_iter().find(|own| own.label == label && own.len == len)
        });
        let convert = |case: &mut Case, new: &dyn Fn(&Tensor) -> Tensor| {
            let inputs =
                case.inputs.iter_mut().enumerate().filter(|(n, _)| !op.definition().has_own_dtype(*n));
            inputs.for_each(|(_, input)| *input = new(input));
        };
        let revalue = |case: &mut Case, new: &dyn Fn(DType, Bits) -> Bits| {
            convert(case, &|input| input.filled(|flat| new(input.dtype(), input.get(flat))));
        };
        match *self {
            Self::Crop { ref length, len, ref keep } => {
                let (limits, Length { axes, attribute, .. }) = (index_limits(case), tied(case, length, len)?);
                case.attrs.extend(attribute.map(|name| (name, keep.len().into())));
                for TiedAxis { input, axis, step } in axes {
                    let (input, step) = (&mut case.inputs[input], usize::try_from(step).ok()?);
                    let own =
                        keep.start * step..input.spec.shape[axis].checked_sub((len - keep.end) * step)?;
                    (own.start <= own.end).then(|| *input = cropped(input, axis, &own))?;
                }
                follow_crop(case, &limits, keep.start);
            }
            Self::DropAxis(ref length) => {
                // From the back, so that the axes yet to go keep their numbers.
                for TiedAxis { input, axis, .. } in tied(case, length, 1)?.axes.into_iter().rev() {
                    let rank = case.inputs[input].spec.rank() as i64;
                    for (name, _) in
                        op.definition().axis_attributes().into_iter().filter(|own| own.1 == input)
                    {
                        // An axis that was left to its default is the same as long as the call stays valid.
                        let Some(value) = case.attrs.get_mut(name) else { continue };
                        let (given, dropped) = (value.as_i64()?, axis as i64);
                        *value =
                            (given - i64::from(given > dropped) + i64::from(given < dropped - rank)).into();
                    }
                    let spec = &mut case.inputs[input].spec;
                    (spec.shape.remove(axis) == 1).then(|| spec.strides.remove(axis))?;
                }
            }
            Self::DropInput => drop(case.inputs.pop()),
            Self::Attr(ref name, Some(ref value)) => drop(case.attrs.insert(name.clone(), value.clone())),
            Self::Attr(ref name, None) => drop(case.attrs.shift_remove(name)?),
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
            Self::Shift(input, None) => case.shares.retain(|share| share.input != input),
            Self::Shift(input, Some(at)) => {
                case.shares.iter_mut().find(|share| share.input == input)?.at = at
            }
            Self::OutOfPlace => case.in_place = false,
            Self::Shorten(from, to) => {
                for tensor in case.tensors_mut().filter(|tensor| tensor.spec.check().is_ok()) {
                    let shape: Vec<_> =
                        tensor.spec.shape.iter().map(|&len| if len == from { to } else { len }).collect();
                    let spec = Spec::new(tensor.dtype(), shape).with_format(tensor.spec.format);
                    (tensor.spec, tensor.data) = (laid_like(&tensor.spec, &spec), None);
                }
            }
            Self::Format(format) => case.inputs.iter_mut().for_each(|input| input.spec.format = format),
            Self::Dtype(dtype) => convert(case, &|input| converted(input, dtype)),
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

/// Numbers nearer to zero than `value`, the boldest first.
fn lower_than(value: i64) -> impl Iterator<Item = i64> {
    let steps = (0..63).rev().map(|bit| 1 << bit).filter(move |&step| step < value.unsigned_abs());
    let lower = steps.map(move |step| value - step as i64 * value.signum());
    [0, 1, value / 2].into_iter().chain(lower).filter(move |&lower| lower != value)
}

/// For each input that holds positions, what they stay below.
fn index_limits(case: &Case) -> Vec<Option<usize>> {
    if !(0..case.inputs.len()).any(|n| case.op.definition().has_own_dtype(n)) {
        return Vec::new();
    }
    let request = Request::new(&case.op, &case.attrs, case.input_specs(), None);
    let limit = |n| {
        if let Domain::IndexBelow(limit, _) = request.valid().ok()?.domain(n) { Some(limit) } else { None }
    };
    (0..case.inputs.len()).map(limit).collect()
}

/// Keeps positions pointing at the elements that they did, where a crop from `start` on has left those.
fn follow_crop(case: &mut Case, limits_before: &[Option<usize>], start: usize) {
    for (n, limit) in index_limits(case).into_iter().enumerate() {
        if let Some(limit) = limit.filter(|&limit| Some(limit) != limits_before[n]) {
            let input = &case.inputs[n];
            case.inputs[n] = input.filled(|flat| match input.get(flat) {
                none if scalar::integer(input.dtype(), none) < 0 => none,
                position => position.saturating_sub(start as Bits).min(limit.saturating_sub(1) as Bits),
            });
        }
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

/// The tensor in another `shape`, with its elements at the front or at the back of each axis, and repeated where
/// an axis grows. `None` if it would grow by much.
fn resized(tensor: &Tensor, shape: &[usize], keeps_the_back: bool) -> Option<Tensor> {
    let (old, spec) = (&tensor.spec, Spec::new(tensor.dtype(), shape));
    (spec.check().is_ok() && spec.len() <= 4 * old.len() + 64 && (spec.is_empty() || !old.is_empty()))
        .then_some(())?;
    let blank = Tensor { offset: tensor.offset, ..Tensor::blank(laid_like(old, &spec)) };
    if tensor.data.is_none() {
        return Some(blank);
    }
    let source = |flat: usize| {
        let along = unravel(flat, shape).into_iter().zip(shape).zip(&old.shape);
        along.fold(0, |source, ((at, &len), &old)| {
            source * old + (at + if keeps_the_back { old.saturating_sub(len) } else { 0 }) % old
        })
    };
    Some(
        blank.filled(|flat| {
            tensor.get(if old.rank() == shape.len() { source(flat) } else { flat % old.len() })
        }),
    )
}

/// The nearest values in another dtype. A complex number gives its real part.
fn converted(tensor: &Tensor, dtype: DType) -> Tensor {
    let mut blank =
        Tensor { offset: tensor.offset % (64 / dtype.size()), ..Tensor::blank(tensor.spec.clone()) };
    blank.spec.dtype = dtype;
    if tensor.data.is_none() {
        return blank;
    }
    let part = tensor.dtype().part();
    blank.filled(|flat| scalar::nearest(dtype, scalar::real(part, tensor.get(flat) & scalar::all_ones(part))))
}
