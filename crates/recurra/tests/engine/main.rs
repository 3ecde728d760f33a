//! The engine, tested through its public API on every instruction set that this CPU has.

mod activations;
mod allocation;
mod dense;
mod errors;
mod faults;
mod golden;
mod memory;
mod options;
mod precision;
mod same_bits;
mod sizes;
mod state;
mod stream;
mod support;
mod training;
mod weights;
