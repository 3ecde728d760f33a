//! What a layer needs for training besides its weights: their transposes, more kernels, and two layouts.
//!
//! One is that of a token's [record](crate::records). The other is that of its row of *deltas*, which holds all that
//! the loop over time leaves for the gradients of the weights and the input. It has a *plane* for each of those, with
//! columns as in the matrix that it is for.

use recurra_cells::{Backward, PhaseVisitor};

use crate::adjoint::{AdjointArgs, adjoint_kernel};
use crate::buffer::{Buffer, LINE, OutOfMemory};
use crate::fused::{FusedArgs, fused_kernel};
use crate::gates::{GateArgs, gate_kernel};
use crate::layer::PackedLayer;
use crate::matrix::Room;
use crate::records::Records;
use crate::strided::Strided;
use crate::transposed::Transposed;
use crate::vector::Entry;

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

pub(crate) struct TrainingStage {
    /// The stage's gate kernel, with saving.
    pub(crate) record: Entry<GateArgs>,
    /// Likewise for the fused kernel, if the phase has one.
    pub(crate) fused: Option<Entry<FusedArgs>>,
    pub(crate) adjoint: Entry<AdjointArgs>,
    pub(crate) recurrent: Transposed,
    /// `None` if the stage has no `W`.
    pub(crate) input: Option<Transposed>,
    /// The planes of the deltas of its two products, which are one unless the phase is split.
    pub(crate) deltas: usize,
    pub(crate) input_deltas: usize,
    /// Its part of a record.
    record_start: usize,
    saved: usize,
}

impl TrainingStage {
    /// Its part of `records`, for a stage of `units` units.
    pub(crate) fn records(&self, records: Strided, units: usize) -> Records {
        Records { values: records.at(0, self.record_start), saved: self.saved, units }
    }
}

impl PackedLayer {
    /// Adds what training needs, which about doubles its size.
    ///
    /// # Panics
    /// If its weights are integers.
    pub fn enable_training(&mut self) -> Result<(), OutOfMemory> {
        assert!(!self.shape.arithmetic.is_integer(), "integer weights have no gradient");
        let mut planner = Planner { layer: self, stages: Vec::new(), room: Room::default(), record_len: 0, planes: 0 };
        self.shape.visit_phases(&mut planner);
        let Planner { stages, room, record_len, planes: between, .. } = planner;

        let vectors = self.shape.hidden.next_multiple_of(self.target.lanes());
        let terms = between + if stages.len() > 1 { vectors } else { 0 };
        let end = terms + vectors * if self.peepholes.is_some() { 3 } else { self.shape.kind.has_attention().into() };
        // An odd number of lines spreads a column of deltas over all the sets of a cache.
        let delta_stride = (end.div_ceil(LINE) | 1) * LINE;
        let packed = Buffer::zeroed(room.packed)?;
        self.training = Some(Training { stages, packed, record_len, between, terms, delta_stride });
        self.refresh_training();
        Ok(())
    }

    /// Brings the transposes, if there are any, up to date with the weights.
    pub(crate) fn refresh_training(&mut self) {
        let Some(Training { stages, packed, .. }) = &mut self.training else { return };
        for (stage, transposes) in self.stages.iter().zip(stages) {
            transposes.recurrent.fill(packed, &stage.recurrent, &self.packed);
            if let (Some(side), Some(input)) = (&stage.input, &transposes.input) {
                input.fill(packed, &side.matrix, &self.packed);
            }
        }
    }

    /// Whether [`PackedLayer::enable_training`] was called. Without it, the methods for training panic.
    pub fn is_trainable(&self) -> bool {
        self.training.is_some()
    }

    pub(crate) fn training(&self) -> &Training {
        self.training.as_ref().expect("the layer is trainable")
    }

    /// Values in a token's record.
    pub fn record_len(&self) -> usize {
        self.training().record_len
    }

    /// Values from one token's deltas to the next's.
    pub fn delta_stride(&self) -> usize {
        self.training().delta_stride
    }

    /// Where a record holds the first phase's saved value `index`: for each block, its start and its units.
    pub fn saved_places(&self, index: usize) -> impl Iterator<Item = (usize, std::ops::Range<usize>)> {
        let (columns, saved) = (self.stages[0].columns(), self.training().stages[0].saved);
        let units = (0..columns.blocks).map(|block| columns.units_of(block));
        units.map(move |units| (units.start * saved + index * units.len(), units))
    }
}

/// Lays out a training stage for each phase. The lengths are of what has been placed so far.
struct Planner<'a> {
    layer: &'a PackedLayer,
    stages: Vec<TrainingStage>,
    room: Room,
    record_len: usize,
    planes: usize,
}

impl PhaseVisitor for Planner<'_> {
    fn phase<P: Backward>(&mut self) {
        let (target, stage) = (self.layer.target, &self.layer.stages[self.stages.len()]);
        let (columns, deltas) = (stage.columns(), self.planes);
        let input_deltas = deltas + if P::SPLIT { columns.span(columns.blocks) } else { 0 };
        let input = stage.input.as_ref().map(|side| &side.matrix).filter(|matrix| matrix.depth > 0);
        self.stages.push(TrainingStage {
            record: gate_kernel::<P, true>(target, &stage.options),
            fused: fused_kernel::<P, true>(target, &stage.options),
            adjoint: adjoint_kernel::<P>(target, &stage.options),
            recurrent: Transposed::place(target, &stage.recurrent, &mut self.room),
            input: input.map(|matrix| Transposed::place(target, matrix, &mut self.room)),
            deltas,
            input_deltas,
            record_start: self.record_len,
            saved: P::SAVED,
        });
        self.record_len += P::SAVED * columns.units;
        self.planes = input_deltas + columns.span(columns.blocks);
    }
}
