//! The loop back through time, and the gradients of the weights and the input that follow from it.
//!
//! It uses `layer` and what that does, and nothing of `forward`.

pub(crate) mod gradients;
pub(crate) mod single_step;
pub(crate) mod time_loop;
