//! One step of a cell on borrowed, row-major weights: an [unpacked](crate::gemm::unpacked) product, and the usual gate
//! kernels.

use std::ops::Range;

use crate::gates::forward::{GateArgs, GateOperands};
use crate::gates::records::Records;
use crate::gemm::parallel::{FREE_ROWS, partition_work};
use crate::gemm::thread_mode::ThreadMode;
use crate::gemm::unpacked::{UnpackedArgs, UnpackedGemm};
use crate::layer::unpacked::{PhaseKernels, SingleStep};
use crate::memory::rows::{Rows, RowsMut};
use crate::memory::strided::Strided;
use crate::ops::pointwise::{Map, Unary};
use crate::threads::pool::Team;

/// The operands of `bias + W v`.
#[derive(Clone, Copy)]
pub struct AffineOperands<'a> {
    /// `[rows, depth]`.
    pub values: &'a [f32],
    /// Not zero.
    pub depth: usize,
    /// `[G H, depth]`.
    pub weights: &'a [f32],
    /// Rows of `G H`.
    pub bias: Rows<'a>,
}

/// Where a step's results go.
pub struct StepResults<'a> {
    /// `[rows, H]`.
    pub hidden: &'a mut [f32],
    /// An LSTM's old `c` and its new one, each `[rows, H]`.
    pub cell: Option<(&'a [f32], &'a mut [f32])>,
    /// `[rows, G H]`: what each gate's activation is given, before any clip.
    pub arguments: Option<&'a mut [f32]>,
    /// Each row's [record](SingleStep::record_len), in a cell of one phase.
    pub records: Option<&'a mut [f32]>,
}

impl SingleStep {
    /// Takes `rows` rows through the step. Only in an LSTM may the recurrent side's depth differ from `H`.
    ///
    /// # Panics
    /// If a slice is too short, or a size is not as documented.
    pub fn run(
        &self,
        rows: usize,
        [input, recurrent]: [AffineOperands; 2],
        mut results: StepResults,
        scratch: &mut [f32],
        team: &mut Team,
    ) {
        assert!(results.cell.is_some() == self.kind.has_cell_state(), "only an LSTM has a cell state");
        assert!(results.records.is_none() || self.phases[1].is_none(), "a cell of two phases keeps no records");
        let (hidden, padded, lanes) = (self.hidden, self.padded(), self.target.lanes());
        let (products, [old, carry, result, _]) = self.split_scratch(rows, scratch);
        match &results.cell {
            Some((cell, _)) => self.copy_rows(rows, (carry, padded), (cell, hidden)),
            None => {
                assert!(recurrent.depth == hidden, "only an LSTM takes an h of another size");
                self.copy_rows(rows, (old, padded), (recurrent.values, hidden));
            }
        }

        let _mode = ThreadMode::VECTORS.enter();
        for &PhaseKernels { ref gates, forward, saved, .. } in self.phases.iter().flatten() {
            // A second phase multiplies the result of the first, which is `r h`.
            let (values, stride) =
                if gates.start > 0 { (&*result, padded) } else { (recurrent.values, recurrent.depth) };
            let width = gates.len() * padded;
            let (first, second) = products[..2 * rows * width].split_at_mut(rows * width);
            let sides = [
                self.product(first, rows, gates, input, input.depth),
                self.product(second, rows, gates, AffineOperands { values, ..recurrent }, stride),
            ];
            // SAFETY: all were checked, and the sums are borrowed exclusively.
            unsafe { self.multiply(&sides, gates, team) };
            let records = results.records.as_deref_mut().map(|records| {
                let values = RowsMut::new(records, self.record_len()).checked([rows, self.record_len()]);
                Records { values, saved, units: hidden }
            });
            let operands = GateOperands {
                input: Strided::reading(first, width),
                recurrent: Strided::reading(second, width),
                hidden: Strided::reading(old, padded),
                carry: Strided::writing(carry, padded),
                result: Strided::writing(result, padded),
                records: records.unwrap_or(Records::UNUSED),
                ..GateOperands::UNUSED
            };
            let args = GateArgs { operands, rows, blocks: padded / lanes, options: &raw const self.options };
            // SAFETY: each operand has `rows` rows of whole blocks, and the phase uses no others.
            unsafe { forward[usize::from(records.is_some())](&args) };
            if let Some(arguments) = &mut results.arguments {
                self.write_arguments(arguments, gates, first, second);
            }
        }
        self.copy_rows(rows, (results.hidden, hidden), (result, padded));
        results.cell.into_iter().for_each(|(_, cell)| self.copy_rows(rows, (cell, hidden), (carry, padded)));
    }

    /// Checks a side, whose rows are `stride` apart. In its `sums` each block has a vector for each of `gates`.
    fn product(
        &self,
        sums: &mut [f32],
        rows: usize,
        gates: &Range<usize>,
        side: AffineOperands,
        stride: usize,
    ) -> UnpackedArgs {
        let (units, depth, outputs) = (self.hidden, side.depth, self.kind.gates() * self.hidden);
        let (width, block_stride) = (gates.len() * self.padded(), gates.len() * self.target.lanes());
        assert!(depth > 0 && sums.len() >= rows * width, "a side has no terms, or too little room");
        let (a, bias) = (Rows::new(side.values, stride).checked([rows, depth]), side.bias.checked([rows, outputs]));
        let (weights, c) = (Rows::new(side.weights, depth).checked([outputs, depth]), Strided::writing(sums, width));
        UnpackedArgs { a, weights, bias, c, block_stride, rows, units, depth }
    }

    /// Computes the `gates` of both sides. The team divides the blocks.
    ///
    /// # Safety
    /// The sides must be what [`SingleStep::product`] gave for those gates, and their memory must still be borrowed.
    unsafe fn multiply(&self, sides: &[UnpackedArgs; 2], gates: &Range<usize>, team: &mut Team) {
        let (hidden, lanes, kernel) = (self.hidden, self.target.lanes(), self.target.entry::<UnpackedGemm>());
        let work =
            (gates.len() * hidden * (sides[0].depth + sides[1].depth)).saturating_mul(sides[0].rows.max(FREE_ROWS));
        let parts = partition_work(self.padded() / lanes, work, team.size());
        ThreadMode::VECTORS.spread(team, parts.count, |part| {
            let blocks = parts.get(part);
            let units = blocks.start * lanes..hidden.min(blocks.end * lanes);
            for side in sides {
                for (index, place) in self.places[gates.clone()].iter().enumerate() {
                    let (first, column) =
                        (place * hidden + units.start, blocks.start * side.block_stride + index * lanes);
                    let (weights, bias, c) = (side.weights.at(first, 0), side.bias.at(0, first), side.c.at(0, column));
                    // SAFETY: the target vouched for the CPU, and each part writes blocks of its own.
                    unsafe { kernel(&UnpackedArgs { weights, bias, c, units: units.len(), ..*side }) };
                }
            }
        });
    }

    /// Adds the two products of `gates` up, into their runs of `arguments`.
    fn write_arguments(&self, arguments: &mut [f32], gates: &Range<usize>, input: &[f32], recurrent: &[f32]) {
        let (hidden, lanes, width) = (self.hidden, self.target.lanes(), gates.len() * self.padded());
        let sums = input.chunks_exact(width).zip(recurrent.chunks_exact(width));
        for (row, (input, recurrent)) in arguments.chunks_exact_mut(self.kind.gates() * hidden).zip(sums) {
            for (index, gate) in gates.clone().enumerate() {
                // The reset gate scales the candidate's recurrent product, if that comes first.
                let (start, is_reset) = (self.places[gate] * hidden, self.kind.is_linear_before_reset() && gate == 2);
                if is_reset {
                    row.copy_within(self.places[1] * hidden..(self.places[1] + 1) * hidden, start);
                    let clip = self.options.gate_clip.map(|bound| Unary::Clip(-bound, bound));
                    let functions = clip.into_iter().chain([Unary::Gate(self.options.gate)]);
                    functions.for_each(|unary| Map::new(self.target, unary).run_in_place(&mut row[start..][..hidden]));
                }
                for (block, to) in row[start..][..hidden].chunks_mut(lanes).enumerate() {
                    let column = (block * gates.len() + index) * lanes;
                    for (to, (input, recurrent)) in to.iter_mut().zip(input[column..].iter().zip(&recurrent[column..]))
                    {
                        *to = input + if is_reset { *to * recurrent } else { *recurrent };
                    }
                }
            }
        }
    }
}
