//! A checked block, and the parts of a step that every [strategy](super::strategy) shares.

use std::ops::Range;

use crate::gates::forward::{GateArgs, GateOperands};
use crate::gates::fused::FusedArgs;
use crate::gates::records::Records;
use crate::gates::rounding::{Round, RoundArgs};
use crate::gemm::parallel::partition_columns;
use crate::gemm::tiling::Gemm;
use crate::layer::packed::PackedLayer;
use crate::memory::prefetch::Prefetch;
use crate::memory::strided::Strided;
use crate::simd::vector::EntryPoint;
use crate::threads::pool::Team;

/// The most tokens in a hoisted product.
pub(crate) const HOIST_TOKENS: usize = 96;

/// A checked [`ForwardBlock`](crate::ForwardBlock). The matrices have their corners at its first token.
pub(crate) struct TimeLoop<'a> {
    pub(crate) layer: &'a PackedLayer,
    pub(crate) steps: usize,
    pub(crate) rows: usize,
    pub(crate) input: Strided,
    pub(crate) operands: GateOperands,
    pub(crate) records: Option<Strided>,
    pub(crate) hoisted: Strided,
    pub(crate) between: Strided,
    pub(crate) encoded: [Strided; 2],
    /// One row for each thread.
    pub(crate) tiles: Strided,
    pub(crate) destination: Option<Prefetch>,
    pub(crate) backwards: bool,
}

impl TimeLoop<'_> {
    /// Rounds each row's `hidden` and cell state, if the layer keeps them in fewer bits.
    ///
    /// # Safety
    /// As for [`TimeLoop::run`], and `hidden` must be writable for a step's rows.
    #[inline(always)]
    pub(super) unsafe fn round_state(&self, hidden: Strided) {
        let (&Self { layer, rows, .. }, states) = (self, [hidden, self.operands.carry]);
        // Whatever rounds `c` also rounds `h`.
        if layer.roundings[0].is_some() {
            // SAFETY: the caller's promise. Rows have room for whole vectors.
            unsafe { layer.target.entry::<Round>()(&RoundArgs { states, roundings: layer.roundings, rows }) };
        }
    }

    /// The operand of every stage's input product, for `tokens` tokens from `first` on.
    ///
    /// # Safety
    /// As for [`TimeLoop::run`], and the tokens must be those of one step, or no more than [`HOIST_TOKENS`].
    #[inline(always)]
    pub(super) unsafe fn tokens(&self, first: usize, tokens: usize) -> Strided {
        let (input, affine) = (self.input.at(first, 0), self.layer.shape.arithmetic.affine());
        let Some(side) = &self.layer.stages[0].input else { return input };
        // SAFETY: the caller's promise.
        unsafe { side.matrix.encode(input, tokens, self.encoded[0], affine) }
    }

    /// Computes the input products of `steps`.
    ///
    /// # Safety
    /// As for [`TimeLoop::run`], and the steps must have no more than [`HOIST_TOKENS`] tokens.
    pub(super) unsafe fn hoist(&self, steps: Range<usize>, team: &mut Team) {
        let (rows, mut sums) = (steps.len() * self.rows, self.hoisted);
        // SAFETY: the caller's promise.
        let a = unsafe { self.tokens(steps.start * self.rows, rows) };
        for stage in &self.layer.stages {
            let (Some(side), columns) = (&stage.input, stage.columns()) else { continue };
            let parts = partition_columns(columns, side.matrix.depth, rows, team.size());
            self.layer.mode.spread(team, parts.count, |part| {
                let blocks = columns.blocks_of(parts.get(part));
                let product = Gemm::new(a, sums.at(0, columns.span(blocks.start)), rows);
                // SAFETY: each part writes its own columns of the hoisted tokens.
                unsafe { side.run(product, &self.layer.packed, blocks) };
            });
            sums = sums.at(0, columns.span(columns.blocks));
        }
    }

    /// The `h` that step `index` starts from.
    pub(super) fn hidden_before(&self, index: usize) -> Strided {
        if index == 0 { self.operands.hidden } else { self.operands.result.at((index - 1) * self.rows, 0) }
    }

    /// Stage `number`'s part of the records from `token` on, if there are any.
    #[inline(always)]
    fn records_at(&self, token: usize, number: usize) -> Records {
        let Some(records) = self.records else { return Records::UNUSED };
        self.layer.training().stages[number].records(records.at(token, 0), self.layer.stages[number].columns().units)
    }

    /// The fused kernel's view of `steps`, whose input products are hoisted.
    pub(super) fn fused_args(&self, steps: Range<usize>) -> FusedArgs {
        let Self { layer, rows, operands, .. } = *self;
        let (matrix, token) = (&layer.stages[0].recurrent, steps.start * rows);
        FusedArgs {
            operands: GateOperands {
                input: self.hoisted,
                hidden: self.hidden_before(steps.start),
                result: operands.result.at(token, 0),
                attention: operands.attention.at(token, 0),
                records: self.records_at(token, 0),
                ..operands
            },
            matrix: *matrix,
            packed: Strided::reading(&layer.packed, 0),
            encoded: layer.encodes_hidden.then_some(self.encoded[1]),
            affine: layer.shape.arithmetic.affine(),
            roundings: layer.roundings,
            rows,
            steps: steps.len(),
            backwards: self.backwards ^ (steps.start % 2 == 1),
        }
    }

    /// Stage `number`'s gate kernel, and all its operands at step `index` but the two products.
    #[inline(always)]
    pub(super) fn gates(&self, number: usize, index: usize) -> (EntryPoint<GateArgs>, GateOperands) {
        let (&Self { layer, operands, .. }, token) = (self, index * self.rows);
        let kernel =
            if self.records.is_some() { layer.training().stages[number].record } else { layer.stages[number].kernel };
        let operands = GateOperands {
            hidden: self.hidden_before(index),
            result: if number + 1 == layer.stages.len() { operands.result.at(token, 0) } else { self.between },
            attention: operands.attention.at(token, 0),
            records: self.records_at(token, number),
            ..operands
        };
        (kernel, operands)
    }

    /// Whether the operand of stage `number`'s recurrent product is encoded.
    #[inline(always)]
    pub(super) fn encodes(&self, number: usize) -> bool {
        if number == 0 {
            self.layer.encodes_hidden
        } else {
            self.layer.stages[number].recurrent.kernels.layout.encodes()
        }
    }

    /// What stage `number`'s recurrent matrix multiplies, given the result before it.
    ///
    /// # Safety
    /// As for [`TimeLoop::run`], and `result` must have a step's rows.
    #[inline(always)]
    pub(super) unsafe fn operand(&self, number: usize, result: Strided) -> Strided {
        let Self { layer, rows, encoded, .. } = *self;
        if !self.encodes(number) {
            return result;
        }
        // SAFETY: the caller's promise, and the scratch has room for the rows.
        unsafe { layer.stages[number].recurrent.encode(result, rows, encoded[1], layer.shape.arithmetic.affine()) }
    }
}
