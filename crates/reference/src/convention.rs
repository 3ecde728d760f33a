//! How each system lays out its weights.

use crate::layer::{Gate, InputMap, Layer};
use crate::matrix::Matrix;
use crate::{CellKind, Spec};

/// A system's gate order, transposition and bias layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Convention {
    /// i f g o; r z n. W is `[GH, I]`. Two biases.
    PyTorch,
    /// i o f g; z r n. W is `[GH, I]`. One `[2GH]` bias, input half first. Peepholes i o f.
    Onnx,
    /// i f g o; z r n. W is `[I, GH]`. The bias is `[GH]`, or `[2, GH]` if linear before reset.
    Keras,
    /// i f g o; z r n. W is `[I, GH]`. The bias is `[GH]`, then `b_rn` if linear before reset. Peepholes i f o.
    OneDnn,
    /// g i f o. No W; R is `[H, 4H]`. Peepholes i f o follow the bias.
    Paddle,
    /// i f g o. W is `[4H, I]`. Two biases.
    MegEngine,
    /// f i g o; z r n. W is `[GH, I]`. The bias is as in oneDNN. Peepholes f i o.
    OpenVino,
}

/// The tensors of one direction of one layer, flattened, as some [`Convention`] stores them.
#[derive(Clone, Debug, Default)]
pub struct Tensors {
    /// W.
    pub input: Option<Vec<f64>>,
    /// R.
    pub recurrent: Vec<f64>,
    /// The only bias, or the input bias where there are two.
    pub bias: Option<Vec<f64>>,
    /// The second bias of PyTorch and MegEngine.
    pub recurrent_bias: Option<Vec<f64>>,
    /// Peepholes, unless they are part of the bias.
    pub peephole: Option<Vec<f64>>,
    /// The projection.
    pub projection: Option<Vec<f64>>,
}

impl Tensors {
    /// W, R, the two biases, the peepholes and the projection, where they are present.
    pub fn parts(&self) -> [Option<&Vec<f64>>; 6] {
        let Self { input, recurrent, bias, recurrent_bias, peephole, projection } = self;
        [
            input.as_ref(),
            Some(recurrent),
            bias.as_ref(),
            recurrent_bias.as_ref(),
            peephole.as_ref(),
            projection.as_ref(),
        ]
    }

    /// Tensors of the same shapes. `change` sees the values in the order of [`Self::parts`].
    pub fn map(&self, mut change: impl FnMut(f64) -> f64) -> Self {
        let [input, recurrent, bias, recurrent_bias, peephole, projection] =
            self.parts().map(|part| part.map(|values| values.iter().map(|&value| change(value)).collect()));
        Self { input, recurrent: recurrent.expect("R"), bias, recurrent_bias, peephole, projection }
    }
}

impl Convention {
    /// Splits the tensors of slot `layer·D + direction` into gates.
    pub(crate) fn read(self, spec: &Spec, slot: usize, tensors: &Tensors) -> Layer {
        let (kind, hidden, state) = (spec.cell.kind, spec.hidden_size, spec.state_size());
        let (layer, direction) = (slot / spec.direction.count(), slot % spec.direction.count());
        let (gates, outputs) = (kind.gates(), kind.gates() * hidden);
        // The `index`th run of H values, or zeros.
        let vector = |tensor: &Option<Vec<f64>>, index: Option<usize>| match (tensor, index) {
            (Some(values), Some(index)) => values[index * hidden..][..hidden].to_vec(),
            _ => vec![0.0; hidden],
        };

        let gate = |name: char| {
            let place = self.gate_order(kind).find(name).expect("every gate has a place");
            let input = match spec.layer_input_size(layer) {
                Some(inputs) => {
                    let w = tensors.input.as_ref().expect("W");
                    InputMap::Weights(self.rows(w, [outputs, inputs], place * hidden, hidden))
                }
                None => InputMap::Premultiplied { start: direction * outputs + place * hidden },
            };
            let recurrent_bias = match (self, kind.is_linear_before_reset()) {
                (Self::PyTorch | Self::MegEngine, _) => vector(&tensors.recurrent_bias, Some(place)),
                (Self::Onnx, _) | (Self::Keras, true) => vector(&tensors.bias, Some(gates + place)),
                (Self::OneDnn | Self::OpenVino, true) if name == 'n' => vector(&tensors.bias, Some(gates)),
                _ => vec![0.0; hidden],
            };
            let peephole_place = self.peephole_order().find(name).filter(|_| spec.cell.peepholes);
            let peephole = match self {
                Self::Paddle => vector(&tensors.bias, peephole_place.map(|place| gates + place)),
                _ => vector(&tensors.peephole, peephole_place),
            };
            let recurrent = self.rows(&tensors.recurrent, [outputs, state], place * hidden, hidden);
            Gate { input, recurrent, input_bias: vector(&tensors.bias, Some(place)), recurrent_bias, peephole }
        };

        Layer {
            // A `Layer` keeps its gates in oneDNN's order.
            gates: Self::OneDnn.gate_order(kind).chars().map(gate).collect(),
            projection: spec
                .projection
                .map(|_| self.rows(tensors.projection.as_ref().expect("a projection"), [state, hidden], 0, state)),
        }
    }

    fn gate_order(self, kind: CellKind) -> &'static str {
        match (kind, self) {
            (CellKind::Rnn, _) => "h",
            (CellKind::Lstm, Self::Onnx) => "iofg",
            (CellKind::Lstm, Self::Paddle) => "gifo",
            (CellKind::Lstm, Self::OpenVino) => "figo",
            (CellKind::Lstm, _) => "ifgo",
            (_, Self::PyTorch) => "rzn",
            _ => "zrn",
        }
    }

    fn peephole_order(self) -> &'static str {
        match self {
            Self::Onnx => "iof",
            Self::OpenVino => "fio",
            _ => "ifo",
        }
    }

    /// `count` rows, from `first` on, of a map that is stored `[outputs, inputs]` or transposed.
    fn rows(self, values: &[f64], [outputs, inputs]: [usize; 2], first: usize, count: usize) -> Matrix {
        assert_eq!(values.len(), outputs * inputs, "length of a weight matrix");
        Matrix::from_fn(count, inputs, |row, column| match self {
            Self::Keras | Self::OneDnn | Self::Paddle => values[column * outputs + first + row],
            Self::PyTorch | Self::Onnx | Self::MegEngine | Self::OpenVino => values[(first + row) * inputs + column],
        })
    }
}
