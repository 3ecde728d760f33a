//! MegEngine's cases: one LSTM step, whose biases are shared or given per batch row.

use super::Case;
use crate::{Cell, CellKind, Spec, Tensors};

pub(super) fn spec(case: &Case) -> Spec {
    Spec::new(Cell::new(CellKind::Lstm), case.tensor("input").shape[1], case.tensor("hx").shape[1])
}

pub(super) fn weights(case: &Case, row: usize) -> Vec<Tensors> {
    let bias = |name: &str| {
        let tensor = case.tensor(name);
        let per_row = matches!(tensor.shape[..], [rows, _] if rows > 1);
        Some(tensor.row(if per_row { row } else { 0 }).to_vec())
    };
    vec![Tensors {
        input: case.values("weight_ih"),
        recurrent: case.tensor("weight_hh").values.clone(),
        bias: bias("bias_ih"),
        recurrent_bias: bias("bias_hh"),
        ..Tensors::default()
    }]
}
