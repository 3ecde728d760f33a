//! The loop over time, and a single step on weights that are not packed.
//!
//! It uses `layer`, `ops` and what those do.

pub(crate) mod block;
pub(crate) mod cached_calls;
pub(crate) mod single_step;
pub(crate) mod time_loop;
