//! The derivative of one step. `d` before a name is the gradient of that.

use crate::layer::Layer;
use crate::matrix::{add, multiply};
use crate::{Activation, Cell, CellKind, Coupling, State, Step};

/// What a step started from.
#[derive(Clone, Debug)]
pub(crate) struct Start {
    pub input: Vec<f64>,
    pub attention: f64,
    pub state: State,
}

/// A step that was taken, and the gradient of its layer's weights so far.
pub(crate) struct Taken<'a> {
    pub layer: &'a Layer,
    pub dlayer: &'a mut Layer,
    pub start: &'a Start,
    pub step: &'a Step,
}

impl Cell {
    /// From the gradient of a step's new state, that of its start. It adds to the gradient of the weights.
    pub(crate) fn step_backward(&self, taken: Taken, dstate: &State) -> Start {
        let zeros = |like: &[f64]| vec![0.0; like.len()];
        let Start { input, state, .. } = taken.start;
        let state = State { hidden: zeros(&state.hidden), cell: zeros(&state.cell) };
        let mut dstart = Start { input: zeros(input), attention: 0.0, state };
        match self.kind {
            CellKind::Rnn => self.rnn_backward(taken, dstate, &mut dstart),
            CellKind::Lstm => self.lstm_backward(taken, dstate, &mut dstart),
            _ => self.gru_backward(taken, dstate, &mut dstart),
        }
        dstart
    }

    fn rnn_backward(&self, mut taken: Taken, dstate: &State, dstart: &mut Start) {
        let da = self.through(self.candidate_activation, &taken.step.arguments[0], &dstate.hidden);
        taken.sum_backward(0, &da, dstart);
    }

    fn lstm_backward(&self, mut taken: Taken, dstate: &State, dstart: &mut Start) {
        let Taken { layer, start, step, .. } = taken;
        let ([i, f, g, o], a) = (&step.gates[..], &step.arguments) else { panic!("an LSTM has four gates") };
        let (c, new_c) = (&start.state.cell, &step.state.cell);
        let each = |value: &dyn Fn(usize) -> f64| (0..c.len()).map(value).collect::<Vec<_>>();

        let squashed = each(&|j| self.cell_activation.apply(new_c[j]));
        let mut dm = dstate.hidden.clone();
        if let (Some(projection), Some(dprojection)) = (&layer.projection, &mut taken.dlayer.projection) {
            dprojection.add_outer(&dm, &multiply(o, &squashed));
            dm = projection.transposed_times(&dm);
        }
        let da_o = self.through(self.gate_activation, &a[3], &multiply(&dm, &squashed));
        let dnew_c = each(&|j| {
            let clipped = self.cell_clip.is_some_and(|bound| new_c[j].abs() >= bound);
            let through_h = dm[j] * o[j] * self.cell_activation.slope(new_c[j]);
            if clipped { 0.0 } else { dstate.cell[j] + through_h + layer.gates[3].peephole[j] * da_o[j] }
        });

        let (di, df) = (multiply(&dnew_c, g), multiply(&dnew_c, c));
        let (di, df) = match self.coupling {
            None => (di, df),
            Some(Coupling::ForgetFromInput) => (each(&|j| di[j] - df[j]), each(&|_| 0.0)),
            Some(Coupling::InputFromForget) => (each(&|_| 0.0), each(&|j| df[j] - di[j])),
        };
        let da_i = self.through(self.gate_activation, &a[0], &di);
        let da_f = self.through(self.gate_activation, &a[1], &df);
        let da_g = self.through(self.candidate_activation, &a[2], &multiply(&dnew_c, i));
        let [p_i, p_f] = [0, 1].map(|gate| &layer.gates[gate].peephole);
        dstart.state.cell = each(&|j| dnew_c[j] * f[j] + p_i[j] * da_i[j] + p_f[j] * da_f[j]);

        for (gate, da, seen) in [(0, da_i, c), (1, da_f, c), (2, da_g, c), (3, da_o, new_c)] {
            taken.sum_backward(gate, &da, dstart);
            let dpeephole = &mut taken.dlayer.gates[gate].peephole;
            *dpeephole = add(dpeephole, &multiply(&da, seen));
        }
    }

    fn gru_backward(&self, mut taken: Taken, dstate: &State, dstart: &mut Start) {
        let Taken { layer, start, step, .. } = taken;
        let ([z, r, n], a) = (&step.gates[..], &step.arguments) else { panic!("a GRU has three gates") };
        let (h, dh, s) =
            (&start.state.hidden, &dstate.hidden, if self.kind.has_attention() { start.attention } else { 0.0 });
        let each = |value: &dyn Fn(usize) -> f64| (0..h.len()).map(value).collect::<Vec<_>>();

        let (u, du) = (each(&|j| (1.0 - s) * z[j]), each(&|j| dh[j] * (h[j] - n[j])));
        if self.kind.has_attention() {
            dstart.attention = -multiply(&du, z).iter().sum::<f64>();
        }
        let da_n = self.through(self.candidate_activation, &a[2], &each(&|j| dh[j] * (1.0 - u[j])));
        let (candidate, dcandidate) = (&layer.gates[2], &mut taken.dlayer.gates[2]);
        dstart.input = candidate.input_term_backward(dcandidate, &start.input, &da_n);
        let (dr, through_n) = if self.kind.is_linear_before_reset() {
            let through_n = candidate.recurrent_term_backward(dcandidate, h, &multiply(&da_n, r));
            (multiply(&da_n, &candidate.recurrent_term(h)), through_n)
        } else {
            let drh = candidate.recurrent_term_backward(dcandidate, &multiply(r, h), &da_n);
            (multiply(&drh, h), multiply(&drh, r))
        };
        dstart.state.hidden = add(&multiply(dh, &u), &through_n);
        taken.sum_backward(0, &self.through(self.gate_activation, &a[0], &each(&|j| (1.0 - s) * du[j])), dstart);
        taken.sum_backward(1, &self.through(self.gate_activation, &a[1], &dr), dstart);
    }

    /// From the gradient of a gate's value, that of its argument before any clip.
    fn through(&self, activation: Activation, argument: &[f64], dvalue: &[f64]) -> Vec<f64> {
        let slope =
            |&a: &f64| if self.gate_clip.is_some_and(|bound| a.abs() >= bound) { 0.0 } else { activation.slope(a) };
        multiply(&argument.iter().map(slope).collect::<Vec<_>>(), dvalue)
    }
}

impl Taken<'_> {
    /// Takes the gradient of a gate's `W x + R h + b` back.
    fn sum_backward(&mut self, gate: usize, da: &[f64], dstart: &mut Start) {
        let (weights, dweights) = (&self.layer.gates[gate], &mut self.dlayer.gates[gate]);
        dstart.input = add(&dstart.input, &weights.input_term_backward(dweights, &self.start.input, da));
        let dh = weights.recurrent_term_backward(dweights, &self.start.state.hidden, da);
        dstart.state.hidden = add(&dstart.state.hidden, &dh);
    }
}
