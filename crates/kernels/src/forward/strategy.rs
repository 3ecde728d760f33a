//! The choice of how a block is run, and the loop over its steps. Every strategy that a layer may
//! take gives it the same bits.

use super::cached_calls::CachedCalls;
use super::tiled::StagePartition;
use super::time_loop::{HOIST_TOKENS, TimeLoop};
use crate::gates::forward::GateOperands;
use crate::gates::fused::FusedArgs;
use crate::gates::tiny::TinyArgs;
use crate::gemm::matrix::Matrix;
use crate::gemm::tiling::Tiling;
use crate::layer::packed::PackedLayer;
use crate::layer::stage::Stage;
use crate::memory::strided::Strided;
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
        let saving = |plain| if records.is_some() { layer.training().stages[0].fused } else { Some(plain) };

        if hoists
            && first.parts.count == 1
            && is_bound_by_latency(layer, rows)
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

impl PackedLayer {
    /// That of a [tiny](crate::gates::tiny) layer, if it takes so many `rows`. That needs no [`TimeLoop`].
    #[inline(always)]
    pub(super) fn tiny_kernel(&self, rows: usize, saves: bool) -> Option<EntryPoint<TinyArgs>> {
        let plain = self.tiny.filter(|_| self.stages[0].columns().blocks == 1 || is_bound_by_latency(self, rows))?;
        if saves { self.training().stages[0].tiny } else { Some(plain) }
    }

    /// # Safety
    /// The `kernel` must be its own for these `records`, and the matrices must hold so many steps and rows.
    #[inline(always)]
    pub(super) unsafe fn run_tiny(
        &self,
        kernel: EntryPoint<TinyArgs>,
        [steps, rows]: [usize; 2],
        tokens: Strided,
        mut operands: GateOperands,
        records: Option<Strided>,
    ) {
        let Stage { input: Some(side), recurrent, .. } = &self.stages[0] else { unreachable!("it has an input") };
        let panels = |matrix: &Matrix| {
            let stride = matrix.height * matrix.columns.width * matrix.columns.lanes;
            Strided::reading(&self.packed, stride).at(0, matrix.offset)
        };
        if let Some(records) = records {
            operands.records = self.training().stages[0].records(records, self.shape.hidden);
        }
        let (panels, depths) = ([panels(&side.matrix), panels(recurrent)], [side.matrix.depth, recurrent.depth]);
        let (blocks, _mode) = (recurrent.columns.blocks, self.mode.enter());
        let args = TinyArgs { operands, tokens, panels, depths, blocks, rows, steps };
        // SAFETY: the caller's promise.
        unsafe { kernel(&args) }
    }
}

#[inline(always)]
fn is_bound_by_latency(layer: &PackedLayer, rows: usize) -> bool {
    rows == 1 || rows * layer.shape.hidden <= FUSED_UNITS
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
