//! The transpose of a packed matrix, which takes deltas back to the gradient of its operand.

use std::array::from_fn;
use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

use crate::arithmetic::WeightType;
use crate::gemm::contract::EncodeArgs;
use crate::gemm::matrix::{Columns, Matrix, Offsets};
use crate::gemm::tiling::Gemm;
use crate::memory::matrix_copy::MatrixCopy;
use crate::memory::strided::{Strided, assert_holds};
use crate::pack::narrow::Strip;
use crate::simd::isa::Target;
use crate::threads::partition::Partition;

/// The most terms in a slab. A slab's part of the deltas then stays in L2 while each of its panels passes over them.
const SLAB: usize = 512;

/// Its terms are the original's columns as they are packed, padding included, so deltas need no rearranging.
pub(crate) struct Transposed {
    /// Consecutive terms, as matrices with the same columns and no bias. There is at least one.
    slabs: Vec<Matrix>,
}

impl Transposed {
    /// Places the transpose of `original`, which is not of integers, at `offsets`.
    pub(crate) fn place(target: Target, original: &Matrix, offsets: &mut Offsets) -> Self {
        let (columns, lanes) = (Columns::new(target, 1, original.depth), target.lanes());
        // Only the last slab may end in padding, as all share one row of deltas.
        let (layout, depth) = (original.kernels.layout, original.columns.vectors() * lanes);
        let step = lanes.max(layout.depth_step * layout.word_terms);
        let slabs = Partition::new(depth.div_ceil(step), SLAB / step).iter();
        let depths = slabs.map(|steps| depth.min(steps.end * step) - steps.start * step);
        Self { slabs: depths.map(|depth| Matrix::place(original.kernels, columns, depth, offsets)).collect() }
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
        let (columns, lanes) = (self.columns(), self.columns().lanes);
        assert_eq!((self.depth(), columns.units), (original.columns.vectors() * lanes, original.depth));
        match original.kernels.layout.weight {
            WeightType::F16 => return self.fill_halves::<1>(packed, original, from),
            WeightType::Bf16 => return self.fill_halves::<2>(packed, original, from),
            weight => assert_eq!(weight, WeightType::F32),
        }
        assert_holds(from, 1, original.offset + original.len(), 0);
        let (mut vectors, panel) = (0.., columns.width * lanes);
        for slab in &self.slabs {
            assert_holds(packed, 1, slab.offset + slab.len(), 0);
            let packed = Strided::writing(packed, 0);
            for (term, vector) in (0..slab.depth).step_by(lanes).zip(&mut vectors) {
                let from = original.vector(Strided::reading(from, 0), vector);
                for unit in (0..columns.units).step_by(panel) {
                    let (to, units) = (slab.vector(packed, unit / lanes), panel.min(columns.units - unit));
                    let transfer = MatrixCopy { transposes: true, adds: false };
                    // SAFETY: both matrices were checked, and run 0 of each panel is its bias.
                    unsafe { transfer.run(to.at(1 + term, 0), from.at(1 + unit, 0), [units, lanes]) };
                }
            }
        }
    }

    /// [`Transposed::fill`] for weights of 16 bits in groups of `G`. It transposes squares of `G` groups. Padding is
    /// zero on both sides, so it may be copied.
    fn fill_halves<const G: usize>(&self, packed: &mut [f32], original: &Matrix, from: &[f32]) {
        let (packed, from) =
            (cast_slice_mut(packed).as_chunks_mut::<G>().0, cast_slice::<_, u16>(from).as_chunks::<G>().0);
        let (lanes, mut vectors) = (self.columns().lanes, 0..);
        for slab in &self.slabs {
            for (term, vector) in (0..slab.depth).step_by(lanes).zip(&mut vectors) {
                let source = Strip::of(original, vector);
                for block in 0..slab.columns.blocks {
                    let strip = Strip::of(slab, block);
                    for unit in (0..strip.lanes).step_by(G) {
                        let squares = from[source.packed(0, block * lanes + unit) / G..][..lanes].as_chunks::<G>().0;
                        for (index, square) in squares.iter().enumerate() {
                            let transposed: [[u16; G]; G] = from_fn(|row| from_fn(|column| square[column][row]));
                            packed[strip.packed(unit, term + index * G) / G..][..G].copy_from_slice(&transposed);
                        }
                    }
                }
            }
        }
    }

    /// Words from one row of encoded deltas to the next, or 0 if deltas are used as they are. Rounding them would only
    /// lose time and accuracy, unless a word holds several.
    pub(crate) fn encoded_stride(&self) -> usize {
        let kernels = self.slabs[0].kernels;
        if kernels.layout.word_terms > 1 { kernels.encoded_stride(self.depth(), 0) } else { 0 }
    }

    /// The operand that its products take for `rows` rows of `deltas`. That is `deltas` itself, or lies in `scratch`.
    ///
    /// # Safety
    /// The rows must be readable, and `scratch` writable for as many at the [stride](Transposed::encoded_stride).
    #[inline]
    pub(crate) unsafe fn encode(&self, deltas: Strided, rows: usize, scratch: Strided) -> Strided {
        let kernels = self.slabs[0].kernels;
        let Some(encode) = kernels.encoder(rows).filter(|_| kernels.layout.word_terms > 1) else { return deltas };
        let to = Strided { stride: self.encoded_stride(), ..scratch };
        // SAFETY: the caller's promise. The weights are not integers, so a row has no trailer.
        unsafe { encode(&EncodeArgs { from: deltas, to, rows, depth: self.depth(), affine: None }) };
        to
    }

    /// `C = A Mᵀ`, or `C += A Mᵀ` if the product resumes, for `blocks`.
    ///
    /// # Safety
    /// As for [`Gemm::run`].
    #[inline]
    pub(crate) unsafe fn run(&self, mut product: Gemm, packed: &[f32], blocks: Range<usize>) {
        let prefetch = product.prefetch;
        for (index, slab) in self.slabs.iter().enumerate() {
            product.prefetch = prefetch.map(|prefetch| prefetch.part(index, self.slabs.len()));
            // SAFETY: the caller's promise.
            unsafe { product.run(slab, packed, blocks.clone()) };
            product = Gemm { a: product.a.at(0, slab.words), resume: true, ..product };
        }
    }
}
