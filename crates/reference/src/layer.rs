//! The weights of one direction of one layer, held gate by gate.

use crate::matrix::{Matrix, add};

pub(crate) struct Layer {
    /// LSTM: i f g o. GRU: z r n.
    pub gates: Vec<Gate>,
    /// `[P, H]`
    pub projection: Option<Matrix>,
}

/// One gate's weights. Biases and peepholes that were not given are zero.
pub(crate) struct Gate {
    pub input: InputMap,
    /// `[H, P]`
    pub recurrent: Matrix,
    pub input_bias: Vec<f64>,
    pub recurrent_bias: Vec<f64>,
    pub peephole: Vec<f64>,
}

/// Where a gate's `W x` comes from.
pub(crate) enum InputMap {
    /// W, as `[H, I]`.
    Weights(Matrix),
    /// The input already holds it, from this index on.
    Premultiplied { start: usize },
}

impl Gate {
    /// `W x + b_w`
    pub(crate) fn input_term(&self, x: &[f64]) -> Vec<f64> {
        match &self.input {
            InputMap::Weights(w) => add(&w.times(x), &self.input_bias),
            InputMap::Premultiplied { start } => add(&x[*start..][..self.input_bias.len()], &self.input_bias),
        }
    }

    /// `R h + b_r`
    pub(crate) fn recurrent_term(&self, h: &[f64]) -> Vec<f64> {
        add(&self.recurrent.times(h), &self.recurrent_bias)
    }

    /// `a = W x + R h + b`
    pub(crate) fn pre_activation(&self, x: &[f64], h: &[f64]) -> Vec<f64> {
        add(&self.input_term(x), &self.recurrent_term(h))
    }
}
