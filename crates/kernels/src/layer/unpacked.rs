//! A cell whose weights stay the caller's own, row-major: its kernels, and the scratch that a step takes either way.

use std::array::from_fn;
use std::ops::Range;

use recurra_cells::{Backward, CellKind, Options};

use crate::arithmetic::Arithmetic;
use crate::gates::backward::{AdjointArgs, adjoint_kernel};
use crate::gates::forward::{GateArgs, gate_kernel};
use crate::layer::shape::{LayerInput, LayerShape, PhaseVisitor};
use crate::memory::buffer::{LINE, copy};
use crate::simd::isa::Target;
use crate::simd::vector::EntryPoint;

/// The matrices of the scratch that have a value for each unit.
const STATES: usize = 4;

/// A cell, with its kernels for one instruction set.
#[derive(Clone)]
pub struct SingleStep {
    pub(crate) target: Target,
    pub(crate) kind: CellKind,
    pub(crate) options: Options,
    pub(crate) hidden: usize,
    /// Canonical gate `g` has run `places[g]` of the weights, the biases and the arguments.
    pub(crate) places: [usize; 4],
    pub(crate) phases: [Option<PhaseKernels>; 2],
}

#[derive(Clone)]
pub(crate) struct PhaseKernels {
    pub(crate) gates: Range<usize>,
    /// The gate kernel, and its twin that saves.
    pub(crate) forward: [EntryPoint<GateArgs>; 2],
    pub(crate) adjoint: EntryPoint<AdjointArgs>,
    pub(crate) saved: usize,
    /// Whether its two products have different deltas.
    pub(crate) is_split: bool,
}

impl PhaseVisitor for SingleStep {
    fn phase<P: Backward>(&mut self) {
        let (target, options) = (self.target, &self.options);
        let forward = [gate_kernel::<P, false>(target, options), gate_kernel::<P, true>(target, options)];
        let adjoint = adjoint_kernel::<P>(target, options);
        let phase = PhaseKernels { gates: P::GATES, forward, adjoint, saved: P::SAVED, is_split: P::SPLIT };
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

    /// Its instruction set.
    pub fn target(&self) -> Target {
        self.target
    }

    /// The hidden size in whole vectors.
    pub(crate) fn padded(&self) -> usize {
        self.hidden.next_multiple_of(self.target.lanes())
    }

    /// The values that a row's record takes, in a cell of one phase.
    pub fn record_len(&self) -> usize {
        self.phases[0].as_ref().map_or(0, |phase| phase.saved * self.hidden)
    }

    /// The scratch for `rows` rows: both products, the states, and room to align them.
    pub fn scratch_len(&self, rows: usize) -> usize {
        self.padded().saturating_mul(rows).saturating_mul(2 * self.kind.gates() + STATES).saturating_add(LINE)
    }

    /// The part of the scratch for both products, and those for the states. Their rows are whole vectors.
    pub(crate) fn split_scratch<'s>(
        &self,
        rows: usize,
        scratch: &'s mut [f32],
    ) -> (&'s mut [f32], [&'s mut [f32]; STATES]) {
        assert!(rows > 0 && scratch.len() >= self.scratch_len(rows), "there are no rows, or too little scratch");
        let (len, misalignment) = (rows * self.padded(), scratch.as_ptr().addr() / size_of::<f32>() % LINE);
        let (products, states) = scratch[LINE - misalignment..].split_at_mut(2 * self.kind.gates() * len);
        let mut states = states.chunks_exact_mut(len);
        (products, from_fn(|_| states.next().expect("the scratch was checked")))
    }

    /// Copies a state. Each side has its stride.
    #[inline]
    pub(crate) fn copy_rows(&self, rows: usize, to: (&mut [f32], usize), from: (&[f32], usize)) {
        (0..rows).for_each(|row| copy(&mut to.0[row * to.1..][..self.hidden], &from.0[row * from.1..][..self.hidden]));
    }
}
