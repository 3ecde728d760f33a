//! A layer's loop back through time.
//!
//! Only the gradient of the state is sequential. The loop finds that, and leaves each token's deltas for the products
//! of [`gradients`](crate::backward::gradients), which take many steps at once.

use crate::gates::backward::{AdjointArgs, AdjointOperands};
use crate::gemm::parallel::partition_columns;
use crate::gemm::tiling::Gemm;
use crate::layer::packed::PackedLayer;
use crate::memory::buffer::LINE;
use crate::memory::prefetch::Prefetch;
use crate::memory::strided::{Strided, assert_holds};
use crate::threads::partition::Partition;
use crate::threads::pool::Team;

/// A [`ForwardBlock`](crate::ForwardBlock) that was recorded, and its gradients. Rows of `h` and of the carry have the
/// same strides.
pub struct BackwardBlock<'a> {
    /// At least one.
    pub steps: usize,
    /// At least one.
    pub rows: usize,
    /// Each token's record, and then at least [`LINE`] values of anything.
    pub records: &'a [f32],
    /// The `h` that each token started from.
    pub previous: &'a [f32],
    /// One value for each token, if the cell needs it.
    pub attention: &'a [f32],
    /// The gradient of each token's output. It is used up.
    pub output: &'a mut [f32],
    /// The gradient of each row's `h` after the block, which becomes that before it.
    pub hidden: &'a mut [f32],
    /// Likewise for the cell state. Other cells use it as scratch.
    pub carry: &'a mut [f32],
    /// Receives each token's deltas, at [`PackedLayer::delta_stride`].
    pub deltas: &'a mut [f32],
}

impl PackedLayer {
    /// The scratch that [`PackedLayer::backward`] needs for up to `rows` rows.
    pub fn backward_scratch_len(&self, rows: usize) -> usize {
        let encoded = self.training().stages.iter().map(|stage| stage.recurrent.encoded_stride()).max().unwrap_or(0);
        rows.saturating_mul(self.between_stride() + encoded)
    }

    /// Takes a block's rows back through its steps. Threads of `team` share the hidden units, if there are enough.
    ///
    /// # Panics
    /// If the block is empty, or a slice is too short.
    pub fn backward(&self, block: BackwardBlock, scratch: &mut [f32], team: &mut Team) {
        let BackwardBlock { steps, rows, records, previous, attention, output, hidden, carry, deltas } = block;
        let (training, state_stride, carry_stride) = (self.training(), self.state_stride(), self.carry_stride());
        let tokens = steps.saturating_mul(rows);
        assert!(tokens > 0, "the block is empty");
        assert_holds(records, tokens, training.record_len + LINE, training.record_len);
        assert_holds(previous, tokens, state_stride, state_stride);
        assert_holds(attention, tokens * usize::from(self.shape.kind.has_attention()), 1, 1);
        assert_holds(output, tokens, state_stride, state_stride);
        assert_holds(hidden, rows, state_stride, state_stride);
        assert_holds(carry, rows, carry_stride, carry_stride);
        assert_holds(deltas, tokens, training.delta_stride, training.delta_stride);
        assert_holds(scratch, 1, self.backward_scratch_len(rows), 0);

        let _mode = self.mode.enter();
        // From here on each step adds its share to the gradient of the `h` before it, wherever that is.
        for (last, after) in output[(tokens - rows) * state_stride..].iter_mut().zip(&mut hidden[..rows * state_stride])
        {
            *last += std::mem::take(after);
        }
        let mut scratch = Strided::writing(scratch, 0);
        let time_loop = BackwardLoop {
            layer: self,
            rows,
            records: Strided::reading(records, training.record_len),
            previous: Strided::reading(previous, state_stride),
            attention: Strided::reading(attention, 1),
            output: Strided::writing(output, state_stride),
            hidden: Strided::writing(hidden, state_stride),
            carry: Strided::writing(carry, carry_stride),
            deltas: Strided::writing(deltas, training.delta_stride),
            between: scratch.split_off(rows * self.between_stride(), carry_stride),
            encoded: scratch,
        };
        // SAFETY: every slice was checked above, and the writable ones are borrowed exclusively.
        unsafe { time_loop.run(steps, team) };
    }
}

/// A checked block. The matrices have their corners at its first token.
struct BackwardLoop<'a> {
    layer: &'a PackedLayer,
    rows: usize,
    records: Strided,
    previous: Strided,
    attention: Strided,
    output: Strided,
    hidden: Strided,
    carry: Strided,
    deltas: Strided,
    /// The gradient of the first stage's result, if there is a second.
    between: Strided,
    /// The deltas of one product, if they have to be encoded.
    encoded: Strided,
}

/// A stage at a step.
#[derive(Clone, Copy)]
struct StageVisit {
    step: usize,
    stage: usize,
}

impl BackwardLoop<'_> {
    /// A visit's product needs the deltas of all units, so threads meet before it. It gives the gradient of the result
    /// of the visit before, whose derivative the same thread then takes, for the same units.
    ///
    /// # Safety
    /// The matrices must hold `steps` steps.
    unsafe fn run(&self, steps: usize, team: &mut Team) {
        let stages = &self.layer.training().stages;
        let cut = |stage: usize| {
            let product = &stages[stage].recurrent;
            partition_columns(product.columns(), product.depth(), self.rows, team.size())
        };
        let cuts = [cut(0), cut(stages.len() - 1)];

        let visits = (0..steps).flat_map(|step| (0..stages.len()).map(move |stage| StageVisit { step, stage }));
        let mut later = None;
        for visit in visits.rev().map(Some).chain([None]) {
            // SAFETY: the caller's promise, and visits go in order.
            unsafe { self.round(later, visit, &cuts, team) };
            later = visit;
        }
    }

    /// The product of `later`, and then the derivative of `visit`, which comes just before it.
    ///
    /// # Safety
    /// As for [`BackwardLoop::run`]. The derivative of `later` must have been taken.
    #[inline(always)]
    unsafe fn round(
        &self,
        later: Option<StageVisit>,
        visit: Option<StageVisit>,
        cuts: &[Partition; 2],
        team: &mut Team,
    ) {
        let (rows, training) = (self.rows, self.layer.training());
        // The last visit has the units of `h`, as the first stage's product does.
        let number = later.map_or(0, |later| later.stage);
        let (stage, parts) = (&training.stages[number], cuts[number]);
        let deltas = later.map(|StageVisit { step, .. }| {
            // SAFETY: an earlier round wrote the deltas, and the scratch has room for a step's.
            (step, unsafe { stage.recurrent.encode(self.deltas.at(step * rows, stage.deltas), rows, self.encoded) })
        });
        self.layer.mode.spread(team, parts.count, |part| {
            let blocks = stage.recurrent.columns().blocks_of(parts.get(part));
            let unit = blocks.start * self.layer.target.lanes();
            // SAFETY: each part writes its own units, and reads only deltas that an earlier round wrote.
            unsafe {
                if let Some((step, a)) = deltas {
                    let c = if number == 0 { self.gradient_before(step) } else { self.between }.at(0, unit);
                    // The records of the step before are here already, and its derivative will ask for these.
                    let prefetch = (number == 0 && parts.count == 1 && self.layer.shape.is_cached())
                        .then(|| Prefetch::rows(self.records.at(step * rows, 0), rows, -2));
                    let product = Gemm { a, c, rows, resume: number == 0, backwards: step % 2 == 1, prefetch };
                    stage.recurrent.run(product, &training.packed, blocks.clone());
                }
                if let Some(visit) = visit {
                    let forward = &self.layer.stages[visit.stage];
                    let adjoints = self.adjoints(visit).at(0, unit, forward.columns().gates);
                    let args =
                        AdjointArgs { adjoints, rows, blocks: blocks.len(), options: &raw const forward.options };
                    (training.stages[visit.stage].adjoint)(&args);
                }
            }
        });
    }

    /// The gradient of the `h` that `step` started from.
    fn gradient_before(&self, step: usize) -> Strided {
        if step == 0 { self.hidden } else { self.output.at((step - 1) * self.rows, 0) }
    }

    #[inline(always)]
    fn adjoints(&self, StageVisit { step, stage: number }: StageVisit) -> AdjointOperands {
        let (training, token) = (self.layer.training(), step * self.rows);
        let (stage, last) = (&training.stages[number], number + 1 == training.stages.len());
        let plane = |start| self.deltas.at(token, start);
        AdjointOperands {
            records: stage.records(self.records.at(token, 0), self.layer.stages[number].columns().units),
            gradient: if last { self.output.at(token, 0) } else { self.between },
            hidden: self.previous.at(token, 0),
            peepholes: self.layer.peephole_vectors(),
            attention: self.attention.at(token, 0),
            carry_gradient: self.carry,
            hidden_gradient: self.gradient_before(step),
            deltas: plane(stage.deltas),
            input_deltas: plane(stage.input_deltas),
            peephole_gradient: plane(training.terms),
            attention_gradient: plane(training.terms),
            result: (!last).then(|| plane(training.between)),
        }
    }
}
