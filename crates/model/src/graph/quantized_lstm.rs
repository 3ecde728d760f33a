//! ONNX Runtime's `DynamicQuantizeLSTM`, with that runtime's roundings, on the integer tiles.
//!
//! Each product rounds its whole operand to 256 levels over the operand's range: the input once for all steps, and `h`
//! at every step, over all rows. No cell of the engine lets its rows share a range, so the steps are taken here.

use std::sync::Arc;

use recurra::{Activation, Cell, Convention, Direction, Role};
use recurra_kernels::{Coding, IntegerDense, Rows, RowsMut, Target, Team, activate};

use super::element::Type;
use super::forms::IntegerLayers;
use super::kernel::{Context, Kernel, Reads, Units};
use super::op::Op;
use super::operators::quantize::levels;
use super::tensor::Tensor;
use super::trace::Planner;
use super::trace::codes::Codes;
use super::trace::recurrent::LayerOperands;
use crate::inputs::read_lengths;
use crate::recurrent::Recurrent;
use crate::{Error, Result};

#[derive(Clone)]
pub(crate) struct QuantizedLstm {
    /// The ordinary layer that has the same weights.
    pub(crate) whole: Recurrent,
    /// Its `W` and both its biases, for all directions.
    input: IntegerLayers,
    directions: Arc<[Stepper]>,
}

/// One direction. Its gates are in ONNX's order: i, o, f, g.
struct Stepper {
    recurrent: [Arc<IntegerDense>; 1],
    peepholes: Option<Vec<f32>>,
    cell: Cell,
    reverses: bool,
    target: Target,
}

impl QuantizedLstm {
    pub(crate) fn new(whole: Recurrent, target: Target) -> Result<Self> {
        let (spec, weights) = (whole.rnn().spec(), whole.rnn().weights(Convention::Onnx)?);
        let (hidden, gates, count) = (spec.hidden_size(), 4 * spec.hidden_size(), spec.direction().count());
        let pack = |sizes, own| match IntegerDense::new(target, sizes, own, Activation::Identity) {
            Ok(Some(layer)) => Ok(Arc::new(layer)),
            Ok(None) => {
                Err(Error::invalid("its weights", "at most 32768 codes for each output, with a finite scale", "others"))
            }
            Err(error) => Err(Error::out_of_memory(error)),
        };
        let [w, r, biases, peepholes] =
            [Role::Input, Role::Recurrent, Role::Bias, Role::Peephole].map(|role| weights.stacked(role));
        let (w, r, biases) =
            (w.unwrap_or_default(), r.unwrap_or_default(), biases.unwrap_or_else(|| vec![0.0; 2 * count * gates]));
        let bias = Vec::from_iter(
            biases.chunks_exact(2 * gates).flat_map(|both| (0..gates).map(|at| both[at] + both[gates + at])),
        );
        let zeros = vec![0.0; gates];
        let stepper = |direction: usize| {
            Ok(Stepper {
                recurrent: [pack([gates, 1, hidden], (&r[direction * gates * hidden..], &zeros))?],
                peepholes: peepholes.as_ref().map(|all| all[direction * 3 * hidden..][..3 * hidden].to_vec()),
                cell: spec.reverse_cell().filter(|_| direction == 1).unwrap_or(spec.cell()),
                reverses: direction == 1 || spec.direction() == Direction::Reverse,
                target,
            })
        };
        let directions = (0..count).map(stepper).collect::<Result<_>>()?;
        let input = [pack([count * gates, 1, spec.input_size()], (&w, &bias))?].into();
        Ok(Self { whole, input, directions })
    }

    /// As [`Planner::recur`], but with no mask.
    pub(crate) fn plan(&self, planner: &mut Planner, sequences: LayerOperands) -> Result<Vec<Tensor>> {
        let ([steps, rows], hidden) = (sequences.check(self.whole.rnn())?, self.whole.rnn().spec().hidden_size());
        let LayerOperands { x, lengths, states: [h, c], .. } = sequences;
        let mut reads = vec![self.input_product(planner, &x, lengths.clone())?];
        let lengths = optional(planner, &mut reads, lengths)?;
        let initial = [optional(planner, &mut reads, h)?, optional(planner, &mut reads, c)?];
        let (call, directions) = (Call { steps, rows, hidden, lengths, initial }, Arc::clone(&self.directions));

        // Each direction has its output, and then its final states.
        let (count, scratch) = (directions.len(), 7 * rows * hidden + rows * directions[0].recurrent[0].words());
        let (result, sizes) = (
            planner.variable(Type::Float, &[count, steps + 2, rows, hidden])?,
            [steps, rows, count, 4 * hidden, hidden],
        );
        let result = planner.emit(Op::other(0, reads, vec![result], move |_, _| {
            let (directions, units) = (
                Arc::clone(&directions),
                Units { count, work: sizes.iter().map(|&size| size as u64).product(), scratch },
            );
            let kernel = Kernel::for_each_token(move |result, Context { reads, scratch, engine, .. }| {
                engine.workspace.require_cpu("DynamicQuantizeLSTM")?;
                longest(call.lengths.map(|index| &reads.get(index)[..rows]), steps, &mut engine.lengths)?;
                engine.share(units, result, scratch, &|own, result, scratch, _| {
                    let results = result.chunks_exact_mut((steps + 2) * rows * hidden);
                    own.zip(results).for_each(|(own, result)| call.run(&directions, own, reads, result, scratch));
                    Ok(())
                })
            });
            kernel.with_scratch(scratch).with_products(&sizes)
        }))?;
        let y = planner.reshape(&result.slice(1, 0, steps, 1).move_axis(0, 2), &[steps, rows, count * hidden])?;
        Ok(vec![y, result.move_axis(1, 0).entry(steps), result.move_axis(1, 0).entry(steps + 1)])
    }

    /// `b + W x` as a dense `[T, N, D 4H]`. The range of `x` is that of the steps up to the longest row's last.
    fn input_product(&self, planner: &mut Planner, x: &Tensor, lengths: Option<Tensor>) -> Result<Tensor> {
        if x.len() == 0 {
            return planner.variable(Type::Float, &[x.shape[0], x.shape[1], self.input[0].outputs()]);
        }
        let (mut reads, len, steps, rows) = (vec![planner.contiguous(x)?], x.len(), x.shape[0], x.shape[1]);
        // The codes, their zero and their scale lie end to end.
        let (lengths, result) = (optional(planner, &mut reads, lengths)?, planner.variable(Type::Float, &[len + 2])?);
        let result = planner.emit(Op::other(0, reads, vec![result], move |_, _| {
            Kernel::for_each_token(move |result, Context { reads, engine, .. }| {
                let used =
                    len / steps * longest(lengths.map(|index| &reads.get(index)[..rows]), steps, &mut engine.lengths)?;
                let Coding { zero, scale, .. } = quantize(&mut result[..used], &reads.get(0)[..used]);
                result[used..len].fill(zero);
                result[len..].copy_from_slice(&[zero, scale]);
                Ok(())
            })
        }))?;
        let values = planner.reshape(&result.slice(0, 0, len, 1), &x.shape)?;
        let codes = Codes { values, zero: result.entry(len), scale: result.entry(len + 1), is_signed: false };
        let product = planner.dense_codes(&codes, &self.input)?;
        planner.contiguous(&product)
    }
}

/// Adds `operand`, if there is one, to what an op `reads`, as a dense tensor. Returns its place among them.
fn optional(planner: &mut Planner, reads: &mut Vec<Tensor>, operand: Option<Tensor>) -> Result<Option<usize>> {
    let Some(operand) = operand else { return Ok(None) };
    reads.push(planner.contiguous(&operand)?);
    Ok(Some(reads.len() - 1))
}

/// Checks the lengths of the rows, and returns the greatest.
fn longest(given: Option<&[i64]>, steps: usize, buffer: &mut Vec<usize>) -> Result<usize> {
    buffer.clear();
    read_lengths("sequence_lens", given.unwrap_or_default(), steps, buffer)?;
    Ok(buffer.iter().copied().max().unwrap_or(steps))
}

/// The steps of one call, after the product of its input.
#[derive(Clone, Copy)]
struct Call {
    steps: usize,
    rows: usize,
    hidden: usize,
    /// The places of these among the operands. The lengths are checked.
    lengths: Option<usize>,
    initial: [Option<usize>; 2],
}

impl Call {
    fn run(self, all: &[Stepper], direction: usize, reads: Reads, result: &mut [f32], scratch: &mut [f32]) {
        let (Self { steps, rows, hidden, .. }, stepper) = (self, &all[direction]);
        let (state, gates, layer) = (rows * hidden, 4 * hidden, &stepper.recurrent[0]);
        let length = |row: usize| self.lengths.map_or(steps, |index| reads.get::<i64>(index)[row] as usize);
        result.fill(0.0);
        let ((output, last), (sums, rest)) = (result.split_at_mut(steps * state), scratch.split_at_mut(4 * state));
        let ((last_h, last_c), (states, words)) = (last.split_at_mut(state), rest.split_at_mut(3 * state));
        let [h, c, codes] =
            states.get_disjoint_mut([0, 1, 2].map(|at| at * state..(at + 1) * state)).expect("there are three");
        for (values, initial) in [(&mut *h, self.initial[0]), (&mut *c, self.initial[1])] {
            values.fill(0.0);
            initial
                .into_iter()
                .for_each(|index| values.copy_from_slice(&reads.get(index)[direction * state..][..state]));
        }
        for turn in 0..(0..rows).map(length).max().unwrap_or(0) {
            let coding = quantize(codes, h);
            layer.encode(false, rows, RowsMut::new(words, layer.words()), Rows::new(codes, hidden));
            let (to, from) = (RowsMut::new(sums, gates), Rows::new(words, layer.words()).into());
            IntegerDense::convolve(&stepper.recurrent, &mut { Team::ALONE }, rows, to, from, coding);
            for (row, sums) in sums.chunks_exact_mut(gates).enumerate() {
                let (h, c) = (&mut h[row * hidden..][..hidden], &mut c[row * hidden..][..hidden]);
                let Some(left) = length(row).checked_sub(turn + 1) else {
                    // A row that has ended must not widen the range.
                    h.fill(0.0);
                    continue;
                };
                // One that runs in reverse starts at its row's end.
                let token = if stepper.reverses { left } else { turn } * rows + row;
                let input = &reads.get::<f32>(0)[(token * all.len() + direction) * gates..];
                sums.iter_mut().zip(input).for_each(|(sum, input)| *sum += input);
                stepper.step(sums, h, c);
                output[token * hidden..][..hidden].copy_from_slice(h);
                if left == 0 {
                    last_h[row * hidden..][..hidden].copy_from_slice(h);
                    last_c[row * hidden..][..hidden].copy_from_slice(c);
                }
            }
        }
    }
}

impl Stepper {
    /// The [LSTM's equations](recurra::Cell::lstm) for one row, from the `sums` of its gates.
    fn step(&self, sums: &mut [f32], h: &mut [f32], c: &mut [f32]) {
        let (hidden, cell) = (h.len(), self.cell);
        let gate = |sums: &mut [f32], place: usize, c: &[f32]| {
            let (sums, peepholes) =
                (&mut sums[place * hidden..][..hidden], self.peepholes.iter().filter(|_| place < 3));
            for peepholes in peepholes {
                sums.iter_mut()
                    .zip(&peepholes[place * hidden..])
                    .zip(c)
                    .for_each(|((sum, peephole), c)| *sum += peephole * c);
            }
            cell.gate_clip()
                .into_iter()
                .for_each(|bound| sums.iter_mut().for_each(|sum| *sum = sum.clamp(-bound, bound)));
            activate(self.target, if place < 3 { cell.gate_activation() } else { cell.candidate_activation() }, sums);
        };
        [0, 2, 3].into_iter().for_each(|place| gate(sums, place, c));
        let [i, f, g] = [0, 2, 3].map(|place| &sums[place * hidden..][..hidden]);
        let is_coupled = cell.coupling().is_some();
        for (((c, i), f), g) in c.iter_mut().zip(i).zip(f).zip(g) {
            *c = if is_coupled { 1.0 - i } else { *f } * *c + i * g;
        }
        gate(sums, 1, c);
        h.copy_from_slice(c);
        activate(self.target, cell.cell_activation(), h);
        h.iter_mut().zip(&sums[hidden..]).for_each(|(h, o)| *h *= o);
    }
}

/// Writes the `codes` of `values` under ONNX's `DynamicQuantizeLinear`.
fn quantize(codes: &mut [f32], values: &[f32]) -> Coding {
    // Adding and then subtracting 1.5 * 2^23 rounds to the nearest whole number, in a loop that vectorises.
    let round = |value: f32| value + 12_582_912.0 - 12_582_912.0;
    let (low, high) = values.iter().fold((0.0_f32, 0.0_f32), |(low, high), &value| (low.min(value), high.max(value)));
    let (scale, zero) = levels(low, high);
    codes
        .iter_mut()
        .zip(values)
        .for_each(|(code, value)| *code = round((value / scale).clamp(-zero, 255.0 - zero)) + zero);
    // No code stands for a NaN.
    Coding { zero, scale: if values.iter().any(|value| value.is_nan()) { f32::NAN } else { scale }, is_signed: false }
}
