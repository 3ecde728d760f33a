//! The steps that operators are made of. Each is a method of the [`Planner`](super::plan::Planner).
//!
//! A step settles its loops, strides and kernels while it is planned, and leaves a closure that only runs them.

pub(super) mod copy;
mod index;
mod pointwise;
mod product;
pub(super) mod recurrent;
mod reduce;
pub(super) mod window;
