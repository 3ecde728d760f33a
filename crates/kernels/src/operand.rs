//! Rows of `f32` on their way into a low-precision product.
//!
//! An *encoded* row is the words that a [`Dot`] takes. For integer weights two more follow, and a term's value is
//! `(code - zero) * scale`:
//!
//! ```text
//! | words | scale | -zero |
//! ```
//!
//! Nothing here fuses a multiplication with an addition, so every instruction set finds the same codes.

use std::marker::PhantomData;

use recurra_cells::Real;

use crate::arithmetic::{Affine, ROUNDER};
use crate::dot::Dot;
use crate::strided::Strided;
use crate::vector::{Kernel, Vector};

/// The words after those of a row's terms.
pub(crate) const TRAILER: usize = 2;
/// A row of a smaller range, such as silence, is quantised as if it had this one.
const LEAST_RANGE: f32 = 1e-30;

/// Encodes `rows` rows of `depth` terms.
pub(crate) struct EncodeArgs {
    pub(crate) from: Strided,
    /// Writable: each row for the words of its terms, rounded up to whole vectors of terms, and any trailer.
    pub(crate) to: Strided,
    pub(crate) rows: usize,
    pub(crate) depth: usize,
    /// The quantisation of every row. If there is none, each has its own.
    pub(crate) affine: Option<Affine>,
}

pub(crate) struct Encode<D>(PhantomData<D>);

/// Evaluates `$body` for each vector of `$terms` that starts at term `$start` of a row. The last is padded with zeros.
macro_rules! for_each_vector {
    ($V:ty, $row:expr, $depth:expr, |$start:pat_param, $terms:ident| $body:expr) => {{
        let whole = $depth - $depth % <$V>::LANES;
        for start in (0..whole / <$V>::LANES).map(|vector| vector * <$V>::LANES) {
            let ($start, $terms) = (start, <$V>::load($row.add(start)));
            $body;
        }
        if whole < $depth {
            let ($start, $terms) = (whole, <$V>::load_first($row.add(whole), $depth - whole));
            $body;
        }
    }};
}

impl<D: Dot> Kernel for Encode<D> {
    type Args = EncodeArgs;

    #[inline(always)]
    unsafe fn run<V: Vector>(&EncodeArgs { from, to, rows, depth, affine }: &EncodeArgs) {
        for row in 0..rows {
            // SAFETY: the row is within the extents that `EncodeArgs` states.
            unsafe { encode_row::<D>(from.at(row, 0).start, to.at(row, 0).start, depth, affine) };
        }
    }
}

/// # Safety
/// As for one row of [`EncodeArgs`].
#[inline(always)]
unsafe fn encode_row<D: Dot>(from: *const f32, to: *mut f32, depth: usize, affine: Option<Affine>) {
    let (splat, word_terms) = (D::Vector::splat, D::SCHEME.word_terms);
    // SAFETY: the caller's promise.
    unsafe {
        if const { !D::SCHEME.is_integer() } {
            for_each_vector!(D::Vector, from, depth, |start, terms| D::store_terms(terms, to.add(start / word_terms)));
            return;
        }
        // The range includes zero, which then has a code of its own.
        let (mut low, mut high) = (splat(0.0), splat(0.0));
        for_each_vector!(D::Vector, from, depth, |_, terms| {
            (low, high) = (low.at_most(terms), high.larger_bits(terms.at_least(splat(LEAST_RANGE))))
        });
        let (below, high) = ((splat(0.0) - low).largest_bits(), high.largest_bits());
        // No code stands for a NaN, or for an infinity unless it saturates. A row that has one gets NaN as its scale.
        let (factor, shift, scale, [lowest, highest]) = if let Some(affine) = affine {
            let scale = splat(affine.scale.recip()) + high.at_most(splat(0.0));
            (splat(affine.scale), splat(affine.shift), scale, affine.limits())
        } else {
            let range = high + below;
            let (factor, scale) = (splat(255.0) / range, range * splat(1.0 / 255.0) + range * splat(0.0));
            (factor, below * factor + splat(ROUNDER) - splat(ROUNDER), scale, [0.0, 255.0])
        };
        for_each_vector!(D::Vector, from, depth, |start, terms| {
            let codes = (terms * factor + shift).clamp(lowest, highest) + splat(ROUNDER - lowest);
            D::store_terms(codes, to.add(start / word_terms))
        });
        let trailer = to.add(depth.div_ceil(word_terms)).cast::<[f32; TRAILER]>();
        trailer.write([scale.first(), lowest - shift.first()]);
    }
}
