//! The choice of how a block is run, and the loop over its steps. Every strategy gives the same bits.

use super::cached_calls::CachedCalls;
use super::tiled::StagePartition;
use super::time_loop::{HOIST_TOKENS, TimeLoop};
use crate::gates::fused::FusedArgs;
use crate::gemm::tiling::Tiling;
use crate::layer::stage::Stage;
use crate::simd::vector::EntryPoint;
use crate::threads::partition::Partition;
use crate::threads::pool::Team;

/// From this many rows on, one step reuses each weight often enough, and its input product stays in L1 with the rest.
/// Below it, the input product of many steps is *hoisted* out of the loop and done as one.
const HOIST_ROWS: usize = 24;
/// Rows times hidden units up to which a step is bound by latency, so that fusing beats sharing weights among rows.
const FUSED_UNITS: usize = 80;

/// A way to take steps. The first two need the input products hoisted.
#[expect(clippy::large_enum_variant, reason = "a call may not allocate")]
enum Strategy {
    /// One kernel takes many steps. One row, or a few of a tiny layer, are bound by latency, so there the sums reach
    /// the gates in registers.
    Fused(EntryPoint<FusedArgs>),
    /// A step is a fixed list of calls. In any other small layer, cutting the product would take as long as the step.
    CachedCalls(CachedCalls),
    /// Each step is cut among threads, and then into tiles: [across panels](Tiling::AcrossPanels) if its rows fit one
    /// tile, and otherwise [down rows](Tiling::DownRows).
    Tiled([StagePartition; 2]),
}

impl Strategy {
    #[inline(always)]
    fn choose(time_loop: &TimeLoop, hoists: bool, threads: usize) -> Self {
        let TimeLoop { layer, rows, records, .. } = *time_loop;
        let partition = |stage: &Stage| {
            let input_depth = stage.input.filter(|_| !hoists).map_or(0, |side| side.matrix.depth);
            let tiling = Tiling::choose(rows, &stage.recurrent);
            StagePartition::new(stage, stage.recurrent.depth + input_depth, rows, threads, tiling)
        };
        let first = partition(&layer.stages[0]);
        let stages = || [first, layer.stages.get(1).map_or(first, partition)];
        let is_bound_by_latency = first.parts.count == 1 && (rows == 1 || rows * layer.shape.hidden <= FUSED_UNITS);
        let saving = |plain| if records.is_some() { layer.training().stages[0].fused } else { Some(plain) };

        if hoists
            && is_bound_by_latency
            && let Some(kernel) = layer.fused.and_then(saving)
        {
            Self::Fused(kernel)
        } else if hoists && let Some(calls) = CachedCalls::new(time_loop, stages().map(|stage| stage.tiling)) {
            Self::CachedCalls(calls)
        } else {
            Self::Tiled(stages())
        }
    }
}

impl TimeLoop<'_> {
    /// # Safety
    /// The matrices must hold the steps, and the scratch must be sized for them and for `team`.
    pub(crate) unsafe fn run(&self, team: &mut Team) {
        let (&Self { steps, rows, .. }, _mode) = (self, self.layer.mode.enter());
        // SAFETY: the caller's promise.
        unsafe { self.round_state(self.operands.hidden) };
        let hoists = steps > 1 && rows < HOIST_ROWS;
        let mut strategy = Strategy::choose(self, hoists, team.size());
        for span in Partition::new(steps, if hoists { HOIST_TOKENS / rows } else { steps }).iter() {
            // SAFETY: the spans go in order, and the tokens of each fit the hoisted product.
            unsafe {
                if hoists {
                    self.hoist(span.clone(), team);
                }
                match &mut strategy {
                    Strategy::Fused(kernel) => kernel(&self.fused_args(span)),
                    Strategy::CachedCalls(calls) => calls.run(self, span),
                    Strategy::Tiled(partitions) => {
                        for (index, step) in span.enumerate() {
                            self.tiled_step(step, hoists.then(|| self.hoisted.at(index * rows, 0)), partitions, team);
                        }
                    }
                }
            }
        }
    }
}
