//! One step of a cell on borrowed, row-major weights: an [unpacked](crate::gemm::unpacked) product, and the usual gate
//! kernels.

use std::ops::Range;

use recurra_cells::{Backward, CellKind, Options};

use crate::arithmetic::Arithmetic;
use crate::gates::forward::{GateArgs, GateOperands, gate_kernel};
use crate::gemm::unpacked::{UnpackedArgs, UnpackedGemm};
use crate::layer::shape::{LayerInput, LayerShape, PhaseVisitor};
use crate::memory::buffer::{LINE, copy};
use crate::memory::rows::Rows;
use crate::memory::strided::Strided;
use crate::ops::pointwise::{Map, Unary};
use crate::simd::float_mode::FlushSubnormals;
use crate::simd::isa::Target;
use crate::simd::vector::EntryPoint;

/// A cell, with its kernels for one instruction set.
#[derive(Clone)]
pub struct SingleStep {
    target: Target,
    kind: CellKind,
    options: Options,
    hidden: usize,
    /// Canonical gate `g` has run `places[g]` of the weights, the biases and the arguments.
    places: [usize; 4],
    phases: [Option<(Range<usize>, EntryPoint<GateArgs>)>; 2],
}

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
}

impl PhaseVisitor for SingleStep {
    fn phase<P: Backward>(&mut self) {
        let phase = (P::GATES, gate_kernel::<P, false>(self.target, &self.options));
        self.phases[usize::from(P::GATES.start > 0)] = Some(phase);
    }
}

impl SingleStep {
    /// # Panics
    /// If the cell has peepholes or attention, `hidden` is zero, or a place is not that of a gate.
    pub fn new(target: Target, kind: CellKind, options: Options, hidden: usize, places: [usize; 4]) -> Self {
        assert!(
            !options.peepholes && !kind.has_attention() && hidden > 0,
            "the cell needs more operands, or has no units"
        );
        assert!(places[..kind.gates()].iter().all(|&place| place < kind.gates()), "a gate lies outside the weights");
        let mut step = Self { target, kind, options, hidden, places, phases: [None, None] };
        let input = LayerInput::Premultiplied { places };
        LayerShape { kind, options, input, hidden, projection: None, arithmetic: Arithmetic::F32 }
            .visit_phases(&mut step);
        step
    }

    /// The hidden size in whole vectors.
    fn padded(&self) -> usize {
        self.hidden.next_multiple_of(self.target.lanes())
    }

    /// The scratch for `rows` rows: both products, the old `h`, the carry and the result, and room to align them.
    pub fn scratch_len(&self, rows: usize) -> usize {
        self.padded().saturating_mul(rows).saturating_mul(2 * self.kind.gates() + 3).saturating_add(LINE)
    }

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
    ) {
        assert!(rows > 0 && scratch.len() >= self.scratch_len(rows), "there are no rows, or too little scratch");
        assert!(results.cell.is_some() == self.kind.has_cell_state(), "only an LSTM has a cell state");
        let (hidden, padded, lanes) = (self.hidden, self.padded(), self.target.lanes());
        let misalignment = scratch.as_ptr().addr() / size_of::<f32>() % LINE;
        let (products, states) = scratch[LINE - misalignment..].split_at_mut(2 * self.kind.gates() * rows * padded);
        let (old, states) = states.split_at_mut(rows * padded);
        let (carry, result) = states.split_at_mut(rows * padded);
        let transfer = |to: &mut [f32], to_stride: usize, from: &[f32], from_stride: usize| {
            (0..rows).for_each(|row| copy(&mut to[row * to_stride..][..hidden], &from[row * from_stride..][..hidden]));
        };
        match &results.cell {
            Some((cell, _)) => transfer(carry, padded, cell, hidden),
            None => {
                assert!(recurrent.depth == hidden, "only an LSTM takes an h of another size");
                transfer(old, padded, recurrent.values, hidden);
            }
        }

        let _mode = FlushSubnormals::new();
        for (gates, kernel) in self.phases.iter().flatten() {
            // A second phase multiplies the result of the first, which is `r h`.
            let (values, stride) =
                if gates.start > 0 { (&*result, padded) } else { (recurrent.values, recurrent.depth) };
            let width = gates.len() * padded;
            let (first, second) = products[..2 * rows * width].split_at_mut(rows * width);
            self.multiply(first, rows, gates, input, input.depth);
            self.multiply(second, rows, gates, AffineOperands { values, ..recurrent }, stride);
            let operands = GateOperands {
                input: Strided::reading(first, width),
                recurrent: Strided::reading(second, width),
                hidden: Strided::reading(old, padded),
                carry: Strided::writing(carry, padded),
                result: Strided::writing(result, padded),
                ..GateOperands::UNUSED
            };
            // SAFETY: each operand has `rows` rows of whole blocks, and the phase uses no others.
            unsafe { kernel(&GateArgs { operands, rows, blocks: padded / lanes, options: &raw const self.options }) };
            if let Some(arguments) = &mut results.arguments {
                self.write_arguments(arguments, gates, first, second);
            }
        }
        transfer(results.hidden, hidden, result, padded);
        results.cell.into_iter().for_each(|(_, cell)| transfer(cell, hidden, carry, padded));
    }

    /// Fills `sums`, in which each block has a vector for each of `gates`. The side's rows are `stride` apart.
    fn multiply(&self, sums: &mut [f32], rows: usize, gates: &Range<usize>, side: AffineOperands, stride: usize) {
        let (units, depth, lanes, outputs) =
            (self.hidden, side.depth, self.target.lanes(), self.kind.gates() * self.hidden);
        let width = gates.len() * self.padded();
        assert!(depth > 0 && sums.len() >= rows * width, "a side has no terms, or too little room");
        let (a, bias) = (Rows::new(side.values, stride).checked([rows, depth]), side.bias.checked([rows, outputs]));
        let (weights, sums) = (Rows::new(side.weights, depth).checked([outputs, depth]), Strided::writing(sums, width));
        for (index, place) in self.places[gates.clone()].iter().enumerate() {
            let (weights, bias, c) =
                (weights.at(place * units, 0), bias.at(0, place * units), sums.at(0, index * lanes));
            let args = UnpackedArgs { a, weights, bias, c, block_stride: gates.len() * lanes, rows, units, depth };
            // SAFETY: the target vouched for the CPU, all were checked, and `sums` is borrowed exclusively.
            unsafe { self.target.entry::<UnpackedGemm>()(&args) };
        }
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
