//! A sequence's gradients, by backpropagation through time.

use crate::cell_backward::Taken;
use crate::layer::Layer;
use crate::matrix::{add, multiply};
use crate::{Direction, Network, Padding, Stacking, State, Tensors, Trace};

/// The gradients of all that one sequence's results depend on.
#[derive(Clone, Debug)]
pub struct Gradients {
    /// At each position: zeros where the token is masked.
    pub inputs: Vec<Vec<f64>>,
    /// Likewise.
    pub attention: Vec<f64>,
    /// Of each slot.
    pub initial_states: Vec<State>,
    /// Of each slot, in the layout that the weights came in.
    pub tensors: Vec<Tensors>,
}

impl Network {
    /// The gradients of a loss whose gradients by the outputs and final states of `trace` are given.
    pub fn backward(&self, trace: &Trace, doutputs: &[Vec<f64>], dfinal_states: &[State]) -> Gradients {
        let (spec, length) = (&self.spec, doutputs.len());
        let (directions, width) = (spec.direction.count(), spec.state_size());
        let mut gradients = Gradients {
            inputs: Vec::new(),
            attention: vec![0.0; length],
            initial_states: dfinal_states.to_vec(),
            tensors: self.tensors.clone(),
        };
        let split = |merged: &[Vec<f64>]| -> Vec<Vec<Vec<f64>>> {
            let start = |direction| if spec.direction == Direction::Concat { direction * width } else { 0 };
            (0..directions)
                .map(|direction| merged.iter().map(|token| token[start(direction)..][..width].to_vec()).collect())
                .collect()
        };

        // The gradient of the output of each direction of the next layer down.
        let mut dsides = split(doutputs);
        for layer in (0..spec.layers).rev() {
            let scan = |(direction, doutputs): (usize, &Vec<Vec<f64>>)| {
                self.scan_backward(layer * directions + direction, trace, doutputs, &mut gradients)
            };
            dsides = dsides.iter().enumerate().map(scan).collect();
            let sum = |t: usize| dsides[1..].iter().fold(dsides[0][t].clone(), |sum, side| add(&sum, &side[t]));
            gradients.inputs = (0..length).map(sum).collect();
            if layer > 0 && spec.stacking == Stacking::Merged {
                dsides = split(&gradients.inputs);
            }
        }
        gradients
    }

    /// Sets a slot's gradients of the initial state and the weights, and returns that of its inputs.
    fn scan_backward(
        &self,
        slot: usize,
        trace: &Trace,
        doutputs: &[Vec<f64>],
        gradients: &mut Gradients,
    ) -> Vec<Vec<f64>> {
        let spec = &self.spec;
        let width = spec.layer_input_size(slot / spec.direction.count()).unwrap_or(spec.token_size());
        let mut dinputs = vec![vec![0.0; width]; doutputs.len()];
        let read = |tensors: &Tensors| self.convention.read(spec, slot, tensors);
        let mut dlayer = read(&self.tensors[slot].map(|_| 0.0));

        let dstate = &mut gradients.initial_states[slot];
        for t in self.times(slot, doutputs.len()).rev() {
            if trace.steps[slot][t].is_some() || trace.padding == Padding::Hold {
                dstate.hidden = add(&dstate.hidden, &doutputs[t]);
            }
            let (Some(step), Some(entry)) = (&trace.steps[slot][t], &trace.entries[slot][t]) else { continue };
            let taken = Taken { layer: &self.slots[slot], dlayer: &mut dlayer, start: &entry.start, step };
            let dstart = self.cell(slot).step_backward(taken, dstate);
            dinputs[t] = multiply(&dstart.input, &entry.dropout);
            gradients.attention[t] += dstart.attention;
            *dstate = if entry.reset { spec.zero_state() } else { dstart.state };
        }
        gradients.tensors[slot] = write(&self.tensors[slot], read, &dlayer);
        dinputs
    }
}

/// The inverse of `read`, for tensors shaped as `like`. Reading tensors that hold their values' own numbers shows where
/// each comes from; those that come from nowhere read as 0.
fn write(like: &Tensors, read: impl Fn(&Tensors) -> Layer, layer: &Layer) -> Tensors {
    let mut count = 0;
    let numbered = like.map(|_| {
        count += 1;
        count as f64
    });
    let mut values = vec![0.0; count + 1];
    for (number, value) in read(&numbered).values().zip(layer.values()) {
        values[number as usize] += value;
    }
    numbered.map(|number| values[number as usize])
}
