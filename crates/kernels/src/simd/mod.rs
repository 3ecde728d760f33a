//! The [vector trait](vector::Vector) that every kernel is written over, its implementations, and the choice among
//! them.
//!
//! It knows no matrices and no cells, and uses only `arithmetic`.

#[cfg(target_arch = "x86_64")]
pub(crate) mod avx2;
#[cfg(target_arch = "x86_64")]
pub(crate) mod avx512;
pub(crate) mod float_mode;
pub(crate) mod interleaved;
pub(crate) mod isa;
#[cfg(target_arch = "aarch64")]
pub(crate) mod neon;
pub(crate) mod portable;
#[cfg(target_arch = "wasm32")]
pub(crate) mod simd128;
pub(crate) mod vector;
