//! What a call works with: scratch memory, threads, and perhaps another device.
//!
//! It uses `batch` and `weights` only to describe a call to that device.

pub(crate) mod accelerator;
pub(crate) mod arena;
pub(crate) mod scratch;
