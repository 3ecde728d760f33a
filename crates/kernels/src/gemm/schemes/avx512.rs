//! AVX-512's ways to multiply int8, with and without VNNI, and its dot product for bf16.

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::transmute;

use crate::arithmetic::WeightType;
use crate::gemm::contract::TermLayout;
use crate::gemm::scheme::Scheme;
use crate::simd::avx512::F32x16;
use crate::simd::vector::{Kernel, Vector, read_register, write_register};

/// `sums + products`, as integers. Settling keeps the compiler from adding up several products first, in registers
/// that a tile does not have.
#[inline(always)]
fn accumulate(sums: F32x16, products: __m512i) -> F32x16 {
    // SAFETY: the CPU has the feature; see `Vector`.
    F32x16::from_bits(unsafe { _mm512_add_epi32(sums.bits(), products) }).settle()
}

/// Writes the low byte of each lane.
///
/// # Safety
/// Sixteen bytes must be writable.
#[inline(always)]
unsafe fn store_bytes(terms: F32x16, to: *mut f32) {
    // SAFETY: the caller's promise.
    unsafe { write_register(to, _mm512_cvtepi32_epi8(terms.bits())) }
}

/// Exact for any weights, as they are widened to 16 bits.
pub(crate) struct Pairs;

impl Scheme for Pairs {
    type Vector = F32x16;
    const LAYOUT: TermLayout = TermLayout::new("int8 pairs", WeightType::I8, 2, 2);

    #[inline(always)]
    unsafe fn load(from: *const f32, _: usize) -> F32x16 {
        // SAFETY: the caller's promise.
        F32x16::from_bits(unsafe { _mm512_cvtepi8_epi16(read_register(from)) })
    }

    #[inline(always)]
    fn mul_add(word: F32x16, weights: F32x16, sums: F32x16) -> F32x16 {
        // SAFETY: the CPU has the feature; see `Scheme`.
        unsafe { accumulate(sums, _mm512_madd_epi16(word.bits(), weights.bits())) }
    }

    #[inline(always)]
    unsafe fn store_terms(terms: F32x16, to: *mut f32) {
        // SAFETY: the caller's promise.
        unsafe { write_register(to, _mm512_cvtepi32_epi16(terms.bits())) }
    }
}

/// Exact for the weights of [automatic int8](crate::pack::narrow), whose pairs cannot saturate.
pub(crate) struct Quads;

impl Scheme for Quads {
    type Vector = F32x16;
    const LAYOUT: TermLayout = TermLayout::new("int8 quads", WeightType::I8, 4, 4);

    #[inline(always)]
    fn mul_add(word: F32x16, weights: F32x16, sums: F32x16) -> F32x16 {
        // SAFETY: the CPU has the feature; see `Scheme`.
        unsafe {
            accumulate(sums, _mm512_madd_epi16(_mm512_maddubs_epi16(word.bits(), weights.bits()), _mm512_set1_epi16(1)))
        }
    }

    #[inline(always)]
    unsafe fn store_terms(terms: F32x16, to: *mut f32) {
        // SAFETY: the caller's promise.
        unsafe { store_bytes(terms, to) }
    }
}

pub(crate) struct Vnni;

impl Scheme for Vnni {
    type Vector = F32x16;
    const LAYOUT: TermLayout = TermLayout::new("int8 dot", WeightType::I8, 4, 4);

    #[inline(always)]
    fn mul_add(word: F32x16, weights: F32x16, sums: F32x16) -> F32x16 {
        // SAFETY: the CPU has the feature; see `Scheme`.
        F32x16::from_bits(unsafe { _mm512_dpbusd_epi32(sums.bits(), word.bits(), weights.bits()) })
    }

    #[inline(always)]
    unsafe fn store_terms(terms: F32x16, to: *mut f32) {
        // SAFETY: the caller's promise.
        unsafe { store_bytes(terms, to) }
    }

    #[target_feature(enable = "avx512f,avx512bw,avx512vnni")]
    unsafe fn enter<K: Kernel>(args: &K::Args) {
        // SAFETY: the caller's promise.
        unsafe { K::run::<F32x16>(args) }
    }
}

/// It uses neither `vcvtne2ps2bf16` nor the form of `vdpbf16ps` that reads memory. Bochs 3.0 gets both wrong, and is
/// how this is tested on other CPUs.
pub(crate) struct Bf16;

impl Scheme for Bf16 {
    type Vector = F32x16;
    const LAYOUT: TermLayout = TermLayout::new("bf16 dot", WeightType::Bf16, 2, 2);

    #[inline(always)]
    fn mul_add(word: F32x16, weights: F32x16, sums: F32x16) -> F32x16 {
        #[inline]
        #[target_feature(enable = "avx512f,avx512bf16")]
        fn in_registers(mut sums: __m512, a: __m512, b: __m512) -> __m512 {
            // SAFETY: it touches only these registers.
            unsafe {
                asm!(
                    "vdpbf16ps {}, {}, {}",
                    inout(zmm_reg) sums, in(zmm_reg) a, in(zmm_reg) b,
                    options(nostack, preserves_flags),
                );
            }
            sums
        }
        // SAFETY: the CPU has the feature; see `Scheme`.
        F32x16(unsafe { in_registers(sums.0, word.0, weights.0) })
    }

    #[inline(always)]
    unsafe fn store_terms(terms: F32x16, to: *mut f32) {
        // SAFETY: the caller's promise.
        unsafe { write_register(to, _mm512_cvtneps_pbh(terms.0)) }
    }

    #[inline(always)]
    fn interleave(first: F32x16, second: F32x16) -> F32x16 {
        const ORDER: [u16; 32] = {
            let (mut order, mut index) = ([0; 32], 0);
            while index < 32 {
                order[index] = (index / 2 + index % 2 * 32) as u16;
                index += 1;
            }
            order
        };
        // SAFETY: as in `mul_add`, and a register has no invalid bits.
        F32x16::from_bits(unsafe {
            let first = _mm512_castsi256_si512(transmute::<__m256bh, __m256i>(_mm512_cvtneps_pbh(first.0)));
            let second = _mm512_castsi256_si512(transmute::<__m256bh, __m256i>(_mm512_cvtneps_pbh(second.0)));
            _mm512_permutex2var_epi16(first, transmute::<[u16; 32], __m512i>(ORDER), second)
        })
    }

    #[target_feature(enable = "avx512f,avx512bw,avx512bf16")]
    unsafe fn enter<K: Kernel>(args: &K::Args) {
        // SAFETY: the caller's promise.
        unsafe { K::run::<F32x16>(args) }
    }
}
