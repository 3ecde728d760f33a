//! One direction of one layer: its shape, its packed weights, and the kernels that were picked for it.
//!
//! It uses `gates`, `pack` and what those do. `forward` and `backward` run it.

pub(crate) mod packed;
pub(crate) mod shape;
pub(crate) mod stage;
pub(crate) mod stored;
pub(crate) mod training;
pub(crate) mod unpacked;
pub(crate) mod weights;
