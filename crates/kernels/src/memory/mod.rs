//! Aligned buffers, views of matrices, and copies between them.
//!
//! It knows no instruction set, and uses nothing else in the crate.

pub(crate) mod buffer;
pub(crate) mod matrix_copy;
pub(crate) mod prefetch;
pub(crate) mod rows;
pub(crate) mod shared_slice;
pub(crate) mod strided;
