//! The equations of `recurra_cells`, forward and backward, as vector kernels over a tile of `f32` sums.
//!
//! They know no weights, and use `memory` and `simd`. Only the [fused] and [tiny] kernels multiply, and use `gemm`.

pub(crate) mod backward;
pub(crate) mod forward;
pub(crate) mod fused;
pub(crate) mod records;
pub(crate) mod rounding;
pub(crate) mod tiny;
