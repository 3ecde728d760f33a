//! AVX2's ways to multiply int8, with and without AVX-VNNI.

use std::arch::x86_64::*;

use crate::arithmetic::WeightType;
use crate::gemm::contract::TermLayout;
use crate::gemm::scheme::Scheme;
use crate::simd::avx2::F32x8;
use crate::simd::vector::{Kernel, Vector, read_register, write_register};

/// Sums that leave registers for an integer product on its way to its sum.
const INTEGER_ACCUMULATORS: usize = 10;

/// `sums + products`, as integers. Settling keeps the compiler from adding up several products first, in registers
/// that a tile does not have.
#[inline(always)]
fn accumulate(sums: F32x8, products: __m256i) -> F32x8 {
    // SAFETY: the CPU has the feature; see `Vector`.
    F32x8::from_bits(unsafe { _mm256_add_epi32(sums.bits(), products) }).settle()
}

/// Writes the low byte of each lane.
///
/// # Safety
/// Eight bytes must be writable.
#[inline(always)]
unsafe fn store_bytes(terms: F32x8, to: *mut f32) {
    // SAFETY: the caller's promise.
    unsafe {
        let quads = _mm256_shuffle_epi8(terms.bits(), _mm256_set1_epi32(0x0c08_0400));
        let bytes = _mm_unpacklo_epi32(_mm256_castsi256_si128(quads), _mm256_extracti128_si256::<1>(quads));
        _mm_storel_epi64(to.cast(), bytes);
    }
}

/// Exact for any weights, as they are widened to 16 bits.
pub(crate) struct Pairs;

impl Scheme for Pairs {
    type Vector = F32x8;
    const LAYOUT: TermLayout = TermLayout::new("int8 pairs", WeightType::I8, 2, 2);
    const ACCUMULATORS: usize = INTEGER_ACCUMULATORS;

    #[inline(always)]
    unsafe fn load(from: *const f32, _: usize) -> F32x8 {
        // SAFETY: the caller's promise.
        F32x8::from_bits(unsafe { _mm256_cvtepi8_epi16(read_register(from)) })
    }

    #[inline(always)]
    fn mul_add(word: F32x8, weights: F32x8, sums: F32x8) -> F32x8 {
        // SAFETY: the CPU has the feature; see `Scheme`.
        accumulate(sums, unsafe { _mm256_madd_epi16(word.bits(), weights.bits()) })
    }

    #[inline(always)]
    unsafe fn store_terms(terms: F32x8, to: *mut f32) {
        // SAFETY: the caller's promise.
        unsafe {
            let quads = _mm256_shuffle_epi8(terms.bits(), _mm256_set1_epi64x(0x0d0c_0908_0504_0100));
            let halves = _mm_unpacklo_epi64(_mm256_castsi256_si128(quads), _mm256_extracti128_si256::<1>(quads));
            write_register(to, halves);
        }
    }
}

/// Exact for the weights of [automatic int8](crate::pack::narrow), whose pairs cannot saturate.
pub(crate) struct Quads;

impl Scheme for Quads {
    type Vector = F32x8;
    const LAYOUT: TermLayout = TermLayout::new("int8 quads", WeightType::I8, 4, 4);
    const ACCUMULATORS: usize = INTEGER_ACCUMULATORS;

    #[inline(always)]
    fn mul_add(word: F32x8, weights: F32x8, sums: F32x8) -> F32x8 {
        // SAFETY: the CPU has the feature; see `Scheme`.
        let products =
            unsafe { _mm256_madd_epi16(_mm256_maddubs_epi16(word.bits(), weights.bits()), _mm256_set1_epi16(1)) };
        accumulate(sums, products)
    }

    #[inline(always)]
    unsafe fn store_terms(terms: F32x8, to: *mut f32) {
        // SAFETY: the caller's promise.
        unsafe { store_bytes(terms, to) }
    }
}

pub(crate) struct Vnni;

impl Scheme for Vnni {
    type Vector = F32x8;
    const LAYOUT: TermLayout = TermLayout::new("int8 dot", WeightType::I8, 4, 4);

    #[inline(always)]
    fn mul_add(word: F32x8, weights: F32x8, sums: F32x8) -> F32x8 {
        // SAFETY: the CPU has the feature; see `Scheme`.
        F32x8::from_bits(unsafe { _mm256_dpbusd_avx_epi32(sums.bits(), word.bits(), weights.bits()) })
    }

    #[inline(always)]
    unsafe fn store_terms(terms: F32x8, to: *mut f32) {
        // SAFETY: the caller's promise.
        unsafe { store_bytes(terms, to) }
    }

    #[target_feature(enable = "avx2,fma,f16c,avxvnni")]
    unsafe fn enter<K: Kernel>(args: &K::Args) {
        // SAFETY: the caller's promise.
        unsafe { K::run::<F32x8>(args) }
    }
}
