//! AVX2 with FMA: 16 registers of 8 lanes.

use std::arch::x86_64::*;

use recurra_cells::Real;

use crate::vector::{Kernel, Vector};

#[derive(Clone, Copy)]
pub(super) struct F32x8(__m256);

super::operators!(F32x8: Add add _mm256_add_ps, Sub sub _mm256_sub_ps, Mul mul _mm256_mul_ps, Div div _mm256_div_ps);

impl Real for F32x8 {
    #[inline(always)]
    fn splat(value: f32) -> Self {
        // SAFETY: the CPU has the feature; see `Vector`.
        Self(unsafe { _mm256_set1_ps(value) })
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        // SAFETY: as in `splat`.
        Self(unsafe { _mm256_fmadd_ps(self.0, factor.0, addend.0) })
    }

    #[inline(always)]
    fn at_most(self, bound: Self) -> Self {
        // SAFETY: as in `splat`. Given a NaN, min and max return their second operand.
        Self(unsafe { _mm256_min_ps(bound.0, self.0) })
    }

    #[inline(always)]
    fn at_least(self, bound: Self) -> Self {
        // SAFETY: as in `splat`.
        Self(unsafe { _mm256_max_ps(bound.0, self.0) })
    }

    #[inline(always)]
    fn select_below(self, bound: Self, below: Self, otherwise: Self) -> Self {
        // SAFETY: as in `splat`.
        Self(unsafe { _mm256_blendv_ps(otherwise.0, below.0, _mm256_cmp_ps::<_CMP_LT_OQ>(self.0, bound.0)) })
    }

    #[inline(always)]
    fn exp2_integer(self) -> Self {
        // SAFETY: as in `splat`.
        Self(unsafe {
            let exponent = _mm256_add_epi32(_mm256_cvtps_epi32(self.0), _mm256_set1_epi32(127));
            _mm256_castsi256_ps(_mm256_slli_epi32::<23>(exponent))
        })
    }
}

impl Vector for F32x8 {
    const LANES: usize = 8;
    // Six rows by two vectors: each step of the sum reads one cache line of weights.
    const ACCUMULATORS: usize = 12;
    const PANEL: usize = 2;

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { _mm256_loadu_ps(from) })
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: the caller's promise.
        unsafe { _mm256_storeu_ps(to, self.0) }
    }

    #[inline(always)]
    fn settle(self) -> Self {
        #[inline]
        #[target_feature(enable = "avx")]
        fn barrier(mut vector: __m256) -> __m256 {
            // SAFETY: there are no instructions.
            unsafe { std::arch::asm!("/* {} */", inout(ymm_reg) vector, options(nostack, preserves_flags)) };
            vector
        }
        // SAFETY: as in `splat`.
        Self(unsafe { barrier(self.0) })
    }

    #[inline(always)]
    fn prefetch(address: *const f32) {
        // SAFETY: x86-64 always has SSE, and a prefetch cannot fault.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
    }

    #[target_feature(enable = "avx2,fma")]
    unsafe fn enter<K: Kernel>(args: &K::Args) {
        // SAFETY: the caller's promise.
        unsafe { K::run::<Self>(args) }
    }
}
