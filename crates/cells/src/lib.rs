//! The equations of Recurra's cells, written once for every back end.
//!
//! A cell is one [`Phase`] or two. Each phase is a pair of matrix products, which belong to the back end, followed
//! by a pointwise function of one hidden unit, which is written here over the [`Real`] trait. Its derivative,
//! [`Backward`], stands beside it.
//!
//! This crate is internal and has no stable interface: depend on `recurra`.

#![no_std]
#![forbid(unsafe_code)]

mod activation;
mod gru;
mod kind;
mod lstm;
pub mod math;
mod options;
mod phase;
mod piecewise;
mod real;
mod rnn;
mod squash;

pub use activation::Activation;
pub use gru::{GruCandidate, GruGates, GruLbr};
pub use kind::{CellKind, CellVisitor};
pub use lstm::{Lstm, Projection};
pub use options::{Coupling, Options};
pub use phase::{Adjoint, Backward, Phase, Slot, Unit, Uses};
pub use real::{PIECE_SHIFT, PIECES, Real};
pub use rnn::Rnn;
