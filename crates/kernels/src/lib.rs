//! Recurra's CPU kernels and thread pool.
//!
//! Matrix products know no cells, and gate kernels know no weights: they meet at an `f32` tile in the L1 cache. Both
//! are written once over a vector trait, and a [`PackedLayer`] picks their instances for one [`Isa`] when it is packed.
//!
//! Each module may use those above it in this table, and `.ci/imports.py` checks that.
//!
//! | Module | Job |
//! |---|---|
//! | `arithmetic` | The number types that a layer computes in |
//! | `memory` | Aligned buffers, views of matrices, and copies between them |
//! | `simd` | The vector trait, one file for each instruction set, and the choice among them |
//! | `threads` | The thread pool, and even partitions of work |
//! | `gemm` | Matrix products: the packed layout, the ways to multiply, and the micro-kernels |
//! | `pack` | Weights on their way into and out of the packed layout |
//! | `ops` | Dense layers, convolutions, pointwise functions, reductions and stencils, for graphs |
//! | `gates` | The cells' equations as vector kernels |
//! | `layer` | One direction of one layer, with its packed weights and its kernels |
//! | `forward` | The loop over time |
//! | `backward` | The loop back through time, and the gradients of the weights |
//! | `conformance` | Checks of the products, which only tests compile |
//!
//! Every public function is safe: it checks its slices, and panics if they are too short. This crate is internal and
//! has no stable interface: depend on `recurra`.

#![allow(unsafe_code)]

mod arithmetic;
mod backward;
#[cfg(feature = "conformance")]
pub mod conformance;
mod forward;
mod gates;
mod gemm;
mod layer;
mod memory;
mod ops;
mod pack;
mod simd;
mod threads;

pub use arithmetic::{Affine, Arithmetic, HAS_ALL_FUNCTIONS, to_bf16};
pub use backward::gradients::{Deltas, Factors};
pub use backward::single_step::StepAdjoints;
pub use backward::time_loop::BackwardBlock;
pub use forward::block::ForwardBlock;
pub use forward::single_step::{AffineOperands, StepResults};
pub use gemm::parallel::{FREE_ROWS, PART_WORK};
pub use layer::packed::PackedLayer;
pub use layer::shape::{LayerInput, LayerShape, PhaseVisitor};
pub use layer::unpacked::SingleStep;
pub use layer::weights::{Placement, Scales, WeightRole};
pub use memory::buffer::{Buffer, LINE, OutOfMemory, copy, drop_padding};
pub use memory::prefetch::Prefetch;
pub use memory::rows::{Rows, RowsMut, transpose};
pub use memory::shared_slice::{Shareable, share};
pub use memory::strided::row_stride;
pub use ops::combine::{Coefficients, RowCombination};
pub use ops::dense::{DenseKernel, PackedDense};
pub use ops::fold::{ColumnFold, Reduction};
pub use ops::instruction::{Function, Instruction, Operand, Origin};
pub use ops::integer::{Coding, IntegerDense};
pub use ops::pointwise::{Binary, Map, Unary, activate};
pub use ops::product::Windows;
pub use ops::program::TileProgram;
pub use ops::stencil::{Stencil, Taps};
pub use ops::totals::{ColumnSum, OuterSum};
pub use ops::winograd::{TileTransform, Winograd};
pub use pack::stored::BrokenRule;
pub use simd::float_mode::flushing;
pub use simd::isa::{Isa, Target};
pub use threads::cores::usable_threads;
pub use threads::partition::Partition;
pub use threads::pool::{Team, ThreadPool};
pub use threads::worker::GuestWorker;
