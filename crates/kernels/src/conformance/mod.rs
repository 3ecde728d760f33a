//! Checks that products keep their [contract](crate::gemm::contract), on both sides of it. Each panics if one does not.
//!
//! `tests/conformance.rs` calls them. They are part of the library, behind a feature, because a unit test would compile
//! every kernel a second time. They may use all the rest.

mod matrix_unit;
mod micro_kernels;

pub use matrix_unit::{dense_layers_fit_a_matrix_unit, recurrent_layers_fit_a_matrix_unit};
pub use micro_kernels::{
    amx_gives_the_plain_product, every_gradient_tile_gives_the_plain_outer_product,
    every_micro_kernel_gives_the_plain_product,
};
