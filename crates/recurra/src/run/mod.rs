//! The public calls of inference. Each checks its arguments, and hands them to `driver` or to a kernel.
//!
//! It uses everything but `train`.

pub(crate) mod calibration;
pub(crate) mod dense;
pub(crate) mod forward;
pub(crate) mod single_step;
pub(crate) mod stream;
