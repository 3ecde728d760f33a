//! Four lanes in plain Rust. The compiler turns them into the target's baseline vectors, such as SSE2 or NEON.
//!
//! There are no target features to lose, so inlining is left to the compiler. It then simplifies each operation before
//! copying it, and takes a fraction of the time.

use std::ops::{Add, Div, Mul, Sub};

use recurra_cells::Real;

use crate::vector::{Kernel, Vector};

#[derive(Clone, Copy)]
#[repr(align(16))]
pub(super) struct F32x4([f32; 4]);

impl F32x4 {
    #[inline]
    fn from_fn(lane: impl Fn(usize) -> f32) -> Self {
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
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: as in `load`.
        unsafe { to.cast::<[f32; 4]>().write(self.0) }
    }

    #[inline(never)]
    unsafe fn enter<K: Kernel>(args: &K::Args) {
        // SAFETY: the caller's promise.
        unsafe { K::run::<Self>(args) }
    }
}
