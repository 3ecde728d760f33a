//! One call of the engine, and the reference's answer to the same question.

use fastrand::Rng;
use recurra::{Error, Forward, Rnn, State, Workspace};
use recurra_reference::{Network, Padding, Token};

use super::layout::{Arranged, poisoned_array};
use super::random::{Sizes, one_in, pick};
use super::{Grid, Layout, Outcome, Sequences, translate};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Output {
    /// Final states only.
    Omitted,
    /// In the input's layout.
    Dense,
    /// For padded input only.
    Strided(Grid),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum States {
    /// Separate initial and final slices. An initial state of zeros is left out.
    Slices,
    /// One [`State`], updated in place.
    InPlace,
}

/// The choices that a caller makes apart from the model and the data.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub layout: Layout,
    pub output: Output,
    pub padding: Padding,
    pub states: States,
    pub threads: usize,
}

impl Call {
    pub const PLAIN: Self = Self {
        layout: Layout::TIME_MAJOR,
        output: Output::Dense,
        padding: Padding::Zero,
        states: States::Slices,
        threads: 1,
    };

    pub fn arbitrary(rng: &mut Rng) -> Self {
        let layout = if one_in(rng, 4) { Layout::Padded(Grid::arbitrary(rng)) } else { pick(rng, &Layout::DENSE) };
        let output = match rng.size(..6) {
            0 => Output::Omitted,
            1 | 2 if layout.is_padded() => Output::Strided(Grid::arbitrary(rng)),
            _ => Output::Dense,
        };
        let padding = pick(rng, &[Padding::Zero, Padding::Hold]);
        let states = pick(rng, &[States::Slices, States::InPlace]);
        Self { layout, output, padding, states, threads: pick(rng, &[1, 1, 1, 3]) }
    }

    /// Runs in a borrowed workspace that is misaligned, full of NaN, and exactly as large as the engine asks.
    pub fn run(&self, rnn: &Rnn, sequences: &Sequences) -> Vec<Outcome<f32>> {
        let size = rnn.workspace_size(sequences.steps, sequences.rows.len(), self.threads).unwrap();
        let mut memory = vec![0xff; size + 1];
        self.run_in(rnn, sequences, &mut Workspace::borrowed(&mut memory[1..]).with_threads(self.threads))
    }

    /// Returns one outcome per row. Where the layout has no padding, outputs are extended with zeros.
    pub fn run_in(&self, rnn: &Rnn, sequences: &Sequences, workspace: &mut Workspace) -> Vec<Outcome<f32>> {
        self.run_with(rnn, sequences, |forward| forward.run(workspace))
    }

    /// Likewise, with `finish` making the call.
    pub fn run_with(
        &self,
        rnn: &Rnn,
        sequences: &Sequences,
        finish: impl FnOnce(Forward) -> Result<(), Error>,
    ) -> Vec<Outcome<f32>> {
        let (steps, rows, width) = (sequences.steps, sequences.rows.len(), sequences.spec.output_size());
        let arranged = Arranged::new(sequences, self.layout);
        let batch = arranged.batch();
        let mut forward = rnn.forward(&batch).padding(translate::padding(self.padding));

        let strides =
            if let Output::Strided(grid) = self.output { Some(grid.strides(steps, rows, width)) } else { None };
        let (starts, mut output) = poisoned_array(&arranged.order, width, strides);
        if self.output != Output::Omitted {
            forward = forward.output(&mut output);
        }
        if let Some((step, row)) = strides {
            forward = forward.output_strides(step, row);
        }

        let (h0, c0) = sequences.initial_states();
        let (mut hidden, mut cell) = (vec![f32::NAN; h0.len()], vec![f32::NAN; c0.len()]);
        let mut state = State::from_parts(rnn.spec(), rows, h0.clone(), c0.clone()).unwrap();
        // A packed batch leaves out empty rows, and only a `State` may have more rows than the batch.
        let in_place =
            self.states == States::InPlace || self.layout == Layout::Packed && sequences.lengths().contains(&0);
        if in_place {
            forward = forward.state(&mut state);
        } else {
            forward = forward.final_hidden(&mut hidden);
            if !c0.is_empty() {
                forward = forward.final_cell(&mut cell);
            }
            if h0.iter().any(|&h| h != 0.0) {
                forward = forward.initial_hidden(&h0);
            }
            if c0.iter().any(|&c| c != 0.0) {
                forward = forward.initial_cell(&c0);
            }
        }
        finish(forward).unwrap_or_else(|error| panic!("{error}: {self:?} on {sequences}"));

        let (hidden, cell) = if in_place { (state.hidden(), state.cell()) } else { (&hidden[..], &cell[..]) };
        let of_row = |values: &[f32], width: usize, row: usize| {
            (0..sequences.spec.slots())
                .flat_map(|slot| &values[(slot * rows + row) * width..][..width])
                .copied()
                .collect()
        };
        let outcome = |row| Outcome {
            output: vec![0.0; self.output_length(sequences)],
            hidden: of_row(hidden, sequences.spec.state_size(), row),
            cell: of_row(cell, sequences.spec.cell_size(), row),
        };
        let mut outcomes: Vec<_> = (0..rows).map(outcome).collect();
        if self.output != Output::Omitted {
            for (&(t, row), start) in arranged.order.iter().zip(starts) {
                outcomes[row].output[t * width..][..width].copy_from_slice(&output[start..][..width]);
                output[start..][..width].fill(f32::NAN);
            }
            assert!(output.iter().all(|value| value.is_nan()), "wrote between tokens: {self:?} on {sequences}");
        }
        outcomes
    }

    /// What [`Self::run`] should return.
    pub fn expected(&self, network: &Network, sequences: &Sequences) -> Vec<Outcome<f64>> {
        let outcomes = sequences.rows.iter().map(|row| {
            let mut tokens = row.tokens.clone();
            if self.layout.is_padded() {
                tokens.resize(sequences.steps, Token::padding());
            }
            let trace = network.run(&tokens, &row.initial, self.padding);
            let mut output = trace.outputs.concat();
            output.resize(self.output_length(sequences), 0.0);
            let hidden = trace.final_states.iter().flat_map(|state| &state.hidden).copied().collect();
            let cell = trace.final_states.iter().flat_map(|state| &state.cell).copied().collect();
            Outcome { output, hidden, cell }
        });
        outcomes.collect()
    }

    fn output_length(&self, sequences: &Sequences) -> usize {
        if self.output == Output::Omitted { 0 } else { sequences.steps * sequences.spec.output_size() }
    }
}
