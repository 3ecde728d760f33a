//! The checked way into a layer's [loop over time](super::strategy), and the scratch that it needs.

use crate::forward::time_loop::{HOIST_TOKENS, TimeLoop};
use crate::gates::forward::GateOperands;
use crate::gemm::parallel::{FREE_ROWS, PART_WORK};
use crate::layer::packed::PackedLayer;
use crate::memory::buffer::{LINE, copy};
use crate::memory::prefetch::Prefetch;
use crate::memory::strided::{Strided, assert_holds, row_stride};
use crate::threads::pool::Team;

/// Some steps of some rows, in the order that they are to be taken. Token `step * rows + row` is a row of each matrix.
pub struct ForwardBlock<'a> {
    /// At least one.
    pub steps: usize,
    /// At least one.
    pub rows: usize,
    /// The tokens.
    pub input: &'a [f32],
    /// Values from one token to the next.
    pub input_stride: usize,
    /// One value for each token, if the cell needs it.
    pub attention: &'a [f32],
    /// Each row's `h`, which is updated, at [`PackedLayer::state_stride`].
    pub hidden: &'a mut [f32],
    /// Each row's cell state, which is updated, at [`PackedLayer::carry_stride`]. Other cells use it as scratch.
    pub carry: &'a mut [f32],
    /// Receives each token's `h`, at [`PackedLayer::state_stride`].
    pub output: &'a mut [f32],
    /// Receives each token's record, for a call that is being recorded.
    pub records: Option<&'a mut [f32]>,
    /// Where the caller will copy the output, if that is worth fetching meanwhile.
    pub destination: Option<Prefetch>,
    /// Whether the first step walks the weights from their end. Steps alternate, so that each starts with the weights
    /// that the last left in the cache. It changes no result.
    pub backwards: bool,
}

/// The parts of a layer's scratch, in values.
struct Scratch {
    hoisted: usize,
    /// The first stage's result, if there is a second.
    between: usize,
    /// The tokens of one input product, and the operand of one recurrent product, if they have to be encoded.
    encoded: [usize; 2],
    /// For each thread.
    tiles: usize,
}

impl PackedLayer {
    /// The scratch that serves any block of up to `steps` steps and `rows` rows. A team needs at most this
    /// much for each of its threads.
    pub fn scratch_len(&self, steps: usize, rows: usize) -> usize {
        self.scratch(steps, rows).len(1)
    }

    /// The most threads that such a block would give work to.
    pub fn useful_threads(&self, steps: usize, rows: usize) -> usize {
        let hoisted = self.shape.kind.gates() * self.shape.hidden * self.shape.features();
        let hoisted = hoisted.saturating_mul(steps.saturating_mul(rows).min(HOIST_TOKENS));
        (self.shape.work().saturating_mul(rows.max(FREE_ROWS)).max(hoisted) / PART_WORK).max(1)
    }

    #[inline(always)]
    fn scratch(&self, steps: usize, rows: usize) -> Scratch {
        let tokens = if steps > 1 { steps.saturating_mul(rows).min(HOIST_TOKENS) } else { 0 };
        let between = rows.saturating_mul(self.between_stride());
        let [input, operand] = self.encoded_strides;
        let encoded = [tokens.max(rows).saturating_mul(input), rows.saturating_mul(operand)];
        let tiles = self.stages.iter().map(|stage| stage.tiles_len(rows)).max().unwrap_or(0);
        let lines = |len: usize| len.div_ceil(LINE).saturating_mul(LINE);
        Scratch {
            hoisted: lines(tokens * self.hoisted_stride()),
            between: lines(between),
            encoded: [lines(encoded[0]), lines(encoded[1])],
            tiles: lines(tiles),
        }
    }

    /// Each row's operand of the second product, if there is one, in the `scratch` that a block of one step just used.
    pub fn second_operands<'s>(&self, scratch: &'s [f32], rows: usize) -> impl Iterator<Item = &'s [f32]> + use<'s> {
        let (stride, hidden) = (self.between_stride(), self.shape.hidden);
        let start = self.scratch(1, rows).hoisted;
        (0..rows).filter(move |_| stride > 0).map(move |row| &scratch[start + row * stride..][..hidden])
    }

    /// Values in a row of the first stage's result, if there is a second.
    pub(crate) fn between_stride(&self) -> usize {
        if self.stages.len() > 1 { self.carry_stride() } else { 0 }
    }

    /// A hoisted token has the columns of every stage, side by side.
    fn hoisted_stride(&self) -> usize {
        row_stride(self.shape.kind.gates() * self.shape.hidden.next_multiple_of(self.target.lanes()))
    }

    /// Takes a block's rows through its steps. Threads of `team` share the hidden units, if there are enough.
    ///
    /// # Panics
    /// If the block is empty, or a slice is too short.
    #[inline]
    pub fn run(&self, block: ForwardBlock, scratch: &mut [f32], team: &mut Team) {
        let ForwardBlock { steps, rows, input, input_stride, attention, hidden, carry, output, records, .. } = block;
        let (state_stride, carry_stride) = (self.state_stride(), self.carry_stride());
        let tokens = steps.saturating_mul(rows);
        assert!(tokens > 0, "the block is empty");
        assert_holds(input, tokens, self.shape.token_size(), input_stride);
        assert_holds(attention, tokens * usize::from(self.shape.kind.has_attention()), 1, 1);
        assert_holds(hidden, rows, state_stride, state_stride);
        assert_holds(carry, rows, carry_stride, carry_stride);
        assert_holds(output, tokens, state_stride, state_stride);
        let records = records.map(|records| {
            assert_holds(records, tokens, self.record_len(), self.record_len());
            Strided::writing(records, self.record_len())
        });
        let input = Strided::reading(input, input_stride);
        let operands = GateOperands {
            hidden: Strided::writing(hidden, state_stride),
            carry: Strided::writing(carry, carry_stride),
            result: Strided::writing(output, state_stride),
            peepholes: self.peephole_vectors(),
            attention: Strided::reading(attention, 1),
            ..GateOperands::UNUSED
        };

        if let Some(kernel) = self.tiny_kernel(rows, records.is_some()) {
            // SAFETY: every slice was checked above, and the writable ones are borrowed exclusively.
            unsafe { self.run_tiny(kernel, [steps, rows], input, operands, records) };
        } else {
            let parts = self.scratch(steps, rows);
            assert_holds(scratch, 1, parts.len(team.size()), 0);
            let mut scratch = Strided::writing(scratch, 0);
            let time_loop = TimeLoop {
                layer: self,
                steps,
                rows,
                input,
                operands,
                records,
                hoisted: scratch.split_off(parts.hoisted, self.hoisted_stride()),
                between: scratch.split_off(parts.between, carry_stride),
                encoded: [
                    scratch.split_off(parts.encoded[0], self.encoded_strides[0]),
                    scratch.split_off(parts.encoded[1], self.encoded_strides[1]),
                ],
                tiles: scratch.split_off(parts.tiles * team.size(), parts.tiles),
                destination: block.destination,
                backwards: block.backwards,
            };
            // SAFETY: likewise, with the scratch.
            unsafe { time_loop.run(team) };
        }
        copy(&mut hidden[..rows * state_stride], &output[(tokens - rows) * state_stride..][..rows * state_stride]);
    }
}

impl Scratch {
    fn len(&self, threads: usize) -> usize {
        let shared = [self.hoisted, self.between, self.encoded[0], self.encoded[1]];
        shared.into_iter().fold(self.tiles.saturating_mul(threads), usize::saturating_add)
    }
}
