//! Timing a stack of cells through the engine's public interface.

use std::hint::black_box;
use std::iter;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use fastrand::Rng;
use recurra::{
    Backward, Batch, Cell, Convention, Direction, Element, Forward, Gradients, Precision, Rnn, Spec, Tape, Weights,
    Workspace, bf16,
};

use super::{Measurement, single_step, timer};
use crate::device::Device;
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

    /// Time a training step: forward, and backward to the input, the initial state and the weights
    #[arg(long)]
    train: bool,

    /// Time the single-step cell, which reads f32 weights as they are
    #[arg(long, conflicts_with_all = ["layers", "bidirectional", "steps", "train", "dtype"])]
    unpacked: bool,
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

    /// The steps and the rows of a call.
    #[cfg(feature = "gpu")]
    pub(super) fn extent(&self) -> [usize; 2] {
        [self.steps, self.batch]
    }

    /// The operations in the products of a call. Backward has two products for each one of forward.
    pub(super) fn flops(&self) -> f64 {
        (if self.train { 6.0 } else { 2.0 }) * self.weights() * self.steps as f64 * self.batch as f64
    }

    pub(super) fn random_stack(&self, rng: &mut Rng) -> Result<(Spec, Weights<'static>)> {
        // Each tensor may fit although all do not, so first ask for room for them and their copies at once.
        let bytes = if self.train { 4.0 } else { 2.0 } * self.weights() * size_of::<f32>() as f64;
        let fits = Vec::<u8>::new().try_reserve_exact(bytes as usize).is_ok();
        ensure!(fits, "the weights need {:.0} GB, which do not fit in memory", bytes / 1e9);

        let spec = Spec::new(self.cell, self.input_size, self.hidden_size);
        let spec = spec.with_layers(self.layers).with_direction(self.direction());
        // PyTorch's initial range, in which states neither blow up nor die away.
        let bound = (self.hidden_size as f32).sqrt().recip();
        Ok((spec, Weights::from_fn(&spec, Convention::OneDnn, || non_zero(rng, bound))?))
    }

    fn pack(&self, precision: Precision, rng: &mut Rng) -> Result<(Rnn, Option<Gradients<'static>>)> {
        let (spec, weights) = self.random_stack(rng)?;
        let rnn = Rnn::with_options(&spec, &weights, precision)?;
        Ok(if self.train { (rnn.trainable()?, Some(Gradients::zeros_like(&weights)?)) } else { (rnn, None) })
    }
}

/// A call's arrays, or their gradients. Those that the cell does not have are `None`.
pub(super) struct Arrays<Data = f32, CellState = f32> {
    pub(super) input: Vec<Data>,
    pub(super) output: Vec<Data>,
    /// The initial state and the final one.
    pub(super) hidden: [Vec<Data>; 2],
    pub(super) cell: Option<[Vec<CellState>; 2]>,
    pub(super) attention: Option<Vec<Data>>,
}

/// A type that random values can be rounded to.
pub trait BenchElement: Element {
    fn nearest(value: f32) -> Self;
}

impl BenchElement for f32 {
    fn nearest(value: f32) -> Self {
        value
    }
}

impl BenchElement for bf16 {
    fn nearest(value: f32) -> Self {
        Self::from_f32(value)
    }
}

impl<Data: BenchElement, CellState: BenchElement> Arrays<Data, CellState> {
    pub(super) fn random(args: &Args, rng: &mut Rng) -> Result<Self> {
        let &Args { cell, input_size, hidden_size, layers, batch: rows, steps, .. } = args;
        let directions = args.direction().count();
        let state = [layers, directions, rows, hidden_size];
        Ok(Self {
            input: random(&[steps, rows, input_size], rng)?,
            output: random(&[steps, rows, directions, hidden_size], rng)?,
            hidden: [random(&state, rng)?, random(&state, rng)?],
            cell: if cell.kind().has_cell_state() { Some([random(&state, rng)?, random(&state, rng)?]) } else { None },
            attention: cell.kind().has_attention().then(|| filled(&[steps, rows], || rng.f32())).transpose()?,
        })
    }

    /// Has `finish` make a call that reads an input and an initial state, and writes every output and the final state.
    #[inline]
    fn call(
        &mut self,
        rnn: &Rnn,
        args: &Args,
        finish: impl FnOnce(Forward, &Batch) -> Result<(), recurra::Error>,
    ) -> Result<(), recurra::Error> {
        let mut batch = Batch::time_major(black_box(&self.input), args.steps, args.batch);
        if let Some(attention) = &self.attention {
            batch = batch.with_attention(attention);
        }
        let [h_0, h_n] = &mut self.hidden;
        let mut call = rnn.forward(&batch).initial_hidden(h_0).output(black_box(&mut self.output)).final_hidden(h_n);
        if let Some([c_0, c_n]) = &mut self.cell {
            call = call.initial_cell(c_0).final_cell(c_n);
        }
        finish(call, &batch)
    }
}

impl Arrays {
    /// Has `call` read these gradients of the output and the final state, and write all the others.
    fn as_gradients<'a, 'g>(&'a mut self, call: Backward<'a, 'g>) -> Backward<'a, 'g> {
        let [h_0, h_n] = &mut self.hidden;
        let mut call = call.output(black_box(&self.output)).final_hidden(h_n).initial_hidden(h_0);
        if let Some([c_0, c_n]) = &mut self.cell {
            call = call.final_cell(c_n).initial_cell(c_0);
        }
        if let Some(attention) = &mut self.attention {
            call = call.attention(attention);
        }
        call.input(black_box(&mut self.input))
    }
}

/// Arrays are of `bf16` wherever the precision allows it.
pub fn measure(
    args: &Args,
    precision: Precision,
    threads: usize,
    device: &Device,
    duration: Duration,
) -> Result<Measurement> {
    #[cfg(feature = "gpu")]
    if device.is_forced() {
        ensure!(!args.train && !args.unpacked, "--train and --unpacked are not supported on a GPU; use --device cpu");
        return super::resident::measure(args, precision, device, duration);
    }
    if args.unpacked {
        return single_step::measure(args.cell, [args.batch, args.input_size, args.hidden_size], duration);
    }
    let measure = match precision {
        Precision::Bf16 => measure_with::<bf16, f32>,
        Precision::Bf16Cell => measure_with::<bf16, bf16>,
        _ => measure_with::<f32, f32>,
    };
    measure(
        args,
        precision,
        &mut Workspace::new().with_threads(threads).with_accelerator(device.accelerator()),
        duration,
    )
}

fn measure_with<Data: BenchElement, CellState: BenchElement>(
    args: &Args,
    precision: Precision,
    workspace: &mut Workspace,
    duration: Duration,
) -> Result<Measurement> {
    let mut rng = Rng::with_seed(0);
    let (rnn, weight_gradients) = args.pack(precision, &mut rng)?;
    let mut arrays = Arrays::<Data, CellState>::random(args, &mut rng)?;

    let timing = if let Some(mut weights) = weight_gradients {
        let (mut gradients, mut tape) = (Arrays::random(args, &mut rng)?, Tape::new());
        timer::measure(duration, || {
            arrays.call(&rnn, args, |forward, batch| {
                forward.record(&mut tape).run(workspace)?;
                gradients.as_gradients(rnn.backward(batch, &tape)).weights(black_box(&mut weights)).run(workspace)
            })
        })?
    } else {
        timer::measure(duration, || arrays.call(&rnn, args, |forward, _| forward.run(workspace)))?
    };
    Ok(Measurement {
        timing,
        flops: args.flops(),
        kernels: (0..args.layers).filter_map(|layer| rnn.kernel(layer)).collect(),
        profile: None,
    })
}

/// A value of either sign, whose magnitude is between a hundredth of `bound` and `bound`.
fn non_zero(rng: &mut Rng, bound: f32) -> f32 {
    let magnitude = bound * (0.01 + 0.99 * rng.f32());
    if rng.bool() { magnitude } else { -magnitude }
}

pub fn random<T: BenchElement>(shape: &[usize], rng: &mut Rng) -> Result<Vec<T>> {
    filled(shape, || non_zero(rng, 0.5))
}

fn filled<T: BenchElement>(shape: &[usize], value: impl FnMut() -> f32) -> Result<Vec<T>> {
    let length = shape.iter().copied().fold(1, usize::saturating_mul);
    let mut values = Vec::new();
    values.try_reserve_exact(length).with_context(|| format!("an array of shape {shape:?} does not fit in memory"))?;
    values.extend(iter::repeat_with(value).take(length).map(T::nearest));
    Ok(values)
}
