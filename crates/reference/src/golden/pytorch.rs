//! PyTorch's cases: weights go by their `state_dict` names.

use super::Case;
use crate::{Activation, Cell, CellKind, Direction, Spec, Tensors};

pub(super) fn spec(case: &Case) -> Spec {
    let cell = match case.attribute("cell") {
        "rnn" if case.attribute("nonlinearity") == "relu" => Cell::rnn(Activation::Relu),
        "rnn" => Cell::rnn(Activation::Tanh),
        "lstm" => Cell::new(CellKind::Lstm),
        "gru" => Cell::new(CellKind::GruLbr),
        other => panic!("unknown cell {other}"),
    };
    let [outputs, inputs] = case.tensor("weight_ih_l0").shape[..] else { panic!("W is [GH, I]") };
    Spec {
        projection: case.get("weight_hr_l0").map(|tensor| tensor.shape[0]),
        layers: case.attribute("num_layers").parse().expect("a number of layers"),
        direction: if case.flag("bidirectional") { Direction::Concat } else { Direction::Forward },
        ..Spec::new(cell, inputs, outputs / cell.kind.gates())
    }
}

pub(super) fn weights(case: &Case, prefix: &str) -> Vec<Tensors> {
    let spec = spec(case);
    let directions = spec.direction.count();
    let tensors = |slot: usize| {
        let suffix = ["", "_reverse"][slot % directions];
        let part = |name: &str| case.values(&format!("{prefix}{name}_l{}{suffix}", slot / directions));
        Tensors {
            input: part("weight_ih"),
            recurrent: part("weight_hh").expect("R"),
            bias: part("bias_ih"),
            recurrent_bias: part("bias_hh"),
            peephole: None,
            projection: part("weight_hr"),
        }
    };
    (0..spec.slots()).map(tensors).collect()
}
