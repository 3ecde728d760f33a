//! Recurra's CPU kernels and thread team.
//!
//! Matrix products know no cells, and gate kernels know no weights: they meet at an `f32` tile in the L1 cache. Both
//! are written once over a vector trait, and a [`PackedLayer`] picks their instances for one [`Isa`] when it is packed.
//!
//! Every public function is safe: it checks its slices, and panics if they are too short. This crate is internal and
//! has no stable interface: depend on `recurra`.

#![allow(unsafe_code)]

mod adjoint;
mod arithmetic;
mod backward;
mod block;
mod buffer;
mod dense;
mod dot;
mod float_mode;
mod fold;
mod fused;
mod gates;
mod gradients;
mod interleaved;
mod isa;
mod layer;
mod matrix;
mod narrow_weights;
mod operand;
mod outer;
mod pieces;
mod plain_weights;
mod pointwise;
mod product;
mod records;
mod rounding;
mod rows;
mod script;
mod shared_slice;
mod shares;
mod single_step;
mod special;
mod stage;
mod stencil;
mod stored_weights;
mod strided;
mod sweep;
mod sync;
mod team;
mod tile;
mod tile_table;
mod training;
mod transfer;
mod transposed;
mod unpacked;
mod upcoming;
mod vector;
mod weights;
mod worker;

pub use arithmetic::{Affine, Arithmetic, to_bf16};
pub use backward::BackwardBlock;
pub use block::Block;
pub use buffer::{Buffer, LINE, OutOfMemory, copy};
pub use dense::{Multiplier, PackedDense};
pub use float_mode::flushing;
pub use fold::{Fold, Reduction};
pub use gradients::{Deltas, Factors};
pub use isa::{Isa, Target};
pub use layer::{LayerInput, LayerShape, PackedLayer};
pub use pointwise::{Binary, Map, Unary, Zip, activate};
pub use rows::{Rows, RowsMut, transpose};
pub use shared_slice::{Shareable, share};
pub use shares::Shares;
pub use single_step::{Side, SingleStep, StepResults};
pub use stencil::{Stencil, Taps};
pub use stored_weights::BrokenRule;
pub use strided::row_stride;
pub use sweep::FREE_ROWS;
pub use team::{Crew, Team};
pub use upcoming::Upcoming;
pub use weights::{Part, Placement, Scales};
pub use worker::Seat;
