//! A dense layer of one output, such as the head of an amp model.
//!
//! A packed product would fill one lane of each vector. Here the lanes run along the sum instead. That gives other
//! bits, so such a layer takes this kernel for any number of rows.

use crate::memory::strided::Strided;
use crate::simd::isa::Target;
use crate::simd::vector::{EntryPoint, Kernel, Vector};

/// The rows whose lanes [`Vector::totals`] adds up at once.
const ROWS: usize = 4;

/// `y = bias + w · x`.
pub(super) struct Head {
    pub(super) weights: Vec<f32>,
    pub(super) bias: f32,
    kernel: EntryPoint<HeadArgs>,
}

pub(super) struct HeadArgs {
    /// One row.
    weights: Strided,
    bias: f32,
    size: [usize; 2],
    from: Strided,
    to: Strided,
}

impl Head {
    /// One of zeros, if a layer of `[inputs, outputs]` suits it. A longer window would be slow to gather.
    pub(super) fn new(target: Target, [inputs, outputs]: [usize; 2]) -> Option<Self> {
        (outputs == 1 && (4..=64).contains(&inputs)).then(|| Self {
            weights: vec![0.0; inputs],
            bias: 0.0,
            kernel: target.entry::<Self>(),
        })
    }

    /// # Safety
    /// `from` must have so many `rows` of its inputs, and `to` a writable value for each.
    #[inline]
    pub(super) unsafe fn run(&self, rows: usize, to: Strided, from: Strided) {
        let (weights, size) = (Strided::reading(&self.weights, 0), [rows, self.weights.len()]);
        // SAFETY: the target vouched for the CPU, and the rest is the caller's promise.
        unsafe { (self.kernel)(&HeadArgs { weights, bias: self.bias, size, from, to }) }
    }
}

impl Kernel for Head {
    type Args = HeadArgs;

    #[inline(always)]
    unsafe fn run<V: Vector>(&HeadArgs { weights, bias, size: [rows, depth], from, to }: &HeadArgs) {
        from.debug_assert_spans(rows, depth);
        to.debug_assert_spans(rows, 1);
        // SAFETY: the rows are within the matrices. One that is left over fills a whole tile.
        unsafe {
            for first in (0..rows / ROWS).map(|tile| tile * ROWS) {
                for (row, total) in dot::<V>(weights, from.at(first, 0), depth).into_iter().enumerate() {
                    to.at(first + row, 0).start.write(bias + total);
                }
            }
            for row in rows - rows % ROWS..rows {
                let [total, ..] = dot::<V>(weights, Strided { stride: 0, ..from.at(row, 0) }, depth);
                to.at(row, 0).start.write(bias + total);
            }
        }
    }
}

/// `w · x` for the first rows of `from`.
///
/// # Safety
/// Those and the `weights` must have `depth` values.
#[inline(always)]
unsafe fn dot<V: Vector>(weights: Strided, from: Strided, depth: usize) -> [f32; ROWS] {
    let (mut sums, rest) = ([V::splat(0.0); ROWS], depth % V::LANES);
    // SAFETY: the caller's promise.
    unsafe {
        for term in (0..depth / V::LANES).map(|vector| vector * V::LANES) {
            let weights = V::load(weights.at(0, term).start);
            for (row, sum) in sums.iter_mut().enumerate() {
                *sum = V::load(from.at(row, term).start).mul_add(weights, *sum);
            }
        }
        if rest > 0 {
            let weights = V::load_first(weights.at(0, depth - rest).start, rest);
            for (row, sum) in sums.iter_mut().enumerate() {
                *sum = V::load_first(from.at(row, depth - rest).start, rest).mul_add(weights, *sum);
            }
        }
    }
    V::totals(sums)
}
