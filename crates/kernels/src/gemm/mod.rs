//! Matrix products, `C = bias + A B`, of an operand `A` and packed weights `B`.
//!
//! A [scheme](scheme::Scheme) is one way to multiply a word of `A` by a vector of `B`. The [micro-kernel](micro_kernel)
//! repeats that over a tile of `C` in registers, and a [table] lists its instances. [`tiling`] cuts a product into calls
//! of those, and [`matrix`] draws the packed layout.
//!
//! It knows no cells, and uses `arithmetic`, `memory`, `simd` and `threads`.

pub(crate) mod encode;
pub(crate) mod matrix;
pub(crate) mod micro_kernel;
pub(crate) mod parallel;
pub(crate) mod scheme;
pub(crate) mod schemes;
pub(crate) mod select;
pub(crate) mod table;
pub(crate) mod tiling;
pub(crate) mod unpacked;
pub(crate) mod weight_gradient;
