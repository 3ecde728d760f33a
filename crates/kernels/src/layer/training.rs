//! What a layer needs for training besides its weights: their transposes, more kernels, and two layouts.
//!
//! One is that of a token's [record](crate::gates::records). The other is that of its row of *deltas*, which holds all
//! that the loop over time leaves for the gradients of the weights and the input. It has a *plane* for each of those,
//! with columns as in the matrix that it is for.

use recurra_cells::Backward;

use crate::gates::backward::{AdjointArgs, adjoint_kernel};
use crate::gates::forward::{GateArgs, gate_kernel};
use crate::gates::fused::{FusedArgs, fused_kernel};
use crate::gates::records::Records;
use crate::gates::tiny::{TinyArgs, tiny_kernel};
use crate::gemm::matrix::Offsets;
use crate::layer::shape::{LayerShape, PhaseVisitor};
use crate::layer::stage::Stage;
use crate::memory::buffer::{Buffer, LINE, OutOfMemory};
use crate::memory::strided::Strided;
use crate::pack::transposed::Transposed;
use crate::simd::isa::Target;
use crate::simd::vector::EntryPoint;

pub(crate) struct Training {
    /// One for each of the layer's stages.
    pub(crate) stages: Vec<TrainingStage>,
    /// Holds the transposes.
    pub(crate) packed: Buffer,
    pub(crate) record_len: usize,
    /// The plane of the first stage's result, if there is a second.
    pub(crate) between: usize,
    /// The plane of the terms of the gradient of the peepholes or of the attention. No cell has both.
    pub(crate) terms: usize,
    pub(crate) delta_stride: usize,
}

impl Training {
    /// Its transposes are zeros until they are filled.
    pub(crate) fn new(target: Target, shape: &LayerShape, forward_stages: &[Stage]) -> Result<Self, OutOfMemory> {
        let mut builder = TrainingBuilder {
            target,
            forward: forward_stages,
            stages: Vec::new(),
            offsets: Offsets::default(),
            record_len: 0,
            planes: 0,
        };
        if const { !cfg!(feature = "training") } {
            panic!("this build does not train");
        }
        shape.visit_phases(&mut builder);
        let TrainingBuilder { stages, offsets, record_len, planes: between, .. } = builder;

        let vectors = shape.hidden.next_multiple_of(target.lanes());
        let terms = between + if stages.len() > 1 { vectors } else { 0 };
        let end = terms + vectors * if shape.options.peepholes { 3 } else { shape.kind.has_attention().into() };
        // An odd number of lines spreads a column of deltas over all the sets of a cache.
        let delta_stride = (end.div_ceil(LINE) | 1) * LINE;
        let packed = Buffer::zeroed(offsets.packed)?;
        Ok(Self { stages, packed, record_len, between, terms, delta_stride })
    }
}

pub(crate) struct TrainingStage {
    /// The stage's gate kernel, with saving.
    pub(crate) record: EntryPoint<GateArgs>,
    /// Likewise for the fused and the tiny kernel, if the phase has them.
    pub(crate) fused: Option<EntryPoint<FusedArgs>>,
    pub(crate) tiny: Option<EntryPoint<TinyArgs>>,
    pub(crate) adjoint: EntryPoint<AdjointArgs>,
    pub(crate) recurrent: Transposed,
    /// `None` if the stage has no `W`.
    pub(crate) input: Option<Transposed>,
    /// The planes of the deltas of its two products, which are one unless the phase is split.
    pub(crate) deltas: usize,
    pub(crate) input_deltas: usize,
    /// Its part of a record.
    record_start: usize,
    pub(crate) saved: usize,
}

impl TrainingStage {
    /// Its part of `records`, for a stage of `units` units.
    pub(crate) fn records(&self, records: Strided, units: usize) -> Records {
        Records { values: records.at(0, self.record_start), saved: self.saved, units }
    }
}

/// Lays out a training stage for each phase. The lengths are of what has been placed so far.
struct TrainingBuilder<'a> {
    target: Target,
    forward: &'a [Stage],
    stages: Vec<TrainingStage>,
    offsets: Offsets,
    record_len: usize,
    planes: usize,
}

impl PhaseVisitor for TrainingBuilder<'_> {
    fn phase<P: Backward>(&mut self) {
        let (target, stage) = (self.target, &self.forward[self.stages.len()]);
        let (columns, deltas) = (stage.columns(), self.planes);
        let input_deltas = deltas + if P::SPLIT { columns.span(columns.blocks) } else { 0 };
        let input = stage.input.as_ref().map(|side| &side.matrix).filter(|matrix| matrix.depth > 0);
        self.stages.push(TrainingStage {
            record: gate_kernel::<P, true>(target, &stage.options),
            fused: fused_kernel::<P, true>(target, &stage.options),
            tiny: input.and_then(|input| tiny_kernel::<P, true>(target, &stage.options, [input, &stage.recurrent])),
            adjoint: adjoint_kernel::<P>(target, &stage.options),
            recurrent: Transposed::place(target, &stage.recurrent, &mut self.offsets),
            input: input.map(|matrix| Transposed::place(target, matrix, &mut self.offsets)),
            deltas,
            input_deltas,
            record_start: self.record_len,
            saved: P::SAVED,
        });
        self.record_len += P::SAVED * columns.units;
        self.planes = input_deltas + columns.span(columns.blocks);
    }
}
