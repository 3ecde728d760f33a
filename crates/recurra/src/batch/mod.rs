//! The caller's data: a batch in any layout and type, and the states between calls.
//!
//! It checks them against a stack, and so uses `spec` and `weights`.

pub(crate) mod element;
pub(crate) mod layout;
pub(crate) mod offsets;
pub(crate) mod packed_sequence;
pub(crate) mod state;
