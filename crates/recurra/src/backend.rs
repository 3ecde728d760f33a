//! What a back end or a binding in another crate needs of the engine. It is internal, and has no stable interface.

use std::fmt::{Debug, Display};
use std::sync::Arc;

pub use recurra_kernels::GuestWorker;
use recurra_kernels::{Arithmetic, LayerShape, OutOfMemory, ThreadPool};

use crate::driver::{Extent, useful_threads};
use crate::element::{Destination, Source};
use crate::error::{Error, Result};
pub use crate::rnn::Identity;
use crate::{Accelerator, Batch, Convention, Padding, Rnn, Spec, State, Workspace};

/// What stands behind an [`Accelerator`].
pub trait Device: Debug + Send + Sync {
    /// Whether leaving recurrent work to the CPU would go against the user's choice.
    fn is_forced(&self) -> bool;

    /// Whether it wants a call. The CPU runs the others.
    fn takes(&self, rnn: &Rnn, load: Load) -> Result<bool>;

    /// Checks and runs a call that it has taken.
    fn run(&self, request: Request) -> Result<()>;
}

/// The size of a call.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    pub steps: usize,
    pub rows: usize,
    /// Those that the CPU could use.
    pub threads: usize,
    /// Multiply-adds for one token.
    pub token_work: usize,
}

/// The parts of a [`Forward`](crate::Forward) call, unchecked.
pub struct Request<'a> {
    pub rnn: &'a Rnn,
    pub batch: &'a Batch<'a>,
    pub load: Load,
    pub padding: Padding,
    pub output_strides: Option<[usize; 2]>,
    pub state: Option<&'a mut State>,
    /// `h` and `c`.
    pub initial: [Option<&'a [f32]>; 2],
    /// The output, `h` and `c`.
    pub results: [Option<&'a mut [f32]>; 3],
}

pub fn accelerator(device: Arc<dyn Device>) -> Accelerator {
    Accelerator(device)
}

/// Checks that `what`, which only the CPU can do, has not been asked of another device.
pub fn require_cpu(workspace: &Workspace, what: &str) -> Result<()> {
    match &workspace.accelerator {
        Some(Accelerator(device)) if device.is_forced() => {
            Err(Error::unsupported(format_args!("{what} on a GPU"), "run it on the CPU"))
        }
        _ => Ok(()),
    }
}

/// The most threads that a call of this size would use.
pub fn threads_for(rnn: &Rnn, steps: usize, rows: usize, tokens: usize) -> usize {
    useful_threads(rnn, Extent { steps, rows, tokens }).max(1)
}

/// Has `workspace` use the threads that will serve the seats, for as long as its team is not replaced again.
pub fn seat_guests(workspace: &mut Workspace, threads: usize) -> Vec<GuestWorker> {
    let seats;
    ((workspace.pool, seats), workspace.limits.threads) = (ThreadPool::of_guests(threads), threads);
    seats
}

/// Lets the threads in the seats of `workspace` go.
pub fn dismiss_guests(workspace: &mut Workspace) {
    workspace.pool = ThreadPool::default();
}

pub fn out_of_memory(failure: OutOfMemory) -> Error {
    Error::out_of_memory(failure)
}

pub fn device_error(message: impl Display) -> Error {
    Error::Device { message: message.to_string() }
}

pub fn invalid(what: impl Display, expected: impl Display, found: impl Display) -> Error {
    Error::invalid(what, expected, found)
}

pub fn unsupported(what: impl Display, reason: impl Display) -> Error {
    Error::unsupported(what, reason)
}

pub fn check_len(what: impl Display, shape: &[usize], found: usize) -> Result<()> {
    crate::error::check_len(what, shape, found)
}

pub fn check(spec: &Spec) -> Result<()> {
    spec.check()
}

/// The shape of each slot of a checked stack.
pub fn shapes(spec: &Spec, convention: Convention) -> impl Iterator<Item = LayerShape> {
    (0..spec.slots()).map(move |slot| spec.shape(slot, convention, Arithmetic::F32))
}

/// How one direction of a stack meets its arrays.
#[derive(Clone, Copy)]
pub struct Side {
    pub is_reverse: bool,
    /// Where its values start in a token of input, and of output.
    pub columns: [usize; 2],
    /// The layers that it takes tokens through before it has seen all steps.
    pub pass_layers: usize,
}

impl Side {
    pub fn new(spec: &Spec, direction: usize) -> Self {
        let columns = [spec.input_column(direction), spec.output_column(direction)];
        Self { is_reverse: spec.is_reverse(direction), columns, pass_layers: spec.pass_layers() }
    }
}

/// A token that has a place in the layout.
pub struct Token {
    /// Its first value in the input and in the output.
    pub input: usize,
    pub output: usize,
    /// Its number among the tokens.
    pub index: usize,
    pub is_real: bool,
    pub reset: bool,
    pub attention: f32,
}

/// A checked batch, whose input may lie elsewhere.
pub struct Tokens<'a> {
    batch: &'a Batch<'a>,
    attention: Option<&'a [f32]>,
    widths: [usize; 2],
    output_strides: Option<[usize; 2]>,
    pub steps: usize,
    pub rows: usize,
    pub len: usize,
}

pub(crate) fn floats<'a>(what: &str, values: Source<'a>) -> Result<&'a [f32]> {
    let Source::F32(values) = values else { return Err(Error::invalid(what, "values of f32", "a narrower type")) };
    Ok(values)
}

pub(crate) fn floats_mut<'a>(what: &str, values: Destination<'a>) -> Result<&'a mut [f32]> {
    let Destination::F32(values) = values else { return Err(Error::invalid(what, "values of f32", "a narrower type")) };
    Ok(values)
}

/// The input that `batch` holds.
pub fn input<'a>(batch: &Batch<'a>) -> Result<&'a [f32]> {
    floats("the input", batch.input)
}

impl<'a> Tokens<'a> {
    /// For arrays of `input` and `output` values.
    pub fn new(
        spec: &Spec,
        batch: &'a Batch<'a>,
        input: usize,
        output: Option<usize>,
        output_strides: Option<[usize; 2]>,
    ) -> Result<Self> {
        let (extent, widths) = (batch.check_for(spec, input)?, [spec.input_size(), spec.output_size()]);
        batch.check_writable("the output", output, widths[1], output_strides)?;
        let attention = batch.attention.map(|values| floats("the attention", values)).transpose()?;
        Ok(Self {
            batch,
            attention,
            widths,
            output_strides,
            steps: extent.steps,
            rows: extent.rows,
            len: extent.tokens,
        })
    }

    /// The row of the states that each row of the batch has, if they are not its own. They are not checked.
    pub fn state_rows(&self) -> Option<&'a [usize]> {
        self.batch.state_rows
    }

    pub fn get(&self, step: usize, row: usize) -> Option<Token> {
        let batch = self.batch;
        let index = (step < batch.span(row)).then(|| batch.places(1, None).at(step, row))?;
        Some(Token {
            input: batch.input_places(self.widths[0]).at(step, row),
            output: batch.places(self.widths[1], self.output_strides).at(step, row),
            index,
            is_real: batch.length(row).is_none_or(|length| step < length) && batch.mask.is_none_or(|mask| mask[index]),
            reset: batch.resets.is_some_and(|resets| resets[index]),
            attention: self.attention.map_or(0.0, |values| values[index]),
        })
    }
}
