//! The number types that a layer computes in.

use half::bf16;

/// Adding this to a number of magnitude below 2²² rounds it to the nearest integer, which is left in the low bits.
pub(crate) const ROUNDER: f32 = 12_582_912.0;

/// How a layer stores its matrices, and what it rounds. Sums, gates, biases and peepholes are always `f32`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arithmetic {
    /// Nothing is rounded.
    F32,
    /// Only the weights are.
    F16,
    /// The weights and the operands of the products are.
    Bf16 {
        /// Whether `h` itself is too.
        hidden: bool,
        /// Likewise for an LSTM's `c`.
        cell: bool,
    },
    /// Each output has a scale for its weights, and each row of an operand is quantised by its own range.
    Int8,
    /// The scales of the weights are given, and one quantisation serves every operand and `h` itself.
    StaticInt8(Affine),
}

/// The type of the weights in a matrix.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum WeightType {
    F32,
    F16,
    Bf16,
    I8,
}

impl WeightType {
    pub(crate) const fn bytes(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F16 | Self::Bf16 => 2,
            Self::I8 => 1,
        }
    }
}

/// The values that a state is rounded to. It stays an `f32`.
#[derive(Clone, Copy)]
pub(crate) enum RoundingGrid {
    /// Those of `bf16`.
    Bf16,
    /// Those that 256 codes stand for.
    Int8(Affine),
}

impl Arithmetic {
    /// Whether this build has kernels for any but `f32`. Packing another panics without them.
    pub const HAS_LOW_PRECISION: bool = cfg!(feature = "low-precision");

    /// The most terms in an integer sum. Each is at most 255 by 128, so that so many fit an `i32`.
    pub const MAX_INTEGER_DEPTH: usize = 1 << 16;

    /// Whether its products are of integers.
    pub fn is_integer(self) -> bool {
        matches!(self, Self::Int8 | Self::StaticInt8(_))
    }

    /// The one quantisation of its operands, if it has that.
    pub(crate) fn affine(self) -> Option<Affine> {
        if let Self::StaticInt8(affine) = self { Some(affine) } else { None }
    }

    pub(crate) fn weight(self) -> WeightType {
        match self {
            Self::F32 => WeightType::F32,
            Self::F16 => WeightType::F16,
            Self::Bf16 { .. } => WeightType::Bf16,
            Self::Int8 | Self::StaticInt8(_) => WeightType::I8,
        }
    }

    /// The grids of `h` and of an LSTM's `c`.
    pub(crate) fn grids(self) -> [Option<RoundingGrid>; 2] {
        match self {
            Self::Bf16 { hidden, cell } => [hidden, cell].map(|rounds| rounds.then_some(RoundingGrid::Bf16)),
            _ => [self.affine().map(RoundingGrid::Int8), None],
        }
    }
}

/// The nearest `bf16`, with ties to even. Unlike [`bf16::from_f32`] it has no branches, so loops of it vectorise.
#[inline(always)]
pub fn to_bf16(value: f32) -> bf16 {
    let bits = value.to_bits();
    let rounded = if value.is_nan() { bits | 0x40_0000 } else { bits.wrapping_add(0x7fff + (bits >> 16 & 1)) };
    bf16::from_bits((rounded.cast_signed() >> 16) as u16)
}

/// The quantisation `code = round(saturate(value * scale + shift))`, with ties to even.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Affine {
    /// Codes for each unit of value.
    pub scale: f32,
    /// The code of zero, which need not be whole.
    pub shift: f32,
    /// Whether a code is an `i8`, and not a `u8`.
    pub signed: bool,
}

impl Affine {
    /// The lowest code and the highest.
    #[inline(always)]
    pub fn limits(self) -> [f32; 2] {
        if self.signed { [-128.0, 127.0] } else { [0.0, 255.0] }
    }

    /// The byte that holds the code nearest to `code`. A NaN gives any.
    #[inline]
    fn saturate(self, code: f32) -> u8 {
        let [low, high] = self.limits();
        (code.clamp(low, high) + ROUNDER).to_bits() as u8
    }

    /// The code that `byte` holds.
    #[inline]
    fn code(self, byte: u8) -> f32 {
        if self.signed { byte.cast_signed().into() } else { byte.into() }
    }

    /// The byte for `value`, as the kernels find it.
    #[inline]
    pub fn quantize(self, value: f32) -> u8 {
        self.saturate(value * self.scale + self.shift)
    }

    /// The saturated sum of two codes.
    #[inline]
    pub fn sum(self, first: u8, second: u8) -> u8 {
        self.saturate(self.code(first) + self.code(second))
    }

    /// The value for `byte`, as the kernels find it.
    #[inline]
    pub fn dequantize(self, byte: u8) -> f32 {
        (self.code(byte) - self.shift) / self.scale
    }
}

/// Whether this build has gate kernels for other options than the standard ones, and every pointwise function. Asking
/// for one that it lacks panics.
pub const HAS_ALL_FUNCTIONS: bool = cfg!(feature = "all-functions");
