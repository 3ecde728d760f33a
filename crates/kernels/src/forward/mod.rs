//! The loop over time, and a single step on weights that are not packed.
//!
//! [`block`] checks a call, and [`strategy`] picks the way to run it. The module uses `layer`, `ops` and what those do.

pub(crate) mod block;
mod cached_calls;
pub(crate) mod single_step;
mod strategy;
mod tiled;
mod time_loop;
