//! The GPU back end against the f64 reference. With `RECURRA_TEST_GPU` set, a missing adapter is a failure.

mod buffers;
mod context;
mod harness;
mod kernels;
mod lstm_stages;
mod offload;
#[path = "../../../recurra/tests/engine/support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the engine's own tests use the rest")]
mod support;
