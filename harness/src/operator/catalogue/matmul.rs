//! The matrix product over the last two axes. The axes before them broadcast.

use super::door::ndarray::{Axis, Zip};
use super::door::{Operator, Real};

pub fn operator() -> Operator {
    Operator::new("matmul")
        .input("a", "*#batch m k")
        .input("b", "*#batch k n")
        .output("*batch m n")
        .reference(|call| {
            // Line up each row of a with each column of b: [batch, m, 1, k] and [batch, 1, n, k].
            let (a, mut b) = (call.input("a").view(), call.input("b").view());
            let (a_row, b_row) = (a.ndim() - 2, b.ndim() - 2);
            b.swap_axes(b_row, b_row + 1);
            let (rows, columns) = (a.insert_axis(Axis(a_row + 1)), b.insert_axis(Axis(b_row)));

            let shape =
                [call.lengths("batch"), vec![call.length("m"), call.length("n"), call.length("k")]].concat();
            let [rows, columns] =
                [&rows, &columns].map(|lanes| lanes.broadcast(&shape[..]).expect("the signature says so"));
            Zip::from(rows.rows())
                .and(columns.rows())
                .map_collect(|row, column| row.iter().zip(column).map(|(a, b)| a * b).sum::<Real>())
        })
}
