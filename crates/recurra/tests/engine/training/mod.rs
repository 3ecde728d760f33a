//! Recording, backward, and all that belongs to them.

mod dropout;
mod errors;
mod faults;
mod golden;
mod memory;
mod options;
mod paddle;
mod repack;
mod same_bits;
mod sizes;
pub mod step;
