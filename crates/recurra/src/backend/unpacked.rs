//! Short calls of a stack on PyTorch's own weights, forward and backward.
//!
//! Packing the weights, or even checking that they have not changed, would take longer than such a call. The gradient
//! of each matrix is written once, in place. A layer's part of the tape is:
//!
//! ```text
//! | each token's record | a line | the h that each token starts from | each token's output |
//! ```

use recurra_kernels::{
    AffineOperands, Coefficients, ColumnSum, LINE, PART_WORK, RowCombination, Rows, RowsMut, SingleStep, StepAdjoints,
    StepResults, Team,
};

use crate::error::Result;
use crate::spec::isa::{default_isa, target};
use crate::{Cell, Convention};

/// Layers of one direction. Their cell has one phase, and neither peepholes nor attention.
pub struct UnpackedStack {
    step: SingleStep,
    input_size: usize,
    hidden: usize,
    /// `G H`.
    outputs: usize,
    /// Stands for a bias that is left out.
    zeros: Vec<f32>,
}

/// A layer's `W` and `R` and their biases, or the gradients of those.
pub struct LayerArrays<T> {
    pub matrices: [T; 2],
    pub biases: Option<[T; 2]>,
}

/// What both passes read. Sequences are time-major, and states are `[L, N, H]`. Every array must have its size.
pub struct UnpackedCall<'a> {
    /// Neither is zero.
    pub steps: usize,
    pub rows: usize,
    pub input: &'a [f32],
    /// Where it is not zero, the token starts from a zero state.
    pub resets: Option<&'a [u8]>,
    pub layers: Vec<LayerArrays<&'a [f32]>>,
}

/// The gradients that the way back is given, and those that it writes.
pub struct UnpackedGradients<'a> {
    pub output: Option<&'a [f32]>,
    /// Of the final `h` and `c`. They become those of the initial ones.
    pub states: (&'a mut [f32], Option<&'a mut [f32]>),
    pub input: Option<&'a mut [f32]>,
    /// For each layer, or for none.
    pub layers: Vec<LayerArrays<&'a mut [f32]>>,
}

impl UnpackedStack {
    /// # Panics
    /// If the cell is not as documented, or `hidden` is zero.
    pub fn new(cell: Cell, input_size: usize, hidden: usize) -> Result<Self> {
        let (kind, target) = (cell.kind(), target(default_isa()?)?);
        let step = SingleStep::new(target, kind, cell.options, hidden, Convention::PyTorch.gate_places(kind));
        Ok(Self { step, input_size, hidden, outputs: kind.gates() * hidden, zeros: vec![0.0; kind.gates() * hidden] })
    }

    /// The most threads that a step of so many `rows` has work for.
    pub fn useful_threads(&self, rows: usize) -> usize {
        let work = self.outputs * (self.input_size + self.hidden) * rows.max(recurra_kernels::FREE_ROWS);
        (work / PART_WORK).max(1)
    }

    /// The values in a layer's part of the tape.
    pub fn tape_len(&self, tokens: usize) -> usize {
        self.tape_parts(tokens).iter().sum()
    }

    fn tape_parts(&self, tokens: usize) -> [usize; 3] {
        [tokens * self.step.record_len() + LINE, tokens * self.hidden, tokens * self.hidden]
    }

    /// The scratch of either pass. It has room for a tape too, for a call that keeps none.
    pub fn scratch_len(&self, call: &UnpackedCall) -> usize {
        let tokens = call.steps * call.rows;
        let (forward, backward) =
            (call.layers.len() * self.tape_len(tokens), tokens * (2 * self.outputs + self.hidden));
        self.step.scratch_len(call.rows) + call.rows * self.hidden + forward.max(backward)
    }

    /// Takes the states `h` and `c` from the initial ones to the final ones. It fills the `output` and the `tape` if
    /// they are given.
    pub fn forward(
        &self,
        call: &UnpackedCall,
        (h, mut c): (&mut [f32], Option<&mut [f32]>),
        [output, tape]: [Option<&mut [f32]>; 2],
        scratch: &mut [f32],
        team: &mut Team,
    ) {
        let (&UnpackedCall { steps, rows, .. }, len) = (call, call.rows * self.hidden);
        let (scratch, rest) = scratch.split_at_mut(self.step.scratch_len(rows));
        let ((old_c, spare), records_steps) = (rest.split_at_mut(len), tape.is_some());
        let (mut input, [records_len, states_len, _]) = (call.input, self.tape_parts(steps * rows));
        let tapes = tape.unwrap_or(spare).chunks_exact_mut(self.tape_len(steps * rows));
        for (index, (layer, tape)) in call.layers.iter().zip(tapes).enumerate() {
            let (records, tape) = tape.split_at_mut(records_len);
            let (previous, outputs) = tape.split_at_mut(states_len);
            let (h, mut c) = (&mut h[index * len..][..len], c.as_mut().map(|c| &mut c[index * len..][..len]));
            for (step, x) in input.chunks_exact(input.len() / steps).enumerate() {
                let old_h = &mut previous[step * len..][..len];
                old_h.copy_from_slice(h);
                c.iter().for_each(|c| old_c.copy_from_slice(c));
                self.clear_resets(call, step, [Some(old_h), Some(old_c)]);
                let sides = [(0, x), (1, &*old_h)].map(|(side, values)| AffineOperands {
                    values,
                    depth: values.len() / rows,
                    weights: layer.matrices[side],
                    bias: Rows::new(layer.biases.map_or(&self.zeros, |biases| biases[side]), 0),
                });
                let records = records_steps.then(|| &mut records[step * rows * self.step.record_len()..]);
                let results =
                    StepResults { hidden: h, cell: c.as_deref_mut().map(|c| (&*old_c, c)), arguments: None, records };
                self.step.run(rows, sides, results, scratch, team);
                outputs[step * len..][..len].copy_from_slice(h);
            }
            input = outputs;
        }
        output.into_iter().for_each(|output| output.copy_from_slice(input));
    }

    /// Goes back through the call that filled the `tape`.
    pub fn backward(
        &self,
        call: &UnpackedCall,
        gradients: UnpackedGradients,
        tape: &[f32],
        scratch: &mut [f32],
        team: &mut Team,
    ) {
        let UnpackedGradients { output, states: (h, mut c), input: mut of_input, layers: mut of_layers } = gradients;
        let (&UnpackedCall { steps, rows, .. }, &Self { hidden, outputs, .. }) = (call, self);
        let (tokens, len, target) = (steps * rows, rows * hidden, self.step.target());
        let (product, [records_len, states_len, _]) = (RowCombination::new(target), self.tape_parts(tokens));
        let (scratch, rest) = scratch.split_at_mut(self.step.scratch_len(rows));
        let (above, rest) = rest.split_at_mut(states_len);
        let (of_x, of_h) = rest[..2 * tokens * outputs].split_at_mut(tokens * outputs);
        match output {
            Some(output) => above.copy_from_slice(output),
            None => above.fill(0.0),
        }
        for (index, layer) in call.layers.iter().enumerate().rev() {
            let (below, own) = tape.split_at(index * self.tape_len(tokens));
            let (records, previous) = (&own[..records_len], &own[records_len..][..states_len]);
            let (h, mut c) = (&mut h[index * len..][..len], c.as_mut().map(|c| &mut c[index * len..][..len]));
            for step in (0..steps).rev() {
                h.iter_mut().zip(&above[step * len..]).for_each(|(sum, term)| *sum += term);
                let (records, previous) = (&records[step * rows * self.step.record_len()..], &previous[step * len..]);
                let deltas = [&mut *of_x, &mut *of_h].map(|deltas| &mut deltas[step * rows * outputs..]);
                self.step.backward(
                    rows,
                    StepAdjoints { records, previous, hidden: h, cell: c.as_deref_mut(), deltas },
                    scratch,
                );
                let deltas = Coefficients::Plain(Rows::new(&of_h[step * rows * outputs..], outputs));
                let weights = Rows::new(layer.matrices[1], hidden);
                product.run(team, [rows, hidden, outputs], (RowsMut::new(h, hidden), true), deltas, weights);
                self.clear_resets(call, step, [Some(h), c.as_deref_mut()]);
            }

            let x = if index == 0 { call.input } else { &below[below.len() - states_len..] };
            if let Some(gradients) = of_layers.get_mut(index) {
                self.weight_gradients(gradients, [x, previous], [of_x, of_h], team);
            }
            if let Some(to) = if index == 0 { of_input.take() } else { Some(&mut *above) } {
                let (width, deltas) = (x.len() / tokens, Coefficients::Plain(Rows::new(of_x, outputs)));
                let weights = Rows::new(layer.matrices[0], width);
                product.run(team, [tokens, width, outputs], (RowsMut::new(to, width), false), deltas, weights);
            }
        }
    }

    /// Each side has its operands and its deltas, with a row for each token.
    fn weight_gradients(
        &self,
        gradients: &mut LayerArrays<&mut [f32]>,
        operands: [&[f32]; 2],
        deltas: [&[f32]; 2],
        team: &mut Team,
    ) {
        let (target, tokens) = (self.step.target(), deltas[0].len() / self.outputs);
        for (side, deltas) in deltas.map(|deltas| Rows::new(deltas, self.outputs)).into_iter().enumerate() {
            let width = operands[side].len() / tokens;
            let (to, operand) = (RowsMut::new(gradients.matrices[side], width), Rows::new(operands[side], width));
            let size = [self.outputs, width, tokens];
            RowCombination::new(target).run(team, size, (to, false), Coefficients::Transposed(deltas), operand);
            if let Some(biases) = &mut gradients.biases {
                biases[side].fill(0.0);
                ColumnSum::new(target).run(biases[side], tokens, deltas, None);
            }
        }
    }

    /// Sets to zero the rows of `states` that `step` starts afresh.
    fn clear_resets(&self, call: &UnpackedCall, step: usize, states: [Option<&mut [f32]>; 2]) {
        let Some(flags) = call.resets else { return };
        for state in states.into_iter().flatten() {
            let rows = state.chunks_exact_mut(self.hidden).zip(&flags[step * call.rows..]);
            rows.filter(|(_, flag)| **flag != 0).for_each(|(row, _)| row.fill(0.0));
        }
    }
}
