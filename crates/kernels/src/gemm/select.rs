//! Which kernels an instruction set has for each number type. A scheme that is listed here is compiled, and tested.

#[cfg(target_arch = "x86_64")]
use super::matrix_unit::amx::{self, Amx};
#[cfg(feature = "conformance")]
use super::matrix_unit::model::ModelUnit;
#[cfg(any(target_arch = "x86_64", feature = "conformance"))]
use super::matrix_unit::product::UnitKernels;
use super::schemes::*;
use crate::arithmetic::Arithmetic;
use crate::gemm::contract::GemmKernels;
use crate::gemm::scheme::{Float, WidenedBf16, WidenedF16};
use crate::gemm::table::vector_kernels;
use crate::simd::isa::{Isa, Target, with_vector};

/// Whether a matrix of `depth` terms, and so its gradient, takes AMX on a CPU that has it.
#[cfg(target_arch = "x86_64")]
pub(super) fn takes_amx(depth: usize) -> bool {
    /// The fewest terms in a sum that repay the latency of AMX's registers.
    const AMX_DEPTH: usize = 64;
    depth >= AMX_DEPTH && amx::is_permitted()
}

/// The fastest way to multiply in `arithmetic`, for sums of `depth` terms.
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub(crate) fn gemm_kernels(target: Target, arithmetic: Arithmetic, depth: usize) -> &'static GemmKernels {
    macro_rules! kernels {
        ($scheme:ty) => {
            const { &vector_kernels::<$scheme>() }
        };
    }
    match (arithmetic, target.isa()) {
        (Arithmetic::F32, isa) => with_vector!(isa, V => kernels!(Float<V>)),
        _ if const { !Arithmetic::HAS_LOW_PRECISION } => panic!("this build has only f32"),
        (Arithmetic::F16, isa) => with_vector!(isa, V => kernels!(WidenedF16<V>)),
        #[cfg(feature = "conformance")]
        (Arithmetic::Bf16 { .. }, _) if target.has_model_unit => &UnitKernels::<ModelUnit, false>::TABLE,
        #[cfg(feature = "conformance")]
        _ if target.has_model_unit => &UnitKernels::<ModelUnit, true>::TABLE,
        #[cfg(target_arch = "x86_64")]
        (_, Isa::Amx) if takes_amx(depth) => match arithmetic.is_integer() {
            true => &UnitKernels::<Amx, true>::TABLE,
            false => &UnitKernels::<Amx, false>::TABLE,
        },
        #[cfg(target_arch = "x86_64")]
        (Arithmetic::Bf16 { .. }, Isa::Avx512Bf16 | Isa::Amx) => kernels!(avx512::Bf16),
        #[cfg(target_arch = "aarch64")]
        (Arithmetic::Bf16 { .. }, Isa::NeonBf16) => kernels!(neon::Bfdot),
        (Arithmetic::Bf16 { .. }, isa) => with_vector!(isa, V => kernels!(WidenedBf16<V>)),
        #[cfg(target_arch = "x86_64")]
        (_, Isa::Avx512Vnni | Isa::Avx512Bf16 | Isa::Amx) => kernels!(avx512::Vnni),
        #[cfg(target_arch = "x86_64")]
        (Arithmetic::Int8, Isa::Avx512) => kernels!(avx512::Quads),
        #[cfg(target_arch = "x86_64")]
        (_, Isa::Avx512) => kernels!(avx512::Pairs),
        #[cfg(target_arch = "x86_64")]
        (_, Isa::Avx2Vnni) => kernels!(avx2::Vnni),
        #[cfg(target_arch = "x86_64")]
        (Arithmetic::Int8, Isa::Avx2) => kernels!(avx2::Quads),
        #[cfg(target_arch = "x86_64")]
        (_, Isa::Avx2) => kernels!(avx2::Pairs),
        #[cfg(target_arch = "aarch64")]
        (_, Isa::NeonDot | Isa::NeonBf16) => kernels!(neon::Sdot),
        #[cfg(target_arch = "aarch64")]
        (_, Isa::Neon) => kernels!(neon::Pairs),
        #[cfg(target_arch = "wasm32")]
        (_, Isa::Simd128) => kernels!(simd128::Pairs),
        _ if const { !cfg!(feature = "portable") } => unreachable!("no target has it"),
        _ => kernels!(portable::Pairs),
    }
}

/// The way to multiply in `f32`, which is the same for sums of any length.
pub(crate) fn f32_kernels(target: Target) -> &'static GemmKernels {
    gemm_kernels(target, Arithmetic::F32, 0)
}
