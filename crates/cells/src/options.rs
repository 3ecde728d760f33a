//! The choices that vary a cell's equations.

use crate::Activation;
use crate::squash::Squash;

/// Which of an LSTM's input and forget gates is derived from the other. The derived gate's weights are kept, but
/// unused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Coupling {
    /// `f = 1 - i`: ONNX's `input_forget`, as ONNX Runtime computes it.
    ForgetFromInput,
    /// `i = 1 - f`, as in OpenVINO.
    InputFromForget,
}

/// A cell's options. A kernel that passes the constant [`Options::STANDARD`] has all their branches folded away.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Options {
    /// The activation of the gates.
    pub gate: Activation,
    /// The activation of the candidate, and a plain RNN's only one.
    pub candidate: Activation,
    /// The activation of an LSTM's cell state on its way to the output.
    pub cell: Activation,
    /// A bound on the magnitude of every gate's and candidate's argument.
    pub gate_clip: Option<f32>,
    /// A bound on the magnitude of an LSTM's cell state.
    pub cell_clip: Option<f32>,
    /// Whether an LSTM's gates also see its cell state.
    pub peepholes: bool,
    /// How an LSTM's input and forget gates are tied.
    pub coupling: Option<Coupling>,
}

impl Options {
    /// The cells as in their papers.
    pub const STANDARD: Self = Self {
        gate: Activation::Sigmoid,
        candidate: Activation::Tanh,
        cell: Activation::Tanh,
        gate_clip: None,
        cell_clip: None,
        peepholes: false,
        coupling: None,
    };

    /// What turns a gate's whole argument into its value.
    #[inline(always)]
    pub(crate) fn gate(&self) -> Squash {
        Squash { activation: self.gate, clip: self.gate_clip }
    }

    /// Likewise for the candidate.
    #[inline(always)]
    pub(crate) fn candidate(&self) -> Squash {
        Squash { activation: self.candidate, clip: self.gate_clip }
    }
}
