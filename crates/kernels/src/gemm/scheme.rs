//! The ways to multiply an operand by weights, and those of them that every instruction set has.
//!
//! All have one shape, so one tile serves them. An operand is a row of 32-bit *words*, each of one or more terms. A
//! word is broadcast, multiplied lane by lane with a vector of weights, and added to a vector of 32-bit sums:
//!
//! | Weights | Terms side by side in a lane | A word of the operand | Sums |
//! |---|---|---|---|
//! | `f32`, `f16` | 1 | one `f32` | `f32` |
//! | `bf16`, widened | 2, taken in turn | one `f32` | `f32` |
//! | `bf16`, by a dot product | 2 | two `bf16` | `f32` |
//! | `i8`, in pairs | 2 | two codes, 16 bits each | `i32` |
//! | `i8`, in quads | 4 | four codes, 8 bits each | `i32` |
//!
//! Codes run from 0 to 255, unless they are [signed](Scheme::SIGNED). Vectors and pointers are of `f32` throughout, and
//! only carry the bits of the other types.

use std::marker::PhantomData;

use recurra_cells::Real;

use crate::arithmetic::WeightType;
use crate::simd::vector::{Kernel, Vector};

/// The sizes that a way to multiply fixes.
#[derive(Clone, Copy)]
pub(crate) struct TermLayout {
    /// For people to read.
    pub(crate) name: &'static str,
    pub(crate) weight: WeightType,
    /// Terms whose weights lie side by side in a lane.
    pub(crate) group: usize,
    /// Terms in a word of the operand.
    pub(crate) word_terms: usize,
}

impl TermLayout {
    pub(crate) const fn new(name: &'static str, weight: WeightType, group: usize, word_terms: usize) -> Self {
        Self { name, weight, group, word_terms }
    }

    pub(crate) const fn is_integer(self) -> bool {
        matches!(self.weight, WeightType::I8)
    }

    /// Whether an operand is [encoded](crate::gemm::encode), and not used as it is.
    pub(crate) const fn encodes(self) -> bool {
        matches!(self.weight, WeightType::Bf16 | WeightType::I8)
    }

    /// Words of the operand that one group takes.
    pub(crate) const fn parts(self) -> usize {
        if self.group > self.word_terms { 2 } else { 1 }
    }

    /// Words that hold a group's weights for `lanes` outputs.
    pub(crate) const fn group_words(self, lanes: usize) -> usize {
        lanes * self.group * self.weight.bytes() / size_of::<f32>()
    }
}

/// The rows of `f32` that lead a panel. Only integer weights have more than the first.
pub(crate) struct PanelHeader;

impl PanelHeader {
    pub(crate) const BIAS: usize = 0;
    /// The value of a weight of 1.
    pub(crate) const STEP: usize = 1;
    /// The sum of the column's weights, which compensates for the zero point of an operand.
    pub(crate) const TOTAL: usize = 2;

    pub(crate) const fn rows(layout: TermLayout) -> usize {
        1 + if layout.is_integer() { Self::TOTAL } else { Self::BIAS }
    }
}

/// A way to multiply. As with a [`Vector`], its methods run only inside [`Scheme::enter`].
pub(crate) trait Scheme {
    type Vector: Vector;

    const LAYOUT: TermLayout;

    /// See [`Vector::ACCUMULATORS`].
    const ACCUMULATORS: usize = Self::Vector::ACCUMULATORS;

    /// See [`Vector::BY_LANE`].
    const BY_LANE: bool = Self::Vector::BY_LANE;

    /// Whether it multiplies signed bytes, so that its codes run from -128 to 127.
    const SIGNED: bool = false;

    /// Reads the weights that word `part` of a group multiplies.
    ///
    /// # Safety
    /// The group's weights must be readable.
    #[inline(always)]
    unsafe fn load(from: *const f32, _part: usize) -> Self::Vector {
        // SAFETY: the caller's promise.
        unsafe { Self::Vector::load(from) }
    }

    /// `sums` plus the products of the terms in `word` and their `weights`.
    #[inline(always)]
    fn mul_add(word: Self::Vector, weights: Self::Vector, sums: Self::Vector) -> Self::Vector {
        word.mul_add(weights, sums)
    }

    /// [`Scheme::mul_add`] with the word in one `LANE` of `words`.
    #[inline(always)]
    fn mul_add_lane<const LANE: usize>(words: Self::Vector, weights: Self::Vector, sums: Self::Vector) -> Self::Vector {
        Self::mul_add(words.spread::<LANE>(), weights, sums)
    }

    /// Writes a vector of an operand's terms as words. For integer weights, each has its code in its low bits.
    ///
    /// # Safety
    /// Those words must be writable.
    #[inline(always)]
    unsafe fn store_terms(terms: Self::Vector, to: *mut f32) {
        // SAFETY: the caller's promise.
        unsafe { terms.store(to) }
    }

    /// Makes each lane a word that holds its term of `first` and then, if there is room, that of `second`.
    #[inline(always)]
    fn interleave(first: Self::Vector, _second: Self::Vector) -> Self::Vector {
        first
    }

    /// Runs `K`, compiled for the instructions that this needs.
    ///
    /// # Safety
    /// As for [`Vector::enter`].
    #[inline(always)]
    unsafe fn enter<K: Kernel>(args: &K::Args) {
        // SAFETY: the caller's promise.
        unsafe { Self::Vector::enter::<K>(args) }
    }
}

pub(crate) struct Float<V>(PhantomData<V>);

impl<V: Vector> Scheme for Float<V> {
    type Vector = V;
    const LAYOUT: TermLayout = TermLayout::new("f32", WeightType::F32, 1, 1);
}

pub(crate) struct WidenedF16<V>(PhantomData<V>);

impl<V: Vector> Scheme for WidenedF16<V> {
    type Vector = V;
    const LAYOUT: TermLayout = TermLayout::new("f16", WeightType::F16, 1, 1);

    #[inline(always)]
    unsafe fn load(from: *const f32, _: usize) -> V {
        // SAFETY: the caller's promise.
        unsafe { V::load_f16(from) }
    }

    #[inline(always)]
    fn mul_add(word: V, weights: V, sums: V) -> V {
        sums.add_product(word, weights)
    }
}

/// A product of two `bf16` is exact in `f32`, so this has the bits of [`Float`] on the rounded values.
pub(crate) struct WidenedBf16<V>(PhantomData<V>);

impl<V: Vector> Scheme for WidenedBf16<V> {
    type Vector = V;
    const LAYOUT: TermLayout = TermLayout::new("bf16", WeightType::Bf16, 2, 1);

    #[inline(always)]
    unsafe fn load(from: *const f32, part: usize) -> V {
        // SAFETY: the caller's promise.
        unsafe { V::load_bf16(from, part) }
    }

    #[inline(always)]
    fn mul_add(word: V, weights: V, sums: V) -> V {
        sums.add_product(word, weights)
    }

    #[inline(always)]
    unsafe fn store_terms(terms: V, to: *mut f32) {
        // SAFETY: the caller's promise.
        unsafe { terms.round_to_bf16().store(to) }
    }
}
