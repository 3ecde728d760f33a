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

impl Layer {
    /// Every weight, in a fixed order.
    pub(crate) fn values(&self) -> impl Iterator<Item = f64> {
        let gates = self.gates.iter().flat_map(|gate| {
            let input = if let InputMap::Weights(w) = &gate.input { &w.values[..] } else { &[] };
            [input, &gate.recurrent.values, &gate.input_bias, &gate.recurrent_bias, &gate.peephole]
        });
        gates.chain(self.projection.as_ref().map(|projection| &projection.values[..])).flatten().copied()
    }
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

    /// From the gradient `d` of [`Self::input_term`], that of `x`. It adds that of the weights to `gradient`.
    pub(crate) fn input_term_backward(&self, gradient: &mut Self, x: &[f64], d: &[f64]) -> Vec<f64> {
        gradient.input_bias = add(&gradient.input_bias, d);
        if let InputMap::Weights(dw) = &mut gradient.input {
            dw.add_outer(d, x);
        }
        match &self.input {
            InputMap::Weights(w) => w.transposed_times(d),
            InputMap::Premultiplied { start } => {
                let mut dx = vec![0.0; x.len()];
                dx[*start..][..d.len()].copy_from_slice(d);
                dx
            }
        }
    }

    /// Likewise for [`Self::recurrent_term`].
    pub(crate) fn recurrent_term_backward(&self, gradient: &mut Self, h: &[f64], d: &[f64]) -> Vec<f64> {
        gradient.recurrent_bias = add(&gradient.recurrent_bias, d);
        gradient.recurrent.add_outer(d, h);
        self.recurrent.transposed_times(d)
    }

    /// `a = W x + R h + b`
    pub(crate) fn pre_activation(&self, x: &[f64], h: &[f64]) -> Vec<f64> {
        add(&self.input_term(x), &self.recurrent_term(h))
    }
}
