//! AVX-512 F and BW: 32 registers of 16 lanes.

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::transmute;

use recurra_cells::{PIECE_SHIFT, PIECES, Real};

use crate::simd::vector::{Kernel, Vector, operators, read_register, write_register};

#[derive(Clone, Copy)]
pub(crate) struct F32x16(pub(crate) __m512);

operators!(F32x16: Add add _mm512_add_ps, Sub sub _mm512_sub_ps, Mul mul _mm512_mul_ps, Div div _mm512_div_ps);

impl F32x16 {
    #[inline(always)]
    pub(crate) fn bits(self) -> __m512i {
        // SAFETY: the CPU has the feature; see `Vector`.
        unsafe { _mm512_castps_si512(self.0) }
    }

    #[inline(always)]
    pub(crate) fn from_bits(bits: __m512i) -> Self {
        // SAFETY: as in `bits`.
        Self(unsafe { _mm512_castsi512_ps(bits) })
    }
}

impl Real for F32x16 {
    const LOOKS_UP: bool = true;

    #[inline(always)]
    fn splat(value: f32) -> Self {
        // SAFETY: the CPU has the feature; see `Vector`.
        Self(unsafe { _mm512_set1_ps(value) })
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        // SAFETY: as in `splat`.
        Self(unsafe { _mm512_fmadd_ps(self.0, factor.0, addend.0) })
    }

    #[inline(always)]
    fn at_most(self, bound: Self) -> Self {
        // SAFETY: as in `splat`. Given a NaN, min and max return their second operand.
        Self(unsafe { _mm512_min_ps(bound.0, self.0) })
    }

    #[inline(always)]
    fn at_least(self, bound: Self) -> Self {
        // SAFETY: as in `splat`.
        Self(unsafe { _mm512_max_ps(bound.0, self.0) })
    }

    #[inline(always)]
    fn select_below(self, bound: Self, below: Self, otherwise: Self) -> Self {
        // SAFETY: as in `splat`.
        Self(unsafe { _mm512_mask_blend_ps(_mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, bound.0), otherwise.0, below.0) })
    }

    #[inline(always)]
    fn exp2_integer(self) -> Self {
        // SAFETY: as in `splat`.
        Self(unsafe { _mm512_scalef_ps(_mm512_set1_ps(1.0), self.0) })
    }

    #[inline(always)]
    fn look_up(self, table: &[f32; PIECES]) -> Self {
        // SAFETY: as in `splat`, and a table is two vectors.
        Self(unsafe {
            let [low, high] = transmute::<[f32; PIECES], [__m512; 2]>(*table);
            _mm512_permutex2var_ps(low, _mm512_srli_epi32::<PIECE_SHIFT>(self.bits()), high)
        })
    }

    #[inline(always)]
    fn with_sign_of(self, other: Self) -> Self {
        // SAFETY: as in `splat`.
        Self::from_bits(unsafe {
            _mm512_or_si512(self.bits(), _mm512_and_si512(other.bits(), Self::splat(-0.0).bits()))
        })
    }

    #[inline(always)]
    fn abs(self) -> Self {
        // SAFETY: as in `splat`.
        Self(unsafe { _mm512_abs_ps(self.0) })
    }
}

impl Vector for F32x16 {
    const LANES: usize = 16;
    // Six rows by four vectors: ten loads feed 24 multiply-adds.
    const ACCUMULATORS: usize = 24;
    const PANEL: usize = 4;

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { read_register(from) })
    }

    #[inline(always)]
    unsafe fn load_first(from: *const f32, count: usize) -> Self {
        // SAFETY: the caller's promise. Lanes outside the mask are not accessed.
        Self(unsafe { _mm512_maskz_loadu_ps((1 << count) - 1, from) })
    }

    #[inline(always)]
    unsafe fn load_last(from: *const f32, count: usize) -> Self {
        // SAFETY: as in `load_first`.
        Self(unsafe { _mm512_maskz_loadu_ps(!(u16::MAX >> count), from.wrapping_sub(16 - count)) })
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const f32) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { _mm512_cvtph_ps(read_register(from)) })
    }

    #[inline(always)]
    unsafe fn load_bf16(from: *const f32, part: usize) -> Self {
        // SAFETY: the caller's promise.
        Self::from_bits(unsafe {
            let pairs = read_register(from);
            if part == 0 { _mm512_slli_epi32::<16>(pairs) } else { _mm512_and_si512(pairs, _mm512_set1_epi32(!0xffff)) }
        })
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: the caller's promise.
        unsafe { write_register(to, self.0) }
    }

    #[inline(always)]
    unsafe fn store_first(self, to: *mut f32, count: usize) {
        // SAFETY: the caller's promise. Lanes outside the mask are not accessed.
        unsafe { _mm512_mask_storeu_ps(to, (1 << count) - 1, self.0) }
    }

    #[inline(always)]
    fn totals([a, b, c, d]: [Self; 4]) -> [f32; 4] {
        // SAFETY: as in `splat`, and a quarter of a register is four `f32`.
        unsafe {
            let ab = _mm512_add_ps(_mm512_unpacklo_ps(a.0, b.0), _mm512_unpackhi_ps(a.0, b.0));
            let cd = _mm512_add_ps(_mm512_unpacklo_ps(c.0, d.0), _mm512_unpackhi_ps(c.0, d.0));
            let quarters =
                _mm512_add_ps(_mm512_shuffle_ps::<0b01_00_01_00>(ab, cd), _mm512_shuffle_ps::<0b11_10_11_10>(ab, cd));
            let halves = _mm512_add_ps(quarters, _mm512_shuffle_f32x4::<0b01_00_11_10>(quarters, quarters));
            transmute(_mm_add_ps(_mm512_castps512_ps128(halves), _mm512_extractf32x4_ps::<1>(halves)))
        }
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        // SAFETY: as in `splat`.
        Self(unsafe { _mm512_sqrt_ps(self.0) })
    }

    #[inline(always)]
    fn larger_bits(self, other: Self) -> Self {
        // SAFETY: as in `splat`.
        Self::from_bits(unsafe { _mm512_max_epu32(self.bits(), other.bits()) })
    }

    #[inline(always)]
    fn largest_bits(self) -> Self {
        // SAFETY: as in `splat`.
        Self::from_bits(unsafe {
            let bits = self.bits();
            let bits = _mm512_max_epu32(bits, _mm512_shuffle_i32x4::<0b01_00_11_10>(bits, bits));
            let bits = _mm512_max_epu32(bits, _mm512_shuffle_i32x4::<0b10_11_00_01>(bits, bits));
            let bits = _mm512_max_epu32(bits, _mm512_shuffle_epi32::<0b01_00_11_10>(bits));
            _mm512_max_epu32(bits, _mm512_shuffle_epi32::<0b10_11_00_01>(bits))
        })
    }

    #[inline(always)]
    fn round_to_bf16(self) -> Self {
        // SAFETY: as in `splat`.
        Self::from_bits(unsafe {
            let odd = _mm512_and_si512(_mm512_srli_epi32::<16>(self.bits()), _mm512_set1_epi32(1));
            let rounded = _mm512_add_epi32(_mm512_add_epi32(self.bits(), _mm512_set1_epi32(0x7fff)), odd);
            let (numbers, high) = (_mm512_cmp_ps_mask::<_CMP_ORD_Q>(self.0, self.0), _mm512_set1_epi32(!0xffff));
            // The mask itself is a NaN.
            _mm512_mask_and_epi32(high, numbers, rounded, high)
        })
    }

    #[inline(always)]
    fn integers_to_floats(self) -> Self {
        // SAFETY: as in `splat`.
        Self(unsafe { _mm512_cvtepi32_ps(self.bits()) })
    }

    #[inline(always)]
    fn settle(self) -> Self {
        #[inline]
        #[target_feature(enable = "avx512f")]
        fn barrier(mut vector: __m512) -> __m512 {
            // SAFETY: there are no instructions.
            unsafe { asm!("/* {} */", inout(zmm_reg) vector, options(nostack, preserves_flags)) };
            vector
        }
        // SAFETY: as in `splat`.
        Self(unsafe { barrier(self.0) })
    }

    #[inline(always)]
    fn add_product(self, a: Self, b: Self) -> Self {
        #[inline]
        #[target_feature(enable = "avx512f")]
        fn in_place(mut sums: __m512, a: __m512, b: __m512) -> __m512 {
            // SAFETY: it touches only these registers.
            unsafe {
                asm!(
                    "vfmadd231ps {}, {}, {}",
                    inout(zmm_reg) sums, in(zmm_reg) a, in(zmm_reg) b,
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

    #[inline(always)]
    fn prefetch_near(address: *const f32) {
        // SAFETY: as in `prefetch`.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
    }

    #[inline]
    #[target_feature(enable = "avx512f,avx512bw")]
    unsafe fn compile_once<T>(formula: impl FnOnce() -> T) -> T {
        formula()
    }

    #[target_feature(enable = "avx512f,avx512bw")]
    unsafe fn enter<K: Kernel>(args: &K::Args) {
        // SAFETY: the caller's promise.
        unsafe { K::run::<Self>(args) }
    }
}
