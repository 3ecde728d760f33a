//! One training step of the engine, and the reference's answer to the same question.

use std::fmt::Display;

use fastrand::Rng;
use recurra::{Gradients, Isa, Rnn, Role, State, Tape, Weights, Workspace};
use recurra_reference::{Padding, Stacking, Token};

use crate::support::layout::{Arranged, poisoned_array};
use crate::support::random::{self, Sizes, one_in, pick};
use crate::support::{Call, Model, Output, Sequences, assert_close, assert_same_bits, isas, translate};

/// Of a gradient's largest value.
pub const TOLERANCE: f64 = 1e-4;

/// A step's gradients by name. Those of the input and the attention are `[N, T, ..]`, whatever the layout.
pub type Named<T> = Vec<(String, Vec<T>)>;

/// The choices that a caller makes apart from the model and the data.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    /// Its `output` says how the gradients of the output and of the input are laid out. Its `states` are not used.
    pub call: Call,
    pub backward_threads: usize,
    /// Whether the final states have gradients.
    pub final_states: bool,
    pub dropout: (f32, u64),
    pub checkpoints: Option<usize>,
}

impl Step {
    pub const PLAIN: Self =
        Self { call: Call::PLAIN, backward_threads: 1, final_states: true, dropout: (0.0, 0), checkpoints: None };

    pub fn arbitrary(rng: &mut Rng) -> Self {
        let call = Call::arbitrary(rng);
        Self {
            call,
            backward_threads: call.threads,
            final_states: call.output == Output::Omitted || !one_in(rng, 4),
            dropout: (pick(rng, &[0.0, 0.0, 0.25]), rng.u64(..)),
            checkpoints: one_in(rng, 3).then(|| rng.size(1..5)),
        }
    }

    pub fn with_threads(self, threads: usize) -> Self {
        Self { call: Call { threads, ..self.call }, backward_threads: threads, ..self }
    }

    /// The gradients of the output, `[N, T, ..]`, and of the final `h` and `c`.
    fn upstream(&self, sequences: &Sequences) -> [Vec<f64>; 3] {
        let (spec, rows, rng) = (sequences.spec, sequences.rows.len(), &mut Rng::with_seed(99));
        let mut values = |count: usize, given: bool| random::values(rng, rows * count, given.into());
        [
            values(sequences.steps * spec.output_size(), self.call.output != Output::Omitted),
            values(spec.slots() * spec.state_size(), self.final_states),
            values(spec.slots() * spec.cell_size(), self.final_states),
        ]
    }

    /// Runs in borrowed memory that is misaligned, full of NaN, and exactly as large as the engine asks. Gradients of
    /// padding that must not be read are NaN too.
    pub fn run(&self, rnn: &Rnn, weights: &Weights, sequences: &Sequences) -> Named<f32> {
        let (spec, steps, rows) = (sequences.spec, sequences.steps, sequences.rows.len());
        let size =
            rnn.training_size(steps, rows, self.call.threads.max(self.backward_threads), self.checkpoints).unwrap();
        let (mut tape, mut scratch) = (vec![0xff; size.tape + 1], vec![0xff; size.workspace + 1]);
        let mut tape = Tape::borrowed(&mut tape[1..]);

        let arranged = Arranged::new(sequences, self.call.layout);
        let (batch, (h0, c0)) = (arranged.batch(), sequences.initial_states());
        let mut state = State::from_parts(rnn.spec(), rows, h0, c0).unwrap();
        let forward = rnn.forward(&batch).padding(translate::padding(self.call.padding)).state(&mut state);
        let mut recording = forward.record(&mut tape).dropout(self.dropout.0, self.dropout.1);
        if let Some(steps) = self.checkpoints {
            recording = recording.checkpoint_every(steps);
        }
        recording.run(&mut Workspace::borrowed(&mut scratch[1..]).with_threads(self.call.threads)).unwrap();
        scratch.fill(0xff);

        let strides = |width| {
            if let Output::Strided(grid) = self.call.output { Some(grid.strides(steps, rows, width)) } else { None }
        };
        let [upstream, dh_n, dc_n] = self.upstream(sequences).map(|values| translate::narrow(&values));
        let (width, input_width) = (spec.output_size(), spec.token_size());
        let (starts, mut dy) = poisoned_array(&arranged.order, width, strides(width));
        for (&(t, row), start) in arranged.order.iter().zip(starts) {
            if self.call.padding == Padding::Hold
                || sequences.rows[row].tokens.get(t).is_some_and(|token| !token.masked)
            {
                dy[start..][..width].copy_from_slice(&upstream[(row * steps + t) * width..][..width]);
            }
        }
        let (starts, mut dx) = poisoned_array(&arranged.order, input_width, strides(input_width));
        let [mut dh_0, mut dc_0, mut ds] =
            [dh_n.len(), dc_n.len(), arranged.order.len()].map(|len| vec![f32::NAN; len]);
        let mut gradients = Gradients::zeros_like(weights).unwrap();
        gradients.iter_mut().for_each(|(_, values)| values.fill(f32::NAN));

        let mut backward = rnn.backward(&batch, &tape).input(&mut dx).initial_hidden(&mut dh_0).weights(&mut gradients);
        if self.call.output != Output::Omitted {
            backward = backward.output(&dy);
        }
        if let Some((output, input)) = strides(width).zip(strides(input_width)) {
            backward = backward.output_strides(output.0, output.1).input_strides(input.0, input.1);
        }
        if self.final_states {
            backward = backward.final_hidden(&dh_n);
        }
        if spec.cell_size() > 0 {
            backward = if self.final_states { backward.final_cell(&dc_n) } else { backward }.initial_cell(&mut dc_0);
        }
        if spec.cell.kind.has_attention() {
            backward = backward.attention(&mut ds);
        }
        let workspace = &mut Workspace::borrowed(&mut scratch[1..]).with_threads(self.backward_threads);
        backward.run(workspace).unwrap_or_else(|error| panic!("{error}: {self:?} on {sequences}"));

        let (mut input, mut attention) = (vec![0.0; rows * steps * input_width], vec![0.0; rows * steps]);
        for ((&(t, row), start), ds) in arranged.order.iter().zip(starts).zip(ds) {
            input[(row * steps + t) * input_width..][..input_width].copy_from_slice(&dx[start..][..input_width]);
            dx[start..][..input_width].fill(f32::NAN);
            attention[row * steps + t] = if spec.cell.kind.has_attention() { ds } else { 0.0 };
        }
        assert!(dx.iter().all(|value| value.is_nan()), "wrote between tokens: {self:?} on {sequences}");
        let by_role = Role::ALL.iter().map(|&role| gradients.pieces(role).flatten().copied().collect());
        name([input, attention, dh_0, dc_0].into_iter().chain(by_role))
    }

    /// What [`Self::run`] should return.
    pub fn expected(&self, model: &Model, sequences: &Sequences) -> Named<f64> {
        let (spec, steps, rows, network) = (model.spec, sequences.steps, sequences.rows.len(), model.network());
        let [upstream, mut hidden, mut cell] = self.upstream(sequences);
        let (mut input, mut attention, mut weights) = (Vec::new(), Vec::new(), vec![Vec::new(); Role::ALL.len()]);
        for (index, row) in sequences.rows.iter().enumerate() {
            let mut tokens = row.tokens.clone();
            if self.call.layout.is_padded() {
                tokens.resize(steps, Token::padding());
            }
            let dropout = |slot: usize, t, column| {
                let directions = spec.direction.count();
                let side = if spec.stacking == Stacking::Merged { 0 } else { slot % directions };
                dropout_factor(self.dropout, [slot / directions, side, index, t], column)
            };
            let trace = network.run_with_dropout(&tokens, &row.initial, self.call.padding, &dropout);

            let doutputs = upstream.chunks(spec.output_size()).skip(index * steps).take(tokens.len());
            let place = |slot: usize, width: usize| (slot * rows + index) * width..(slot * rows + index + 1) * width;
            let dfinal = (0..spec.slots()).map(|slot| recurra_reference::State {
                hidden: hidden[place(slot, spec.state_size())].to_vec(),
                cell: cell[place(slot, spec.cell_size())].to_vec(),
            });
            let gradients =
                network.backward(&trace, &Vec::from_iter(doutputs.map(<[_]>::to_vec)), &Vec::from_iter(dfinal));

            for (slot, state) in gradients.initial_states.iter().enumerate() {
                hidden[place(slot, spec.state_size())].copy_from_slice(&state.hidden);
                cell[place(slot, spec.cell_size())].copy_from_slice(&state.cell);
            }
            input.extend(gradients.inputs.concat());
            input.resize((index + 1) * steps * spec.token_size(), 0.0);
            attention.extend(gradients.attention);
            attention.resize((index + 1) * steps, 0.0);
            for (role, sums) in weights.iter_mut().enumerate() {
                let terms =
                    Vec::from_iter(gradients.tensors.iter().filter_map(|tensors| tensors.parts()[role]).flatten());
                sums.resize(terms.len(), 0.0);
                sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
            }
        }
        name([input, attention, hidden, cell].into_iter().chain(weights))
    }

    /// Takes the step on every instruction set.
    #[track_caller]
    pub fn assert_matches_reference(&self, model: &Model, sequences: &Sequences) {
        let (expected, weights) = (self.expected(model, sequences), model.weights());
        for isa in isas() {
            for ((name, found), (_, expected)) in
                self.run(&trainable(model, isa), &weights, sequences).iter().zip(&expected)
            {
                let context =
                    format_args!("the gradient of {name} on {isa}, {:?}, {self:?}, {sequences}", model.convention);
                // A gradient that is a small difference of larger terms has their rounding errors.
                assert_close(found, expected, TOLERANCE * largest(expected).max(0.01), context);
            }
        }
    }
}

fn name<T>(parts: impl Iterator<Item = Vec<T>>) -> Named<T> {
    let names = ["input", "attention", "initial h", "initial c"].map(str::to_owned);
    names.into_iter().chain(Role::ALL.iter().map(Role::to_string)).zip(parts).collect()
}

/// The masks are a promise too: a seed must drop the same values in every release.
pub fn dropout_factor((probability, seed): (f32, u64), place: [usize; 4], column: usize) -> f64 {
    let mix = |mut bits: u64| {
        for (shift, factor) in [(30, 0xbf58_476d_1ce4_e5b9), (27, 0x94d0_49bb_1331_11eb), (31, 1)] {
            bits = (bits ^ (bits >> shift)).wrapping_mul(factor);
        }
        bits
    };
    let draw = |key: u64, index: usize| mix(key.wrapping_add((index as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15)));
    let bits = (draw(place.into_iter().fold(mix(seed), draw), column / 2) >> (32 * (column % 2))) as u32;
    if f64::from(bits) / 2_f64.powi(32) < probability.into() { 0.0 } else { 1.0 / (1.0 - f64::from(probability)) }
}

pub fn trainable(model: &Model, isa: Isa) -> Rnn {
    model.rnn(isa).trainable().unwrap()
}

pub fn largest(values: &[f64]) -> f64 {
    values.iter().fold(0.0, |largest, value| value.abs().max(largest))
}

#[track_caller]
pub fn assert_same_gradients(found: &[(String, Vec<f32>)], expected: &[(String, Vec<f32>)], context: impl Display) {
    for ((name, found), (_, expected)) in found.iter().zip(expected) {
        assert_same_bits(found, expected, format_args!("the gradient of {name}, {context}"));
    }
}
