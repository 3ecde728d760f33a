//! A small stage's step, as a list of calls that is worked out once and then made at every step.
//!
//! Cutting a product into tiles takes as long as a tiny layer's whole step. This spares that to the cells and options
//! that have no [fused](crate::gates::fused) kernel, and compiles no kernel of its own.

use std::ops::Range;

use super::time_loop::TimeLoop;
use crate::gates::forward::{GateArgs, GateOperands};
use crate::gemm::contract::MicroKernelArgs;
use crate::gemm::tiling::{Gemm, Tiling};
use crate::layer::stage::{InputSource, Stage, StageStep};
use crate::memory::strided::Strided;
use crate::simd::vector::EntryPoint;

const MAX_TILES: usize = 8;
/// Words of weights up to which a step is short enough to gain, and gains little by walking them in alternate
/// directions.
const MAX_WEIGHTS: usize = 1 << 14;

/// The calls of a layer's stages.
pub(super) struct CachedCalls(StageCalls, Option<StageCalls>);

impl CachedCalls {
    /// Those of the first step, whose input products are hoisted. `None` unless every stage is small.
    #[inline(always)]
    pub(super) fn new(time_loop: &TimeLoop, tilings: [Tiling; 2]) -> Option<Self> {
        let TimeLoop { layer, rows, encoded, tiles, .. } = *time_loop;
        let calls = |number: usize, sums: Strided, before: Strided| {
            let (kernel, operands) = time_loop.gates(number, 0);
            let operand = if time_loop.encodes(number) { encoded[1] } else { before };
            let (input, operands) = (InputSource::Hoisted(sums), GateOperands { recurrent: tiles, ..operands });
            let step = StageStep {
                input,
                operand,
                operands,
                kernel,
                rows,
                tiling: tilings[number],
                backwards: false,
                prefetch: None,
            };
            StageCalls::new(&layer.stages[number], &layer.packed, step, number + 1 < layer.stages.len())
        };
        let (first, columns) = (calls(0, time_loop.hoisted, time_loop.operands.hidden)?, layer.stages[0].columns());
        let second = || calls(1, time_loop.hoisted.at(0, columns.span(columns.blocks)), time_loop.between);
        Some(Self(first, if layer.stages.len() > 1 { Some(second()?) } else { None }))
    }

    /// Takes `steps`, whose input products have just been hoisted.
    ///
    /// # Safety
    /// As for [`TimeLoop::run`]. These calls must have been made for `time_loop`, and have taken all its earlier steps.
    pub(super) unsafe fn run(&mut self, time_loop: &TimeLoop, steps: Range<usize>) {
        let Self(first, second) = self;
        second.iter_mut().chain([&mut *first]).for_each(|calls| calls.gates.operands.input = calls.hoisted);
        let mut hidden = time_loop.hidden_before(steps.start);
        for _ in steps {
            // SAFETY: the caller's promise. No stage's result is its operand.
            unsafe {
                let mut result = first.step(time_loop.operand(0, hidden), hidden);
                if let Some(second) = second {
                    result = second.step(time_loop.operand(1, result), hidden);
                }
                time_loop.round_state(result);
                hidden = result;
            }
        }
    }
}

struct StageCalls {
    /// Each with the word of the operand that it starts at.
    tiles: [Option<(EntryPoint<MicroKernelArgs>, MicroKernelArgs, usize)>; MAX_TILES],
    kernel: EntryPoint<GateArgs>,
    /// Those of the next step.
    gates: GateArgs,
    /// Its columns of the first hoisted token.
    hoisted: Strided,
    /// Rows from one step's result to the next's: none, if it is scratch.
    result_rows: usize,
}

impl StageCalls {
    /// `None` unless the stage is small. `step` is the first, with hoisted input and with scratch for the recurrent
    /// product. Of its operand only the stride is used. A result that is not `is_scratch` moves on at each step.
    fn new(stage: &Stage, packed: &[f32], step: StageStep, is_scratch: bool) -> Option<Self> {
        let (StageStep { input: InputSource::Hoisted(input), operands, kernel, rows, .. }, columns) =
            (step, stage.columns())
        else {
            return None;
        };
        if stage.recurrent.len() > MAX_WEIGHTS || columns.granules() > stage.tile_granules(rows) {
            return None;
        }
        let (blocks, mut tiles, mut count) = (columns.blocks, [None; MAX_TILES], 0);
        let recurrent = Strided { stride: columns.span(blocks), ..operands.recurrent };
        let a = Strided { stride: step.operand.stride, ..Strided::UNUSED };
        let product = Gemm::new(a, recurrent, rows);
        product.for_each_tile(step.tiling, &stage.recurrent, packed, 0..blocks, |tile, args: &MicroKernelArgs| {
            if let Some(slot) = tiles.get_mut(count) {
                *slot = Some((tile, *args, args.a.start.addr() / size_of::<f32>()));
            }
            count += 1;
        });
        let (operands, options) = (GateOperands { input, recurrent, ..operands }, &raw const stage.options);
        let (gates, result_rows) = (GateArgs { operands, rows, blocks, options }, if is_scratch { 0 } else { rows });
        (count <= MAX_TILES).then_some(Self { tiles, kernel, gates, hoisted: input, result_rows })
    }

    /// Takes the next step from `hidden`, and returns its result.
    ///
    /// # Safety
    /// As for [`Stage::step`]. The stage and its weights must still live, the operand must have the stride that it had,
    /// and the other operands must have another step.
    #[inline(always)]
    unsafe fn step(&mut self, operand: Strided, hidden: Strided) -> Strided {
        for (tile, args, start) in self.tiles.iter_mut().map_while(Option::as_mut) {
            args.a = Strided { stride: args.a.stride, ..operand.at(0, *start) };
            // SAFETY: the caller's promise.
            unsafe { tile(args) };
        }
        self.gates.operands.hidden = hidden;
        // SAFETY: the caller's promise, and the tiles have filled the recurrent product.
        unsafe { (self.kernel)(&self.gates) };

        let GateArgs { operands: GateOperands { input, result, attention, records, .. }, rows, .. } = &mut self.gates;
        (*input, *attention, *records) = (input.at(*rows, 0), attention.at(*rows, 0), records.at(*rows, 0));
        std::mem::replace(result, result.at(self.result_rows, 0))
    }
}
