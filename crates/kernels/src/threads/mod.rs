//! A fork-join thread pool that is cheap enough to use at every time step, and even partitions of work.
//!
//! It uses only the floating-point mode of `simd`, in which each part of a job runs.

pub(crate) mod partition;
pub(crate) mod pool;
pub(crate) mod sync;
pub(crate) mod worker;
