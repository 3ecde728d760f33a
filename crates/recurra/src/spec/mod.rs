//! What a stack is: its cell, sizes, directions, number types and instruction set.
//!
//! It holds no values, and uses only `error`.

pub(crate) mod cell;
pub(crate) mod isa;
pub(crate) mod pack_options;
pub(crate) mod precision;
pub(crate) mod quantization;
pub(crate) mod stack;
