//! AArch64's NEON: 32 registers of 4 lanes.
//!
//! A multiplication can take one factor from any lane of a register, so a tile loads four words of a row at once.

use std::arch::aarch64::*;
use std::arch::asm;

use recurra_cells::Real;

use crate::simd::vector::{Kernel, Vector, operators};

const _: () = assert!(cfg!(target_endian = "little"), "the terms in a word are laid out for little-endian lanes");

#[derive(Clone, Copy)]
pub(crate) struct F32x4(pub(crate) float32x4_t);

operators!(F32x4: Add add vaddq_f32, Sub sub vsubq_f32, Mul mul vmulq_f32, Div div vdivq_f32);

impl F32x4 {
    #[inline(always)]
    pub(crate) fn bits(self) -> uint32x4_t {
        // SAFETY: AArch64 always has NEON.
        unsafe { vreinterpretq_u32_f32(self.0) }
    }

    #[inline(always)]
    pub(crate) fn from_bits(bits: uint32x4_t) -> Self {
        // SAFETY: as in `bits`.
        Self(unsafe { vreinterpretq_f32_u32(bits) })
    }
}

impl Real for F32x4 {
    #[inline(always)]
    fn splat(value: f32) -> Self {
        // SAFETY: AArch64 always has NEON.
        Self(unsafe { vdupq_n_f32(value) })
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        // SAFETY: as in `splat`.
        Self(unsafe { vfmaq_f32(addend.0, self.0, factor.0) })
    }

    #[inline(always)]
    fn at_most(self, bound: Self) -> Self {
        // SAFETY: as in `splat`. Min and max pass on a NaN in either operand.
        Self(unsafe { vminq_f32(self.0, bound.0) })
    }

    #[inline(always)]
    fn at_least(self, bound: Self) -> Self {
        // SAFETY: as in `splat`.
        Self(unsafe { vmaxq_f32(self.0, bound.0) })
    }

    #[inline(always)]
    fn select_below(self, bound: Self, below: Self, otherwise: Self) -> Self {
        // SAFETY: as in `splat`.
        Self(unsafe { vbslq_f32(vcltq_f32(self.0, bound.0), below.0, otherwise.0) })
    }

    #[inline(always)]
    fn exp2_integer(self) -> Self {
        // SAFETY: as in `splat`.
        Self(unsafe { vreinterpretq_f32_s32(vshlq_n_s32::<23>(vaddq_s32(vcvtq_s32_f32(self.0), vdupq_n_s32(127)))) })
    }

    #[inline(always)]
    fn abs(self) -> Self {
        // SAFETY: as in `splat`.
        Self(unsafe { vabsq_f32(self.0) })
    }
}

impl Vector for F32x4 {
    const LANES: usize = 4;
    // Five rows by four vectors. With a vector of words for each row and four of weights, that takes 29 registers, and
    // 21 loads feed 80 multiply-adds.
    const ACCUMULATORS: usize = 20;
    const PANEL: usize = 4;
    const BY_LANE: bool = true;

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { vld1q_f32(from) })
    }

    #[inline(always)]
    unsafe fn load_first(from: *const f32, count: usize) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            let mut vector = vdupq_n_f32(0.0);
            if count > 0 {
                vector = vld1q_lane_f32::<0>(from, vector);
            }
            if count > 1 {
                vector = vld1q_lane_f32::<1>(from.add(1), vector);
            }
            Self(if count > 2 { vld1q_lane_f32::<2>(from.add(2), vector) } else { vector })
        }
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const f32) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from.cast()))) })
    }

    #[inline(always)]
    unsafe fn load_bf16(from: *const f32, part: usize) -> Self {
        // SAFETY: the caller's promise.
        Self::from_bits(unsafe {
            let pairs = Self::load(from).bits();
            if part == 0 { vshlq_n_u32::<16>(pairs) } else { vandq_u32(pairs, vdupq_n_u32(!0xffff)) }
        })
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: the caller's promise.
        unsafe { vst1q_f32(to, self.0) }
    }

    #[inline(always)]
    fn spread<const LANE: usize>(self) -> Self {
        // SAFETY: as in `splat`.
        Self(unsafe {
            match LANE {
                0 => vdupq_laneq_f32::<0>(self.0),
                1 => vdupq_laneq_f32::<1>(self.0),
                2 => vdupq_laneq_f32::<2>(self.0),
                _ => vdupq_laneq_f32::<3>(self.0),
            }
        })
    }

    #[inline(always)]
    fn totals([a, b, c, d]: [Self; 4]) -> [f32; 4] {
        // SAFETY: as in `splat`, and a register is four `f32`.
        unsafe { std::mem::transmute(vpaddq_f32(vpaddq_f32(a.0, b.0), vpaddq_f32(c.0, d.0))) }
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        // SAFETY: as in `splat`.
        Self(unsafe { vsqrtq_f32(self.0) })
    }

    #[inline(always)]
    fn larger_bits(self, other: Self) -> Self {
        // SAFETY: as in `splat`.
        Self::from_bits(unsafe { vmaxq_u32(self.bits(), other.bits()) })
    }

    #[inline(always)]
    fn largest_bits(self) -> Self {
        // SAFETY: as in `splat`.
        Self::from_bits(unsafe { vdupq_n_u32(vmaxvq_u32(self.bits())) })
    }

    #[inline(always)]
    fn round_to_bf16(self) -> Self {
        // SAFETY: as in `splat`.
        Self::from_bits(unsafe {
            let odd = vandq_u32(vshrq_n_u32::<16>(self.bits()), vdupq_n_u32(1));
            let rounded = vaddq_u32(vaddq_u32(self.bits(), vdupq_n_u32(0x7fff)), odd);
            vandq_u32(vornq_u32(rounded, vceqq_f32(self.0, self.0)), vdupq_n_u32(!0xffff))
        })
    }

    #[inline(always)]
    fn integers_to_floats(self) -> Self {
        // SAFETY: as in `splat`.
        Self(unsafe { vcvtq_f32_s32(vreinterpretq_s32_f32(self.0)) })
    }

    #[inline(always)]
    fn settle(mut self) -> Self {
        // SAFETY: there are no instructions.
        unsafe { asm!("/* {:v} */", inout(vreg) self.0, options(nostack, preserves_flags)) };
        self
    }

    #[inline(always)]
    fn add_product(self, a: Self, b: Self) -> Self {
        a.mul_add(b, self).settle()
    }

    #[inline(always)]
    fn prefetch(address: *const f32) {
        // SAFETY: a prefetch cannot fault.
        unsafe { asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags)) }
    }

    #[inline(never)]
    unsafe fn enter<K: Kernel>(args: &K::Args) {
        // SAFETY: the caller's promise.
        unsafe { K::run::<Self>(args) }
    }
}
