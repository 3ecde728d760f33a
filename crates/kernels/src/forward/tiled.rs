//! The general way to take a step: each stage is cut among threads, and then into tiles.

use super::time_loop::TimeLoop;
use crate::gemm::parallel::partition_columns;
use crate::gemm::tiling::Tiling;
use crate::layer::stage::{InputSource, Stage, StageStep};
use crate::memory::prefetch::Prefetch;
use crate::memory::strided::Strided;
use crate::threads::partition::Partition;
use crate::threads::pool::Team;

/// How a stage is cut, worked out once for all steps.
#[derive(Clone, Copy)]
pub(super) struct StagePartition {
    /// The granules of each thread.
    pub(super) parts: Partition,
    tile_granules: usize,
    pub(super) tiling: Tiling,
}

impl StagePartition {
    /// `depth` is that of all the products that a step does.
    pub(super) fn new(stage: &Stage, depth: usize, rows: usize, threads: usize, tiling: Tiling) -> Self {
        Self {
            parts: partition_columns(stage.columns(), depth, rows, threads),
            tile_granules: stage.tile_granules(rows),
            tiling,
        }
    }
}

impl TimeLoop<'_> {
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
    /// As for [`TimeLoop::run`]. The steps before must have been taken, and `hoisted` must hold this one's input
    /// product.
    #[inline(always)]
    pub(super) unsafe fn tiled_step(
        &self,
        index: usize,
        hoisted: Option<Strided>,
        cuts: &[StagePartition; 2],
        team: &mut Team,
    ) {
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
            let step = StageStep { input, operand, operands, kernel, rows, tiling: cut.tiling, backwards, prefetch };
            layer.mode.spread(team, cut.parts.count, |part| {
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
