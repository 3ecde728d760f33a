//! Recording, backward, and all that belongs to them.

mod dropout;
mod errors;
mod faults;
#[cfg(not(target_family = "wasm"))] // It reads files.
mod golden;
mod memory;
mod options;
mod paddle;
mod repack;
mod same_bits;
mod sizes;
pub mod step;
