//! Which kernels an instruction set has for each number type. A scheme that is listed here is compiled, and tested.

use super::schemes::*;
use crate::arithmetic::Arithmetic;
use crate::gemm::contract::GemmKernels;
use crate::gemm::scheme::{Float, WidenedBf16, WidenedF16};
use crate::gemm::table::vector_kernels;
use crate::simd::isa::{Isa, Target, with_vector};

/// The fastest way to multiply in `arithmetic`.
pub(crate) fn gemm_kernels(target: Target, arithmetic: Arithmetic) -> &'static GemmKernels {
    macro_rules! kernels {
        ($scheme:ty) => {
            const { &vector_kernels::<$scheme>() }
        };
    }
    match (arithmetic, target.isa()) {
        (Arithmetic::F32, isa) => with_vector!(isa, V => kernels!(Float<V>)),
        (Arithmetic::F16, isa) => with_vector!(isa, V => kernels!(WidenedF16<V>)),
        #[cfg(feature = "conformance")]
        (Arithmetic::Bf16 { .. }, _) if target.has_mock_unit => &mock_unit::MockUnit::<2>::KERNELS,
        #[cfg(feature = "conformance")]
        _ if target.has_mock_unit => &mock_unit::MockUnit::<4>::KERNELS,
        #[cfg(target_arch = "x86_64")]
        (Arithmetic::Bf16 { .. }, Isa::Avx512Bf16) => kernels!(avx512::Bf16),
        #[cfg(target_arch = "aarch64")]
        (Arithmetic::Bf16 { .. }, Isa::NeonBf16) => kernels!(neon::Bfdot),
        (Arithmetic::Bf16 { .. }, isa) => with_vector!(isa, V => kernels!(WidenedBf16<V>)),
        #[cfg(target_arch = "x86_64")]
        (_, Isa::Avx512Vnni | Isa::Avx512Bf16) => kernels!(avx512::Vnni),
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
        _ => kernels!(portable::Pairs),
    }
}
