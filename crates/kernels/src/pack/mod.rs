//! Weights on their way between the packed layout and a framework's tensors, a file, or their own transpose.
//!
//! It knows single matrices and no layers, and uses `gemm` and what that does.

pub(crate) mod narrow;
pub(crate) mod plain;
pub(crate) mod stored;
pub(crate) mod transposed;
