//! Plain f64 loops that Recurra's tests compare with.
//!
//! The crate shares no code with the engine and is written to be checked by eye: one sequence at a time, one matrix
//! per gate, nothing blocked or fused. It is itself pinned to the outputs of real systems, which [`golden`] loads.
//! Misuse panics, since every caller is a test.
//!
//! Sizes are named as in the engine: T steps, N rows, I inputs, H hidden units, P state width (the projection's, or
//! H), L layers, D directions, G gates.

mod activation;
mod backward;
mod cell;
mod cell_backward;
mod convention;
pub mod golden;
mod layer;
mod matrix;
mod network;
mod spec;

pub use activation::Activation;
pub use backward::Gradients;
pub use cell::{Cell, CellKind, Coupling, State, Step};
pub use convention::{Convention, Tensors};
pub use network::{Dropout, Network, Padding, Token, Trace};
pub use spec::{Direction, Spec, Stacking};
