//! The way of a packed matrix's `f32` from and to a plain one, as frameworks store them.

use std::ops::Range;

use crate::arithmetic::WeightType;
use crate::gemm::matrix::Matrix;
use crate::memory::matrix_copy::MatrixCopy;
use crate::memory::strided::{Strided, assert_holds};

/// Rows of a plain `[inputs, outputs]` matrix that are moved together, so that each of their lines is fetched once.
const SLAB: usize = 64;

/// Which values of a packed matrix a plain one holds, and where.
#[derive(Clone, Copy)]
pub(crate) struct PlainLayout {
    /// Whether it is the bias, as a matrix of one input, and not the weights.
    pub(crate) bias: bool,
    /// It has this many runs of outputs, each as long as a gate.
    pub(crate) runs: usize,
    /// The cell's gate that the packed matrix starts with.
    pub(crate) first_gate: usize,
    /// The run of each of the packed matrix's gates, if it has one.
    pub(crate) places: [Option<usize>; 4],
    /// Whether it is `[inputs, outputs]`, and not `[outputs, inputs]`.
    pub(crate) transposed: bool,
}

/// Some inputs of one vector of outputs.
struct Region {
    packed: Strided,
    plain: Strided,
    /// The rows and columns of `packed`: inputs and units.
    size: [usize; 2],
}

impl PlainLayout {
    /// The weights or the bias of a matrix of one gate, as `[outputs, inputs]`.
    pub(crate) fn dense(bias: bool) -> Self {
        Self { bias, runs: 1, first_gate: 0, places: [Some(0); 4], transposed: false }
    }

    /// Copies `values` into `matrix`, which was placed in `packed`.
    ///
    /// # Panics
    /// If a slice is too short.
    pub(crate) fn pack(self, matrix: &Matrix, packed: &mut [f32], values: &[f32]) {
        self.check(matrix, packed, values);
        let transfer = MatrixCopy { transposes: !self.has_units_adjacent(), adds: false };
        let (packed, values) = (Strided::writing(packed, 0), Strided::reading(values, 0));
        self.for_each_region(matrix, 0..matrix.columns.blocks, packed, values, |Region { packed, plain, size }| {
            // SAFETY: both slices were checked.
            unsafe { transfer.run(packed, plain, if transfer.transposes { [size[1], size[0]] } else { size }) }
        });
    }

    /// Copies or adds `blocks` of `matrix` to `values`. Other blocks have other places there.
    ///
    /// # Safety
    /// `packed` and `values` must have passed [`PlainLayout::check`], and `values` must be writable at the blocks'
    /// places.
    pub(crate) unsafe fn unpack(
        self,
        matrix: &Matrix,
        blocks: Range<usize>,
        packed: &[f32],
        values: Strided,
        adds: bool,
    ) {
        let transfer = MatrixCopy { transposes: !self.has_units_adjacent(), adds };
        self.for_each_region(matrix, blocks, Strided::reading(packed, 0), values, |Region { packed, plain, size }| {
            // SAFETY: the caller's promise.
            unsafe { transfer.run(plain, packed, size) }
        });
    }

    /// Panics unless `packed` holds `matrix`, and `values` this plain matrix.
    pub(crate) fn check(self, matrix: &Matrix, packed: &[f32], values: &[f32]) {
        assert!(self.places.iter().flatten().all(|&place| place < self.runs), "a gate lies outside the matrix");
        assert!(self.bias || matrix.kernels.layout.weight == WeightType::F32, "the weights are narrow");
        assert_holds(packed, 1, matrix.offset.saturating_add(matrix.len()), 0);
        let depth = self.terms(matrix).len();
        assert_holds(values, self.runs.saturating_mul(matrix.columns.units), depth, depth);
    }

    /// Its runs of a panel.
    fn terms(self, matrix: &Matrix) -> Range<usize> {
        if self.bias { 0..1 } else { 1..matrix.depth + 1 }
    }

    fn has_units_adjacent(self) -> bool {
        self.transposed || self.bias
    }

    #[inline(always)]
    fn for_each_region(
        self,
        matrix: &Matrix,
        blocks: Range<usize>,
        packed: Strided,
        plain: Strided,
        visit: impl Fn(Region),
    ) {
        let (columns, terms) = (&matrix.columns, self.terms(matrix));
        let (depth, adjacent) = (terms.len(), self.has_units_adjacent());
        let plain = Strided { stride: if adjacent { self.runs * columns.units } else { depth }, ..plain };
        let slab = if adjacent { SLAB } else { depth.max(1) };
        for input in (0..depth).step_by(slab) {
            for block in blocks.clone() {
                let units = columns.units_of(block);
                for (gate, place) in self.places[..columns.gates].iter().enumerate() {
                    let Some(output) = place.map(|place| place * columns.units + units.start) else { continue };
                    visit(Region {
                        packed: matrix.vector(packed, block * columns.gates + gate).at(terms.start + input, 0),
                        plain: if adjacent { plain.at(input, output) } else { plain.at(output, input) },
                        size: [slab.min(depth - input), units.len()],
                    });
                }
            }
        }
    }
}
