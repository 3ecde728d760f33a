//! What graphs need around their cells: dense layers, convolutions, pointwise functions, reductions and stencils.
//!
//! It uses `pack`, `gemm` and what those do.

pub(crate) mod combine;
pub(crate) mod dense;
mod direct;
pub(crate) mod fold;
mod head;
pub(crate) mod instruction;
pub(crate) mod integer;
pub(crate) mod pointwise;
pub(crate) mod product;
pub(crate) mod program;
pub(crate) mod special;
mod standardize;
pub(crate) mod stencil;
pub(crate) mod totals;
pub(crate) mod winograd;
