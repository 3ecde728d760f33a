//! Recurra's recurrent layers on a GPU, through [wgpu]: Vulkan, Metal or DX12.
//!
//! A [`Context`] holds a stack's weights on the device. Its calls take the engine's own [`Batch`](recurra::Batch), and
//! each of their arrays may be a slice or part of a buffer of yours. An [`Offload`] instead takes the calls of the CPU
//! engine, and so runs the recurrent layers of whole models.
//!
//! ```no_run
//! use recurra::{Batch, Cell, Convention, Spec, State, Weights};
//! use recurra_gpu::{Context, Gpu, Options, Workspace};
//!
//! let spec = Spec::new(Cell::lstm(), 8, 32);
//! let weights = Weights::from_fn(&spec, Convention::PyTorch, || 0.01)?;
//! let gpu = Gpu::new()?;
//! let context = Context::new(&gpu, &spec, &weights, Options::new())?;
//!
//! let (input, mut output) = (vec![1.0; 100 * 4 * 8], vec![0.0; 100 * 4 * 32]);
//! let (batch, mut state) = (Batch::time_major(&input, 100, 4), State::new(&spec, 4)?);
//! context.forward(&batch).output(&mut output[..]).state(&mut state).run(&mut Workspace::new(&gpu)?)?;
//! # Ok::<(), recurra_gpu::Error>(())
//! ```

#![forbid(unsafe_code)]

mod array;
mod context;
mod device;
mod driver;
mod equations;
mod error;
mod forward;
mod geometry;
mod kernel;
mod layer;
mod lstm_stages;
mod offload;
mod options;
mod race;
#[cfg(test)]
mod translation;
mod tuning;
mod workspace;

pub use array::{Input, ON_DEVICE, Output};
pub use context::Context;
pub use device::Gpu;
pub use error::Error;
pub use forward::Forward;
pub use kernel::Kernel;
pub use lstm_stages::{GateProduct, LstmGates};
pub use offload::Offload;
pub use options::Options;
pub use tuning::Tuning;
pub use wgpu;
pub use workspace::Workspace;
