//! The ways to multiply with vector instructions, and those of them that every instruction set has.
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
//! Codes run from 0 to 255, unless they are [signed](Scheme::SIGNED).

use std::marker::PhantomData;

use recurra_cells::Real;

use crate::arithmetic::WeightType;
use crate::gemm::contract::TermLayout;
use crate::simd::vector::{Kernel, Vector};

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
