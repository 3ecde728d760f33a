//! What a back end or a binding in another crate needs of the engine. It is internal, and has no stable interface.
//!
//! It may use any other module.

mod schedule;
mod unpacked;

use std::fmt::Display;
use std::sync::Arc;

use recurra_kernels::{Arithmetic, LayerShape, OutOfMemory, ThreadPool};
pub use recurra_kernels::{GuestWorker, Team};

pub use self::schedule::{ArraySizes, DeviceSchedule, Token};
pub use self::unpacked::{LayerArrays, UnpackedCall, UnpackedGradients, UnpackedStack};
use crate::batch::layout::Extent;
use crate::driver::useful_threads;
use crate::error::{Error, Result};
pub use crate::weights::packed::WeakRnn;
pub use crate::workspace::accelerator::{Backend, Load, Request};
use crate::{Accelerator, Batch, Convention, Rnn, Spec, Workspace};

pub fn accelerator(device: Arc<dyn Backend>) -> Accelerator {
    Accelerator(device)
}

/// The most threads that a call of this size would use.
pub fn threads_for(rnn: &Rnn, steps: usize, rows: usize, tokens: usize) -> usize {
    useful_threads(rnn, Extent { steps, rows, tokens }).max(1)
}

/// Has `workspace` give its work to guest workers, which threads of another pool are to serve, until they are
/// dismissed.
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

/// The layers that one direction takes tokens through before it has seen all steps.
pub fn pass_layers(spec: &Spec) -> usize {
    spec.pass_layers()
}

/// The input that `batch` holds.
pub fn input<'a>(batch: &Batch<'a>) -> Result<&'a [f32]> {
    batch.input.floats("the input")
}
