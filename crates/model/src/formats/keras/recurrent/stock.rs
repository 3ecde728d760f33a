//! The cells that the engine has kernels for: their weights, and packing one direction or two.

use recurra::{Activation, Cell, CellKind, Convention, Direction, Rnn, Role, Spec, Weights};

use crate::formats::json::Field;
use crate::formats::keras::layers::activation;
use crate::formats::keras::store::Store;
use crate::formats::keras::version::Version;
use crate::recurrent::Recurrent;
use crate::{Array, Error, Result};

/// The engine's cell for a class and its configuration, if it has one with those activations.
pub(super) fn configured(class: &str, config: &Field, version: Version) -> Result<Option<Cell>> {
    let function = |key: &str, default| match activation::name(config, key)? {
        _ if config.members().is_ok_and(|mut members| members.all(|(name, _)| name != key)) => Some(default),
        "linear" => Some(Activation::Identity),
        "tanh" => Some(Activation::Tanh),
        "sigmoid" => Some(Activation::Sigmoid),
        "hard_sigmoid" => Some(version.hard_sigmoid()),
        "relu" => Some(Activation::Relu),
        "leaky_relu" => Some(Activation::LeakyRelu { alpha: 0.2 }),
        "elu" => Some(Activation::Elu { alpha: 1.0 }),
        "softplus" => Some(Activation::Softplus),
        "softsign" => Some(Activation::Softsign),
        _ => None,
    };
    let (Some(own), Some(gate)) =
        (function("activation", Activation::Tanh), function("recurrent_activation", Activation::Sigmoid))
    else {
        return Ok(None);
    };
    let gated = match class {
        "SimpleRNN" => return Ok(Some(Cell::rnn(own))),
        "LSTM" | "CuDNNLSTM" => Cell::lstm().with_cell_activation(own),
        "GRU" | "CuDNNGRU" if config.flag("reset_after", class == "CuDNNGRU")? => Cell::gru_lbr(),
        "GRU" | "CuDNNGRU" => Cell::gru(),
        _ => return Ok(None),
    };
    Ok(Some(gated.with_gate_activation(gate).with_candidate_activation(own)))
}

/// A cell with its checked weights.
pub(super) struct CellWeights {
    spec: Spec,
    /// The kernel, the recurrent kernel and the bias.
    tensors: [Vec<f32>; 3],
    has_bias: bool,
}

impl CellWeights {
    /// `paths` are those of its two or three tensors.
    pub(super) fn read(cell: Cell, store: &Store, paths: &[String]) -> Result<Self> {
        let mut arrays = paths.iter().map(|path| store.read(path)).collect::<Result<Vec<_>>>()?;
        let (&[_, _] | &[_, _, _], Some(&[inputs, _]), Some(&[hidden, _])) =
            (paths, arrays.first().map(Array::shape), arrays.get(1).map(Array::shape))
        else {
            let shapes = Vec::from_iter(arrays.iter().map(Array::shape));
            return Err(Error::invalid("its weights", "two matrices, and perhaps a bias", format_args!("{shapes:?}")));
        };
        let (spec, width) = (Spec::new(cell, inputs, hidden), cell.kind().gates() * hidden);
        let is_cudnn = matches!(cell.kind(), CellKind::Lstm | CellKind::GruLbr)
            && arrays.get(2).is_some_and(|bias| bias.shape() == [2 * width]);
        if let Some(bias) = arrays.get_mut(2).filter(|_| is_cudnn) {
            let halves = bias.view().floats("the bias")?;
            *bias = match cell.kind() {
                CellKind::Lstm => {
                    Array::from_f32([width], (0..width).map(|unit| halves[unit] + halves[width + unit]).collect())?
                }
                _ => Array::from_f32([2, width], halves.to_vec())?,
            };
        }

        let mut tensors =
            [Vec::new(), Vec::new(), vec![0.0; if cell.kind() == CellKind::GruLbr { 2 * width } else { width }]];
        for (index, role) in ROLES.into_iter().enumerate().take(paths.len()) {
            let shape = Convention::Keras.shape(&spec, role, 0)?.unwrap_or_default();
            let values = arrays[index].view().floats_shaped(format_args!("tensor `{}`", paths[index]), &shape)?;
            tensors[index] =
                if is_cudnn && role != Role::Bias { from_cudnn(values, hidden, width) } else { values.to_vec() };
        }
        Ok(Self { spec, tensors, has_bias: paths.len() == 3 })
    }

    pub(super) fn spec(&self) -> &Spec {
        &self.spec
    }

    /// Whether the two can be the directions of one layer of the engine.
    pub(super) fn pairs_with(&self, other: &Self) -> bool {
        let sizes = |spec: &Spec| (spec.cell().kind(), spec.input_size(), spec.hidden_size());
        sizes(&self.spec) == sizes(&other.spec)
    }
}

const ROLES: [Role; 3] = [Role::Input, Role::Recurrent, Role::Bias];

/// cuDNN's layers keep each gate's `[H, I]` matrix, row after row, in the columns where Keras has its `[I, H]`.
fn from_cudnn(matrix: &[f32], hidden: usize, width: usize) -> Vec<f32> {
    let rows = matrix.len() / width;
    let value = |place: usize| {
        let (row, gate, unit) = (place / width, place % width / hidden, place % hidden);
        let stored = unit * rows + row;
        matrix[stored / hidden * width + gate * hidden + stored % hidden]
    };
    (0..matrix.len()).map(value).collect()
}

/// There is a side for each direction.
pub(super) fn pack(sides: &[&CellWeights], direction: Direction) -> Result<Recurrent> {
    let (first, mut weights) = (sides[0], Weights::new(Convention::Keras));
    for (role, values) in sides.iter().flat_map(|side| ROLES.into_iter().zip(&side.tensors)) {
        weights = weights.with(role, &values[..]);
    }
    let other = sides.get(1).map(|side| side.spec.cell()).filter(|&cell| cell != first.spec.cell());
    let spec = other.into_iter().fold(first.spec, Spec::with_reverse_cell).with_direction(direction);
    Ok(Recurrent::new(Rnn::new(&spec, &weights)?, if first.has_bias { first.tensors[2].len() } else { 0 }))
}
