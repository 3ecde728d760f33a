//! Four lanes in plain Rust. The compiler turns them into the target's baseline vectors, such as SSE2.
//!
//! There are no target features to lose, so inlining is left to the compiler. It then simplifies each operation before
//! copying it, and takes a fraction of the time.

use std::ops::{Add, Div, Mul, Sub};

use bytemuck::cast;
use recurra_cells::Real;

use crate::arithmetic::to_bf16;
use crate::simd::vector::{Kernel, Vector};

#[derive(Clone, Copy)]
#[repr(align(16))]
pub(crate) struct F32x4(pub(crate) [f32; 4]);

impl F32x4 {
    #[inline]
    pub(crate) fn from_fn(lane: impl Fn(usize) -> f32) -> Self {
        Self([lane(0), lane(1), lane(2), lane(3)])
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident),*) => {$(
        impl $operator for F32x4 {
            type Output = Self;

            #[inline]
            fn $method(self, other: Self) -> Self {
                Self::from_fn(|i| self.0[i].$method(other.0[i]))
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div);

impl Real for F32x4 {
    #[inline]
    fn splat(value: f32) -> Self {
        Self([value; 4])
    }

    /// Rounds twice: where there is no instruction for it, `f32::mul_add` is a library call.
    #[inline]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        self * factor + addend
    }

    #[inline]
    fn at_most(self, bound: Self) -> Self {
        bound.select_below(self, bound, self)
    }

    #[inline]
    fn at_least(self, bound: Self) -> Self {
        self.select_below(bound, bound, self)
    }

    #[inline]
    fn select_below(self, bound: Self, below: Self, otherwise: Self) -> Self {
        Self::from_fn(|i| if self.0[i] < bound.0[i] { below.0[i] } else { otherwise.0[i] })
    }

    #[inline]
    fn exp2_integer(self) -> Self {
        // Adding 2^23 + 127 leaves the biased exponent in the low bits.
        Self::from_fn(|i| f32::from_bits((self.0[i] + 8_388_735.0).to_bits() << 23))
    }
}

impl Vector for F32x4 {
    const LANES: usize = 4;
    // Sized for SSE2's 16 registers.
    const ACCUMULATORS: usize = 12;
    const PANEL: usize = 4;

    #[inline]
    unsafe fn load(from: *const f32) -> Self {
        // SAFETY: the caller's promise; an array is aligned as its elements are.
        Self(unsafe { from.cast::<[f32; 4]>().read() })
    }

    #[inline]
    unsafe fn load_first(from: *const f32, count: usize) -> Self {
        // SAFETY: the caller's promise.
        Self::from_fn(|i| if i < count { unsafe { *from.add(i) } } else { 0.0 })
    }

    #[inline]
    unsafe fn load_f16(from: *const f32) -> Self {
        // SAFETY: the caller's promise.
        let halves = unsafe { from.cast::<[u16; 4]>().read() }.map(u32::from);
        let normal = Self::from_fn(|i| f32::from_bits(((halves[i] & 0x7fff) << 13) + ((127 - 15) << 23)));
        let magnitudes = normal.at_most(normal + normal - Self::splat(LEAST_F16));
        Self::from_fn(|i| f32::from_bits(magnitudes.0[i].to_bits() | (halves[i] & 0x8000) << 16))
    }

    #[inline]
    unsafe fn load_bf16(from: *const f32, part: usize) -> Self {
        // SAFETY: the caller's promise.
        let pairs = unsafe { from.cast::<[u32; 4]>().read() };
        let is_low = (part == 0) == cfg!(target_endian = "little");
        Self::from_fn(|i| f32::from_bits(if is_low { pairs[i] << 16 } else { pairs[i] & !0xffff }))
    }

    #[inline]
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: as in `load`.
        unsafe { to.cast::<[f32; 4]>().write(self.0) }
    }

    #[inline]
    fn totals(vectors: [Self; 4]) -> [f32; 4] {
        // If the compiler saw through this, it would transpose the whole loop before it.
        std::hint::black_box(vectors).map(|Self([a, b, c, d])| (a + c) + (b + d))
    }

    #[inline]
    fn sqrt(self) -> Self {
        Self::from_fn(|i| self.0[i].sqrt())
    }

    #[inline]
    fn larger_bits(self, other: Self) -> Self {
        Self::from_fn(|i| f32::from_bits(self.0[i].to_bits().max(other.0[i].to_bits())))
    }

    #[inline]
    fn largest_bits(self) -> Self {
        Self::splat(f32::from_bits(self.0.map(f32::to_bits).into_iter().fold(0, u32::max)))
    }

    #[inline]
    fn round_to_bf16(self) -> Self {
        Self::from_fn(|i| f32::from_bits(u32::from(to_bf16(self.0[i]).to_bits()) << 16))
    }

    #[inline]
    fn integers_to_floats(self) -> Self {
        Self::from_fn(|i| cast::<_, i32>(self.0[i]) as f32)
    }

    #[inline(never)]
    unsafe fn enter<K: Kernel>(args: &K::Args) {
        // SAFETY: the caller's promise.
        unsafe { K::run::<Self>(args) }
    }
}

/// The least normal `f16`. Read as if it were normal, a subnormal `s` is `n = (s + LEAST_F16) / 2`. So a magnitude is
/// the smaller of `n` and `2 n - LEAST_F16`.
pub(super) const LEAST_F16: f32 = 1.0 / 16384.0;
