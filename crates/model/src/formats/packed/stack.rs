//! A recurrent stack in a packed file.

use recurra::{
    Activation, Cell, CellKind, Convention, Coupling, Direction, Precision, Quantization, Rnn, Spec, Stacking, State,
};

use super::{Names, damaged, proto, size, unstorable};
use crate::Result;
use crate::recurrent::Recurrent;

const KINDS: Names<CellKind> = Names(
    "cell",
    &[
        ("rnn", CellKind::Rnn),
        ("lstm", CellKind::Lstm),
        ("gru", CellKind::Gru),
        ("gru-lbr", CellKind::GruLbr),
        ("augru", CellKind::Augru),
        ("augru-lbr", CellKind::AugruLbr),
    ],
);
const COUPLINGS: Names<Coupling> = Names(
    "coupling",
    &[("forget-from-input", Coupling::ForgetFromInput), ("input-from-forget", Coupling::InputFromForget)],
);
const DIRECTIONS: Names<Direction> = Names(
    "direction",
    &[
        ("forward", Direction::Forward),
        ("reverse", Direction::Reverse),
        ("concat", Direction::Concat),
        ("sum", Direction::Sum),
    ],
);
const STACKINGS: Names<Stacking> =
    Names("stacking", &[("merged", Stacking::Merged), ("independent", Stacking::Independent)]);
const CONVENTIONS: Names<Convention> = Names(
    "convention",
    &[
        ("pytorch", Convention::PyTorch),
        ("onnx", Convention::Onnx),
        ("keras", Convention::Keras),
        ("onednn", Convention::OneDnn),
        ("paddle", Convention::Paddle),
        ("megengine", Convention::MegEngine),
        ("openvino", Convention::OpenVino),
    ],
);

pub(super) fn write_precision(precision: &Precision) -> proto::Precision {
    let name = precision.name().to_owned();
    let Precision::StaticInt8(quantization) = precision else { return proto::Precision { name, ..Default::default() } };
    proto::Precision {
        name,
        signed: quantization.is_signed(),
        scale: quantization.scale(),
        shift: quantization.shift(),
        weight_scales: quantization.weight_scales().to_vec(),
        projection_scales: quantization.projection_scales().to_vec(),
    }
}

pub(super) fn read_precision(stored: &proto::Precision) -> Result<Precision> {
    if stored.name != "static-int8" {
        return stored.name.parse().map_err(damaged);
    }
    let quantization = match stored.signed {
        true => Quantization::signed(stored.scale, &stored.weight_scales),
        false => Quantization::unsigned(stored.scale, stored.shift, &stored.weight_scales),
    };
    Ok(quantization.with_projection_scales(&stored.projection_scales).into())
}

/// `usual` is the precision that a reader takes if the layer states none.
pub(super) fn write_recurrent(layer: &Recurrent, usual: &Precision) -> Result<Box<proto::Recurrent>> {
    let initial = layer.initial_state();
    Ok(Box::new(proto::Recurrent {
        stack: write(layer.rnn())?,
        biases: layer.biases() as u64,
        initial_rows: initial.map_or(0, State::rows) as u64,
        initial_hidden: initial.map_or(&[][..], State::hidden).to_vec(),
        initial_cell: initial.map_or(&[][..], State::cell).to_vec(),
        batch_first: false,
        precision: Some(layer.rnn().precision()).filter(|&own| own != usual).map(write_precision),
    }))
}

pub(super) fn read_recurrent(stored: proto::Recurrent, usual: &Precision) -> Result<Recurrent> {
    let own = stored.precision.as_ref().map(read_precision).transpose()?;
    let layer = Recurrent::new(read(&stored.stack, own.as_ref().unwrap_or(usual))?, size(stored.biases));
    if stored.initial_rows == 0 {
        return Ok(layer);
    }
    let (spec, rows) = (layer.rnn().spec(), size(stored.initial_rows));
    let state = State::from_parts(spec, rows, stored.initial_hidden, stored.initial_cell)?;
    Ok(layer.with_initial_state(state))
}

fn write(rnn: &Rnn) -> Result<proto::Stack> {
    let spec = rnn.spec();
    Ok(proto::Stack {
        cells: [spec.cell()].into_iter().chain(spec.reverse_cell()).map(write_cell).collect::<Result<_>>()?,
        input_size: (!spec.is_premultiplied()).then(|| spec.input_size() as u64),
        hidden_size: spec.hidden_size() as u64,
        projection: spec.projection().map(|size| size as u64),
        layers: spec.layers() as u64,
        direction: DIRECTIONS.write(spec.direction())?,
        stacking: STACKINGS.write(spec.stacking())?,
        convention: CONVENTIONS.write(rnn.convention())?,
        weights: rnn.stored_weights()?,
    })
}

fn read(stored: &proto::Stack, precision: &Precision) -> Result<Rnn> {
    let (cell, reverse) = match &stored.cells[..] {
        [cell] => (read_cell(cell)?, None),
        [cell, reverse] => (read_cell(cell)?, Some(read_cell(reverse)?)),
        cells => return Err(damaged(format_args!("a stack has {} cells", cells.len()))),
    };
    let hidden = size(stored.hidden_size);
    let spec =
        stored.input_size.map_or(Spec::premultiplied(cell, hidden), |inputs| Spec::new(cell, size(inputs), hidden));
    let spec = stored.projection.map(size).into_iter().fold(spec, Spec::with_projection);
    let spec = (reverse.into_iter().fold(spec, Spec::with_reverse_cell))
        .with_layers(size(stored.layers))
        .with_direction(DIRECTIONS.read(&stored.direction)?)
        .with_stacking(STACKINGS.read(&stored.stacking)?);
    Ok(Rnn::from_stored(&spec, CONVENTIONS.read(&stored.convention)?, &stored.weights, precision.clone())?)
}

fn write_cell(cell: Cell) -> Result<proto::Cell> {
    let kind = cell.kind();
    Ok(proto::Cell {
        kind: KINDS.write(kind)?,
        gate: (kind != CellKind::Rnn).then(|| write_activation(cell.gate_activation())).transpose()?,
        candidate: write_activation(cell.candidate_activation())?,
        cell: kind.has_cell_state().then(|| write_activation(cell.cell_activation())).transpose()?,
        gate_clip: cell.gate_clip(),
        cell_clip: cell.cell_clip(),
        peepholes: cell.has_peepholes(),
        coupling: cell.coupling().map(|coupling| COUPLINGS.write(coupling)).transpose()?,
    })
}

fn read_cell(stored: &proto::Cell) -> Result<Cell> {
    let kind = KINDS.read(&stored.kind)?;
    let &(_, cell) = Cell::NAMED.iter().find(|(_, cell)| cell.kind() == kind).expect("every kind has a name");
    let mut cell = cell.with_candidate_activation(read_activation(&stored.candidate)?);
    if let Some(gate) = &stored.gate {
        cell = cell.with_gate_activation(read_activation(gate)?);
    }
    if let Some(activation) = &stored.cell {
        cell = cell.with_cell_activation(read_activation(activation)?);
    }
    if let Some(coupling) = &stored.coupling {
        cell = cell.with_coupling(COUPLINGS.read(coupling)?);
    }
    let cell = stored.gate_clip.into_iter().fold(cell, Cell::with_gate_clip);
    let cell = stored.cell_clip.into_iter().fold(cell, Cell::with_cell_clip);
    Ok(if stored.peepholes { cell.with_peepholes() } else { cell })
}

/// Defines the writer and the reader of activations from one list of their names and parameters.
macro_rules! activations {
    ($($name:literal => $variant:ident { $($parameter:ident),* }),* $(,)?) => {
        pub(super) fn write_activation(activation: Activation) -> Result<proto::Activation> {
            let (name, parameters) = match activation {
                $(Activation::$variant { $($parameter),* } => ($name, vec![$($parameter),*]),)*
                other => return Err(unstorable(format_args!("the activation {other:?}"))),
            };
            Ok(proto::Activation { name: name.to_owned(), parameters })
        }

        pub(super) fn read_activation(stored: &proto::Activation) -> Result<Activation> {
            match (stored.name.as_str(), &stored.parameters[..]) {
                $(($name, &[$($parameter),*]) => Ok(Activation::$variant { $($parameter),* }),)*
                (name, parameters) => Err(damaged(format_args!("it has the unknown activation `{name}` {parameters:?}"))),
            }
        }
    };
}

activations! {
    "sigmoid" => Sigmoid {},
    "tanh" => Tanh {},
    "relu" => Relu {},
    "identity" => Identity {},
    "leaky-relu" => LeakyRelu { alpha },
    "affine" => Affine { alpha, beta },
    "thresholded-relu" => ThresholdedRelu { alpha },
    "scaled-tanh" => ScaledTanh { alpha, beta },
    "hard-sigmoid" => HardSigmoid { alpha, beta },
    "elu" => Elu { alpha },
    "softsign" => Softsign {},
    "softplus" => Softplus {},
    "clamped-sigmoid" => ClampedSigmoid {},
}
