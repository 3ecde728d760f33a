//! How each framework lays out a layer's weights.
//!
//! A convention is described by [`Link`]s, each of which ties a run of rows in the canonical form to its place in one
//! of the framework's tensors. Reading and writing follow the same links, so they cannot disagree.

use std::fmt;
use std::ops::Range;

use recurra_cells::CellKind;
use recurra_kernels::LayerWeights;

use crate::error::{Error, Result};
use crate::spec::Spec;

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

    /// The canonical tensor of this role.
    pub(crate) fn of(self, weights: &mut LayerWeights) -> &mut [f32] {
        match self {
            Self::Input => &mut weights.input,
            Self::Recurrent => &mut weights.recurrent,
            Self::Bias => &mut weights.input_bias,
            Self::RecurrentBias => &mut weights.recurrent_bias,
            Self::Peephole => &mut weights.peepholes,
            Self::Projection => &mut weights.projection,
        }
    }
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
pub(crate) struct Tensor {
    pub(crate) shape: Vec<usize>,
    pub(crate) links: Vec<Link>,
}

/// Ties `rows` of a canonical matrix of `depth` columns to values of a [`Tensor`].
pub(crate) struct Link {
    pub(crate) canonical: Role,
    pub(crate) rows: Range<usize>,
    depth: usize,
    start: usize,
    /// How far a step along a row, and along a column, of the canonical matrix moves in the tensor.
    strides: [usize; 2],
    /// Whether the tensor holds these rows of the two biases as their sum.
    pub(crate) summed: bool,
}

impl Link {
    /// The index of each value in the canonical matrix, and in the tensor.
    pub(crate) fn pairs(&self) -> impl Iterator<Item = (usize, usize)> {
        let Self { depth, start, strides: [down, across], .. } = *self;
        self.rows.clone().enumerate().flat_map(move |(offset, row)| {
            (0..depth).map(move |column| (row * depth + column, start + offset * down + column * across))
        })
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
        Ok(self.tensor(spec, role, layer).map(|tensor| tensor.shape))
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
        match (self, kind.gates()) {
            (Self::Onnx, 4) => [0, 2, 3, 1],
            (Self::Paddle, 4) => [1, 2, 0, 3],
            (Self::OpenVino, 4) | (Self::PyTorch, 3) => [1, 0, 2, 3],
            _ => [0, 1, 2, 3],
        }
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
    pub(crate) fn tensor(self, spec: &Spec, role: Role, layer: usize) -> Option<Tensor> {
        let (kind, hidden, peepholes) = (spec.cell().kind(), spec.hidden_size(), spec.cell().options.peepholes);
        let (gates, split) = (kind.gates(), kind.is_linear_before_reset());
        let (places, outputs) = (&self.gate_places(kind)[..gates], gates * hidden);

        // Runs of `hidden` values, the first of which is at `start`.
        let vectors = |canonical, places: &[usize], start: usize| -> Vec<_> {
            let link = |(gate, place): (usize, &usize)| {
                let (rows, start) = (gate * hidden..(gate + 1) * hidden, start + place * hidden);
                Link { canonical, rows, depth: 1, start, strides: [1, 0], summed: false }
            };
            places.iter().enumerate().map(link).collect()
        };
        let matrix = |places: &[usize], height: usize, depth: usize| {
            let outputs = places.len() * height;
            let strides = if self.is_transposed() { [1, outputs] } else { [depth, 1] };
            let link = |(gate, place): (usize, &usize)| {
                let (rows, start) = (gate * height..(gate + 1) * height, place * height * strides[0]);
                Link { canonical: role, rows, depth, start, strides, summed: false }
            };
            let shape = match self {
                Self::OneDnn if role != Role::Projection => vec![depth, gates, hidden],
                _ if self.is_transposed() => vec![depth, outputs],
                _ => vec![outputs, depth],
            };
            Tensor { shape, links: places.iter().enumerate().map(link).collect() }
        };
        let runs = |count: usize| if self == Self::OneDnn { vec![count, hidden] } else { vec![count * hidden] };

        let two_biases = matches!(self, Self::PyTorch | Self::MegEngine);
        match role {
            Role::Input => spec.features(layer).map(|features| matrix(places, hidden, features)),
            Role::Recurrent => Some(matrix(places, hidden, spec.state_size())),
            Role::Projection => spec.projection().map(|size| matrix(&[0], size, hidden)),
            Role::Peephole => (peepholes && self != Self::Paddle)
                .then(|| Tensor { shape: runs(3), links: vectors(role, &self.peephole_places(), 0) }),
            Role::Bias | Role::RecurrentBias if two_biases => {
                Some(Tensor { shape: runs(gates), links: vectors(role, places, 0) })
            }
            Role::RecurrentBias => None,
            Role::Bias if self == Self::Onnx || self == Self::Keras && split => {
                let mut links = vectors(role, places, 0);
                links.extend(vectors(Role::RecurrentBias, places, outputs));
                Some(Tensor { shape: if self == Self::Onnx { runs(2 * gates) } else { vec![2, outputs] }, links })
            }
            Role::Bias => {
                let mut links = vectors(role, places, 0);
                // The reset gate comes between the two biases of a linear-before-reset cell's last gate.
                links.iter_mut().take(gates - usize::from(split)).for_each(|link| link.summed = true);
                if split {
                    links.extend(vectors(Role::RecurrentBias, places, hidden).pop());
                }
                if peepholes && self == Self::Paddle {
                    links.extend(vectors(Role::Peephole, &self.peephole_places(), outputs));
                }
                let shape = if self == Self::Paddle { vec![1, links.len() * hidden] } else { runs(links.len()) };
                Some(Tensor { shape, links })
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
