//! Tensors as slices in row-major order. Plain loops over those build far faster than ndarray's generic ones.

use super::door::Real;
use super::door::ndarray::ArrayD;

/// A position along an axis that is in the padding. It stays out of range in [`positions`].
pub const OUTSIDE: usize = usize::MAX;

/// The lengths to draw for a batch axis, which kernels mostly just loop over. One in fifty is empty.
pub fn batches() -> Vec<usize> {
    [[1, 1, 1, 1, 2, 2, 3].repeat(7), vec![0]].concat()
}

pub fn elements(x: &ArrayD<Real>) -> &[Real] {
    x.as_slice().expect("inputs are in row-major order")
}

pub fn array(shape: &[usize], elements: Vec<Real>) -> ArrayD<Real> {
    ArrayD::from_shape_vec(shape, elements).expect("there is one for each position")
}

pub fn map(x: &ArrayD<Real>, function: &dyn Fn(Real) -> Real) -> ArrayD<Real> {
    array(x.shape(), elements(x).iter().map(|&x| function(x)).collect())
}

/// In a tensor of `shape`, the flat position of each combination of positions `along` its axes.
pub fn positions(along: &[Vec<usize>], shape: &[usize]) -> Vec<usize> {
    let mut flats = vec![0usize];
    for (along, &len) in along.iter().zip(shape) {
        let inside = |flat: usize| along.iter().map(move |&at| flat.saturating_mul(len).saturating_add(at));
        flats = flats.into_iter().flat_map(inside).collect();
    }
    flats
}

/// For each element of a tensor of shape `to`, the position that broadcasts to it in one of shape `from`.
pub fn broadcast_sources(from: &[usize], to: &[usize]) -> Vec<usize> {
    let from = [&vec![1; to.len() - from.len()], from].concat();
    let along: Vec<_> =
        from.iter().zip(to).map(|(own, &len)| (0..len).map(|at| at % own).collect()).collect();
    positions(&along, &from)
}

pub fn broadcast(x: &ArrayD<Real>, shape: &[usize]) -> Vec<Real> {
    let x_elements = elements(x);
    broadcast_sources(x.shape(), shape).into_iter().map(|at| x_elements[at]).collect()
}

/// `function` of each pair of elements, once both inputs are broadcast to `shape`.
pub fn zip(
    [a, b]: [&ArrayD<Real>; 2],
    shape: &[usize],
    function: &dyn Fn(Real, Real) -> Real,
) -> ArrayD<Real> {
    array(
        shape,
        broadcast(a, shape).into_iter().zip(broadcast(b, shape)).map(|(a, b)| function(a, b)).collect(),
    )
}

/// The positions of each lane along `axis`.
pub fn lanes(shape: &[usize], axis: usize) -> Vec<Vec<usize>> {
    let (len, inner) = (shape[axis], shape[axis + 1..].iter().product::<usize>());
    let lane = |lane: usize| (0..len).map(|at| (lane / inner * len + at) * inner + lane % inner).collect();
    (0..shape[..axis].iter().product::<usize>() * inner).map(lane).collect()
}

/// The elements of `x` at these positions.
pub fn take(x: &[Real], positions: &[usize]) -> Vec<Real> {
    positions.iter().map(|&at| x[at]).collect()
}
