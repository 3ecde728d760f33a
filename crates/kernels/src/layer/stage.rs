//! One phase of a cell: its products and its gate kernel, taken a tile at a time.

use std::ops::Range;

use recurra_cells::Options;

use crate::gates::forward::{GateArgs, GateOperands};
use crate::gemm::matrix::{Columns, Matrix};
use crate::gemm::tiling::{Gemm, Tiling};
use crate::memory::prefetch::Prefetch;
use crate::memory::strided::Strided;
use crate::simd::vector::EntryPoint;
use crate::threads::partition::Partition;

/// The most values in a tile of sums, unless the narrowest tile has more. Two tiles and a slice of weights fit in L1.
const TILE: usize = 2048;

/// The input side of a stage.
#[derive(Clone, Copy)]
pub(crate) struct InputSide {
    /// `W` and its bias. Premultiplied input has only the bias.
    pub(crate) matrix: Matrix,
    /// Where each of the stage's gates starts in a token of premultiplied input.
    pub(crate) premultiplied: Option<[usize; 4]>,
}

impl InputSide {
    /// `C = b + W x`, where `x` is the product's `A`.
    ///
    /// # Safety
    /// As for [`Gemm::run`], except that rows of premultiplied input span all their gates.
    #[inline]
    pub(crate) unsafe fn run(&self, product: Gemm, packed: &[f32], blocks: Range<usize>) {
        // SAFETY: the caller's promise.
        unsafe {
            product.run(&self.matrix, packed, blocks.clone());
            if let Some(starts) = &self.premultiplied {
                add_premultiplied(product, &self.matrix.columns, starts, blocks);
            }
        }
    }
}

/// Adds each gate's run of `A` to its columns of `C`.
///
/// # Safety
/// As for [`InputSide::run`].
unsafe fn add_premultiplied(product: Gemm, columns: &Columns, starts: &[usize; 4], blocks: Range<usize>) {
    for row in 0..product.rows {
        let mut sums = product.c.at(row, 0);
        for units in blocks.clone().map(|block| columns.units_of(block)) {
            for start in &starts[..columns.gates] {
                let terms = product.a.at(row, start + units.start);
                for lane in 0..units.len() {
                    // SAFETY: the unit is within its gate in `A`, and the lane within its vector in `C`.
                    unsafe { *sums.start.add(lane) += *terms.start.add(lane) };
                }
                sums = sums.at(0, columns.lanes);
            }
        }
    }
}

/// Where a stage gets its input product.
#[derive(Clone, Copy)]
pub(crate) enum InputSource {
    /// From these encoded tokens, one tile at a time.
    Tokens(Strided),
    /// It was computed ahead, and these are all its columns.
    Hoisted(Strided),
}

/// One step of a stage. Every matrix has `rows` rows, and its corner at the first block.
#[derive(Clone, Copy)]
pub(crate) struct StageStep {
    pub(crate) input: InputSource,
    /// What the recurrent matrix multiplies, encoded.
    pub(crate) operand: Strided,
    /// What the gate kernel needs besides the two products.
    pub(crate) operands: GateOperands,
    /// The stage's gate kernel, or its twin that saves.
    pub(crate) kernel: EntryPoint<GateArgs>,
    pub(crate) rows: usize,
    /// That of the recurrent product.
    pub(crate) tiling: Tiling,
    /// See [`Gemm::backwards`].
    pub(crate) backwards: bool,
    /// For the recurrent product.
    pub(crate) prefetch: Option<Prefetch>,
}

pub(crate) struct Stage {
    /// The cell's gates that it computes.
    pub(crate) gates: Range<usize>,
    pub(crate) input: Option<InputSide>,
    pub(crate) recurrent: Matrix,
    pub(crate) kernel: EntryPoint<GateArgs>,
    pub(crate) options: Options,
}

impl Stage {
    pub(crate) fn columns(&self) -> &Columns {
        &self.recurrent.columns
    }

    pub(crate) fn matrices(&self) -> impl Iterator<Item = &Matrix> {
        self.input.iter().map(|side| &side.matrix).chain([&self.recurrent])
    }

    /// The most granules across a tile of `rows` rows.
    pub(crate) fn tile_granules(&self, rows: usize) -> usize {
        let columns = self.columns();
        (TILE / (rows * columns.span(columns.granule))).max(1)
    }

    /// The scratch that [`Stage::step`] needs for up to `rows` rows.
    pub(crate) fn tiles_len(&self, rows: usize) -> usize {
        let columns = self.columns();
        let values = |blocks| rows.saturating_mul(columns.span(blocks));
        TILE.max(values(columns.granule)).min(values(columns.blocks)).saturating_mul(2)
    }

    /// Takes `granules` of the columns through one step, in tiles of at most `tile_granules`.
    ///
    /// # Safety
    /// `packed` must be the buffer that the matrices were placed in, and `step` must be as documented. `granules` must
    /// be within the columns and not empty, and nothing else may use their part of the writable operands. `tiles` must
    /// be writable for [`Stage::tiles_len`] values, and `tile_granules` no more than [`Stage::tile_granules`].
    #[inline(always)]
    pub(crate) unsafe fn step(
        &self,
        packed: &[f32],
        step: &StageStep,
        granules: Range<usize>,
        tile_granules: usize,
        tiles: Strided,
    ) {
        let StageStep { rows, backwards, prefetch, .. } = *step;
        let columns = self.columns();
        let shares = Partition::new(granules.len(), tile_granules);
        for (index, share) in shares.in_turn(backwards).enumerate() {
            let prefetch = prefetch.map(|prefetch| prefetch.part(index, shares.count));
            let blocks = columns.blocks_of(granules.start + share.start..granules.start + share.end);
            let mut operands = step.operands.at(0, blocks.start * columns.lanes, columns.gates);
            operands.recurrent = Strided { stride: columns.span(blocks.len()), ..tiles };
            // SAFETY: the two tiles lie one below the other in `tiles`, and the rest is the caller's promise.
            unsafe {
                match (step.input, &self.input) {
                    (InputSource::Hoisted(sums), _) => operands.input = sums.at(0, columns.span(blocks.start)),
                    (InputSource::Tokens(a), Some(side)) => {
                        operands.input = operands.recurrent.at(rows, 0);
                        side.run(Gemm { backwards, ..Gemm::new(a, operands.input, rows) }, packed, blocks.clone());
                    }
                    (InputSource::Tokens(_), None) => {}
                }
                let product = Gemm { backwards, prefetch, ..Gemm::new(step.operand, operands.recurrent, rows) };
                product.run_as(step.tiling, &self.recurrent, packed, blocks.clone());
                (step.kernel)(&GateArgs { operands, rows, blocks: blocks.len(), options: &raw const self.options });
            }
        }
    }
}
