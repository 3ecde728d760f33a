//! NEON's ways to multiply int8, with and without its dot product, and its dot product for bf16.

use std::arch::aarch64::*;
use std::arch::asm;

use crate::arithmetic::WeightType;
use crate::gemm::contract::TermLayout;
use crate::gemm::scheme::Scheme;
use crate::simd::neon::F32x4;
use crate::simd::vector::{Kernel, Vector};

/// The bytes of `vector` at these places.
#[inline(always)]
fn pick_bytes(vector: F32x4, places: [u8; 8]) -> [u32; 2] {
    // SAFETY: AArch64 always has NEON, and a register has no invalid bits.
    unsafe { std::mem::transmute(vqtbl1_u8(vreinterpretq_u8_f32(vector.0), vld1_u8(places.as_ptr()))) }
}

/// For cores without a dot product. A word holds its two codes twice, as bytes, and a product of two bytes fits 16
/// bits.
pub(crate) struct Pairs;

impl Scheme for Pairs {
    type Vector = F32x4;
    const LAYOUT: TermLayout =
        TermLayout { repeats_bytes: true, ..TermLayout::new("int8 pairs", WeightType::I8, 2, 2) };
    const ACCUMULATORS: usize = 16;
    const SIGNED: bool = true;
    // The instruction has no such form for bytes.
    const BY_LANE: bool = false;

    #[inline(always)]
    unsafe fn load(from: *const f32, _: usize) -> F32x4 {
        // SAFETY: the caller's promise.
        F32x4(unsafe { vcombine_f32(vld1_f32(from), vdup_n_f32(0.0)) })
    }

    #[inline(always)]
    fn mul_add(word: F32x4, weights: F32x4, sums: F32x4) -> F32x4 {
        // SAFETY: AArch64 always has NEON.
        F32x4(unsafe {
            let (word, weights) = (vget_low_f32(word.0), vget_low_f32(weights.0));
            let products = vmull_s8(vreinterpret_s8_f32(word), vreinterpret_s8_f32(weights));
            vreinterpretq_f32_s32(vpadalq_s16(vreinterpretq_s32_f32(sums.0), products))
        })
    }

    #[inline(always)]
    unsafe fn store_terms(terms: F32x4, to: *mut f32) {
        // SAFETY: the caller's promise.
        unsafe { to.cast::<[u32; 2]>().write(pick_bytes(terms, [0, 4, 0, 4, 8, 12, 8, 12])) }
    }
}

/// Defines the methods of a [`Scheme`] whose instruction has no stable intrinsic. It takes one word from any lane.
macro_rules! dot_product {
    ($feature:literal, $instruction:literal) => {
        #[inline(always)]
        fn mul_add(word: F32x4, weights: F32x4, sums: F32x4) -> F32x4 {
            Self::mul_add_lane::<0>(word, weights, sums)
        }

        #[inline(always)]
        fn mul_add_lane<const LANE: usize>(words: F32x4, weights: F32x4, sums: F32x4) -> F32x4 {
            #[inline]
            #[target_feature(enable = $feature)]
            fn at<const LANE: usize>(mut sums: float32x4_t, weights: float32x4_t, words: float32x4_t) -> float32x4_t {
                // SAFETY: it touches only these registers.
                unsafe {
                    asm!(
                        $instruction,
                        inout(vreg) sums, in(vreg) weights, in(vreg) words, const LANE,
                        options(nostack, preserves_flags),
                    );
                }
                sums
            }
            // SAFETY: the CPU has the feature; see `Scheme`.
            F32x4(unsafe { at::<LANE>(sums.0, weights.0, words.0) })
        }

        #[target_feature(enable = $feature)]
        unsafe fn enter<K: Kernel>(args: &K::Args) {
            // SAFETY: the caller's promise.
            unsafe { K::run::<F32x4>(args) }
        }
    };
}

pub(crate) struct Sdot;

impl Scheme for Sdot {
    type Vector = F32x4;
    const LAYOUT: TermLayout = TermLayout::new("int8 dot", WeightType::I8, 4, 4);
    const SIGNED: bool = true;

    dot_product!("dotprod", "sdot {:v}.4s, {:v}.16b, {:v}.4b[{}]");

    #[inline(always)]
    unsafe fn store_terms(terms: F32x4, to: *mut f32) {
        // SAFETY: the caller's promise.
        unsafe { to.cast::<u32>().write(pick_bytes(terms, [0, 4, 8, 12, 0, 0, 0, 0])[0]) }
    }
}

pub(crate) struct Bfdot;

impl Scheme for Bfdot {
    type Vector = F32x4;
    const LAYOUT: TermLayout = TermLayout::new("bf16 dot", WeightType::Bf16, 2, 2);

    dot_product!("bf16", "bfdot {:v}.4s, {:v}.8h, {:v}.2h[{}]");

    #[inline(always)]
    unsafe fn store_terms(terms: F32x4, to: *mut f32) {
        // SAFETY: the caller's promise.
        unsafe { vst1_u16(to.cast(), vshrn_n_u32::<16>(terms.round_to_bf16().bits())) }
    }

    #[inline(always)]
    fn interleave(first: F32x4, second: F32x4) -> F32x4 {
        // SAFETY: AArch64 always has NEON.
        F32x4::from_bits(unsafe { vsriq_n_u32::<16>(second.round_to_bf16().bits(), first.round_to_bf16().bits()) })
    }
}
