//! The public calls of a training step. Each checks its arguments, and hands them to `driver`.
//!
//! It uses `run`, as a recording is a forward call.

pub(crate) mod backward;
pub(crate) mod recording;
