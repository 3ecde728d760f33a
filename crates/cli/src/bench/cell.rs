//! Timing a stack of cells through the engine's public interface.

use std::hint::black_box;
use std::iter;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use fastrand::Rng;
use recurra::{Batch, Cell, Convention, Direction, Rnn, Spec, Weights, Workspace};

use super::{Measurement, timer};
use crate::options::count;

/// The stack and the size of a call.
#[derive(clap::Args)]
#[group(id = "stack", requires_all = ["cell", "input_size", "hidden_size"])]
#[command(next_help_heading = "A stack with random weights")]
pub struct Args {
    /// gru resets before the product; gru-lbr is PyTorch's GRU
    #[arg(long, required = false, value_parser = cell_parser())]
    cell: Cell,

    /// Values in a step of the input
    #[arg(long, required = false, value_name = "I", value_parser = count)]
    input_size: usize,

    /// Values in the state of a layer
    #[arg(long, required = false, value_name = "H", value_parser = count)]
    hidden_size: usize,

    /// Layers in the stack
    #[arg(long, value_name = "L", default_value_t = 1, value_parser = count)]
    layers: usize,

    /// Run both directions, and concatenate them after every layer
    #[arg(long)]
    bidirectional: bool,

    /// Sequences in a call
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = count)]
    batch: usize,

    /// Steps in a call
    #[arg(long, value_name = "T", default_value_t = 1, value_parser = count)]
    steps: usize,
}

fn cell_parser() -> impl TypedValueParser<Value = Cell> {
    PossibleValuesParser::new(Cell::NAMED.iter().map(|&(name, _)| name)).try_map(|name| name.parse::<Cell>())
}

impl Args {
    fn direction(&self) -> Direction {
        if self.bidirectional { Direction::Concat } else { Direction::Forward }
    }

    /// Values in all the matrices. The sizes are the user's, so the count is in a type that cannot overflow.
    fn weights(&self) -> f64 {
        let [input, hidden, layers, directions, gates] =
            [self.input_size, self.hidden_size, self.layers, self.direction().count(), self.cell.kind().gates()]
                .map(|size| size as f64);
        let columns = (input + hidden) + (layers - 1.0) * (directions * hidden + hidden);
        directions * gates * hidden * columns
    }

    fn pack(&self, rng: &mut Rng) -> Result<Rnn> {
        // Each tensor may fit although all do not, so first ask for room for them and their packed copy at once.
        let bytes = 2.0 * self.weights() * size_of::<f32>() as f64;
        let fits = Vec::<u8>::new().try_reserve_exact(bytes as usize).is_ok();
        ensure!(fits, "the weights need {:.0} GB, which do not fit in memory", bytes / 1e9);

        let spec = Spec::new(self.cell, self.input_size, self.hidden_size);
        let spec = spec.with_layers(self.layers).with_direction(self.direction());
        // PyTorch's initial range, in which states neither blow up nor die away.
        let bound = (self.hidden_size as f32).sqrt().recip();
        Ok(Rnn::new(&spec, &Weights::from_fn(&spec, Convention::OneDnn, || non_zero(rng, bound))?)?)
    }
}

/// Times calls that read an input and an initial state, and write every step's output and the final state.
pub fn measure(args: &Args, threads: usize, duration: Duration) -> Result<Measurement> {
    let &Args { cell, input_size, hidden_size, layers, batch: rows, steps, .. } = args;
    let mut rng = Rng::with_seed(0);
    let rnn = args.pack(&mut rng)?;

    let directions = args.direction().count();
    let state_shape = [layers, directions, rows, hidden_size];
    let mut random = |shape: &[usize]| filled(shape, || non_zero(&mut rng, 0.5));
    let (input, mut output) = (random(&[steps, rows, input_size])?, random(&[steps, rows, directions, hidden_size])?);
    let (h_0, mut h_n) = (random(&state_shape)?, random(&state_shape)?);
    let mut cell_states =
        if cell.kind().has_cell_state() { Some((random(&state_shape)?, random(&state_shape)?)) } else { None };
    let attention = cell.kind().has_attention().then(|| filled(&[steps, rows], || rng.f32())).transpose()?;
    let mut workspace = Workspace::new().with_threads(threads);

    let timing = timer::measure(duration, || {
        let mut batch = Batch::time_major(black_box(&input), steps, rows);
        if let Some(attention) = &attention {
            batch = batch.with_attention(attention);
        }
        let mut call = rnn.forward(&batch).initial_hidden(&h_0).output(black_box(&mut output)).final_hidden(&mut h_n);
        if let Some((c_0, c_n)) = &mut cell_states {
            call = call.initial_cell(c_0).final_cell(c_n);
        }
        call.run(&mut workspace)
    })?;
    let kernels = (0..layers).filter_map(|layer| rnn.kernel(layer)).collect();
    Ok(Measurement { timing, flops: 2.0 * args.weights() * steps as f64 * rows as f64, kernels })
}

/// A value of either sign, whose magnitude is between a hundredth of `bound` and `bound`.
fn non_zero(rng: &mut Rng, bound: f32) -> f32 {
    let magnitude = bound * (0.01 + 0.99 * rng.f32());
    if rng.bool() { magnitude } else { -magnitude }
}

fn filled(shape: &[usize], value: impl FnMut() -> f32) -> Result<Vec<f32>> {
    let length = shape.iter().copied().fold(1, usize::saturating_mul);
    let mut values = Vec::new();
    values.try_reserve_exact(length).with_context(|| format!("an array of shape {shape:?} does not fit in memory"))?;
    values.extend(iter::repeat_with(value).take(length));
    Ok(values)
}
