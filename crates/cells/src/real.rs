//! The arithmetic that the equations are written in.

use core::ops::{Add, Div, Mul, Sub};

use crate::Activation;

/// The entries in a table for [`Real::look_up`].
pub const PIECES: usize = 32;
/// The bits of a key below the five that number its entry.
pub const PIECE_SHIFT: u32 = 20;

/// One `f32`, or several that are treated alike, such as the lanes of a SIMD register.
///
/// Every operation passes a NaN in `self` on to its result, [`Real::select_below`] and [`Real::exp2_integer`] aside.
pub trait Real: Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self> {
    /// Whether [`Real::look_up`] is so fast that [`math`](crate::math) takes tanh and the sigmoid from tables.
    const LOOKS_UP: bool = false;

    /// Whether the core has nothing else to do, so that the quotients for tanh and the sigmoid should
    /// spend operations to be ready sooner.
    /// They keep their bounds, but not their bits.
    const SHORT_CHAINS: bool = false;

    /// The constant `value`.
    fn splat(value: f32) -> Self;

    /// `self * factor + addend`, rounded once where the hardware can.
    fn mul_add(self, factor: Self, addend: Self) -> Self;

    /// The smaller of `self` and `bound`.
    fn at_most(self, bound: Self) -> Self;

    /// The larger of `self` and `bound`.
    fn at_least(self, bound: Self) -> Self;

    /// `below` where `self < bound`, and `otherwise` elsewhere.
    fn select_below(self, bound: Self, below: Self, otherwise: Self) -> Self;

    /// `2^self`, for whole numbers from -126 to 127.
    fn exp2_integer(self) -> Self;

    /// The entry that five of its bits number, from [`PIECE_SHIFT`] up.
    fn look_up(self, _table: &[f32; PIECES]) -> Self {
        unreachable!("only a type that `LOOKS_UP` is asked to")
    }

    /// `self`, whose sign bit is clear, with that of `other`. Likewise, only a type that looks up needs it.
    fn with_sign_of(self, _other: Self) -> Self {
        unreachable!("only a type that `LOOKS_UP` is asked to")
    }

    /// `activation` of `self`. The equations call it through here so that a back end can compile it once, not at each
    /// use.
    #[inline(always)]
    fn activate(self, activation: Activation) -> Self {
        activation.apply(self)
    }

    /// [`Real::activate`] where speed matters less than the size of the code.
    #[inline(always)]
    fn activate_compactly(self, activation: Activation) -> Self {
        self.activate(activation)
    }

    /// The derivative of `activation` at `self`, where it gave `value`. Likewise a hook.
    #[inline(always)]
    fn slope(self, value: Self, activation: Activation) -> Self {
        activation.slope(self, value)
    }

    /// `self`, limited to `low..=high`.
    #[inline(always)]
    fn clamp(self, low: f32, high: f32) -> Self {
        self.at_least(Self::splat(low)).at_most(Self::splat(high))
    }

    /// `|self|`.
    #[inline(always)]
    fn abs(self) -> Self {
        self.at_least(Self::splat(0.0) - self)
    }

    /// `1 - self`.
    #[inline(always)]
    fn complement(self) -> Self {
        Self::splat(1.0) - self
    }
}
