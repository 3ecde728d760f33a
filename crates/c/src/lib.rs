//! Recurra's C interface, which `include/recurra.h` is generated from.
//!
//! # Safety
//! Every function has one contract, which the header states: a pointer is null, or valid for its length, and an object
//! that is written is not in use by another thread.

#![allow(unsafe_code, reason = "this is a language boundary")]
#![allow(clippy::missing_safety_doc, reason = "all functions share the contract above")]

mod array;
mod layer;
#[cfg(target_family = "wasm")]
/// cbindgen:ignore
mod memory;
mod model;
mod pointer;
mod session;
mod state;
mod status;
mod stream;
mod stream_options;

pub use array::*;
pub use layer::*;
pub use model::*;
pub use session::*;
pub use state::*;
pub use status::{RecurraStatus, recurra_error_message};
pub use stream::*;
pub use stream_options::*;

/// The version of the library, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn recurra_version() -> *const std::ffi::c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
