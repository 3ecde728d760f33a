//! Which kernel an instruction set has for the gradient of a matrix.

#[cfg(any(target_arch = "x86_64", feature = "conformance"))]
use super::matrix_unit::gradient::UnitGradient;
#[cfg(feature = "conformance")]
use super::matrix_unit::model::ModelUnit;
#[cfg(target_arch = "aarch64")]
use super::schemes::neon;
#[cfg(target_arch = "x86_64")]
use super::{matrix_unit::amx::Amx, schemes::avx512, select::takes_amx};
use crate::arithmetic::Arithmetic;
use crate::gemm::scheme::{Float, Scheme};
use crate::gemm::weight_gradient::{WeightGradient, WeightGradientArgs};
use crate::simd::isa::{Isa, Target, with_vector};
use crate::simd::vector::EntryPoint;

/// The kernel for the gradient of a matrix of `depth` inputs, which runs in the mode of that matrix's own kernels. Both
/// its factors are `f32`, and are rounded only where that is faster.
#[inline(never)] // Or each crate that trains would compile these kernels again.
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub(crate) fn gradient_kernel(target: Target, arithmetic: Arithmetic, depth: usize) -> EntryPoint<WeightGradientArgs> {
    const fn entry<S: Scheme>() -> EntryPoint<WeightGradientArgs> {
        S::enter::<WeightGradient<S>>
    }
    match (arithmetic, target.isa()) {
        #[cfg(feature = "conformance")]
        (Arithmetic::Bf16 { .. }, _) if target.has_model_unit => UnitGradient::<ModelUnit>::ENTRY,
        #[cfg(target_arch = "x86_64")]
        (Arithmetic::Bf16 { .. }, Isa::Amx) if takes_amx(depth) => UnitGradient::<Amx>::ENTRY,
        #[cfg(target_arch = "x86_64")]
        (Arithmetic::Bf16 { .. }, Isa::Avx512Bf16 | Isa::Amx) => entry::<avx512::Bf16>(),
        #[cfg(target_arch = "aarch64")]
        (Arithmetic::Bf16 { .. }, Isa::NeonBf16) => entry::<neon::Bfdot>(),
        (_, isa) => with_vector!(isa, V => entry::<Float<V>>()),
    }
}
