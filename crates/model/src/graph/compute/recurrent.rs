//! A recurrent layer as a step: one call of the engine.

use recurra::{Batch, Padding, Rnn};

use crate::graph::element::Type;
use crate::graph::plan::{Engine, Planner, StepContext, Work};
use crate::graph::tensor::{Tensor, check_shape};
use crate::inputs::read_lengths;
use crate::layer_info::stack_flops;
use crate::{Error, Result};

/// The operands of a layer, with time first. They may lie in memory in any way.
pub(crate) struct LayerOperands {
    /// `[T, N, I]`.
    pub(crate) x: Tensor,
    /// `[N]`. As in ONNX Runtime, a row of length 0 ends with zeros, and not with its initial state.
    pub(crate) lengths: Option<Tensor>,
    /// `[T, N]`, true at real tokens.
    pub(crate) mask: Option<Tensor>,
    pub(crate) padding: Padding,
    /// `h` and `c`, each `[D, N, H]`.
    pub(crate) states: [Option<Tensor>; 2],
}

/// The sizes of a call. Its one result holds the output and the final states, end to end.
#[derive(Clone, Copy)]
pub(crate) struct Sizes {
    pub(crate) steps: usize,
    pub(crate) rows: usize,
    pub(crate) directions: usize,
    pub(crate) hidden: usize,
}

impl Sizes {
    /// Checks the operands against the layer.
    pub(crate) fn new(rnn: &Rnn, sequences: &LayerOperands) -> Result<Self> {
        let (spec, x) = (rnn.spec(), sequences.x.expect_type(Type::Float)?);
        let (directions, hidden) = (spec.direction().count(), spec.hidden_size());
        let (steps, rows) = match x.shape[..] {
            [steps, rows, width] if width == spec.input_size() => (steps, rows),
            _ => {
                return Err(Error::shape(
                    "the input, with time first",
                    format_args!("[T, N, {}]", spec.input_size()),
                    &x.shape,
                ));
            }
        };
        check_shape(&[steps + 2, rows, directions, hidden])?;
        for (state, name) in sequences.states.iter().zip(["initial_h", "initial_c"]) {
            state.iter().try_for_each(|state| {
                state.expect_type(Type::Float)?.expect_shape(name, &[directions, rows, hidden]).map(drop)
            })?;
        }
        if let Some(lengths) = &sequences.lengths {
            lengths.expect_integers()?.expect_shape("sequence_lens", &[rows])?;
        }
        if let Some(mask) = &sequences.mask {
            mask.expect_type(Type::Bool)?.expect_shape("the mask, with time first", &[steps, rows])?;
        }
        Ok(Self { steps, rows, directions, hidden })
    }

    /// The values in `h`, in `c`, and in one step of the output.
    pub(crate) fn state(self) -> usize {
        self.directions * self.rows * self.hidden
    }

    pub(crate) fn len(self) -> usize {
        (self.steps + 2) * self.state()
    }

    pub(crate) fn split(self, result: &mut [f32]) -> [&mut [f32]; 3] {
        let (output, states) = result.split_at_mut(self.steps * self.state());
        let (hidden, cell) = states.split_at_mut(self.state());
        [output, hidden, cell]
    }

    /// The output as `[T, N, D, H]`, and `h` and `c` as `[D, N, H]`.
    pub(crate) fn views(self, result: &Tensor, batch_first: bool) -> [Tensor; 3] {
        let Self { steps, rows, directions, hidden } = self;
        let token = directions * hidden;
        let [step, row] = if batch_first { [token, steps * token] } else { [rows * token, token] };
        let state = |index| {
            result.view((steps + index) * self.state(), vec![directions, rows, hidden], vec![rows * hidden, hidden, 1])
        };
        [result.view(0, vec![steps, rows, directions, hidden], vec![step, row, hidden, 1]), state(0), state(1)]
    }

    /// Sets the rows of length 0 to zeros, in `h` or `c`.
    pub(crate) fn clear_empty_rows(self, state: &mut [f32], lengths: &[usize]) {
        let rows = state.chunks_exact_mut(self.hidden).zip(lengths.iter().cycle());
        rows.filter(|&(_, &length)| length == 0).for_each(|(row, _)| row.fill(0.0));
    }
}

impl Planner {
    /// Adds `operand`, if there is one, to what a step `reads`, as a dense tensor. Returns its place among them.
    pub(crate) fn optional(&mut self, reads: &mut Vec<Tensor>, operand: Option<Tensor>) -> Result<Option<usize>> {
        let Some(operand) = operand else { return Ok(None) };
        reads.push(self.contiguous(&operand)?);
        Ok(Some(reads.len() - 1))
    }

    /// The results are as [`Sizes::views`] gives them. Only an LSTM's `c` is meaningful.
    pub(crate) fn recur(&mut self, rnn: &Rnn, sequences: LayerOperands) -> Result<[Tensor; 3]> {
        let sizes @ Sizes { steps, rows, .. } = Sizes::new(rnn, &sequences)?;
        let LayerOperands { x, lengths, mask, padding, states: [h, c] } = sequences;
        let x = self.in_rows(&x)?;
        // The engine takes either order of the tokens, and gives its output in the same.
        let (strides, batch_first) =
            ([x.strides[0], x.strides[1]], steps > 1 && rows > 1 && x.strides[0] < x.strides[1]);
        let in_order = |tensor: &Tensor| if batch_first { tensor.move_axis(1, 0) } else { tensor.clone() };
        let is_dense = in_order(&x).is_dense();

        let (rnn, values, mut reads) = (rnn.clone(), x.len(), vec![x]);
        let (lengths, mask) =
            (self.optional(&mut reads, lengths)?, self.optional(&mut reads, mask.as_ref().map(in_order))?);
        let (h, c) = (self.optional(&mut reads, h)?, self.optional(&mut reads, c)?);
        let (shape, products) = ([sizes.len()], (stack_flops(rnn.spec()) / 2) as usize);
        let work = Work::floats(&shape).with_products(&[steps, rows, products]);
        let result = self.emit(work, &Vec::from_iter(&reads), move |result, StepContext { reads, engine, .. }| {
            let Engine { workspace, lengths: row_lengths, mask: flags } = engine;
            let x: &[f32] = if is_dense { &reads.get(0)[..values] } else { reads.get(0) };
            let mut batch =
                if batch_first { Batch::batch_first(x, rows, steps) } else { Batch::time_major(x, steps, rows) };
            if !is_dense {
                batch = batch.with_strides(strides[0], strides[1]);
            }
            row_lengths.clear();
            if let Some(lengths) = lengths {
                read_lengths("sequence_lens", &reads.get(lengths)[..rows], steps, row_lengths)?;
                batch = batch.with_lengths(row_lengths);
            }
            if let Some(mask) = mask {
                flags.clear();
                flags.extend(reads.get::<i64>(mask)[..steps * rows].iter().map(|&flag| flag != 0));
                batch = batch.with_mask(flags);
            }

            let [output, hidden, cell] = sizes.split(result);
            let mut forward = rnn.forward(&batch).padding(padding).output(output).final_hidden(hidden);
            if let Some(h) = h {
                forward = forward.initial_hidden(&reads.get::<f32>(h)[..sizes.state()]);
            }
            if let Some(c) = c {
                forward = forward.initial_cell(&reads.get::<f32>(c)[..sizes.state()]);
            }
            if rnn.spec().cell().kind().has_cell_state() {
                forward = forward.final_cell(cell);
            }
            forward.run(workspace)?;
            [hidden, cell].into_iter().for_each(|state| sizes.clear_empty_rows(state, row_lengths));
            Ok(())
        })?;
        Ok(sizes.views(&result, batch_first))
    }
}
