//! Runs the checked calls of a training step.
//!
//! ```text
//! call      shared among threads by rows, in *ways* that each sum their own gradient of the weights
//!  band      up to 96 rows of a way, through every pass; shared by direction
//!   scan      one direction of a pass: all the layers, or one if directions merge between them
//!    span      a few hundred tokens, through each layer in turn; one product each for the weights and the input
//!     block     steps in which no row ends or is reset; one call of a kernel's loop over time
//! ```
//!
//! Backward goes through the same bands as forward, so it finds each token on the tape by its step and its row.

mod backward;
mod backward_scan;
pub(crate) mod dropout;
mod forward;
mod forward_scan;
mod job;
mod plan;
mod sums;
pub(crate) mod tape;
mod tape_header;
mod tape_layout;

pub(crate) use backward::{Flow, backward};
pub(crate) use forward::{TapeEntry, edit, record};
pub use plan::TrainingSize;
pub(crate) use plan::{RecordingOptions, size};
pub(crate) use tape_header::TapeHeader;
