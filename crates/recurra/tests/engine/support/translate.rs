//! Between the reference's types and the engine's, which on purpose know nothing of each other.

use recurra::{Activation, Cell, Convention, Coupling, Direction, Padding, Spec, Stacking};
use recurra_reference as reference;
use reference::CellKind;

pub fn activation(activation: reference::Activation) -> Activation {
    use reference::Activation as From;
    match activation {
        From::Sigmoid => Activation::Sigmoid,
        From::Tanh => Activation::Tanh,
        From::Relu => Activation::Relu,
        From::Identity => Activation::Identity,
        From::LeakyRelu { alpha } => Activation::LeakyRelu { alpha: alpha as f32 },
        From::Affine { alpha, beta } => Activation::Affine { alpha: alpha as f32, beta: beta as f32 },
        From::ThresholdedRelu { alpha } => Activation::ThresholdedRelu { alpha: alpha as f32 },
        From::ScaledTanh { alpha, beta } => Activation::ScaledTanh { alpha: alpha as f32, beta: beta as f32 },
        From::HardSigmoid { alpha, beta } => Activation::HardSigmoid { alpha: alpha as f32, beta: beta as f32 },
        From::Elu { alpha } => Activation::Elu { alpha: alpha as f32 },
        From::Softsign => Activation::Softsign,
        From::Softplus => Activation::Softplus,
        From::ClampedSigmoid => Activation::ClampedSigmoid,
    }
}

/// Sets only the options that differ from the textbook cell's, so that the engine's defaults are tested too.
pub fn cell(from: &reference::Cell) -> Cell {
    let textbook = reference::Cell::new(from.kind);
    let mut cell = match from.kind {
        CellKind::Rnn => Cell::rnn(activation(from.candidate_activation)),
        CellKind::Lstm => Cell::lstm(),
        CellKind::Gru => Cell::gru(),
        CellKind::GruLbr => Cell::gru_lbr(),
        CellKind::Augru => Cell::augru(),
        CellKind::AugruLbr => Cell::augru_lbr(),
    };
    if from.gate_activation != textbook.gate_activation {
        cell = cell.with_gate_activation(activation(from.gate_activation));
    }
    if from.candidate_activation != textbook.candidate_activation && from.kind != CellKind::Rnn {
        cell = cell.with_candidate_activation(activation(from.candidate_activation));
    }
    if from.cell_activation != textbook.cell_activation {
        cell = cell.with_cell_activation(activation(from.cell_activation));
    }
    if let Some(clip) = from.gate_clip {
        cell = cell.with_gate_clip(clip as f32);
    }
    if let Some(clip) = from.cell_clip {
        cell = cell.with_cell_clip(clip as f32);
    }
    if from.peepholes {
        cell = cell.with_peepholes();
    }
    match from.coupling {
        Some(reference::Coupling::ForgetFromInput) => cell.with_coupling(Coupling::ForgetFromInput),
        Some(reference::Coupling::InputFromForget) => cell.with_coupling(Coupling::InputFromForget),
        None => cell,
    }
}

pub fn spec(from: &reference::Spec) -> Spec {
    let direction = match from.direction {
        reference::Direction::Forward => Direction::Forward,
        reference::Direction::Reverse => Direction::Reverse,
        reference::Direction::Concat => Direction::Concat,
        reference::Direction::Sum => Direction::Sum,
    };
    let mut spec = match from.input_size {
        Some(input_size) => Spec::new(cell(&from.cell), input_size, from.hidden_size),
        None => Spec::premultiplied(cell(&from.cell), from.hidden_size),
    };
    spec = spec.with_layers(from.layers).with_direction(direction);
    if from.stacking == reference::Stacking::Independent {
        spec = spec.with_stacking(Stacking::Independent);
    }
    if let Some(projection) = from.projection {
        spec = spec.with_projection(projection);
    }
    if let Some(reverse_cell) = &from.reverse_cell {
        spec = spec.with_reverse_cell(cell(reverse_cell));
    }
    spec
}

pub fn padding(padding: reference::Padding) -> Padding {
    match padding {
        reference::Padding::Zero => Padding::Zero,
        reference::Padding::Hold => Padding::Hold,
    }
}

pub fn reference_convention(convention: Convention) -> reference::Convention {
    match convention {
        Convention::PyTorch => reference::Convention::PyTorch,
        Convention::Onnx => reference::Convention::Onnx,
        Convention::Keras => reference::Convention::Keras,
        Convention::OneDnn => reference::Convention::OneDnn,
        Convention::Paddle => reference::Convention::Paddle,
        Convention::MegEngine => reference::Convention::MegEngine,
        Convention::OpenVino => reference::Convention::OpenVino,
        other => panic!("the reference does not know {other:?}"),
    }
}

/// The reference's twin of each cell in [`Cell::NAMED`].
pub fn named_cells() -> Vec<reference::Cell> {
    let twin = |&(name, named): &(&str, Cell)| {
        let twin = match name {
            "lstm" => reference::Cell::new(CellKind::Lstm),
            "gru" => reference::Cell::new(CellKind::Gru),
            "gru-lbr" => reference::Cell::new(CellKind::GruLbr),
            "augru" => reference::Cell::new(CellKind::Augru),
            "augru-lbr" => reference::Cell::new(CellKind::AugruLbr),
            "rnn-tanh" => reference::Cell::rnn(reference::Activation::Tanh),
            "rnn-relu" => reference::Cell::rnn(reference::Activation::Relu),
            "rnn-sigmoid" => reference::Cell::rnn(reference::Activation::Sigmoid),
            other => panic!("the reference does not know {other}"),
        };
        assert_eq!(cell(&twin), named, "{name}");
        twin
    };
    Cell::NAMED.iter().map(twin).collect()
}

pub fn narrow(values: &[f64]) -> Vec<f32> {
    values.iter().map(|&value| value as f32).collect()
}
