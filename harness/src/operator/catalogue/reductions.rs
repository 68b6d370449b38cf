//! The sum, mean, maximum or minimum over some axes, and the position of the maximum along one.

use super::door::DType::{BF16, F16, F32, F64, I64};
use super::door::ndarray::ArrayD;
use super::door::{Arguments, Attr, Attributes, Input, Operator, Output, Real, Signature};
use super::flat::{array, broadcast_sources, elements};

type Fold = fn(&[Real]) -> Real;

pub fn operators() -> Vec<Operator> {
    vec![
        summing("reduce_sum", |terms| terms.iter().sum()),
        summing("reduce_mean", |terms| Real::mean(terms)),
        extreme("reduce_max", |terms| Real::maximum(terms)),
        extreme("reduce_min", |terms| -Real::maximum(terms.iter().map(|&term| -term))),
        argmax(),
    ]
}

fn over_axes(name: &str) -> Signature {
    Operator::new(name)
        .input("x", "...")
        .attr("axes", Attr::axes_of("x").optional())
        .attr("keep_dims", Attr::from([false, true]).default(false))
        .computed("out", |call| reduced(call, call.axes("axes"), call.flag("keep_dims")))
}

fn summing(name: &str, fold: Fold) -> Operator {
    over_axes(name)
        .attr("out_dtype", Attr::dtype_among([F64, F32, F16, BF16]).optional())
        .only_if("out_dtype is that of x, or f32 for 16 bits", |call| {
            matches!((call.dtype(), call.dtype_of("out_dtype")), (F16 | BF16, F32))
                || call.dtype() == call.dtype_of("out_dtype")
        })
        .output(Input::new("*out").dtype_from("out_dtype"))
        .reference(move |call| Output::new(reduce(call, call.axes("axes"), fold), call.dtype_of("out_dtype")))
}

fn extreme(name: &str, fold: Fold) -> Operator {
    over_axes(name)
        .only_if("no reduced axis is empty", |call| {
            call.axes("axes").iter().all(|&axis| call.shape("x")[axis] > 0)
        })
        .output("*out")
        .reference(move |call| reduce(call, call.axes("axes"), fold))
}

/// The first of equal maxima wins, and the first NaN.
fn argmax() -> Operator {
    Operator::new("argmax")
        .input("x", Input::new("*outer n *inner").mask())
        .attr("axis", Attr::axis_of("x").default(-1))
        .attr("keep_dims", Attr::from([false, true]).default(false))
        .only_if("the axis is not empty", |call| call.length("n") > 0)
        .computed("out", |call| reduced(call, &[call.axis("axis")], call.flag("keep_dims")))
        .output(Input::new("*out").dtype(I64))
        .reference(|call| Output::new(reduce(call, &[call.axis("axis")], |terms| Real::argmax(terms)), I64))
}

/// The shape of x without these axes, or with ones in their places.
fn reduced(call: &Attributes, axes: &[usize], keeps: bool) -> Vec<usize> {
    let left = |(axis, &len)| if axes.contains(&axis) { keeps.then_some(1) } else { Some(len) };
    call.shape("x").iter().enumerate().filter_map(left).collect()
}

fn reduce(call: &Arguments, axes: &[usize], fold: Fold) -> ArrayD<Real> {
    let kept = reduced(call, axes, true);
    let mut terms = vec![Vec::new(); kept.iter().product()];
    for (output, &x) in broadcast_sources(&kept, call.shape("x")).into_iter().zip(elements(call.input("x"))) {
        terms[output].push(x);
    }
    array(&call.lengths("out"), terms.iter().map(|terms| fold(terms)).collect())
}
