//! The list of cells.

use crate::{Backward, GruCandidate, GruGates, GruLbr, Lstm, Rnn};

/// A cell's equations, apart from its options.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CellKind {
    /// The plain recurrent cell.
    Rnn,
    /// Long short-term memory.
    Lstm,
    /// The GRU that resets `h` before the recurrent product: the default in ONNX, oneDNN and OpenVINO.
    Gru,
    /// The linear-before-reset GRU: PyTorch's, and the default in Keras.
    GruLbr,
    /// [`Gru`](Self::Gru), with its update gate scaled by an attention.
    Augru,
    /// [`GruLbr`](Self::GruLbr), with its update gate scaled by an attention.
    AugruLbr,
}

/// Receives a cell's phases as types, so that a back end can instantiate a kernel for each. A cell has one or two.
pub trait CellVisitor {
    /// Called for a cell of one phase.
    fn one_phase<P: Backward>(self);

    /// Called for a cell of two.
    fn two_phases<First: Backward, Second: Backward>(self);
}

impl CellKind {
    /// How many blocks of hidden-size rows its weight matrices have.
    pub const fn gates(self) -> usize {
        match self {
            Self::Rnn => 1,
            Self::Lstm => 4,
            Self::Gru | Self::GruLbr | Self::Augru | Self::AugruLbr => 3,
        }
    }

    /// Whether a cell state `c` passes from step to step beside `h`.
    pub const fn has_cell_state(self) -> bool {
        matches!(self, Self::Lstm)
    }

    /// Whether it needs an attention value for each row and step.
    pub const fn has_attention(self) -> bool {
        matches!(self, Self::Augru | Self::AugruLbr)
    }

    /// Whether the reset gate scales the candidate's recurrent product, so that its two biases cannot be summed.
    pub const fn is_linear_before_reset(self) -> bool {
        matches!(self, Self::GruLbr | Self::AugruLbr)
    }

    /// Whether the reset gate scales `h` before the candidate's product, which is then a phase of its own.
    #[doc(hidden)]
    pub const fn resets_before_product(self) -> bool {
        matches!(self, Self::Gru | Self::Augru)
    }

    /// Whether it is a GRU of any form, with the gates z, r and n.
    #[doc(hidden)]
    pub const fn is_gru(self) -> bool {
        self.resets_before_product() || self.is_linear_before_reset()
    }

    /// Shows `visitor` the cell's phases.
    #[doc(hidden)]
    pub fn visit(self, visitor: impl CellVisitor) {
        match self {
            Self::Rnn => visitor.one_phase::<Rnn>(),
            Self::Lstm => visitor.one_phase::<Lstm>(),
            Self::GruLbr => visitor.one_phase::<GruLbr<false>>(),
            Self::AugruLbr => visitor.one_phase::<GruLbr<true>>(),
            Self::Gru => visitor.two_phases::<GruGates<false>, GruCandidate>(),
            Self::Augru => visitor.two_phases::<GruGates<true>, GruCandidate>(),
        }
    }
}
