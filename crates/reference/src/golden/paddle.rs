//! Paddle's cases: one LSTM layer over premultiplied input.

use super::Case;
use crate::{Activation, Cell, CellKind, Direction, Spec, Tensors};

pub(super) fn spec(case: &Case) -> Spec {
    let activation = |key: &str| match case.attribute(key) {
        "sigmoid" => Activation::ClampedSigmoid,
        // Paddle also clamps tanh's argument, at −20, where tanh is already −1 in f64.
        "tanh" => Activation::Tanh,
        "relu" => Activation::Relu,
        "identity" => Activation::Identity,
        other => panic!("unknown activation {other}"),
    };
    let cell = Cell {
        gate_activation: activation("gate_activation"),
        candidate_activation: activation("candidate_activation"),
        cell_activation: activation("cell_activation"),
        peepholes: case.flag("use_peepholes"),
        ..Cell::new(CellKind::Lstm)
    };
    let direction = if case.flag("is_reverse") { Direction::Reverse } else { Direction::Forward };
    Spec { direction, ..Spec::premultiplied(cell, case.tensor("weight").shape[0]) }
}

pub(super) fn weights(case: &Case, suffix: &str) -> Vec<Tensors> {
    let [recurrent, bias] = ["weight", "bias"].map(|name| case.values(&format!("{name}{suffix}")));
    vec![Tensors { recurrent: recurrent.unwrap_or_default(), bias, ..Tensors::default() }]
}
