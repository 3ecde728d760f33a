//! The packed layout of a weight matrix and its bias.
//!
//! A matrix has `gates * units` outputs. The units are cut into *blocks* of one vector, the last padded with zeros, and
//! a block's gates lie side by side, so that neighbouring columns hold all that a gate kernel needs:
//!
//! ```text
//! columns, in vectors:   | i0 f0 g0 o0 | i1 f1 g1 o1 | ...
//! ```
//!
//! The columns are then cut into *panels* of `width` vectors, of which the last may be narrower. A panel is contiguous,
//! and is read once from start to end. The kernels' [contract](crate::gemm::contract) draws one.

use std::ops::Range;

use crate::arithmetic::Affine;
use crate::gemm::contract::{EncodeArgs, GemmKernels, TRAILER};
use crate::gemm::select::f32_kernels;
use crate::memory::strided::Strided;
use crate::simd::isa::Target;

/// How a matrix's outputs are laid out as columns.
#[derive(Clone, Copy)]
pub(crate) struct Columns {
    pub(crate) lanes: usize,
    pub(crate) gates: usize,
    pub(crate) units: usize,
    /// Vectors of units.
    pub(crate) blocks: usize,
    /// Vectors across a whole panel.
    pub(crate) width: usize,
    /// The fewest blocks that fill whole panels. Work is divided only at multiples of this power of two.
    pub(crate) granule: usize,
}

impl Columns {
    pub(crate) fn new(target: Target, gates: usize, units: usize) -> Self {
        let GemmKernels { lanes, panel, .. } = *f32_kernels(target);
        let width = panel_width(gates, panel);
        let granule = (1..width).find(|blocks| (blocks * gates).is_multiple_of(width)).unwrap_or(width);
        Self { lanes, gates, units, blocks: units.div_ceil(lanes), width, granule }
    }

    /// The columns, padding included, that `blocks` blocks take.
    pub(crate) fn span(&self, blocks: usize) -> usize {
        blocks * self.gates * self.lanes
    }

    /// Vectors across the matrix.
    pub(crate) fn vectors(&self) -> usize {
        self.blocks * self.gates
    }

    /// How many granules there are. The last may be short.
    pub(crate) fn granules(&self) -> usize {
        self.blocks.div_ceil(self.granule)
    }

    /// The blocks of `granules`.
    pub(crate) fn blocks_of(&self, granules: Range<usize>) -> Range<usize> {
        granules.start * self.granule..self.blocks.min(granules.end * self.granule)
    }

    /// The units that fill `block`.
    pub(crate) fn units_of(&self, block: usize) -> Range<usize> {
        block * self.lanes..self.units.min((block + 1) * self.lanes)
    }
}

/// Vectors across a panel. Three gates get panels of three, which leave no narrow one.
#[inline(always)]
pub(crate) const fn panel_width(gates: usize, preferred: usize) -> usize {
    if gates == 3 { 3 } else { preferred }
}

/// The words that matrices have been given so far: in the buffer of the weights, and in that of their gradient.
#[derive(Clone, Copy, Default)]
pub(crate) struct Offsets {
    pub(crate) packed: usize,
    pub(crate) gradient: usize,
}

/// Where one packed matrix lies in its owner's buffer.
#[derive(Clone, Copy)]
pub(crate) struct Matrix {
    pub(crate) columns: Columns,
    pub(crate) kernels: &'static GemmKernels,
    /// Inputs: the length of each sum. A matrix of depth 0 is only a bias, and is always of `f32`.
    pub(crate) depth: usize,
    /// Words in a row of its operand, without the trailer.
    pub(crate) words: usize,
    /// Words that each column takes, its header included.
    pub(crate) height: usize,
    /// Words of weights that a vector of columns has for each word of the operand.
    pub(crate) pace: usize,
    /// The words of each sum that come before those, if it is a [part](Matrix::part).
    pub(crate) skipped: usize,
    /// Whether integer sums become `f32`, or are left as they are.
    pub(crate) finishes: bool,
    pub(crate) offset: usize,
    gradient_offset: usize,
}

impl Matrix {
    /// Places a matrix at `offsets`, which then move past it.
    pub(crate) fn place(kernels: &'static GemmKernels, columns: Columns, depth: usize, offsets: &mut Offsets) -> Self {
        let layout = kernels.layout;
        let matrix = Self {
            columns,
            kernels,
            depth,
            words: layout.words(depth),
            height: layout.height(depth),
            pace: layout.group_words(columns.lanes) / layout.parts(),
            skipped: 0,
            finishes: true,
            offset: offsets.packed,
            gradient_offset: offsets.gradient,
        };
        offsets.packed = offsets.packed.saturating_add(matrix.len());
        offsets.gradient = offsets.gradient.saturating_add(columns.span(columns.blocks).saturating_mul(depth + 1));
        matrix
    }

    /// Its gradient: the same matrix in `f32`, in a buffer of its own.
    pub(crate) fn gradient(&self, target: Target) -> Self {
        let mut offsets = Offsets { packed: self.gradient_offset, gradient: self.gradient_offset };
        Self::place(f32_kernels(target), self.columns, self.depth, &mut offsets)
    }

    /// The same matrix with only some `words` of each sum, which start and end where a sum may be paused.
    #[inline(always)]
    pub(crate) fn part(&self, words: Range<usize>) -> Self {
        Self { skipped: words.start, words: words.len(), ..*self }
    }

    /// Whether the two have the same sizes and kernels.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        let key = |own: &Self| (own.depth, own.columns.units, own.columns.lanes, own.kernels.layout.name);
        key(self) == key(other) && self.kernels.is_signed == other.kernels.is_signed
    }

    /// Its words, padding included.
    pub(crate) fn len(&self) -> usize {
        self.columns.span(self.columns.blocks).saturating_mul(self.height)
    }

    /// Where the panel that has `vector` starts, the columns before the vector in it, and all the columns in it.
    #[inline(always)]
    pub(crate) fn locate(&self, vector: usize) -> (usize, usize, usize) {
        let Columns { width, lanes, .. } = self.columns;
        let panel = vector - vector % width;
        (
            self.offset + panel * lanes * self.height,
            vector % width * lanes,
            width.min(self.columns.vectors() - panel) * lanes,
        )
    }

    /// The columns from `vector` to the end of its panel, in a `buffer` that holds the matrix. They have the rows of
    /// the header and then, if the weights are `f32`, one for each input.
    #[inline(always)]
    pub(crate) fn vector(&self, buffer: Strided, vector: usize) -> Strided {
        let (panel, column, stride) = self.locate(vector);
        Strided { stride, ..buffer.at(0, panel + column) }
    }

    /// Sets the bias to zero, in a buffer that holds the matrix.
    pub(crate) fn clear_bias(&self, packed: &mut [f32]) {
        let run = self.columns.width * self.columns.lanes;
        for panel in packed[self.offset..][..self.len()].chunks_mut(run * self.height) {
            let run = panel.len() / self.height;
            panel[..run].fill(0.0);
        }
    }

    /// Words from one encoded row of its operand to the next, or 0 if that is used as it is.
    pub(crate) fn encoded_stride(&self) -> usize {
        if self.kernels.layout.encodes() { self.kernels.encoded_stride(self.depth, TRAILER) } else { 0 }
    }

    /// The operand that its products take for `rows` rows of `from`. That is `from` itself, or lies in `scratch`.
    ///
    /// # Safety
    /// The rows must be readable, and `scratch` writable for as many at the [stride](Matrix::encoded_stride).
    #[inline(always)]
    pub(crate) unsafe fn encode(
        &self,
        from: Strided,
        rows: usize,
        scratch: Strided,
        affine: Option<Affine>,
    ) -> Strided {
        let Some(encode) = self.kernels.encoder(rows) else { return from };
        // SAFETY: the caller's promise.
        unsafe { encode(&EncodeArgs { from, to: scratch, rows, depth: self.depth, affine }) };
        scratch
    }
}
