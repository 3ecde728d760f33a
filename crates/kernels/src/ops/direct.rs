//! A convolution whose windows have short runs, as those of a network's first layer do.
//!
//! Gathering such runs would take as long as the product, and so would pausing the sums after each. This tile instead
//! keeps its sums in registers from run to run. It reads the same packed `f32` weights in the same order as the
//! [micro-kernel](crate::gemm::micro_kernel), and so gives the same bits.

use crate::gemm::micro_kernel::add_word;
use crate::gemm::scheme::Float;
use crate::gemm::table::{MAX_ROWS, max_rows};
use crate::memory::strided::Strided;
use crate::simd::isa::Target;
use crate::simd::vector::{EntryPoint, Kernel, Vector};

/// The tiles for panels of one to four vectors.
#[derive(Clone, Copy)]
pub(crate) struct DirectTiles(pub(crate) [EntryPoint<DirectArgs>; 4]);

impl DirectTiles {
    /// The fewest rows that they take. The last tile overlaps the one before it.
    pub(crate) const LEAST_ROWS: usize = MAX_ROWS;

    pub(crate) fn new(target: Target) -> Self {
        Self([
            target.entry::<Direct<1>>(),
            target.entry::<Direct<2>>(),
            target.entry::<Direct<3>>(),
            target.entry::<Direct<4>>(),
        ])
    }
}

/// `c = bias + A B` for one panel.
#[derive(Clone, Copy)]
pub(crate) struct DirectArgs {
    /// It has `rows` rows of `len` terms, when moved on by any of the `runs`.
    pub(crate) a: Strided,
    pub(crate) runs: *const [usize],
    pub(crate) len: usize,
    /// The bias, and then a row for each term.
    pub(crate) panel: Strided,
    /// Writable, with the panel's columns for each row, and apart from the others.
    pub(crate) c: Strided,
    pub(crate) rows: usize,
}

struct Direct<const WIDTH: usize>;

impl<const WIDTH: usize> Kernel for Direct<WIDTH> {
    type Args = DirectArgs;

    #[inline(always)]
    unsafe fn run<V: Vector>(args: &DirectArgs) {
        // SAFETY: the kernel's contract.
        unsafe {
            match const { max_rows::<Float<V>>(WIDTH) } {
                _ if const { WIDTH > V::PANEL } => unreachable!("no panel is so wide"),
                8 => tiles::<V, 8, WIDTH>(*args),
                6..8 => tiles::<V, 6, WIDTH>(*args),
                4..6 => tiles::<V, 4, WIDTH>(*args),
                _ => tiles::<V, 2, WIDTH>(*args),
            }
        }
    }
}

/// # Safety
/// The arguments must be as documented, with at least `ROWS` rows.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the indices address registers and memory alike")]
unsafe fn tiles<V: Vector, const ROWS: usize, const WIDTH: usize>(
    DirectArgs { a, runs, len, panel, c, rows }: DirectArgs,
) {
    let panel = Strided { stride: WIDTH * V::LANES, ..panel };
    c.debug_assert_spans(rows, panel.stride);
    for first in (0..rows.div_ceil(ROWS)).map(|tile| (tile * ROWS).min(rows - ROWS)) {
        let (mut bias, mut weights) = ([V::splat(0.0); WIDTH], panel.at(1, 0));
        // SAFETY: the caller's promise.
        unsafe {
            for vector in 0..WIDTH {
                bias[vector] = V::load(panel.at(0, vector * V::LANES).start);
            }
            let mut sums = [[bias]; ROWS];
            for &start in &*runs {
                a.at(first, start).debug_assert_spans(ROWS, len);
                for term in start..start + len {
                    add_word::<Float<V>, ROWS, 1, WIDTH>(&mut sums, a.at(first, term), weights, 0);
                    weights = weights.at(1, 0);
                }
            }
            for row in 0..ROWS {
                for vector in 0..WIDTH {
                    sums[row][0][vector].store(c.at(first + row, vector * V::LANES).start);
                }
            }
        }
    }
}
