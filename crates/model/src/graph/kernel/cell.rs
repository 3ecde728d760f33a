//! A recurrent layer whose state is carried, in a loop or a stream.

use recurra::{Padding, Rnn, ShortCalls};
use recurra_kernels::{Target, copy};

use super::recurrent::{Call, PerToken, Sequence, carve, carved_len, state_sizes};
use super::{Context, Move, Needs};
use crate::Result;
use crate::graph::op::{Op, Recurrence};
use crate::layer_info::stack_flops;

/// A layer that takes one step for each token and whose state is carried, as one call on all the steps of a chunk.
pub(crate) struct CellKernel {
    rnn: Rnn,
    padding: Padding,
    /// There are none if tokens may be masked, or must be gathered.
    short: Option<ShortCalls>,
    /// The layer's rows in each token.
    rows: usize,
    input: Sequence,
    mask: Option<PerToken>,
    attention: Option<PerToken>,
    /// Where `h` and `c` are in the state of a token's row.
    starts: [usize; 2],
    slots: usize,
    sizes: [usize; 2],
    pub(crate) needs: Needs,
    pub(crate) flops: u64,
}

impl CellKernel {
    /// The op's output is dense, and its only result. A chunk has at most `steps` steps.
    pub(crate) fn new(op: &Op, recurrence: &Recurrence, starts: [usize; 2], steps: usize, target: Target) -> Self {
        let (rnn, x) = (recurrence.layer.rnn().clone(), &op.reads[0]);
        let (most, rows, (slots, sizes)) = (x.shape[0], x.shape[1], state_sizes(&rnn));
        let [mask, attention] = [recurrence.mask, recurrence.attention].map(|operand| PerToken::new(op, operand));
        let (input, flops) = (Sequence::new(x, || Move::gathering(target, x)), stack_flops(rnn.spec()) * rows as u64);
        let (extent, padding) = ([steps, most / steps * rows], recurrence.padding);
        let short = ShortCalls::new(&rnn, extent).filter(|_| mask.is_none() && input.transfer.is_none());
        let needs = Needs { scratch: 0, layers: vec![(rnn.clone(), extent)] };
        let mut kernel = Self { rnn, padding, short, rows, input, mask, attention, starts, slots, sizes, needs, flops };
        kernel.needs.scratch = carved_len(&kernel.scratch(most / steps, most));
        kernel
    }

    #[inline]
    fn scratch(&self, rows: usize, tokens: usize) -> [usize; 6] {
        let [h, c] = self.sizes.map(|size| self.slots * rows * self.rows * size);
        [h, c, h, c, tokens * self.input.staged, if self.attention.is_some() { tokens * self.rows } else { 0 }]
    }

    /// `row_start` says where in `state` each row of the chunk has its own.
    #[inline]
    pub(crate) fn run(
        &self,
        result: &mut [f32],
        context: Context,
        (state, row_start): (&mut [f32], impl Fn(usize) -> usize),
    ) -> Result<()> {
        let (rows, [_, stride]) = (context.reads.place.rows, self.input.strides);
        let extent = [if rows == 1 { context.tokens } else { context.tokens / rows }, rows * self.rows];
        let Some(short) = self.short.as_ref().filter(|short| short.takes(extent, stride, &context.engine.workspace))
        else {
            return self.run_in_general(extent, result, context, (state, row_start));
        };
        let start = |part: usize, slot: usize, row: usize| {
            let (token, own) = if self.rows == 1 { (row, 0) } else { (row / self.rows, row % self.rows) };
            row_start(token) + self.starts[part] + (slot * self.rows + own) * self.sizes[part]
        };
        Ok(short.run(
            extent,
            ((context.reads.get(0), stride), result),
            (state, start),
            &mut context.engine.workspace,
        )?)
    }

    #[inline(never)]
    fn run_in_general(
        &self,
        [steps, batch]: [usize; 2],
        result: &mut [f32],
        Context { tokens, reads, scratch, engine }: Context,
        (state, row_start): (&mut [f32], impl Fn(usize) -> usize),
    ) -> Result<()> {
        let rows = reads.place.rows;
        let [h, c, next_h, next_c, staged, weights] = carve(scratch, self.scratch(rows, tokens));
        // Calls `visit` with each run of `h` or `c`: where it is in the state, where in the scratch, and its length.
        let runs = |kind: usize, visit: &mut dyn FnMut(usize, usize, usize)| {
            let len = self.rows * self.sizes[kind];
            for slot in (0..self.slots).take_while(|_| len > 0) {
                (0..rows).for_each(|row| {
                    visit(row_start(row) + self.starts[kind] + slot * len, (slot * rows + row) * len, len)
                });
            }
        };
        for (kind, to) in [&mut *h, &mut *c].into_iter().enumerate() {
            runs(kind, &mut |kept, place, len| copy(&mut to[place..][..len], &state[kept..][..len]));
        }
        engine.mask.clear();
        engine.lengths.clear();
        self.mask.iter().for_each(|mask| mask.read_mask(&reads, tokens, 1, &mut engine.mask));
        self.attention.iter().for_each(|attention| attention.read_floats(&reads, tokens, 1, weights));
        self.input.transfer.iter().for_each(|transfer| transfer.run(tokens, staged, reads.get(0)));

        let ([_, row], width) = (self.input.strides, self.sizes[0]);
        let call = Call {
            sizes: [steps, batch],
            x: (if self.input.transfer.is_some() { staged } else { reads.get(0) }, [batch * row, row]),
            y: (result, [batch * width, width]),
            attention: self.attention.is_some().then_some(weights),
            initial: [h, c],
            last: [&mut *next_h, &mut *next_c],
        };
        call.run(&self.rnn, self.padding, self.flops, engine)?;
        for (kind, from) in [next_h, next_c].into_iter().enumerate() {
            runs(kind, &mut |kept, place, len| copy(&mut state[kept..][..len], &from[place..][..len]));
        }
        Ok(())
    }
}
