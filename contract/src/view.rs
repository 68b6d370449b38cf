//! Borrowed, strided tensors whose dtype is a run-time value.
//!
//! A view is a pointer and a spec. It borrows its elements only, never the gaps between them, which
//! may belong to another view. Every constructor establishes that each element is aligned, initialised
//! and borrowed for `'a` (exclusively, and once only, for [`ViewMut`]).
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::marker::PhantomData;

use bytemuck::Pod;
use ndarray::{
    ArrayBase, ArrayView, ArrayViewD, ArrayViewMut, ArrayViewMutD, Axis, Dimension, IxDyn, RawData,
    ShapeBuilder, StrideShape,
};

use crate::error::require;
use crate::{Element, Error, Format, Spec};

/// A tensor to read.
#[derive(Clone, Debug)]
pub struct View<'a> {
    first: *const u8,
    spec: Cow<'a, Spec>,
    borrow: PhantomData<&'a [u8]>,
}

/// A tensor to write.
#[derive(Debug)]
pub struct ViewMut<'a> {
    first: *mut u8,
    spec: Cow<'a, Spec>,
    borrow: PhantomData<&'a mut [u8]>,
}

// SAFETY: a view is a shared borrow of plain bytes.
unsafe impl Send for View<'_> {}
// SAFETY: as above.
unsafe impl Sync for View<'_> {}
// SAFETY: a mutable view is an exclusive borrow of plain bytes.
unsafe impl Send for ViewMut<'_> {}
// SAFETY: nothing can be written through `&ViewMut`.
unsafe impl Sync for ViewMut<'_> {}

impl<'a> View<'a> {
    /// Views `bytes`, which start at the tensor's lowest address: the start of [`Spec::extent`].
    pub fn from_bytes(spec: &'a Spec, bytes: &'a [u8]) -> Result<Self, Error> {
        let first = bytes.as_ptr().wrapping_add(first_byte(spec, bytes)?);
        Ok(Self { first, spec: Cow::Borrowed(spec), borrow: PhantomData })
    }

    /// The same view with another format.
    #[must_use]
    pub fn with_format(mut self, format: Format) -> Self {
        self.spec.to_mut().format = format;
        self
    }

    /// The dtype, shape and layout.
    pub fn spec(&self) -> &Spec {
        &self.spec
    }

    /// The address of the element at index zero.
    pub fn as_ptr(&self) -> *const u8 {
        self.first
    }

    /// The elements as an ndarray view; [`Error::Unsupported`] unless `T` is the view's dtype.
    pub fn array<T: Element>(&self) -> Result<ArrayViewD<'a, T>, Error> {
        has_dtype::<T>(&self.spec)?;
        self.bits()
    }

    /// The elements as any plain type of their size, such as `u16` or `[u8; 2]` for `f16`.
    pub fn bits<T: Pod>(&self) -> Result<ArrayViewD<'a, T>, Error> {
        let (shape, lowest) = forward_layout::<T>(self.first.cast_mut(), &self.spec)?;
        // SAFETY: the layout reaches exactly the elements, which are borrowed for `'a`; any bits are a valid `T`.
        Ok(turned(unsafe { ArrayView::from_shape_ptr(shape, lowest) }, &self.spec))
    }
}

impl<'a> ViewMut<'a> {
    /// Views `bytes`, which start at the tensor's lowest address: the start of [`Spec::extent`].
    pub fn from_bytes(spec: &'a Spec, bytes: &'a mut [u8]) -> Result<Self, Error> {
        let offset = first_byte(spec, bytes)?;
        require!(spec.is_disjoint(), "output strides", "elements must not share addresses, got {spec}");
        Ok(Self {
            first: bytes.as_mut_ptr().wrapping_add(offset),
            spec: Cow::Borrowed(spec),
            borrow: PhantomData,
        })
    }

    /// The same view with another format.
    #[must_use]
    pub fn with_format(mut self, format: Format) -> Self {
        self.spec.to_mut().format = format;
        self
    }

    /// The dtype, shape and layout.
    pub fn spec(&self) -> &Spec {
        &self.spec
    }

    /// The address of the element at index zero.
    pub fn as_mut_ptr(&mut self) -> *mut u8 {
        self.first
    }

    /// A shorter borrow of the same elements.
    pub fn reborrow(&mut self) -> ViewMut<'_> {
        ViewMut { first: self.first, spec: Cow::Borrowed(&self.spec), borrow: PhantomData }
    }

    /// The elements as an ndarray view; [`Error::Unsupported`] unless `T` is the view's dtype.
    pub fn array<T: Element>(&mut self) -> Result<ArrayViewMutD<'_, T>, Error> {
        has_dtype::<T>(&self.spec)?;
        self.bits()
    }

    /// The elements as any plain type of their size, such as `u16` or `[u8; 2]` for `f16`.
    pub fn bits<T: Pod>(&mut self) -> Result<ArrayViewMutD<'_, T>, Error> {
        let (shape, lowest) = forward_layout::<T>(self.first, &self.spec)?;
        // SAFETY: the elements are distinct and exclusively borrowed through `self`, and every dtype
        // accepts any bits.
        Ok(turned(unsafe { ArrayViewMut::from_shape_ptr(shape, lowest) }, &self.spec))
    }
}

impl<'a, T: Element, D: Dimension> From<ArrayView<'a, T, D>> for View<'a> {
    fn from(array: ArrayView<'a, T, D>) -> Self {
        let spec = Spec::new(T::DTYPE, array.shape()).with_strides(array.strides());
        Self { first: array.as_ptr().cast(), spec: Cow::Owned(spec), borrow: PhantomData }
    }
}

impl<'a, T: Element, D: Dimension> From<ArrayViewMut<'a, T, D>> for ViewMut<'a> {
    fn from(mut array: ArrayViewMut<'a, T, D>) -> Self {
        let spec = Spec::new(T::DTYPE, array.shape()).with_strides(array.strides());
        Self { first: array.as_mut_ptr().cast(), spec: Cow::Owned(spec), borrow: PhantomData }
    }
}

/// Where in `bytes` the element at index zero lies, if they can hold the tensor.
fn first_byte(spec: &Spec, bytes: &[u8]) -> Result<usize, Error> {
    spec.check()?;
    let (extent, size) = (spec.extent(), spec.dtype.size());
    let needed = extent.len() * size;
    require!(bytes.len() >= needed, "buffer", "{spec} needs {needed} bytes, got {}", bytes.len());
    let alignment = spec.dtype.part().size();
    let aligned = spec.is_empty() || bytes.as_ptr().addr().is_multiple_of(alignment);
    require!(aligned, "buffer", "{} must start at a multiple of {alignment} bytes", spec.dtype);
    Ok(extent.start.unsigned_abs() * size)
}

fn has_dtype<T: Element>(spec: &Spec) -> Result<(), Error> {
    if spec.dtype == T::DTYPE {
        return Ok(());
    }
    Err(Error::Unsupported(format!("{} where the kernel takes {}", spec.dtype, T::DTYPE)))
}

/// The tensor from its lowest address on. ndarray takes only non-negative strides with a pointer, so
/// [`turned`] reverses axes afterwards.
fn forward_layout<T>(first: *mut u8, spec: &Spec) -> Result<(StrideShape<IxDyn>, *mut T), Error> {
    if size_of::<T>() != spec.dtype.size() || align_of::<T>() > spec.dtype.part().size() {
        return Err(Error::Unsupported(format!(
            "{} cannot be viewed as {}",
            spec.dtype,
            std::any::type_name::<T>()
        )));
    }
    if spec.is_empty() {
        // ndarray gives an empty shape strides of zero, so the pointer is never moved or read.
        return Ok((IxDyn(&spec.shape).into(), std::ptr::dangling_mut()));
    }
    let mut strides = IxDyn::zeros(spec.rank());
    for (axis, (len, stride)) in spec.axes().enumerate() {
        strides[axis] = if len > 1 { stride.unsigned_abs() } else { 0 };
    }
    Ok((IxDyn(&spec.shape).strides(strides), first.cast::<T>().wrapping_offset(spec.extent().start)))
}

fn turned<S: RawData>(mut array: ArrayBase<S, IxDyn>, spec: &Spec) -> ArrayBase<S, IxDyn> {
    for (axis, _) in spec.strides.iter().enumerate().filter(|&(_, &stride)| stride < 0) {
        array.invert_axis(Axis(axis));
    }
    array
}
