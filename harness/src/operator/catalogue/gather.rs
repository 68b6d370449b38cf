//! Picks elements along one axis: for axis 1, `y[i][j][k] = x[i][index[i][j][k]][k]`.

use super::door::ndarray::ArrayD;
use super::door::{Attr, Input, Operator};

pub fn operator() -> Operator {
    Operator::new("gather")
        .input("x", "*outer n *inner")
        .input("index", Input::new("<=*outer m <=*inner").index_below("n"))
        .attr("axis", Attr::axis_of("x").default(-1))
        .output_like("index")
        .reference(|call| {
            let (x, index, axis) = (call.input("x"), call.indices("index"), call.axis("axis"));
            ArrayD::from_shape_fn(index.shape(), |mut at| {
                at[axis] = index[&at];
                x[at]
            })
        })
}
