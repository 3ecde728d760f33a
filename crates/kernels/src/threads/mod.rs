//! A fork-join thread pool that is cheap enough to use at every time step, and even partitions of work.
//!
//! It uses nothing else in the crate.

pub(crate) mod cores;
pub(crate) mod partition;
pub(crate) mod pool;
pub(crate) mod sync;
pub(crate) mod worker;
