//! What graphs need around their cells: dense layers, pointwise functions, reductions and stencils.
//!
//! It uses `pack`, `gemm` and what those do.

pub(crate) mod dense;
pub(crate) mod fold;
pub(crate) mod instruction;
pub(crate) mod pointwise;
pub(crate) mod program;
pub(crate) mod special;
mod standardize;
pub(crate) mod stencil;
