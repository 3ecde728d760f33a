//! AVX2 with FMA and F16C: 16 registers of 8 lanes.

use std::arch::asm;
use std::arch::x86_64::*;

use recurra_cells::Real;

use crate::simd::vector::{Kernel, Vector, operators, read_register, write_register};

#[derive(Clone, Copy)]
pub(crate) struct F32x8(pub(crate) __m256);

operators!(F32x8: Add add _mm256_add_ps, Sub sub _mm256_sub_ps, Mul mul _mm256_mul_ps, Div div _mm256_div_ps);

impl F32x8 {
    #[inline(always)]
    pub(crate) fn bits(self) -> __m256i {
        // SAFETY: the CPU has the feature; see `Vector`.
        unsafe { _mm256_castps_si256(self.0) }
    }

    #[inline(always)]
    pub(crate) fn from_bits(bits: __m256i) -> Self {
        // SAFETY: as in `bits`.
        Self(unsafe { _mm256_castsi256_ps(bits) })
    }
}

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
        Self(unsafe { read_register(from) })
    }

    #[inline(always)]
    unsafe fn load_first(from: *const f32, count: usize) -> Self {
        // SAFETY: the caller's promise. Lanes outside the mask are not accessed.
        Self(unsafe {
            let mask = _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
            _mm256_maskload_ps(from, mask)
        })
    }

    #[inline(always)]
    unsafe fn load_last(from: *const f32, count: usize) -> Self {
        // SAFETY: as in `load_first`.
        Self(unsafe {
            let mask = _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(7, 6, 5, 4, 3, 2, 1, 0));
            _mm256_maskload_ps(from.wrapping_sub(8 - count), mask)
        })
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const f32) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { _mm256_cvtph_ps(read_register(from)) })
    }

    #[inline(always)]
    unsafe fn load_bf16(from: *const f32, part: usize) -> Self {
        // SAFETY: the caller's promise.
        Self::from_bits(unsafe {
            let pairs = read_register(from);
            if part == 0 { _mm256_slli_epi32::<16>(pairs) } else { _mm256_and_si256(pairs, _mm256_set1_epi32(!0xffff)) }
        })
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: the caller's promise.
        unsafe { write_register(to, self.0) }
    }

    #[inline(always)]
    fn totals([a, b, c, d]: [Self; 4]) -> [f32; 4] {
        // SAFETY: as in `splat`, and half a register is four `f32`.
        unsafe {
            let halves = _mm256_hadd_ps(_mm256_hadd_ps(a.0, b.0), _mm256_hadd_ps(c.0, d.0));
            std::mem::transmute(_mm_add_ps(_mm256_castps256_ps128(halves), _mm256_extractf128_ps::<1>(halves)))
        }
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        // SAFETY: as in `splat`.
        Self(unsafe { _mm256_sqrt_ps(self.0) })
    }

    #[inline(always)]
    fn larger_bits(self, other: Self) -> Self {
        // SAFETY: as in `splat`.
        Self::from_bits(unsafe { _mm256_max_epu32(self.bits(), other.bits()) })
    }

    #[inline(always)]
    fn largest_bits(self) -> Self {
        // SAFETY: as in `splat`.
        Self::from_bits(unsafe {
            let bits = self.bits();
            let bits = _mm256_max_epu32(bits, _mm256_permute2x128_si256::<1>(bits, bits));
            let bits = _mm256_max_epu32(bits, _mm256_shuffle_epi32::<0b01_00_11_10>(bits));
            _mm256_max_epu32(bits, _mm256_shuffle_epi32::<0b10_11_00_01>(bits))
        })
    }

    #[inline(always)]
    fn round_to_bf16(self) -> Self {
        // SAFETY: as in `splat`.
        Self::from_bits(unsafe {
            let odd = _mm256_and_si256(_mm256_srli_epi32::<16>(self.bits()), _mm256_set1_epi32(1));
            let rounded = _mm256_add_epi32(_mm256_add_epi32(self.bits(), _mm256_set1_epi32(0x7fff)), odd);
            let nan = Self(_mm256_cmp_ps::<_CMP_UNORD_Q>(self.0, self.0)).bits();
            _mm256_and_si256(_mm256_or_si256(rounded, nan), _mm256_set1_epi32(!0xffff))
        })
    }

    #[inline(always)]
    fn integers_to_floats(self) -> Self {
        // SAFETY: as in `splat`.
        Self(unsafe { _mm256_cvtepi32_ps(self.bits()) })
    }

    #[inline(always)]
    fn settle(self) -> Self {
        #[inline]
        #[target_feature(enable = "avx")]
        fn barrier(mut vector: __m256) -> __m256 {
            // SAFETY: there are no instructions.
            unsafe { asm!("/* {} */", inout(ymm_reg) vector, options(nostack, preserves_flags)) };
            vector
        }
        // SAFETY: as in `splat`.
        Self(unsafe { barrier(self.0) })
    }

    #[inline(always)]
    fn add_product(self, a: Self, b: Self) -> Self {
        #[inline]
        #[target_feature(enable = "fma")]
        fn in_place(mut sums: __m256, a: __m256, b: __m256) -> __m256 {
            // SAFETY: it touches only these registers.
            unsafe {
                asm!(
                    "vfmadd231ps {}, {}, {}",
                    inout(ymm_reg) sums, in(ymm_reg) a, in(ymm_reg) b,
                    options(nostack, preserves_flags),
                );
            }
            sums
        }
        // SAFETY: as in `splat`.
        Self(unsafe { in_place(self.0, a.0, b.0) })
    }

    #[inline(always)]
    fn prefetch(address: *const f32) {
        // SAFETY: x86-64 always has SSE, and a prefetch cannot fault.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
    }

    #[inline]
    #[target_feature(enable = "avx2,fma,f16c")]
    unsafe fn compile_once<T>(formula: impl FnOnce() -> T) -> T {
        formula()
    }

    #[target_feature(enable = "avx2,fma,f16c")]
    unsafe fn enter<K: Kernel>(args: &K::Args) {
        // SAFETY: the caller's promise.
        unsafe { K::run::<Self>(args) }
    }
}
