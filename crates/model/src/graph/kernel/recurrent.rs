//! A recurrent layer as one call of the engine.
//!
//! The rows of all tokens make one batch. The engine keeps each state as `[slots, rows, size]`, so states pass through
//! the scratch, as does a sequence whose rows are not evenly spaced.

use recurra::{Batch, Direction, Padding, Rnn};
use recurra_kernels::{LINE, Target, copy};

use super::{Context, Engine, Kernel, Move, Needs, Reads};
use crate::Result;
use crate::graph::nest::Nest;
use crate::graph::op::{Op, Recurrence};
use crate::graph::tensor::Tensor;
use crate::inputs::read_lengths;
use crate::layer_info::stack_flops;

/// The operations of a piece of a long call, after which it may be interrupted.
const PIECE: u64 = 1 << 30;

/// The arrays of one call of the engine. Its masks and lengths, if it has any, are the engine's.
pub(super) struct Call<'a> {
    pub(super) sizes: [usize; 2],
    /// The input and the output, with the strides of their steps and of their rows.
    pub(super) x: (&'a [f32], [usize; 2]),
    pub(super) y: (&'a mut [f32], [usize; 2]),
    /// Time-major, as the mask is.
    pub(super) attention: Option<&'a [f32]>,
    /// `h` and `c`, before and after.
    pub(super) initial: [&'a mut [f32]; 2],
    pub(super) last: [&'a mut [f32]; 2],
}

impl Call<'_> {
    /// Takes the steps in pieces if it is long and may be interrupted. That changes no bits.
    #[inline]
    pub(super) fn run(mut self, rnn: &Rnn, padding: Padding, work: u64, engine: &mut Engine) -> Result<()> {
        let [steps, rows] = self.sizes;
        let can_pause =
            engine.interrupt.is_some() && engine.lengths.is_empty() && rnn.spec().direction() == Direction::Forward;
        let piece = if can_pause { (PIECE / (work * rows as u64).max(1)).clamp(64, 1 << 30) as usize } else { steps };
        let mut first = 0;
        while first + piece < steps {
            self.piece(rnn, padding, [first, piece], engine)?;
            self.initial.iter_mut().zip(&self.last).for_each(|(initial, last)| copy(initial, last));
            engine.poll(PIECE)?;
            first += piece;
        }
        self.piece(rnn, padding, [first, steps - first], engine)
    }

    #[inline]
    fn piece(&mut self, rnn: &Rnn, padding: Padding, [first, steps]: [usize; 2], engine: &mut Engine) -> Result<()> {
        let Self { sizes: [_, rows], x: (x, from), y: (y, to), attention, initial: [h, c], last: [next_h, next_c] } =
            self;
        let rows = *rows;
        let (spec, tokens) = (rnn.spec(), first * rows..(first + steps) * rows);
        let is_dense =
            |[step, row]: [usize; 2], width| (steps < 2 || step == rows * width) && (rows < 2 || row == width);
        let (x, y) = (&x[first * from[0]..], &mut y[first * to[0]..]);
        let mut batch = match is_dense(*from, spec.input_size()) {
            true => Batch::time_major(&x[..tokens.len() * spec.input_size()], steps, rows),
            false => Batch::time_major(x, steps, rows).with_strides(from[0], from[1]),
        };
        if !engine.lengths.is_empty() {
            batch = batch.with_lengths(&engine.lengths);
        }
        if !engine.mask.is_empty() {
            batch = batch.with_mask(&engine.mask[tokens.clone()]);
        }
        if let Some(attention) = attention {
            batch = batch.with_attention(&attention[tokens.clone()]);
        }
        let mut forward = rnn.forward(&batch).padding(padding).initial_hidden(h).final_hidden(next_h);
        if !c.is_empty() {
            forward = forward.initial_cell(c).final_cell(next_c);
        }
        forward = match is_dense(*to, spec.output_size()) {
            true => forward.output(&mut y[..tokens.len() * spec.output_size()]),
            false => forward.output(y).output_strides(to[0], to[1]),
        };
        Ok(forward.run(&mut engine.workspace)?)
    }
}

/// The slots of a layer's state, and the size of `h` and of `c` in each.
pub(super) fn state_sizes(rnn: &Rnn) -> (usize, [usize; 2]) {
    let spec = rnn.spec();
    let cell = if spec.cell().kind().has_cell_state() { spec.hidden_size() } else { 0 };
    (spec.layers() * spec.direction().count(), [spec.state_size(), cell])
}

/// Cuts the scratch into pieces of these lengths, each of which starts on a cache line.
#[inline]
pub(super) fn carve<const N: usize>(mut scratch: &mut [f32], lens: [usize; N]) -> [&mut [f32]; N] {
    lens.map(|len| &mut scratch.split_off_mut(..len.next_multiple_of(LINE)).expect("the scratch was sized")[..len])
}

pub(super) fn carved_len(lens: &[usize]) -> usize {
    lens.iter().map(|len| len.next_multiple_of(LINE)).sum()
}

/// A sequence of `[tokens, N, T, width]`, as the engine takes it.
pub(super) struct Sequence {
    /// Those of its steps and of its rows.
    pub(super) strides: [usize; 2],
    /// If it must pass through the scratch: the way there or back, and its size there for each token.
    pub(super) transfer: Option<Move>,
    pub(super) staged: usize,
}

impl Sequence {
    pub(super) fn new(view: &Tensor, transfer: impl FnOnce() -> Move) -> Self {
        let &[tokens, rows, steps, width] = &view.shape[..] else { unreachable!("a sequence has three axes") };
        match view.try_reshape(&[tokens * rows, steps, width]).filter(|view| width == 1 || view.strides[2] == 1) {
            Some(view) => Self { strides: [view.strides[1], view.strides[0]], transfer: None, staged: 0 },
            None => Self { strides: [width, steps * width], transfer: Some(transfer()), staged: rows * steps * width },
        }
    }
}

/// A value for each token of a layer, from a view of `[tokens, N, T]`.
pub(super) struct PerToken {
    operand: usize,
    /// Over the rows of all tokens.
    rows: Nest<1>,
    step: usize,
}

impl PerToken {
    pub(super) fn new(op: &Op, operand: Option<usize>) -> Option<Self> {
        let view = op.reads.get(operand?).filter(|view| view.len() > 0)?;
        Some(Self {
            operand: operand?,
            rows: Nest::new(&view.shape[..2], [&view.strides]),
            step: *view.strides.last()?,
        })
    }

    /// Shows `visit` where each value is, in time-major order.
    fn for_each(&self, tokens: usize, steps: usize, mut visit: impl FnMut(usize)) {
        (0..steps).for_each(|step| self.rows.for_each_value(tokens, |[row]| visit(row + step * self.step)));
    }

    pub(super) fn read_mask(&self, reads: &Reads, tokens: usize, steps: usize, mask: &mut Vec<bool>) {
        let flags = reads.get::<i64>(self.operand);
        self.for_each(tokens, steps, |place| mask.push(flags[place] != 0));
    }

    pub(super) fn read_floats(&self, reads: &Reads, tokens: usize, steps: usize, to: &mut [f32]) {
        let (values, mut to) = (reads.get(self.operand), to.iter_mut());
        self.for_each(tokens, steps, |place| *to.next().expect("the scratch was sized") = values[place]);
    }
}

pub(super) fn compile(op: &Op, recurrence: &Recurrence, target: Target) -> Kernel {
    let Recurrence { padding, clears_empty_rows, states, .. } = *recurrence;
    let (rnn, x, y) = (recurrence.layer.rnn().clone(), &op.reads[0], &op.writes[0]);
    let (most, rows, steps, (slots, sizes)) = (x.shape[0], x.shape[1], x.shape[2], state_sizes(&rnn));
    let (input, output) =
        (Sequence::new(x, || Move::gathering(target, x)), Sequence::new(y, || Move::scattering(target, y)));
    let [lengths, mask, attention] =
        [recurrence.lengths, recurrence.mask, recurrence.attention].map(|operand| PerToken::new(op, operand));

    // A state is moved a slot at a time. Each has the operand or the start, the stride of its slots, and the move.
    let slot = |view: &Tensor| view.slice(2, 0, 1, 1);
    let gathers = states.map(|operand| {
        let view = &op.reads[operand?];
        Some((operand?, view.strides[2], Move::gathering(target, &slot(view))))
    });
    let scatters = [1, 2].map(|index| {
        op.writes.get(index).map(|view| (view.offset, view.strides[2], Move::scattering(target, &slot(view))))
    });

    let ([h, c], start, work) = (sizes.map(|size| slots * rows * size), y.offset, stack_flops(rnn.spec()));
    let lens = [h, c, h, c, input.staged, output.staged, if attention.is_some() { rows * steps } else { 0 }];
    let needs =
        Needs { scratch: carved_len(&lens.map(|len| most * len)), layers: vec![(rnn.clone(), [steps, most * rows])] };
    let kernel = Kernel::new(move |result: &mut [f32], Context { tokens, reads, scratch, engine }| {
        let [h, c, next_h, next_c, staged_x, staged_y, weights] = carve(scratch, lens.map(|len| tokens * len));
        for ((state, size), gather) in [&mut *h, &mut *c].into_iter().zip(sizes).zip(&gathers) {
            let Some((operand, stride, transfer)) = gather else {
                state.fill(0.0);
                continue;
            };
            for (slot, to) in state.chunks_exact_mut(tokens * rows * size).enumerate() {
                transfer.run(tokens, to, &reads.get(*operand)[slot * stride..]);
            }
        }
        engine.mask.clear();
        engine.lengths.clear();
        mask.iter().for_each(|mask| mask.read_mask(&reads, tokens, steps, &mut engine.mask));
        attention.iter().for_each(|attention| attention.read_floats(&reads, tokens, steps, weights));
        if let Some(lengths) = &lengths {
            let (given, mut outcome) = (reads.get::<i64>(lengths.operand), Ok(()));
            let what = if clears_empty_rows { "sequence_lens" } else { "input `lengths`" };
            lengths.for_each(tokens, 1, |place| {
                if outcome.is_ok() {
                    outcome = read_lengths(what, &given[place..=place], steps, &mut engine.lengths);
                }
            });
            outcome?;
        }

        input.transfer.iter().for_each(|transfer| transfer.run(tokens, staged_x, reads.get(0)));
        let call = Call {
            sizes: [steps, tokens * rows],
            x: (if input.transfer.is_some() { staged_x } else { reads.get(0) }, input.strides),
            y: (if output.transfer.is_some() { &mut *staged_y } else { &mut result[start..] }, output.strides),
            attention: attention.is_some().then_some(weights),
            initial: [h, c],
            last: [&mut *next_h, &mut *next_c],
        };
        call.run(&rnn, padding, work, engine)?;
        output.transfer.iter().for_each(|transfer| transfer.run(tokens, &mut result[start..], staged_y));

        for ((state, size), scatter) in [next_h, next_c].into_iter().zip(sizes).zip(&scatters) {
            let Some((start, stride, transfer)) = scatter else { continue };
            let lengths = state.chunks_exact_mut(size).zip(engine.lengths.iter().cycle());
            lengths.filter(|&(_, &length)| length == 0 && clears_empty_rows).for_each(|(row, _)| row.fill(0.0));
            for (slot, from) in state.chunks_exact(tokens * rows * size).enumerate() {
                transfer.run(tokens, &mut result[start + slot * stride..], from);
            }
        }
        // Padding costs nothing.
        let padded = engine.lengths.iter().map(|length| steps - length).sum::<usize>();
        engine.flops = engine.flops.wrapping_sub(padded as u64 * work);
        Ok(())
    });
    Kernel { needs, flops: work.saturating_mul((rows * steps) as u64), ..kernel }
}
