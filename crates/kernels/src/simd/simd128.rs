//! WebAssembly's vectors of 4 lanes. Tiles are sized for the 16 registers of an x86 host, of which the engine keeps
//! some.

use std::arch::wasm32::*;

use recurra_cells::Real;

use super::portable::LEAST_F16;
use crate::simd::vector::{Kernel, Vector, operators};

#[derive(Clone, Copy)]
pub(crate) struct F32x4(pub(crate) v128);

operators!(F32x4: Add add f32x4_add, Sub sub f32x4_sub, Mul mul f32x4_mul, Div div f32x4_div);

impl Real for F32x4 {
    #[inline(always)]
    fn splat(value: f32) -> Self {
        Self(f32x4_splat(value))
    }

    /// Rounds twice, unless the build has relaxed SIMD and the host fuses the two.
    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        #[cfg(target_feature = "relaxed-simd")]
        return Self(f32x4_relaxed_madd(self.0, factor.0, addend.0));
        #[cfg(not(target_feature = "relaxed-simd"))]
        return self * factor + addend;
    }

    /// The pseudo-minimum is one instruction on x86, and returns its first operand if either is a NaN.
    #[inline(always)]
    fn at_most(self, bound: Self) -> Self {
        Self(f32x4_pmin(self.0, bound.0))
    }

    #[inline(always)]
    fn at_least(self, bound: Self) -> Self {
        Self(f32x4_pmax(self.0, bound.0))
    }

    #[inline(always)]
    fn select_below(self, bound: Self, below: Self, otherwise: Self) -> Self {
        Self(v128_bitselect(below.0, otherwise.0, f32x4_lt(self.0, bound.0)))
    }

    #[inline(always)]
    fn exp2_integer(self) -> Self {
        // Adding 2^23 + 127 leaves the biased exponent in the low bits. A conversion would have to saturate.
        Self(i32x4_shl((self + Self::splat(8_388_735.0)).0, 23))
    }
}

impl Vector for F32x4 {
    const LANES: usize = 4;
    // Two rows by four vectors, which with their operands take 14 registers. A word of a panel is one cache line.
    const ACCUMULATORS: usize = 8;
    const PANEL: usize = 4;
    const SPAN: usize = 8;
    const LOADS_FIRST: bool = true;

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        // SAFETY: the caller's promise. This load needs no alignment.
        Self(unsafe { v128_load(from.cast()) })
    }

    #[inline(always)]
    unsafe fn load_first(from: *const f32, count: usize) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe {
            match count {
                0 => u32x4_splat(0),
                1 => v128_load32_zero(from.cast()),
                2 => v128_load64_zero(from.cast()),
                _ => v128_load32_lane::<2>(v128_load64_zero(from.cast()), from.add(2).cast()),
            }
        })
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const f32) -> Self {
        // SAFETY: the caller's promise.
        let halves = unsafe { i32x4_load_extend_i16x4(from.cast()) };
        let normal =
            i32x4_add(v128_and(i32x4_shl(halves, 13), u32x4_splat(0x7fff << 13)), u32x4_splat((127 - 15) << 23));
        let subnormal = f32x4_sub(f32x4_add(normal, normal), f32x4_splat(LEAST_F16));
        Self(v128_or(i32x4_min(normal, subnormal), v128_and(halves, u32x4_splat(1 << 31))))
    }

    #[inline(always)]
    unsafe fn load_bf16(from: *const f32, part: usize) -> Self {
        // SAFETY: the caller's promise.
        let pairs = unsafe { Self::load(from) }.0;
        Self(if part == 0 { i32x4_shl(pairs, 16) } else { v128_and(pairs, u32x4_splat(!0xffff)) })
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: as in `load`.
        unsafe { v128_store(to.cast(), self.0) }
    }

    #[inline(always)]
    fn totals([a, b, c, d]: [Self; 4]) -> [f32; 4] {
        let ab = f32x4_add(i32x4_shuffle::<0, 4, 1, 5>(a.0, b.0), i32x4_shuffle::<2, 6, 3, 7>(a.0, b.0));
        let cd = f32x4_add(i32x4_shuffle::<0, 4, 1, 5>(c.0, d.0), i32x4_shuffle::<2, 6, 3, 7>(c.0, d.0));
        // SAFETY: a vector is four `f32`.
        unsafe { std::mem::transmute(f32x4_add(i64x2_shuffle::<0, 2>(ab, cd), i64x2_shuffle::<1, 3>(ab, cd))) }
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        Self(f32x4_sqrt(self.0))
    }

    #[inline(always)]
    fn larger_bits(self, other: Self) -> Self {
        Self(u32x4_max(self.0, other.0))
    }

    #[inline(always)]
    fn largest_bits(self) -> Self {
        let bits = u32x4_max(self.0, i32x4_shuffle::<2, 3, 0, 1>(self.0, self.0));
        Self(u32x4_max(bits, i32x4_shuffle::<1, 0, 3, 2>(bits, bits)))
    }

    #[inline(always)]
    fn round_to_bf16(self) -> Self {
        let odd = v128_and(u32x4_shr(self.0, 16), u32x4_splat(1));
        let rounded = i32x4_add(i32x4_add(self.0, u32x4_splat(0x7fff)), odd);
        Self(v128_and(v128_or(rounded, f32x4_ne(self.0, self.0)), u32x4_splat(!0xffff)))
    }

    #[inline(always)]
    fn integers_to_floats(self) -> Self {
        Self(f32x4_convert_i32x4(self.0))
    }

    #[inline]
    #[target_feature(enable = "simd128")]
    unsafe fn compile_once<T>(formula: impl FnOnce() -> T) -> T {
        formula()
    }

    #[inline(never)]
    #[target_feature(enable = "simd128")]
    unsafe fn enter<K: Kernel>(args: &K::Args) {
        // SAFETY: the caller's promise.
        unsafe { K::run::<Self>(args) }
    }
}
