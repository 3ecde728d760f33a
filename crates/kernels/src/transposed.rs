//! The transpose of a packed matrix, which takes deltas back to the gradient of its operand.

use std::ops::Range;

use crate::isa::Target;
use crate::matrix::{Columns, Matrix};
use crate::product::{Product, Shares};
use crate::strided::{Strided, assert_holds};
use crate::transfer::Transfer;

/// The most terms in a slab. A slab's part of the deltas then stays in L2 while each of its panels passes over them.
const SLAB: usize = 512;

/// Its terms are the original's columns as they are packed, padding included, so deltas need no rearranging.
pub(crate) struct Transposed {
    /// Consecutive terms, as matrices with the same columns and no bias. There is at least one.
    slabs: Vec<Matrix>,
}

impl Transposed {
    /// Places the transpose of `original` at `*end`, and moves that past it.
    pub(crate) fn place(target: Target, original: &Matrix, end: &mut usize) -> Self {
        let (columns, lanes) = (Columns::new(target, 1, original.depth), target.lanes());
        let slabs = Shares::new(original.columns.vectors(), SLAB / lanes).iter();
        Self { slabs: slabs.map(|vectors| Matrix::place(columns, vectors.len() * lanes, end)).collect() }
    }

    pub(crate) fn columns(&self) -> &Columns {
        &self.slabs[0].columns
    }

    pub(crate) fn depth(&self) -> usize {
        self.slabs.iter().map(|slab| slab.depth).sum()
    }

    /// Fills it, in `packed`, from the `original` that it was placed for, in `from`.
    ///
    /// # Panics
    /// If a slice is too short.
    pub(crate) fn fill(&self, packed: &mut [f32], original: &Matrix, from: &[f32]) {
        let (columns, lanes) = (self.columns(), self.columns().tiles.lanes);
        assert_eq!((self.depth(), columns.units), (original.columns.vectors() * lanes, original.depth));
        assert_holds(from, 1, original.offset + original.len(), 0);
        let (mut vectors, panel) = (0.., columns.width * lanes);
        for slab in &self.slabs {
            assert_holds(packed, 1, slab.offset + slab.len(), 0);
            let packed = Strided::writing(packed, 0);
            for (term, vector) in (0..slab.depth).step_by(lanes).zip(&mut vectors) {
                let from = original.vector(Strided::reading(from, 0), vector);
                for unit in (0..columns.units).step_by(panel) {
                    let (to, units) = (slab.vector(packed, unit / lanes), panel.min(columns.units - unit));
                    let transfer = Transfer { transposes: true, adds: false };
                    // SAFETY: both matrices were checked, and run 0 of each panel is its bias.
                    unsafe { transfer.run(to.at(1 + term, 0), from.at(1 + unit, 0), [units, lanes]) };
                }
            }
        }
    }

    /// `C = A Mᵀ`, or `C += A Mᵀ` if the product resumes, for `blocks`.
    ///
    /// # Safety
    /// As for [`Product::run`].
    #[inline]
    pub(crate) unsafe fn run(&self, mut product: Product, packed: &[f32], blocks: Range<usize>) {
        for slab in &self.slabs {
            // SAFETY: the caller's promise.
            unsafe { product.run(slab, packed, blocks.clone()) };
            product = Product { a: product.a.at(0, slab.depth), resume: true, ..product };
        }
    }
}
