//! x with each element of src added at its index along one axis: for axis 1, `y[i][index[i][j][k]][k] += src[i][j][k]`.

use super::door::{Attr, Input, Operator, Real};
use super::flat::{array, elements, lanes};

pub fn operator() -> Operator {
    Operator::new("scatter_add")
        .input("x", "*outer n *inner")
        .input("index", Input::new("*outer m *inner").index_below("n"))
        .input("src", "*outer m *inner")
        .attr("axis", Attr::axis_of("x").default(-1))
        .output_like("x")
        .reference(|call| {
            let [x, index, src] = ["x", "index", "src"].map(|name| elements(call.input(name)));
            let (axis, mut y): (_, Vec<_>) =
                (call.axis("axis"), x.iter().map(|x| Real::default() + x).collect());
            for (to, from) in lanes(call.shape("x"), axis).into_iter().zip(lanes(call.shape("src"), axis)) {
                from.into_iter().for_each(|at| y[to[index[at].value() as usize]] += src[at]);
            }
            array(call.shape("x"), y)
        })
}
