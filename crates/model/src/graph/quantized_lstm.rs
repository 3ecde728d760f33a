//! ONNX Runtime's `DynamicQuantizeLSTM`, with that runtime's roundings.
//!
//! Each product rounds its whole operand to 256 levels over the operand's range: the input once for all steps, and `h`
//! at every step, over all rows. The rounded values are then multiplied in `f32`, by the values that the weights
//! stand for.

use std::sync::Arc;

use recurra::{Activation, Batch, Convention, Direction, Rnn, Role, Spec, Weights};
use recurra_kernels::{Arithmetic, PackedDense, Target};

use super::element::Type;
use super::kernel::{Context, Kernel};
use super::op::Op;
use super::operators::quantize::levels;
use super::tensor::Tensor;
use super::trace::Planner;
use super::trace::recurrent::LayerOperands;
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
    pub(crate) fn plan(&self, planner: &mut Planner, sequences: LayerOperands) -> Result<Vec<Tensor>> {
        let ([steps, rows], spec) = (sequences.check(self.whole.rnn())?, self.whole.rnn().spec());
        let (directions, hidden) = (spec.direction().count(), spec.hidden_size());
        let LayerOperands { x, lengths, states: [h, c], .. } = sequences;
        let mut reads = vec![self.input_product(planner, &x, lengths.clone())?];
        let lengths = optional(planner, &mut reads, lengths)?;
        let initial = [optional(planner, &mut reads, h)?, optional(planner, &mut reads, c)?];
        let steps_of = Steps { stepper: self.stepper.clone(), steps, rows, directions, hidden, lengths, initial };

        // The output and the final states lie end to end.
        let (state, result) =
            (directions * rows * hidden, planner.variable(Type::Float, &[steps + 2, rows, directions, hidden])?);
        let result = planner.emit(Op::other(0, reads, vec![result], move |_, _| {
            let steps_of = steps_of.clone();
            let kernel = Kernel::for_each_token(move |result, context| steps_of.run(result, context));
            kernel.with_scratch(8 * state).with_products(&[steps, state, 4 * hidden])
        }))?;
        let last = |index: usize| {
            result.view((steps + index) * state, vec![directions, rows, hidden], vec![rows * hidden, hidden, 1])
        };
        Ok(vec![planner.reshape(&result.slice(0, 0, steps, 1), &[steps, rows, directions * hidden])?, last(0), last(1)])
    }

    /// `W x` as a dense `[T, N, D 4H]`. The range of `x` is that of the steps up to the longest row's last.
    fn input_product(&self, planner: &mut Planner, x: &Tensor, lengths: Option<Tensor>) -> Result<Tensor> {
        let (mut reads, result) = (vec![planner.contiguous(x)?], planner.variable(Type::Float, &x.shape)?);
        let (lengths, steps, rows) = (optional(planner, &mut reads, lengths)?, x.shape[0], x.shape[1]);
        let rounded = planner.emit(Op::other(0, reads, vec![result], move |_, _| {
            Kernel::for_each_token(move |result, context| {
                let lengths = lengths.map(|index| &context.reads.get(index)[..rows]);
                let longest = row_lengths(lengths, [steps, rows], &mut context.engine.lengths)?.iter().max();
                let len = result.len();
                result.copy_from_slice(&context.reads.get(0)[..len]);
                round_to_levels(&mut result[..len / steps * longest.copied().unwrap_or(0)]);
                Ok(())
            })
        }))?;
        let product = planner.dense(&rounded, &self.input)?;
        planner.contiguous(&product)
    }
}

/// Adds `operand`, if there is one, to what an op `reads`, as a dense tensor. Returns its place among them.
fn optional(planner: &mut Planner, reads: &mut Vec<Tensor>, operand: Option<Tensor>) -> Result<Option<usize>> {
    let Some(operand) = operand else { return Ok(None) };
    reads.push(planner.contiguous(&operand)?);
    Ok(Some(reads.len() - 1))
}

/// The steps of one call, after the product of its input.
#[derive(Clone)]
struct Steps {
    stepper: Rnn,
    steps: usize,
    rows: usize,
    directions: usize,
    hidden: usize,
    /// The places of these among the operands.
    lengths: Option<usize>,
    initial: [Option<usize>; 2],
}

impl Steps {
    fn run(&self, result: &mut [f32], Context { reads, scratch, engine, .. }: Context) -> Result<()> {
        let &Self { ref stepper, steps, rows, directions, hidden, lengths, initial } = self;
        let (gates, state) = (4 * hidden, directions * rows * hidden);
        engine.workspace.require_cpu("DynamicQuantizeLSTM")?;
        let lengths = lengths.map(|index| &reads.get(index)[..rows]);
        let lengths = row_lengths(lengths, [steps, rows], &mut engine.lengths)?;
        // The token that a direction and a row take in a turn. One that runs in reverse starts at its row's end.
        let token = |turn: usize, direction: usize, row: usize| {
            let reverses = direction == 1 || stepper.spec().direction() == Direction::Reverse;
            let left = lengths[row].checked_sub(turn + 1)?;
            Some((if reverses { left } else { turn } * rows + row) * directions + direction)
        };
        let slots = || (0..directions * rows).map(|slot| (slot, slot / rows, slot % rows));

        result.fill(0.0);
        scratch[..8 * state].fill(0.0);
        let ((output, last), (sums, states)) = (result.split_at_mut(steps * state), scratch.split_at_mut(4 * state));
        let ((last_h, last_c), mut states) = (last.split_at_mut(state), states.chunks_exact_mut(state));
        let [mut h, mut c, mut next_h, mut next_c] = std::array::from_fn(|_| states.next().expect("there are four"));
        for (values, initial) in [(&mut h, initial[0]), (&mut c, initial[1])] {
            initial.into_iter().for_each(|index| values.copy_from_slice(&reads.get(index)[..state]));
        }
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
    }
}

fn row_lengths<'a>(
    given: Option<&[i64]>,
    [steps, rows]: [usize; 2],
    buffer: &'a mut Vec<usize>,
) -> Result<&'a [usize]> {
    buffer.clear();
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
