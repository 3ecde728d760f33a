//! The equations of one step.

use crate::Activation;
use crate::layer::Layer;
use crate::matrix::{add, multiply};

/// A family of equations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CellKind {
    /// `h' = A(a)`
    Rnn,
    /// Long short-term memory.
    Lstm,
    /// The GRU that resets h before the recurrent product.
    Gru,
    /// The linear-before-reset GRU.
    GruLbr,
    /// [`Self::Gru`] with attention.
    Augru,
    /// [`Self::GruLbr`] with attention.
    AugruLbr,
}

impl CellKind {
    /// G, the number of gates, counting the candidate.
    pub fn gates(self) -> usize {
        match self {
            Self::Rnn => 1,
            Self::Lstm => 4,
            Self::Gru | Self::GruLbr | Self::Augru | Self::AugruLbr => 3,
        }
    }

    /// Whether the reset gate scales the recurrent product rather than h.
    pub fn is_linear_before_reset(self) -> bool {
        matches!(self, Self::GruLbr | Self::AugruLbr)
    }

    /// Whether each token carries an attention score.
    pub fn has_attention(self) -> bool {
        matches!(self, Self::Augru | Self::AugruLbr)
    }
}

/// Which of an LSTM's input and forget gates is the complement of the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coupling {
    /// `f = 1 − i`, as in ONNX Runtime.
    ForgetFromInput,
    /// `i = 1 − f`, as in OpenVINO.
    InputFromForget,
}

/// A cell and its options.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cell {
    /// The equations.
    pub kind: CellKind,
    /// F, of the gates i, f, o, z and r.
    pub gate_activation: Activation,
    /// A, of the candidates g and n, and the only activation of a plain RNN.
    pub candidate_activation: Activation,
    /// C, of an LSTM's new cell state.
    pub cell_activation: Activation,
    /// Bounds the whole argument of F and of A, but not of C.
    pub gate_clip: Option<f64>,
    /// Bounds an LSTM's new cell state, before the output gate sees it.
    pub cell_clip: Option<f64>,
    /// Whether an LSTM's gates see its cell state.
    pub peepholes: bool,
    /// Ties an LSTM's input and forget gates.
    pub coupling: Option<Coupling>,
}

/// What one direction of one layer carries from step to step.
#[derive(Clone, Debug, PartialEq)]
pub struct State {
    /// h, P wide.
    pub hidden: Vec<f64>,
    /// c, H wide in an LSTM and otherwise empty.
    pub cell: Vec<f64>,
}

/// Everything that one step computed. Gates are in the order i f g o, or z r n.
#[derive(Clone, Debug)]
pub struct Step {
    /// Each gate's argument, before any clip.
    pub arguments: Vec<Vec<f64>>,
    /// Each gate's value. An AUGRU's z is not yet scaled by attention.
    pub gates: Vec<Vec<f64>>,
    /// The new state.
    pub state: State,
}

impl Cell {
    /// The textbook cell: sigmoid gates, tanh elsewhere, no options.
    pub fn new(kind: CellKind) -> Self {
        Self {
            kind,
            gate_activation: Activation::Sigmoid,
            candidate_activation: Activation::Tanh,
            cell_activation: Activation::Tanh,
            gate_clip: None,
            cell_clip: None,
            peepholes: false,
            coupling: None,
        }
    }

    /// A plain RNN.
    pub fn rnn(activation: Activation) -> Self {
        Self { candidate_activation: activation, ..Self::new(CellKind::Rnn) }
    }

    pub(crate) fn step(&self, layer: &Layer, x: &[f64], attention: f64, state: &State) -> Step {
        match self.kind {
            CellKind::Rnn => self.rnn_step(layer, x, &state.hidden),
            CellKind::Lstm => self.lstm_step(layer, x, &state.hidden, &state.cell),
            CellKind::Gru | CellKind::GruLbr => self.gru_step(layer, x, 0.0, &state.hidden),
            CellKind::Augru | CellKind::AugruLbr => self.gru_step(layer, x, attention, &state.hidden),
        }
    }

    /// `h' = A(a)`
    fn rnn_step(&self, layer: &Layer, x: &[f64], h: &[f64]) -> Step {
        let a = layer.gates[0].pre_activation(x, h);
        let hidden = self.activate(self.candidate_activation, &a);
        Step { arguments: vec![a], gates: vec![hidden.clone()], state: State { hidden, cell: Vec::new() } }
    }

    /// ```text
    /// i = F(a_i + p_i*c)    f = F(a_f + p_f*c)    g = A(a_g)
    /// c' = f*c + i*g        o = F(a_o + p_o*c')   h' = Wp (o*C(c'))
    /// ```
    fn lstm_step(&self, layer: &Layer, x: &[f64], h: &[f64], c: &[f64]) -> Step {
        let [input, forget, candidate, output] = &layer.gates[..] else { panic!("an LSTM has four gates") };
        let a_i = add(&input.pre_activation(x, h), &multiply(&input.peephole, c));
        let a_f = add(&forget.pre_activation(x, h), &multiply(&forget.peephole, c));
        let a_g = candidate.pre_activation(x, h);
        let mut i = self.activate(self.gate_activation, &a_i);
        let mut f = self.activate(self.gate_activation, &a_f);
        let g = self.activate(self.candidate_activation, &a_g);
        match self.coupling {
            Some(Coupling::ForgetFromInput) => f = complement(&i),
            Some(Coupling::InputFromForget) => i = complement(&f),
            None => {}
        }
        let cell: Vec<f64> = (0..c.len()).map(|j| clip(f[j] * c[j] + i[j] * g[j], self.cell_clip)).collect();

        let a_o = add(&output.pre_activation(x, h), &multiply(&output.peephole, &cell));
        let o = self.activate(self.gate_activation, &a_o);
        let mut hidden: Vec<f64> = (0..c.len()).map(|j| o[j] * self.cell_activation.apply(cell[j])).collect();
        if let Some(projection) = &layer.projection {
            hidden = projection.times(&hidden);
        }
        Step { arguments: vec![a_i, a_f, a_g, a_o], gates: vec![i, f, g, o], state: State { hidden, cell } }
    }

    /// ```text
    /// z = F(a_z)    r = F(a_r)    u = (1−s) z    h' = u*h + (1−u)*n
    /// n = A(W_n x + b_wn + R_n (r*h) + b_rn)     reset first
    /// n = A(W_n x + b_wn + r*(R_n h + b_rn))     linear before reset
    /// ```
    fn gru_step(&self, layer: &Layer, x: &[f64], s: f64, h: &[f64]) -> Step {
        let [update, reset, candidate] = &layer.gates[..] else { panic!("a GRU has three gates") };
        let a_z = update.pre_activation(x, h);
        let a_r = reset.pre_activation(x, h);
        let z = self.activate(self.gate_activation, &a_z);
        let r = self.activate(self.gate_activation, &a_r);
        let a_n = if self.kind.is_linear_before_reset() {
            add(&candidate.input_term(x), &multiply(&r, &candidate.recurrent_term(h)))
        } else {
            candidate.pre_activation(x, &multiply(&r, h))
        };
        let n = self.activate(self.candidate_activation, &a_n);
        let u: Vec<f64> = z.iter().map(|z| (1.0 - s) * z).collect();
        let hidden = add(&multiply(&u, h), &multiply(&complement(&u), &n));
        Step { arguments: vec![a_z, a_r, a_n], gates: vec![z, r, n], state: State { hidden, cell: Vec::new() } }
    }

    fn activate(&self, activation: Activation, argument: &[f64]) -> Vec<f64> {
        argument.iter().map(|&a| activation.apply(clip(a, self.gate_clip))).collect()
    }
}

fn clip(x: f64, bound: Option<f64>) -> f64 {
    bound.map_or(x, |bound| x.clamp(-bound, bound))
}

fn complement(gate: &[f64]) -> Vec<f64> {
    gate.iter().map(|value| 1.0 - value).collect()
}
