//! Matrix products, `C = bias + A B`, of an operand `A` and packed weights `B`.
//!
//! The [contract] says what the kernels of a product supply, and is all that their callers know of them. [`matrix`]
//! places weights in that layout, and [`tiling`] cuts a product into calls.
//!
//! A [scheme](scheme::Scheme) is one way to multiply a word of `A` by a vector of `B`. The [micro-kernel](micro_kernel)
//! repeats that over a tile of `C` in registers, a [table] lists its instances, and [`select`] picks a table.
//! `matrix_unit` has the tables for AMX.
//!
//! It knows no cells, and uses `arithmetic`, `memory`, `simd` and `threads`.

pub(crate) mod contract;
pub(crate) mod encode;
pub(crate) mod matrix;
pub(crate) mod matrix_unit;
pub(crate) mod micro_kernel;
pub(crate) mod parallel;
pub(crate) mod scheme;
pub(crate) mod schemes;
pub(crate) mod select;
pub(crate) mod select_gradient;
pub(crate) mod table;
pub(crate) mod thread_mode;
pub(crate) mod tiling;
pub(crate) mod unpacked;
pub(crate) mod weight_gradient;
