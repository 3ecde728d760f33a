//! GuitarML's network: an LSTM, a linear head and a skip connection, `y = w · h + b + x`.

use anyhow::Result;
use fastrand::Rng;
use recurra::{Batch, Cell, Convention, Gradients, Rnn, Role, Spec, Stream, Tape, Weights, Workspace};
use serde_json::{Value, json};

use crate::take::Take;

pub struct Amp {
    /// The optimiser changes these, and `rnn` is repacked from them.
    weights: Weights<'static>,
    gradients: Gradients<'static>,
    rnn: Rnn,
    /// `w`, and then `b`.
    head: Vec<f32>,
    head_gradient: Vec<f32>,
    tape: Tape<'static>,
    workspace: Workspace<'static>,
    /// A batch's `h`, and then the gradient of that.
    hidden: Vec<f32>,
}

impl Amp {
    /// Random weights, in PyTorch's initial range.
    pub fn new(hidden_size: usize, threads: usize, rng: &mut Rng) -> Result<Self> {
        let mut random = || (2.0 * rng.f32() - 1.0) / (hidden_size as f32).sqrt();
        let spec = Spec::new(Cell::lstm(), 1, hidden_size);
        let weights = Weights::from_fn(&spec, Convention::PyTorch, &mut random)?;
        Ok(Self {
            gradients: Gradients::zeros_like(&weights)?,
            rnn: Rnn::new(&spec, &weights)?.trainable()?,
            weights,
            head: (0..=hidden_size).map(|_| random()).collect(),
            head_gradient: vec![0.0; hidden_size + 1],
            tape: Tape::new(),
            workspace: Workspace::new().with_threads(threads),
            hidden: Vec::new(),
        })
    }

    /// Returns the loss on `rows` time-major `clips`, and keeps its gradients. It is the mean square error after the
    /// first `settle` steps, over the target's `power`.
    pub fn find_gradients(&mut self, clips: &Take, rows: usize, settle: usize, power: f32) -> Result<f32> {
        let (size, tokens) = (self.rnn.spec().hidden_size(), clips.dry.len());
        let batch = Batch::time_major(&clips.dry, tokens / rows, rows);
        self.hidden.resize(tokens * size, 0.0);
        self.rnn.forward(&batch).output(&mut self.hidden).record(&mut self.tape).run(&mut self.workspace)?;

        let (mut loss, scale) = (0.0, 1.0 / (power * (tokens - settle * rows) as f32));
        self.head_gradient.fill(0.0);
        for (token, hidden) in self.hidden.chunks_mut(size).enumerate() {
            let error = if token < settle * rows {
                0.0
            } else {
                output(&self.head, hidden, clips.dry[token]) - clips.wet[token]
            };
            let slope = 2.0 * scale * error;
            loss += scale * error * error;
            self.head_gradient[size] += slope;
            for ((h, weight), gradient) in hidden.iter_mut().zip(&self.head).zip(&mut self.head_gradient) {
                *gradient += slope * *h;
                *h = slope * weight;
            }
        }

        self.rnn
            .backward(&batch, &self.tape)
            .output(&self.hidden)
            .weights(&mut self.gradients)
            .run(&mut self.workspace)?;
        Ok(loss)
    }

    /// Gives `optimise` each parameter with its gradient, and then takes up the changes.
    pub fn update(&mut self, optimise: impl FnOnce(Vec<(&mut f32, f32)>)) -> Result<()> {
        let values = self.weights.iter_mut().flat_map(|(_, values)| values).chain(&mut self.head);
        let slopes = self.gradients.iter().flat_map(|(_, slopes)| slopes).chain(&self.head_gradient);
        optimise(values.zip(slopes.copied()).collect());
        Ok(self.rnn.repack(&self.weights)?)
    }

    /// The output for one long input.
    pub fn play(&self, dry: &[f32]) -> Result<Vec<f32>> {
        const BLOCK: usize = 1024;
        let (size, mut stream) = (self.rnn.spec().hidden_size(), Stream::new(&self.rnn, 1)?);
        let (mut hidden, mut wet) = (vec![0.0; BLOCK * size], Vec::with_capacity(dry.len()));
        for block in dry.chunks(BLOCK) {
            stream.process(block, &mut hidden[..block.len() * size])?;
            wet.extend(block.iter().zip(hidden.chunks(size)).map(|(&x, hidden)| output(&self.head, hidden, x)));
        }
        Ok(wet)
    }

    /// The model for signals that were multiplied by `gain` for training.
    pub fn to_json(&self, sample_rate: u32, gain: f32) -> Value {
        let size = self.rnn.spec().hidden_size();
        // By way of text, so that each number has only the digits of an f32.
        let vector =
            |values: &[f32]| Value::from_iter(values.iter().map(|value| value.to_string().parse::<f64>().ok()));
        let matrix = |values: &[f32], columns: usize| Value::from_iter(values.chunks(columns).map(vector));
        let tensor = |role| self.weights.stacked(role).unwrap_or_default();
        let input: Vec<_> = tensor(Role::Input).iter().map(|weight| weight * gain).collect();
        let head: Vec<_> = self.head.iter().map(|weight| weight / gain).collect();
        json!({
            "model_data": {
                "model": "SimpleRNN",
                "unit_type": "LSTM",
                "input_size": 1,
                "hidden_size": size,
                "output_size": 1,
                "num_layers": 1,
                "skip": 1,
                "bias_fl": true,
                "sample_rate": sample_rate,
            },
            "state_dict": {
                "rec.weight_ih_l0": matrix(&input, 1),
                "rec.weight_hh_l0": matrix(&tensor(Role::Recurrent), size),
                "rec.bias_ih_l0": vector(&tensor(Role::Bias)),
                "rec.bias_hh_l0": vector(&tensor(Role::RecurrentBias)),
                "lin.weight": matrix(&head[..size], size),
                "lin.bias": vector(&head[size..]),
            },
        })
    }
}

fn output(head: &[f32], hidden: &[f32], x: f32) -> f32 {
    hidden.iter().zip(head).map(|(h, weight)| h * weight).sum::<f32>() + head[hidden.len()] + x
}
