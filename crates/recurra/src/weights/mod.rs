//! A stack's weights: as each framework lays them out, and [packed](packed::Rnn) for the kernels.
//!
//! It runs nothing, and uses `spec`.

pub(crate) mod by_role;
pub(crate) mod convention;
pub(crate) mod gradients;
pub(crate) mod packed;
pub(crate) mod values;
