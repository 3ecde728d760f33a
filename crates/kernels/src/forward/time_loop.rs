//! A layer's loop over time.

use std::ops::Range;

use crate::forward::cached_calls::CachedCalls;
use crate::gates::forward::{GateArgs, GateOperands};
use crate::gates::fused::FusedArgs;
use crate::gates::records::Records;
use crate::gates::rounding::{Round, RoundArgs};
use crate::gemm::parallel::partition_columns;
use crate::gemm::tiling::Gemm;
use crate::layer::packed::PackedLayer;
use crate::layer::stage::{InputSource, Stage, StageStep};
use crate::memory::prefetch::Prefetch;
use crate::memory::strided::Strided;
use crate::simd::float_mode::FlushSubnormals;
use crate::simd::vector::Entry;
use crate::threads::partition::Partition;
use crate::threads::pool::Team;

/// From this many rows on, one step reuses each weight often enough, and its input product stays in L1 with the rest.
/// Below it, the input product of many steps is *hoisted* out of the loop and done as one.
const HOIST_ROWS: usize = 24;
/// The most tokens in a hoisted product.
pub(crate) const HOIST_TOKENS: usize = 96;
/// Rows times hidden units up to which a step is bound by latency, so that fusing beats sharing weights among rows.
const FUSED_UNITS: usize = 80;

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

/// How a stage's columns are cut, worked out once for all steps.
#[derive(Clone, Copy)]
struct StagePartition {
    /// The granules of each thread.
    parts: Partition,
    tile_granules: usize,
}

impl StagePartition {
    /// `depth` is that of all the products that a step does.
    fn new(stage: &Stage, depth: usize, rows: usize, threads: usize) -> Self {
        Self {
            parts: partition_columns(stage.columns(), depth, rows, threads),
            tile_granules: stage.tile_granules(rows),
        }
    }
}

impl TimeLoop<'_> {
    /// # Safety
    /// The matrices must hold the steps, and the scratch must be sized for them and for `team`.
    pub(crate) unsafe fn run(&self, team: &mut Team) {
        let (steps, _mode) = (self.steps, FlushSubnormals::new());
        // SAFETY: the caller's promise.
        unsafe { self.round_state(self.operands.hidden) };
        let hoist = steps > 1 && self.rows < HOIST_ROWS;
        let cut = |stage: &Stage| {
            let input_depth = stage.input.filter(|_| !hoist).map_or(0, |side| side.matrix.depth);
            StagePartition::new(stage, stage.recurrent.depth + input_depth, self.rows, team.size())
        };
        let first = cut(&self.layer.stages[0]);
        let cuts = [first, self.layer.stages.get(1).map_or(first, cut)];

        let saving = |plain| if self.records.is_some() { self.layer.training().stages[0].fused } else { Some(plain) };
        let fused = self.layer.fused.and_then(saving).filter(|_| {
            hoist && first.parts.count == 1 && (self.rows == 1 || self.rows * self.layer.shape.hidden <= FUSED_UNITS)
        });

        for span in Partition::new(steps, if hoist { HOIST_TOKENS / self.rows } else { steps }).iter() {
            // SAFETY: the span is within the block, and its tokens fit the hoisted product.
            unsafe {
                if hoist {
                    self.hoist(span.clone(), team);
                }
                if let Some(kernel) = fused {
                    kernel(&self.fused_args(span));
                } else if hoist && let Some(scripts) = &mut self.scripts(span.start) {
                    self.play(span, scripts);
                } else {
                    for step in span.clone() {
                        self.step(
                            step,
                            hoist.then(|| self.hoisted.at((step - span.start) * self.rows, 0)),
                            &cuts,
                            team,
                        );
                    }
                }
            }
        }
    }

    /// Rounds each row's `hidden` and cell state, if the layer keeps them in fewer bits.
    ///
    /// # Safety
    /// As for [`TimeLoop::run`], and `hidden` must be writable for a step's rows.
    #[inline(always)]
    unsafe fn round_state(&self, hidden: Strided) {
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
    unsafe fn tokens(&self, first: usize, tokens: usize) -> Strided {
        let (input, affine) = (self.input.at(first, 0), self.layer.shape.arithmetic.affine());
        let Some(side) = &self.layer.stages[0].input else { return input };
        // SAFETY: the caller's promise.
        unsafe { side.matrix.encode(input, tokens, self.encoded[0], affine) }
    }

    /// Computes the input products of `steps`.
    ///
    /// # Safety
    /// As for [`TimeLoop::run`], and the steps must have no more than [`HOIST_TOKENS`] tokens.
    unsafe fn hoist(&self, steps: Range<usize>, team: &mut Team) {
        let (rows, mut sums) = (steps.len() * self.rows, self.hoisted);
        // SAFETY: the caller's promise.
        let a = unsafe { self.tokens(steps.start * self.rows, rows) };
        for stage in &self.layer.stages {
            let (Some(side), columns) = (&stage.input, stage.columns()) else { continue };
            let parts = partition_columns(columns, side.matrix.depth, rows, team.size());
            team.spread_flushing(parts.count, |part| {
                let blocks = columns.blocks_of(parts.get(part));
                let product = Gemm::new(a, sums.at(0, columns.span(blocks.start)), rows);
                // SAFETY: each part writes its own columns of the hoisted tokens.
                unsafe { side.run(product, &self.layer.packed, blocks) };
            });
            sums = sums.at(0, columns.span(columns.blocks));
        }
    }

    /// The `h` that step `index` starts from.
    fn hidden_before(&self, index: usize) -> Strided {
        if index == 0 { self.operands.hidden } else { self.operands.result.at((index - 1) * self.rows, 0) }
    }

    /// Stage `number`'s part of the records from `token` on, if there are any.
    #[inline(always)]
    fn records_at(&self, token: usize, number: usize) -> Records {
        let Some(records) = self.records else { return Records::UNUSED };
        self.layer.training().stages[number].records(records.at(token, 0), self.layer.stages[number].columns().units)
    }

    /// The fused kernel's view of `steps`, whose input products are hoisted.
    fn fused_args(&self, steps: Range<usize>) -> FusedArgs {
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
    fn gates(&self, number: usize, index: usize) -> (Entry<GateArgs>, GateOperands) {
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
    fn encodes(&self, number: usize) -> bool {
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
    unsafe fn operand(&self, number: usize, result: Strided) -> Strided {
        let Self { layer, rows, encoded, .. } = *self;
        if !self.encodes(number) {
            return result;
        }
        // SAFETY: the caller's promise, and the scratch has room for the rows.
        unsafe { layer.stages[number].recurrent.encode(result, rows, encoded[1], layer.shape.arithmetic.affine()) }
    }

    /// A [`CachedCalls`] for each stage from step `index` on, whose input products are hoisted, if all are small.
    #[inline(always)]
    fn scripts(&self, index: usize) -> Option<(CachedCalls, Option<CachedCalls>)> {
        let Self { layer, rows, .. } = *self;
        let script = |number: usize, sums: Strided, before: Strided| {
            let (kernel, operands) = self.gates(number, index);
            let operand = if self.encodes(number) { self.encoded[1] } else { before };
            let (input, operands) = (InputSource::Hoisted(sums), GateOperands { recurrent: self.tiles, ..operands });
            let step = StageStep { input, operand, operands, kernel, rows, backwards: false, prefetch: None };
            CachedCalls::new(&layer.stages[number], &layer.packed, step, number + 1 < layer.stages.len())
        };
        let (first, columns) = (script(0, self.hoisted, self.operands.hidden)?, layer.stages[0].columns());
        let second = || script(1, self.hoisted.at(0, columns.span(columns.blocks)), self.between);
        Some((first, if layer.stages.len() > 1 { Some(second()?) } else { None }))
    }

    /// # Safety
    /// As for [`TimeLoop::run`]. The steps before must have been taken, and the scripts must start at these.
    unsafe fn play(&self, steps: Range<usize>, (first, second): &mut (CachedCalls, Option<CachedCalls>)) {
        let mut hidden = self.hidden_before(steps.start);
        for _ in steps {
            // SAFETY: the caller's promise. No stage's result is its operand.
            unsafe {
                let mut result = first.play(self.operand(0, hidden), hidden);
                if let Some(second) = second {
                    result = second.play(self.operand(1, result), hidden);
                }
                self.round_state(result);
                hidden = result;
            }
        }
    }

    /// What step `index` prefetches, if not its weights: the next records, or else its part of the destination.
    #[inline(always)]
    fn prefetch(&self, index: usize) -> Option<Prefetch> {
        match self.records {
            _ if !self.layer.shape.is_cached() => None,
            Some(records) => Some(Prefetch::rows(records.at(index * self.rows, 0), self.rows, 1)),
            None => self.destination.map(|destination| destination.part(index, self.steps)),
        }
    }

    /// # Safety
    /// As for [`TimeLoop::run`]. The steps before must have been taken, and `hoisted` must hold this one's input product.
    #[inline(always)]
    unsafe fn step(&self, index: usize, hoisted: Option<Strided>, cuts: &[StagePartition; 2], team: &mut Team) {
        let Self { layer, rows, .. } = *self;
        // SAFETY: the caller's promise.
        let mut input = hoisted
            .map_or_else(|| InputSource::Tokens(unsafe { self.tokens(index * rows, rows) }), InputSource::Hoisted);
        let mut result = self.hidden_before(index);
        for (number, (stage, cut)) in layer.stages.iter().zip(cuts).enumerate() {
            // SAFETY: the result before has the step's rows.
            let (operand, (kernel, operands)) = (unsafe { self.operand(number, result) }, self.gates(number, index));
            let prefetch = if number == 0 && cut.parts.count == 1 { self.prefetch(index) } else { None };
            let backwards = self.backwards ^ (index % 2 == 1);
            let step = StageStep { input, operand, operands, kernel, rows, backwards, prefetch };
            team.spread_flushing(cut.parts.count, |part| {
                // SAFETY: each part has its own columns of the carry and the result, and its own tiles. The result is
                // not the operand, and is not read until every part has finished.
                unsafe {
                    stage.step(&layer.packed, &step, cut.parts.get(part), cut.tile_granules, self.tiles.at(part, 0))
                };
            });
            result = operands.result;
            if let InputSource::Hoisted(sums) = &mut input {
                *sums = sums.at(0, stage.columns().span(stage.columns().blocks));
            }
        }
        // SAFETY: the last stage's result is the step's `h`.
        unsafe { self.round_state(result) };
    }
}
