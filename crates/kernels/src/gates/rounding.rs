//! The rounding of a state on its way to the next step.

use crate::arithmetic::{ROUNDER, RoundingGrid};
use crate::memory::strided::Strided;
use crate::simd::vector::{Kernel, Vector};

/// The grid of `h` or of `c`, if it has one, and the vectors in a row of it.
pub(crate) type Rounding = Option<(RoundingGrid, usize)>;

/// Rounds `rows` rows of `h` and of `c`, in place.
pub(crate) struct RoundArgs {
    /// Writable.
    pub(crate) states: [Strided; 2],
    pub(crate) roundings: [Rounding; 2],
    pub(crate) rows: usize,
}

pub(crate) struct Round;

impl Kernel for Round {
    type Args = RoundArgs;

    #[inline(always)]
    unsafe fn run<V: Vector>(&RoundArgs { states, roundings, rows }: &RoundArgs) {
        for (state, rounding) in states.into_iter().zip(roundings) {
            let Some((grid, vectors)) = rounding else { continue };
            state.debug_assert_spans(rows, vectors * V::LANES);
            for row in 0..rows {
                for vector in 0..vectors {
                    let place = state.at(row, vector * V::LANES).start;
                    // SAFETY: the vector is within the extents that `RoundArgs` states.
                    unsafe { round(V::load(place), grid).store(place) };
                }
            }
        }
    }
}

/// The nearest value of `grid`, or NaN for NaN.
#[inline(always)]
fn round<V: Vector>(value: V, grid: RoundingGrid) -> V {
    let RoundingGrid::Int8(affine) = grid else { return value.round_to_bf16() };
    let (scale, shift, [lowest, highest]) = (V::splat(affine.scale), V::splat(affine.shift), affine.limits());
    ((value * scale + shift).clamp(lowest, highest) + V::splat(ROUNDER) - V::splat(ROUNDER) - shift) / scale
}
