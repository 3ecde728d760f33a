//! `C = A B` for a row-major `B` that is used where it lies: each row of `C` is a weighted sum of the rows of `B`.
//!
//! It takes a few tokens back through [unpacked](crate::gemm::unpacked) weights, and gives the gradient of those in
//! their own layout. Either way the large matrix is passed over once, in order.

use crate::gemm::parallel::{FREE_ROWS, partition_work};
use crate::gemm::thread_mode::ThreadMode;
use crate::memory::rows::{Rows, RowsMut};
use crate::memory::strided::Strided;
use crate::simd::isa::Target;
use crate::simd::vector::{EntryPoint, Kernel, Vector};
use crate::threads::partition::Partition;
use crate::threads::pool::Team;

/// Vectors across a tile.
const WIDTH: usize = 4;
/// The columns that threads divide a row by: whole tiles on any instruction set.
const STRIP: usize = 64;

/// The factor `A`.
#[derive(Clone, Copy)]
pub enum Coefficients<'a> {
    /// A row for each row of `C`.
    Plain(Rows<'a>),
    /// A row for each row of `B`.
    Transposed(Rows<'a>),
}

/// The product, compiled for one instruction set.
#[derive(Clone, Copy)]
pub struct RowCombination(EntryPoint<CombinationArgs>);

#[derive(Clone, Copy)]
pub(crate) struct CombinationArgs {
    /// Its stride leads to the next row of `C`, and `term_stride` to the next row of `B`.
    a: Strided,
    term_stride: usize,
    b: Strided,
    c: Strided,
    /// The rows and the columns of `C`, and the rows of `B`. None is zero.
    size: [usize; 3],
    adds: bool,
}

impl RowCombination {
    /// The kernel for an instruction set.
    pub fn new(target: Target) -> Self {
        Self(target.entry::<Self>())
    }

    /// Writes so many `rows` and `columns` of `c` or, if it `adds`, adds to them. `b` has `depth` rows.
    ///
    /// # Panics
    /// If a slice is too short, a size is zero, or the rows of `c` overlap.
    pub fn run(self, team: &mut Team, size: [usize; 3], (c, adds): (RowsMut, bool), a: Coefficients, b: Rows) {
        let [rows, columns, depth] = size;
        let (c, b) = (c.checked([rows, columns]), b.checked([depth, columns]));
        assert!(!size.contains(&0) && (rows == 1 || c.stride >= columns), "a size is zero, or rows overlap");
        let (a, term_stride) = match a {
            Coefficients::Plain(a) => (a.checked([rows, depth]), 1),
            Coefficients::Transposed(a) => {
                let a = a.checked([depth, rows]);
                (Strided { stride: 1, ..a }, a.stride)
            }
        };
        let work = rows.max(depth).saturating_mul(columns).saturating_mul(rows.min(depth).max(FREE_ROWS));
        let (by_rows, _mode) = (rows > depth, ThreadMode::VECTORS.enter());
        let units = if by_rows { rows } else { columns.div_ceil(STRIP) };
        let parts = partition_work(units, work, team.size());
        ThreadMode::VECTORS.spread(team, parts.count, |part| {
            let own = parts.get(part);
            let (rows, columns) =
                if by_rows { (own, 0..columns) } else { (0..rows, own.start * STRIP..columns.min(own.end * STRIP)) };
            let (a, b, c) = (a.at(rows.start, 0), b.at(0, columns.start), c.at(rows.start, columns.start));
            // SAFETY: the target vouched for the CPU, all were checked, and each part writes its own piece of `c`.
            unsafe {
                self.0(&CombinationArgs { a, term_stride, b, c, size: [rows.len(), columns.len(), depth], adds })
            };
        });
    }
}

impl Kernel for RowCombination {
    type Args = CombinationArgs;

    #[inline(always)]
    unsafe fn run<V: Vector>(args: &CombinationArgs) {
        let CombinationArgs { a, term_stride, b, c, size: [rows, columns, depth], adds } = *args;
        // A few rows of `B` are read side by side: as many as the prefetcher can follow, or as stay in the L1 cache.
        for terms in Partition::new(depth, (8 * rows).min(64)).iter() {
            let (a, b, adds) = (a.at(0, terms.start * term_stride), b.at(terms.start, 0), adds || terms.start > 0);
            for own in Partition::new(rows, (V::ACCUMULATORS / WIDTH).min(4)).iter() {
                let (a, c, size) = (a.at(own.start, 0), c.at(own.start, 0), [own.len(), columns, terms.len()]);
                let band = CombinationArgs { a, term_stride, b, c, size, adds };
                // SAFETY: the band lies within the matrices.
                unsafe {
                    match own.len() {
                        4 if V::ACCUMULATORS >= 4 * WIDTH => band.across::<V, 4>(),
                        3 if V::ACCUMULATORS >= 3 * WIDTH => band.across::<V, 3>(),
                        2 => band.across::<V, 2>(),
                        _ => band.across::<V, 1>(),
                    }
                }
            }
        }
    }
}

impl CombinationArgs {
    /// # Safety
    /// The fields must be as documented, with `ROWS` rows.
    #[inline(always)]
    unsafe fn across<V: Vector, const ROWS: usize>(&self) {
        let (columns, mut column) = (self.size[1], 0);
        // SAFETY: each tile lies within the columns.
        unsafe {
            while column + WIDTH * V::LANES <= columns {
                self.tile::<V, ROWS, WIDTH>(column, V::LANES);
                column += WIDTH * V::LANES;
            }
            while column < columns {
                self.tile::<V, ROWS, 1>(column, V::LANES.min(columns - column));
                column += V::LANES;
            }
        }
    }

    /// `VECTORS` vectors from `column` on, each of so many `lanes`.
    ///
    /// # Safety
    /// Likewise, and those columns must exist.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "the indices address registers and memory alike")]
    unsafe fn tile<V: Vector, const ROWS: usize, const VECTORS: usize>(&self, column: usize, lanes: usize) {
        let (b, c, mut sums) = (self.b.at(0, column), self.c.at(0, column), [[V::splat(0.0); VECTORS]; ROWS]);
        // SAFETY: the caller's promise.
        unsafe {
            for term in 0..self.size[2] {
                let mut values = [V::splat(0.0); VECTORS];
                for vector in 0..VECTORS {
                    values[vector] = V::load_up_to(b.at(term, vector * V::LANES).start, lanes);
                }
                for row in 0..ROWS {
                    let coefficient = V::splat(*self.a.at(row, term * self.term_stride).start);
                    for vector in 0..VECTORS {
                        sums[row][vector] = coefficient.mul_add(values[vector], sums[row][vector]);
                    }
                }
            }
            for row in 0..ROWS {
                for vector in 0..VECTORS {
                    let (to, sum) = (c.at(row, vector * V::LANES).start, sums[row][vector]);
                    if self.adds { V::load_up_to(to, lanes) + sum } else { sum }.store_up_to(to, lanes);
                }
            }
        }
    }
}
