//! The engine, tested through its public API on every instruction set that this CPU has.

mod activations;
mod allocation;
mod dense;
mod dispatch;
mod errors;
mod faults;
#[cfg(not(target_family = "wasm"))] // It reads files.
mod golden;
mod memory;
mod options;
mod precision;
mod same_bits;
mod single_step;
mod sizes;
mod state;
mod stream;
mod support;
mod training;
mod weights;
