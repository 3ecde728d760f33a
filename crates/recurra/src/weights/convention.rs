//! How each framework lays out a layer's weights.
//!
//! Each of a framework's tensors is described by the [`Placement`]s of the parts that it holds. Weights are read and
//! written, and gradients written, by the same placements, so they cannot disagree.

use std::fmt;
use std::str::FromStr;

use recurra_cells::CellKind;
use recurra_kernels::{Arithmetic, LayerShape, Placement, WeightRole};

use crate::error::{Error, Result, find_named, volume};
use crate::spec::stack::Spec;

/// A framework's layout of one direction of one layer. All are row-major.
///
/// | | LSTM | GRU | [`Input`](Role::Input) | [`Recurrent`](Role::Recurrent) | [`Bias`](Role::Bias) | Others |
/// |---|---|---|---|---|---|---|
/// | PyTorch | i f g o | r z n | `[G H, I]` | `[G H, P]` | `[G H]` | recurrent bias `[G H]`, projection `[P, H]` |
/// | ONNX | i o f g | z r n | `[G H, I]` | `[G H, H]` | `[2 G H]` | peepholes `[3 H]`: i o f |
/// | Keras | i f g o | z r n | `[I, G H]` | `[H, G H]` | `[G H]`, or `[2, G H]`¹ | |
/// | oneDNN | i f g o | z r n | `[I, G, H]` | `[P, G, H]` | `[G, H]`, or `[4, H]`¹ | peepholes `[3, H]`: i f o, projection `[H, P]` |
/// | Paddle | g i f o | | none | `[H, 4 H]` | `[1, 4 H]`, or `[1, 7 H]` with the peepholes i f o | |
/// | MegEngine | i f g o | | `[4 H, I]` | `[4 H, H]` | `[4 H]` | recurrent bias `[4 H]` |
/// | OpenVINO | f i g o | z r n | `[G H, I]` | `[G H, H]` | `[G H]`, or `[4 H]`¹ | peepholes `[3 H]`: f i o |
///
/// ¹ For linear-before-reset cells. The fourth run of oneDNN and OpenVINO is the candidate's recurrent bias.
///
/// Where a convention has one bias for a gate, it is given the sum of the two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Convention {
    /// `torch.nn.RNN`, `GRU` and `LSTM`.
    PyTorch,
    /// The `RNN`, `GRU` and `LSTM` operators.
    Onnx,
    /// `SimpleRNN`, `GRU` and `LSTM`.
    Keras,
    /// The `ldigo` layout, which has a place for the weights of every stack.
    OneDnn,
    /// The `lstm` operator, whose input is [premultiplied](Spec::premultiplied).
    Paddle,
    /// `LSTMCell`.
    MegEngine,
    /// `RNNSequence`, `GRUSequence`, `AUGRUSequence` and `LSTMSequence`.
    OpenVino,
}

/// What a tensor of weights is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Role {
    /// `W`, which multiplies the input.
    Input,
    /// `R`, which multiplies `h`.
    Recurrent,
    /// The input bias, or the one tensor that holds all the biases. If left out, it is zero.
    Bias,
    /// The recurrent bias, where it is a tensor of its own. If left out, it is zero.
    RecurrentBias,
    /// An LSTM's peepholes.
    Peephole,
    /// An LSTM's projection.
    Projection,
}

impl Role {
    /// Every role.
    pub const ALL: &[Self] =
        &[Self::Input, Self::Recurrent, Self::Bias, Self::RecurrentBias, Self::Peephole, Self::Projection];
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Input => "input weights",
            Self::Recurrent => "recurrent weights",
            Self::Bias => "bias",
            Self::RecurrentBias => "recurrent bias",
            Self::Peephole => "peephole weights",
            Self::Projection => "projection weights",
        })
    }
}

/// One of a framework's tensors.
#[derive(Clone, Copy)]
pub(crate) struct TensorLayout {
    shape: [usize; 3],
    rank: usize,
    placements: [Option<Placement>; 2],
    /// The places of the gates whose two biases it holds as their sum.
    pub(crate) summed: Option<[Option<usize>; 4]>,
}

impl TensorLayout {
    fn new(sizes: &[usize], first: Placement, second: Option<Placement>) -> Self {
        let mut shape = [0; 3];
        shape[..sizes.len()].copy_from_slice(sizes);
        Self { shape, rank: sizes.len(), placements: [Some(first), second], summed: None }
    }

    pub(crate) fn shape(&self) -> &[usize] {
        &self.shape[..self.rank]
    }

    pub(crate) fn len(&self) -> usize {
        volume(self.shape())
    }

    pub(crate) fn placements(&self) -> impl Iterator<Item = Placement> + use<> {
        self.placements.into_iter().flatten()
    }
}

impl Convention {
    /// Every convention.
    pub const ALL: &[Self] =
        &[Self::PyTorch, Self::Onnx, Self::Keras, Self::OneDnn, Self::Paddle, Self::MegEngine, Self::OpenVino];

    /// The shape of `role` in one direction of `layer`, or `None` if there is no such tensor.
    ///
    /// # Errors
    /// If the spec is invalid or has no such layer, or the convention has no place for some of its weights.
    pub fn shape(self, spec: &Spec, role: Role, layer: usize) -> Result<Option<Vec<usize>>> {
        self.check(spec)?;
        if layer >= spec.layers() {
            return Err(Error::invalid("the layer", format_args!("fewer than {}", spec.layers()), layer));
        }
        Ok(self.tensor(spec, role, layer).map(|tensor| tensor.shape().to_vec()))
    }

    /// Checks the spec, and that this convention can hold it.
    pub(crate) fn check(self, spec: &Spec) -> Result<()> {
        spec.check()?;
        let (kind, peepholes, projection) = (spec.cell().kind(), spec.cell().options.peepholes, spec.projection());
        let what = match self {
            Self::PyTorch if matches!(kind, CellKind::Gru | CellKind::Augru) => "a GRU that resets before the product",
            Self::Paddle | Self::MegEngine if kind != CellKind::Lstm => "a cell other than the LSTM",
            Self::PyTorch | Self::Keras | Self::MegEngine if peepholes => "a peephole",
            Self::Paddle if !spec.is_premultiplied() => "input that is not premultiplied",
            Self::Paddle if spec.layers() > 1 => "a second layer",
            _ if projection.is_some() && !matches!(self, Self::PyTorch | Self::OneDnn) => "a projection",
            _ => return Ok(()),
        };
        Err(Error::unsupported(what, format_args!("{self} has no layout for it")))
    }

    /// Where each of the canonical gates, i f g o or z r n, comes in this convention.
    pub(crate) fn gate_places(self, kind: CellKind) -> [usize; 4] {
        match (self, kind) {
            (Self::Onnx, CellKind::Lstm) => [0, 2, 3, 1],
            (Self::Paddle, CellKind::Lstm) => [1, 2, 0, 3],
            (Self::OpenVino, CellKind::Lstm) => [1, 0, 2, 3],
            (Self::PyTorch, _) if kind.is_gru() => [1, 0, 2, 3],
            _ => [0, 1, 2, 3],
        }
    }

    /// The shape of one slot of a checked stack that has its weights in this convention.
    pub(crate) fn layer_shape(self, spec: &Spec, slot: usize, arithmetic: Arithmetic) -> LayerShape {
        spec.shape(slot, self.gate_places(spec.cell().kind()), arithmetic)
    }

    /// Where each of the canonical peepholes, i f o, comes.
    fn peephole_places(self) -> [usize; 3] {
        match self {
            Self::Onnx => [0, 2, 1],
            Self::OpenVino => [1, 0, 2],
            _ => [0, 1, 2],
        }
    }

    /// Whether matrices are `[inputs, outputs]`.
    fn is_transposed(self) -> bool {
        matches!(self, Self::Keras | Self::OneDnn | Self::Paddle)
    }

    /// The tensor of `role` in one direction of `layer`, for a checked spec.
    pub(crate) fn tensor(self, spec: &Spec, role: Role, layer: usize) -> Option<TensorLayout> {
        let (kind, hidden, peepholes) = (spec.cell().kind(), spec.hidden_size(), spec.cell().options.peepholes);
        let (gates, split) = (kind.gates(), kind.is_linear_before_reset());
        let (places, outputs, transposed) = (&self.gate_places(kind)[..gates], gates * hidden, self.is_transposed());

        let at = |part, start, places: &[usize]| Placement {
            part,
            start,
            places: std::array::from_fn(|gate| places.get(gate).copied()),
            transposed,
        };
        let matrix = |part, places: &[usize], outputs: usize, depth: usize| {
            let shape: &[usize] = match self {
                Self::OneDnn if part != WeightRole::Projection => &[depth, gates, hidden],
                _ if transposed => &[depth, outputs],
                _ => &[outputs, depth],
            };
            TensorLayout::new(shape, at(part, 0, places), None)
        };
        // `count` runs of `hidden` values.
        let runs = |count: usize, first, second| match self {
            Self::OneDnn => TensorLayout::new(&[count, hidden], first, second),
            Self::Paddle => TensorLayout::new(&[1, count * hidden], first, second),
            _ => TensorLayout::new(&[count * hidden], first, second),
        };

        let (bias, two_biases) =
            (at(WeightRole::InputBias, 0, places), matches!(self, Self::PyTorch | Self::MegEngine));
        match role {
            Role::Input => spec.features(layer).map(|features| matrix(WeightRole::Input, places, outputs, features)),
            Role::Recurrent => Some(matrix(WeightRole::Recurrent, places, outputs, spec.state_size())),
            Role::Projection => spec.projection().map(|size| matrix(WeightRole::Projection, &[0], size, hidden)),
            Role::Peephole => (peepholes && self != Self::Paddle)
                .then(|| runs(3, at(WeightRole::Peepholes, 0, &self.peephole_places()), None)),
            Role::RecurrentBias => two_biases.then(|| runs(gates, at(WeightRole::RecurrentBias, 0, places), None)),
            Role::Bias if two_biases => Some(runs(gates, bias, None)),
            Role::Bias if self == Self::Onnx => {
                Some(runs(2 * gates, bias, Some(at(WeightRole::RecurrentBias, outputs, places))))
            }
            Role::Bias if self == Self::Keras && split => {
                Some(TensorLayout::new(&[2, outputs], bias, Some(at(WeightRole::RecurrentBias, outputs, places))))
            }
            Role::Bias => {
                let tensor = if split {
                    // The reset gate comes between the two biases of the last gate, so the second follows as a fourth.
                    let places = [None, None, Some(places[2]), None];
                    runs(
                        4,
                        bias,
                        Some(Placement { part: WeightRole::RecurrentBias, start: hidden, places, transposed }),
                    )
                } else if peepholes && self == Self::Paddle {
                    runs(7, bias, Some(at(WeightRole::Peepholes, outputs, &self.peephole_places())))
                } else {
                    runs(gates, bias, None)
                };
                let summed = at(WeightRole::RecurrentBias, 0, &places[..gates - usize::from(split)]).places;
                Some(TensorLayout { summed: Some(summed), ..tensor })
            }
        }
    }
}

impl fmt::Display for Convention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::PyTorch => "PyTorch",
            Self::Onnx => "ONNX",
            Self::Keras => "Keras",
            Self::OneDnn => "oneDNN",
            Self::Paddle => "Paddle",
            Self::MegEngine => "MegEngine",
            Self::OpenVino => "OpenVINO",
        })
    }
}

/// Reads the name that it displays, in any case.
impl FromStr for Convention {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        find_named("the convention", Self::ALL, text)
    }
}
