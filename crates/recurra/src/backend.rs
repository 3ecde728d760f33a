//! What a back end or a binding in another crate needs of the engine. It is internal, and has no stable interface.

use std::fmt::Display;
use std::sync::Arc;

pub use recurra_kernels::GuestWorker;
use recurra_kernels::{Arithmetic, LayerShape, OutOfMemory, ThreadPool};

use crate::batch::layout::Extent;
use crate::driver::useful_threads;
use crate::error::{Error, Result};
pub use crate::weights::packed::Identity;
pub use crate::workspace::accelerator::{Device, Load, Request};
use crate::{Accelerator, Batch, Convention, Rnn, Spec, Workspace};

pub fn accelerator(device: Arc<dyn Device>) -> Accelerator {
    Accelerator(device)
}

/// The most threads that a call of this size would use.
pub fn threads_for(rnn: &Rnn, steps: usize, rows: usize, tokens: usize) -> usize {
    useful_threads(rnn, Extent { steps, rows, tokens }).max(1)
}

/// Has `workspace` give its work to guest workers, which threads of another pool are to serve, until they are dismissed.
pub fn invite_guests(workspace: &mut Workspace, threads: usize) -> Vec<GuestWorker> {
    let guests;
    ((workspace.pool, guests), workspace.limits.threads) = (ThreadPool::of_guests(threads), threads);
    guests
}

/// Lets the threads that serve the guest workers of `workspace` go.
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
    (0..spec.slots()).map(move |slot| convention.layer_shape(spec, slot, Arithmetic::F32))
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

/// The input that `batch` holds.
pub fn input<'a>(batch: &Batch<'a>) -> Result<&'a [f32]> {
    batch.input.floats("the input")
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
        let attention = batch.attention.map(|values| values.floats("the attention")).transpose()?;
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
