//! Runs a checked call. Layers, layouts, lengths and directions are all data here: only the kernels are generic.
//!
//! ```text
//! call     one pass over all the layers, or one for each layer if directions merge between them
//!  pass     shared among threads by direction, then by rows
//!   scan     one direction of a band of rows, whose states stay in scratch from the first step to the last
//!    chunk    a few steps: gathered, taken through each layer's kernels in turn, and scattered
//! ```
//!
//! A stream's [short] calls skip all that. It is safe code, and uses `schedule` and what that does.

mod call;
mod inference;
mod output;
mod pass;
mod plan;
mod ports;
mod scan;
mod short;
mod sink;
mod states;
pub(crate) mod training;

pub(crate) use call::CheckedCall;
pub(crate) use inference::run;
pub(crate) use plan::{InferencePlan, useful_threads};
pub(crate) use ports::{Initial, Ports, StatePort};
pub use short::ShortCalls;
pub(crate) use sink::Sink;
