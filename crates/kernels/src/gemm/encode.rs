//! Rows of `f32` on their way into a low-precision product.
//!
//! Nothing here fuses a multiplication with an addition, so every instruction set finds the same codes.

use std::marker::PhantomData;

use recurra_cells::Real;

use crate::arithmetic::{Affine, ROUNDER};
use crate::gemm::contract::{ENCODED_TOGETHER, EncodeArgs, TRAILER};
use crate::gemm::scheme::Scheme;
use crate::memory::strided::Strided;
use crate::simd::vector::{EntryPoint, Kernel, Vector};

/// A row of a smaller range, such as silence, is quantised as if it had this one.
const LEAST_RANGE: f32 = 1e-30;

/// See [`GemmKernels::encoders`](crate::gemm::contract::GemmKernels::encoders).
pub(crate) const fn encoders<S: Scheme>() -> Option<[EntryPoint<EncodeArgs>; 2]> {
    const { assert!(S::LAYOUT.depth_step == 1 || S::LAYOUT.word_terms > 1) };
    match S::LAYOUT.encodes() {
        true => Some([S::enter::<Encode<S, 1>>, S::enter::<Encode<S, ENCODED_TOGETHER>>]),
        false => None,
    }
}

/// It takes `N` rows in step while there are as many, since a short row is a single long chain of operations.
struct Encode<S, const N: usize>(PhantomData<S>);

/// Evaluates `$body` for each vector of `$terms` that starts at term `$start` of row `$row`, taking the `N` rows of
/// `$from` in step. The last of a row is padded with zeros.
macro_rules! for_each_vector {
    ($from:expr, $depth:expr, |$row:ident, $start:pat_param, $terms:ident| $body:expr) => {{
        let (lanes, rest) = (S::Vector::LANES, $depth % S::Vector::LANES);
        for start in (0..$depth / lanes).map(|vector| vector * lanes) {
            for $row in 0..N {
                let ($start, $terms) = (start, S::Vector::load($from.at($row, start).start));
                $body;
            }
        }
        for $row in 0..if rest > 0 { N } else { 0 } {
            let ($start, $terms) = ($depth - rest, S::Vector::load_first($from.at($row, $depth - rest).start, rest));
            $body;
        }
    }};
}

impl<S: Scheme, const N: usize> Kernel for Encode<S, N> {
    type Args = EncodeArgs;

    #[inline(always)]
    unsafe fn run<V: Vector>(args: &EncodeArgs) {
        let EncodeArgs { from, to, rows, depth, affine } = *args;
        let done = rows - rows % N;
        from.debug_assert_spans(rows, depth);
        to.debug_assert_spans(rows, depth.next_multiple_of(V::LANES) / S::LAYOUT.word_terms);
        to.debug_assert_spans(rows, S::LAYOUT.words(depth) + if S::LAYOUT.is_integer() { TRAILER } else { 0 });
        // SAFETY: the rows are within the extents that `EncodeArgs` states.
        unsafe {
            for row in (0..rows / N).map(|group| group * N) {
                encode::<S, N>(from.at(row, 0), to.at(row, 0), depth, affine);
            }
            if const { N > 1 } && done < rows {
                let (from, to) = (from.at(done, 0), to.at(done, 0));
                S::enter::<Encode<S, 1>>(&EncodeArgs { from, to, rows: rows - done, ..*args });
            }
        }
    }
}

/// # Safety
/// As for [`EncodeArgs`] with `N` rows.
#[inline(always)]
unsafe fn encode<S: Scheme, const N: usize>(from: Strided, to: Strided, depth: usize, affine: Option<Affine>) {
    let (splat, word_terms) = (S::Vector::splat, S::LAYOUT.word_terms);
    // SAFETY: the caller's promise.
    unsafe {
        for row in 0..if const { S::LAYOUT.depth_step > 1 } { N } else { 0 } {
            to.at(row, depth / word_terms).start.write_bytes(0, S::LAYOUT.words(depth) - depth / word_terms);
        }
        if const { !S::LAYOUT.is_integer() } {
            for_each_vector!(from, depth, |row, start, terms| S::store_terms(
                terms,
                to.at(row, start / word_terms).start
            ));
            return;
        }
        // A range includes zero, which then has a code of its own.
        let (mut low, mut high) = ([splat(0.0); N], [splat(0.0); N]);
        for_each_vector!(from, depth, |row, _, terms| {
            (low[row], high[row]) = (low[row].at_most(terms), high[row].larger_bits(terms.at_least(splat(LEAST_RANGE))))
        });
        let (mut factors, mut shifts, mut scales) = (low, low, [0.0; N]);
        for row in 0..N {
            (factors[row], shifts[row], scales[row]) = quantization(low[row], high[row], affine);
        }
        let [lowest, highest] = if let Some(affine) = affine { affine.limits() } else { [0.0, 255.0] };
        let origin = lowest + if S::SIGNED { 128.0 } else { 0.0 };
        for_each_vector!(from, depth, |row, start, terms| {
            let codes = (terms * factors[row] + shifts[row]).clamp(lowest, highest) + splat(ROUNDER - origin);
            S::store_terms(codes, to.at(row, start / word_terms).start)
        });
        for row in 0..N {
            let trailer = to.at(row, S::LAYOUT.words(depth)).start.cast::<[f32; TRAILER]>();
            trailer.write([scales[row], origin - shifts[row].first()]);
        }
    }
}

/// The factor and the shift that give a row's codes, and its scale, from the least and the greatest in each lane.
///
/// No code stands for a NaN, or for an infinity unless it saturates. A row that has one gets NaN as its scale.
#[inline(always)]
fn quantization<V: Vector>(low: V, high: V, affine: Option<Affine>) -> (V, V, f32) {
    let (zero, high) = (V::splat(0.0), high.largest_bits());
    if let Some(Affine { scale, shift, .. }) = affine {
        return (V::splat(scale), V::splat(shift), scale.recip() + high.at_most(zero).first());
    }
    let below = (zero - low).largest_bits();
    let range = high + below;
    let (factor, scale) = (V::splat(255.0) / range, range * V::splat(1.0 / 255.0) + range * zero);
    (factor, below * factor + V::splat(ROUNDER) - V::splat(ROUNDER), scale.first())
}
