//! oneDNN's cases: weights are stacked `[L, D, ..]`.

use super::Case;
use crate::{Activation, Cell, CellKind, Direction, Spec, Stacking, Tensors};

pub(super) fn spec(case: &Case) -> Spec {
    let [layers, _, inputs, _, hidden] = case.tensor("weights_layer").shape[..] else { panic!("W is [L, D, I, G, H]") };
    let cell = match case.attribute("cell") {
        "vanilla_rnn" => Cell::rnn(activation(case)),
        "lstm" => Cell { peepholes: case.get("weights_peephole").is_some(), ..Cell::new(CellKind::Lstm) },
        "gru" => Cell::new(CellKind::Gru),
        "lbr_gru" => Cell::new(CellKind::GruLbr),
        "augru" => Cell::new(CellKind::Augru),
        "lbr_augru" => Cell::new(CellKind::AugruLbr),
        other => panic!("unknown cell {other}"),
    };
    let direction = match case.attribute("direction") {
        "unidirectional_left2right" => Direction::Forward,
        "unidirectional_right2left" => Direction::Reverse,
        "bidirectional_concat" => Direction::Concat,
        "bidirectional_sum" => Direction::Sum,
        other => panic!("unknown direction {other}"),
    };
    let projection = case.get("weights_projection").map(|tensor| tensor.shape[3]);
    Spec { projection, layers, direction, stacking: Stacking::Independent, ..Spec::new(cell, inputs, hidden) }
}

fn activation(case: &Case) -> Activation {
    match case.attribute("activation") {
        "tanh" => Activation::Tanh,
        "logistic" => Activation::Sigmoid,
        "relu" => Activation::LeakyRelu { alpha: case.attribute("alpha").parse().expect("a slope") },
        other => panic!("unknown activation {other}"),
    }
}

pub(super) fn weights(case: &Case, prefix: &str) -> Vec<Tensors> {
    let slots = spec(case).slots();
    let tensors = |slot: usize| {
        let part = |name: &str| {
            let values = &case.get(&format!("{prefix}{name}"))?.values;
            values.chunks(values.len() / slots).nth(slot).map(<[f64]>::to_vec)
        };
        Tensors {
            input: part("weights_layer"),
            recurrent: part("weights_iter").unwrap_or_default(),
            bias: part("bias"),
            recurrent_bias: None,
            peephole: part("weights_peephole"),
            projection: part("weights_projection"),
        }
    };
    (0..slots).map(tensors).collect()
}
