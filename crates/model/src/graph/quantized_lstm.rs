//! ONNX Runtime's `DynamicQuantizeLSTM`, with that runtime's roundings.
//!
//! Each product rounds its whole operand to 256 levels over the operand's range: the input once for all steps, and `h`
//! at every step, over all rows. The rounded values are then multiplied in `f32`, by the values that the weights
//! stand for.

use std::sync::Arc;

use recurra::{Activation, Batch, Convention, Direction, Rnn, Role, Spec, Weights};
use recurra_kernels::{Arithmetic, PackedDense, Target};

use super::compute::recurrent::{LayerOperands, Sizes};
use super::operators::quantize::levels;
use super::plan::{Planner, StepContext, Work};
use super::tensor::Tensor;
use crate::inputs::read_lengths;
use crate::recurrent::Recurrent;
use crate::{Error, Result};

#[derive(Clone)]
pub(crate) struct QuantizedLstm {
    /// The ordinary layer that has the same weights.
    pub(crate) whole: Recurrent,
    /// Its `W`, for both directions, and the rest of it.
    input: Arc<PackedDense>,
    stepper: Rnn,
}

impl QuantizedLstm {
    pub(crate) fn new(whole: Recurrent, target: Target) -> Result<Self> {
        let (spec, weights) = (whole.rnn().spec(), whole.rnn().weights(Convention::Onnx)?);
        let rest = Spec::premultiplied(spec.cell(), spec.hidden_size()).with_direction(spec.direction());
        let rest = spec.reverse_cell().into_iter().fold(rest, Spec::with_reverse_cell);
        let others = [Role::Recurrent, Role::Bias, Role::Peephole].into_iter();
        let others = others.filter_map(|role| Some((role, weights.stacked(role)?)));
        let stepper = Rnn::new(
            &rest,
            &others.fold(Weights::new(Convention::Onnx), |all, (role, values)| all.with(role, values)),
        )?;

        let input =
            PackedDense::zeroed(target, Arithmetic::F32, [spec.input_size(), rest.input_size()], Activation::Identity);
        let mut input = input.map_err(Error::out_of_memory)?;
        input.pack(&weights.stacked(Role::Input).unwrap_or_default(), None);
        Ok(Self { whole, input: Arc::new(input), stepper })
    }

    /// As [`Planner::recur`], but with no mask.
    pub(crate) fn plan(&self, planner: &mut Planner, sequences: LayerOperands) -> Result<[Tensor; 3]> {
        let sizes @ Sizes { steps, rows, directions, hidden } = Sizes::new(self.whole.rnn(), &sequences)?;
        let LayerOperands { x, lengths, states: [h, c], .. } = sequences;
        let mut reads = vec![self.input_product(planner, &x, lengths.clone())?];
        let lengths = planner.optional(&mut reads, lengths)?;
        let initial = [planner.optional(&mut reads, h)?, planner.optional(&mut reads, c)?];

        let (stepper, gates, state) = (self.stepper.clone(), 4 * hidden, sizes.state());
        let shape = [sizes.len()];
        let work = Work::floats(&shape).with_scratch(8 * state).with_products(&[steps, state, gates]);
        let result =
            planner.emit(work, &Vec::from_iter(&reads), move |result, StepContext { reads, scratch, engine }| {
                engine.workspace.require_cpu("DynamicQuantizeLSTM")?;
                let lengths = lengths.map(|index| &reads.get(index)[..rows]);
                let lengths = row_lengths(lengths, [steps, rows], &mut engine.lengths)?;
                // The token that a direction and a row take in a turn. One that runs in reverse starts at its row's
                // end.
                let token = |turn: usize, direction: usize, row: usize| {
                    let reverses = direction == 1 || stepper.spec().direction() == Direction::Reverse;
                    let left = lengths[row].checked_sub(turn + 1)?;
                    Some((if reverses { left } else { turn } * rows + row) * directions + direction)
                };
                let slots = || (0..directions * rows).map(|slot| (slot, slot / rows, slot % rows));

                let [output, last_h, last_c] = sizes.split(result);
                let (sums, states) = scratch.split_at_mut(4 * state);
                let mut states = states.chunks_exact_mut(state);
                let [mut h, mut c, mut next_h, mut next_c] =
                    std::array::from_fn(|_| states.next().expect("there are four"));
                for (values, initial) in [(&mut h, initial[0]), (&mut c, initial[1])] {
                    match initial {
                        Some(index) => values.copy_from_slice(&reads.get(index)[..state]),
                        None => values.fill(0.0),
                    }
                }
                [&mut *output, last_h, last_c, sums].into_iter().for_each(|values| values.fill(0.0));
                for turn in 0..lengths.iter().copied().max().unwrap_or(0) {
                    for (_, direction, row) in slots() {
                        let Some(token) = token(turn, direction, row) else { continue };
                        sums[(row * directions + direction) * gates..][..gates]
                            .copy_from_slice(&reads.get(0)[token * gates..][..gates]);
                    }
                    h.chunks_exact_mut(rows * hidden).for_each(round_to_levels);
                    let batch = Batch::time_major(sums, 1, rows);
                    let call = stepper.forward(&batch).initial_hidden(h).initial_cell(c);
                    call.final_hidden(next_h).final_cell(next_c).run(&mut engine.workspace)?;
                    for (slot, direction, row) in slots() {
                        let units = slot * hidden..(slot + 1) * hidden;
                        let Some(token) = token(turn, direction, row) else {
                            // A row that has ended must not widen the range.
                            next_h[units].fill(0.0);
                            continue;
                        };
                        output[token * hidden..][..hidden].copy_from_slice(&next_h[units.clone()]);
                        if turn + 1 == lengths[row] {
                            last_h[units.clone()].copy_from_slice(&next_h[units.clone()]);
                            last_c[units.clone()].copy_from_slice(&next_c[units]);
                        }
                    }
                    (h, c, next_h, next_c) = (next_h, next_c, h, c);
                }
                Ok(())
            })?;
        Ok(sizes.views(&result, false))
    }

    /// `W x` as a dense `[T, N, D 4H]`. The range of `x` is that of the steps up to the longest row's last.
    fn input_product(&self, planner: &mut Planner, x: &Tensor, lengths: Option<Tensor>) -> Result<Tensor> {
        let mut reads = vec![planner.contiguous(x)?];
        let (lengths, steps, rows) = (planner.optional(&mut reads, lengths)?, x.shape[0], x.shape[1]);
        let rounded =
            planner.emit(Work::floats(&x.shape), &Vec::from_iter(&reads), move |result: &mut [f32], context| {
                let lengths = lengths.map(|index| &context.reads.get(index)[..rows]);
                let longest = row_lengths(lengths, [steps, rows], &mut context.engine.lengths)?.iter().max();
                let len = result.len();
                result.copy_from_slice(&context.reads.get(0)[..len]);
                round_to_levels(&mut result[..len / steps * longest.copied().unwrap_or(0)]);
                Ok(())
            })?;
        let product = planner.dense(&rounded, &self.input)?;
        planner.contiguous(&product)
    }
}

fn row_lengths<'a>(
    given: Option<&[i64]>,
    [steps, rows]: [usize; 2],
    buffer: &'a mut Vec<usize>,
) -> Result<&'a [usize]> {
    read_lengths("sequence_lens", given.unwrap_or_default(), steps, buffer)?;
    buffer.resize(rows, steps);
    Ok(buffer)
}

/// Replaces each value by what its code stands for, under ONNX's `DynamicQuantizeLinear`.
fn round_to_levels(values: &mut [f32]) {
    // Adding and then subtracting 1.5 * 2^23 rounds to the nearest whole number, in a loop that vectorises.
    let round = |value: f32| value + 12_582_912.0 - 12_582_912.0;
    let (low, high) = values.iter().fold((0.0_f32, 0.0_f32), |(low, high), &value| (low.min(value), high.max(value)));
    let (scale, zero) = levels(low, high);
    values.iter_mut().for_each(|value| *value = round((*value / scale).clamp(-zero, 255.0 - zero)) * scale);
}
