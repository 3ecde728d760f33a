//! WebAssembly's way to multiply int8.

use std::arch::wasm32::*;

use crate::arithmetic::WeightType;
use crate::gemm::contract::TermLayout;
use crate::gemm::scheme::Scheme;
use crate::simd::simd128::F32x4;

/// Exact for any weights, as they are widened to 16 bits.
pub(crate) struct Pairs;

impl Scheme for Pairs {
    type Vector = F32x4;
    const LAYOUT: TermLayout = TermLayout::new("int8 pairs", WeightType::I8, 2, 2);

    #[inline(always)]
    unsafe fn load(from: *const f32, _: usize) -> F32x4 {
        // SAFETY: the caller's promise.
        F32x4(unsafe { i16x8_load_extend_i8x8(from.cast()) })
    }

    #[inline(always)]
    fn mul_add(word: F32x4, weights: F32x4, sums: F32x4) -> F32x4 {
        F32x4(i32x4_add(sums.0, i32x4_dot_i16x8(word.0, weights.0)))
    }

    #[inline(always)]
    unsafe fn store_terms(terms: F32x4, to: *mut f32) {
        // SAFETY: the caller's promise. This store needs no alignment.
        unsafe {
            to.cast::<u64>()
                .write_unaligned(u64x2_extract_lane::<0>(i16x8_shuffle::<0, 2, 4, 6, 0, 2, 4, 6>(terms.0, terms.0)))
        }
    }
}
