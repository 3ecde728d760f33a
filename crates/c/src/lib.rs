//! Recurra's C interface, which `include/recurra.h` is generated from.
//!
//! # Safety
//! Every function has one contract, which the header states: a pointer is null, or valid for its length, and an object
//! that is written is not in use by another thread.

#![allow(unsafe_code, reason = "this is a language boundary")]
#![allow(clippy::missing_safety_doc, reason = "all functions share the contract above")]

mod layer;
mod model;
mod pointer;
mod session;
mod status;
mod stream;

pub use layer::*;
pub use model::*;
pub use session::*;
pub use status::{RecurraStatus, recurra_error_message};
pub use stream::*;
